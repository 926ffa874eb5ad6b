---What a CTC network adds to a job: tokens, a decoder, word error rates, and the choice of the decoder's weights.
local Decoder = require("nerv.decoder")
local ErrorRate = require("nerv.error_rate")
local Shape = require("nerv.plan.shape")
local Tokens = require("nerv.tokens")
local check = require("nerv.check")
local class = require("nerv.class")
local config = require("nerv.train.config")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local parallel = require("nerv.parallel")

---@class nerv.Recognizer
---@field tokens nerv.Tokens
---@field decoder nerv.Decoder
---@field open table<string, true> the decoder's weights that are left to be chosen
---@field rate nerv.ErrorRate of the pass in progress
---@field scored table<integer, true> its utterances so far
---@field latest nerv.Decoded[] its last batch
---@field samples? {logits: nerv.Matrix[], texts: string[], size: integer} kept from it, for choosing the weights
---@overload fun(settings: table, train: nerv.Dataset): nerv.Recognizer
local Recognizer = class("nerv.train.Recognizer")

Recognizer.DEFAULTS = config.merge(Decoder.DEFAULTS, { lm = "", lm_weight = "auto", word_bonus = "auto" }, "decoder")

---The decoder's weights are chosen on as many utterances as have this many logits.
local MOST_SAMPLED = 2 ^ 25

---@param settings table
---@param train nerv.Dataset
function Recognizer:__init(settings, train)
    local unit, given = settings.tokens, settings.decoder
    local lexicon, transcripts = settings.lexicon ~= "" and settings.lexicon or nil, train:list("text")
    check.that(lexicon or unit ~= "phones", nil, "lexicon", 'the path of a lexicon, since tokens is "phones"')
    if not transcripts then
        return check.fail("train has no transcripts; %s need a data directory with text, or a manifest", unit)
    end
    self.tokens = Tokens({
        unit = unit,
        lexicon = unit == "phones" and lexicon or nil,
        sentencepiece = settings.sentencepiece ~= "" and settings.sentencepiece or nil,
        transcripts = transcripts,
    })
    local unknown = self.tokens:report(transcripts)
    if unknown then
        log.warning("train: %s", unknown)
    end

    local options = config.merge(given, { tokens = self.tokens, lexicon = unit ~= "phones" and lexicon }, "decoder")
    options.lm, self.open = given.lm ~= "" and given.lm, {}
    for _, name in ipairs({ "lm_weight", "word_bonus" }) do
        local is_open = given[name] == "auto"
        options[name] = not is_open and (tonumber(given[name]) or given[name]) or nil
        self.open[name] = is_open and options.lm and not given.greedy or nil
    end
    self.decoder = check.context("decoder", Decoder --[[@as function]], options)
end

function Recognizer:begin_pass()
    self.rate, self.scored = ErrorRate(), {}
end

---@param decoder nerv.Decoder
---@param step nerv.Step that has run the batch, and gives logits
---@param batch nerv.BatchInfo
---@param stride integer
---@param text_of fun(slot: integer): string
---@return nerv.Decoded[]
function Recognizer.decode(decoder, step, batch, stride, text_of)
    local logits, decoded, first = step:outputs(batch.lengths)[1]:to("cpu"), {}, 0
    for slot, frames in ipairs(batch.lengths) do
        local own = logits:rows(first, first + Shape.length_at(frames, stride))
        first = first + own:nrow()
        own = matrix.has_finite_sum(own) and own or own:rows(0, 0) -- a network that has diverged hears nothing
        decoded[slot] = { number = batch.numbers[slot], frames = frames, logits = own, text = text_of(slot) }
        decoded[slot].hypothesis = decoder:decode(own)[1]
    end
    return decoded
end

---Decodes and scores a batch that has been run.
---@param set nerv.Dataset
---@param step nerv.Step
---@param batch nerv.BatchInfo
function Recognizer:score(set, step, batch)
    local samples = self.samples
    self.latest = Recognizer.decode(self.decoder, step, batch, set.stride, function(slot)
        return set:text(batch.numbers[slot]) or ""
    end)
    for _, decoded in ipairs(self.latest) do
        self.scored[decoded.number] = true
        self.rate:add(decoded.text, decoded.hypothesis.text)
        if samples and samples.size < MOST_SAMPLED then
            table.insert(samples.logits, decoded.logits)
            table.insert(samples.texts, decoded.text)
            samples.size = samples.size + decoded.logits:nrow() * decoded.logits:ncol()
        end
    end
end

---@param set nerv.Dataset
---@return number wer in percent; in a test set, the words of an utterance that was skipped count as deleted
function Recognizer:end_pass(set)
    for number = 1, set.name == "test" and set.keys:count() or 0 do
        if not self.scored[number] then
            self.rate:add(set:text(number) or "", "")
        end
    end
    local rate = self.rate
    rate.words, rate.insertions, rate.deletions, rate.substitutions =
        unpack(parallel.sum({ rate.words, rate.insertions, rate.deletions, rate.substitutions }))
    return rate:percent()
end

---Replaces the decoder by one with the weights that do best in validation.
---@param evaluate fun(set: string): nerv.PassResult
function Recognizer:tune(evaluate)
    if not next(self.open) then
        return
    end
    local samples = { logits = {}, texts = {}, size = 0 }
    self.samples = samples
    evaluate("valid")
    local decoder, rate = self.decoder:tune(samples.logits, samples.texts, self.open)
    self.decoder, self.samples = decoder, nil
    local format = "decoder: lm_weight %g and word_bonus %g do best on valid, with WER %.2f%%"
    log.info(format, decoder.lm_weight, decoder.word_bonus, rate:percent())
end

return Recognizer
