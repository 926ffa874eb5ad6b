---Utterances' frames in memory, from which batches are cut in order, with their context. A frame's context never
---comes from a neighbouring utterance. This serves inference; training reads through nerv.Loader.
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")

---@class nerv.Frames
---@field count integer
---@field context integer
---@field features nerv.Matrix
---@field bounds nerv.Matrix each frame's utterance, as a range of rows
---@field order nerv.Matrix 1 x count
---@overload fun(features: nerv.Matrix, offsets: integer[], context: integer): nerv.Frames
local Frames = class("nerv.Frames")

---@param features nerv.Matrix all utterances, end to end
---@param offsets integer[] utterance i has rows [offsets[i], offsets[i + 1])
---@param context integer
function Frames:__init(features, offsets, context)
    local Int, count = matrix.class("host", "int"), features:nrow()
    self.features, self.count, self.context = features, count, context
    self.bounds, self.order = Int(count, 2), Int(1, count)
    local bounds, order = self.bounds:pointer(), self.order:pointer()
    for i = 1, #offsets - 1 do
        local first, stop = offsets[i], offsets[i + 1]
        if not (first >= 0 and stop >= first and stop <= count) then
            check.fail(
                "Frames: utterance %d has rows %s to %s; they need to lie in order within %d",
                i,
                first,
                stop,
                count
            )
        end
        for row = first, stop - 1 do
            bounds[2 * row], bounds[2 * row + 1], order[row] = first, stop, row
        end
    end
end

---An iterator that writes each batch into the step's input and gives its size. The last one may be short.
---@param step nerv.Step
---@param lengths? integer[] of the utterances, if they are all to be one packed batch
---@return fun(): nerv.BatchSize?
function Frames:batches(step, lengths)
    local done = 0
    return function()
        local rows = math.min(step.plan.capacity, self.count - done)
        if rows == 0 then
            return nil
        end
        local input = step:inputs(lengths or rows)[1]
        local Int = matrix.class(input.place, "int")
        self.features = matrix.as(self.features, getmetatable(input))
        self.bounds, self.order = matrix.as(self.bounds, Int), matrix.as(self.order, Int)
        input:gather_rows(self.features, self.order:cols(done, done + rows), self.context, self.bounds)
        done = done + rows
        return lengths or rows
    end
end

return Frames
