---What a wire carries. Each op asks for the layout that it needs, so a run of like layers moves no element.
local class = require("nerv.class")

---  rows   [batch x frames, width]
---  batch  [batch, frames, width]
---  time   [frames, batch, width]
---  line   [batch, width, 1, frames], since onnxruntime's fastest convolutions have two dimensions
---  N      [batch, width / N, frames, N], an image of N bins
---@alias nerv.onnx.Layout "rows"|"batch"|"time"|"line"|integer

---@class nerv.onnx.Signal
---@field timeline nerv.onnx.Timeline
---@field width integer
---@field layout nerv.onnx.Layout that in which it was computed
---@field constant? nerv.Matrix in place of those three, for a wire of a fixed height
---@field clean? boolean its padding is zero
---@field private views table<nerv.onnx.Layout, string>
---@overload fun(timeline: nerv.onnx.Timeline, value: string, layout: any, width: integer): nerv.onnx.Signal
local Signal = class("nerv.onnx.Signal")

local CHANNELS_FIRST, CHANNELS_LAST, SWAP = { 0, 3, 1, 2 }, { 0, 2, 3, 1 }, { 1, 0, 2 }

---@param timeline nerv.onnx.Timeline
---@param value string
---@param layout nerv.onnx.Layout
---@param width integer
function Signal:__init(timeline, value, layout, width)
    self.timeline, self.layout, self.width, self.views = timeline, layout, width, { [layout] = value }
end

---A signal that has been computed from this one, and by default has its layout, width and rows.
---@param value string
---@param layout? nerv.onnx.Layout
---@param width? integer
---@param timeline? nerv.onnx.Timeline
---@return nerv.onnx.Signal
function Signal:with(value, layout, width, timeline)
    return Signal(timeline or self.timeline, value, layout or self.layout, width or self.width)
end

---@private
---@param layout nerv.onnx.Layout
---@return (integer|string)[] sizes into which the rows are cut
---@return integer[]? forth the transposition that then gives the layout ...
---@return integer[]? back ... and its inverse
function Signal:way_to(layout)
    if layout == "rows" then
        return { -1, self.width }
    elseif layout == "time" and not self.timeline.batch then
        return { -1, 1, self.width }
    elseif layout == "batch" or layout == "time" then
        return { "batch", -1, self.width }, layout == "time" and SWAP or nil, layout == "time" and SWAP or nil
    elseif layout == self.width then
        return { "batch", 1, -1, layout }
    end
    local sizes = layout == "line" and { "batch", 1, -1, self.width } or { "batch", -1, layout, self.width / layout }
    return sizes, CHANNELS_FIRST, CHANNELS_LAST
end

---@param layout? nerv.onnx.Layout by default its own
---@return string
function Signal:as(layout)
    layout = layout or self.layout
    if not self.views[layout] then
        local op, value = self.timeline.op, self.views[self.layout]
        local _, _, back = self:way_to(self.layout)
        local sizes, forth = self:way_to(layout)
        value = op.Reshape({ back and op.Transpose({ value, perm = back }) or value, self.timeline:shape(sizes) })
        self.views[layout] = forth and op.Transpose({ value, perm = forth }) or value
    end
    return self.views[layout]
end

---The same with zeros as its padding.
---@return nerv.onnx.Signal
function Signal:masked()
    local timeline = self.timeline
    if self.clean or not timeline.lengths then
        return self
    end
    local layout = (self.layout == "line" or type(self.layout) == "number") and self.layout or "batch"
    local mask = Signal(timeline, timeline.graph:cast(timeline:mask(), "float"), "batch", 1)
    local masked = self:with(timeline.op.Mul({ self:as(layout), mask:as(tonumber(layout) and 1 or layout) }), layout)
    masked.clean = true
    return masked
end

---As `masked`, for padding that may not be finite.
---@return nerv.onnx.Signal
function Signal:wiped()
    local timeline = self.timeline
    local wiped = timeline.lengths and self:with(timeline.op.Where({ timeline:mask(), self:as("batch"), 0 }), "batch")
        or self
    wiped.clean = true
    return wiped
end

---Row i becomes the rows i x stride + offsets[k] side by side.
---@param offsets integer[]
---@param outside "zero"|"edge"
---@param stride? integer
---@return nerv.onnx.Signal
function Signal:spliced(offsets, outside, stride)
    local op, reach = self.timeline.op, { left = 0, right = 0, stride = stride or 1 }
    for _, offset in ipairs(offsets) do
        reach.left, reach.right = math.max(reach.left, -offset), math.max(reach.right, offset)
    end
    if #offsets == 1 and offsets[1] == 0 and reach.stride == 1 then
        return self
    end
    local later, width = self.timeline:after(reach), #offsets * self.width
    local starts = op.Unsqueeze({ later:positions(), { 1 } })
    starts = reach.stride > 1 and op.Mul({ starts, { reach.stride } }) or starts
    local rows = self.timeline:gather(self, op.Add({ starts, offsets }), reach, outside)
    return Signal(later, op.Reshape({ rows, { -1, width } }), "rows", width)
end

---Sums are taken in double, as an utterance may be long.
---@param reduction "sum"|"mean"|"max"
---@return string reduced over each utterance, [batch, 1, width]; zeros for an empty one
function Signal:pooled(reduction)
    local timeline, graph, op = self.timeline, self.timeline.graph, self.timeline.op
    if reduction == "max" and not timeline.lengths then
        return graph:reduce("max", self:as("batch"), 1)
    elseif reduction == "max" then
        local peaks = graph:reduce("max", op.Where({ timeline:mask(), self:as("batch"), -math.huge }), 1)
        return (op.Where({ op.Equal({ timeline:ends(), { 0 } }), 0, peaks }))
    end
    local sums = graph:reduce("sum", graph:cast(self:masked():as("batch"), "double"), 1)
    local counts = graph:cast(op.Max({ timeline:ends(), { 1 } }), "double")
    return graph:cast(reduction == "mean" and op.Div({ sums, counts }) or sums, "float")
end

---@return string mean of each utterance, [batch, 1, width]
---@return string variance
function Signal:moments()
    local op, mean = self.timeline.op, self:pooled("mean")
    local deviations = op.Sub({ self:as("batch"), mean })
    return mean, self:with(op.Mul({ deviations, deviations }), "batch"):pooled("mean")
end

---Drops the rows beyond its timeline's: those that fill up a block, or that spare an op an empty input.
---@return nerv.onnx.Signal
function Signal:trimmed()
    local timeline = self.timeline
    return self:with(timeline.op.Slice({ self:as("batch"), { 0 }, timeline.rows, { 1 } }), "batch")
end

return Signal
