---The rows that one call of a streaming graph has at some layer. How many rows a layer has given follows from the
---number of frames so far, so the state is that number, the last few rows before each layer that reads its neighbours,
---and what recurrent layers remember. All of it has a fixed shape and starts as zeros.
local Timeline = require("nerv.onnx.timeline")
local class = require("nerv.class")

---What the layers of a stream share.
---@class nerv.onnx.Call
---@field last string whether the utterance ends here
---@field states integer so far

---@class nerv.onnx.Stream: nerv.onnx.Timeline
---@field call nerv.onnx.Call
---@field from string the rows that earlier calls have had ...
---@field to string ... and those with this call's
---@field lag integer at most so many rows wait for later frames
---@field multiple integer it divides `to`, before the last call
---@field source? nerv.onnx.Stream one at the same frame rate that this is never ahead of
---@overload fun(graph: nerv.onnx.Graph, call: nerv.onnx.Call, from: string, to: string, lag: integer): nerv.onnx.Stream
local Stream = class("nerv.onnx.Stream", "nerv.onnx.Timeline")
Stream.streams, Stream.multiple = true, 1

---@param graph nerv.onnx.Graph
---@param call nerv.onnx.Call
---@param from string
---@param to string
---@param lag integer
function Stream:__init(graph, call, from, to, lag)
    Timeline.__init(self, graph, graph.op.Sub({ to, from }))
    self.call, self.from, self.to, self.lag = call, from, to, lag
end

---@param graph nerv.onnx.Graph
---@param frames string in this call
---@return nerv.onnx.Stream
function Stream.start(graph, frames)
    local call = { last = graph:input("last", "bool", { 1 }), states = 0 }
    local from = graph:input("state_0", "int64", { 1 })
    local to = graph.op.Add({ from, frames })
    graph:output("next_state_0", "int64", { 1 }, to)
    return Stream(graph, call, from, to, 0)
end

---Adds a matrix to the state.
---@param nrow integer
---@param ncol integer
---@return string matrix as the call before has left it
---@return fun(next: string) leave
function Stream:state(nrow, ncol)
    self.call.states = self.call.states + 1
    local name, shape = "state_" .. self.call.states, { nrow, ncol }
    return self.graph:input(name, "float", shape),
        function(next)
            self.graph:output("next_" .. name, "float", shape, next)
        end
end

---@param count? nerv.onnx.Operand
---@return string
function Stream:positions(count)
    return (self.op.Add({ Timeline.positions(self, count), self.from }))
end

---@return string
function Stream:ends()
    return self.to
end

---As in nerv.stream.window, an output is given once all that it reads has come.
---@param reach nerv.Reach
---@return nerv.onnx.Stream
function Stream:after(reach)
    local op, right, stride, chunk = self.op, reach.right, reach.stride, reach.chunk or 1
    if right == 0 and stride == 1 and self.multiple % chunk == 0 then
        return self
    end
    local function certain(rows)
        rows = self:divide(right > 0 and op.Max({ op.Sub({ rows, { right } }), { 0 } }) or rows, stride)
        return chunk > 1 and op.Sub({ rows, op.Mod({ rows, { chunk } }) }) or rows
    end
    local to = op.Where({ self.call.last, self:divide(self.to, stride), certain(self.to) })
    local lag = math.ceil((self.lag + right) / stride) + chunk - 1
    local from = certain(self.from) --[[@as string]]
    local later = Stream(self.graph, self.call, from, to, lag)
    later.multiple, later.source = chunk, stride == 1 and self or nil
    return later
end

---@param signal nerv.onnx.Signal
---@param reach nerv.Reach
---@return string
---@return string
function Stream:recall(signal, reach)
    local op, rows, kept = self.op, signal:as("rows"), reach.left + reach.right + (reach.chunk or 1) - 1
    if kept > 0 then
        local earlier, leave = self:state(kept, signal.width)
        rows = op.Concat({ earlier, rows, axis = 0 })
        leave(op.Slice({ rows, self.rows, op.Add({ self.rows, { kept } }) }))
    end
    return rows, op.Sub({ { kept }, self.from })
end

---@param other nerv.onnx.Stream
---@return boolean whether this is known never to be ahead of that
function Stream:follows(other)
    local stream = self
    while stream and stream.to ~= other.to do
        stream = stream.source
    end
    return stream ~= nil
end

---Holds back the rows of each input that another has not reached.
---@param signals nerv.onnx.Signal[]
---@return nerv.onnx.Signal[]
function Stream:align(signals)
    local op, common, aligned = self.op, self, {}
    for _, signal in ipairs(signals) do
        local own = signal.timeline --[[@as nerv.onnx.Stream?]]
        if own and own:follows(common) then
            common = own
        elseif own and not common:follows(own) then
            local from, to = op.Min({ common.from, own.from }), op.Min({ common.to, own.to })
            common = Stream(self.graph, self.call, from, to, math.max(common.lag, own.lag))
        end
    end
    for i, signal in ipairs(signals) do
        local own = signal.timeline --[[@as nerv.onnx.Stream?]]
        aligned[i] = signal
        if own and own.to ~= common.to then
            local waiting = common.lag - (common:follows(own) and own.lag or 0)
            local rows, origin = own:recall(signal, { left = 0, right = waiting, stride = 1 })
            rows = op.Slice({ rows, op.Add({ common.from, origin }), op.Add({ common.to, origin }) })
            aligned[i] = signal:with(rows, "rows", signal.width, common)
        end
    end
    return aligned
end

return Stream
