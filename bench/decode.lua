-- Times a CTC model on a data directory, in multiples of real time, with reading, features and network included:
--   nerv --device cpu --threads 1 bench/decode.lua MODEL DATA_DIR
-- With --join, it writes a data directory whose one recording repeats the utterances, to try nerv decode's memory on:
--   nerv --device cpu bench/decode.lua MODEL DATA_DIR --join OUT_DIR [--minutes 60]
local fs = require("nerv.fs")
local utterances = require("nerv.utterances")
local wav = require("nerv.wav")

local parser = require("argparse")("bench/decode.lua")
parser:argument("model")
parser:argument("data")
parser:option("--join"):argname("OUT_DIR")
parser:option("--minutes", "of the joined recording", "60", tonumber)
parser:option("--chunk", "seconds that a stream takes at a time", "0.1", tonumber)
local options = parser:parse(arg)

local model, corpus = nerv.Model.load(options.model), nerv.Corpus(options.data, { ignore_features = true })
local rate, recordings, seconds = model.frontend.features.options.sample_frequency, {}, 0
for key, source in corpus:each() do
    local samples = nerv.read_audio(source, { sample_frequency = rate, allow_downsample = true })
    local stats = nerv.cmvn_stats(model.frontend.features:compute(samples)) -- for a stream, if the model needs any
    recordings[#recordings + 1] = { key = key, samples = samples, stats = stats }
    seconds = seconds + samples:ncol() / rate
end

local function join()
    local parts, texts, size = {}, {}, 0
    while size < 2 * rate * 60 * options.minutes do
        local recording = recordings[#parts % #recordings + 1]
        recording.bytes = recording.bytes or wav.to_pcm(recording.samples)
        parts[#parts + 1], texts[#texts + 1], size =
            recording.bytes, corpus:text(recording.key), size + #recording.bytes
    end
    fs.make_dirs(options.join)
    fs.write(options.join .. "/long.wav", wav.encode(table.concat(parts), rate))
    fs.write(options.join .. "/wav.scp", "long long.wav\n")
    fs.write(options.join .. "/utt2spk", "long long\n")
    fs.write(options.join .. "/text", "long " .. table.concat(texts, " ") .. "\n")
end

-- The best of three passes; `pass` scores what it decodes.
local function time(name, pass)
    local least, errors = math.huge, nil
    for _ = 1, 3 do
        local started = nerv.now()
        errors = nerv.ErrorRate()
        pass(errors)
        least = math.min(least, nerv.now() - started)
    end
    local quality = errors.words > 0 and (", WER %.2f%%"):format(errors:percent()) or ""
    nerv.printf("%-28s %6.0f x real time%s\n", name, seconds / least, quality)
end

local function network_alone()
    for _ in model:inference():each(utterances.open(model, options.data)) do
    end
end

local function offline(errors)
    for key, hypotheses in model:transcribe(utterances.open(model, options.data)) do
        errors:add(corpus:text(key) or "", hypotheses[1].text)
    end
end

local function live(errors)
    local size = math.ceil(options.chunk * rate)
    for _, recording in ipairs(recordings) do
        local stream, samples = model:stream({ stats = recording.stats }), recording.samples
        for first = 0, samples:ncol() - 1, size do
            stream:accept(samples:cols(first, math.min(first + size, samples:ncol())))
        end
        errors:add(corpus:text(recording.key) or "", stream:finish()[1].text)
    end
end

if options.join then
    return join()
end
nerv.printf("%d utterances, %.0f s\n", #recordings, seconds)
time("features and network", network_alone)
time("with beam search", offline)
if not nerv.Stream.obstacle(model, { stats = recordings[1].stats }) then
    time(("streams of %g s chunks"):format(options.chunk), live)
end
