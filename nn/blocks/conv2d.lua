---The blocks that convolve over time and frequency.
local Block = require("nerv.blocks.block")
local Conv2D = require("nerv.layers.conv2d")
local check = require("nerv.check")

---@class nerv.nn
local nn = Block.makers

---@class nerv.Conv2DOptions
---@field kernel? integer|integer[] 3 by default; a pair is for time and frequency
---@field stride? integer|integer[] 1 by default
---@field deviation? number of the initial weights

---@param in_channels integer 1 for features
---@param channels integer
---@param options? nerv.Conv2DOptions
---@return nerv.Block
function nn.conv2d(in_channels, channels, options)
    check.integer(in_channels, "conv2d: the number of input channels", 1)
    check.integer(channels, "conv2d: the number of output channels", 1)
    options = Block.options(options, "conv2d", "kernel", "stride", "deviation")
    local time, frequency = Conv2D.read_axes(options.kernel or 3, options.stride or 1, "conv2d")
    local deviation = options.deviation
    return Block.new("conv2d", "nerv.Conv2DLayer", function(self, builder, id, conf, outputs)
        conf.channels, conf.dim_out = in_channels, { channels }
        conf.kernel, conf.stride = { time.size, frequency.size }, { time.stride, frequency.stride }
        self:add_affine_params(builder, id, conf, outputs, time.size * frequency.size * in_channels, deviation)
        conf.dim_out = { math.ceil(conf.dim_in[1] / in_channels / frequency.stride) * channels }
    end)
end

---The front end of Transformers and Conformers: a 3 x 3 convolution of stride 2 and a ReLU for each halving of the
---frame rate, and then a projection.
---@param width integer
---@param options? {channels?: integer, factor?: integer} by default `width` channels, and a row for every 4 frames
---@return fun(x: nerv.Value): nerv.Value
function nn.conv_subsampling(width, options)
    check.integer(width, "conv_subsampling: the width", 1)
    options = Block.options(options, "conv_subsampling", "channels", "factor")
    local channels = check.integer(options.channels or width, "conv_subsampling: channels", 1)
    local halvings, parts = ({ [2] = 1, [4] = 2, [8] = 3 })[options.factor or 4], {}
    check.that(halvings, options.factor, "conv_subsampling: factor", "2, 4 or 8")
    for i = 1, halvings do
        parts[i] = { nn.conv2d(i == 1 and 1 or channels, channels, { stride = 2 }), nn.relu() }
    end
    return nn.chain({ parts, nn.affine(width) })
end
