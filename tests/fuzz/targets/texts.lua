-- The text formats that Lua reads: manifests, data directories, lexicons, tokens, configs, specifiers, lists of
-- sounds and CTM.
local fs = require("nerv.fs")
local inputs = require("tests.fuzz.inputs")
local json = require("nerv.json")
local mutate = require("tests.fuzz.mutate")
local parse_options = require("nerv.cli.kaldi_options")

local function reader(named, read, ...)
    local seeds = { ... }
    return {
        seeds = function()
            return seeds
        end,
        read = function(input)
            return inputs.try(named, read, input)
        end,
    }
end

local function visit(corpus)
    for number = 1, corpus:count() do
        local key = corpus:key(number)
        assert(not corpus:audio(key).name:find("|[ \t]*$"))
        corpus:text(key)
        corpus:speaker(key)
        corpus:duration(key)
    end
end

local manifest = reader(
    "input.jsonl",
    function(input)
        visit(nerv.Corpus(inputs.file("input.jsonl", input)))
    end,
    json.encode({ audio_filepath = "a b.wav", text = " x\ty ", duration = 1.5 }),
    json.encode({ audio_filepath = "/b.flac", offset = 2, duration = 1, speaker = 7, id = "é" })
        .. "\n"
        .. json.encode({ audio_filepath = "c.wav", offset = 0, text = json.null })
)

function manifest.mutate(input)
    return math.random(2) == 1 and (input:gsub("[^\n]+", mutate.json, 1)) or nil
end

-- The files of a data directory, with form feeds between them.
local function read_directory(input)
    local next_part = (input .. ("\f"):rep(5)):gmatch("([^\f]*)\f")
    fs.make_dirs(inputs.path("data"))
    for _, name in ipairs({ "wav.scp", "segments", "text", "utt2spk", "utt2dur" }) do
        inputs.file("data/" .. name, next_part())
    end
    visit(nerv.Corpus(inputs.path("data"), { root = inputs.folder }))
end

local function read_lexicon(input)
    local lexicon = nerv.Lexicon(inputs.file("input", input))
    local again = nerv.Lexicon.deserialize(lexicon:serialize(), "input")
    assert(again:serialize() == lexicon:serialize())
    inputs.try("", function()
        local tokens = nerv.Tokens({ unit = "phones", lexicon = lexicon })
        tokens:encode(table.concat(lexicon.words, " "))
        nerv.Decoder({ tokens = tokens })
    end)
end

local function read_transcripts(input)
    local transcripts = nerv.List(inputs.file("input", input), "words")
    for _, unit in ipairs({ "characters", "words" }) do
        local tokens = nerv.Tokens({ unit = unit, transcripts = transcripts })
        tokens:report(transcripts)
        for _, text in transcripts:each() do
            tokens:encode(text)
        end
    end
end

local function read_htk_config(input)
    local config = nerv.htk.read_config(inputs.file("input", input))
    nerv.htk.to_target_kind(inputs.matrix(5, 4), nerv.htk.parse_kind(config.SOURCEKIND or "MFCC_E"), config)
end

local function read_kaldi_config(input)
    local options = { dither = { default = 0 }, use_energy = { default = false }, window_type = { default = "" } }
    parse_options({ "--config=" .. inputs.file("input", input) }, "", options, 0)
end

local function read_sounds(input)
    for _, source in require("nerv.sounds").listed({ inputs.file("input", input) }) do
        assert(not (type(source) == "table" and source.name or source):find("|[ \t]*$"))
    end
end

local function read_ctm(input)
    require("nerv.ctm").read(inputs.file("input", input))
end

local function read_specifier(input)
    nerv.kaldi.is_specifier(input)
    if not inputs.try("cannot write", nerv.kaldi.parse_specifier, input, "write") then
        nerv.kaldi.parse_specifier(input, "read")
    end
end

return {
    manifest,
    reader("data/", read_directory, "r a.wav\ns b.ark:12\fu r 0 1.5\nv s 1 -1\fu x y\fu joe\fv 2.5"),
    reader("input", read_lexicon, ";;; note\nA  AH0\nA(2) EY1 #1\nbe B IY\n", "a 1.0 x\nb 0.5 0.1 1.0 1.0 y 2\n"),
    reader("", read_transcripts, "u one two\nv été 日本\nw\n"),
    reader("", read_htk_config, "HPARM: TARGETKIND = 'MFCC_E_D_A_T_Z' # note\nDELTAWINDOW=3\nSOURCEKIND=MFCC_E\n"),
    reader("input", read_kaldi_config, "--dither=1.5 # note\n--use-energy\n--window_type = povey\n--verbose=2\n"),
    reader("input", read_sounds, "--rir-id 1 --room-id=a rooms/a.wav\n/b.wav\n", "a a.wav\nb b.ark:2\n"),
    reader("input", read_ctm, ";; note\na 1 0.50 0.25 seven 0.9\na A 0 1e-1 six\n"),
    reader("cannot", read_specifier, "ark,s,cs:a.ark", "scp,p: b ", "htk:c", "ark,scp,t:a,b"),
}
