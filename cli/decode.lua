---`nerv decode`: prints "key words" for each utterance.
local Model = require("nerv.model")
local fs = require("nerv.fs")
local kaldi = require("nerv.kaldi")
local utterances = require("nerv.utterances")

local LISTS = { json = true, jsonl = true, scp = true, ark = true }

---@param key string
---@param words string
local function show(key, words)
    print(words == "" and key or key .. " " .. words)
end

---@param name string
---@return boolean
local function lists_utterances(name)
    return kaldi.is_specifier(name) or fs.is_directory(name) or LISTS[name:match("%.(%w+)$")] == true
end

---@param arguments string[]
return function(arguments)
    local parser = require("argparse")("nerv decode", "Print the words in recordings, as lines of: key words.")
    parser:argument("model", "a .safetensors file from nerv train")
    parser
        :argument(
            "input",
            "a data directory, a .json or .jsonl manifest or an rspecifier; or WAV, FLAC or NIST SPHERE files, "
                .. "whose keys are their names without folder and extension"
        )
        :args("+")
    parser:option("--utt2spk", "for a model that normalises by speaker"):argname("FILE")
    parser:flag("--allow-pipes", "run the commands that wav.scp or feats.scp holds")
    parser:epilog("Example: nerv decode runs/digits/final.safetensors seven.wav")
    local options = parser:parse(arguments)
    local model, files = Model.load(options.model), {}
    local reading = { allow_pipes = options.allow_pipes, utt2spk = options.utt2spk }
    local function decode_files()
        for i, words in ipairs(#files > 0 and model:recognize(files) or {}) do
            show(files[i]:match("[^/]*$"):gsub("%.%w+$", ""):gsub("%s", "_"), words)
        end
        files = {}
    end
    for _, input in ipairs(options.input) do
        if lists_utterances(input) then
            decode_files()
            for key, words in model:classify(utterances.open(model, input, reading)) do
                show(key, words)
            end
        else
            files[#files + 1] = input
        end
    end
    decode_files()
end
