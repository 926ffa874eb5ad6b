---The blocks of attention and of positions.
local Attention = require("nerv.layers.attention")
local Block = require("nerv.blocks.block")
local check = require("nerv.check")
local compose = require("nerv.blocks.compose")

require("nerv.layers.positions")

---@class nerv.nn
local nn = Block.makers

---@class nerv.AttentionOptions
---@field dropout? number of the weights
---@field positions? "rotary"|"relative"
---@field reach? integer of relative positions; 64 by default
---@field chunk? integer frames; 1 is causal, and by default a frame sees all of its utterance
---@field left_chunks? integer by default all

---Takes queries, keys and values side by side, and gives a third of that width.
---@param heads integer
---@param options? nerv.AttentionOptions
---@return nerv.Block
function nn.attention(heads, options)
    check.integer(heads, "attention: the number of heads", 1)
    options = Block.options(options, "attention", unpack(Attention.OPTIONS))
    local reach = Attention.check_options(options, "attention")
    return Block.new("attention", "nerv.AttentionLayer", function(self, builder, id, conf)
        local width = math.ceil(conf.dim_in[1] / 3)
        for _, name in ipairs(Attention.OPTIONS) do
            conf[name] = options[name]
        end
        conf.heads, conf.reach, conf.dim_out = heads, reach, { width }
        if reach then
            local spec = { id = id .. ".distances", nrow = 2 * reach + 1, ncol = width, initialize = Block.normal(1) }
            self:add_param(builder, conf, "distances", spec)
        end
    end)
end

---Attention between two affine layers; its output is as wide as its input.
---@param heads integer
---@param options? nerv.AttentionOptions
---@return fun(x: nerv.Value): nerv.Value
function nn.self_attention(heads, options)
    local attention = nn.attention(heads, options)
    return compose.for_width("self_attention", function(width)
        check.that(width % heads == 0, width, "self_attention: the width", ("a multiple of its %d heads"):format(heads))
        return { nn.affine(3 * width), attention, nn.affine(width) }
    end)
end

---Adds sinusoids that tell each frame where it lies in its utterance.
---@param options? {scale?: number} of the input; 1 by default
---@return nerv.Block
function nn.positions(options)
    return nn.layer("nerv.PositionLayer", Block.options(options, "positions", "scale"))
end
