-- The share of one core that a detector takes of live audio, from samples as bytes to detections.
--   nerv --device cpu --threads 1 bench/detector.lua MODEL AUDIO [--chunk 0.01]
local wav = require("nerv.wav")

local parser = require("argparse")("bench/detector.lua")
parser:argument("model")
parser:argument("audio")
parser:option("--chunk", "seconds that the stream takes at a time", "0.01", tonumber)
parser:flag("--paced", "wait for each chunk as for a microphone, for 15 s, so that caches go cold in between")
local options = parser:parse(arg)

local ffi = require("ffi")
ffi.cdef("int usleep(unsigned microseconds);")

local model = nerv.Model.load(options.model)
local samples, rate =
    nerv.read_audio(options.audio, { sample_frequency = model.frontend.features.options.sample_frequency })
local pcm, size = wav.to_pcm(samples), 2 * math.ceil(options.chunk * rate)
pcm = options.paced and pcm:sub(1, 2 * 15 * rate) or pcm

local stream, found, started = model:stream(), 0, os.clock() -- the time of all of the process's threads
for first = 1, #pcm, size do
    if options.paced then
        ffi.C.usleep(1e6 * options.chunk)
    end
    stream:accept(pcm:sub(first, first + size - 1))
    found = found + #stream:take()
end
local spent, seconds = os.clock() - started, #pcm / 2 / rate
local format = "%.0f s in chunks of %g s, with %d detections: %.0f us for each chunk, %.2f%% of one core\n"
nerv.printf(format, seconds, options.chunk, found, 1e6 * spent / math.ceil(#pcm / size), 100 * spent / seconds)
