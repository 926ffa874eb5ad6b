local Affine = require("nerv.layers.affine")
local Layer = require("nerv.layer")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local limits = require("nerv.limits")

---A 1-D convolution: y[t] = the sum over i of x[t + offsets[i]] W_i, plus bp, where x is zero outside its utterance.
---`ltp` holds the W_i one above another, so it is that of an affine layer on spliced frames. No frame is copied: the
---product reads shifted rows, and the guard rows supply the zeros.
---@class nerv.TDNNLayer: nerv.Layer
---@field ltp nerv.MatrixParam
---@field bp? nerv.MatrixParam
---@field taps nerv.Taps
---@field mirrored_taps nerv.Taps for the way back
---@field orthogonal? boolean each update is followed by a step towards a semi-orthogonal `ltp`
local TDNN = class("nerv.TDNNLayer", "nerv.Layer")

---@param offsets any
---@param where string
---@return integer[]
function TDNN.check_offsets(offsets, where)
    local listed = type(offsets) == "table"
    local valid, shown = listed and offsets[1] ~= nil, {}
    for i, offset in ipairs(listed and offsets or {}) do
        valid = valid and type(offset) == "number" and offset % 1 == 0 and math.abs(offset) <= limits.OFFSET
        valid = valid and (i == 1 or offset > offsets[1] and offset - offsets[i - 1] == offsets[2] - offsets[1])
        shown[i] = check.describe(offset)
    end
    if not valid then
        local found = listed and "{" .. table.concat(shown, ", ") .. "}" or check.describe(offsets)
        local needed = "evenly spaced, rising whole numbers from %d to %d, such as {-3, 0, 3}"
        check.fail("%s: the offsets are %s; they need to be " .. needed, where, found, -limits.OFFSET, limits.OFFSET)
    end
    return offsets
end

---@param id string
---@param gconf table
---@param conf table
function TDNN:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    local offsets = TDNN.check_offsets(conf.offsets, ('layer "%s"'):format(id))
    local count, first, step = #offsets, offsets[1], (offsets[2] or offsets[1]) - offsets[1]
    self.taps = { count = count, first = first, step = step }
    self.mirrored_taps = { count = count, first = -first, step = -step }
    self.left_context, self.right_context = math.max(0, -first), math.max(0, offsets[count])
    self.context = math.max(self.left_context, self.right_context)

    local inputs, outputs = count * self.dim_in[1], self.dim_out[1]
    self:take_param(conf, "ltp", inputs, outputs)
    if conf.bp ~= nil then
        self:take_param(conf, "bp", 1, outputs)
    end
    if conf.orthogonal then
        local side = math.min(inputs, outputs)
        self.orthogonal = true
        self.keeps = {
            square = { rows = side, width = side, backward = true },
            change = { rows = inputs, width = outputs, backward = true },
        }
    end
end

---y = activation(the convolution of x)
---@param y nerv.Matrix
---@param x nerv.Matrix
---@param activation? string
---@param batch nerv.Batch
---@param sums? nerv.Matrix receives the activation's input
function TDNN:forward(y, x, activation, batch, sums)
    if not batch.masked and self.context > 0 then
        batch.layout:clear_padding(x)
    end
    Affine.forward(self --[[@as nerv.AffineLayer]], y, x, activation, batch, sums, self.taps)
end

---dx = derivative(the transposed convolution of dy, x), for the activation before it, whose output or input x is
---@param dx nerv.Matrix?
---@param dy nerv.Matrix
---@param derivative? string
---@param x? nerv.Matrix
---@param batch nerv.Batch
function TDNN:backward(dx, dy, derivative, x, batch)
    if not dx then
        return
    end
    core.mul({
        c = dx,
        a = dy,
        b = self.ltp:weights_as(dy.element_type),
        transpose_b = true,
        taps = self.mirrored_taps,
        activation = derivative,
        aux = x,
        tf32 = self.gconf.precision == "tf32",
    })
    if not batch.masked and self.context > 0 then
        batch.layout:clear_padding(dx)
    end
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function TDNN:propagate(input, output, batch)
    self:forward(output[1], input[1], nil, batch)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param batch nerv.Batch
function TDNN:back_propagate(bp_err, next_bp_err, _, _, batch)
    self:backward(next_bp_err[1], bp_err[1], nil, nil, batch)
end

---Only the small change to the weights passes through a product, so tf32 is exact enough for it.
---@param batch nerv.Batch
function TDNN:settle(batch)
    if not self.orthogonal or self.ltp.frozen then
        return
    end
    local weights, square, change = self.ltp.trans, batch.kept.square, batch.kept.change
    local tall, tf32 = weights:nrow() >= weights:ncol(), (self.gconf.precision or "fp32") ~= "fp32"
    core.mul({ c = square, a = weights, b = weights, transpose_a = tall, transpose_b = not tall, tf32 = tf32 })
    core.orthogonal_step(square, batch.guard)
    core.mul({ c = change, a = tall and weights or square, b = tall and square or weights, tf32 = tf32 })
    weights:add(weights, change)
    if self.ltp.rounded then
        self.ltp:weights_as("bf16")
    end
end

---@type nerv.Lesson
local function weight_lesson(self, bp_err, input)
    return bp_err[1], input[1], self.taps
end

Layer.declare(
    TDNN,
    { sequence = true, bf16 = true, affine = true, gives_sums = true, trains = { ltp = weight_lesson, bp = false } }
)

return TDNN
