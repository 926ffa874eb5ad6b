local Layer = require("nerv.layer")
local Pointwise = require("nerv.layers.pointwise")
local class = require("nerv.class")
local limits = require("nerv.limits")

---Frame t of the output is frame t + offset of the input, or zero where that lies outside the utterance.
---@class nerv.ShiftLayer: nerv.PointwiseLayer
---@field offset integer
local Shift = class("nerv.ShiftLayer", "nerv.PointwiseLayer")

---@param id string
---@param gconf table
---@param conf table
function Shift:__init(id, gconf, conf)
    Pointwise.__init(self, id, gconf, conf)
    local offset = conf.offset
    local fits = type(offset) == "number" and offset % 1 == 0 and math.abs(offset) <= limits.OFFSET
    self.offset =
        self:check(fits, offset, "offset", ("a whole number from -%d to %d"):format(limits.OFFSET, limits.OFFSET))
    self.context, self.left_context, self.right_context = math.abs(offset), math.max(0, -offset), math.max(0, offset)
end

---The rows that this leaves out are all guard rows.
---@param dst nerv.Matrix
---@param src nerv.Matrix whose padding is zero
---@param offset integer
---@param layout nerv.Layout
local function shift(dst, src, offset, layout)
    local first, last = math.max(0, -offset), layout.rows - math.max(0, offset)
    dst:rows(first, last):identity(src:rows(first + offset, last + offset))
    layout:clear_padding(dst)
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function Shift:propagate(input, output, batch)
    if not batch.masked then
        batch.layout:clear_padding(input[1])
    end
    shift(output[1], input[1], self.offset, batch.layout)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param batch nerv.Batch
function Shift:back_propagate(bp_err, next_bp_err, _, _, batch)
    if next_bp_err[1] then
        shift(next_bp_err[1], bp_err[1], -self.offset, batch.layout)
    end
end

Layer.declare(Shift, { sequence = true, bf16 = true })

return Shift
