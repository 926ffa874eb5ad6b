---One whole step of training or evaluation, as the trainer takes it. On a GPU the step is captured the second time
---that a shape of batch comes, and replayed from then on; a user's layer runs as Lua between the captured parts.
local Layer = require("nerv.layer")
local Plan = require("nerv.plan")
local Segment = require("nerv.plan.segment")
local Shape = require("nerv.plan.shape")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")
local optimizer = require("nerv.optimizer")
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
---@overload fun(network: nerv.Layer, mode: "train"|"evaluate", batch_size: integer): nerv.Step
local Step = class("nerv.Step")

---The columns of a guard; see ops.h.
local TRIPPED, SKIPPED, IN_A_ROW = 0, 2, 3

---@param network nerv.Layer training minimises its losses, and the sum of its other outputs
---@param mode "train"|"evaluate"
---@param batch_size integer the most rows in a batch
function Step:__init(network, mode, batch_size)
    check.that(class.is_type(network, "nerv.Layer"), network, "Step: the network", "a layer")
    self.network, self.training = network, check.choice(mode, "Step: the mode", { "train", "evaluate" }) == "train"
    local real = network.gconf.cumat_type or matrix.class("compute", "float")
    self.plan = Plan(network, mode, real, check.integer(batch_size, "the batch size", 1))
    self.guard = self.training and optimizer.new_guard(real.place) or nil
    self.captures = self.plan.enabled and core.device_info(real.place).is_gpu
    self.accumulates = self.training and check.integer(network.gconf.accumulate or 1, "accumulate", 1) or 1
    self.finish = self.accumulates > 1 and { table.remove(self.plan.phases.step) } or nil
    self.segments = Segment.split(self.plan)
    self:init()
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
---@param values nerv.Values
---@param batch nerv.Batch
---@return nerv.Pending
function Step:take_pending(values, batch)
    local pending = self.pending or { batches = 0, rows = 0, gathered = {} }
    local rows = batch.layouts and batch.layouts[self.plan.loss_stride].frames or batch.rows
    pending.batches, pending.rows = pending.batches + 1, pending.rows + rows
    pending.values, pending.batch, self.pending = values, batch, nil
    return pending
end

---Runs the step on what has been written to `inputs(size)`.
---@param size nerv.BatchSize
function Step:run(size)
    local plan, shape, rows, lengths = self.plan, self:bind(size)
    local values = assert(shape.values)
    local batch =
        { rows = rows, lengths = lengths, layouts = shape.layouts, training = self.training, guard = self.guard }
    if self.state then
        batch.state = self.state
        self.state:check_streams(lengths and #lengths or 1)
    end
    local captures = self.captures and not profile.enabled
    if self.unfinished and self.guard then
        self.guard:set_elem(TRIPPED, 0)
    end
    local function run_segments()
        for _, segment in ipairs(self.segments) do
            if captures and segment.capturable then
                segment:replay(values, batch, shape.layouts and shape or rows)
            else
                segment:run(values, batch)
            end
        end
    end
    local refrozen = self.training and plan:refrozen()
    if refrozen then
        check.fail('parameter "%s" has been frozen or thawed; that needs a new nerv.Step', refrozen.id)
    end
    local pending = self.finish and self:take_pending(values, batch)
    self.unfinished = true
    if self.training then
        plan:updating(batch, run_segments, pending)
    else
        run_segments()
    end
    self.unfinished, self.pending = false, pending
    if pending and pending.batches == self.accumulates then
        self:apply()
    end
end

---Runs a training step that is then cancelled, to meet any lack of memory at once. No update may be in progress.
---@param size nerv.BatchSize
function Step:rehearse(size)
    check.that(self.training and not self.pending, self, "rehearse: the step", "in training, between updates")
    local counts = self.guard:clone()
    self.guard:set_elem(TRIPPED, 1)
    self:run(size)
    self:apply()
    self.guard:convert(counts)
end

---Ends an update early, with the batches that have been accumulated, if there are any.
function Step:apply()
    local pending = self.pending
    if pending then
        self.pending = nil
        self.plan:updating(pending.batch, function()
            self.plan:run(self.finish, pending.values, pending.batch)
        end, pending)
    end
end

---Updates whose loss or clipped gradient was not finite, and so changed nothing. This waits for the GPU.
---@return integer in_all
---@return integer in_a_row up to the last
function Step:skipped()
    if not self.guard then
        return 0, 0
    end
    local guard = self.guard:to_table()[1]
    return guard[SKIPPED + 1], guard[IN_A_ROW + 1]
end

return Step
