---Finds the utterances in which a CTC network makes the most errors, and aligns their references.
local List = require("nerv.list")
local cases = require("nerv.report.cases")
local class = require("nerv.class")
local core = require("nerv.core")
local ffi = require("ffi")
local html = require("nerv.report.html")

---An utterance of a batch that has been decoded.
---@class nerv.Decoded
---@field number integer
---@field frames integer
---@field logits nerv.Matrix on the host
---@field text string its reference
---@field hypothesis nerv.Hypothesis with times in rows

---@class nerv.WordSource
---@field set nerv.Reviewed
---@field unit "word"|"label"
---@field stride integer frames in a row
---@field decoder nerv.Decoder
---@field decoded fun(step: nerv.Step, batch: nerv.BatchInfo): nerv.Decoded[]

---@class nerv.WordReview: nerv.Review
---@field source nerv.WordSource
---@field worst {number: integer, badness: number, errors: integer, decoded: nerv.Decoded}[]
---@overload fun(source: nerv.WordSource): nerv.WordReview
local Review = class("nerv.report.WordReview")

---Pairing takes time and memory by the product of the two counts, so words after this many are not shown.
local MOST_PAIRED = 2000

---@param source nerv.WordSource
function Review:__init(source)
    self.source, self.set, self.unit = source, source.set, source.unit
end

function Review:begin()
    self.worst = {}
end

---@param step nerv.Step
---@param batch nerv.BatchInfo
function Review:see(step, _, batch)
    for _, decoded in ipairs(batch.frames > 0 and self.source.decoded(step, batch) or {}) do
        local said = List.words(decoded.text)
        local insertions, deletions, substitutions = core.count_edits(said, List.words(decoded.hypothesis.text))
        local errors = insertions + deletions + substitutions
        if errors > 0 then -- of equal counts, that among fewer words is the worse
            local badness = errors + 1 / (#said + 2)
            cases.offer(self.worst, { number = decoded.number, badness = badness, errors = errors, decoded = decoded })
        end
    end
end

---Sets words side by side, with the errors that core.count_edits counts, and marks those as wrong.
---@param said nerv.Span[]
---@param heard nerv.Span[]
---@return {said?: nerv.Span, heard?: nerv.Span}[] pairs the last first
local function pair_up(said, heard)
    local width = #said + 1
    local costs = ffi.new("uint16_t[?]", width * (#heard + 1))
    ---@return integer cost of the first r and h words
    ---@return integer, integer how many of each the last pair takes
    local function best(r, h)
        if r == 0 or h == 0 then
            return r + h, math.min(r, 1), math.min(h, 1)
        end
        local at = h * width + r
        local inserted, deleted = costs[at - width] + 1, costs[at - 1] + 1
        local matched = costs[at - width - 1] + (said[r].text == heard[h].text and 0 or 1)
        if matched < math.min(inserted, deleted) then
            return matched, 1, 1
        end
        return math.min(inserted, deleted), deleted < inserted and 1 or 0, deleted < inserted and 0 or 1
    end
    for h = 0, #heard do
        for r = 0, #said do
            costs[h * width + r] = best(r, h)
        end
    end
    local found, r, h = {}, #said, #heard
    while r + h > 0 do
        local _, from_said, from_heard = best(r, h)
        local pair = { said = from_said > 0 and said[r] or nil, heard = from_heard > 0 and heard[h] or nil }
        for _, span in pairs(pair) do
            span.wrong = not (pair.said and pair.heard and pair.said.text == pair.heard.text) or nil
        end
        found[#found + 1], r, h = pair, r - from_said, h - from_heard
    end
    return found
end

---@param pair {said?: nerv.Span, heard?: nerv.Span}
---@return nerv.WordPair
local function spell(pair)
    local words = { error = not pair.said and "inserted" or not pair.heard and "deleted" or nil }
    for side, span in pairs(pair) do
        words[side], words.error =
            html.legible(span.text, cases.WORD_CHARACTERS), words.error or span.wrong and "replaced"
    end
    return words
end

---@param texts string[]
---@param timed? nerv.Hypothesis of the same words
---@param frames integer
---@return nerv.Span[]
function Review:spans(texts, timed, frames)
    local spans, stride = {}, self.source.stride
    for i = 1, math.min(#texts, MOST_PAIRED) do
        local word = timed and timed.words[i]
        spans[i] = { text = texts[i], start = word and word.start * stride }
        spans[i].stop = word and math.min(frames, word.stop * stride)
    end
    return spans
end

---@param entry {number: integer, badness: number, errors: integer, decoded: nerv.Decoded}
---@return nerv.Case
function Review:case_of(entry)
    local decoded, frames = entry.decoded, entry.decoded.frames
    local said, heard = List.words(decoded.text), decoded.hypothesis
    local case = { number = entry.number, badness = entry.badness, errors = entry.errors, total = #said, pairs = {} }
    case.key = self.set.key(entry.number)
    case.frames, case.heard = frames, self:spans(List.words(heard.text), heard, frames)
    case.said = self:spans(said, (self.source.decoder:align(decoded.logits, decoded.text)), frames)
    local all = pair_up(case.said, case.heard)
    cases.crop(case)
    for i = #all, 1, -1 do
        local span = all[i].said or assert(all[i].heard)
        local is_shown = not span.start or span.stop > case.first and span.start < case.last
        case.pairs[#case.pairs + 1] = is_shown and #case.pairs < 2 * cases.MOST_SPANS and spell(all[i]) or nil
    end
    return case
end

---@return nerv.Findings
function Review:conclude()
    local entries = self.worst
    return function()
        local worst = {}
        for i, entry in ipairs(entries) do
            worst[i] = self:case_of(entry)
        end
        return worst
    end
end

return Review
