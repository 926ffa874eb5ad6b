---The layers that only move a model's input about. Splicing is not trained through, so it has no backward pass.
local Layer = require("nerv.layer")
local Pointwise = require("nerv.layers.pointwise")
local check = require("nerv.check")
local class = require("nerv.class")
local limits = require("nerv.limits")
local matrix = require("nerv.matrix")

---Row i is the rows i + offsets[k] side by side, where an utterance's edge rows repeat.
---@class nerv.model.Splice: nerv.Layer
---@field offsets integer[]
---@overload fun(id: string, gconf: table, conf: table): nerv.model.Splice
local Splice = class("nerv.model.Splice", "nerv.Layer")
Splice.sequence = true

---@param id string
---@param gconf table
---@param conf table
function Splice:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    self.offsets = self:check(type(conf.offsets) == "table", conf.offsets, "offsets", "a list")
    self.left_context, self.right_context = 0, 0
    for _, offset in ipairs(self.offsets) do
        check.integer(offset, ('layer "%s": an offset'):format(id), -limits.OFFSET)
        self:check(offset <= limits.OFFSET, offset, "an offset", "at most " .. limits.OFFSET)
        self.left_context = math.max(self.left_context, -offset)
        self.right_context = math.max(self.right_context, offset)
    end
    local width = #self.offsets * self.dim_in[1]
    self:check(self.dim_out[1] == width, self.dim_out[1], "dim_out[1]", width .. ", an input for each offset")
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function Splice:propagate(input, output, batch)
    local nrow, width = input[1]:nrow(), self.dim_in[1]
    local index = matrix.class("host", "int")(1, nrow)
    for k, offset in ipairs(self.offsets) do
        local rows, first = index:pointer(), 0
        for _, length in ipairs(batch and batch.lengths or { nrow }) do
            for frame = 0, length - 1 do
                rows[first + frame] = first + math.max(0, math.min(frame + offset, length - 1))
            end
            first = first + length
        end
        output[1]:cols((k - 1) * width, k * width):gather_rows(input[1], index:to("cuda"))
    end
end

---`rearrange_frm`: from `frames` frames side by side, to each feature's values side by side.
---@class nerv.model.Rearrange: nerv.PointwiseLayer
---@field frames integer
---@overload fun(id: string, gconf: table, conf: table): nerv.model.Rearrange
local Rearrange = class("nerv.model.Rearrange", "nerv.PointwiseLayer")

---@param id string
---@param gconf table
---@param conf table
function Rearrange:__init(id, gconf, conf)
    Pointwise.__init(self, id, gconf, conf)
    local width = self.dim_in[1]
    self.frames = check.integer(conf.frames, ('layer "%s": frames'):format(id), 1)
    self:check(width % self.frames == 0, self.frames, "frames", "a divisor of its width, " .. width)
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function Rearrange:propagate(input, output)
    output[1]:rearrange_frm(input[1], self.frames)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
function Rearrange:back_propagate(bp_err, next_bp_err)
    if next_bp_err[1] then
        next_bp_err[1]:rearrange_frm(bp_err[1], self.dim_in[1] / self.frames)
    end
end

Layer.declare(Rearrange, { bf16 = true })

return { Splice = Splice, Rearrange = Rearrange }
