---The blocks of convolutional networks: TDNNs, normalisation, subsampling, embedding and pooling.
local Block = require("nerv.blocks.block")
local TDNN = require("nerv.layers.tdnn")
local check = require("nerv.check")
local compose = require("nerv.blocks.compose")
for _, name in ipairs({ "batch_norm", "embedding", "layer_norm", "stats_pool", "subsample" }) do
    require("nerv.layers." .. name)
end

---@class nerv.nn
local nn = Block.makers

---@param width integer
---@param offsets? integer[] of the frames that it reads; {-1, 0, 1} by default
---@param options? {bias?: boolean, orthogonal?: boolean, deviation?: number}
---@return nerv.Block
function nn.tdnn(width, offsets, options)
    check.integer(width, "tdnn: the width", 1)
    offsets = TDNN.check_offsets(offsets or { -1, 0, 1 }, "tdnn")
    options = Block.options(options, "tdnn", "bias", "orthogonal", "deviation")
    check.flag(options.bias, "tdnn: bias")
    check.flag(options.orthogonal, "tdnn: orthogonal")
    return Block.new("tdnn", "nerv.TDNNLayer", function(self, builder, id, conf, outputs)
        local inputs = #offsets * conf.dim_in[1]
        conf.dim_out, conf.offsets, conf.orthogonal = { width }, { unpack(offsets) }, options.orthogonal
        local deviation = options.deviation or options.orthogonal and inputs ^ -0.5 or nil
        self:add_affine_params(builder, id, conf, outputs, inputs, deviation)
        conf.bp = options.bias ~= false and conf.bp or nil
    end)
end

---The rows that the norms hold, each with its first value.
local LAYER_NORM_ROWS = { gain = 1, bias = 0 }
local BATCH_NORM_ROWS = { gain = 1, bias = 0, running_mean = 0, running_variance = 1 }

---@param stem string
---@param class_name string
---@param rows table<string, number>
---@param options table
---@return nerv.Block
local function norm(stem, class_name, rows, options)
    return Block.new(stem, class_name, function(self, builder, id, conf)
        conf.epsilon, conf.momentum = options.epsilon, options.momentum
        for _, field in ipairs(check.sorted_keys(rows)) do
            local function initialize(row)
                row:fill(rows[field])
            end
            local spec = { id = id .. "." .. field, nrow = 1, ncol = conf.dim_in[1], initialize = initialize }
            self:add_param(builder, conf, field, spec)
        end
    end)
end

---@param options? {momentum?: number, epsilon?: number}
---@return nerv.Block
function nn.batch_norm(options)
    options = Block.options(options, "batch_norm", "momentum", "epsilon")
    return norm("batch_norm", "nerv.BatchNormLayer", BATCH_NORM_ROWS, options)
end

---@param options? {epsilon?: number}
---@return nerv.Block
function nn.layer_norm(options)
    options = Block.options(options, "layer_norm", "epsilon")
    return norm("layer_norm", "nerv.LayerNormLayer", LAYER_NORM_ROWS, options)
end

---Kaldi's factorised TDNN layer.
---@param width integer
---@param bottleneck integer
---@param options? {dilation?: integer, bypass?: number, dropout?: number}
---@return fun(x: nerv.Value): nerv.Value
function nn.tdnnf(width, bottleneck, options)
    options = Block.options(options, "tdnnf", "dilation", "bypass", "dropout")
    check.integer(width, "tdnnf: the width", 1)
    check.integer(bottleneck, "tdnnf: the bottleneck", 1)
    local dilation = check.integer(options.dilation or 1, "tdnnf: dilation", 0)
    local parts = {
        nn.tdnn(bottleneck, dilation > 0 and { -dilation, 0 } or { 0 }, { bias = false, orthogonal = true }),
        nn.tdnn(width, dilation > 0 and { 0, dilation } or { 0 }),
        nn.relu(),
        nn.batch_norm(),
        (options.dropout or 0) ~= 0 and nn.dropout(options.dropout) or nil,
    }
    return options.bypass == 0 and nn.chain(parts) or compose.with_bypass("tdnnf", parts, options.bypass or 0.66)
end

---@param stem string
---@param stride integer
---@param stacked integer
---@return nerv.Block
local function subsample(stem, stride, stacked)
    check.integer(stride, stem .. ": the stride", 1)
    return Block.new(stem, "nerv.SubsampleLayer", function(_, _, _, conf)
        conf.stride, conf.dim_out = stride, { stacked * conf.dim_in[1] }
    end)
end

---Keeps one frame in every `stride`.
---@param stride integer
---@return nerv.Block
function nn.subsample(stride)
    return subsample("subsample", stride, 1)
end

---Joins every `stride` frames into one.
---@param stride integer
---@return nerv.Block
function nn.stack(stride)
    return subsample("stack", stride, stride)
end

---@param tokens? integer by default the network's output width, as in a language model
---@param width integer
---@return nerv.Block
function nn.embedding(tokens, width)
    check.integer(tokens or 1, "embedding: the number of tokens", 1)
    check.integer(width, "embedding: the width", 1)
    return Block.new("embedding", "nerv.EmbeddingLayer", function(self, builder, id, conf)
        conf.tokens, conf.dim_out = Block.width_or_output(builder, tokens, id .. ": the number of tokens"), { width }
        local spec = { id = id .. ".weight", nrow = conf.tokens, ncol = width, decays = true }
        spec.initialize = Block.normal(1)
        self:add_param(builder, conf, "ltp", spec)
    end)
end

---@param options? {epsilon?: number}
---@return nerv.Block
function nn.stats_pool(options)
    options = Block.options(options, "stats_pool", "epsilon")
    return Block.new("stats_pool", "nerv.StatsPoolLayer", function(_, _, _, conf)
        conf.epsilon, conf.dim_out = options.epsilon, { 2 * conf.dim_in[1] }
    end)
end
