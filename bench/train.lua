-- Times one training step (forward, loss, backward, update) as `nerv train` takes it, and prints a JSON line for
-- each workload and precision. Four random batches, already on the device, take turns; the loss is never read.
--   nerv [--device cpu] bench/train.lua --workloads dnn 440-1536x5-5999:relu:384 --precisions bf16
local json = require("nerv.json")
local nn = nerv.nn

local NAMED = {
    ["dnn-small"] = "429-512x3-256:sigmoid:256",
    dnn = "429-2048x7-3001:sigmoid:256",
    ["dnn-4096"] = "429-2048x7-3001:sigmoid:4096",
}

local parser = require("argparse")("bench/train.lua")
parser:option("--workloads", "names, or INPUTS-WIDTHxDEPTH-CLASSES:ACTIVATION:BATCH"):args("+")
parser:option("--precisions"):args("+"):choices({ "fp32", "tf32", "bf16" })
parser
    :option("--modes", "trainer, or script: NERV's three calls with new outputs for each batch")
    :args("+")
    :choices({ "trainer", "script" })
parser:option("--seconds", "timed seconds per line", "1"):convert(tonumber)
local options = parser:parse(arg)

local function trainer_step(network, batches, labels)
    local rows = labels:nrow()
    local step = nerv.Step(network, "train", rows)
    step:inputs(rows)[2]:convert(labels)
    return function(i)
        step:inputs(rows)[1]:convert(batches[i % 4 + 1])
        step:run(rows)
    end, step
end

local function script_step(network, batches, labels)
    network:init(labels:nrow())
    return function(i)
        local input, output = { batches[i % 4 + 1], labels }, {}
        local next_bp_err = { input[1]:create() }
        network:propagate(input, output)
        network:back_propagate({}, next_bp_err, input, output)
        network:update({}, input, output)
    end
end

-- The values in play decide how much power a GPU draws, and so its clock; both sides must start alike.
local function initialize_as_pytorch(network)
    local params = network:get_params().params
    for _, param in ipairs(network:get_params():sorted()) do
        local bound = params[param.id:gsub("bias$", "weight")].trans:nrow() ^ -0.5
        param.trans:fill_uniform(-bound, bound)
    end
end

local function build_step(workload, precision, mode)
    local inputs, width, depth, classes, activation, rows = (NAMED[workload] or workload):match(
        "^(%d+)%-(%d+)x(%d+)%-(%d+):(%a+):(%d+)$"
    )
    if not (inputs and nn[activation]) then
        parser:error("unknown workload " .. workload)
    end
    -- PyTorch's SGD at 0.01 with momentum 0.9 and weight decay 1e-6.
    local gconf = { lrate = 0.1, momentum = 0.9, wcost = 1e-6, precision = precision }
    local blocks, batches, labels = {}, {}, nerv.CuMatrixFloat(rows, 1)
    for i = 1, depth do
        blocks[i] = { nn.affine(tonumber(width)), nn[activation]() }
    end
    table.insert(blocks, nn.affine(tonumber(classes)))
    for i = 1, 4 do
        batches[i] = nerv.CuMatrixFloat(rows, inputs)
        batches[i]:fill_normal()
    end
    labels:fill_uniform(0, classes - 0.5)
    local network = nerv.with_loss(nerv.network(gconf, tonumber(inputs), blocks))
    initialize_as_pytorch(network)
    return (mode == "trainer" and trainer_step or script_step)(network, batches, labels:to(nil, "int"))
end

local function median_ms(step)
    local function timed(count)
        local start = nerv.now()
        for i = 1, count do
            step(i)
        end
        nerv.synchronize()
        return (nerv.now() - start) / count
    end
    timed(3)
    local count, times = math.max(1, math.floor(options.seconds / 5 / timed(2))), {}
    for i = 1, 5 do
        times[i] = timed(count)
    end
    table.sort(times)
    return 1e3 * times[3]
end

for _, workload in ipairs(options.workloads or { "dnn-small", "dnn", "dnn-4096" }) do
    for _, precision in ipairs(options.precisions or { "fp32", "tf32", "bf16" }) do
        for _, mode in ipairs(options.modes or { "trainer" }) do
            if precision == "fp32" or nerv.device_info()["fast_" .. precision] then
                collectgarbage()
                local step, trainer = build_step(workload, precision, mode)
                local ms = math.floor(median_ms(step) * 1e4 + 0.5) / 1e4
                assert(not trainer or trainer:skipped() == 0, "updates were skipped, so the steps were not whole")
                print(json.encode({ workload = workload, precision = precision, mode = mode, ms = ms }))
                io.stdout:flush()
            end
        end
    end
end
