-- Times the attention layer alone, and prints a JSON line for each shape, precision and variant. On a GPU the calls are
-- replayed from a CUDA graph, as in training. bench/torch_attention.py is PyTorch's side.
--   nerv [--device cpu] bench/attention.lua --shapes 16x250x4x64 32x25-400x4x36 --variants full causal
local Layout = require("nerv.layout")
local Shape = require("nerv.plan.shape")
local core = require("nerv.core")
local json = require("nerv.json")
local median_ms = nerv.include("median_ms.lua")
local matrix = require("nerv.matrix")

local VARIANTS = {
    full = {},
    causal = { chunk = 1 },
    chunked = { chunk = 16, left_chunks = 4 },
    dropout = { dropout = 0.1 },
    rotary = { positions = "rotary" },
    relative = { positions = "relative" },
}
local CALLS_IN_A_GRAPH = 12

local parser = require("argparse")("bench/attention.lua")
parser:option("--shapes", "each UTTERANCESxFRAMESxHEADSxWIDTH; FRAMES may be a range"):args("+")
parser:option("--precisions"):args("+"):choices({ "fp32", "tf32", "bf16" })
parser:option("--variants"):args("+"):choices(require("nerv.check").sorted_keys(VARIANTS))
parser:option("--seconds", "timed seconds per figure", "0.2"):convert(tonumber)
local options = parser:parse(arg)

local function parse(shape)
    local utterances, shortest, longest, heads, width = shape:match("^(%d+)x(%d+)%-?(%d*)x(%d+)x(%d+)$")
    local lengths = {}
    for i = 1, tonumber(utterances) or parser:error("unknown shape " .. shape) do
        lengths[i] = shortest
            + math.floor(((tonumber(longest) or shortest) - shortest) * (i - 1) / math.max(1, utterances - 1))
    end
    return lengths, tonumber(heads), heads * width
end

local function microseconds(action)
    action()
    if not nerv.device_info().is_gpu then
        return math.floor(1000 * median_ms(action, options.seconds) + 0.5)
    end
    local recording = core.record("compute", function()
        for _ = 1, CALLS_IN_A_GRAPH do
            action()
        end
    end)
    local ms = median_ms(function()
        core.replay(recording)
    end, options.seconds)
    return math.floor(1e4 * ms / CALLS_IN_A_GRAPH + 0.5) / 10
end

-- Calls the layer as a plan does.
local function time(shape, precision, variant)
    local lengths, heads, width = parse(shape)
    local rows, longest = Shape.measure(lengths, 1)
    local Stored = matrix.class("compute", precision == "bf16" and "bf16" or "float")
    local network = nerv.network({ precision = precision }, 3 * width, nerv.nn.attention(heads, VARIANTS[variant]))
    local layer = require("nerv.plan.graph").flatten(network).nodes[1].layer
    local batch = { layout = Layout("compute", rows, #lengths, longest, 0), kept = {} }
    batch.layout:set(lengths)
    for name, kept in pairs(layer.keeps) do
        batch.kept[name] = ((kept.real or kept.rows) and nerv.CuMatrixFloat or Stored)(kept.rows or rows, kept.width)
    end
    local x, y, dx, dy = Stored(rows, 3 * width), Stored(rows, width), Stored(rows, 3 * width), Stored(rows, width)
    x:fill_normal()
    dy:fill_normal()
    local function forward()
        layer:propagate({ x }, { y }, batch)
    end
    return microseconds(forward),
        microseconds(function()
            forward()
            layer:back_propagate({ dy }, { dx }, { x }, { y }, batch)
        end)
end

for _, shape in ipairs(options.shapes or { "16x250x4x64", "16x250x4x36", "16x250x4x128", "2x2000x4x64" }) do
    for _, precision in ipairs(options.precisions or { "fp32", "tf32", "bf16" }) do
        local available = precision == "fp32" or nerv.device_info()["fast_" .. precision]
        for _, variant in ipairs(available and (options.variants or { "full" }) or {}) do
            local line = { shape = shape, precision = precision, variant = variant }
            line.forward_us, line.both_us = time(shape, precision, variant)
            print(json.encode(line))
        end
    end
end
