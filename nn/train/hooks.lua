---The config's `hooks`: functions that are called around each update and after each epoch.
local check = require("nerv.check")
local class = require("nerv.class")
local config = require("nerv.train.config")
local json = require("nerv.json")
local parallel = require("nerv.parallel")

---What each hook is given. It may change the last five.
---@class nerv.HookView
---@field model nerv.Model
---@field network nerv.DAGLayer
---@field epoch? integer
---@field step? integer updates in all epochs, with the present one
---@field lrate? number
---@field loss_weights table<string, number>
---@field state table goes into checkpoints
---@field metrics? table<string, any> after an epoch, as is ...
---@field stop? boolean

---@class nerv.Hooks: nerv.Part
---@field given table<string, fun(run: nerv.HookView)>
---@field job nerv.Job
---@field view nerv.HookView
---@overload fun(job: nerv.Job): nerv.Hooks
local Hooks = class("nerv.train.Hooks")

local FIELDS = {}
for name in ("model network epoch step lrate loss_weights state metrics stop"):gmatch("%S+") do
    FIELDS[name] = true
end

---@param given any
function Hooks.validate(given)
    check.known_keys(given, { before_step = true, after_step = true, after_epoch = true }, "hooks")
    for name, hook in pairs(given) do
        check.that(type(hook) == "function", hook, "hooks." .. name, "a function")
    end
end

---@param job nerv.Job
function Hooks:__init(job)
    local weights = config.merge({}, job.gconf.loss_weights, "loss_weights")
    self.given, self.job = job.hooks, job
    self.view = { model = job.model, network = job.network, loss_weights = weights, state = {} }
end

function Hooks:apply_weights()
    local objective, weights = self.job.objective, self.view.loss_weights
    check.known_keys(weights, self.job.gconf.loss_weights or {}, "loss_weights")
    if objective then
        objective.losses:set_weights(weights)
    end
end

---@param name string
---@param epoch integer
---@param schedule nerv.Schedule
function Hooks:call(name, epoch, schedule)
    local view, gconf, hook = self.view, self.job.gconf, self.given[name]
    if hook then
        view.epoch, view.step, view.lrate = epoch, schedule.updates, gconf.lrate
        check.context("hooks." .. name, function()
            hook(view)
            check.known_keys(view, FIELDS, "run")
            gconf.lrate = check.within(view.lrate, "lrate", 0, 1e30)
            self:apply_weights()
        end)
    end
end

---@param epoch integer
---@param schedule nerv.Schedule
function Hooks:before_step(epoch, schedule)
    self:call("before_step", epoch, schedule)
    schedule.last_rate = self.job.gconf.lrate
end

---@param metrics table<string, any> may gain keys
---@param schedule nerv.Schedule
---@return boolean stop whether the hook has asked for that on any rank
function Hooks:after_epoch(metrics, schedule)
    self.view.metrics = metrics
    self:call("after_epoch", metrics.epoch, schedule)
    self.view.metrics = nil
    check.context("hooks.after_epoch: run.metrics", json.encode, metrics)
    return parallel.max({ self.view.stop and 1 or 0 })[1] > 0
end

---@param tensors table<string, nerv.Matrix> is added to
---@return table
function Hooks:save(tensors)
    local saved = { values = {}, places = {}, loss_weights = self.view.loss_weights, stop = self.view.stop }
    for key, value in pairs(self.view.state) do
        check.that(type(key) == "string", key, "hooks: a key of the state", "a string")
        if class.is_type(value, "nerv.Matrix") then
            tensors["$hooks." .. key], saved.places[key] = value, value.place
        else
            check.context("hooks: run.state." .. key, json.encode, value)
            saved.values[key] = value
        end
    end
    return saved
end

---@param tensors table<string, nerv.Matrix>
---@param saved? table absent if the run had no hooks
function Hooks:restore(tensors, saved)
    if saved then
        self.view.state, self.view.loss_weights, self.view.stop = saved.values, saved.loss_weights, saved.stop
        for key, place in pairs(saved.places) do
            self.view.state[key] = tensors["$hooks." .. key]:to(place == "host" and "cpu" or "cuda")
        end
        self:apply_weights()
    end
end

return Hooks
