---The blocks that take each frame by itself.
local Block = require("nerv.blocks.block")
local check = require("nerv.check")

require("nerv.layers.product")

local nn = Block.makers

---@param width? integer by default the network's output width, which `nerv train` takes from the labels
---@param options? {deviation?: number} of the initial weights; by default it suits the activation that follows
---@return nerv.Block
function nn.affine(width, options)
    check.integer(width or 1, "affine: the width", 1)
    check.known_keys(options or {}, { deviation = true }, "affine")
    return Block.new("affine", "nerv.AffineLayer", function(self, builder, id, conf, outputs)
        local size = width or builder.output_width
        conf.dim_out =
            { check.that(size, size, id .. ": the width", "given, since the network has no output width to take") }
        self:add_affine_params(builder, id, conf, outputs, conf.dim_in[1], options and options.deviation)
    end)
end

for _, class_name in ipairs({ "Sigmoid", "Tanh", "ReLU", "SiLU", "GELU", "Softmax" }) do
    ---@return nerv.Block
    nn[class_name:lower()] = function()
        return nn.layer("nerv." .. class_name .. "Layer")
    end
end

---@param rate number
---@return nerv.Block
function nn.dropout(rate)
    return nn.layer("nerv.DropoutLayer", { rate = rate })
end

---The sum of its inputs.
---@param weights? number[]
---@return nerv.Block
function nn.sum(weights)
    return Block.new("sum", "nerv.CombinerLayer", function(_, _, _, conf)
        conf.lambda = weights or {}
        for port = 1, weights and 0 or #conf.dim_in do
            conf.lambda[port] = 1
        end
    end)
end

---The product of its two inputs, element by element.
---@return nerv.Block
function nn.product()
    return nn.layer("nerv.ProductLayer")
end
