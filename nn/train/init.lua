---Trains what a config file describes, be it one of ours or one of NERV's.
local Run = require("nerv.train.run")
local check = require("nerv.check")
local config = require("nerv.train.config")
local core = require("nerv.core")
local log = require("nerv.log")
local random = require("nerv.random")
local trainer = require("nerv.train.trainer")
local transfer = require("nerv.train.transfer")

---@param job nerv.Job
---@return string
local function memory_advice(job)
    local advice = job.memory_advice and job.memory_advice()
    return advice or ("lower batch_size from %s frames"):format(job.gconf.batch_size)
end

---@param make_job fun(settings: table): nerv.Job
---@param settings table
---@param extras table what settings.json receives besides
---@param run nerv.Run
---@return table<string, number>?
local function train(make_job, settings, extras, run)
    random.seed(settings.seed)
    local device = core.device_info("compute")
    local threads = device.is_gpu and "" or (", %d threads"):format(device.threads)
    log.info("nerv %s on %s (%s%s), %s", core.version, device.name, device.hardware, threads, device.libraries)
    local job = make_job(settings)
    if settings.init ~= "" then
        transfer.initialize(job, settings.init)
    end
    if #settings.freeze > 0 then
        transfer.freeze(job.network, settings.freeze)
    end
    job.model:serialize() -- a model that cannot be saved should fail now
    run:start(config.merge(extras, settings, "settings"))
    local trained, results = pcall(trainer, job, run)
    if not trained then
        local exhausted = type(results) == "string" and results:find("out of memory")
        error(exhausted and ("%s; %s"):format(results, memory_advice(job)) or results, 0)
    end
    for _, key in ipairs(check.sorted_keys(results or {})) do
        log.info(key == "test_loss" and "%s: %.4f" or "%s: %.2f%%", key:gsub("_", " "), assert(results)[key])
    end
    return results
end

---@param path string
---@param arguments? string[] each `key=value`
---@return table<string, number>? results on the test set, if there is one
return function(path, arguments)
    local kind, settings, options = config.load(path, arguments or {})
    local run = Run(settings.out)
    local ok, results = pcall(train, kind.job, settings, config.merge(options, { config = path }, "options"), run)
    run:close(not ok and results or nil)
    if not ok then
        error(results, 0)
    end
    return results
end
