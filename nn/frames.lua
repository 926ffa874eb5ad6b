---Utterances' frames in memory, from which batches are cut in order, with their context. A frame's context never
---comes from a neighbouring utterance. This serves inference; training reads through nerv.Loader.
local class = require("nerv.class")
local matrix = require("nerv.matrix")

---@class nerv.Frames
---@field count integer
---@field lengths integer[]
---@field context integer
---@field features nerv.Matrix all utterances, end to end
---@overload fun(parts: nerv.Matrix[], context: integer): nerv.Frames
local Frames = class("nerv.Frames")

---@param parts nerv.Matrix[] the utterances
---@param context integer
function Frames:__init(parts, context)
    self.features, self.lengths, self.context = parts[2] and matrix.concat(parts) or parts[1], {}, context
    self.count = self.features:nrow()
    for i, part in ipairs(parts) do
        self.lengths[i] = part:nrow()
    end
end

---@private
---@param place nerv.Place
---@return nerv.Matrix order 1 x count
---@return nerv.Matrix bounds each frame's utterance, as a range of rows
function Frames:indices(place)
    local HostInt, first = matrix.class("host", "int"), 0
    local order, bounds = HostInt(1, self.count), HostInt(self.count, 2)
    local rows, ranges = order:pointer(), bounds:pointer()
    for _, length in ipairs(self.lengths) do
        for row = first, first + length - 1 do
            ranges[2 * row], ranges[2 * row + 1], rows[row] = first, first + length, row
        end
        first = first + length
    end
    return matrix.as(order, matrix.class(place, "int")), matrix.as(bounds, matrix.class(place, "int"))
end

---An iterator that writes each batch into the step's input and gives its size. The last one may be short.
---@param step nerv.Step
---@param packed boolean whether the utterances are all to be one batch
---@return fun(): nerv.BatchSize?
function Frames:batches(step, packed)
    local done, features, order, bounds = 0, self.features, nil, nil
    if self.context > 0 then
        order, bounds = self:indices(step.plan.real.place)
    end
    return function()
        local rows = math.min(step.plan.capacity, self.count - done)
        if rows == 0 then
            return nil
        end
        local size = packed and self.lengths or rows
        local input = step:inputs(size)[1]
        features = matrix.as(features, getmetatable(input))
        if order then
            input:gather_rows(features, order:cols(done, done + rows), self.context, bounds)
        else
            input:convert(features:rows(done, done + rows))
        end
        done = done + rows
        return size
    end
end

return Frames
