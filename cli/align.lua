---`nerv align`: prints the times of the words in transcripts, as CTM.
local Corpus = require("nerv.corpus")
local List = require("nerv.list")
local Model = require("nerv.model")
local audio_options = require("nerv.cli.audio_options")
local check = require("nerv.check")
local ctm = require("nerv.ctm")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local utterances = require("nerv.utterances")

local WARNINGS_SHOWN = 10

---@param arguments string[]
---@return table options
local function parse(arguments)
    local parser = require("argparse")(
        "nerv align",
        "Print when each word of the transcripts is spoken, as CTM: key 1 start duration word confidence."
    )
    parser:argument("model", "a .safetensors file from training with CTC")
    parser:argument("input", "a data directory or a manifest; or with --text, an rspecifier")
    parser:option("--text", "transcripts in place of the input's own, as lines of: key words"):argname("FILE")
    parser:option("--lexicon", "in place of the model's"):argname("FILE")
    parser:flag("--tokens", "print a line for each phone or character")
    parser:option("--utt2spk", "for a model that normalises by speaker"):argname("FILE")
    parser:flag("--allow-pipes", "run the commands that wav.scp or feats.scp holds")
    audio_options.declare(parser)
    parser:epilog("Example: nerv align runs/an4/final.safetensors data/dev >dev.ctm")
    return parser:parse(arguments)
end

---@param options table
---@return nerv.List
local function transcripts(options)
    local list = options.text and List(options.text, "words")
        or not kaldi.is_specifier(options.input)
            and Corpus(options.input, { allow_pipes = options.allow_pipes }):list("text")
    if not list or list:count() == 0 then
        return check.fail("%s gives no transcripts; name a file of them with --text", options.text or options.input)
    end
    return list
end

---@param arguments string[]
return function(arguments)
    local options = parse(arguments)
    local model, texts = Model.load(options.model), transcripts(options)
    audio_options.apply(model, options)
    model.decoder = model:need_decoder():with({ lexicon = options.lexicon, greedy = true }) -- which builds no tree
    local input =
        utterances.open(model, options.input, { allow_pipes = options.allow_pipes, utt2spk = options.utt2spk })
    local function text_of(key)
        return texts:find(key) and texts:get(key)
    end
    local aligned, skipped = 0, 0
    for key, alignment, why in model:align(input, text_of) do
        if alignment then
            aligned = aligned + 1
            for _, word in ipairs(alignment.words) do
                io.write(ctm.format(key, options.tokens and word.tokens or { word }))
            end
        else
            skipped = skipped + 1
            if skipped <= WARNINGS_SHOWN then
                utterances.warn_skipped(key, assert(why))
            end
        end
    end
    check.that(aligned > 0, 0, "the number of utterances aligned", "at least 1")
    log.info("aligned %d utterances, and skipped %d", aligned, skipped)
end
