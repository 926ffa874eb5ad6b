---Block-wise model-update filtering (Chen and Huo, 2016), with Nesterov's block momentum and a block rate of 1. Ranks
---train apart for a block of updates and then take their mean; the next block starts from
---weights + momentum (weights - those of one block before). Between blocks all ranks hold the same state.
local check = require("nerv.check")
local class = require("nerv.class")
local optimizer = require("nerv.optimizer")
local parallel = require("nerv.parallel")

---@class nerv.Bmuf
---@field period integer updates in a block
---@field momentum number
---@field params nerv.MatrixParam[]
---@field guard nerv.Matrix
---@field changes table<nerv.Param, nerv.Matrix> over the last block; during one, minus the weights before it
---@field updates? integer in the block that is under way
---@field rows integer this rank's in it
---@overload fun(gconf: table, params: nerv.MatrixParam[], guard: nerv.Matrix): nerv.Bmuf
local Bmuf = class("nerv.parallel.Bmuf")

---@param gconf table
---@return integer period 0 unless BMUF is asked for
---@return number momentum
function Bmuf.settings(gconf)
    local period, given = check.integer(gconf.bmuf or 0, "bmuf", 0), gconf.bmuf_momentum or "auto"
    local momentum = given == "auto" and 1 - 1 / parallel.size or tonumber(given)
    check.that(momentum and momentum >= 0 and momentum < 1, given, "bmuf_momentum", '"auto", or at least 0 and below 1')
    return period, momentum --[[@as number]]
end

---The ranks divide one of a config's batches between them or, under BMUF, have one each.
---@param gconf table
---@return integer batches that they take at once
function Bmuf.batches_at_once(gconf)
    return Bmuf.settings(gconf) > 0 and parallel.size or 1
end

---@param gconf table
---@param params nerv.MatrixParam[]
---@param guard nerv.Matrix
function Bmuf:__init(gconf, params, guard)
    self.period, self.momentum = Bmuf.settings(gconf)
    self.params, self.guard, self.changes = {}, guard, {}
    for _, param in ipairs(params) do
        self.params[#self.params + 1] = not param.frozen and param or nil
        self.changes[param] = not (param.frozen or param.statistic) and param.trans:create() or nil
    end
end

---Is called before each batch.
---@param rows integer
function Bmuf:count(rows)
    if not self.updates then
        self.updates, self.rows = 0, 0
        for param, change in pairs(self.changes) do
            local weights = param --[[@as nerv.MatrixParam]].trans
            local before = weights:clone()
            weights:add(weights, change, 1, self.momentum)
            change:scale(before, -1)
        end
    end
    self.rows = self.rows + rows
end

function Bmuf:end_update()
    self.updates = self.updates + 1
    if self.updates == self.period then
        self:end_block()
    end
end

---The optimizer's moments are averaged too, and the guard takes the ranks' largest counts.
function Bmuf:end_block()
    if not self.updates then
        return
    end
    local has_moments, state = {}, {}
    for i, param in ipairs(self.params) do
        has_moments[i] = param.first_moment and 1 or 0
    end
    for i, has in ipairs(parallel.max(has_moments)) do
        state[#state + 1] = self.params[i].trans
        for _, moment in ipairs(has > 0 and { optimizer.moments(self.params[i]) } or {}) do
            state[#state + 1] = moment
        end
    end
    local all_rows = parallel.sum({ self.rows })[1]
    parallel.mix(state, all_rows > 0 and self.rows / all_rows or 1 / parallel.size)
    for param, change in pairs(self.changes) do
        change:add(change, param --[[@as nerv.MatrixParam]].trans)
    end
    for i, count in ipairs(parallel.max(self.guard:to_table()[1])) do
        self.guard:set_elem(i - 1, count)
    end
    self.updates = nil
end

return Bmuf
