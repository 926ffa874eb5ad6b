-- Time and memory to load a generated 4-gram model, from its ARPA file and then from a model file:
--   nerv --device cpu bench/language_model.lua write FILE [--entries N]    FILE.gz is gzipped
--   nerv --device cpu bench/language_model.lua load FILE [--save MODEL]
--   nerv --device cpu bench/language_model.lua load MODEL.safetensors
-- The n-grams come in no order and their words are uniform, so no cache helps the reader.
local fs = require("nerv.fs")
local peak_megabytes = nerv.include("peak_megabytes.lua")

local parser = require("argparse")("bench/language_model.lua")
parser:argument("action"):choices({ "write", "load" })
parser:argument("file")
parser:option("--entries", "n-grams of all orders", "20000000", tonumber)
parser:option("--save", "a model file, with a network of characters"):argname("MODEL")
local options = parser:parse()

local SHARES = { 0.01, 0.25, 0.39, 0.35 }
local PRIME, LETTERS = 15485863, "abcdefghijklmnopqrstuvwxyz"

local function vocabulary(size)
    local words, seen = { [0] = "<s>", "</s>", "<unk>" }, {}
    while #words < size - 1 do
        local word = ("."):rep(math.random(3, 11)):gsub(".", function()
            return string.char(LETTERS:byte(math.random(#LETTERS)))
        end)
        words[#words + 1], seen[word] = not seen[word] and word or nil, true
    end
    return words
end

local function write()
    local counts = {}
    for order, share in ipairs(SHARES) do
        counts[order] = math.floor(share * options.entries)
    end
    local words = vocabulary(counts[1])
    -- N-gram i extends one of the order below; those that extend the same one get different words.
    local function ngram(order, i)
        if order == 1 then
            return words[i]
        end
        local parent, child = i % counts[order - 1], math.floor(i / counts[order - 1])
        return ngram(order - 1, parent) .. " " .. words[(parent * 7919 % PRIME + child * 101) % counts[1]]
    end
    local is_gzip = options.file:find("%.gz$")
    local file = assert(is_gzip and io.popen("gzip -1 >" .. fs.quote(options.file), "w") or io.open(options.file, "w"))
    file:write("\\data\\\n")
    for order, count in ipairs(counts) do
        file:write(("ngram %d=%d\n"):format(order, count))
    end
    for order, count in ipairs(counts) do
        file:write(("\n\\%d-grams:\n"):format(order))
        local format = order < #counts and "%.6f\t%s\t%.7f\n" or "%.6f\t%s\n"
        for i = 0, count - 1 do
            file:write(format:format(-6 * math.random(), ngram(order, i * PRIME % count), -math.random()))
        end
    end
    file:write("\n\\end\\\n")
    assert(file:close())
end

local function report(what, started)
    nerv.printf("%-28s %6.2f s, %4.0f MB at the peak so far\n", what, nerv.now() - started, peak_megabytes())
    return nerv.now()
end

local function load()
    local started = nerv.now()
    if options.file:find("%.safetensors$") then
        nerv.Model.load(options.file)
        return report("the model file, and its tree", started)
    end
    local lm = nerv.LanguageModel(options.file)
    started = report("the ARPA file", started)
    local tokens = nerv.Tokens({ unit = "characters", transcripts = { LETTERS .. " a" } })
    local decoder = nerv.Decoder({ tokens = tokens, lm = lm })
    report(("a tree of its %d words"):format(#lm.words), started)
    if options.save then
        local network = nerv.network({}, 1, { nerv.nn.affine(tokens:count()) })
        nerv.Model({ network = network, decoder = decoder }):save(options.save)
    end
end

math.randomseed(1)
local action = options.action == "write" and write or load
action()
