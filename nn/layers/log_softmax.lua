local Formula = require("nerv.formula")
local Layer = require("nerv.layer")
local Pointwise = require("nerv.layers.pointwise")
local class = require("nerv.class")
local core = require("nerv.core")

---y = x - log(sum(exp(x))), by row.
---@class nerv.LogSoftmaxLayer: nerv.PointwiseLayer
local LogSoftmax = class("nerv.LogSoftmaxLayer", "nerv.PointwiseLayer")

---dy - exp(y) sum(dy), from dy, y and that sum.
local GRADIENT = Formula(3, {
    { op = "exp", a = 2 },
    { op = "mul_elem", a = 4, b = 3 },
    { op = "add", a = 1, b = 5, alpha = 1, beta = -1 },
})

---@param id string
---@param gconf table
---@param conf table
function LogSoftmax:__init(id, gconf, conf)
    Pointwise.__init(self, id, gconf, conf)
    self.keeps = { sums = { width = 1, backward = true } }
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function LogSoftmax.propagate(_, input, output)
    output[1]:log_softmax(input[1])
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function LogSoftmax:back_propagate(bp_err, next_bp_err, _, output, batch)
    if next_bp_err[1] then
        local sums = self:kept_buffer("sums", next_bp_err[1], batch)
        core.row_sum(sums, bp_err[1])
        core.evaluate({ expression = GRADIENT:forward(), operands = { bp_err[1], output[1], sums, next_bp_err[1] } })
    end
end

Layer.declare(LogSoftmax, { backward_reads = "output" })

return LogSoftmax
