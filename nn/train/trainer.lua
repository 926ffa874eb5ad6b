---The training loop: passes over the data, the schedule, and what the run directory receives.
local Average = require("nerv.train.average")
local Progress = require("nerv.train.progress")
local Schedule = require("nerv.train.schedule")
local State = require("nerv.train.state")
local Step = require("nerv.step")
local check = require("nerv.check")
local core = require("nerv.core")
local json = require("nerv.json")
local log = require("nerv.log")
local safetensors = require("nerv.safetensors")

local MAX_SKIPPED_IN_A_ROW = 10

---Writes the next batch into the step, and gives its rows, or else its utterances' lengths and their description.
---@alias nerv.Batches fun(): nerv.BatchSize?, nerv.BatchInfo?

---What a config comes to.
---@class nerv.Job
---@field gconf table the settings, as layers and parameters see them
---@field network nerv.DAGLayer ends in the loss
---@field model nerv.Model what is saved
---@field new_step? fun(mode: "train"|"evaluate"): nerv.Step by default of `network`, for `batch_size` frames
---@field open fun(set: string, step: nerv.Step): (nerv.Batches, integer?) the second is their frames
---@field measure? fun(result: nerv.PassResult, set: string) adds to the result of a pass that has ended
---@field memory_advice? fun(): string? what to lower if memory runs out, where that is not batch_size
---@field accepted? fun(run: nerv.Run, epoch: integer)
---@field tune? fun(evaluate: fun(set: string): nerv.PassResult) completes the model, once its weights are final
---@field finish? fun(run: nerv.Run, evaluate: fun(set: string): nerv.PassResult): table<string, number>? test results

---@class nerv.PassResult
---@field loss? number per row that it is taken over, summed over the loss layers
---@field accuracy? number in percent
---@field wer? number likewise
---@field frames integer
---@field seconds number
---@field skipped integer updates

---The statistics of all layers that keep them in NERV's fields.
---@param step nerv.Step
---@return number? loss
---@return number? accuracy that of the first to count it
local function statistics(step)
    local loss, accuracy, seen = nil, nil, {}
    for _, node in ipairs(step.plan.graph.nodes) do
        local layer = node.layer --[[@as any]]
        local frames = not seen[layer] and layer.total_frames
        local total, correct =
            frames and (layer.total_ce or layer.total_mse or layer.total_ctc), frames and layer.total_correct
        loss = total and (loss or 0) + total / frames or loss
        accuracy = accuracy or correct and 100 * correct / frames or nil
        seen[layer] = true
    end
    return loss, accuracy
end

---@param step nerv.Step
---@param title string
---@param batches integer so far
---@param ended? boolean
local function check_divergence(step, title, batches, ended)
    local _, in_a_row = step:skipped()
    if in_a_row >= MAX_SKIPPED_IN_A_ROW or ended and in_a_row * step.accumulates >= batches then
        local format = "%s: the loss has not been finite since batch %d; lower lrate, or check the data for NaN"
        check.fail(format, title, math.max(1, batches - in_a_row * step.accumulates + 1))
    end
end

---@class nerv.Pass
---@field set string
---@field title string
---@field frames? integer expected, for a source that cannot tell
---@field schedule? nerv.Schedule in training, as is ...
---@field epoch? integer

---@param job nerv.Job
---@param step nerv.Step
---@param plan nerv.Pass
---@return nerv.PassResult
local function pass(job, step, plan)
    local started, schedule = core.now(), plan.schedule
    local skipped_before = step:skipped()
    step:init()
    local next_batch, total = job.open(plan.set, step)
    total = total or plan.frames
    local progress, frames, batches = Progress(plan.title, total), 0, 0
    for size, info in next_batch do
        if schedule then
            schedule:next_batch(batches, plan.epoch - 1 + (total and math.min(1, frames / total) or 0))
        end
        step:run(size)
        frames, batches = frames + (info and info.frames or size), batches + 1
        if progress:is_due() then
            progress:show(frames, (statistics(step)))
            check_divergence(step, plan.title, batches)
        end
    end
    log.status(nil)
    check.that(frames > 0, frames, ("the number of frames in the %s set"):format(plan.set), "at least 1")
    if schedule then
        step:apply()
        schedule:end_epoch()
    end
    check_divergence(step, plan.title, batches, true)
    local result = { frames = frames, skipped = step:skipped() - skipped_before }
    result.loss, result.accuracy = statistics(step)
    result.seconds = core.now() - started
    step.plan:restore_layers()
    if job.measure then
        job.measure(result, plan.set)
    end
    return result
end

---@param result nerv.PassResult
---@return string
local function summary(result)
    return (result.loss and ("loss %.4f"):format(result.loss) or "no loss")
        .. (result.accuracy and (", accuracy %.2f%%"):format(result.accuracy) or "")
        .. (result.wer and (", WER %.2f%%"):format(result.wer) or "")
end

---Writes an epoch's line to the log and to the metrics.
---@param run nerv.Run
---@param metrics table<string, any> its number, rate and verdict
---@param trained nerv.PassResult
---@param valid nerv.PassResult
local function report(run, metrics, trained, valid)
    local rate = trained.frames / trained.seconds
    local notes = (trained.skipped > 0 and ("; %d batches skipped"):format(trained.skipped) or "")
        .. (metrics.accepted and "" or "; worse, so undone")
    local format = "epoch %d: lrate %.3g; train %s; valid %s; %.0f frames/s%s"
    log.info(format, metrics.epoch, metrics.lrate, summary(trained), summary(valid), rate, notes)
    metrics.train_loss, metrics.cv_loss = trained.loss or json.null, valid.loss or json.null
    metrics.cv_accuracy, metrics.cv_wer = valid.accuracy or json.null, valid.wer
    metrics.frames_per_second, metrics.skipped_batches = rate, trained.skipped
    run:record(metrics)
end

---@param job nerv.Job
---@param state nerv.TrainingState
---@param progress table
---@param path string
local function save_checkpoint(job, state, progress, path)
    local tensors, metadata = job.model:serialize()
    for name, tensor in pairs(state.kept) do
        tensors[name] = tensor
    end
    metadata.training = json.encode(progress)
    safetensors.save(path, tensors, metadata)
end

---Leaves the network with its final weights.
---@param job nerv.Job
---@param run nerv.Run
---@param training nerv.Step
---@param evaluate fun(set: string): nerv.PassResult
---@return string origin of those weights
local function run_epochs(job, run, training, evaluate)
    local gconf, state, initial = job.gconf, State(training), evaluate("valid")
    local schedule, average = Schedule(gconf, initial), Average(training.plan.params)
    log.info("before training: valid %s", summary(initial))
    state:keep()

    local frames, kept_epoch = nil, 0
    for epoch = 1, gconf.epochs do
        local plan = { set = "train", title = "epoch " .. epoch, frames = frames, schedule = schedule, epoch = epoch }
        local trained = pass(job, training, plan)
        local finite, valid = state:is_finite(), evaluate("valid")
        local accepted, goes_on = schedule:judge(epoch, finite and valid or nil)
        report(run, { epoch = epoch, lrate = schedule.last_rate, accepted = accepted }, trained, valid)
        frames = trained.frames
        if accepted then
            kept_epoch = epoch
            state:keep()
            save_checkpoint(job, state, schedule:describe(epoch), run:path("checkpoint.safetensors"))
            if job.accepted then
                job.accepted(run, epoch)
            end
        else
            state:roll_back()
        end
        if gconf.average > 1 and epoch > gconf.epochs - gconf.average then
            average:add()
        end
        if not goes_on then
            break
        end
    end

    if kept_epoch == 0 then
        check.fail("no epoch improved on the initial weights, so there is no model to save; try a lower lrate")
    elseif average.count < 2 then
        return "epoch " .. kept_epoch
    end
    average:apply()
    local origin = ("the mean of epochs %d to %d"):format(kept_epoch - average.count + 1, kept_epoch)
    log.info("%s: valid %s", origin, summary(evaluate("valid")))
    return origin
end

---@param job nerv.Job
---@param run nerv.Run
---@return table<string, number>? results on the test set
return function(job, run)
    local function new_step(mode)
        return job.new_step and job.new_step(mode) or Step(job.network, mode, job.gconf.batch_size)
    end
    local training, validation, frames = new_step("train"), new_step("evaluate"), {}
    local function evaluate(set)
        local title = set == "valid" and "validating" or "testing"
        local result = pass(job, validation, { set = set, title = title, frames = frames[set] })
        frames[set] = result.frames
        return result
    end

    local origin = run_epochs(job, run, training, evaluate)
    if job.tune then
        job.tune(evaluate)
    end
    job.model:save(run:path("final.safetensors"))
    log.info("saved %s as %s", origin, run:path("final.safetensors"))
    local results = job.finish and job.finish(run, evaluate)
    if results then
        run:record(results)
    end
    return results
end
