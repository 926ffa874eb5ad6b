---What updates change, and undoing an epoch puts back: weights, the optimizer's moments and its count of steps.
local check = require("nerv.check")
local class = require("nerv.class")
local graphs = require("nerv.plan.graph")
local optimizer = require("nerv.optimizer")

---@class nerv.TrainingState: nerv.Part
---@field step nerv.Step
---@field kept table<string, nerv.Matrix> host copies from the last `keep`
---@overload fun(step: nerv.Step): nerv.TrainingState
local State = class("nerv.train.State")

---@param step nerv.Step
function State:__init(step)
    self.step, self.kept = step, {}
    for _, node in ipairs(step.plan.graph.nodes) do
        for _, param in ipairs(graphs.is_trained(node) and node.layer:get_params():sorted() or {}) do
            if class.is_type(param, "nerv.MatrixParam") and not (param.frozen or param.statistic) then
                optimizer.moments(param --[[@as nerv.MatrixParam]])
            end
        end
    end
end

---@return table<string, nerv.Matrix> tensors by their names in a checkpoint
function State:tensors()
    local tensors = { ["$guard"] = self.step.guard }
    for _, param in ipairs(self.step.plan.params) do
        tensors[param.id] = param.trans
        tensors["$first_moment." .. param.id] = param.first_moment
        tensors["$second_moment." .. param.id] = param.second_moment
        tensors["$block_change." .. param.id] = self.step.bmuf and self.step.bmuf.changes[param]
    end
    return tensors
end

---@return boolean
function State:is_finite()
    for _, tensor in pairs(self:tensors()) do
        local norm = tensor:norm()
        if norm - norm ~= 0 then
            return false
        end
    end
    return true
end

function State:keep()
    for name, tensor in pairs(self:tensors()) do
        if self.kept[name] then
            self.kept[name]:convert(tensor)
        else
            self.kept[name] = tensor:to("cpu")
        end
    end
end

function State:roll_back()
    for name, tensor in pairs(self:tensors()) do
        tensor:convert(self.kept[name])
    end
end

---Within an epoch, it also takes what that would return to.
---@param tensors table<string, nerv.Matrix> is added to
---@param stage nerv.RunStage
function State:save(tensors, stage)
    for name, tensor in pairs(self:tensors()) do
        tensors[name], tensors["$kept." .. name] = tensor, stage.position and self.kept[name]
    end
end

---@param tensors table<string, nerv.Matrix>
function State:restore(tensors)
    for name, tensor in pairs(self:tensors()) do
        check.context("its tensor " .. name, tensor.convert, tensor, tensors[name])
        self.kept[name] = tensors["$kept." .. name]
    end
end

return State
