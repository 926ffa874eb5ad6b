---What the first reading of each set has found, as a part of checkpoints. A set that fits in memory is left out, since
---it has to be read anyway.
local check = require("nerv.check")
local class = require("nerv.class")
local memory = require("nerv.train.memory")

---@class nerv.Surveys: nerv.Part
---@field earlier? nerv.Checkpoint
---@field records table<string, nerv.SurveyRecord> by set
---@overload fun(earlier?: nerv.Checkpoint): nerv.Surveys
local Surveys = class("nerv.train.Surveys")

---@param earlier? nerv.Checkpoint of a run with the same settings
function Surveys:__init(earlier)
    self.earlier, self.records = earlier, {}
end

---As Dataset:survey.
---@param set nerv.Dataset
---@param options nerv.SurveyOptions
---@return nerv.Survey
function Surveys:survey(set, options)
    local earlier = self.earlier
    local flaws = earlier and (earlier.training.parts.surveys or {})[set.name]
    options.recorded = true
    options.earlier = earlier and flaws and { words = earlier.tensors["$survey." .. set.name], flaws = flaws }
    function options.report(flaw)
        if memory.is_lack(flaw.message) then -- it says nothing of the utterance, so that must not be skipped
            check.fail('%s: "%s": %s', set.name, flaw.key, flaw.message)
        end
    end
    local found = set:survey(options)
    self.records[set.name] = found.record
    return found
end

---@param tensors table<string, nerv.Matrix> is added to
---@return table<string, table> flaws by set
function Surveys:save(tensors)
    local flaws = {}
    for name, record in pairs(self.records) do
        tensors["$survey." .. name], flaws[name] = record.words, record.flaws
    end
    return flaws
end

---The sets have had theirs by now.
function Surveys:restore()
    self.earlier = nil
end

return Surveys
