---The size of a batch as a plan sees it. With sequence layers that is a layout for each stride, whose bounds are
---rounded up so that few shapes, and so few captured steps, serve all batches.
local Layout = require("nerv.layout")
local check = require("nerv.check")
local class = require("nerv.class")

---@alias nerv.BatchSize integer|integer[] the rows, or the length of each utterance

---@class nerv.Shape
---@field rows integer the most frames
---@field layouts? table<number, nerv.Layout> by stride
---@field values? nerv.Values the plan's buffers, cut to fit
---@overload fun(rows: integer): nerv.Shape
local Shape = class("nerv.plan.Shape")

---@param rows integer
function Shape:__init(rows)
    self.rows = rows
end

---The frames that an utterance has at a stride.
---@param length integer
---@param stride number
---@return integer
function Shape.length_at(length, stride)
    return stride == math.huge and 1 or math.ceil(length / stride)
end

---@param lengths integer[]
---@param stride number
---@return integer frames
---@return integer longest
function Shape.measure(lengths, stride)
    local frames, longest = 0, 0
    for _, length in ipairs(lengths) do
        length = Shape.length_at(length, stride)
        frames, longest = frames + length, math.max(longest, length)
    end
    return frames, longest
end

---@param lengths any
---@return integer frames
function Shape.check_lengths(lengths)
    check.that(type(lengths) == "table" and lengths[1], lengths, "lengths", "a list with each utterance's frames")
    for i = 1, table.maxn(lengths) do
        local length = lengths[i]
        if type(length) ~= "number" or length % 1 ~= 0 or length < 0 then
            check.integer(length, ("lengths[%d]"):format(i), 0)
        end
    end
    return (Shape.measure(lengths, 1))
end

---@param n integer
---@param steps integer in each doubling
---@return integer
local function round_up(n, steps)
    local unit = 1
    while 2 * unit * steps <= n do
        unit = 2 * unit
    end
    return math.ceil(n / unit) * unit
end

---@alias nerv.Bounds {frames: integer, slots: integer, longest: integer, lengths?: integer[]}

---@param lengths integer[]
---@param capacity? integer the most frames in any batch; without it the bounds are exact
---@param given? nerv.Bounds that hold the batch, in place of those that rounding gives
---@param paced? boolean whether spare slots and steps cost time, as they do in a recurrent layer
---@return nerv.Bounds
---@return string key that is the same for equal bounds
function Shape.bounds(lengths, capacity, given, paced)
    local frames, longest = Shape.measure(lengths, 1)
    if not capacity then
        return { frames = frames, slots = #lengths, longest = longest, lengths = lengths }, table.concat(lengths, " ")
    end
    local bounds = given
        or { slots = round_up(#lengths, paced and 4 or 2), longest = round_up(longest, paced and 8 or 2) }
    bounds.frames = math.min(bounds.frames or round_up(frames, 16), bounds.slots * bounds.longest, capacity)
    return bounds, bounds.frames .. " " .. bounds.slots .. " " .. bounds.longest
end

---@param place nerv.Place
---@param bounds nerv.Bounds
---@param gaps table<number, integer> by stride
---@return nerv.Shape
function Shape.packed(place, bounds, gaps)
    local shape, slots = Shape(bounds.frames), bounds.slots
    shape.layouts = {}
    for stride, gap in pairs(gaps) do
        local longest = Shape.length_at(bounds.longest, stride)
        local frames = bounds.lengths and Shape.measure(bounds.lengths, stride)
            or stride == math.huge and slots
            or math.min(math.floor((bounds.frames + slots * (stride - 1)) / stride), slots * longest)
        shape.layouts[stride] = Layout(place, frames, slots, longest, gap)
    end
    return shape
end

---@param lengths integer[]
function Shape:set(lengths)
    for stride, layout in pairs(self.layouts) do
        local strided = {}
        for i, length in ipairs(lengths) do
            strided[i] = Shape.length_at(length, stride)
        end
        layout:set(strided)
    end
end

---The height of a wire's matrix.
---@param wire nerv.Wire
---@return integer
function Shape:rows_of(wire)
    if wire.height or not self.layouts then
        return wire.height or self.rows
    end
    local layout = self.layouts[wire.stride]
    return wire.padded and layout.rows or layout.capacity
end

return Shape
