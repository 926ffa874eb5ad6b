---Word error rates, counted and printed as by Kaldi's compute-wer.
local List = require("nerv.list")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")

---@class nerv.ErrorRate
---@field words integer in the references
---@field insertions integer
---@field deletions integer
---@field substitutions integer
---@field sentences integer
---@field wrong_sentences integer
---@field missing integer references that had no hypothesis
---@overload fun(): nerv.ErrorRate
local ErrorRate = class("nerv.ErrorRate")

function ErrorRate:__init()
    self.words, self.insertions, self.deletions, self.substitutions = 0, 0, 0, 0
    self.sentences, self.wrong_sentences, self.missing = 0, 0, 0
end

---Scores one utterance.
---@param reference string|any[] text, or a list of words or numbers
---@param hypothesis string|any[]
function ErrorRate:add(reference, hypothesis)
    reference = type(reference) == "string" and List.words(reference) or reference
    hypothesis = type(hypothesis) == "string" and List.words(hypothesis) or hypothesis
    local insertions, deletions, substitutions = core.count_edits(reference, hypothesis)
    self.words = self.words + #reference
    self.insertions = self.insertions + insertions
    self.deletions = self.deletions + deletions
    self.substitutions = self.substitutions + substitutions
    self.sentences = self.sentences + 1
    self.wrong_sentences = self.wrong_sentences + math.min(1, insertions + deletions + substitutions)
end

---Scores lists of transcripts. Hypotheses without a reference are passed over.
---@param references nerv.List
---@param hypotheses nerv.List
---@param mode? "strict"|"present"|"all" a missing hypothesis is an error (the default), left out, or empty
---@return nerv.ErrorRate
function ErrorRate.of_lists(references, hypotheses, mode)
    check.choice(mode or "strict", "the mode", { "strict", "present", "all" })
    local rate = ErrorRate()
    for key, reference in references:each() do
        local number = hypotheses:find(key)
        if not number and (mode or "strict") == "strict" then
            local format =
                '%s has no hypothesis for "%s"; --mode=present leaves it out, and --mode=all counts it as empty'
            check.fail(format, hypotheses.name, key)
        end
        rate.missing = rate.missing + (number and 0 or 1)
        if number or mode == "all" then
            rate:add(reference, number and hypotheses:at(number) or "")
        end
    end
    return rate
end

---@return integer
function ErrorRate:errors()
    return self.insertions + self.deletions + self.substitutions
end

---@return number percent infinite if there are errors but no reference words
function ErrorRate:percent()
    return self:errors() == 0 and 0 or 100 * self:errors() / self.words
end

---@return string
function ErrorRate:__tostring__()
    local split = ("%d ins, %d del, %d sub"):format(self.insertions, self.deletions, self.substitutions)
    local partial = self.missing > 0 and " [PARTIAL]" or ""
    local sentence_percent = 100 * self.wrong_sentences / math.max(1, self.sentences)
    return ("%%WER %.2f [ %d / %d, %s ]%s\n"):format(self:percent(), self:errors(), self.words, split, partial)
        .. ("%%SER %.2f [ %d / %d ]\n"):format(sentence_percent, self.wrong_sentences, self.sentences)
        .. ("Scored %d sentences, %d not present in hyp."):format(self.sentences, self.missing)
end

return ErrorRate
