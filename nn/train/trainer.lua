---The training loop: epochs, their verdicts, and the checkpoints from which it goes on as if it had never stopped.
local Average = require("nerv.train.average")
local Hooks = require("nerv.train.hooks")
local Schedule = require("nerv.train.schedule")
local State = require("nerv.train.state")
local Step = require("nerv.step")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local divergence = require("nerv.train.divergence")
local layer_state = require("nerv.train.layer_state")
local log = require("nerv.log")
local memory = require("nerv.train.memory")
local metrics = require("nerv.train.metrics")
local parallel = require("nerv.parallel")
local pass = require("nerv.train.pass")
local random = require("nerv.random")
local ranks = require("nerv.train.ranks")
local stop = require("nerv.train.stop")

---How far a run has come.
---@class nerv.RunStage
---@field initial nerv.PassResult of validation before training
---@field epoch integer the last that has been judged, or 0
---@field kept_epoch integer
---@field best? {epoch: integer, cost: number}
---@field frames? integer in an epoch
---@field ended? boolean by the schedule
---@field gconf table<string, number|boolean> what had changed there when the last pass ended
---@field position? nerv.Position in the next epoch ...
---@field trained? nerv.PassResult ... which lacks only its validation

---Something that changes in training, and so goes into checkpoints. `save` adds to the tensors, and gives all else.
---@class nerv.Part
---@field save fun(self: any, tensors: table<string, nerv.Matrix>, stage: nerv.RunStage): table?
---@field restore fun(self: any, tensors: table<string, nerv.Matrix>, saved: any, stage: nerv.RunStage)

---@class nerv.Trainer
---@field job nerv.Job
---@field run nerv.Run
---@field checkpoints nerv.Checkpoints
---@field report nerv.Report
---@field identity table what checkpoints say of the settings and the job
---@field training nerv.Step
---@field validation nerv.Step
---@field key_of_epoch fun(epoch: integer): integer
---@field first_gconf table<string, number|boolean>
---@field set_frames table<string, integer>
---@field stage nerv.RunStage
---@field state nerv.TrainingState
---@field schedule nerv.Schedule
---@field average nerv.Average
---@field parts table<string, nerv.Part>
---@field hooks? nerv.Hooks
---@field resume_layers? fun() until the pass that was stopped has been opened again
---@overload fun(job: nerv.Job, claim: nerv.Claim, report: nerv.Report): nerv.Trainer
local Trainer = class("nerv.train.Trainer")

---A NERV config's functions may change any of these.
---@param gconf table
---@param unless table<string, number|boolean> they are as here
---@return table<string, number|boolean>
local function scalars_of(gconf, unless)
    local scalars = {}
    for key, value in pairs(gconf) do
        if type(key) == "string" and (type(value) == "number" or type(value) == "boolean") and value ~= unless[key] then
            scalars[key] = value
        end
    end
    return scalars
end

---@param job nerv.Job
---@param claim nerv.Claim
---@param report nerv.Report
function Trainer:__init(job, claim, report)
    local function new_step(mode)
        return job.new_step and job.new_step(mode) or Step(job.network, mode, job.gconf.batch_size)
    end
    self.job, self.report, self.identity = job, report, claim.request.identity
    self.run, self.checkpoints = claim.run, claim.checkpoints
    self.training, self.validation, self.set_frames = new_step("train"), new_step("evaluate"), {}
    self.state = memory.advising(memory.SMALLER_NETWORK, State --[[@as function]], self.training)
    self.key_of_epoch, self.first_gconf = random.upcoming(), scalars_of(job.gconf, {})
    self.hooks = job.hooks and Hooks(job)
end

---@param set string
---@param plan? {pauser?: nerv.Trainer, reviewed?: boolean}
---@return nerv.PassResult
function Trainer:evaluate(set, plan)
    plan = plan or {} ---@cast plan nerv.Pass
    plan.set, plan.title, plan.frames = set, set == "valid" and "validating" or "testing", self.set_frames[set]
    local result = pass(self.job, self.validation, plan)
    self.set_frames[set] = result.frames
    return result
end

-- ---- Checkpoints ----

---@param stage nerv.RunStage
function Trainer:enter(stage)
    self.stage, self.schedule = stage, Schedule(self.job.gconf, stage.initial)
    self.average = Average(self.training.plan.params)
    self.parts = { state = self.state, schedule = self.schedule, average = self.average, run = self.run }
    self.parts.hooks, self.parts.report = self.hooks, self.report
    self.report.stage, self.report.schedule = stage, self.schedule
    for name, part in pairs(self.job.parts or {}) do
        self.parts[name] = part
    end
end

function Trainer:begin()
    self.run:write_metrics()
    self:enter({ initial = self:evaluate("valid"), epoch = 0, kept_epoch = 0, gconf = {} })
    log.info("before training: valid %s", metrics.summary(self.stage.initial))
    self:keep()
end

---Notes the state to which a worse epoch would return.
function Trainer:keep()
    if self.schedule.newbob then
        memory.advising(memory.SMALLER_NETWORK, self.state.keep, self.state)
    end
end

---What to say when the weights are not finite.
---@param when string
---@return string
function Trainer:explain_overflow(when)
    local message = when .. ": the weights are no longer finite; lower lrate"
    if self.training:checks_gradients() then
        return message
    end
    self.checkpoints:wait()
    local path = self.checkpoints:last()
    local format = "%s, or add check_gradients=true to %s and skip any gradient that is not finite"
    return format:format(message, path and "go on from " .. path or "start again")
end

---Fails if a weight is not finite, unless newbob can still undo that.
---@return boolean finite
function Trainer:check_weights()
    local finite = self.state:is_finite()
    if not (finite or self.schedule.newbob) then
        divergence.fail("%s", self:explain_overflow("epoch " .. self.stage.epoch + 1))
    end
    return finite
end

---@param checkpoint nerv.Checkpoint
function Trainer:restore(checkpoint)
    local tensors, saved = checkpoint.tensors, checkpoint.training
    ranks.select(tensors)
    self:enter(saved.stage)
    for key, value in pairs(self.stage.gconf) do
        self.job.gconf[key] = value
    end
    for _, name in ipairs(check.sorted_keys(self.parts)) do
        self.parts[name]:restore(tensors, saved.parts[name], self.stage)
    end
    local function restore_layers()
        layer_state.restore(self.training, tensors, (saved.other_layers or {})[parallel.rank] or saved.layers)
        self.resume_layers = nil
    end
    restore_layers()
    self.resume_layers = self.stage.position and not self.stage.trained and restore_layers or nil
    if not self.stage.position then
        self:keep()
    end
end

---Starts on a checkpoint, unless a weight is not finite. No update may be in progress.
function Trainer:save()
    local stage, tensors, parts = self.stage, {}, {}
    if not self:check_weights() then
        return self.checkpoints:postpone()
    end
    for _, name in ipairs(check.sorted_keys(self.parts)) do
        parts[name] = self.parts[name]:save(tensors, stage)
    end
    local saved = { epoch = stage.epoch, lrate = self.job.gconf.lrate, stage = stage, parts = parts }
    local own = {}
    saved.identity, saved.layers = self.identity, layer_state.save(self.training, own)
    saved.other_layers = ranks.collect(tensors, own, saved.layers)
    local place = stage.position and { epoch = stage.epoch + 1, batches = stage.position.batches }
        or {
            epoch = stage.epoch,
            kept = stage.kept_epoch == stage.epoch,
            best = stage.best and stage.best.epoch == stage.epoch,
        }
    local checkpoints = self.checkpoints
    memory.advising(memory.SMALLER_NETWORK, checkpoints.save, checkpoints, place, self.job.model, tensors, saved)
end

---Is called between updates, and between the batches of an epoch's validation. It alone decides when to save and stop.
---@param failed? boolean the data has, so the run is about to end
function Trainer:pause(failed)
    if failed and parallel.size > 1 then -- the other ranks are in the next step already
        return self.checkpoints:wait()
    end
    local stage = self.stage
    local signal, due = stop.agree(self.run.writes and self.checkpoints:is_due() and not stage.trained)
    if (signal or failed or due) and stage.position.batches > 0 then
        self:save()
        self.report:refresh()
    end
    if signal or failed then
        self.checkpoints:wait()
    end
    if signal then
        stop.raise(signal, self.checkpoints:last())
    end
end

---Saves an epoch that has been judged. A run that resumes there does so again, in case it had been cut short.
function Trainer:save_epoch()
    local stage = self.stage
    self:save()
    if self.job.accepted and self.run.writes and stage.kept_epoch == stage.epoch then
        self.checkpoints:wait() -- a model without a checkpoint beside it would be taken for another run's
        self.job.accepted(self.run, stage.epoch)
    end
end

-- ---- Epochs ----

---@param epoch integer
---@return nerv.PassResult
function Trainer:train_epoch(epoch)
    local stage = self.stage
    local plan = { set = "train", title = "epoch " .. epoch, frames = stage.frames, schedule = self.schedule }
    stage.position = stage.position or { batches = 0, frames = 0, seconds = 0 }
    plan.epoch, plan.key, plan.resume = epoch, self.key_of_epoch(epoch), self.resume_layers
    function plan.explain(when)
        return not self.state:is_finite() and self:explain_overflow(when) or nil
    end
    plan.position, plan.pauser, plan.hooks = stage.position, self, self.hooks
    local trained = pass(self.job, self.training, plan)
    stage.gconf = scalars_of(self.job.gconf, self.first_gconf)
    return trained
end

---@param epoch integer
---@param valid nerv.PassResult
function Trainer:accept(epoch, valid)
    local stage, cost = self.stage, valid.wer or valid.loss or -(valid.accuracy or 0)
    stage.kept_epoch = epoch
    if self.schedule.newbob or not stage.best or cost <= stage.best.cost then
        stage.best = { epoch = epoch, cost = cost }
    end
    self:keep()
    self.report:review("epoch " .. epoch)
end

function Trainer:next_epoch()
    local stage, gconf, epoch = self.stage, self.job.gconf, self.stage.epoch + 1
    local trained = stage.trained or self:train_epoch(epoch)
    stage.trained = trained
    random.branch(self.key_of_epoch(epoch), -1)
    local valid = self:evaluate("valid", { pauser = self, reviewed = true })
    local finite = self:check_weights()
    if not finite then
        log.warning("epoch %d has left weights that are not finite; check_gradients=true may prevent that", epoch)
    end
    local accepted, goes_on = self.schedule:judge(epoch, finite and valid or nil)
    local line = { epoch = epoch, lrate = self.schedule.last_rate, accepted = accepted }
    metrics.log_epoch(line, trained, valid)
    metrics.complete(line, trained, valid)
    if not accepted then
        self.state:roll_back()
    end
    if self.hooks and self.hooks:after_epoch(line, self.schedule) then
        goes_on = false
    end
    self.run:record(line)
    if accepted then
        self:accept(epoch, valid)
    end
    if gconf.average > 1 and epoch > gconf.epochs - gconf.average then
        memory.advising(memory.SMALLER_NETWORK, self.average.add, self.average)
    end
    stage.epoch, stage.frames, stage.ended = epoch, trained.frames, not goes_on or epoch == gconf.epochs
    stage.position, stage.trained, stage.gconf = nil, nil, scalars_of(gconf, self.first_gconf)
    self.report:refresh()
    self:save_epoch()
end

---Leaves the network with its final weights.
---@return string origin of those
function Trainer:choose_weights()
    local kept_epoch, count = self.stage.kept_epoch, self.average.count
    if kept_epoch == 0 then
        divergence.fail("no epoch improved on the initial weights, so there is no model to save; try a lower lrate")
    elseif count < 2 then
        return "epoch " .. kept_epoch
    end
    self.average:apply()
    local origin = ("the mean of epochs %d to %d"):format(kept_epoch - count + 1, kept_epoch)
    local valid = self:evaluate("valid", { reviewed = true })
    log.info("%s: valid %s", origin, metrics.summary(valid))
    self.report:review(origin, valid)
    return origin
end

---Completes, saves and tests the model.
---@param origin string of its weights
---@return table<string, number>? results on the test set
function Trainer:finish(origin)
    local job, run = self.job, self.run
    local function evaluate(set)
        return self:evaluate(set)
    end
    if job.tune then
        job.tune(evaluate)
    end
    job.model:save(run:path("final.safetensors"))
    log.info("saved %s as %s", origin, run:path("final.safetensors"))
    local results = job.finish and job.finish(run, evaluate)
    if results then
        run:record(results)
    end
    self.report:finish(results)
    self.checkpoints:finish(results)
    return results
end

---Trains to the end, from the start or from where `restore` has put it.
---@return table<string, number>? results on the test set
function Trainer:train()
    if not self.stage then
        self:begin()
    elseif not self.stage.position then
        self:save_epoch()
    end
    core.catch_signals(true)
    self.report:refresh()
    while not self.stage.ended do
        self:next_epoch()
    end
    self.checkpoints:wait()
    local signal = stop.agree()
    core.catch_signals(false) -- all that is left follows from the last checkpoint
    if signal then
        stop.raise(signal, self.checkpoints:last())
    end
    random.branch(self.key_of_epoch(self.stage.epoch + 1), -1)
    local origin = self:choose_weights()
    local results = parallel.alone(function()
        return self:finish(origin)
    end)
    return (ranks.broadcast(0, results))
end

return Trainer
