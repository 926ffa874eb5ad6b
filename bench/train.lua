-- Times one training step (forward, loss, backward, update) as `nerv train` takes it, and prints a JSON line for
-- each workload and precision. Four random batches, already on the device, take turns; the loss is never read.
--   nerv [--device cpu] bench/train.lua --workloads dnn 440-1536x5-5999:relu:384 --precisions bf16
-- Under mpirun the ranks divide each batch, and the time includes their sums.
local json = require("nerv.json")
local median_ms = nerv.include("median_ms.lua")
local workloads = nerv.include("workloads.lua")

local parser = require("argparse")("bench/train.lua")
parser:option("--workloads", "names, or " .. workloads.usage()):args("+")
parser:option("--precisions"):args("+"):choices({ "fp32", "tf32", "bf16" })
parser
    :option("--modes", "trainer, or script: NERV's three calls with new outputs for each batch")
    :args("+")
    :choices({ "trainer", "script" })
parser:option("--seconds", "timed seconds per line", "1"):convert(tonumber)
local options = parser:parse(arg)
local link = nerv.parallel.start()
assert(not (link and options.modes), "only the trainer's step runs on several ranks; leave out --modes")

local function trainer_step(network, size, batches, targets)
    local step = nerv.Step(network, "train", batches[1]:nrow())
    local port = step:inputs(size)[2]
    port:convert(targets:rows(0, port:nrow()))
    return function(i)
        step:inputs(size)[1]:convert(batches[i % 4 + 1])
        step:run(size)
    end, step
end

local function script_step(network, size, batches, targets)
    local batch = type(size) == "table" and { lengths = size } or nil
    network:init(batches[1]:nrow())
    return function(i)
        local input, output = { batches[i % 4 + 1], targets }, {}
        local next_bp_err = { input[1]:create() }
        network:propagate(input, output, batch)
        network:back_propagate({}, next_bp_err, input, output, batch)
        network:update({}, input, output, batch)
    end
end

local function own_part(size)
    local first, last = nerv.parallel.share(type(size) == "table" and #size or size)
    return type(size) == "table" and { unpack(size, first + 1, last) } or last - first
end

local function build_step(workload, precision, mode)
    local network, size, targets = workloads.build(workload, precision)
    local batches, rows = {}, 0
    size = own_part(size)
    for _, length in ipairs(type(size) == "table" and size or { size }) do
        rows = rows + length
    end
    for i = 1, 4 do
        batches[i] = nerv.CuMatrixFloat(rows, network.dim_in[1])
        batches[i]:fill_normal()
    end
    return (mode == "trainer" and trainer_step or script_step)(network, size, batches, targets)
end

for _, workload in ipairs(options.workloads or { "dnn-small", "dnn", "dnn-4096" }) do
    for _, precision in ipairs(options.precisions or { "fp32", "tf32", "bf16" }) do
        for _, mode in ipairs(options.modes or { "trainer" }) do
            if precision == "fp32" or nerv.device_info()["fast_" .. precision] then
                collectgarbage()
                local step, trainer = build_step(workload, precision, mode)
                local ms = median_ms(step, options.seconds)
                assert(not trainer or trainer:skipped() == 0, "updates were skipped, so the steps were not whole")
                local line = { workload = workload, precision = precision, mode = mode, ms = ms }
                line.link, line.ranks = link, link and nerv.parallel.size
                io.write(nerv.parallel.rank == 0 and json.encode(line) .. "\n" or "")
                io.stdout:flush()
            end
        end
    end
end
