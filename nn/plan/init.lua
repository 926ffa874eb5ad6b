---A plan: a network's instructions and buffers for one class of matrices, and the loop that runs them.
---  "script"    three phases, called apart, on the caller's matrices
---  "train"     one step of all three, on inputs and outputs that the plan owns
---  "evaluate"  the forward pass alone, likewise
local Layer = require("nerv.layer")
local Memory = require("nerv.plan.memory")
local assign_buffers = require("nerv.plan.buffers")
local assign_lanes = require("nerv.plan.lanes")
local assign_storage = require("nerv.plan.storage")
local bundle_updates = require("nerv.plan.bundles")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local graphs = require("nerv.plan.graph")
local guards = require("nerv.guard")
local match_patterns = require("nerv.plan.patterns")
local matrix = require("nerv.matrix")
local optimizer = require("nerv.optimizer")
local padding = require("nerv.plan.padding")
local precision = require("nerv.precision")
local profile = require("nerv.profile")
local program = require("nerv.plan.program")
local recompute = require("nerv.plan.recompute")
local skip_copies = require("nerv.plan.copies")

---Above this many rows, buffers are large enough that reusing them matters more than letting updates lag.
local LARGE_BATCH = 1024

---@alias nerv.PlanMode "script"|"train"|"evaluate"

---@class nerv.Plan
---@field enabled boolean false runs every layer plainly; on the class, this sets the default
---@field network nerv.Layer
---@field real nerv.MatrixClass
---@field capacity integer rows
---@field precision? string as asked for
---@field graph nerv.Graph
---@field params nerv.MatrixParam[] all that its layers hold
---@field direct table<nerv.Param, true> those that have a single gradient, and can be updated as soon as it is known
---@field frozen table<nerv.Param, boolean> as they were when it was made
---@field always_checks? boolean its gradients are sums over batches or ranks, and so checked whatever the settings
---@field clipped? nerv.Matrix the factor that clipping leaves
---@field guard? nerv.Matrix for clipping, where the batch has none
---@field phases table<string, nerv.Instruction[]> by method name, or just `step`
---@field gaps? table<number, integer> guard rows by stride, if its matrices are padded
---@field loss_stride number
---@field memory nerv.PlanMemory
---@field users nerv.Node[] those whose layers are not built in
---@field reached? table<string, nerv.Shape> that with which each phase last ran
---@overload fun(network: nerv.Layer, mode: nerv.PlanMode, real: nerv.MatrixClass, capacity: integer): nerv.Plan
local Plan = class("nerv.plan.Plan")
Plan.enabled = true

---@param instructions nerv.Instruction[]
function Plan:classify_params(instructions)
    local uses = {}
    self.params, self.direct, self.frozen, self.users = {}, {}, {}, {}
    for _, node in ipairs(self.graph.nodes) do
        node.params = {}
        for _, param in ipairs(node.layer:get_params():sorted()) do
            if class.is_type(param, "nerv.MatrixParam") then
                ---@cast param nerv.MatrixParam
                table.insert(node.params, param)
                self.params[#self.params + 1] = not uses[param] and param or nil
                uses[param], self.frozen[param] = (uses[param] or 0) + 1, param.frozen or false
            end
        end
        self.users[#self.users + 1] = not node.traits and node or nil
    end
    for _, instruction in ipairs(instructions) do
        local param = instruction.param
        if param and instruction.capturable and self.enabled and uses[param] == 1 then
            self.direct[param] = true
        end
    end
end

---Settles which of the graph's own ports are the caller's, and which the plan must keep.
---@param mode nerv.PlanMode
function Plan:mark_ports(mode)
    local script = mode == "script"
    for _, wire in ipairs(self.graph.inputs) do
        wire.external, wire.reserved = script, true
        if wire.gradient then
            -- A user's layer cannot be expected to skip an absent gradient; it gets a buffer if the caller has none.
            wire.gradient.external, wire.gradient.reserved = script and wire.to.traits ~= nil, true
        end
    end
    for _, wire in ipairs(self.graph.outputs) do
        local optional = wire.from.traits and wire.from.traits.loss
        wire.external, wire.reserved = script or optional, true
        if wire.gradient then
            wire.gradient.external, wire.gradient.reserved = script or optional, true
        end
    end
end

---The last instruction of an update: gathered gradients are applied, layers settle, and the guard moves on. Only in
---a step without any plain Lua is it the same gradients every time.
---@param instructions nerv.Instruction[]
function Plan:append_finish(instructions)
    local capturable = true
    for _, instruction in ipairs(instructions) do
        capturable = capturable and instruction.capturable
    end
    local settling = program.settling(self.graph)
    local function run(values, batch)
        local owner = optimizer.scope.owner
        if owner == self then
            optimizer.apply_gathered()
        end
        if owner then -- a gradient check has none, and must change nothing
            settling.run(values, batch)
        end
        if owner == self and batch.guard then
            core.guard_advance(batch.guard)
        end
    end
    instructions[#instructions + 1] = {
        name = "optimizer",
        phase = "update",
        run = run,
        uses = settling.uses,
        nodes = settling.nodes[1] and settling.nodes,
        capturable = capturable,
    }
end

---The stride of the rows by which gradients are divided: those of the loss that leads, or else of the first loss or
---output.
---@param graph nerv.Graph
---@return number
local function loss_stride(graph)
    local stride
    for _, node in ipairs(graph.nodes) do
        local layer = node.layer --[[@as nerv.LossLayer]]
        if layer.__traits and layer.__traits.loss and (layer.leads or not stride) then
            stride = node.stride
        end
    end
    return stride or graph.outputs[1] and graph.outputs[1].stride or 1
end

---@param network nerv.Layer
---@param mode nerv.PlanMode
---@param real nerv.MatrixClass
---@param capacity integer
function Plan:__init(network, mode, real, capacity)
    self.network, self.real, self.capacity = network, real, capacity
    self.enabled, self.precision = Plan.enabled, network.gconf.precision
    local script, trains = mode == "script", mode ~= "evaluate"

    self.graph = graphs.flatten(network, script)
    local labels = network.gconf.float_labels and "real" or "int"
    local low = precision.resolve(self.precision, real) == "bf16"
    assign_storage(self.graph, low, not script and labels or nil, capacity)
    self.gaps, self.loss_stride = padding.gaps(self.graph), loss_stride(self.graph)
    if self.gaps then
        padding.insert(self.graph, script)
    end
    if self.enabled then
        match_patterns(self.graph)
    end
    if self.enabled and not trains then
        skip_copies(self.graph)
    end
    if trains then
        graphs.add_gradients(self.graph, script or not self.enabled)
    end
    self:mark_ports(mode)

    local instructions =
        program.compile(self.graph, { products = self.enabled, losses = self.enabled and not script }, trains)
    local recomputes = false
    if self.enabled and mode == "train" then
        instructions, recomputes = recompute(instructions, self.graph)
    end
    self:classify_params(instructions)
    self.phases = script and { propagate = {}, back_propagate = {}, update = {} } or { step = {} }
    for _, instruction in ipairs(instructions) do
        table.insert(self.phases[script and instruction.phase or "step"], instruction)
    end
    local last = script and "update" or "step"
    if core.device_info(real.place).is_gpu then
        local bundled = bundle_updates(self.phases[last], self.direct, recomputes)
        local saves_memory = recomputes or not script and capacity > LARGE_BATCH
        self.phases[last] = assign_lanes(bundled, self.direct, real.place, saves_memory)
    end
    if trains then
        self:append_finish(self.phases[last])
    end

    local in_order = {}
    for _, phase in ipairs({ "propagate", "back_propagate", "update", "step" }) do
        for _, instruction in ipairs(self.phases[phase] or {}) do
            in_order[#in_order + 1] = instruction
        end
    end
    self.memory = Memory(self, assign_buffers(in_order, self.enabled, script), mode)
end

---@return nerv.Param? param one that has been frozen or thawed since the plan was made
function Plan:refrozen()
    for _, param in ipairs(self.params) do
        if (param.frozen or false) ~= self.frozen[param] then
            return param
        end
    end
end

---@param real nerv.MatrixClass
---@param rows integer
---@return boolean
function Plan:suits(real, rows)
    local unchanged = self.enabled == Plan.enabled and self.precision == self.network.gconf.precision
    return unchanged and real == self.real and rows <= self.capacity and not self:refrozen()
end

---Gives the users' layers the buffers that `init` made.
function Plan:restore_layers()
    for _, node in ipairs(self.users) do
        Layer.fit(node.layer, nil)
    end
end

---Fits the buffers, the layouts and the users' layers to a batch.
---@param rows integer
---@param lengths? integer[]
---@param bounds? nerv.Bounds that hold the batch, in place of its own
---@return nerv.Shape
function Plan:bind(rows, lengths, bounds)
    local shape = self.memory:shape_for(rows, lengths, bounds)
    for _, node in ipairs(self.users) do
        Layer.fit(node.layer, shape.layouts and shape.layouts[node.stride].frames or rows)
    end
    return shape
end

---Runs instructions, naming the layer in any error.
---@param instructions nerv.Instruction[]
---@param values nerv.Values
---@param batch nerv.Batch
function Plan:run(instructions, values, batch)
    local place, scope, current = self.real.place, optimizer.scope, nil
    local overlaps = scope and scope.owner == self and not profile.enabled
    local ok, message = pcall(function()
        for _, instruction in ipairs(instructions) do
            current = instruction
            if instruction.lane and overlaps then
                core.use_lane(place, instruction.lane)
                instruction.run(values, batch)
                core.use_lane(place, 0)
            elseif profile.enabled and not instruction.joins then
                profile.time_layer(instruction.name .. " " .. instruction.phase, place, instruction.run, values, batch)
            else
                instruction.run(values, batch)
            end
        end
    end)
    if not ok then
        for lane = 1, core.lane_count - 1 do
            pcall(core.join_lane, place, lane)
        end
        check.rethrow(message, assert(current).name)
    end
end

---@return number? limit on the norm of all gradients: infinite if it only has to be finite, and nil if it is not taken
function Plan:norm_limit()
    local gconf = self.network.gconf
    return optimizer.clip_norm(gconf) or (gconf.check_gradients or self.always_checks) and math.huge or nil
end

---Has the scope clip or check its gradients, if they have a limit.
---@param scope nerv.UpdateScope
---@param batch nerv.Batch gains a guard, through which a norm that is not finite cancels the update
function Plan:add_clipping(scope, batch)
    local limit = self:norm_limit()
    if limit then
        self.clipped = self.clipped or matrix.class(self.real.place, "double")(1, 1)
        self.guard = self.guard or not batch.guard and guards.new(self.real.place) or nil
        batch.guard = batch.guard or self.guard
        scope.guard, scope.clip = batch.guard, { limit = limit, clipped = self.clipped }
    end
end

---Calls `action` as this plan's update, unless that of an outer graph is in progress.
---@param batch nerv.Batch
---@param action fun()
---@param pending? {gathered: table, rows: integer} gradients of several batches, and the rows of all of them
function Plan:updating(batch, action, pending)
    if optimizer.scope then
        return action()
    end
    local synced = {}
    for _, param in ipairs(self.params) do -- now, since side lanes and replays must find the settings in place
        if self.direct[param] or param.first_moment then
            local gconf = optimizer.gconf_of(param)
            synced[gconf] = synced[gconf] or optimizer.settings(gconf, self.real.place)
        end
    end
    local scope = { owner = self, rows = batch.rows, guard = batch.guard, direct = self.direct, gathered = {} }
    if pending then
        scope.accumulates, scope.gathered, scope.rows = true, pending.gathered, pending.rows
    elseif batch.layouts and batch.rows > 0 then
        scope.rows, scope.factor = 1, batch.layouts[self.loss_stride].share
    end
    self:add_clipping(scope, batch)
    optimizer.within(scope, action)
end

return Plan
