-- The share of one core that a detector takes of live audio, from samples as bytes to detections.
--   nerv --device cpu --threads 1 bench/detector.lua MODEL AUDIO [--chunk 0.01] [--paced 10]
local wav = require("nerv.wav")

local parser = require("argparse")("bench/detector.lua")
parser:argument("model")
parser:argument("audio")
parser:option("--chunk", "seconds that the stream takes at a time", "0.01", tonumber)
parser:option("--paced", "for so many seconds, wait for each chunk as for a microphone"):convert(tonumber)
parser:option("--delay", "the stream's"):convert(tonumber)
local options = parser:parse(arg)

local ffi = require("ffi")
ffi.cdef("int usleep(unsigned microseconds);")

local model = nerv.Model.load(options.model)
local samples, rate =
    nerv.read_audio(options.audio, { sample_frequency = model.frontend.features.options.sample_frequency })
local pcm, size = wav.to_pcm(samples), 2 * math.ceil(options.chunk * rate)
pcm = options.paced and pcm:sub(1, 2 * math.floor(options.paced * rate)) or pcm

-- The processor time, of all threads, for handing each chunk to `accept`.
local function feed(accept)
    local started = os.clock()
    for first = 1, #pcm, size do
        if options.paced then
            ffi.C.usleep(1e6 * options.chunk)
        end
        accept(pcm:sub(first, first + size - 1))
    end
    return os.clock() - started
end

local stream, found, seconds = model:stream({ delay = options.delay }), 0, #pcm / 2 / rate
for _ = 1, 30 / options.chunk do -- leaves the start of the libraries and of the compiler out
    stream:accept(("\0"):rep(size))
end
local spent = feed(function(chunk)
    stream:accept(chunk)
    found = found + #stream:take()
end)
local format = "%.0f s in chunks of %g s, with %d detections: %.0f us for each chunk, %.2f%% of one core\n"
nerv.printf(format, seconds, options.chunk, found, 1e6 * spent / math.ceil(#pcm / size), 100 * spent / seconds)
if options.paced then
    pcm = pcm:sub(1, 2 * rate)
    nerv.printf("the waiting alone takes %.2f%%\n", 100 * feed(function() end))
end
