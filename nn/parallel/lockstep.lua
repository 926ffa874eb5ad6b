---Keeps the ranks' captured steps alike. NCCL needs all of them to run a sum plainly, or all to replay it from captures
---that they have made together.
local class = require("nerv.class")
local parallel = require("nerv.parallel")

---@class nerv.Lockstep
---@field steps integer so far
---@field last_used table<integer|nerv.Shape, integer> the step at which each key of a capture was
---@overload fun(): nerv.Lockstep
local Lockstep = class("nerv.parallel.Lockstep")

function Lockstep:__init()
    self.steps, self.last_used = 0, setmetatable({}, { __mode = "k" })
end

---Moves a batch to the least shape that holds every rank's, so that one capture serves them all.
---@param plan nerv.Plan
---@param shape nerv.Shape whose inputs have been written
---@param rows integer
---@param lengths? integer[]
---@return nerv.Shape
function Lockstep.widen(plan, shape, rows, lengths)
    if not shape.layouts then
        return shape
    end
    local own = shape.layouts[1]
    local most = parallel.max({ own.capacity, own.slots, own.longest })
    local common = plan:bind(rows, lengths, { frames = most[1], slots = most[2], longest = most[3] })
    for _, wire in ipairs(common ~= shape and plan.graph.inputs or {}) do
        local written = shape.values[wire]
        if written then -- it is the same memory, unless the buffers have had to grow
            common.values[wire]:rows(0, written:nrow()):convert(written)
        end
    end
    return common
end

---Drops this rank's capture for a key, unless the other ranks' have had the same history.
---@param segment nerv.Segment
---@param key integer|nerv.Shape
function Lockstep:align(segment, key)
    local last = segment:holds(key) and self.last_used[key] or 0
    local extremes = parallel.max({ last, -last })
    if extremes[1] ~= -extremes[2] or last == 0 then
        segment.captures[key] = nil
    end
    self.steps = self.steps + 1
    self.last_used[key] = self.steps
end

return Lockstep
