---A guard is a row of doubles on the device, through which a loss or a gradient that is not finite cancels its update
---without a wait for the host. The columns are those of matrix/generic/ops.h.
local matrix = require("nerv.matrix")

local guards = {}

local TRIPPED, STEPS, SKIPPED, IN_A_ROW, COLUMNS = 0, 1, 2, 3, 4

---@param place nerv.Place
---@return nerv.Matrix
function guards.new(place)
    return matrix.class(place, "double")(1, COLUMNS)
end

---@param guard nerv.Matrix
---@return nerv.Matrix flag a 1 x 1 view, which is not 0 once the update in progress is to be cancelled
function guards.tripped(guard)
    return guard:cols(TRIPPED, TRIPPED + 1)
end

---@param guard? nerv.Matrix
---@return integer updates that it has let through
function guards.steps(guard)
    return guard and guard:get_elem(STEPS) or 0
end

---@param guard nerv.Matrix
---@return integer in_all the updates that it has cancelled
---@return integer in_a_row up to the last
function guards.skipped(guard)
    local counts = guard:to_table()[1]
    return counts[SKIPPED + 1], counts[IN_A_ROW + 1]
end

return guards
