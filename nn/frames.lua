---Utterances' frames on the device, from which batches are cut with their context. A frame's context never comes
---from a neighbouring utterance.
local class = require("nerv.class")
local matrix = require("nerv.matrix")

---@class nerv.Frames
---@field count integer
---@field context integer
---@field features nerv.Matrix
---@field labels? nerv.Matrix
---@field bounds nerv.Matrix each frame's utterance, as a range of rows
---@field order nerv.Matrix 1 x count
---@overload fun(features: nerv.Matrix, offsets: integer[], context: integer, labels?: integer[]): nerv.Frames
local Frames = class("nerv.Frames")

---@param features nerv.Matrix all utterances, end to end
---@param offsets integer[] utterance i has rows [offsets[i], offsets[i + 1])
---@param context integer
---@param labels? integer[] one per utterance
function Frames:__init(features, offsets, context, labels)
    local Int, count = matrix.class("host", "int"), features:nrow()
    self.features, self.count, self.context = features, count, context
    self.bounds, self.labels, self.order = Int(count, 2), labels and Int(count, 1), Int(1, count)
    local bounds, order = self.bounds:pointer(), self.order:pointer()
    for i = 1, #offsets - 1 do
        for row = offsets[i], offsets[i + 1] - 1 do
            bounds[2 * row], bounds[2 * row + 1], order[row] = offsets[i], offsets[i + 1], row
        end
        if labels then
            self.labels:rows(offsets[i], offsets[i + 1]):fill(labels[i])
        end
    end
end

---@param seed integer
function Frames:shuffle(seed)
    self.order = matrix.class("host", "int").perm_gen(self.count, seed)
end

---An iterator that writes each batch into the step's inputs and gives its rows. The last one may be short.
---@param step nerv.Step
---@return fun(): integer?
function Frames:batches(step)
    local size, done = step.plan.capacity, 0
    local like = step:inputs(size)
    local Int = matrix.class(like[1].place, "int")
    self.features = matrix.as(self.features, getmetatable(like[1]))
    self.labels = self.labels and matrix.as(self.labels, getmetatable(like[2]))
    self.bounds, self.order = matrix.as(self.bounds, Int), matrix.as(self.order, Int)
    return function()
        local rows = math.min(size, self.count - done)
        if rows == 0 then
            return nil
        end
        local inputs, index = step:inputs(rows), self.order:cols(done, done + rows)
        inputs[1]:gather_rows(self.features, index, self.context, self.bounds)
        if self.labels then
            inputs[2]:gather_rows(self.labels, index)
        end
        done = done + rows
        return rows
    end
end

return Frames
