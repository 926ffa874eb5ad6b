-- Times inference from features in memory to posteriors, beside onnxruntime on the exported model:
--   nerv --device cpu --threads 1 bench/inference.lua --python PYTHON [--workloads NAME...] [--batches 1x100...]
-- A batch is UTTERANCESxFRAMES. Its length changes from call to call, by up to 5% either way. The two sides take short
-- turns, and the medians of their times and of the turns' ratios count.
local core = require("nerv.core")
local fs = require("nerv.fs")
local workloads = nerv.include("workloads.lua")

local NETWORKS = {
    lstm = "80-lstm512x3-500:1x1",
    blstm = "blstm-ctc",
    gru = "80-gru256x3-500:1x1",
    conformer = "conformer-ctc",
}

---The peer's fastest of these counts. Without `batch` a graph has no masks, and takes the utterances one by one.
local EXPORTS = { { batch = false, opset = 23 }, { batch = false, opset = 17 }, { batch = true, opset = 23 } }

local parser = require("argparse")("bench/inference.lua")
parser:option("--workloads", "lstm, blstm, gru, conformer, those of bench/train.lua, or model files"):args("+")
parser:option("--batches"):args("+")
parser:option("--precision", "ours; onnxruntime stays in float", "fp32"):choices({ "fp32", "bf16" })
parser:option("--python", "one with onnxruntime; without it, only nerv is timed")
parser:option("--turns", nil, "15"):convert(tonumber)
parser:option("--seconds", "that a turn takes, if a call is shorter", "0.03"):convert(tonumber)
local options = parser:parse(arg)

local function model_named(name)
    if name:find("%.safetensors$") then
        local model = nerv.Model.load(name)
        model.network.gconf.precision = options.precision
        return model
    end
    return nerv.Model({ network = workloads.build(NETWORKS[name] or name, options.precision), logits = true })
end

local function softmax(y)
    core.softmax(y, y)
end

-- Each side is a function of the utterances in a call and of each call's frames, which returns the seconds of all.
local function own_side(model)
    local inference = model:inference()
    local features = nerv.MMatrixFloat(0, model.frontend and model.frontend.raw_dim or model:frame_dim())
    return function(count, lengths)
        if features:nrow() < 1.2 * lengths[1] then
            features = nerv.MMatrixFloat(2 * lengths[1], features:ncol())
            features:fill_normal()
        end
        local start = nerv.now()
        for _, length in ipairs(lengths) do
            local left = count
            local function utterances()
                left = left - 1
                return left >= 0 and "key" or nil, features:rows(0, length)
            end
            for _, posteriors in inference:each(model:prepare(utterances), softmax, true) do
                assert(posteriors:nrow() > 0)
            end
        end
        return nerv.now() - start
    end
end

-- Also returns a function that ends the peer.
local function peer_side(model)
    local folder = assert(io.popen("mktemp -d")):read("*l")
    for i, export in ipairs(EXPORTS) do
        model:save(("%s/%d.onnx"):format(folder, i), export)
    end
    local script = arg[0]:gsub("inference.lua$", "onnxruntime_inference.py")
    local command = "D=%s; mkfifo $D/requests; echo; %s %s --threads %d $D/*.onnx <$D/requests; rm -r $D"
    local replies =
        assert(io.popen(command:format(folder, options.python, fs.quote(script), nerv.device_info().threads)))
    replies:read("*l")
    local requests = assert(io.open(folder .. "/requests", "w"))
    local function ask(count, lengths)
        assert(requests:write(count, " ", table.concat(lengths, " "), "\n") and requests:flush())
        return assert(tonumber(replies:read("*l") or ""), "the peer failed")
    end
    return ask, function()
        requests:close()
        replies:close()
    end
end

local function median(list)
    table.sort(list)
    return list[math.ceil(#list / 2)]
end

local function compare(own, peer, count, frames)
    local function draw(calls)
        local lengths = {}
        for i = 1, calls do
            lengths[i] = math.floor(frames * (0.95 + 0.1 * math.random()) + 0.5)
        end
        return lengths
    end
    own(count, draw(2))
    local calls, ours, theirs, ratios = math.ceil(options.seconds / own(count, draw(1))), {}, {}, {}
    local warm_up = draw(8 * calls)
    own(count, warm_up)
    peer(count, warm_up)
    for turn = 1, options.turns do
        local lengths = draw(calls)
        ours[turn], theirs[turn] = 1e3 * own(count, lengths) / calls, 1e3 * peer(count, lengths) / calls
        ratios[turn] = theirs[turn] / ours[turn]
    end
    return median(ours), median(theirs), median(ratios)
end

local function absent()
    return 0 / 0
end

print("workload", "batch", "ms", "peer", "ratio")
for _, name in ipairs(options.workloads or { "dnn-small", "dnn", "tdnn", "lstm", "blstm", "gru", "conformer" }) do
    local model, peer, dismiss = model_named(name), absent, absent
    if options.python then
        peer, dismiss = peer_side(model)
    end
    local own = own_side(model)
    for _, batch in ipairs(options.batches or { "1x100", "1x1000", "8x300" }) do
        local count, frames = batch:match("^(%d+)x(%d+)$")
        print(("%s\t%s\t%.3f\t%.3f\t%.2f"):format(name, batch, compare(own, peer, tonumber(count), tonumber(frames))))
    end
    dismiss()
end
