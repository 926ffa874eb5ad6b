-- Times CTC's loss and gradient alone, and prints a JSON line for each shape and type.
--   nerv [--device cpu] bench/ctc.lua --shapes 32x400x72x60
local Layout = require("nerv.layout")
local core = require("nerv.core")
local json = require("nerv.json")
local median_ms = nerv.include("median_ms.lua")
local matrix = require("nerv.matrix")

local parser = require("argparse")("bench/ctc.lua")
parser:option("--shapes", "each UTTERANCESxFRAMESxCLASSESxLABELS"):args("+")
parser:option("--types"):args("+"):choices({ "float", "double", "bf16" })
parser:option("--seconds", "timed seconds per line", "0.3"):convert(tonumber)
local options = parser:parse(arg)

local function even_layout(utterances, frames)
    local layout, lengths = Layout("compute", utterances * frames, utterances, frames, 0), {}
    for i = 1, utterances do
        lengths[i] = frames
    end
    layout:set(lengths)
    return layout.handle
end

local function arguments(element, utterances, frames, classes, labels)
    local logits = matrix.class("compute", element)(utterances * frames, classes)
    local targets = nerv.CuMatrixFloat(utterances, labels)
    logits:fill_normal()
    targets:fill_uniform(1, classes - 0.5)
    return {
        layout = even_layout(utterances, frames),
        utterances = even_layout(utterances, 1),
        logits = logits,
        targets = targets:to(nil, "int"),
        gradient = logits:create(),
    }
end

for _, shape in ipairs(options.shapes or { "32x400x72x60", "16x250x500x40", "8x2000x32x700" }) do
    local sizes = { shape:match("^(%d+)x(%d+)x(%d+)x(%d+)$") }
    for i = 1, 4 do
        sizes[i] = tonumber(sizes[i]) or parser:error("unknown shape " .. shape)
    end
    for _, element in ipairs(options.types or { "float", "bf16" }) do
        local args = arguments(element, unpack(sizes))
        local ms = median_ms(function()
            core.ctc(args)
        end, options.seconds)
        print(json.encode({ shape = shape, type = element, ms = ms }))
    end
end
