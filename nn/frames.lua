---Utterances' frames in memory, from which batches are cut in order, with their context. A frame's context never
---comes from a neighbouring utterance. This serves inference; training reads through nerv.Loader.
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")

---@class nerv.Frames
---@field count integer
---@field lengths integer[]
---@field context integer
---@field parts nerv.Matrix[]
---@overload fun(parts: nerv.Matrix[], context: integer): nerv.Frames
local Frames = class("nerv.Frames")

---@param parts nerv.Matrix[] the utterances
---@param context integer
function Frames:__init(parts, context)
    self.parts, self.lengths, self.count, self.context = parts, {}, 0, context
    for i, part in ipairs(parts) do
        self.lengths[i], self.count = part:nrow(), self.count + part:nrow()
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

---@private
---@param input nerv.Matrix
---@return nerv.Matrix all the utterances end to end, of that one's class
function Frames:joined_like(input)
    return matrix.as(self.parts[2] and matrix.concat(self.parts) or self.parts[1], getmetatable(input))
end

---Each of these two fills one input after another.
---@private
---@param like nerv.Matrix
---@return fun(input: nerv.Matrix)
function Frames:splicer(like)
    local features, done = self:joined_like(like), 0
    local order, bounds = self:indices(like.place)
    return function(input)
        input:gather_rows(features, order:cols(done, done + input:nrow()), self.context, bounds)
        done = done + input:nrow()
    end
end

---@private
---@param like nerv.Matrix
---@return fun(input: nerv.Matrix)
function Frames:copier(like)
    local parts = core.device_info(like.place).is_gpu and { self:joined_like(like) } or self.parts -- in one upload
    local i, used = 1, 0
    return function(input)
        local filled = 0
        while filled < input:nrow() do
            local count = math.min(parts[i]:nrow() - used, input:nrow() - filled)
            input:rows(filled, filled + count):convert(parts[i]:rows(used, used + count))
            filled, used = filled + count, used + count
            if used == parts[i]:nrow() then
                i, used = i + 1, 0
            end
        end
    end
end

---An iterator that writes each batch into the step's input and gives its size. The last one may be short.
---@param step nerv.Step
---@param packed boolean whether the utterances are all to be one batch
---@return fun(): nerv.BatchSize?
function Frames:batches(step, packed)
    local done, fill = 0, nil
    return function()
        local rows = math.min(step.plan.capacity, self.count - done)
        if rows == 0 then
            return nil
        end
        local size = packed and self.lengths or rows
        local input = step:inputs(size)[1]
        fill = fill or self.context > 0 and self:splicer(input) or self:copier(input)
        fill(input)
        done = done + rows
        return size
    end
end

return Frames
