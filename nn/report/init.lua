---Keeps a run's report.html, and its TensorBoard events, up to date (docs/report.md). It changes nothing that training
---depends on, and whatever goes wrong in it is only a warning.
local Run = require("nerv.train.run")
local cases = require("nerv.report.cases")
local class = require("nerv.class")
local core = require("nerv.core")
local divergence = require("nerv.train.divergence")
local fs = require("nerv.fs")
local html = require("nerv.report.html")
local json = require("nerv.json")
local log = require("nerv.log")
local metrics = require("nerv.train.metrics")
local page = require("nerv.report.page")
local parallel = require("nerv.parallel")
local stop = require("nerv.train.stop")
local tables = require("nerv.report.tables")
local utterances = require("nerv.report.utterances")

---@class nerv.Report: nerv.Part
---@field job nerv.Job
---@field run nerv.Run
---@field settings table as settings.json has them
---@field chosen table<string, true>
---@field hardware string
---@field stage? nerv.RunStage once validation before training has ended
---@field schedule nerv.Schedule likewise
---@field epochs table<integer, table<string, number>> as in nerv.ReportFacts, as are the next two
---@field undone table<integer, true>
---@field mean? table<string, number> the validation of averaged weights
---@field origin? string of the weights that were last kept
---@field findings? nerv.Findings of their validation, until those have become ...
---@field worst? {origin: string, cases: nerv.Case[]}
---@field saved_worst? string that as JSON
---@field times number[] of day: when the run began, and when each epoch ended
---@field started number on core.now()'s clock, as if it had never stopped
---@field idle_until number likewise
---@field sections table<string, nerv.Markup> those of the page that are still good
---@field images table<string, nerv.Markup>
---@field events? nerv.Events
---@field warned table<string, true>
---@overload fun(job: nerv.Job, run: nerv.Run, record: table, chosen: table<string, true>): nerv.Report
local Report = class("nerv.Report")

---After so many epochs, one is passed over if its page would take more than that share of the time, and the last is
---younger than those seconds.
local EAGER_EPOCHS, MOST_SHARE, MOST_IDLE_SECONDS = 3, 0.02, 2

---@return string
local function describe_hardware()
    local device = core.device_info("compute")
    local own = device.is_gpu and device.hardware or "CPU, " .. html.counted(device.threads, "thread")
    return parallel.size > 1 and ("%d ranks on %s"):format(parallel.size, own) or own
end

---@param job nerv.Job
---@param run nerv.Run that has started
---@param record table what its settings.json has received
---@param chosen table<string, true> as config.load gives them
function Report:__init(job, run, record, chosen)
    self.job, self.run, self.chosen, self.settings = job, run, chosen, json.decode(Run.spell_settings(record))
    self.epochs, self.undone, self.times, self.started, self.idle_until = {}, {}, { os.time() }, core.now(), 0
    self.sections, self.images, self.warned, self.hardware = {}, {}, {}, describe_hardware()
    if self.settings.report then
        log.info("report: %s", run:path("report.html"))
    end
end

---@param name string of what the action is for, which is warned of once
---@param action function
---@param ... any
---@return any result nil if it has failed
function Report:attempt(name, action, ...)
    local ok, result = pcall(action, ...)
    if not ok and not self.warned[name] then
        self.warned[name] = true
        log.warning("%s is not up to date: %s", name, result)
    end
    return ok and result or nil
end

---@param line table<string, any> of metrics
---@param has_loss boolean
---@return table<string, number> numbers with NaN for a loss that is null
local function numbers_of(line, has_loss)
    local numbers = {}
    for key, value in pairs(line) do
        if type(value) == "number" then
            numbers[key] = value
        elseif value == json.null and has_loss and key:find("_loss") then
            numbers[key] = 0 / 0
        end
    end
    return numbers
end

---Takes in the epochs that the run has recorded since the last call.
function Report:catch_up()
    local stage = self.stage
    local has_loss = stage ~= nil and stage.initial.loss ~= nil
    self.epochs[0] = stage and numbers_of(metrics.add_set({}, "cv", stage.initial), has_loss) or {}
    for epoch = #self.epochs + 1, stage and math.min(stage.epoch, #self.run.metrics) or 0 do
        local line = json.decode(self.run.metrics[epoch])
        self.epochs[epoch], self.undone[epoch] = numbers_of(line, has_loss), line.accepted == false or nil
        self.times[epoch + 1] = self.times[epoch + 1] or os.time()
    end
end

---@param results? table<string, number>
function Report:write_events(results)
    self.events = self.events or require("nerv.report.events")(self.run:path("tensorboard"), self.times[1])
    for epoch = self.events.count, #self.epochs do
        self.events:add(epoch, self.times[epoch + 1], self.epochs[epoch])
    end
    if results then
        self.events:add(#self.epochs, os.time(), results)
    end
end

---Works out the worst utterances of the weights that were last kept.
function Report:settle()
    local findings = self.findings
    if findings then
        local own = self:attempt("the report", findings)
        local all = cases.gather(own or {})
        self.worst = own and { origin = self.origin, cases = all }
        self.findings, self.saved_worst, self.sections.utterances = nil, nil, nil
    end
end

---@param facts table its `state`, and what only that has
function Report:write_page(facts)
    local stage, sections = self.stage or {}, self.sections
    facts.directory, facts.settings, facts.surveyed = self.run.directory, self.settings, self.job.surveyed
    facts.hardware, facts.unit = self.hardware, self.job.review and self.job.review.unit
    facts.seconds, facts.epochs, facts.undone = core.now() - self.started, self.epochs, self.undone
    facts.best, facts.kept = stage.best and stage.best.epoch, (stage.kept_epoch or 0) > 0 and stage.kept_epoch or nil
    facts.position = stage.position and math.min(1, stage.position.frames / (stage.frames or math.huge))
    facts.failed = facts.state == "diverged" and stage.position and stage.epoch + 1 or nil
    facts.failed_rate = facts.failed and self.schedule.last_rate
    facts.origin, facts.ended = self.origin or facts.kept and "epoch " .. facts.kept, stage.ended
    facts.valid = self.mean or self.epochs[facts.kept]
    self:settle()
    if not sections.utterances then
        sections.utterances, self.images = utterances.section(self.job.review, self.worst, self.images)
    end
    sections.layers = sections.layers or { html.render(tables.layers(self.job.model)) }
    sections.settings = sections.settings or { html.render(tables.settings(self.settings, self.chosen)) }
    fs.write(self.run:path("report.html"), page(facts, sections))
end

---@param facts table as for write_page
function Report:update(facts)
    local begun, settings = core.now(), self.settings
    if not self.run.writes then
        return
    end
    self:attempt("the report", self.catch_up, self)
    if settings.tensorboard and self.stage then
        self:attempt("TensorBoard's file", self.write_events, self, facts.results)
    end
    if settings.report and (facts.state ~= "running" or #self.epochs <= EAGER_EPOCHS or begun >= self.idle_until) then
        self:attempt("the report", self.write_page, self, facts)
        self.idle_until = begun + math.min((core.now() - begun) / MOST_SHARE, MOST_IDLE_SECONDS)
    end
end

---Takes the worst utterances from the validation pass that has just ended. All ranks call it.
---@param origin string of the weights, which are kept
---@param mean? nerv.PassResult of that pass, if they are an average
function Report:review(origin, mean)
    local review = self.job.review
    self.origin, self.mean = origin, mean and numbers_of(metrics.add_set({}, "cv", mean), false)
    self.findings = review and review:conclude()
    if parallel.size > 1 then -- only rank 0 knows when the page is due
        self:settle()
    end
end

function Report:refresh()
    self:update({ state = "running" })
end

---@param results? table<string, number> on the test set
function Report:finish(results)
    self:update({ state = "finished", results = results })
end

---@param failure any the error that has ended the run
function Report:fail(failure)
    local state = stop.is_cause(failure) and "stopped" or divergence.is_cause(failure) and "diverged" or "failed"
    self:update({ state = state, message = tostring(failure) })
end

---Its lists are saved as strings, which cost far less to encode again after every epoch.
---@param stage nerv.RunStage
---@return table
function Report:save(_, stage)
    if stage.position or stage.ended then -- no later epoch may come to replace older cases
        self:settle()
    end
    self.saved_worst = self.saved_worst or self.worst and json.encode(self.worst)
    return { worst = self.saved_worst, times = table.concat(self.times, ","), seconds = core.now() - self.started }
end

---@param saved? table absent in a checkpoint from before there were reports
function Report:restore(_, saved)
    self:attempt("the report", function()
        if saved then
            self.worst, self.started = saved.worst and json.decode(saved.worst), self.started - saved.seconds
            self.times = json.decode("[" .. saved.times .. "]")
        end
    end)
end

return Report
