---Self-attention, and the sinusoids of positions.

---@type table<string, nerv.onnx.Export>
local exports = {}

---Added to the score of a key that is not seen. It is finite, since a row of padding may see none.
local UNSEEN = -1e30

---Attention with a bounded past takes blocks of at least so many queries, unless those would see too many keys.
local LEAST_QUERIES, MOST_KEYS = 16, 512

---The sines of t / 10000^(2 i / width) + phase. Whole turns are dropped in double, as in the kernels.
---@param graph nerv.onnx.Graph
---@param places string the values of t
---@param width integer
---@param columns integer
---@param wave fun(column: integer): integer, number its i, and its phase in turns
---@return string sines [places, columns]
local function sinusoids(graph, places, width, columns, wave)
    local op, frequencies, phases = graph.op, { type = "double" }, { type = "float" }
    for column = 0, columns - 1 do
        local pair, phase = wave(column)
        frequencies[column + 1], phases[column + 1] = 10000 ^ (-2 * pair / width) / (2 * math.pi), 2 * math.pi * phase
    end
    local turns = op.Mul({ op.Unsqueeze({ graph:cast(places, "double"), { 1 } }), frequencies })
    local part = graph:cast(op.Sub({ turns, op.Floor({ turns }) }), "float")
    return (op.Sin({ op.Add({ op.Mul({ part, 2 * math.pi }), phases }) }))
end

exports["nerv.PositionLayer"] = function(layer, op, x)
    local marks = sinusoids(x.timeline.graph, x.timeline:positions(), x.width, x.width, function(column)
        return math.floor(column / 2), column % 2 / 4
    end)
    local scaled = layer.scale == 1 and x:as("batch") or op.Mul({ x:as("batch"), layer.scale })
    return x:with(op.Add({ scaled, marks }), "batch")
end

---Groups of queries, each with the keys that it may see: whole utterances, or blocks of them.
---@class nerv.onnx.Groups
---@field count nerv.onnx.Operand
---@field q string [groups, queries, width]
---@field k string [groups, keys, width], as is ...
---@field v string
---@field queries string their places in a group, which starts at a chunk ...
---@field keys string ... and theirs
---@field present? string [groups, 1, 1, keys]: whether a key lies in its utterance

---@param x nerv.onnx.Signal
---@return nerv.onnx.Groups
local function whole_utterances(x)
    local timeline, op, width = x.timeline, x.timeline.op, x.width / 3
    local q, k, v = op.Split({ x:as("batch"), { width, width, width }, axis = 2, outputs = 3 })
    local places, present = timeline:positions(), timeline.lengths and op.Reshape({ timeline:mask(), { 0, 1, 1, -1 } })
    return { count = timeline.batch or { 1 }, q = q, k = k, v = v, queries = places, keys = places, present = present }
end

---@param x nerv.onnx.Signal
---@param reach nerv.Reach
---@param size integer queries in a block
---@return nerv.onnx.Groups
local function blocks(x, reach, size)
    local timeline, op, width, keys = x.timeline, x.timeline.op, x.width / 3, reach.left + size
    local later, places = timeline:after(reach), timeline:range({ keys })
    local count = op.Max({ timeline:divide(later.rows, size), { 1 } })
    local queries = op.Mul({ count, { size } })
    local starts = op.Slice({ later:positions(queries), { 0 }, queries, { 0 }, { size } })
    local seen = op.Add({ op.Unsqueeze({ starts, { 1 } }), op.Sub({ places, { reach.left } }) })
    local rows = op.Reshape({ timeline:gather(x, seen, reach, "zero"), { -1, keys, x.width } })
    local function part(i, first)
        return op.Slice({ rows, { first, i * width }, { keys, (i + 1) * width }, { 1, 2 } })
    end
    return {
        count = timeline.batch and op.Mul({ count, timeline.batch }) or count,
        q = part(0, reach.left),
        k = part(1, 0),
        v = part(2, 0),
        queries = op.Slice({ places, { reach.left }, { keys } }),
        keys = places,
        present = op.Reshape({ timeline:contains(seen), { -1, 1, 1, keys } }),
    }
end

---@param layer nerv.AttentionLayer
---@param op nerv.onnx.Ops
---@param groups nerv.onnx.Groups
---@return string? bias for the scores of keys that are not seen, if there are any
local function mask(layer, op, groups)
    local seen = groups.present
    if layer.chunk then
        local own = op.Unsqueeze({ op.Div({ groups.queries, { layer.chunk } }), { 1 } })
        local behind = op.Sub({ own, op.Div({ groups.keys, { layer.chunk } }) })
        local near = op.GreaterOrEqual({ behind, { 0 } })
        near = layer.left_chunks and op.And({ near, op.LessOrEqual({ behind, { layer.left_chunks } }) }) or near
        seen = seen and op.And({ seen, near }) or near
    end
    return seen and op.Where({ seen, 0, UNSEEN })
end

---@param layer nerv.AttentionLayer
---@param op nerv.onnx.Ops
---@param x string [groups, rows, width]
---@return string heads [groups, heads, rows, a head's width]
local function by_head(layer, op, x)
    return (op.Transpose({ op.Reshape({ x, { 0, 0, layer.heads, layer.head_width } }), perm = { 0, 2, 1, 3 } }))
end

---@param layer nerv.AttentionLayer
---@param graph nerv.onnx.Graph
---@param groups nerv.onnx.Groups
---@return string terms [groups, heads, queries, keys] that relative positions add to the scores
local function relative_terms(layer, graph, groups)
    local op, reach, heads = graph.op, layer.reach, layer.heads
    local vectors = layer.distances.trans:trans() * layer.head_width ^ -0.5
    local terms =
        op.MatMul({ by_head(layer, op, groups.q), { vectors, shape = { heads, layer.head_width, 2 * reach + 1 } } })
    local distances = op.Sub({ op.Add({ groups.keys, { reach } }), op.Unsqueeze({ groups.queries, { 1 } }) })
    local index = op.Clip({ distances, { 0, shape = {} }, { 2 * reach, shape = {} } })
    index = op.Expand({ index, op.Concat({ groups.count, { heads, 1, 1 }, axis = 0 }) })
    return (op.GatherElements({ terms, index, axis = 3 }))
end

---@param layer nerv.AttentionLayer
---@param graph nerv.onnx.Graph
---@param groups nerv.onnx.Groups
---@param bias? string
---@return string
local function attend_natively(layer, graph, groups, bias)
    local op, width, heads = graph.op, layer.head_width, layer.heads
    local function rotated(x, places)
        local function waves(phase)
            local sines = sinusoids(graph, places, width, width / 2, function(column)
                return column, phase
            end)
            return op.Expand({ sines, op.Concat({ groups.count, { 1, 1 }, axis = 0 }) })
        end
        return layer.positions == "rotary" and op.RotaryEmbedding({ x, waves(1 / 4), waves(0), num_heads = heads }) or x
    end
    if bias and not (layer.chunk or layer.distances) then -- onnxruntime needs a row of it for each query
        bias = op.Expand({ bias, op.Concat({ op.Shape({ groups.queries }), { 1 }, axis = 0 }) })
    end
    local q, k = rotated(groups.q, groups.queries), rotated(groups.k, groups.keys)
    return (op.Attention({ q, k, groups.v, bias, q_num_heads = heads, kv_num_heads = heads }))
end

---@param layer nerv.AttentionLayer
---@param graph nerv.onnx.Graph
---@param groups nerv.onnx.Groups
---@param bias? string
---@return string
local function attend(layer, graph, groups, bias)
    local op, width, half = graph.op, layer.head_width, layer.head_width / 2
    local function rotated(x, places)
        if layer.positions ~= "rotary" then
            return x
        end
        local cosines = sinusoids(graph, places, width, width, function(column)
            return column % half, 1 / 4
        end)
        local signed_sines = sinusoids(graph, places, width, width, function(column)
            return column % half, column < half and 1 / 2 or 0
        end)
        local first, second = op.Split({ x, { half, half }, axis = 3, outputs = 2 })
        return op.Add({ op.Mul({ x, cosines }), op.Mul({ op.Concat({ second, first, axis = 3 }), signed_sines }) })
    end
    local q = rotated(by_head(layer, op, groups.q), groups.queries)
    local k = rotated(by_head(layer, op, groups.k), groups.keys)
    local scores = op.Mul({ op.MatMul({ q, op.Transpose({ k, perm = { 0, 1, 3, 2 } }) }), width ^ -0.5 })
    local weights = op.Softmax({ bias and op.Add({ scores, bias }) or scores })
    return (op.Transpose({ op.MatMul({ weights, by_head(layer, op, groups.v) }), perm = { 0, 2, 1, 3 } }))
end

exports["nerv.AttentionLayer"] = function(layer, op, x)
    local timeline, graph, chunk, width = x.timeline, x.timeline.graph, layer.chunk or 1, layer.dim_out[1]
    local reach = { left = layer.left_context, right = 0, stride = 1, chunk = chunk }
    local size = timeline.streams and chunk or chunk * math.ceil(math.max(LEAST_QUERIES, reach.left / 4) / chunk)
    local in_blocks = timeline.streams or reach.left + size <= MOST_KEYS
    local groups = in_blocks and blocks(x, reach, size) or whole_utterances(x)
    local bias, terms = mask(layer, op, groups), layer.distances and relative_terms(layer, graph, groups)
    bias = bias and terms and op.Add({ terms, bias }) or bias or terms
    local y = (graph.opset >= 23 and attend_natively or attend)(layer, graph, groups, bias)
    local output =
        x:with(op.Reshape({ y, timeline:shape({ "batch", -1, width }) }), "batch", width, timeline:after(reach))
    return in_blocks and output:trimmed() or output
end

return exports
