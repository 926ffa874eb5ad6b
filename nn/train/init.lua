---Trains what a config file describes, be it one of ours or one of NERV's, or goes on with that.
local Claim = require("nerv.train.claim")
local Report = require("nerv.report")
local Trainer = require("nerv.train.trainer")
local check = require("nerv.check")
local config = require("nerv.train.config")
local core = require("nerv.core")
local identity = require("nerv.train.identity")
local json = require("nerv.json")
local log = require("nerv.log")
local memory = require("nerv.train.memory")
local parallel = require("nerv.parallel")
local random = require("nerv.random")
local ranks = require("nerv.train.ranks")
local transfer = require("nerv.train.transfer")

---A job logs its other results itself.
local RESULT_FORMATS =
    { test_accuracy = "test accuracy: %.2f%%", test_wer = "test wer: %.2f%%", test_loss = "test loss: %.4f" }

---@param kind nerv.ConfigKind
---@param settings table
---@param checkpoint? nerv.Checkpoint
---@return nerv.Job
local function make_job(kind, settings, checkpoint)
    random.seed(settings.seed)
    local device = core.device_info("compute")
    local threads = device.is_gpu and "" or (", %d threads"):format(device.threads)
    log.info("nerv %s on %s (%s%s), %s", core.version, device.name, device.hardware, threads, device.libraries)
    if parallel.started then
        log.info("%d rank%s, joined by %s", parallel.size, parallel.size > 1 and "s" or "", parallel.link)
    end
    local job = kind.job(settings, checkpoint)
    if settings.init ~= "" and not checkpoint then -- that model may have changed or gone since
        random.aside(transfer.initialize, job, settings.init)
    end
    if #settings.freeze > 0 then
        transfer.freeze(job.network, settings.freeze)
    end
    return job
end

---@param job nerv.Job
---@param claim nerv.Claim
---@param report nerv.Report
---@return table<string, number>? results
local function start_or_resume(job, claim, report)
    local frontend, newest = job.model.frontend, claim.newest
    claim.checkpoints:start()
    if newest and frontend then
        check.context(newest.path, frontend.restore, frontend, newest.tensors)
    end
    local trainer = Trainer(job, claim, report)
    if newest then
        check.context(newest.path, trainer.restore, trainer, newest)
        log.info("going on from %s", newest.path)
        claim.newest = nil -- its tensors are as large as the network
    end
    return trainer:train()
end

---@param job nerv.Job
---@param claim nerv.Claim
---@param record table what settings.json receives
---@param early string[] the log so far
---@return table<string, number>? results
local function train(job, claim, record, early)
    local run, checkpoints = claim.run, claim.checkpoints
    if not parallel.agree(json.encode(claim.request.identity.job)) then
        check.fail("the ranks have different networks or data; they need the same config and files")
    end
    local results = ranks.broadcast(0, run.writes and claim.newest and checkpoints:results())
    if results then
        log.info("%s has finished already; its model is %s", run.directory, run:path("final.safetensors"))
        return next(results) and results or nil
    end
    run:start(record, early)
    local report = Report(job, run, record, claim.request.chosen)
    local ok, outcome = pcall(memory.advising, function()
        return job.memory_advice and job.memory_advice() or memory.lower(job.gconf, "batch_size")
    end, start_or_resume, job, claim, report)
    if not ok then
        report:fail(outcome)
        error(outcome, 0)
    end
    results = outcome
    for _, key in ipairs(check.sorted_keys(results or {})) do
        if RESULT_FORMATS[key] then
            log.info(RESULT_FORMATS[key], assert(results)[key])
        end
    end
    return results
end

---@param path string
---@param arguments? string[] each `key=value`
---@return table<string, number>? results on the test set, if there is one
return function(path, arguments)
    parallel.start()
    local kind, settings, options, chosen = config.load(path, arguments or {})
    local request =
        { settings = settings, identity = { settings = identity.of_settings(settings, options) }, chosen = chosen }
    local claim, early = Claim(settings.out, request), {}
    log.muted = parallel.rank > 0
    function log.mirror(line)
        table.insert(early, line)
    end
    local ok, results = pcall(function()
        claim:inspect()
        claim.newest = ranks.share_checkpoint(claim.newest)
        local job = memory.advising(memory.SMALLER_NETWORK, make_job, kind, settings, claim.newest)
        local record = config.merge(config.merge(options, { config = path }, "options"), settings, "settings")
        job.gconf.report, job.gconf.tensorboard = nil, nil -- a saved model has its gconf, and is the same without them
        request.identity.job = identity.of_job(job)
        local unfinished = not chosen.out and claim.run.writes and Claim.find_unfinished(request, record)
        if unfinished then
            claim.run:close()
            claim, record.out, job.gconf.out = unfinished, unfinished.run.directory, unfinished.run.directory
        end
        claim:take()
        claim.newest = ranks.share_checkpoint(claim.newest)
        return train(job, claim, record, early)
    end)
    if claim.checkpoints then
        pcall(claim.checkpoints.wait, claim.checkpoints) -- the lock must outlast the writer
    end
    core.catch_signals(false)
    log.mirror, log.muted = nil, false
    claim.run:close(not ok and results or nil)
    if not ok then
        error(results, 0)
    end
    return results
end
