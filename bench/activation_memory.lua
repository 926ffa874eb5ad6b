-- Prints the memory of a training step's buffers (values, gradients and what layers keep), without that of the weights
-- and the optimizer, as a JSON line for each workload and precision.
--   nerv bench/activation_memory.lua --workloads conformer-ctc conformer-recomputed
local json = require("nerv.json")
local workloads = nerv.include("workloads.lua")

local parser = require("argparse")("bench/activation_memory.lua")
parser:option("--workloads", "names, or " .. workloads.usage()):args("+")
parser:option("--precisions"):args("+"):choices({ "fp32", "tf32", "bf16" })
local options = parser:parse(arg)

local function live_bytes()
    collectgarbage()
    collectgarbage()
    return nerv.device_info().live_bytes
end

for _, workload in ipairs(options.workloads or { "conformer-ctc", "conformer-recomputed" }) do
    for _, precision in ipairs(options.precisions or { "fp32", "bf16" }) do
        local network, size = workloads.build(workload, precision)
        local rows = type(size) == "table" and require("nerv.plan.shape").measure(size, 1) or size
        local before = live_bytes()
        local step = nerv.Step(network, "train", rows)
        step:inputs(size)
        local megabytes = math.floor((live_bytes() - before) / 1e6 + 0.5)
        print(json.encode({ workload = workload, precision = step.plan.precision, megabytes = megabytes }))
    end
end
