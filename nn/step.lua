---One whole step of training or evaluation, as the trainer takes it. On a GPU the step is captured the second time
---that a shape of batch comes, and replayed from then on; a user's layer runs as Lua between the captured parts.
---Once nerv.parallel has started, all ranks take each step of training together, each on its part of the batch.
local Bmuf = require("nerv.parallel.bmuf")
local Exchange = require("nerv.parallel.exchange")
local Layer = require("nerv.layer")
local Lockstep = require("nerv.parallel.lockstep")
local Plan = require("nerv.plan")
local Segment = require("nerv.plan.segment")
local Shape = require("nerv.plan.shape")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local guards = require("nerv.guard")
local parallel = require("nerv.parallel")
local precision = require("nerv.precision")
local profile = require("nerv.profile")

---The batches whose gradients have been summed and not yet applied.
---@class nerv.Pending
---@field batches integer
---@field rows integer at the loss
---@field gathered table as in nerv.UpdateScope
---@field values? nerv.Values this and `batch` are of the last one
---@field batch? nerv.Batch

---@class nerv.Step
---@field network nerv.Layer
---@field plan nerv.Plan
---@field guard? nerv.Matrix
---@field training boolean
---@field captures boolean
---@field segments nerv.Segment[]
---@field accumulates integer batches in an update
---@field finish? nerv.Instruction[] the end of an update, where that is not part of every step
---@field pending? nerv.Pending
---@field state? nerv.State
---@field unfinished? boolean an error has ended the last step
---@field exchange? nerv.Exchange with other ranks, at every update ...
---@field bmuf? nerv.Bmuf ... or at the end of every block of them
---@field lockstep? nerv.Lockstep
---@overload fun(network: nerv.Layer, mode: "train"|"evaluate", batch_size: integer): nerv.Step
local Step = class("nerv.Step")

---@param network nerv.Layer training minimises its losses, and the sum of its other outputs
---@param mode "train"|"evaluate"
---@param batch_size integer the most rows in a batch
function Step:__init(network, mode, batch_size)
    check.that(class.is_type(network, "nerv.Layer"), network, "Step: the network", "a layer")
    self.network, self.training = network, check.choice(mode, "Step: the mode", { "train", "evaluate" }) == "train"
    local real = precision.real_class(network.gconf)
    self.plan = Plan(network, mode, real, check.integer(batch_size, "the batch size", 1))
    self.guard = self.training and guards.new(real.place) or nil
    self.captures = self.plan.enabled and core.device_info(real.place).is_gpu
    self.accumulates = self.training and check.integer(network.gconf.accumulate or 1, "accumulate", 1) or 1
    if self.training then
        self:join_ranks()
    end
    self.finish = self.accumulates > 1 and { table.remove(self.plan.phases.step) } or nil
    self.plan.always_checks = self.finish ~= nil or self.exchange ~= nil
    self.segments = Segment.split(self.plan)
    self:init()
end

---Gives all ranks the weights of the first, and the means to keep them alike.
function Step:join_ranks()
    local plan, gconf, shapes = self.plan, self.network.gconf, {}
    local period = Bmuf.settings(gconf)
    if not parallel.started then
        return
    end
    for i, param in ipairs(plan.params) do
        shapes[i] = ("%s %d %d %s"):format(param.id, param.trans:nrow(), param.trans:ncol(), not param.frozen)
    end
    if not parallel.agree(("%d %d %s"):format(period, self.accumulates, table.concat(shapes, " "))) then
        check.fail("the ranks' parameters, accumulate or bmuf differ; they need to train one network in one way")
    end
    for _, param in ipairs(plan.params) do
        parallel.broadcast(param.trans)
    end
    if period > 0 then
        self.bmuf = Bmuf(gconf, plan.params, self.guard)
    else
        self.exchange = Exchange(plan, self.captures, self.accumulates > 1)
        self.lockstep = self.exchange.captured and Lockstep() or nil
    end
end

---Begins a pass: resets the layers' statistics, and picks up any change to their options.
function Step:init()
    Layer.prepare(self.network, self.plan.capacity)
    for _, segment in ipairs(not self.plan.gaps and self.segments or {}) do
        segment:forget_captures() -- a user's captured layer may depend on anything
    end
end

---Lets each batch's utterances continue the streams of a state.
---@param state? nerv.State nil makes them start from zero again
function Step:carry(state)
    check.that(state == nil or class.is_type(state, "nerv.State"), state, "carry: the state", "a nerv.State or nil")
    for _, segment in ipairs(state ~= self.state and self.segments or {}) do
        segment:forget_captures()
    end
    self.state = state
end

---@param size nerv.BatchSize
---@return nerv.Shape
---@return integer rows
---@return integer[]? lengths
function Step:bind(size)
    local capacity, lengths = self.plan.capacity, type(size) == "table" and size or nil
    local rows = lengths and Shape.check_lengths(lengths) or size --[[@as integer]]
    if not (type(rows) == "number" and rows % 1 == 0 and rows >= 1 and rows <= capacity) then
        check.that(false, rows, "the number of rows", "from 1 to " .. capacity)
    end
    return self.plan:bind(rows, lengths), rows, lengths
end

---@param wires nerv.Wire[]
---@param size nerv.BatchSize
---@return nerv.Matrix[]
function Step:ports(wires, size)
    local shape, list = self:bind(size), {}
    for port, wire in ipairs(wires) do
        local m = shape.values[wire]
        list[port] = m and shape.layouts and m:rows(0, shape.layouts[wire.stride].frames) or m
    end
    return list
end

---The matrices to write the next batch into, each of the type that its layer works in.
---@param size nerv.BatchSize
---@return nerv.Matrix[]
function Step:inputs(size)
    return self:ports(self.plan.graph.inputs, size)
end

---What the last step wrote; the output of a loss is left out.
---@param size nerv.BatchSize
---@return nerv.Matrix[]
function Step:outputs(size)
    return self:ports(self.plan.graph.outputs, size)
end

---Counts a batch into the update in progress, which an error in the batch then ends.
---@param rows integer at the loss
---@return nerv.Pending
function Step:take_pending(rows)
    local pending = self.pending or { batches = 0, rows = 0, gathered = {} }
    pending.batches, pending.rows, self.pending = pending.batches + 1, pending.rows + rows, nil
    return pending
end

---@param batch nerv.Batch
---@param action fun()
---@param pending? nerv.Pending
function Step:updating(batch, action, pending)
    local exchange = self.exchange
    self.plan:updating(batch, exchange and function()
        exchange:within(action)
    end or action, pending)
end

---Makes a batch's way through the segments.
---@param shape nerv.Shape
---@param batch nerv.Batch
---@param may_replay boolean
function Step:run_segments(shape, batch, may_replay)
    local key = shape.layouts and shape or batch.rows --[[@as integer]]
    for _, segment in ipairs(self.segments) do
        if may_replay and segment.capturable then
            if self.lockstep then
                self.lockstep:align(segment, key)
            end
            segment:replay(shape.values, batch, key)
        else
            segment:run(shape.values, batch)
        end
    end
end

---@param shape nerv.Shape
---@param batch nerv.Batch
---@param rows integer at the loss
---@param may_replay boolean
function Step:train(shape, batch, rows, may_replay)
    local refrozen, exchange = self.plan:refrozen(), self.exchange
    if refrozen then
        check.fail('parameter "%s" has been frozen or thawed; that needs a new nerv.Step', refrozen.id)
    end
    if self.unfinished then
        guards.tripped(self.guard):fill(0)
    end
    if exchange and (self.unfinished or batch.idle and not self.finish) then
        exchange.buckets:clear()
    elseif self.bmuf then
        self.bmuf:count(rows)
    end
    local pending = self.finish and self:take_pending(rows)
    self.unfinished = true
    if exchange or not batch.idle then
        self:updating(batch, function()
            if exchange and batch.idle then
                return self.plan:run(exchange.collective, shape.values, batch)
            end
            self:run_segments(shape, batch, may_replay)
        end, pending)
        if pending then
            pending.values, pending.batch = shape.values, batch
        end
    end
    self.unfinished, self.pending = false, pending
    if pending and pending.batches == self.accumulates then
        self:apply()
    elseif self.bmuf and not pending then
        self.bmuf:end_update()
    end
end

---@param size any
---@return boolean
local function is_empty(size)
    return size == 0 or type(size) == "table" and (next(size) == nil or Shape.check_lengths(size) == 0)
end

---Runs the step on what has been written to `inputs(size)`.
---@param size nerv.BatchSize under nerv.parallel, this rank's part, which may be empty
---@return integer frames those of all ranks, where they exchange gradients; if there are none, nothing has changed
function Step:run(size)
    local plan, exchange, idle = self.plan, self.exchange, parallel.started and is_empty(size)
    local shape, rows, lengths = self:bind(idle and 1 or size)
    local frames, may_replay = idle and 0 or rows, self.captures and not profile.enabled
    local loss_rows = not idle and shape.layouts and shape.layouts[plan.loss_stride].frames or frames
    if exchange then
        local all_busy
        frames, all_busy = exchange:count(frames, loss_rows, not self.pending)
        if frames == 0 then
            return 0
        end
        may_replay = may_replay and (all_busy or not self.lockstep)
        shape = may_replay and self.lockstep and Lockstep.widen(plan, shape, rows, lengths) or shape
    end
    local batch =
        { rows = rows, lengths = lengths, layouts = shape.layouts, training = self.training, guard = self.guard }
    batch.idle, batch.shared = idle, exchange and exchange.shared
    if self.state and not idle then
        batch.state = self.state
        self.state:check_streams(lengths and #lengths or 1)
    end
    if self.training then
        self:train(shape, batch, loss_rows, may_replay)
    elseif not idle then
        self:run_segments(shape, batch, may_replay)
    end
    return frames
end

---Runs a training step that is then cancelled, to meet any lack of memory at once. No update may be in progress.
---@param size nerv.BatchSize
function Step:rehearse(size)
    check.that(self.training and not self.pending, self, "rehearse: the step", "in training, between updates")
    local counts, bmuf = self.guard:clone(), self.bmuf
    self.bmuf = nil
    guards.tripped(self.guard):fill(1)
    self:run(size)
    self:apply()
    self.bmuf = bmuf
    self.guard:convert(counts)
end

---Ends an update early, with the batches that have been accumulated, if there are any.
function Step:apply()
    local pending = self.pending
    self.pending = nil
    if pending and pending.batch then
        self:updating(pending.batch, function()
            self.plan:run(self.finish, pending.values, pending.batch)
        end, pending)
    end
    if pending and self.bmuf then
        self.bmuf:end_update()
    end
end

---Ends the update and BMUF's block early, if they are under way, which leaves all ranks with the same weights.
function Step:flush()
    self:apply()
    if self.bmuf then
        self.bmuf:end_block()
    end
end

---Whether `flush` would do nothing.
---@return boolean
function Step:is_flushed()
    return not (self.pending or self.bmuf and self.bmuf.updates)
end

---Whether a gradient that is not finite cancels its update. Otherwise the product that makes it has applied it already.
---@return boolean
function Step:checks_gradients()
    return self.plan:norm_limit() ~= nil
end

---Updates whose loss or checked gradient was not finite, and so changed nothing. This waits for the GPU.
---@return integer in_all
---@return integer in_a_row up to the last
function Step:skipped()
    if not self.guard then
        return 0, 0
    end
    return guards.skipped(self.guard)
end

return Step
