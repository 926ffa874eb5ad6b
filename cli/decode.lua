---`nerv decode`: prints the words in each utterance.
local Model = require("nerv.model")
local audio_options = require("nerv.cli.audio_options")
local check = require("nerv.check")
local ctm = require("nerv.ctm")
local device = require("nerv.device")
local fs = require("nerv.fs")
local json = require("nerv.json")
local kaldi = require("nerv.kaldi")
local listen = require("nerv.cli.live")
local overrides = require("nerv.decoder.overrides")
local precision = require("nerv.precision")
local stray_bytes = require("nerv.stray_bytes")
local utterances = require("nerv.utterances")

local LISTS = { json = true, jsonl = true, scp = true, ark = true }

---The bytes of a model times the seconds of audio that one core gets through while a GPU starts.
local BRIEF_WORK = 2e9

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
    for _, option in ipairs(overrides.OPTIONS) do
        local flag = flag_of(option.name)
        local element = option.takes and parser:option(flag):argname(option.takes) or parser:flag(flag)
        element:description(option.help)
    end
    parser:flag("--live", 'INPUT is "-": raw 16-bit samples, whose detections are printed at once, as CTM')
    parser:option("--precision", "or tf32, bf16", "fp32"):argname("NAME")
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
    local words, format = {}, '{"word":%s,%s"confidence":%.3f}'
    for i, word in ipairs(hypothesis.words) do
        local times = word.start and ('"start":%.3f,"end":%.3f,'):format(word.start, word.stop) or ""
        words[i] = format:format(json.encode(word.word), times, word.confidence)
    end
    format = '{"id":%s,"rank":%d,"text":%s,"score":%.4f,"words":[%s]}'
    local line =
        format:format(json.encode(key), rank, json.encode(hypothesis.text), hypothesis.score, table.concat(words, ","))
    print(stray_bytes.escape(line))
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
    local decoder = not model.detector and model.decoder
    if format == "ctm" and not (decoder or model.detector) then
        check.fail("--format ctm needs a model that was trained with CTC, or a detector; other words have no times")
    elseif format ~= "json" and not (decoder and decoder.nbest > 1 and not decoder.greedy) then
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

---@param model string its file
---@param inputs string[]
---@return boolean
local function is_brief(model, inputs)
    local file = fs.is_regular(model) and io.open(model)
    if not file then
        return false
    end
    local seconds_left = BRIEF_WORK / fs.rewind(file, model)
    file:close()
    for _, name in ipairs(inputs) do
        local seconds = is_audio_file(name) and utterances.peek_seconds({ name = name }, { channel = 0 })
        seconds_left = seconds_left - (seconds or math.huge)
        if seconds_left < 0 then
            return false
        end
    end
    return true
end

---@param arguments string[]
return function(arguments)
    jit.opt.start("hotloop=2000") -- compiling the loops that only open a model would delay the first words
    local options = parse(arguments)
    if options.live or is_brief(Model.file_of(options.model), options.input) then
        device.prefer_cpu()
    end
    local model, files = Model.load(options.model), {}
    local reading = { allow_pipes = options.allow_pipes, utt2spk = options.utt2spk }
    model.network.gconf.precision = check.choice(options.precision, "--precision", precision.NAMES)
    overrides.apply(model, options, flag_of)
    audio_options.apply(model, options)
    if options.live then
        return listen(model, options)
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
    io.stdout:flush() -- the reader need not wait while the model is freed
end
