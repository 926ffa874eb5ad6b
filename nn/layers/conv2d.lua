local Affine = require("nerv.layers.affine")
local Layer = require("nerv.layer")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local limits = require("nerv.limits")

---A 2-D convolution over time and frequency, with zeros outside the utterance and beyond the bins. A frame holds
---bins x channels values. The input is unfolded into a patch for each output position, and the rest is an affine layer
---on those, so `ltp` has a row for each frame, bin and channel of a patch.
---@class nerv.Conv2DLayer: nerv.Layer
---@field ltp nerv.MatrixParam
---@field bp nerv.MatrixParam
---@field channels integer of the input
---@field output_bins integer
---@field patch_size integer
---@field time nerv.KernelAxis
---@field frequency nerv.KernelAxis
local Conv2D = class("nerv.Conv2DLayer", "nerv.Layer")

---@alias nerv.KernelAxis {size: integer, stride: integer}

local MAX_KERNEL = 255
local POINT = { size = 1, stride = 1 }

---Tensor cores want rows of whole 16 bytes.
local PATCH_ALIGNMENT = 8

---@param kernel any a number, or one for time and one for frequency
---@param stride any likewise
---@param where string
---@return nerv.KernelAxis time
---@return nerv.KernelAxis frequency
function Conv2D.read_axes(kernel, stride, where)
    local function read(value, axis, name)
        local is_pair = type(value) == "table" and #value == 2
        local number = check.integer(is_pair and value[axis] or value, where .. ": " .. name, 1)
        return limits.check(number, where .. ": " .. name, MAX_KERNEL)
    end
    local axes = {}
    for axis = 1, 2 do
        local size = read(kernel, axis, "kernel")
        check.that(size % 2 == 1, size, where .. ": kernel", "odd")
        axes[axis] = { size = size, stride = read(stride, axis, "stride") }
    end
    return axes[1], axes[2]
end

---@param id string
---@param gconf table
---@param conf table
function Conv2D:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    local where = ('layer "%s"'):format(id)
    self.time, self.frequency = Conv2D.read_axes(conf.kernel, conf.stride, where)
    self.channels = check.integer(conf.channels, where .. ": channels", 1)
    local bins = self.dim_in[1] / self.channels
    self:check(bins % 1 == 0, self.dim_in[1], "dim_in[1]", ("a multiple of its %d channels"):format(self.channels))
    self.output_bins = math.ceil(bins / self.frequency.stride)
    local filters = self.dim_out[1] / self.output_bins
    self:check(filters % 1 == 0, self.dim_out[1], "dim_out[1]", ("a multiple of its %d bins"):format(self.output_bins))

    self.patch_size = self.time.size * self.frequency.size * self.channels
    self:take_param(conf, "ltp", self.patch_size, filters)
    self:take_param(conf, "bp", 1, filters)
    local reach = (self.time.size - 1) / 2
    self.stride, self.left_context, self.right_context = self.time.stride, reach, reach
    local width = self.output_bins * math.ceil(self.patch_size / PATCH_ALIGNMENT) * PATCH_ALIGNMENT
    self.keeps = {
        patches = { width = width, output = true },
        patch_errors = { width = width, output = true, backward = true },
        positions = { width = self.dim_out[1], output = true },
    }
end

---@param kept nerv.Matrix
---@return nerv.Matrix patches in its memory
function Conv2D:patches_in(kept)
    return core.split_rows(kept, self.output_bins):cols(0, self.patch_size)
end

---@param frames nerv.Matrix like the input
---@param patches nerv.Matrix
---@param backward boolean
---@param batch nerv.Batch
function Conv2D:unfold(frames, patches, backward, batch)
    core.unfold({
        layout = batch.layout.handle,
        output_layout = batch.output_layout.handle,
        frames = frames,
        patches = patches,
        channels = self.channels,
        time = self.time,
        frequency = self.frequency,
        backward = backward,
    })
end

---The products take an output with a row for each position. That is a view, unless gaps lie between the output's rows.
---@param y nerv.Matrix like the output
---@param batch nerv.Batch
---@return nerv.Matrix positions
---@return boolean is_view
function Conv2D:positions_of(y, batch)
    local view, same = core.split_rows(y, self.output_bins)
    return same and view or core.split_rows(batch.kept.positions, self.output_bins), same
end

---@param y nerv.Matrix
---@param positions nerv.Matrix
---@param to_y boolean
---@param batch nerv.Batch
local function copy_positions(y, positions, to_y, batch)
    core.unfold({
        layout = batch.output_layout.handle,
        output_layout = batch.output_layout.handle,
        frames = y,
        patches = positions,
        channels = positions:ncol(),
        time = POINT,
        frequency = POINT,
        backward = to_y,
    })
end

---y = activation(the convolution of x)
---@param y nerv.Matrix
---@param x nerv.Matrix
---@param activation? string
---@param batch nerv.Batch
function Conv2D:forward(y, x, activation, batch)
    local patches, positions, is_view = self:patches_in(batch.kept.patches), self:positions_of(y, batch)
    self:unfold(x, patches, false, batch)
    Affine.forward(self --[[@as nerv.AffineLayer]], positions, patches, activation, { training = batch.training })
    if not is_view then
        copy_positions(y, positions, true, batch)
    end
end

---dx = derivative(the transposed convolution of dy, x), for the activation that made x. The derivative is linear in
---the error and the patches hold x, so it is taken before they are summed.
---@param dx nerv.Matrix?
---@param dy nerv.Matrix
---@param derivative? string
---@param batch nerv.Batch
function Conv2D:backward(dx, dy, derivative, _, batch)
    local positions, is_view = self:positions_of(dy, batch)
    if not is_view then
        copy_positions(dy, positions, false, batch)
    end
    if dx then
        local errors = self:patches_in(batch.kept.patch_errors)
        local activated = derivative and self:patches_in(batch.kept.patches) or nil
        Affine.backward(self --[[@as nerv.AffineLayer]], errors, positions, derivative, activated)
        self:unfold(dx, errors, true, batch)
    end
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function Conv2D:propagate(input, output, batch)
    self:forward(output[1], input[1], nil, batch)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param batch nerv.Batch
function Conv2D:back_propagate(bp_err, next_bp_err, _, _, batch)
    self:backward(next_bp_err[1], bp_err[1], nil, nil, batch)
end

---@type nerv.Lesson
local function weight_lesson(self, bp_err, _, batch)
    return self:positions_of(bp_err[1], batch), self:patches_in(batch.kept.patches)
end

---@type nerv.Lesson
local function bias_lesson(self, bp_err, _, batch)
    return (self:positions_of(bp_err[1], batch))
end

local trains = { ltp = weight_lesson, bp = bias_lesson }
Layer.declare(Conv2D, { sequence = true, bf16 = true, affine = true, trains = trains })

return Conv2D
