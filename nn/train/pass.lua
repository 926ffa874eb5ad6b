---One pass over a set, in training or in evaluation.
local Progress = require("nerv.train.progress")
local check = require("nerv.check")
local core = require("nerv.core")
local divergence = require("nerv.train.divergence")
local log = require("nerv.log")
local memory = require("nerv.train.memory")
local parallel = require("nerv.parallel")
local random = require("nerv.random")
local ranks = require("nerv.train.ranks")

---How far a pass has come.
---@class nerv.Position
---@field batches integer
---@field frames integer
---@field seconds number
---@field skipped_before? integer updates, when it began

---@class nerv.Pass
---@field set string
---@field title string
---@field frames? integer expected, for a source that cannot tell
---@field pauser? nerv.Trainer its `pause` is called between updates, also if the data has failed
---@field reviewed? boolean the job's review sees each batch
---@field schedule? nerv.Schedule in training, as are the rest
---@field epoch? integer
---@field key? integer all its random numbers derive from this and the number of the batch
---@field position? nerv.Position where it starts; this is kept up to date
---@field resume? fun() puts the layers back as they were there
---@field explain? fun(when: string): string? a message, if the weights are not finite
---@field hooks? nerv.Hooks

---@class nerv.LossResult
---@field loss? number per row that it is taken over, summed over its layers
---@field accuracy? number in percent

---@class nerv.PassResult: nerv.LossResult those of the main loss
---@field others? table<string, nerv.LossResult>
---@field wer? number in percent
---@field frames integer
---@field seconds number
---@field skipped integer updates

---The statistics of the job's losses, or else of all layers that keep them in NERV's fields.
---@param job nerv.Job
---@param step nerv.Step
---@param set string
---@return nerv.LossResult
---@return table<string, nerv.LossResult>? others
local function statistics(job, step, set)
    if job.objective then
        return job.objective:statistics(set)
    end
    local loss, accuracy, seen = nil, nil, {}
    for _, node in ipairs(step.plan.graph.nodes) do
        local layer = node.layer --[[@as any]]
        local frames = not seen[layer] and layer.total_frames
        local total = frames and (layer.total_ce or layer.total_mse or layer.total_ctc or layer.total_loss)
        local correct = frames and layer.total_correct
        loss = total and (loss or 0) + total / frames or loss
        accuracy = accuracy or correct and 100 * correct / frames or nil
        seen[layer] = true
    end
    return { loss = loss, accuracy = accuracy }
end

---@param size? nerv.BatchSize
---@param info? nerv.BatchInfo
---@return integer frames of a batch, on all ranks together
local function frames_of(size, info)
    return info and info.all_frames or size or 0 --[[@as integer]]
end

---Opens the set at a position.
---@param job nerv.Job
---@param step nerv.Step
---@param plan nerv.Pass
---@param at nerv.Position
---@return fun(number: integer): nerv.BatchSize?, nerv.BatchInfo?
---@return integer? frames in the set
local function open(job, step, plan, at)
    local function branch(number)
        if plan.key then
            random.branch(plan.key, number)
        end
    end
    branch(0)
    local next_batch, total = job.open(plan.set, step, plan.key, job.seeks and at.batches or 0)
    local function fetch(number)
        branch(number)
        return next_batch()
    end
    if not job.seeks then
        local frames = 0
        for number = 1, at.batches do
            frames = frames + frames_of(fetch(number))
        end
        if frames ~= at.frames then
            local format = "%s: the data has changed: the first %d batches had %d frames, and now have %d"
            check.fail(format, plan.title, at.batches, at.frames, frames)
        end
    end
    return fetch, total
end

---@param job nerv.Job
---@param step nerv.Step
---@param plan nerv.Pass
---@return nerv.PassResult
return function(job, step, plan)
    local at = plan.position or { batches = 0, frames = 0, seconds = 0 }
    at.skipped_before = at.skipped_before or step:skipped()
    local started, schedule, hooks, recent = core.now() - at.seconds, plan.schedule, plan.hooks, {}
    local function pause(failed)
        if plan.pauser and step:is_flushed() then
            at.seconds = core.now() - started
            plan.pauser:pause(failed)
        end
    end

    step:init()
    local fetch, total = memory.advising(job.buffer_advice, open, job, step, plan, at)
    total = total or plan.frames
    if plan.resume then
        plan.resume()
    end
    local review = plan.reviewed and job.review
    if review then
        review:begin(total or 0)
    end
    local progress = Progress(plan.title, total, at.frames)
    while true do
        local fetched, size, info = pcall(fetch, at.batches + 1)
        if not fetched then
            if not memory.is_lack(size) then
                pause(true)
            end
            memory.rethrow(size, job.buffer_advice)
        elseif not size then
            break
        elseif schedule then
            schedule:next_batch(at.batches, plan.epoch - 1 + (total and math.min(1, at.frames / total) or 0))
        end
        if hooks and at.batches % step.accumulates == 0 then
            hooks:before_step(plan.epoch, assert(schedule))
        end
        if plan.key and parallel.rank > 0 then -- ranks draw the same batch, but their layers other noise
            random.branch(random.key(), parallel.rank)
        end
        step:run(size)
        if job.score and not step.training then
            job.score(plan.set, step, assert(info))
        end
        if review then
            review:see(step, size, assert(info))
        end
        at.frames, at.batches = at.frames + frames_of(size, info), at.batches + 1
        recent[at.batches] = info and info.numbers
        if hooks and at.batches % step.accumulates == 0 then
            hooks:call("after_step", plan.epoch, assert(schedule))
        end
        if progress:is_due() then
            progress:show(at.frames, statistics(job, step, plan.set).loss)
            divergence.check(job, step, plan, at.batches, recent)
        end
        pause()
    end
    log.status(nil)
    check.that(at.frames > 0, at.frames, ("the number of frames in the %s set"):format(plan.set), "at least 1")
    if schedule then
        step:flush()
        if hooks and at.batches % step.accumulates > 0 then
            hooks:call("after_step", plan.epoch, schedule)
        end
        schedule:end_epoch()
    end
    divergence.check(job, step, plan, at.batches, recent, true)
    local result = { frames = at.frames, skipped = step:skipped() - at.skipped_before }
    ranks.sum_totals(step)
    local main, others = statistics(job, step, plan.set)
    result.loss, result.accuracy, result.others = main.loss, main.accuracy, others
    result.seconds = core.now() - started
    step.plan:restore_layers()
    if job.measure then
        job.measure(result, plan.set)
    end
    return (ranks.broadcast(0, result)) -- all have to judge an epoch alike, whatever a config measures
end
