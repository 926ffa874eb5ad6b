-- Times a process from its start until it prints the words of a short recording, by nerv decode and by the C example:
--   nerv --device cpu bench/first_transcript.lua AUDIO [MODEL|FAMILY]... [--build DIR]
-- A family is a network of the training benchmark. Its weights are random, so it is decoded greedily.
local fs = require("nerv.fs")
local workloads = nerv.include("workloads.lua")

local FAMILIES = {
    ["dnn-small"] = { "dnn-small", bins = 39, context = 5 },
    dnn = { "dnn", bins = 39, context = 5 },
    tdnn = { "tdnn", bins = 40 },
    lstm = { "80-lstm512x3-500:1x1", bins = 80 },
    blstm = { "blstm-ctc", bins = 40, context = 1 },
    gru = { "80-gru256x3-500:1x1", bins = 80 },
    conformer = { "conformer-ctc", bins = 80 },
}

local parser = require("argparse")("bench/first_transcript.lua")
parser:argument("audio")
parser:argument("models", "files, or families; by default all of those"):args("*")
parser:option("--build", "the build directory", "build")
parser:option("--runs", "of which the median counts", "7", tonumber)
parser:option("--keep", "a folder for the families' models"):argname("DIR")
local options = parser:parse(arg)

local samples, rate = nerv.read_audio(options.audio)

local function save_family(family, path)
    local network, symbols = nerv.Model({ network = workloads.build(family[1]) }):body(), {}
    for i = 1, network.dim_out[1] do
        symbols[i] = ("w%04d"):format(i)
    end
    local features = { sample_frequency = rate, num_mel_bins = family.bins }
    nerv.Model({
        network = network,
        frontend = nerv.Frontend({ features = features, context = family.context }),
        decoder = nerv.Decoder({ tokens = nerv.Tokens({ unit = "words", symbols = symbols }), greedy = true }),
    }):save(path)
end

-- This includes the start of a shell, which drops the variables that this process has set.
local function median_ms(command, path)
    local times = {}
    command = ("unset OPENBLAS_NUM_THREADS GOMP_SPINCOUNT; exec %s %s %s"):format(
        command,
        fs.quote(path),
        fs.quote(options.audio)
    )
    for i = 1, options.runs do
        local started = nerv.now()
        local output = assert(io.popen(command))
        assert(output:read(), "no words from " .. command)
        times[i] = 1e3 * (nerv.now() - started)
        output:close()
    end
    table.sort(times)
    return times[math.ceil(#times / 2)]
end

local build = fs.quote(options.build)
nerv.printf("%.1f s of audio\n%-44s %6s %12s %12s\n", samples:ncol() / rate, "model", "MB", "nerv decode", "C API")
for _, name in ipairs(options.models[1] and options.models or require("nerv.check").sorted_keys(FAMILIES)) do
    local family = FAMILIES[name]
    local path = family and ("%s/%s.safetensors"):format(options.keep or options.build, name) or name
    if family and not fs.exists(path) then
        save_family(family, path)
    end
    local by_command = median_ms(build .. "/bin/nerv decode", path)
    local by_library = median_ms(build .. "/tests/capi/transcribe", path)
    nerv.printf("%-44s %6.1f %9.0f ms %9.0f ms\n", name, #fs.read(path) / 1e6, by_command, by_library)
    if family and not options.keep then
        os.remove(path)
    end
end
