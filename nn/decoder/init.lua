---From a CTC network's scores to words: tokens, an optional lexicon and language model, and the search's settings
---(docs/decoding.md).
local ErrorRate = require("nerv.error_rate")
local LanguageModel = require("nerv.language_model")
local Lexicon = require("nerv.lexicon")
local Search = require("nerv.decoder.search")
local check = require("nerv.check")
local class = require("nerv.class")
local graphs = require("nerv.decoder.graphs")
local matrix = require("nerv.matrix")

---@class nerv.DecoderSettings
---@field greedy? boolean take each frame's best token, and pass over all else
---@field lm_weight? number
---@field word_bonus? number
---@field unknown_penalty? number
---@field beam? integer
---@field threshold? number
---@field nbest? integer
---@field max_delay? integer

---@class nerv.DecoderOptions: nerv.DecoderSettings
---@field tokens? nerv.Tokens
---@field lexicon? nerv.Lexicon|string|false
---@field lm? nerv.LanguageModel|string|false

---Its settings are fields, to be read; `with` changes them.
---@class nerv.Decoder: nerv.DecoderSettings
---@field tokens nerv.Tokens
---@field lexicon? nerv.Lexicon
---@field lm? nerv.LanguageModel
---@field lacks_lm? boolean it is from a checkpoint, which has left out its language model
---@field private graph nerv.SearchGraph
---@overload fun(options: nerv.DecoderOptions): nerv.Decoder
local Decoder = class("nerv.Decoder")

Decoder.DEFAULTS = {
    greedy = false,
    lm_weight = 0.5,
    word_bonus = 0,
    unknown_penalty = 10,
    beam = 64,
    threshold = 20,
    nbest = 1,
    max_delay = 1000,
}

local OPTIONS = { tokens = true, lexicon = true, lm = true }
for name in pairs(Decoder.DEFAULTS) do
    OPTIONS[name] = true
end

---Each setting's least and greatest value, and whether it is whole.
local RANGES = {
    lm_weight = { 0, 1e3 },
    word_bonus = { -1e3, 1e3 },
    unknown_penalty = { -1e3, 1e3 },
    threshold = { 0, 1e30 },
    beam = { 1, 1e6, true },
    nbest = { 1, 1e6, true },
    max_delay = { 0, 1e9, true },
}

local LEAST_RIVALS, ALIGNMENT_BEAM = 4, 1024
local GRID = { lm_weight = { 0.2, 0.35, 0.5, 0.7, 1, 1.4 }, word_bonus = { -2, -1, 0, 1, 2, 4 } }

---@param options nerv.DecoderSettings
---@param settings table receives them all, checked
---@return table<string, any> settings
local function copy_settings(options, settings)
    for _, name in ipairs(check.sorted_keys(Decoder.DEFAULTS)) do
        local value, range = options[name], RANGES[name]
        if value == nil then
            value = Decoder.DEFAULTS[name]
        elseif range then
            local least, most, whole = unpack(range)
            local fits = type(value) == "number" and value >= least and value <= most and not (whole and value % 1 > 0)
            check.that(fits, value, name, ("a %snumber from %g to %g"):format(whole and "whole " or "", least, most))
        else
            check.flag(value, name)
        end
        settings[name] = value
    end
    return settings
end

---@private
---@param options nerv.DecoderOptions
function Decoder:configure(options)
    local tokens, lexicon, lm = options.tokens, options.lexicon, options.lm
    check.that(class.is_type(tokens, "nerv.Tokens"), tokens, "Decoder: tokens", "a nerv.Tokens")
    self.tokens = assert(tokens)
    copy_settings(options, self)
    self.lexicon = lexicon and Lexicon.from(lexicon, "lexicon", self.tokens.unit ~= "phones") or self.tokens.lexicon
    self.lm = type(lm) == "string" and LanguageModel(lm) or lm --[[@as nerv.LanguageModel?]] or nil
    check.that(not lm or class.is_type(self.lm, "nerv.LanguageModel"), lm, "lm", "a path or a nerv.LanguageModel")
end

---@private
---@return nerv.SearchGraph
function Decoder:build_graph()
    if self.greedy or not (self.lexicon or self.lm) then
        return graphs.free(self.tokens)
    end
    return graphs.vocabulary(self.tokens, self.lexicon, self.lm, self.unknown_penalty)
end

---@param options nerv.DecoderOptions
function Decoder:__init(options)
    check.known_keys(options, OPTIONS, "Decoder")
    self:configure(options)
    self.graph = self:build_graph() -- now, so that a lexicon and a model that do not fit are known before any training
end

---@return table<string, any> settings all of nerv.DecoderSettings
function Decoder:settings()
    return copy_settings(self, {})
end

---A copy with some options changed, which shares what it can. `false` takes a lexicon or a language model away.
---@param changes nerv.DecoderOptions
---@return nerv.Decoder
function Decoder:with(changes)
    check.known_keys(changes, OPTIONS, "Decoder")
    local options = { tokens = self.tokens, lexicon = self.lexicon, lm = self.lm }
    for _, source in ipairs({ self:settings(), changes }) do
        for name, value in pairs(source) do
            options[name] = value
        end
    end
    local copy = setmetatable({}, Decoder --[[@as table]])
    copy:configure(options)
    local same = copy.tokens == self.tokens and copy.lexicon == self.lexicon and copy.lm == self.lm
    for _, name in ipairs({ "greedy", "unknown_penalty" }) do
        same = same and copy[name] == self[name]
    end
    copy.graph = same and self.graph or copy:build_graph()
    return copy
end

---Settings of a search by the tokens' scores alone.
---@param beam integer
---@param threshold number
---@param max_delay integer
---@param period? number
---@return table
local function unweighted(beam, threshold, max_delay, period)
    local settings = { beam = beam, rivals = beam, threshold = threshold, max_delay = max_delay, nbest = 1 }
    settings.lm_weight, settings.word_bonus, settings.unknown_penalty, settings.period = 0, 0, 0, period or 1
    return settings
end

---Starts on an utterance.
---@param period? number the length of a frame, in the unit that times are to have; 1 by default
---@return nerv.Search
function Decoder:search(period)
    check.number(period or 1, "the length of a frame")
    if self.greedy then
        return Search(self.graph, self.tokens, nil, unweighted(1, 0, self.max_delay, period))
    end
    local settings = self:settings()
    settings.period, settings.beam = period or 1, math.max(settings.beam, settings.nbest)
    settings.rivals = math.max(settings.nbest, LEAST_RIVALS)
    return Search(self.graph, self.tokens, self.lm, settings)
end

---@param scores nerv.Matrix logits or log-posteriors, frames x tokens, on any device
---@param period? number
---@return nerv.Hypothesis[] hypotheses at least one, best first
function Decoder:decode(scores, period)
    local search = self:search(period)
    search:feed(scores)
    return (search:finish())
end

---@private
---@param words nerv.Word[]
---@return integer[]
function Decoder:ids_of(words)
    local ids = {}
    for place, word in ipairs(words) do
        ids[#ids + 1] = place > 1 and self.tokens.space or nil
        for _, token in ipairs(word.tokens) do
            ids[#ids + 1] = self.tokens.ids[token.word]
        end
    end
    return ids
end

---Forced alignment: the best path that spells a transcript. Its score is the transcript's log-likelihood.
---@param scores nerv.Matrix
---@param text string
---@param period? number
---@return nerv.Hypothesis? alignment
---@return string? why there is none
function Decoder:align(scores, text, period)
    check.that(type(text) == "string", text, "align: the transcript", "a string")
    check.number(period or 1, "the length of a frame")
    scores = matrix.as(matrix.check(scores, "the scores"), matrix.class("host", "float"))
    local graph, why = graphs.transcript(self.tokens, self.lexicon, text)
    if not graph then
        return nil, why
    end
    local beam = ALIGNMENT_BEAM
    repeat -- a beam as large as the graph loses nothing
        local search = Search(graph, self.tokens, nil, unweighted(beam, math.huge, 0, period))
        search:feed(scores)
        local hypotheses, whole = search:finish()
        if whole then
            hypotheses[1].ids = self:ids_of(hypotheses[1].words)
            return hypotheses[1]
        end
        local was_exact = beam >= graph.size
        beam = math.min(8 * beam, graph.size)
    until was_exact or scores:nrow() < #graph.words
    return nil, ("its %d frames are too few for the tokens of its %d words"):format(scores:nrow(), #graph.words)
end

---Finds the weight and the bonus with the fewest errors; of equals, those nearest to the present ones.
---@param scores nerv.Matrix[] of validation utterances
---@param texts string[] their transcripts
---@param grid? table<"lm_weight"|"word_bonus", number[]|boolean> the values to try, or true for the usual ones; by
---default both vary
---@return nerv.Decoder tuned
---@return nerv.ErrorRate rate
function Decoder:tune(scores, texts, grid)
    check.known_keys(grid or {}, GRID, "tune")
    check.that(type(scores) == "table", scores, "tune: the scores", "a list of matrices")
    check.that(type(texts) == "table" and #texts == #scores, texts, "tune: the transcripts", "a list as long")
    local present, values, best = self:settings(), {}, nil
    for name, default in pairs(GRID) do
        local asked = not self.greedy and (self.lm or name == "word_bonus") and (not grid or grid[name])
        values[name] = asked == true and default or asked or { present[name] }
        check.that(type(values[name]) == "table" and #values[name] > 0, values[name], name, "a list of numbers")
    end
    for _, lm_weight in ipairs(values.lm_weight) do
        for _, word_bonus in ipairs(values.word_bonus) do
            local decoder, rate = self:with({ lm_weight = lm_weight, word_bonus = word_bonus }), ErrorRate()
            for i, text in ipairs(texts) do
                rate:add(text, decoder:decode(scores[i])[1].text)
            end
            local errors = rate:errors()
            local distance = 4 * math.abs(lm_weight - present.lm_weight) + math.abs(word_bonus - present.word_bonus)
            if not best or errors < best.errors or errors == best.errors and distance < best.distance then
                best = { decoder = decoder, rate = rate, errors = errors, distance = distance }
            end
        end
    end
    return assert(best).decoder, assert(best).rate
end

return Decoder
