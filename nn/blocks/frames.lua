---The blocks that take each frame by itself.
local Block = require("nerv.blocks.block")
local check = require("nerv.check")

require("nerv.layers.product")

---@class nerv.nn
local nn = Block.makers

---@param width? integer by default the network's output width, which `nerv train` takes from the labels
---@param options? {deviation?: number} of the initial weights; by default it suits the activation that follows
---@return nerv.Block
function nn.affine(width, options)
    check.integer(width or 1, "affine: the width", 1)
    options = Block.options(options, "affine", "deviation")
    return Block.new("affine", "nerv.AffineLayer", function(self, builder, id, conf, outputs)
        conf.dim_out = { Block.width_or_output(builder, width, id .. ": the width") }
        self:add_affine_params(builder, id, conf, outputs, conf.dim_in[1], options.deviation)
    end)
end

for _, class_name in ipairs({ "Sigmoid", "Tanh", "ReLU", "SiLU", "GELU", "Softmax" }) do
    ---@return nerv.Block
    nn[class_name:lower()] = function(...)
        Block.check_bare(class_name:lower(), ...)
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
function nn.product(...)
    Block.check_bare("product", ...)
    return nn.layer("nerv.ProductLayer")
end
