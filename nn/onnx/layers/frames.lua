---The layers that take each frame by itself.
local maps = require("nerv.onnx.maps")
local matrix = require("nerv.matrix")

---@type table<string, nerv.onnx.Export>
local exports = {}

---@param m nerv.Matrix one row
---@return nerv.onnx.Operand
local function vector(m)
    return { m, shape = { m:ncol() } }
end

---@type nerv.onnx.Export
exports["nerv.AffineLayer"] = function(layer, op, x)
    return x:with(op.Gemm({ x:as("rows"), layer.ltp, vector(layer.bp.trans) }), "rows", layer.dim_out[1])
end

exports["nerv.AffineRecurrentLayer"] = function(layer, op, x, before)
    return x:with(op.Add({ x:as("rows"), op.Gemm({ before:as("rows"), layer.ltp_hh, layer.bp }) }), "rows")
end

exports["nerv.MatMulLayer"] = function(_, op, x, weights)
    return x:with(op.MatMul({ x:as("rows"), weights.constant }), "rows", weights.width)
end

exports["nerv.EmbeddingLayer"] = function(layer, op, x)
    local tokens = x.timeline.graph:cast(op.Reshape({ x:masked():as("rows"), { -1 } }), "int64")
    return x:with(op.Gather({ layer.ltp, tokens }), "rows", layer.dim_out[1])
end

-- ---- Element by element ----

for _, name in ipairs({ "Sigmoid", "Tanh", "ReLU", "SiLU", "GELU" }) do
    exports["nerv." .. name .. "Layer"] = function(_, op, x)
        return x:with(maps[name:lower()](op, x:as()))
    end
end

exports["nerv.DropoutLayer"] = function(_, _, x)
    return x
end

exports["nerv.BiasLayer"] = function(layer, op, x)
    return x:with(op.Add({ x:as("rows"), layer.bias }), "rows")
end

exports["nerv.WindowLayer"] = function(layer, op, x)
    return x:with(op.Mul({ x:as("rows"), layer.window }), "rows")
end

exports["nerv.ProductLayer"] = function(_, op, a, b)
    return a:with(op.Mul({ a:as(), b:as(a.layout) }))
end

---Between convolutions a weight is given for each channel, so that onnxruntime keeps its blocked layout.
exports["nerv.CombinerLayer"] = function(layer, op, first, ...)
    local sum, outputs = nil, {}
    for port, input in ipairs({ first, ... }) do
        local weight, term = layer.lambda[port], input:as(first.layout)
        if weight ~= 1 then
            local row = first.layout == "line" and matrix.class("host", "float")(1, first.width) + weight
            term = op.Mul({ term, row and { row, shape = { 1, first.width, 1, 1 } } or weight })
        end
        sum = sum and op.Add({ sum, term }) or term
    end
    for port = 1, #layer.dim_out do
        outputs[port] = outputs[1] or sum == first:as() and first or first:with(sum)
    end
    return unpack(outputs)
end

---These can make padding infinite.
local UNBOUNDED = { div_elem = true, div_scalar = true, exp = true, pow_elem = true, sqrt = true }

exports["nerv.ExpressionLayer"] = function(layer, op, ...)
    local inputs, values, leader, repeats, unbounded = { ... }, {}, nil, false, false
    for port, input in ipairs(inputs) do
        leader = leader or not (layer.fixed_ports[port] or layer.utterance_ports[port]) and input
        repeats = repeats or not layer:is_whole(port)
    end
    ---@cast leader nerv.onnx.Signal
    local layout = layer.sequence and "batch" or repeats and "rows" or leader.layout
    for port, input in ipairs(inputs) do
        values[port] = input.constant or input:as(layout)
    end
    for _, term in ipairs(layer.formula.terms) do
        local alpha, beta = term.alpha or 0, term.beta or 0
        values.alpha, unbounded = alpha, unbounded or UNBOUNDED[term.op]
        values[#values + 1] = maps[term.op](op, values[term.a], values[term.b], alpha, beta)
    end
    local result = leader:with(values[#values], layout, layer.dim_out[1])
    return unbounded and result:wiped() or result
end

-- ---- Across a frame's columns ----

exports["nerv.SoftmaxLayer"] = function(_, op, x)
    return x:with(op.Softmax({ x:as("rows") }), "rows")
end

exports["nerv.LogSoftmaxLayer"] = function(_, op, x)
    return x:with(op.LogSoftmax({ x:as("rows") }), "rows")
end

exports["nerv.LayerNormLayer"] = function(layer, op, x)
    local gain, bias, epsilon = vector(layer.gain.trans), vector(layer.bias.trans), { float = layer.epsilon }
    return x:with(op.LayerNormalization({ x:as("rows"), gain, bias, epsilon = epsilon }), "rows")
end

exports["nerv.BatchNormLayer"] = function(layer, op, x)
    local layout = x.layout == "line" and "line" or "rows"
    local gain, bias, epsilon = vector(layer.gain.trans), vector(layer.bias.trans), { float = layer.epsilon }
    local mean, variance = vector(layer.running_mean.trans), vector(layer.running_variance.trans)
    return x:with(op.BatchNormalization({ x:as(layout), gain, bias, mean, variance, epsilon = epsilon }), layout)
end

exports["nerv.GLULayer"] = function(layer, op, x)
    local width = layer.dim_out[1]
    local value, gate = op.Split({ x:as("rows"), { width, width }, axis = 1, outputs = 2 })
    return x:with(op.Mul({ value, op.Sigmoid({ gate }) }), "rows", width)
end

exports["nerv.RowReduceLayer"] = function(layer, _, x)
    return x:with(x.timeline.graph:reduce(layer.reduction, x:as("rows"), 1), "rows", 1)
end

exports["nerv.SliceLayer"] = function(layer, op, x)
    local width = layer.dim_out[1]
    return x:with(op.Slice({ x:as("rows"), { layer.first }, { layer.first + width }, { 1 } }), "rows", width)
end

exports["nerv.ConcatLayer"] = function(layer, op, ...)
    local parts = { axis = 1 }
    for port, part in ipairs({ ... }) do
        parts[port] = part:as("rows")
    end
    return (...):with(op.Concat(parts), "rows", layer.dim_out[1])
end

exports["nerv.OneHotLayer"] = function(layer, op, x)
    local graph, classes = x.timeline.graph, layer.dim_out[1]
    local matches = op.Equal({ graph:cast(x:as("rows"), "int64"), x.timeline:range({ classes }) })
    return x:with(graph:cast(matches, "float"), "rows", classes)
end

exports["nerv.model.Rearrange"] = function(layer, op, x)
    local frames = op.Reshape({ x:as("rows"), { -1, layer.frames, x.width / layer.frames } })
    return x:with(op.Reshape({ op.Transpose({ frames, perm = { 0, 2, 1 } }), { -1, x.width } }), "rows")
end

return exports
