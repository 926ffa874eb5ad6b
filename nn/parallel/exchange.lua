---Makes one training step out of those of all ranks, each on its part of a batch. It adds instructions to the plan
---that sum the gradients and the guard over the ranks, and has them divided by the rows of all.
local Buckets = require("nerv.parallel.buckets")
local OpenParams = require("nerv.parallel.open_params")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local graphs = require("nerv.plan.graph")
local guards = require("nerv.guard")
local matrix = require("nerv.matrix")
local optimizer = require("nerv.optimizer")
local parallel = require("nerv.parallel")

---@class nerv.Exchange
---@field plan nerv.Plan
---@field trained nerv.MatrixParam[] by built-in layers, at every step
---@field open nerv.OpenParams
---@field buckets nerv.Buckets
---@field shared table<nerv.Layer, true> those that sum statistics of their own over the ranks
---@field captured boolean the sums are inside the captured step
---@field collective nerv.Instruction[] all that a rank without rows has to run
---@field own_rows integer of the update so far, at the loss
---@field all_rows integer
---@field factor nerv.Matrix double 1 x 1: 1 / all_rows
---@field factor_rows? integer
---@overload fun(plan: nerv.Plan, captures: boolean, accumulates: boolean): nerv.Exchange
local Exchange = class("nerv.parallel.Exchange")

---The key of the bucket's item that tells whether any rank's guard has been tripped.
local TRIPPED = "tripped"

---Notes which gradients an instruction adds to, and when they are complete: never for certain, if users' code may.
---@param ready table<nerv.Param, number>
---@param instruction nerv.Instruction
---@param turn integer
local function note_gradients(ready, instruction, turn)
    for _, node in ipairs(instruction.nodes or {}) do
        local trains = instruction.phase == "update" and graphs.is_trained(node)
        for _, param in ipairs((trains or not node.traits) and node.params or {}) do
            local is_known = instruction.param == param and param:updates_as_standard()
            if not param.frozen and (instruction.param or param) == param then
                ready[param] = math.max(ready[param] or 0, is_known and turn or math.huge)
            end
        end
    end
end

---For each parameter, the last instruction that adds to its gradient, or infinity.
---@param plan nerv.Plan
---@return table<nerv.Param, number>
local function readiness(plan)
    local instructions, ready = plan.phases.step, {}
    for i = 1, #instructions - 1 do
        for _, member in ipairs(instructions[i].bundle or { instructions[i] }) do
            note_gradients(ready, member, i)
        end
    end
    return ready
end

---@param plan nerv.Plan
---@param captures boolean
---@param accumulates boolean
function Exchange:__init(plan, captures, accumulates)
    local ready, last, items, open = readiness(plan), #plan.phases.step - 1, {}, {}
    self.plan, self.trained, self.own_rows, self.all_rows = plan, {}, 0, 0
    for i, param in ipairs(plan.params) do
        if ready[param] then
            table.insert(ready[param] < math.huge and self.trained or open, param)
            local when = accumulates and last or math.min(ready[param], last)
            items[#items + 1] = { key = param, like = param.trans, ready = when, place = i }
        end
    end
    table.sort(items, function(a, b)
        return a.ready < b.ready or a.ready == b.ready and a.place < b.place
    end)
    items[#items + 1] = { key = TRIPPED, like = plan.real(1, 1), ready = last }
    self.buckets, self.open, self.shared = Buckets(items), OpenParams(open), {}
    for _, node in ipairs(plan.graph.nodes) do
        self.shared[node.layer] = node.traits and node.traits.shares or nil
    end
    self.factor = matrix.class(plan.real.place, "double")(1, 1)
    self.captured = captures and not parallel.staged and #open == 0 and plan.phases.step[last + 1].capturable
    self:extend_plan(accumulates)
end

---@param name string
---@param run fun(values: nerv.Values, batch: nerv.Batch)
---@return nerv.Instruction
local function instruction_of(name, run)
    return { name = name, phase = "update", run = run, uses = {}, capturable = true }
end

---@param instruction nerv.Instruction
---@return boolean
function Exchange:shares_statistics(instruction)
    for _, node in ipairs(instruction.phase ~= "update" and instruction.nodes or {}) do
        if self.shared[node.layer] then
            return true
        end
    end
    return false
end

---Sums go one after another, and the backward pass waits for those of statistics. So a bucket lets the next of those
---go first, and has the time until the one after.
---@return integer[] turns for each instruction, the one after which a bucket that it completes is sent
function Exchange:turns_to_send()
    local instructions, turns, next_shared = self.plan.phases.step, {}, nil
    for i = #instructions, 1, -1 do
        next_shared = self:shares_statistics(instructions[i]) and i or next_shared
        turns[i] = next_shared or i
    end
    return turns
end

---@param bucket nerv.Bucket
---@param batch nerv.Batch
function Exchange:send(bucket, batch)
    if bucket == self.buckets.bucket_of[TRIPPED] then
        self.buckets.views[TRIPPED]:convert(guards.tripped(batch.guard))
    end
    Buckets.send(bucket)
end

---Leaves the scope with the same gradients to apply on every rank, in the same order.
---@param batch nerv.Batch
function Exchange:receive(batch)
    self.buckets:receive()
    guards.tripped(batch.guard):convert(self.buckets.views[TRIPPED])
    local scope = assert(optimizer.scope)
    local gathered = scope.gathered
    scope.gathered = {}
    for _, param in ipairs(self.trained) do
        optimizer.gathered(param)
    end
    if self.open.list[1] then
        self.open:finish(gathered, self.own_rows / self.all_rows)
    end
end

---Puts the sums into the plan's step. One that accumulates has them all in its last instruction, which it runs apart.
---@param accumulates boolean
function Exchange:extend_plan(accumulates)
    local plan, list, finish = self.plan, {}, table.remove(self.plan.phases.step)
    local join_lanes = instruction_of("join", function()
        for lane = 1, core.lane_count - 1 do
            core.join_lane(plan.real.place, lane)
        end
    end)
    local function add_collective(instruction)
        if not self.captured then
            list[#list + 1], instruction.capturable = join_lanes, false
        end
        list[#list + 1], self.collective[#self.collective + 1] = instruction, instruction
    end
    self.collective = {}
    local turns = self:turns_to_send()
    for i, instruction in ipairs(plan.phases.step) do
        if self:shares_statistics(instruction) then
            add_collective(instruction)
        else
            list[#list + 1] = instruction
        end
        for _, bucket in ipairs(accumulates and {} or self.buckets.list) do
            if turns[bucket.ready] == i then
                add_collective(instruction_of("all-reduce", function(_, batch)
                    self:send(bucket, batch)
                end))
            end
        end
    end
    local apply = finish.run
    function finish.run(values, batch)
        for _, bucket in ipairs(accumulates and self.buckets.list or {}) do
            self:send(bucket, batch)
        end
        self:receive(batch)
        apply(values, batch)
    end
    list[#list + 1], finish.capturable, plan.phases.step = finish, self.captured, list
    self.collective[#self.collective + 1] = not accumulates and finish or nil
end

---Where a parameter's gradient is gathered.
---@param param nerv.MatrixParam
---@return nerv.Matrix
function Exchange:gradient_of(param)
    local bucket = self.buckets.bucket_of[param]
    if not bucket or bucket.sent then
        check.fail('parameter "%s" is updated by a layer whose get_params leaves it out; ranks need it there', param.id)
    end
    return self.buckets.views[param]
end

---Counts the ranks' parts of a batch into the update.
---@param frames integer
---@param rows integer at the loss
---@param begins boolean the update
---@return integer frames of all ranks
---@return boolean all_busy whether every rank has some
function Exchange:count(frames, rows, begins)
    local all = parallel.sum({ frames, rows, frames > 0 and 1 or 0 })
    self.own_rows = rows + (begins and 0 or self.own_rows)
    self.all_rows = all[2] + (begins and 0 or self.all_rows)
    if self.factor_rows ~= self.all_rows then
        self.factor:set_elem(0, 1 / self.all_rows)
        self.factor_rows = self.all_rows
    end
    return all[1], all[3] == parallel.size
end

---Calls `action` with the plan's scope turned to the buckets.
---@param action fun()
function Exchange:within(action)
    local scope = assert(optimizer.scope)
    scope.rows, scope.factor = 1, self.factor
    function scope.gradient_of(param)
        return self:gradient_of(param)
    end
    if self.open.list[1] then
        self.open:gather_during(action)
    else
        action()
    end
end

return Exchange
