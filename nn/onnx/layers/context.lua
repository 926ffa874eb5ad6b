---The layers that read neighbouring frames, or pool all of them.
local weights = require("nerv.model.weights")

---@type table<string, nerv.onnx.Export>
local exports = {}

exports["nerv.model.Splice"] = function(layer, _, x)
    return x:spliced(layer.offsets, "edge")
end

exports["nerv.ShiftLayer"] = function(layer, _, x)
    return x:spliced({ layer.offset }, "zero")
end

exports["nerv.SubsampleLayer"] = function(layer, _, x)
    local stacked = layer.dim_out[1] / x.width
    return x:spliced(weights.offsets(0, stacked - 1), stacked > 1 and "zero" or "edge", layer.stride)
end

-- ---- Convolutions ----

---@param layer any
---@param shape integer[] filters, channels, and the kernel's two sides
---@return nerv.onnx.Operand
local function filters(layer, shape)
    return { weights.by_filter(layer.ltp.trans, shape[3] * shape[4]), shape = shape }
end

---In a stream, the layer is given the rows that its outputs read, and makes at least one of those.
---@param layer any with `left_context`, `right_context` and `bp`
---@param x nerv.onnx.Signal
---@param layout nerv.onnx.Layout of the input
---@param result nerv.onnx.Layout
---@param conv table the weights and the attributes, but for the input and the `pads` in time
---@return nerv.onnx.Signal
local function convolve(layer, x, layout, result, conv)
    local timeline, op = x.timeline, x.timeline.op
    local reach = { left = layer.left_context, right = layer.right_context, stride = layer.stride or 1 }
    local later, span = timeline:after(reach), reach.left + reach.right + 1
    if timeline.streams then
        ---@cast later nerv.onnx.Stream
        local count = op.Add({ op.Mul({ op.Max({ later.rows, { 1 } }), { reach.stride } }), { span - reach.stride } })
        local first = op.Sub({ op.Mul({ later.from, { reach.stride } }), { reach.left } })
        local places = op.Unsqueeze({ op.Add({ timeline:range(count), first }), { 0 } })
        x = x:with(timeline:gather(x, places, reach, "zero"), "batch")
    elseif span > 1 then
        local time = layout == "line" and 2 or 1
        x, conv.pads[time], conv.pads[time + 2] = x:masked(), reach.left, reach.right
    end
    table.insert(conv, 1, x:as(layout))
    conv[3] = layer.bp and { layer.bp.trans, shape = { layer.bp.trans:ncol() } }
    local y = x:with(op.Conv(conv), result, layer.dim_out[1], later)
    return timeline.streams and y:trimmed() or y
end

---A stream's few rows go through a product, as do offsets that lie on one side.
exports["nerv.TDNNLayer"] = function(layer, op, x)
    local taps, width = layer.taps, layer.dim_out[1]
    local step = math.max(1, taps.step)
    local offsets = weights.offsets(taps.first, taps.first + (taps.count - 1) * step, step)
    if x.timeline.streams or offsets[1] > 0 or offsets[taps.count] < 0 then
        local spliced = x:spliced(offsets, "zero")
        return spliced:with(op.Gemm({ spliced:as("rows"), layer.ltp, layer.bp }), "rows", width)
    end
    local kernel = filters(layer, { width, x.width, 1, taps.count })
    local conv = { kernel, dilations = { 1, step }, pads = { 0, 0, 0, 0 } }
    return convolve(layer, x, "line", "line", conv)
end

exports["nerv.DepthwiseLayer"] = function(layer, _, x)
    local kernel = filters(layer, { x.width, 1, 1, layer.ltp.trans:nrow() })
    return convolve(layer, x, "line", "line", { kernel, group = x.width, pads = { 0, 0, 0, 0 } })
end

exports["nerv.Conv2DLayer"] = function(layer, _, x)
    local time, frequency = layer.time, layer.frequency
    local kernel = filters(layer, { layer.ltp.trans:ncol(), layer.channels, time.size, frequency.size })
    local margin = (frequency.size - 1) / 2
    local conv = { kernel, strides = { time.stride, frequency.stride }, pads = { 0, margin, 0, margin } }
    return convolve(layer, x, x.width / layer.channels, layer.output_bins, conv)
end

-- ---- Pooling ----

local WHOLE = { left = math.huge, right = math.huge, stride = math.huge }

exports["nerv.UtteranceReduceLayer"] = function(layer, _, x)
    return x:with(x:pooled(layer.reduction), "batch", x.width, x.timeline:after(WHOLE))
end

exports["nerv.StatsPoolLayer"] = function(layer, op, x)
    local mean, variance = x:moments()
    local both = op.Concat({ mean, op.Sqrt({ op.Add({ variance, layer.epsilon }) }), axis = 2 })
    return x:with(both, "batch", 2 * x.width, x.timeline:after(WHOLE))
end

return exports
