---The blocks of convolutional networks: TDNNs, normalisation, subsampling, embedding and pooling.
local Block = require("nerv.blocks.block")
local TDNN = require("nerv.layers.tdnn")
local check = require("nerv.check")
for _, name in ipairs({ "batch_norm", "embedding", "layer_norm", "stats_pool", "subsample" }) do
    require("nerv.layers." .. name)
end

local nn = Block.makers

---@param options any
---@param known table<string, true>
---@param where string
---@return table
local function checked(options, known, where)
    options = options == nil and {} or options
    check.known_keys(
        check.that(type(options) == "table", options, where .. ": the table of options", "a table"),
        known,
        where
    )
    return options
end

---@param width integer
---@param offsets? integer[] of the frames that it reads; {-1, 0, 1} by default
---@param options? {bias?: boolean, orthogonal?: boolean, deviation?: number}
---@return nerv.Block
function nn.tdnn(width, offsets, options)
    check.integer(width, "tdnn: the width", 1)
    offsets = TDNN.check_offsets(offsets or { -1, 0, 1 }, "tdnn")
    options = checked(options, { bias = true, orthogonal = true, deviation = true }, "tdnn")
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
            self:add_param(
                builder,
                conf,
                field,
                { id = id .. "." .. field, nrow = 1, ncol = conf.dim_in[1], initialize = initialize }
            )
        end
    end)
end

---@param options? {momentum?: number, epsilon?: number}
---@return nerv.Block
function nn.batch_norm(options)
    options = checked(options, { momentum = true, epsilon = true }, "batch_norm")
    return norm("batch_norm", "nerv.BatchNormLayer", BATCH_NORM_ROWS, options)
end

---@param options? {epsilon?: number}
---@return nerv.Block
function nn.layer_norm(options)
    return norm(
        "layer_norm",
        "nerv.LayerNormLayer",
        LAYER_NORM_ROWS,
        checked(options, { epsilon = true }, "layer_norm")
    )
end

---@param name string of the block that the user wrote
---@param parts any
---@param bypass any
---@return fun(x: nerv.Value): nerv.Value
local function with_bypass(name, parts, bypass)
    local branch, sum = nn.chain(parts), nn.sum({ 1, check.number(bypass, name .. ": bypass") })
    return function(x)
        local y = Block.check_value(branch(Block.check_value(x, name .. ": the input")), name .. ": the output")
        check.that(y.width == x.width, y.width, name .. ": the width", x.width .. ", like the input that it adds")
        return (sum(y, x))
    end
end

---parts(x) + bypass x
---@param parts any what nn.chain takes
---@param options? {bypass?: number} 1 by default
---@return fun(x: nerv.Value): nerv.Value
function nn.residual(parts, options)
    return with_bypass("residual", parts, checked(options, { bypass = true }, "residual").bypass or 1)
end

---Kaldi's factorised TDNN layer.
---@param width integer
---@param bottleneck integer
---@param options? {dilation?: integer, bypass?: number, dropout?: number}
---@return fun(x: nerv.Value): nerv.Value
function nn.tdnnf(width, bottleneck, options)
    options = checked(options, { dilation = true, bypass = true, dropout = true }, "tdnnf")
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
    return options.bypass == 0 and nn.chain(parts) or with_bypass("tdnnf", parts, options.bypass or 0.66)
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
        local function initialize(weights)
            weights:fill_normal()
        end
        conf.tokens, conf.dim_out = tokens or builder.output_width, { width }
        check.that(
            conf.tokens,
            nil,
            id .. ": the number of tokens",
            "given, since the network has no output width to take"
        )
        self:add_param(
            builder,
            conf,
            "ltp",
            { id = id .. ".weight", nrow = conf.tokens, ncol = width, decays = true, initialize = initialize }
        )
    end)
end

---@param options? {epsilon?: number}
---@return nerv.Block
function nn.stats_pool(options)
    options = checked(options, { epsilon = true }, "stats_pool")
    return Block.new("stats_pool", "nerv.StatsPoolLayer", function(_, _, _, conf)
        conf.epsilon, conf.dim_out = options.epsilon, { 2 * conf.dim_in[1] }
    end)
end
