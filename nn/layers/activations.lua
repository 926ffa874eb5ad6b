---nerv.SigmoidLayer and the other activations: an op of map_ops.def, and its `_grad`.
local Layer = require("nerv.layer")
local class = require("nerv.class")
require("nerv.layers.pointwise")

---What each one's gradient is found from.
local READS = { Sigmoid = "output", Tanh = "output", ReLU = "output", SiLU = "input", GELU = "input" }

for name, reads in pairs(READS) do
    local op = name:lower()
    local Activation, derivative = class("nerv." .. name .. "Layer", "nerv.PointwiseLayer"), op .. "_grad"

    ---@param input nerv.Matrix[]
    ---@param output nerv.Matrix[]
    function Activation.propagate(_, input, output)
        output[1][op](output[1], input[1])
    end

    ---@param bp_err nerv.Matrix[]
    ---@param next_bp_err nerv.Matrix[]
    ---@param input nerv.Matrix[]
    ---@param output nerv.Matrix[]
    function Activation.back_propagate(_, bp_err, next_bp_err, input, output)
        if next_bp_err[1] then
            next_bp_err[1][derivative](next_bp_err[1], bp_err[1], (reads == "input" and input or output)[1])
        end
    end

    Layer.declare(Activation, { bf16 = true, activation = op, backward_reads = reads })
end
