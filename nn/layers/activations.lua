---nerv.SigmoidLayer, nerv.TanhLayer and nerv.ReLULayer: an op of map_ops.def, and its `_grad`.
local Layer = require("nerv.layer")
local class = require("nerv.class")
require("nerv.layers.pointwise")

for op, name in pairs({ sigmoid = "nerv.SigmoidLayer", tanh = "nerv.TanhLayer", relu = "nerv.ReLULayer" }) do
    local Activation, derivative = class(name, "nerv.PointwiseLayer"), op .. "_grad"

    ---@param input nerv.Matrix[]
    ---@param output nerv.Matrix[]
    function Activation.propagate(_, input, output)
        output[1][op](output[1], input[1])
    end

    ---@param bp_err nerv.Matrix[]
    ---@param next_bp_err nerv.Matrix[]
    ---@param output nerv.Matrix[]
    function Activation.back_propagate(_, bp_err, next_bp_err, _, output)
        if next_bp_err[1] then
            next_bp_err[1][derivative](next_bp_err[1], bp_err[1], output[1])
        end
    end

    Layer.declare(Activation, { bf16 = true, activation = op, backward_reads = "output" })
end
