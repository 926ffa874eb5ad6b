-- Trains the network of the conformer-ctc workload with `nerv train`, on a corpus from bench/flac_corpus.lua that is
-- read, decoded, changed in speed, turned into features and masked anew in each epoch. Prints a JSON line with each
-- epoch's frames per second, the last as a share of the workload's, and the number of graphs that were captured.
--   nerv bench/audio_training.lua /tmp/corpus [key=value]...
local core = require("nerv.core")
local fs = require("nerv.fs")
local json = require("nerv.json")
local median_ms = nerv.include("median_ms.lua")
local workloads = nerv.include("workloads.lua")

local parser = require("argparse")("bench/audio_training.lua")
parser:argument("corpus", "also receives the config and the runs")
parser:argument("settings", "as nerv train takes them"):args("*")
local options = parser:parse(arg)

local CONFIG = [[
local nn, data, blocks = nerv.nn, nerv.option("data"), {}
for i = 1, 12 do
    blocks[i] = nn.conformer()
end
return {
    train = data .. "/train",
    valid = data .. "/valid",
    features = { num_mel_bins = 80 },
    speeds = { 0.9, 1, 1.1 },
    spec_augment = true,
    cache_size = 0,
    tokens = "words",
    decoder = { greedy = true },
    network = { nn.stack(4), nn.affine(256), blocks, nn.affine() },
    precision = "bf16",
    batch_size = 16000,
    lrate = 1e-4,
    wcost = 0.01,
    clip_norm = 0, -- as in the workload
    epochs = 6,
}
]]

local function workload_speed()
    local network, lengths, targets = workloads.build("conformer-ctc", "bf16")
    local frames = nerv.CuMatrixFloat(#lengths * lengths[1], network.dim_in[1])
    local step = nerv.Step(network, "train", frames:nrow())
    frames:fill_normal()
    step:inputs(lengths)[2]:convert(targets)
    return 1e3
        * frames:nrow()
        / median_ms(function()
            step:inputs(lengths)[1]:convert(frames)
            step:run(lengths)
        end, 0.3)
end

local result, record = { workload = workload_speed(), graphs = 0, frames_per_second = {} }, core.record
function core.record(...)
    result.graphs = result.graphs + 1
    return record(...)
end

local config, out = options.corpus .. "/config.lua", ("%s/runs/%.6f"):format(options.corpus, nerv.now())
fs.write(config, CONFIG)
collectgarbage()
nerv.train(config, { "data=" .. options.corpus, "out=" .. out, unpack(options.settings) })
for line in io.lines(out .. "/metrics.jsonl") do
    table.insert(result.frames_per_second, math.floor(json.decode(line).frames_per_second))
end
result.share = result.frames_per_second[#result.frames_per_second] / result.workload
print(json.encode(result))
