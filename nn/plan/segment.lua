---A run of a step's instructions that a GPU captures and replays. A replay repeats the launches and none of the Lua,
---so this file keeps the two in step: it notices what has changed since a capture, and redoes Lua's bookkeeping.
local class = require("nerv.class")
local core = require("nerv.core")
local optimizer = require("nerv.optimizer")

---What a capture takes from a parameter and from its gconf. Rates and the like are read from the device.
local PARAM_FIELDS =
    { "trans", "rounded", "gradient", "partial", "first_moment", "second_moment", "steps", "guard", "gconf" }
local GCONF_FIELDS = { "optimizer", "precision" }

---@alias nerv.Assumption {holder: table, key: any, value: any}

---@class nerv.Capture
---@field assumptions nerv.Assumption[] fields as the last run in Lua left them
---@field recording? userdata
---@field gathered? nerv.MatrixParam[] those whose gradients it adds to, and leaves for a later segment to apply

---@class nerv.Segment
---@field plan nerv.Plan
---@field capturable boolean
---@field instructions nerv.Instruction[]
---@field layers table<nerv.Layer, true>
---@field params nerv.MatrixParam[]
---@field captures table<integer|nerv.Shape, nerv.Capture> by rows or, in a padded plan, by shape
---@overload fun(plan: nerv.Plan, capturable: boolean): nerv.Segment
local Segment = class("nerv.plan.Segment")

---@param plan nerv.Plan
---@param capturable boolean
function Segment:__init(plan, capturable)
    self.plan, self.capturable = plan, capturable
    self.instructions, self.layers, self.params = {}, {}, {}
    self:forget_captures()
end

function Segment:forget_captures()
    self.captures = setmetatable({}, { __mode = "k" })
end

---Splits a plan's step wherever a layer needs Lua.
---@param plan nerv.Plan
---@return nerv.Segment[]
function Segment.split(plan)
    local segments = {}
    for _, instruction in ipairs(plan.phases.step) do
        local last = segments[#segments]
        if not (last and last.capturable == instruction.capturable) then
            segments[#segments + 1] = Segment(plan, instruction.capturable)
        end
        segments[#segments]:add(instruction)
    end
    return segments
end

---@param instruction nerv.Instruction
function Segment:add(instruction)
    table.insert(self.instructions, instruction)
    for _, node in ipairs(instruction.nodes or {}) do
        for _, param in ipairs(not self.layers[node.layer] and node.params or {}) do
            table.insert(self.params, param)
        end
        self.layers[node.layer] = true
    end
end

---The matrices and options of the layers and their parameters, as they are now.
---@return nerv.Assumption[]
function Segment:assumptions()
    local list = {}
    local function assume(holder, keys)
        for _, key in ipairs(keys) do
            list[#list + 1] = { holder = holder, key = key, value = holder[key] }
        end
    end
    for layer in pairs(self.layers) do
        for key, value in next, layer do
            local is_list = type(value) == "table" and not getmetatable(value)
            assume(layer, (self.plan.gaps or not is_list) and { key } or {})
            for i = 1, self.plan.gaps and is_list and #value or 0 do -- such a plan's captures outlive a pass
                assume(value, { i })
            end
        end
    end
    assume(self.plan.network.gconf, { "clip_norm", "check_gradients" })
    for _, param in ipairs(self.params) do
        assume(param, PARAM_FIELDS)
        assume(param.gconf, param.gconf and GCONF_FIELDS or {})
    end
    return list
end

---@param assumptions nerv.Assumption[]
---@return boolean
local function hold(assumptions)
    for _, assumption in ipairs(assumptions) do
        if not rawequal(assumption.holder[assumption.key], assumption.value) then
            return false
        end
    end
    return true
end

---Whether `replay` would build on an earlier call.
---@param key integer|nerv.Shape
---@return boolean
function Segment:holds(key)
    return self.captures[key] ~= nil and hold(self.captures[key].assumptions)
end

---@param values nerv.Values
---@param batch nerv.Batch
function Segment:run(values, batch)
    self.plan:run(self.instructions, values, batch)
end

---@param values nerv.Values
---@param batch nerv.Batch
---@return nerv.Capture
function Segment:record(values, batch)
    local recording
    local gathered = optimizer.gathered_during(function()
        recording = core.record(self.plan.real.place, function()
            self:run(values, batch)
        end)
    end)
    return { recording = recording, gathered = gathered, assumptions = self:assumptions() }
end

---Runs plainly, which creates whatever the layers and optimizers lack; the next time, captures; then replays.
---@param values nerv.Values
---@param batch nerv.Batch
---@param key integer|nerv.Shape
function Segment:replay(values, batch, key)
    local capture = self.captures[key]
    if not self:holds(key) then
        self.captures[key] = nil
        self:run(values, batch)
        self.captures[key] = { assumptions = self:assumptions() }
        return
    end
    for _, param in ipairs(self.params) do
        if param.rounded then
            param:weights_as("bf16") -- catches up with a script's own writes
        end
    end
    if not capture.recording then
        capture = self:record(values, batch)
        self.captures[key] = capture
    end
    for _, param in ipairs(capture.gathered) do
        optimizer.gathered(param)
    end
    core.replay(capture.recording)
    for _, param in ipairs(self.params) do
        param:mark_rounded()
    end
end

return Segment
