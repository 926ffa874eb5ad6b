---`nerv score`: Kaldi's compute-wer, or a detector's misses and false accepts.
local Corpus = require("nerv.corpus")
local ErrorRate = require("nerv.error_rate")
local List = require("nerv.list")
local check = require("nerv.check")
local detections = require("nerv.cli.score_detections")
local fs = require("nerv.fs")
local kaldi = require("nerv.kaldi")
local parse = require("nerv.cli.kaldi_options")

local USAGE = [[nerv score [--mode=M | --detect=WORDS] REF HYP

REF and HYP have lines of "key words". Each is a path, "-", "command |" or ark: and one of those.
REF may also be a data directory, or a folder of recordings and transcripts.
With --detect, REF is a data directory or CTM, and HYP is CTM.
Example: nerv decode final.safetensors data/dev | nerv score data/dev/text -]]

---@type nerv.KaldiOptions
local OPTIONS = {
    mode = { default = "strict", help = "a missing hypothesis is an error; present leaves it out; all counts it" },
    text = { default = true, help = "accepted, as in Kaldi; transcripts are always text" },
}
for name, option in pairs(detections.OPTIONS) do
    OPTIONS[name] = option
end

---@param name string
---@return nerv.List
local function read_transcripts(name)
    if fs.is_directory(name) then
        return Corpus(name):list("text") or check.fail("%s has no file named text", name)
    end
    return List(kaldi.is_specifier(name) and kaldi.parse_specifier(name, "read").name or name)
end

---@param arguments string[]
return function(arguments)
    local options, references, hypotheses = parse(arguments, USAGE, OPTIONS, 2)
    if detections.are_wanted(options) then
        return kaldi.write_text("-", detections.score(references, hypotheses, options))
    end
    local rate = ErrorRate.of_lists(read_transcripts(references), read_transcripts(hypotheses), options.mode)
    if rate.sentences == 0 then
        check.fail("there is nothing to score: %s and %s have no key in common", references, hypotheses)
    end
    kaldi.write_text("-", tostring(rate) .. "\n")
end
