local Layer = require("nerv.layer")
local Pointwise = require("nerv.layers.pointwise")
local class = require("nerv.class")
local core = require("nerv.core")

---y[t] = scale x[t], plus the sine of t / 10000^(2 i / width) in column 2 i and its cosine in the next.
---@class nerv.PositionLayer: nerv.PointwiseLayer
---@field scale number
local Position = class("nerv.PositionLayer", "nerv.PointwiseLayer")
Position.left_context, Position.right_context, Position.positional = 0, 0, true

---@param id string
---@param gconf table
---@param conf table
function Position:__init(id, gconf, conf)
    Pointwise.__init(self, id, gconf, conf)
    local scale = conf.scale == nil and 1 or conf.scale
    self.scale = self:check(type(scale) == "number" and math.abs(scale) < math.huge, scale, "scale", "a finite number")
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function Position:propagate(input, output, batch)
    core.mark_positions({
        layout = batch.layout.handle,
        y = output[1],
        x = input[1],
        code = "add_sinusoids",
        width = self.dim_in[1],
        first_frame = batch.first_frame,
        scale = self.scale,
    })
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
function Position:back_propagate(bp_err, next_bp_err)
    if next_bp_err[1] then
        next_bp_err[1]:scale(bp_err[1], self.scale)
    end
end

Layer.declare(Position, { sequence = true, bf16 = true })

return Position
