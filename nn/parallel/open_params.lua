---The parameters of a step that users' code trains. What it will do to them is not known in advance, and may differ
---between ranks, so the ranks compare notes at the end of each update.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local guards = require("nerv.guard")
local log = require("nerv.log")
local optimizer = require("nerv.optimizer")
local parallel = require("nerv.parallel")

---@class nerv.OpenParams
---@field list nerv.MatrixParam[]
---@field versions? number[] of their weights, when the update began
---@field set_aside table<nerv.MatrixParam, {[1]: function?}> the `update` that each had as a field of its own
---@field warned? boolean
---@overload fun(list: nerv.MatrixParam[]): nerv.OpenParams
local OpenParams = class("nerv.parallel.OpenParams")

---@param list nerv.MatrixParam[]
function OpenParams:__init(list)
    self.list = list
end

---Calls `action` with the parameters' own `update` methods set aside, so that their gradients are only gathered.
---@param action fun()
function OpenParams:gather_during(action)
    local standard, own, versions = class.get("nerv.MatrixParam").update, {}, {}
    for i, param in ipairs(self.list) do
        versions[i] = core.version_of(param.trans)
        if not param:updates_as_standard() then
            own[param], param.update = { rawget(param, "update") }, standard
        end
    end
    self.versions, self.set_aside = self.versions or versions, own
    local ok, message = pcall(action)
    self:restore()
    if not ok then
        error(message, 0)
    end
end

function OpenParams:restore()
    for param, method in pairs(self.set_aside) do
        param.update = method[1]
    end
    self.set_aside = {}
end

---Weights that a layer has written itself can only be averaged.
---@param params nerv.MatrixParam[]
---@param share number this rank's of the rows
function OpenParams:average(params, share)
    local weights = {}
    for i, param in ipairs(params) do
        weights[i] = param.trans
        if not (param.statistic or self.warned or parallel.rank > 0) then
            local format = 'parameter "%s" is changed by its layer, so it is averaged over the ranks; %s'
            log.warning(format, param.id, "param:update(gradient) would give the result of a single process")
            self.warned = true
        end
    end
    parallel.mix(weights, share)
end

---Ends an update, once the gradients have been summed.
---@param gathered table the parameters that have gradients on this rank
---@param share number
function OpenParams:finish(gathered, share)
    local notes, written = {}, {}
    for i, param in ipairs(self.list) do
        notes[2 * i - 1] = gathered[param] and 1 or 0
        notes[2 * i] = core.version_of(param.trans) ~= self.versions[i] and 1 or 0
    end
    notes, self.versions = parallel.max(notes), nil
    self:restore()
    for i, param in ipairs(self.list) do
        written[#written + 1] = notes[2 * i] > 0 and param or nil
    end
    self:average(written, share)
    for i, param in ipairs(self.list) do
        if notes[2 * i - 1] > 0 and param:updates_as_standard() then
            optimizer.gathered(param)
        elseif notes[2 * i - 1] > 0 then
            local sum = optimizer.scope.gradient_of(param)
            local gradient = sum:clone()
            sum:fill(0) -- the method may hand a gradient of its own to ours
            if guards.tripped(optimizer.scope.guard):get_elem(0) == 0 then
                check.context(('parameter "%s"'):format(param.id), param.update, param, gradient)
            end
        end
    end
end

return OpenParams
