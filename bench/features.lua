-- Times features of 16 kHz noise in utterances of 10 s, and prints a JSON line for each kind, in multiples of real
-- time: with the samples on the device already, and with the upload of 16-bit samples from ordinary host memory.
--   nerv [--device cpu] bench/features.lua [--utterances 360]
local json = require("nerv.json")
local wav = require("nerv.wav")

local RATE, UTTERANCE_SECONDS = 16000, 10
local WORKLOADS = {
    { "fbank-80", { num_mel_bins = 80 } },
    { "fbank-80-dither", { num_mel_bins = 80, dither = 1 } },
    { "mfcc-13", { type = "mfcc" } },
}

local parser = require("argparse")("bench/features.lua")
parser:option("--utterances", "in a batch", "360"):convert(tonumber)
parser:option("--seconds", "timed seconds per figure", "0.4"):convert(tonumber)
local options = parser:parse(arg)

local length, offsets = RATE * UTTERANCE_SECONDS, {}
for i = 0, options.utterances do
    offsets[i + 1] = i * length
end
local count = offsets[#offsets]
local noise = nerv.MMatrixFloat(1, count)
noise:fill_uniform(-8000, 8000, 1)
local bytes = wav.to_pcm(noise)
local host = wav.from_pcm(bytes)
local resident = host:to("cuda")

local function times_real_time(features, samples)
    local function run()
        features:compute_packed(samples, offsets)
        nerv.synchronize()
    end
    for _ = 1, 3 do
        run()
    end
    local started, batches = nerv.now(), 0
    repeat
        run()
        batches = batches + 1
    until nerv.now() - started >= options.seconds
    return math.floor(batches * count / RATE / (nerv.now() - started))
end

local function difference_from_host(features)
    local difference = features:compute_packed(bytes, offsets):to("cpu") - features:compute_packed(host, offsets)
    difference:abs(difference)
    return difference:rowmax():trans():rowmax():get_elem(0)
end

for _, workload in ipairs(WORKLOADS) do
    local features = nerv.Features(workload[2])
    print(json.encode({
        workload = workload[1],
        device = nerv.device_info().hardware,
        batch_seconds = count / RATE,
        on_device = times_real_time(features, resident),
        with_upload = times_real_time(features, bytes),
        largest_difference = difference_from_host(features),
    }))
end
