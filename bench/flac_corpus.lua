-- Makes a corpus for timing out of any at 16 kHz: FLAC files of 1 to 16 s, joined from its recordings, with random
-- transcripts of four words a second from 499. Each file is listed under as many keys as the hours need.
--   nerv bench/flac_corpus.lua an4/train --root an4 /tmp/corpus
local ffi = require("ffi")
local fs = require("nerv.fs")

local parser = require("argparse")("bench/flac_corpus.lua")
parser:argument("data", "a data directory or manifest")
parser:argument("out", "receives audio/, train/ and valid/")
parser:option("--root", "where the relative paths of its wav.scp start")
parser:option("--files", nil, "500"):convert(tonumber)
parser:option("--hours", "in train", "40"):convert(tonumber)
local options = parser:parse(arg)

local RATE, SHORTEST, LONGEST, WORDS, WORDS_PER_SECOND, VALID_FILES = 16000, 1, 16, 499, 4, 16

ffi.cdef([[
    typedef struct { int64_t frames; int samplerate, channels, format, sections, seekable; } SF_INFO;
    void *sf_open(const char *path, int mode, SF_INFO *info);
    int64_t sf_write_short(void *file, const short *samples, int64_t count);
    int sf_close(void *file);
]])
local sndfile, SFM_WRITE, FLAC_PCM_16 = ffi.load("libsndfile.so.1"), 0x20, 0x170002

local source, taken = nerv.Corpus(options.data, { root = options.root }), 0
local recordings = source:list("wav.scp")

local function write_joined(path, count)
    local pcm, filled = ffi.new("short[?]", count), 0
    while filled < count do
        local samples = nerv.read_audio(source:audio(recordings:key(taken % recordings:count() + 1)))
        local values, used = samples:pointer(), math.min(samples:ncol(), count - filled)
        for i = 0, used - 1 do
            pcm[filled + i] = values[i]
        end
        filled, taken = filled + used, taken + 1
    end
    local file = sndfile.sf_open(path, SFM_WRITE, ffi.new("SF_INFO", 0, RATE, 1, FLAC_PCM_16))
    assert(file ~= nil and sndfile.sf_write_short(file, pcm, count) == count and sndfile.sf_close(file) == 0, path)
end

local function write_set(name, files, count)
    local audio, text, word = {}, {}, 0
    for i = 1, count do
        local file, words = files[(i - 1) % #files + 1], {}
        for j = 1, math.ceil(WORDS_PER_SECOND * file.seconds) do
            words[j], word = "w" .. word % WORDS, word + math.random(WORDS - 1)
        end
        audio[i], text[i] = ("u%07d %s\n"):format(i, file.path), ("u%07d %s\n"):format(i, table.concat(words, " "))
    end
    fs.make_dirs(options.out .. "/" .. name)
    fs.write(("%s/%s/wav.scp"):format(options.out, name), table.concat(audio))
    fs.write(("%s/%s/text"):format(options.out, name), table.concat(text))
end

math.randomseed(1)
fs.make_dirs(options.out .. "/audio")
local files = {}
for i = 1, options.files do
    local seconds = SHORTEST + (LONGEST - SHORTEST) * math.random()
    files[i] = { path = ("%s/audio/%d.flac"):format(options.out, i), seconds = seconds }
    write_joined(files[i].path, math.floor(seconds * RATE))
end
write_set("train", files, math.ceil(3600 * options.hours / ((SHORTEST + LONGEST) / 2)))
write_set("valid", files, VALID_FILES)
