-- Times one recording through the C API, a Lua stream and nerv decode's own way, in multiples of real time on one
-- thread. The model is open, and has been used.
--   nerv --device cpu --threads 1 bench/embedding.lua MODEL AUDIO [--chunks 0.01 0.1 1000] [--build DIR]
local ffi = require("ffi")
local fs = require("nerv.fs")
local wav = require("nerv.wav")

local parser = require("argparse")("bench/embedding.lua")
parser:argument("model")
parser:argument("audio")
parser:option("--chunks", "seconds in a push"):args("+"):convert(tonumber)
parser:option("--delay", "the option of that name"):convert(tonumber)
parser:flag("--partials", "read the words after each push")
parser:option("--build", "the build directory", "build")
local options = parser:parse(arg)

ffi.cdef((fs.read(options.build .. "/include/nerv.h"):gsub("#ifdef.-#endif", ""):gsub("\n#[^\n]*", "")))
local library = ffi.load(options.build .. "/lib/libnerv.so.0")

local model = nerv.Model.load(options.model)
local samples, rate =
    nerv.read_audio(options.audio, { sample_frequency = model.frontend.features.options.sample_frequency })
local pcm, count = wav.to_pcm(samples), samples:ncol()

local handle, transcript = ffi.new("nerv_recognizer *[1]"), ffi.new("const nerv_transcript *[1]")
local function check(status)
    assert(status == "NERV_OK", status ~= "NERV_OK" and ffi.string(library.nerv_recognizer_error(handle[0])))
end
local delay = options.delay and "delay=" .. options.delay
local list = ffi.new("const char *[2]")
list[0] = delay
check(library.nerv_recognizer_open(handle, options.model, list))

local function by_library(size)
    local values = ffi.cast("const int16_t *", pcm)
    for done = 0, count - 1, size do
        check(library.nerv_recognizer_push_pcm16(handle[0], values + done, math.min(size, count - done)))
        check(options.partials and library.nerv_recognizer_words(handle[0], transcript) or "NERV_OK")
    end
    check(library.nerv_recognizer_end(handle[0]))
    check(library.nerv_recognizer_words(handle[0], transcript))
    return ffi.string(transcript[0].text)
end

local function by_stream(size)
    local stream = model:stream({ whole = nerv.Stream.obstacle(model) ~= nil, delay = options.delay })
    for done = 0, count - 1, size do
        stream:accept(pcm:sub(2 * done + 1, 2 * (done + size)))
        if options.partials then
            stream:partial()
        end
    end
    return stream:finish()[1].text
end

local function offline()
    return model:recognize({ options.audio })[1]
end

-- By the least processor time of three passes.
local function speed(pass, size)
    local least, expected = math.huge, offline()
    for _ = 1, 3 do
        local started = os.clock()
        assert(pass(size) == expected, "the words differ")
        least = math.min(least, os.clock() - started)
    end
    return count / rate / least
end

nerv.printf(
    "%.0f s of audio, from its file: %.0f\n%10s %8s %8s\n",
    count / rate,
    speed(offline),
    "push",
    "C API",
    "Lua"
)
for _, seconds in ipairs(options.chunks or { 0.01, 0.1, 1000 }) do
    local size = math.ceil(seconds * rate)
    nerv.printf("%8g s %8.0f %8.0f\n", seconds, speed(by_library, size), speed(by_stream, size))
end
library.nerv_recognizer_close(handle[0])
