---The worst utterances of a validation pass, each cut down to what a page can show.
local html = require("nerv.report.html")
local json = require("nerv.json")
local parallel = require("nerv.parallel")

---A word, or a run of one label. Times are in frames of the features.
---@class nerv.Span
---@field text string
---@field start? integer a word that could not be aligned has none
---@field stop? integer
---@field wrong? boolean

---@alias nerv.WordPair {said?: string, heard?: string, error?: "inserted"|"deleted"|"replaced"}

---@class nerv.Case
---@field number integer of the utterance, in its set
---@field key string
---@field badness number by which cases are ranked
---@field frames integer
---@field errors integer among ...
---@field total integer ... so many words or rows
---@field said nerv.Span[] the reference
---@field heard nerv.Span[] the network's
---@field first integer this and the next are the frames that those cover
---@field last integer
---@field pairs? nerv.WordPair[]
---@field sure? number the probability that a classifier of utterances gives its answer

---The validation set, as the page and the reviews need it.
---@class nerv.Reviewed
---@field key fun(number: integer): string
---@field features? fun(number: integer, key: string): nerv.Matrix, boolean on the host; true if a log spectrum
---@field period number seconds in a frame

---What watches a validation pass. All ranks make the same calls.
---@class nerv.Review
---@field unit "word"|"label"|"frame"|"utterance" what an error is of
---@field set nerv.Reviewed
---@field begin fun(self: any, frames: integer) with those of the set, or 0 if they are not known yet
---@field see fun(self: any, step: nerv.Step, size: nerv.BatchSize, info: nerv.BatchInfo) a batch that has been run
---@field conclude fun(self: any): nerv.Findings

---Gives this rank's cases, the worst first. That takes most of a review's time, and can wait through later passes.
---@alias nerv.Findings fun(): nerv.Case[]?

local cases = {}

local COUNT, MOST_FRAMES, KEY_CHARACTERS = 6, 1200, 400

---On each of a case's two tracks.
cases.MOST_SPANS = 80
cases.WORD_CHARACTERS = 40

---Gives an utterance its place among the worst, if it has one. Of equals, the first in the set is the worse.
---@param worst {number: integer, badness: number}[]
---@param case {number: integer, badness: number}
function cases.offer(worst, case)
    local place = #worst + 1
    for i = #worst, 1, -1 do
        local other = worst[i]
        if case.badness < other.badness or case.badness == other.badness and case.number > other.number then
            break
        end
        place = i
    end
    table.insert(worst, place, case)
    worst[COUNT + 1] = nil
end

---@param own nerv.Case[] this rank's
---@return nerv.Case[] worst of all ranks
function cases.gather(own)
    if parallel.size == 1 then
        return own
    end
    local worst = {}
    for _, text in ipairs(parallel.gather(json.encode(own))) do
        for _, case in ipairs(json.decode(text)) do
            cases.offer(worst, case)
        end
    end
    return worst
end

---@param case nerv.Case
---@param width integer frames
---@return integer first frame of the stretch of that width which has the most errors
local function densest(case, width)
    local starts = {}
    for _, spans in ipairs({ case.said, case.heard }) do
        for _, span in ipairs(spans) do
            starts[#starts + 1] = span.wrong and span.start or nil
        end
    end
    table.sort(starts)
    local lead, best, most, beyond = math.floor(width / 10), 0, 0, 1
    for i, start in ipairs(starts) do
        while starts[beyond] and starts[beyond] < start + width - 2 * lead do
            beyond = beyond + 1
        end
        if beyond - i > most then
            best, most = start - lead, beyond - i
        end
    end
    return math.max(0, math.min(best, case.frames - width))
end

---Keeps only the spans of the stretch where most goes wrong, unless the utterance is short. What is left is small
---and UTF-8, as a checkpoint needs it.
---@param case nerv.Case gains `first` and `last`
function cases.crop(case)
    local fitting = math.ceil(case.frames * cases.MOST_SPANS / math.max(#case.said, #case.heard, 1))
    local width = math.min(case.frames, MOST_FRAMES, fitting)
    case.key, case.first = html.legible(case.key, KEY_CHARACTERS), densest(case, width)
    case.last = case.first + width
    for _ = 1, 2 do -- a track that fills up ends the stretch for both
        for _, track in ipairs({ "said", "heard" }) do
            local kept = {}
            for _, span in ipairs(case[track]) do
                if span.start and span.stop > case.first and span.start < case.last then
                    case.last = #kept == cases.MOST_SPANS and span.start or case.last
                    span.text = html.legible(span.text, cases.WORD_CHARACTERS)
                    kept[#kept + 1] = #kept < cases.MOST_SPANS and span or nil
                end
            end
            case[track] = kept
        end
    end
end

return cases
