local Layer = require("nerv.layer")
local class = require("nerv.class")
local core = require("nerv.core")
require("nerv.layers.pointwise")

---y = exp(x) / sum(exp(x)), by row.
---@class nerv.SoftmaxLayer: nerv.PointwiseLayer
local Softmax = class("nerv.SoftmaxLayer", "nerv.PointwiseLayer")

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function Softmax:propagate(input, output)
    core.softmax(output[1], input[1])
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param output nerv.Matrix[]
function Softmax:back_propagate(bp_err, next_bp_err, _, output)
    if next_bp_err[1] then
        next_bp_err[1]:softmax_grad(bp_err[1], output[1])
    end
end

Layer.declare(Softmax, { backward_reads = "output" })

return Softmax
