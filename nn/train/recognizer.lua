---What a CTC network adds to a job: tokens, a decoder, word error rates, and the choice of the decoder's weights.
local DAG = require("nerv.layers.dag")
local Decoder = require("nerv.decoder")
local ErrorRate = require("nerv.error_rate")
local LayerRepo = require("nerv.layer_repo")
local Shape = require("nerv.plan.shape")
local Tokens = require("nerv.tokens")
local check = require("nerv.check")
local class = require("nerv.class")
local config = require("nerv.train.config")
local log = require("nerv.log")
local parallel = require("nerv.parallel")

---@class nerv.Recognizer
---@field tokens nerv.Tokens
---@field decoder nerv.Decoder
---@field open table<string, true> the decoder's weights that are left to be chosen
---@field rate nerv.ErrorRate of the pass in progress
---@field scored table<integer, true> its utterances so far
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

---A graph with the loss of `with_loss`, whose output is the logits.
---@param body nerv.Layer
---@param loss nerv.Layer
---@return nerv.DAGLayer
function Recognizer.with_logits(body, loss)
    local layers, classes = LayerRepo(), body.dim_out[1]
    layers:add("body", body)
    layers:add(
        "fork",
        class.get("nerv.CombinerLayer")(
            "fork",
            body.gconf,
            { dim_in = { classes }, dim_out = { classes, classes }, lambda = { 1 } }
        )
    )
    layers:add("loss", loss)
    return DAG("validation", body.gconf, {
        dim_in = { body.dim_in[1], loss.dim_in[2] },
        dim_out = { classes },
        sub_layers = layers,
        connections = {
            ["<input>[1]"] = "body[1]",
            ["body[1]"] = "fork[1]",
            ["fork[1]"] = "loss[1]",
            ["<input>[2]"] = "loss[2]",
            ["fork[2]"] = "<output>[1]",
        },
    })
end

function Recognizer:begin_pass()
    self.rate, self.scored = ErrorRate(), {}
end

---Decodes and scores a batch.
---@param set nerv.Dataset
---@param batch nerv.BatchInfo
---@param logits nerv.Matrix its utterances end to end
function Recognizer:score(set, batch, logits)
    local first, samples = 0, self.samples
    logits = logits:to("cpu")
    for i, number in ipairs(batch.numbers) do
        local own, text =
            logits:rows(first, first + Shape.length_at(batch.lengths[i], set.stride)), set:text(number) or ""
        self.scored[number], first = true, first + own:nrow()
        local total = own:sum()
        own = total - total == 0 and own or own:rows(0, 0) -- a network that has diverged hears nothing
        self.rate:add(text, self.decoder:decode(own)[1].text)
        if samples and samples.size < MOST_SAMPLED then
            table.insert(samples.logits, own)
            table.insert(samples.texts, text)
            samples.size = samples.size + own:nrow() * own:ncol()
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
