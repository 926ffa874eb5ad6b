---The rows of whole utterances at one frame rate: those of one utterance, or of a batch with padding. As in a plan,
---padding holds finite values. Sizes are int64 tensors of one element.
local class = require("nerv.class")

---@class nerv.onnx.Timeline
---@field graph nerv.onnx.Graph
---@field op nerv.onnx.Ops
---@field rows nerv.onnx.Operand of each utterance, with its padding
---@field batch? string the number of utterances, unless that is always 1
---@field lengths? string [batch], if there is a batch; the body of a loop has none
---@field streams? boolean
---@overload fun(graph: nerv.onnx.Graph, rows: nerv.onnx.Operand, batch?: string, lengths?: string): nerv.onnx.Timeline
local Timeline = class("nerv.onnx.Timeline")

---@param graph nerv.onnx.Graph
---@param rows nerv.onnx.Operand
---@param batch? string
---@param lengths? string
function Timeline:__init(graph, rows, batch, lengths)
    self.graph, self.op, self.rows, self.batch, self.lengths = graph, graph.op, rows, batch, lengths
end

---@param counts nerv.onnx.Operand from 0
---@param divisor integer
---@return nerv.onnx.Operand quotients rounded up
function Timeline:divide(counts, divisor)
    return divisor > 1 and self.op.Div({ self.op.Add({ counts, { divisor - 1 } }), { divisor } }) or counts
end

---@param count nerv.onnx.Operand
---@return string numbers from 0 to one less than that
function Timeline:range(count)
    return (self.op.Range({ { 0, shape = {} }, self.op.Squeeze({ count }), { 1, shape = {} } }))
end

---@param sizes (integer|string)[] where "batch" stands for the number of utterances
---@return nerv.onnx.Operand
function Timeline:shape(sizes)
    local numbers, parts, varies = {}, { axis = 0 }, false
    for i, size in ipairs(sizes) do
        numbers[i] = size == "batch" and 1 or size
        parts[i] = size == "batch" and self.batch or { numbers[i] }
        varies = varies or parts[i] == self.batch
    end
    return varies and self.op.Concat(parts) or numbers
end

---@param count? nerv.onnx.Operand by default `rows`
---@return string places of so many rows in their utterance
function Timeline:positions(count)
    return self:range(count or self.rows)
end

---@return nerv.onnx.Operand ends the place after each utterance's last row: [batch, 1, 1] or [1]
function Timeline:ends()
    return self.lengths and self.op.Reshape({ self.lengths, { -1, 1, 1 } }) or self.rows
end

---@param places string of two dimensions
---@return string whether each lies in its utterance, with the batch as a first dimension if there is padding
function Timeline:contains(places)
    local op = self.op
    return (op.And({ op.GreaterOrEqual({ places, { 0 } }), op.Less({ places, self:ends() }) }))
end

---@return string whether each row is not padding: [batch, rows, 1]
function Timeline:mask()
    return (self.op.Less({ self.op.Unsqueeze({ self:positions(), { 1 } }), self:ends() }))
end

---The rows of a layer's output.
---@param reach nerv.Reach
---@return nerv.onnx.Timeline
function Timeline:after(reach)
    if reach.stride == math.huge then
        return Timeline(self.graph, { 1 }, self.batch, self.batch and self.op.Expand({ { 1 }, self.batch }))
    end
    local lengths = self.lengths and self:divide(self.lengths, reach.stride) --[[@as string]]
    return reach.stride == 1 and self or Timeline(self.graph, self:divide(self.rows, reach.stride), self.batch, lengths)
end

---@param signal nerv.onnx.Signal
---@param _reach nerv.Reach of the places that will be asked for
---@return string rows that can be gathered
---@return nerv.onnx.Operand? origin where each utterance's place 0 is among those, unless that is 0
function Timeline:recall(signal, _reach)
    local op = self.op
    local starts = self.lengths and op.Mul({ self:range(self.batch), self.rows })
    return signal:as("rows"), starts and op.Reshape({ starts, { -1, 1, 1 } })
end

---The rows at some places of each utterance.
---@param signal nerv.onnx.Signal
---@param places string of two dimensions
---@param reach nerv.Reach how far those lie from the rows of the output that they are for
---@param outside "zero"|"edge" what stands for a row outside the utterance
---@return string rows in the shape of `places`, with the batch before that if there is padding, and the columns last
function Timeline:gather(signal, places, reach, outside)
    local op = self.op
    local rows, origin = self:recall(signal, reach)
    local index = places
    if outside == "edge" then
        index = op.Min({ op.Max({ places, { 0 } }), op.Sub({ self:ends(), { 1 } }) })
    end
    index = origin and op.Add({ index, origin }) or index
    if outside == "zero" then
        rows, index = op.Pad({ rows, { 0, 0, 1, 0 } }), op.Where({ self:contains(places), index, { -1 } })
    end
    return (op.Gather({ rows, index }))
end

---Makes the inputs of a layer have the same rows.
---@param signals nerv.onnx.Signal[]
---@return nerv.onnx.Signal[]
function Timeline:align(signals)
    return signals
end

return Timeline
