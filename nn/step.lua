---One whole step of training or evaluation, as the trainer takes it. On a GPU the step is captured the second time
---that a batch size comes, and replayed from then on; a user's layer runs as Lua between the captured parts.
local Plan = require("nerv.plan")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")
local profile = require("nerv.profile")

---A run of instructions that are all capturable, or all not.
---@class nerv.Segment
---@field capturable boolean
---@field recordings table<integer, userdata|false> by rows; false after the one plain run
---@field [integer] nerv.Instruction

---@class nerv.Step
---@field network nerv.DAGLayer
---@field plan nerv.Plan
---@field guard? nerv.Matrix
---@field training boolean
---@field captures boolean
---@field segments nerv.Segment[]
---@field captured table<nerv.MatrixParam, nerv.Matrix> the weights that the recordings refer to
---@field largest integer rows, since the last init
---@overload fun(network: nerv.DAGLayer, mode: "train"|"evaluate", batch_size: integer): nerv.Step
local Step = class("nerv.Step")

---The columns of a guard; see ops.h.
local GUARD_SIZE, SKIPPED, IN_A_ROW = 4, 2, 3

---@param network nerv.DAGLayer training minimises its losses, and the sum of its other outputs
---@param mode "train"|"evaluate"
---@param batch_size integer the most rows in a batch
function Step:__init(network, mode, batch_size)
    check.that(class.is_type(network, "nerv.Layer"), network, "Step: the network", "a layer")
    self.network, self.training = network, check.choice(mode, "Step: the mode", { "train", "evaluate" }) == "train"
    local real = network.gconf.cumat_type or matrix.class("compute", "float")
    self.plan = Plan(network, mode, real, check.integer(batch_size, "the batch size", 1))
    self.guard = self.training and matrix.class(real.place, "double")(1, GUARD_SIZE) or nil
    self.captures = self.plan.enabled and core.device_info(real.place).is_gpu
    self.segments = {}
    for _, instruction in ipairs(self.plan.phases.step) do
        local segment = self.segments[#self.segments]
        if not (segment and segment.capturable == instruction.capturable) then
            segment = { capturable = instruction.capturable }
            self.segments[#self.segments + 1] = segment
        end
        segment[#segment + 1] = instruction
    end
    self:init()
end

function Step:forget_recordings()
    self.captured, self.largest = {}, 0
    for _, segment in ipairs(self.segments) do
        segment.recordings = {}
    end
    for _, param in ipairs(self.plan.params) do
        self.captured[param] = param.trans
    end
end

---Begins a pass: resets the layers' statistics, and picks up any change to their options.
function Step:init()
    self.plan:restore_layers()
    self.network:init(self.plan.capacity)
    self:forget_recordings()
end

---@param rows integer
---@return nerv.Values
function Step:bind(rows)
    local capacity = self.plan.capacity
    if not (type(rows) == "number" and rows >= 1 and rows <= capacity) then
        check.that(false, rows, "the number of rows", "from 1 to " .. capacity)
    end
    return self.plan:bind(rows)
end

---@param wires nerv.Wire[]
---@param rows integer
---@return nerv.Matrix[]
function Step:ports(wires, rows)
    local values, list = self:bind(rows), {}
    for port, wire in ipairs(wires) do
        list[port] = values[wire]
    end
    return list
end

---The matrices to write the next batch into, each of the type that its layer works in.
---@param rows integer
---@return nerv.Matrix[]
function Step:inputs(rows)
    return self:ports(self.plan.graph.inputs, rows)
end

---What the last step wrote; the output of a loss is left out.
---@param rows integer
---@return nerv.Matrix[]
function Step:outputs(rows)
    return self:ports(self.plan.graph.outputs, rows)
end

---Recordings hold on to the matrices of the moment, so they are dropped when weights have been replaced or a larger
---batch may have made a layer's buffers grow.
---@param rows integer
function Step:check_recordings(rows)
    local stale = rows > self.largest
    for param, weights in pairs(self.captured) do
        stale = stale or not rawequal(param.trans, weights)
    end
    if stale then
        self:forget_recordings()
        self.largest = rows
    end
end

---@param segment nerv.Segment
---@param values nerv.Values
---@param batch nerv.Batch
function Step:replay(segment, values, batch)
    local plan, rows = self.plan, assert(batch.rows)
    if segment.recordings[rows] == nil then -- the first run allocates what later ones reuse
        segment.recordings[rows] = false
        return plan:run(segment, values, batch)
    end
    for _, param in ipairs(plan.params) do
        if param.rounded then
            param:weights_as("bf16") -- catches up with a script's own writes
        end
    end
    segment.recordings[rows] = segment.recordings[rows]
        or core.record(plan.real.place, function()
            plan:run(segment, values, batch)
        end)
    core.replay(segment.recordings[rows])
    for _, param in ipairs(plan.params) do
        param:mark_rounded()
    end
end

---Runs the step on what has been written to `inputs(rows)`.
---@param rows integer
function Step:run(rows)
    local plan = self.plan
    local values, batch = self:bind(rows), { rows = rows, training = self.training, guard = self.guard }
    local captures = self.captures and not profile.enabled
    if captures then
        self:check_recordings(rows)
    end
    local function run_segments()
        for _, segment in ipairs(self.segments) do
            if captures and segment.capturable then
                self:replay(segment, values, batch)
            else
                plan:run(segment, values, batch)
            end
        end
    end
    if self.training then
        plan:updating(batch, run_segments)
    else
        run_segments()
    end
end

---Steps whose loss was not finite, and so changed nothing. This waits for the GPU.
---@return integer in_all
---@return integer in_a_row up to the last
function Step:skipped()
    local guard = assert(self.guard):to_table()[1]
    return guard[SKIPPED + 1], guard[IN_A_ROW + 1]
end

return Step
