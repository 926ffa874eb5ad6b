---The training loop: passes over the data, the schedule, and what the run directory receives.
local Newbob = require("nerv.train.newbob")
local Progress = require("nerv.train.progress")
local State = require("nerv.train.state")
local Step = require("nerv.step")
local check = require("nerv.check")
local core = require("nerv.core")
local json = require("nerv.json")
local log = require("nerv.log")
local safetensors = require("nerv.safetensors")

local MAX_SKIPPED_IN_A_ROW = 10

---@alias nerv.Batches fun(): integer? writes the next batch into the step, and gives its rows

---What a config comes to.
---@class nerv.Job
---@field gconf table the settings, as layers and parameters see them
---@field network nerv.DAGLayer ends in the loss
---@field model nerv.Model what is saved
---@field open fun(set: string, step: nerv.Step): (nerv.Batches, integer?) the second is their frames
---@field accuracy? fun(): number in percent, after a pass; by default that of the losses
---@field accepted? fun(run: nerv.Run, epoch: integer)
---@field finish? fun(run: nerv.Run, evaluate: fun(set: string): nerv.PassResult): table<string, number>? test results

---@class nerv.PassResult
---@field loss? number per frame, summed over the loss layers
---@field accuracy? number
---@field frames integer
---@field seconds number
---@field skipped integer batches

---The statistics of all layers that keep them in NERV's fields.
---@param step nerv.Step
---@return number? loss
---@return number? accuracy that of the first to count it
local function statistics(step)
    local loss, accuracy, seen = nil, nil, {}
    for _, node in ipairs(step.plan.graph.nodes) do
        local layer = node.layer --[[@as any]]
        local frames = not seen[layer] and layer.total_frames
        local total, correct = frames and (layer.total_ce or layer.total_mse), frames and layer.total_correct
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
    if in_a_row >= MAX_SKIPPED_IN_A_ROW or ended and in_a_row >= batches then
        local format = "%s: the loss has not been finite since batch %d; lower lrate, or check the data for NaN"
        check.fail(format, title, math.max(1, batches - in_a_row + 1))
    end
end

---@param job nerv.Job
---@param step nerv.Step
---@param title string
---@param expected_frames? integer for a source that cannot tell
---@param other_set? string in place of "train" or "valid"
---@return nerv.PassResult
local function pass(job, step, title, expected_frames, other_set)
    local set, started = other_set or step.training and "train" or "valid", core.now()
    local skipped_before = step.training and step:skipped()
    step:init()
    local next_batch, total = job.open(set, step)
    local progress, frames, batches = Progress(title, total or expected_frames), 0, 0
    for rows in next_batch do
        step:run(rows)
        frames, batches = frames + rows, batches + 1
        if progress:is_due() then
            progress:show(frames, (statistics(step)))
            if step.training then
                check_divergence(step, title, batches)
            end
        end
    end
    log.status(nil)
    check.that(frames > 0, frames, ("the number of frames in the %s set"):format(set), "at least 1")
    if step.training then
        check_divergence(step, title, batches, true)
    end
    local loss, accuracy = statistics(step)
    local seconds = core.now() - started
    step.plan:restore_layers()
    local skipped = skipped_before and step:skipped() - skipped_before or 0
    accuracy = job.accuracy and job.accuracy() or accuracy
    return { loss = loss, accuracy = accuracy, frames = frames, seconds = seconds, skipped = skipped }
end

---@param result nerv.PassResult
---@return string
local function summary(result)
    local loss = result.loss and ("loss %.4f"):format(result.loss) or "no loss"
    return loss .. (result.accuracy and (", accuracy %.2f%%"):format(result.accuracy) or "")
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

---@param job nerv.Job
---@param run nerv.Run
---@return table<string, number>? results on the test set
return function(job, run)
    local gconf = job.gconf
    local training, validation =
        Step(job.network, "train", gconf.batch_size), Step(job.network, "evaluate", gconf.batch_size)
    local state, initial = State(training), pass(job, validation, "validating")
    local schedule = gconf.newbob and Newbob(gconf.newbob, initial)
    log.info("before training: valid %s", summary(initial))
    state:keep()

    local trained, kept_epoch = nil, 0
    for epoch = 1, gconf.epochs do
        trained = pass(job, training, "epoch " .. epoch, trained and trained.frames)
        local finite, valid = state:is_finite(), pass(job, validation, "validating", initial.frames)
        local accepted, factor = finite, 1 ---@type boolean, number?
        if schedule then
            accepted, factor = schedule:judge(epoch, finite and valid or nil)
        elseif not finite then
            check.fail("epoch %d has left weights that are not finite; lower lrate", epoch)
        end

        local rate = trained.frames / trained.seconds
        local notes = (trained.skipped > 0 and ("; %d batches skipped"):format(trained.skipped) or "")
            .. (accepted and "" or "; worse, so undone")
        local format = "epoch %d: lrate %.3g; train %s; valid %s; %.0f frames/s%s"
        log.info(format, epoch, gconf.lrate, summary(trained), summary(valid), rate, notes)
        run:record({
            epoch = epoch,
            lrate = gconf.lrate,
            train_loss = trained.loss or json.null,
            cv_loss = valid.loss or json.null,
            cv_accuracy = valid.accuracy or json.null,
            frames_per_second = rate,
            accepted = accepted,
            skipped_batches = trained.skipped,
        })

        gconf.lrate = gconf.lrate * (factor or 1)
        if accepted then
            kept_epoch = epoch
            state:keep()
            local progress = { epoch = epoch, lrate = gconf.lrate }
            if schedule then
                progress.best, progress.shrinking = schedule.best, schedule.shrinking
            end
            save_checkpoint(job, state, progress, run:path("checkpoint.safetensors"))
            if job.accepted then
                job.accepted(run, epoch)
            end
        else
            state:roll_back()
        end
        if not factor then
            break
        end
    end

    if kept_epoch == 0 then
        check.fail("no epoch improved on the initial weights, so there is no model to save; try a lower lrate")
    end
    job.model:save(run:path("final.safetensors"))
    log.info("saved epoch %d as %s", kept_epoch, run:path("final.safetensors"))
    local function evaluate(set)
        return pass(job, validation, "testing", nil, set)
    end
    local results = job.finish and job.finish(run, evaluate)
    if results then
        run:record(results)
    end
    return results
end
