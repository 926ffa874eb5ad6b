---Transformer and Conformer blocks, and the layers of the Conformer's convolution module.
local Block = require("nerv.blocks.block")
local Depthwise = require("nerv.layers.depthwise")
local check = require("nerv.check")
local compose = require("nerv.blocks.compose")
require("nerv.layers.glu")

---@class nerv.nn
local nn = Block.makers

---The left half of its input times the sigmoid of the right half.
---@return nerv.Block
function nn.glu(...)
    Block.check_bare("glu", ...)
    return Block.new("glu", "nerv.GLULayer", function(_, _, _, conf)
        conf.dim_out = { math.ceil(conf.dim_in[1] / 2) }
    end)
end

---@param kernel integer frames
---@param options? {causal?: boolean}
---@return nerv.Block
function nn.depthwise(kernel, options)
    local causal = Block.options(options, "depthwise", "causal").causal
    Depthwise.check_kernel(kernel, causal, "depthwise")
    return Block.new("depthwise", "nerv.DepthwiseLayer", function(self, builder, id, conf)
        local width, initialize = conf.dim_in[1], Block.normal(kernel ^ -0.5)
        conf.kernel, conf.causal = kernel, causal
        local weight = { id = id .. ".weight", nrow = kernel, ncol = width, decays = true, initialize = initialize }
        self:add_param(builder, conf, "ltp", weight)
        self:add_param(builder, conf, "bp", { id = id .. ".bias", nrow = 1, ncol = width })
    end)
end

---@class nerv.EncoderOptions
---@field heads? integer
---@field feed_forward? integer
---@field activation? string
---@field dropout? number
---@field attention? table the options of nn.attention
---@field kernel? integer this and the rest are the Conformer's
---@field causal? boolean
---@field norm? "layer"|"batch"

local ACTIVATIONS = { "gelu", "relu", "silu" }

---The options, checked and with their defaults; a default of false stands for none.
---@param name string
---@param options any
---@param defaults table
---@return nerv.EncoderOptions
local function settle(name, options, defaults)
    options = Block.options(options, name, unpack(check.sorted_keys(defaults)))
    local all = {}
    for key, default in pairs(defaults) do
        all[key] = options[key] or default
    end
    check.share(all.dropout, name .. ": dropout")
    check.integer(all.heads, name .. ": heads", 1)
    check.integer(all.feed_forward or 1, name .. ": feed_forward", 1)
    check.choice(all.activation, name .. ": activation", ACTIVATIONS)
    return all
end

---@param options nerv.EncoderOptions
---@return nerv.Block[] one or none
local function dropout(options)
    return { options.dropout > 0 and nn.dropout(options.dropout) or nil }
end

---x + scale dropout(parts(layer_norm(x)))
---@param parts any
---@param scale number
---@param options nerv.EncoderOptions
---@return fun(x: nerv.Value): nerv.Value
local function pre_norm(parts, scale, options)
    local branch, sum = nn.chain({ nn.layer_norm(), parts, dropout(options) }), nn.sum({ scale, 1 })
    return function(x)
        return (sum(branch(x), x))
    end
end

---@param width integer
---@param scale number
---@param options nerv.EncoderOptions
---@return fun(x: nerv.Value): nerv.Value
local function feed_forward(width, scale, options)
    local widen = nn.affine(options.feed_forward or (4 * width))
    return pre_norm({ widen, nn[options.activation](), dropout(options), nn.affine(width) }, scale, options)
end

---Self-attention and a feed-forward module, each after a layer norm of its own.
---@param options? nerv.EncoderOptions
---@return fun(x: nerv.Value): nerv.Value
function nn.transformer(options)
    local defaults = { heads = 4, feed_forward = false, activation = "gelu", dropout = 0, attention = {} }
    options = settle("transformer", options, defaults)
    local attention = nn.self_attention(options.heads, options.attention)
    return compose.for_width("transformer", function(width)
        return { pre_norm(attention, 1, options), feed_forward(width, 1, options) }
    end)
end

---Half a feed-forward module, self-attention, convolution, the other half, and a layer norm.
---@param options? nerv.EncoderOptions
---@return fun(x: nerv.Value): nerv.Value
function nn.conformer(options)
    local defaults = { heads = 4, feed_forward = false, activation = "silu", dropout = 0, attention = {} }
    defaults.kernel, defaults.causal, defaults.norm = 31, false, "layer"
    options = settle("conformer", options, defaults)
    Depthwise.check_kernel(options.kernel, options.causal, "conformer")
    local norm = nn[check.choice(options.norm, "conformer: norm", { "layer", "batch" }) .. "_norm"]()
    local attention = nn.self_attention(options.heads, options.attention)
    local filter =
        { nn.glu(), nn.depthwise(options.kernel, { causal = options.causal }), norm, nn[options.activation]() }
    return compose.for_width("conformer", function(width)
        return {
            feed_forward(width, 0.5, options),
            pre_norm(attention, 1, options),
            pre_norm({ nn.affine(2 * width), filter, nn.affine(width) }, 1, options),
            feed_forward(width, 0.5, options),
            nn.layer_norm(),
        }
    end)
end
