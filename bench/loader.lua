-- Trains an epoch on compressed archives as `nerv train` does, and prints a JSON line with its frames/s and the peak
-- of host memory. The archives repeat 64 random utterances under new keys, 13 wide; deltas and context make that 429.
--   nerv bench/loader.lua --hours 100 --precision bf16
-- Compare with `nerv bench/train.lua --workloads dnn`, whose network and optimizer these are.
local fs = require("nerv.fs")
local json = require("nerv.json")
local peak_megabytes = nerv.include("peak_megabytes.lua")

local parser = require("argparse")("bench/loader.lua")
parser:option("--hours", "of frames, at 100 a second", "100"):convert(tonumber)
parser:option("--seconds", "of an utterance, on average", "5"):convert(tonumber)
parser:option("--precision", nil, "bf16"):choices({ "fp32", "tf32", "bf16" })
parser:option("--network", "WIDTHxDEPTH-CLASSES", "2048x7-3001")
parser:option("--batch-size", nil, "256"):convert(tonumber)
local options = parser:parse(arg)
local width, depth, classes = options.network:match("^(%d+)x(%d+)%-(%d+)$")
if not width then
    parser:error("unknown network " .. options.network)
end

local DISTINCT, ARCHIVES, DIM = 64, 16, 13

local CONFIG = [[
local nn, folder, network = nerv.nn, %q, {}
for i = 1, %d do
    network[i] = { nn.affine(%d), nn.sigmoid() }
end
table.insert(network, nn.affine(%d))
local function set(name)
    return { features = "scp:" .. folder .. name .. ".scp", alignments = "ark:" .. folder .. name .. ".ali" }
end
return {
    train = set("train"), valid = set("valid"), deltas = {}, context = 5, network = network,
    optimizer = "sgd", lrate = 0.1, momentum = 0.9, wcost = 1e-6, epochs = 1, newbob = false,
}]]

local folder = assert(io.popen("mktemp -d")):read() .. "/"

local function encode(value, format)
    nerv.kaldi.write(folder .. "object", value, format)
    return fs.read(folder .. "object")
end

local function random_utterance(frames)
    local features, labels = nerv.MMatrixFloat(frames, DIM), nerv.MMatrixFloat(frames, 1)
    features:fill_normal()
    labels:fill_uniform(0, classes - 0.5)
    return {
        frames = frames,
        features = encode(features, { compress = true }),
        alignment = encode(labels:to(nil, "int"), { content = "alignment" }),
    }
end

local function write_set(name, frames, utterances)
    local script, alignments =
        assert(io.open(folder .. name .. ".scp", "w")), assert(io.open(folder .. name .. ".ali", "w"))
    local count, written = 0, 0
    for part = 1, ARCHIVES do
        local path, offset = ("%s%s.%d.ark"):format(folder, name, part), 0
        local archive = assert(io.open(path, "w"))
        while written < frames * part / ARCHIVES do
            local key, utterance = ("utterance%09d "):format(count), utterances[count % DISTINCT + 1]
            assert(archive:write(key, utterance.features))
            assert(alignments:write(key, utterance.alignment))
            assert(script:write(("%s%s:%d\n"):format(key, path, offset + #key)))
            count, written, offset = count + 1, written + utterance.frames, offset + #key + #utterance.features
        end
        assert(archive:close())
    end
    assert(script:close() and alignments:close())
    return count, written
end

local function measure()
    local utterances = {}
    for i = 1, DISTINCT do
        utterances[i] = random_utterance(math.ceil(100 * options.seconds * (0.5 + i / DISTINCT)))
    end
    local count, frames = write_set("train", options.hours * 360000, utterances)
    write_set("valid", 10000, utterances)
    fs.write(folder .. "config.lua", CONFIG:format(folder, depth, width, classes))
    local started = nerv.now()
    nerv.train(
        folder .. "config.lua",
        { "out=" .. folder .. "run", "precision=" .. options.precision, "batch_size=" .. options.batch_size }
    )
    local epoch = json.decode(fs.read(folder .. "run/metrics.jsonl"):match("[^\n]+"), "metrics.jsonl")
    assert(epoch.skipped_batches == 0, "updates were skipped, so the steps were not whole")
    return {
        utterances = count,
        frames = frames,
        precision = options.precision,
        frames_per_second = math.floor(epoch.frames_per_second),
        ms_per_batch = math.floor(1e7 * options.batch_size / epoch.frames_per_second + 0.5) / 1e4,
        seconds_in_all = math.ceil(nerv.now() - started),
        peak_host_mb = math.ceil(peak_megabytes()),
    }
end

local ok, result = pcall(measure)
os.execute("rm -r " .. fs.quote(folder))
print(json.encode(assert(ok and result, result)))
