---`nerv decode`: prints the words in each utterance.
local Model = require("nerv.model")
local audio_options = require("nerv.cli.audio_options")
local check = require("nerv.check")
local ctm = require("nerv.ctm")
local detect = require("nerv.cli.detect")
local fs = require("nerv.fs")
local json = require("nerv.json")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local utterances = require("nerv.utterances")

local LISTS = { json = true, jsonl = true, scp = true, ark = true }

---The decoder's options that take a number.
local SETTINGS = {
    { "lm_weight", "multiplies the language model's log-probabilities" },
    { "word_bonus", "is added for each word" },
    { "unknown_penalty", "is taken from the log-probability of <unk>" },
    { "beam", "the most hypotheses that the search keeps" },
    { "threshold", "how far below the best one they may score; for a detector, the least confidence" },
    { "max_delay", "output frames after which a word is final; 0 for never" },
    { "nbest", "print up to so many hypotheses, with the keys KEY-1, KEY-2, ..." },
}

---@param name string
---@return string
local function flag_of(name)
    return "--" .. name:gsub("_", "-")
end

---@param arguments string[]
---@return table options
local function parse(arguments)
    local parser = require("argparse")("nerv decode", "Print the words in recordings, as lines of: key words.")
    parser:usage("Usage: nerv decode [options] MODEL INPUT...")
    parser:argument("model", "a .safetensors file from nerv train; the options below override what it holds")
    parser
        :argument(
            "input",
            "a data directory, a folder of recordings, a .json or .jsonl manifest or an rspecifier; or audio files, "
                .. "whose keys are their names without folder and extension"
        )
        :args("+")
    parser:option("--format", "ctm and json add times and confidences", "text"):choices({ "text", "ctm", "json" })
    parser:flag("--greedy", "take each frame's best token, without a lexicon or a language model")
    parser:option("--lexicon", 'the words that may be printed, or "none"'):argname("FILE")
    parser:option("--lm", 'an ARPA model, or "none"'):argname("FILE")
    for _, setting in ipairs(SETTINGS) do
        parser:option(flag_of(setting[1]), setting[2]):argname("N")
    end
    detect.declare(parser)
    parser:option("--utt2spk", "for a model that normalises by speaker"):argname("FILE")
    parser:flag("--allow-pipes", "run the commands that wav.scp or feats.scp holds")
    audio_options.declare(parser)
    parser:epilog("Example: nerv decode runs/digits/final.safetensors seven.wav")
    local joined = {}
    for _, word in ipairs(arguments) do -- argparse would take a negative value for an option
        local is_value = word:find("^%-") and tonumber(word) and (joined[#joined] or ""):find("^%-%-[%l-]+$")
        joined[is_value and #joined or #joined + 1] = is_value and joined[#joined] .. "=" .. word or word
    end
    return parser:parse(joined)
end

---@param model nerv.Model
---@param options table
local function override(model, options)
    local changes = {}
    for _, setting in ipairs(SETTINGS) do
        changes[setting[1]] = tonumber(options[setting[1]] or "") or options[setting[1]]
    end
    for _, name in ipairs({ "lexicon", "lm" }) do
        changes[name] = options[name] ~= "none" and options[name]
    end
    if detect.override(model, options) then
        changes.threshold, changes.greedy = nil, options.greedy
        local unused = check.sorted_keys(changes)[1]
        return unused and check.fail("%s is for a decoder; a detector has no use for it", flag_of(unused))
    end
    if model.decoder and model.decoder.lacks_lm and not (options.lm or options.greedy) then
        log.warning("a checkpoint lacks the language model that it was validated with; --lm=FILE gives it one")
    end
    local first = check.sorted_keys(changes)[1]
    if options.greedy and first then
        check.fail("--greedy and %s are both set; the second needs a beam search", flag_of(first))
    elseif not (first or options.greedy or options.format ~= "text") then
        return
    elseif not model.decoder then
        local given = flag_of(first or options.greedy and "greedy" or "format")
        check.fail("%s needs a model that was trained with CTC; this one has no decoder", given)
    elseif changes.lexicon == false and model.decoder.tokens.unit == "phones" then
        check.fail("phones need a lexicon to make words; --greedy prints them as they are")
    end
    changes.greedy = options.greedy or not first and model.decoder.greedy
    model.decoder = model.decoder:with(changes)
    if changes.lm_weight and not model.decoder.lm then
        log.warning("--lm-weight does nothing without a language model")
    end
end

---@param key string
---@param text string
local function print_text(key, text)
    print(text == "" and key or key .. " " .. text)
end

---@param key string
---@param words nerv.Word[]
local function print_ctm(key, words)
    io.write(ctm.format(key, words))
end

---@param key string
---@param rank integer
---@param hypothesis nerv.Hypothesis
local function print_json(key, rank, hypothesis)
    local words, format = {}, '{"word":%s,"start":%.3f,"end":%.3f,"confidence":%.3f}'
    for i, word in ipairs(hypothesis.words) do
        words[i] = format:format(json.encode(word.word), word.start, word.stop, word.confidence)
    end
    format = '{"id":%s,"rank":%d,"text":%s,"score":%.4f,"words":[%s]}'
    print(
        format:format(json.encode(key), rank, json.encode(hypothesis.text), hypothesis.score, table.concat(words, ","))
    )
end

---Prints the best hypotheses. Words leave the search once they are final, so a long recording's do not pile up.
---@param model nerv.Model
---@param input nerv.Utterances
---@param format string "text" or "ctm"
local function print_best(model, input, format)
    local names = {}
    local function gather(_, words)
        for _, word in ipairs(words) do
            names[#names + 1] = word.word
        end
    end
    local take = format == "ctm" and print_ctm or gather
    for key, hypotheses in model:transcribe(input, take) do
        take(key, hypotheses[1].words)
        if format == "text" then
            print_text(key, table.concat(names, " "))
            names = {}
        end
    end
end

---@param model nerv.Model
---@param input nerv.Utterances
---@param format "text"|"ctm"|"json"
local function decode(model, input, format)
    if not (model.decoder or model.detector) then
        for key, word in model:classify(input) do
            print_text(key, word)
        end
        return
    elseif format ~= "json" and (model.detector or model.decoder.nbest == 1 or model.decoder.greedy) then
        return print_best(model, input, format)
    end
    for key, hypotheses in model:transcribe(input) do
        for rank, hypothesis in ipairs(hypotheses) do
            if format == "json" then
                print_json(key, rank, hypothesis)
            elseif format == "ctm" then
                print_ctm(key .. "-" .. rank, hypothesis.words)
            else
                print_text(key .. "-" .. rank, hypothesis.text)
            end
        end
    end
end

---@param path string
---@return string
local function key_of(path)
    return (path:match("[^/]*$"):gsub("%.%w+$", ""):gsub("%s", "_"))
end

---@param name string?
---@return boolean
local function is_audio_file(name)
    return name ~= nil and not (kaldi.is_specifier(name) or fs.is_directory(name) or LISTS[name:match("%.(%w+)$")])
end

---@param arguments string[]
return function(arguments)
    local options = parse(arguments)
    local model, files = Model.load(options.model), {}
    local reading = { allow_pipes = options.allow_pipes, utt2spk = options.utt2spk }
    override(model, options)
    audio_options.apply(model, options)
    if options.live then
        return detect.listen(model, options)
    end
    for i, name in ipairs(options.input) do
        if not is_audio_file(name) then
            decode(model, utterances.open(model, name, reading), options.format)
        else
            files[#files + 1] = name
            if not is_audio_file(options.input[i + 1]) then -- a run of files shares its batches
                decode(model, utterances.of_sources(model, files, key_of), options.format)
                files = {}
            end
        end
    end
end
