---LSTMs, GRUs and users' cells. ONNX's own ops serve where they can, and a Scan does the rest.
local Signal = require("nerv.onnx.signal")
local Timeline = require("nerv.onnx.timeline")
local matrix = require("nerv.matrix")
local weights = require("nerv.model.weights")

local reordered = weights.reordered

---@type table<string, nerv.onnx.Export>
local exports = {}

---Where ONNX's gates and peepholes are among ours.
local GATES, PEEPHOLES = { lstm = { 0, 3, 1, 2 }, gru = { 1, 0, 2 } }, { 0, 2, 1 }

---A projection can be multiplied into the recurrent weights. That beats a Scan until a step has this many more terms.
local SCAN_COST = 2 ^ 17

---Takes signals in the layout "time" and what is remembered at the start, [batch, width] each, or nothing for zeros.
---@alias nerv.onnx.Recurrence fun(inputs: string[], memory?: string[]): string[], string[]

---Runs a recurrence, on zeros or on a stream's state. A call without rows gets one, whose effects are dropped.
---@param inputs nerv.onnx.Signal[]
---@param remembered integer[] widths
---@param widths integer[] of the outputs
---@param recur nerv.onnx.Recurrence gives the outputs in the layout "time", and what is remembered at the end
---@return nerv.onnx.Signal[]
local function run(inputs, remembered, widths, recur)
    local timeline = inputs[1].timeline --[[@as nerv.onnx.Stream]]
    local op, values, memory, leave, outputs = timeline.op, {}, {}, {}, {}
    local empty = op.Equal({ timeline.rows, { 0 } })
    local filler = op.Mul({ timeline.graph:cast(empty, "int64"), { 0, 0, 0, 1, 0, 0 } })
    for port, input in ipairs(inputs) do
        values[port] = timeline.streams and op.Pad({ input:as("time"), filler }) or input:as("time")
    end
    for i, width in ipairs(timeline.streams and remembered or {}) do
        memory[i], leave[i] = timeline:state(1, width)
    end
    local results, last = recur(values, memory[1] and memory)
    for i, before in ipairs(memory) do
        leave[i](op.Where({ empty, before, last[i] }))
    end
    for port, width in ipairs(widths) do
        outputs[port] = Signal(timeline, results[port], "time", width)
        outputs[port] = timeline.streams and outputs[port]:trimmed() or outputs[port]
    end
    return outputs
end

---A loop over frames.
---@param inputs nerv.onnx.Signal[]
---@param remembered integer[] widths
---@param widths integer[] of the outputs
---@param reverse boolean
---@param step fun(operands: nerv.onnx.Signal[]): nerv.onnx.Signal[] from the inputs and then what is remembered, to the
---outputs and then the same
---@return nerv.onnx.Signal[]
local function scan(inputs, remembered, widths, reverse, step)
    local timeline, graph, op = inputs[1].timeline, inputs[1].timeline.graph, inputs[1].timeline.op
    local batch = timeline.batch and "batch" or 1
    local body = graph:body(function()
        local frame, operands = Timeline(graph, { 1 }, timeline.batch), {}
        local function take(place, width)
            operands[place] = Signal(frame, graph:input(graph:new_name("in"), "float", { batch, width }), "rows", width)
        end
        for i, width in ipairs(remembered) do
            take(#inputs + i, width)
        end
        for port, input in ipairs(inputs) do
            take(port, input.width)
        end
        local results = step(operands)
        for i = 1, #results do
            local result = results[(#widths + i - 1) % #results + 1] -- what is remembered comes first
            graph:output(graph:new_name("out"), "float", { batch, result.width }, result:as("rows"))
        end
    end)
    local function turned(frames)
        return reverse and op.ReverseSequence({ frames, timeline.lengths or timeline.rows }) or frames
    end
    return run(inputs, remembered, widths, function(values, memory)
        local operands = { body = body, num_scan_inputs = #values, outputs = #remembered + #widths }
        for i, width in ipairs(remembered) do
            operands[i] = memory and memory[i] or op.ConstantOfShape({ timeline:shape({ "batch", width }) })
        end
        for port, value in ipairs(values) do
            operands[#remembered + port] = turned(value)
        end
        local last, results = { op.Scan(operands) }, {}
        for port = 1, #widths do
            results[port] = turned(last[#remembered + port])
        end
        return results, last
    end)
end

exports["nerv.RecurrentLayer"] = function(layer, _, ...)
    local remembered, graph = {}, (...).timeline.graph
    for i, delay in ipairs(layer.delays) do
        remembered[i] = delay.to - delay.from
    end
    local outputs = scan({ ... }, remembered, layer.dim_out, layer.reverse, function(operands)
        return require("nerv.onnx.network").export(graph, layer.cell, operands)
    end)
    for port, output in ipairs(outputs) do
        outputs[port] = output:wiped()
    end
    return unpack(outputs)
end

-- ---- LSTM and GRU ----

---@param layer nerv.GatedLayer
---@param op nerv.onnx.Ops
---@param x nerv.onnx.Signal
---@param direction integer
---@return nerv.onnx.Signal
local function scanned_lstm(layer, op, x, direction)
    local own, cells = weights.of_direction(layer, direction), layer.cells
    local function gate(sum, peephole, c)
        local seen = own.peepholes and own.peepholes:cols(peephole * cells, (peephole + 1) * cells)
        return op.Sigmoid({ seen and op.Add({ sum, op.Mul({ c, seen }) }) or sum })
    end
    local sums = x:with(op.Gemm({ x:as("rows"), own.ltp, own.bp }), "rows", 4 * cells)
    return scan({ sums }, { layer.outputs, cells }, { layer.outputs }, direction == 2, function(operands)
        local input, y, memory = unpack(operands)
        local all, c = op.Gemm({ y:as(), own.recurrent, input:as() }), memory:as()
        local i, f, g, o = op.Split({ all, { cells, cells, cells, cells }, axis = 1, outputs = 4 })
        c = op.Add({ op.Mul({ gate(f, 1, c), c }), op.Mul({ gate(i, 0, c), op.Tanh({ g }) }) })
        c = layer.clip and op.Clip({ c, -layer.clip, layer.clip }) or c
        local h = op.Mul({ gate(o, 2, c), op.Tanh({ c }) })
        y = y:with(own.projection and op.MatMul({ h, own.projection }) or h)
        return { y, y, memory:with(c) }
    end)[1]
end

---The operands W, R, B and P of ONNX's op.
---@param layer nerv.GatedLayer
---@return table<string, nerv.onnx.Operand>
local function native_weights(layer)
    local order, parts, operands = GATES[layer.cell], { W = {}, R = {}, B = {}, P = {} }, {}
    for direction = 1, layer.directions do
        local own = weights.of_direction(layer, direction)
        parts.W[direction] = reordered(own.ltp, order):trans()
        parts.R[direction] =
            reordered(own.projection and own.projection * own.recurrent or own.recurrent, order):trans()
        parts.B[direction] = matrix.concat({ reordered(own.bp, order), weights.second_bias(own) }, "cols")
        parts.P[direction] = own.peepholes and reordered(own.peepholes, PEEPHOLES)
    end
    for name, list in pairs(parts) do
        local shape = (name == "W" or name == "R") and { layer.directions, list[1]:nrow(), list[1]:ncol() } or nil
        operands[name] = list[1] and { matrix.concat(list), shape = shape }
    end
    return operands
end

---@param layer nerv.GatedLayer
---@param op nerv.onnx.Ops
---@param x nerv.onnx.Signal
---@return nerv.onnx.Signal cells of all directions, before any projection
local function native(layer, op, x)
    local timeline, is_lstm, own = x.timeline, layer.cell == "lstm", native_weights(layer)
    local remembered, width = { layer.cells, is_lstm and layer.cells or nil }, layer.directions * layer.cells
    return run({ x }, remembered, { width }, function(values, memory)
        local lengths = timeline.lengths and timeline.graph:cast(timeline.lengths, "int32") or ""
        local operands = { values[1], own.W, own.R, own.B, lengths, outputs = 1 + #remembered }
        for i = 1, #remembered do
            operands[5 + i] = memory and op.Unsqueeze({ memory[i], { 0 } }) or ""
        end
        operands[8], operands.linear_before_reset = own.P, not is_lstm and 1 or nil
        operands.hidden_size, operands.direction = layer.cells, layer.bidirectional and "bidirectional" or "forward"
        local last = { op[layer.cell:upper()](operands) }
        local y = table.remove(last, 1)
        for i, value in ipairs(last) do
            last[i] = op.Squeeze({ value, { 0 } })
        end
        y = timeline.batch and layer.bidirectional and op.Transpose({ y, perm = { 0, 2, 1, 3 } }) or y
        return { op.Reshape({ y, { 0, -1, width } }) }, last
    end)[1]
end

exports["nerv.GRULayer"] = native

---ONNX's `clip` bounds the gates' sums rather than the memory, so it is not ours.
exports["nerv.LSTMLayer"] = function(layer, op, x)
    local cells, parts = layer.cells, { axis = 1 }
    local scans = layer.clip or 4 * cells * (cells - layer.outputs) > SCAN_COST
    local y = not scans and native(layer, op, x) or nil
    if y and not layer.projection then
        return y
    end
    for direction = 1, layer.directions do
        if y then
            local own = op.Slice({ y:as("rows"), { (direction - 1) * cells }, { direction * cells }, { 1 } })
            own = layer.bidirectional and own or y:as("rows")
            parts[direction] = op.MatMul({ own, weights.of_direction(layer, direction).projection })
        else
            parts[direction] = scanned_lstm(layer, op, x, direction):as("rows")
        end
    end
    return x:with(parts[2] and op.Concat(parts) or parts[1], "rows", layer.dim_out[1])
end

return exports
