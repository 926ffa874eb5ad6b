---The options of `nerv decode` and of the C API that change a model's decoder or detector. They come as text.
local Detector = require("nerv.detector")
local List = require("nerv.list")
local check = require("nerv.check")
local log = require("nerv.log")

local overrides = {}

---`takes` is "N", "FILE" or "WORDS", or nil for a flag; `of` is the one part that it changes.
---@type {name: string, takes?: string, of?: "decoder"|"detector", help: string}[]
overrides.OPTIONS = {}

local function declare(name, takes, of, help)
    table.insert(overrides.OPTIONS, { name = name, takes = takes, of = of, help = help })
end

declare("greedy", nil, "decoder", "take each frame's best token, without a lexicon or a language model")
declare("lexicon", "FILE", "decoder", 'the words that may be printed, or "none"')
declare("lm", "FILE", "decoder", 'an ARPA model, or "none"')
declare("lm_weight", "N", "decoder", "multiplies the language model's log-probabilities")
declare("word_bonus", "N", "decoder", "is added for each word")
declare("unknown_penalty", "N", "decoder", "is taken from the log-probability of <unk>")
declare("beam", "N", "decoder", "the most hypotheses that the search keeps")
declare("threshold", "N", nil, "how far below the best one they may score; for a detector, the least confidence")
declare("max_delay", "N", "decoder", "output frames after which a word is final; 0 for never")
declare("nbest", "N", "decoder", "print up to so many hypotheses, with the keys KEY-1, KEY-2, ...")
declare("detect", "WORDS", "detector", "the tokens to detect, with commas between them")
declare("smoothing", "N", "detector", "seconds over which a detector averages posteriors")
declare("refractory", "N", "detector", "seconds after a detection in which there is no other")

---An option's name as the user writes it.
---@alias nerv.Spelling fun(name: string): string

local MISPLACED = {
    decoder = "%s is for a decoder; a detector has no use for it",
    detector = "%s is for a detector; the model has none, so it needs %s=WORDS",
}

---@param given table<string, any>
---@param part "decoder"|"detector"
---@param spell nerv.Spelling
---@return table<string, any> changes
local function changes_of(given, part, spell)
    local changes = {}
    for _, option in ipairs(overrides.OPTIONS) do
        local value = given[option.name] or nil
        if value and (option.of or part) ~= part then
            check.fail(MISPLACED[option.of], spell(option.name), spell("detect"))
        elseif option.takes == "FILE" then
            value = value ~= "none" and value
        elseif option.takes == "N" then
            value = tonumber(value or "") or value
        end
        changes[option.name] = value
    end
    return changes
end

---@param model nerv.Model
---@param changes table<string, any>
local function change_detector(model, changes)
    changes.words, changes.detect = changes.detect and List.words((changes.detect:gsub(",", " "))), nil
    model.detector = model.detector and model.detector:with(changes) or Detector(changes)
    model:search() -- refuses what the model cannot detect before any audio is read
end

---@param model nerv.Model
---@param changes table<string, any>
---@param spell nerv.Spelling
local function change_decoder(model, changes, spell)
    local greedy, decoder = changes.greedy or false, model.decoder
    if decoder and decoder.lacks_lm and changes.lm == nil and not greedy then
        local format = "a checkpoint lacks the language model that it was validated with; %s=FILE gives it one"
        log.warning(format, spell("lm"))
    end
    changes.greedy = nil
    local first = check.sorted_keys(changes)[1]
    if not (first or greedy) then
        return
    elseif first and greedy then
        check.fail("%s and %s are both set; the second needs a beam search", spell("greedy"), spell(first))
    elseif not decoder then
        check.fail("%s needs a model that was trained with CTC; this one has no decoder", spell(first or "greedy"))
    elseif changes.lexicon == false and decoder.tokens.unit == "phones" then
        check.fail("phones need a lexicon to make words; %s gives them as they are", spell("greedy"))
    end
    changes.greedy = greedy
    model.decoder = assert(decoder):with(changes)
    if changes.lm_weight and not model.decoder.lm then
        log.warning("%s does nothing without a language model", spell("lm_weight"))
    end
end

---@param model nerv.Model
---@param given table<string, any> may hold other options too
---@param spell nerv.Spelling
function overrides.apply(model, given, spell)
    if model.detector or given.detect then
        change_detector(model, changes_of(given, "detector", spell))
    else
        change_decoder(model, changes_of(given, "decoder", spell), spell)
    end
end

return overrides
