-- A language model of characters: an LSTM trained by truncated BPTT over parallel streams of a text. It reports its
-- perplexity on the text's last tenth, which it has not been trained on, and then writes some text of its own.
--   nerv examples/char_lm.lua TEXT_FILE [--epochs N] [--prompt TEXT]
local parser = require("argparse")("nerv examples/char_lm.lua", "Train a character language model, and sample from it.")
parser:argument("text", "a file in UTF-8")
parser:option("--epochs", "passes over the text", "10", tonumber)
parser:option("--cells", "in the LSTM", "256", tonumber)
parser:option("--prompt", "the start of the sample; by default the text's first character")
parser:option("--length", "characters to sample", "400", tonumber)
parser:option("--temperature", "below 1, likely characters are favoured", "0.7", tonumber)
parser:option("--seed", "of the weights and the sample", "1", tonumber)
local options = parser:parse(arg)

local nn, Ints = nerv.nn, nerv.CuMatrixInt
local STREAMS, CHUNK, LRATE = 16, 48, 1e-2
local CHARACTER = "[^\r\128-\191][\128-\191]*"

local file, fault = io.open(options.text, "rb")
local text = file and file:read("*a") or nerv.error("cannot read %s", fault or options.text)
text = text:gsub("^\239\187\191", "")

-- Characters are numbered from 0 as they first appear, and the text becomes a column of those numbers.
local characters, numbers, column, count = {}, {}, nerv.MMatrixInt(#text, 1), 0
for character in text:gmatch(CHARACTER) do
    if not numbers[character] then
        numbers[character], characters[#characters + 1] = #characters, character
    end
    column:set_elem(count, numbers[character])
    count = count + 1
end
if count < 20 * STREAMS then
    nerv.error("%s has %d characters; it needs at least %d", options.text, count, 20 * STREAMS)
end
local cut = math.floor(0.9 * count)
local train, valid = column:rows(0, cut):to("cuda"), column:rows(cut, count):to("cuda")

local prompt = {}
for character in (options.prompt or characters[1]):gmatch(CHARACTER) do
    prompt[#prompt + 1] = { numbers[character] or nerv.error('the prompt has "%s", which the text has not', character) }
end

nerv.seed(options.seed)
local gconf = { optimizer = "adamw", lrate = LRATE, wcost = 0.1, clip_norm = 1 }
local layers = { nn.embedding(#characters, 32), nn.lstm(options.cells), nn.dropout(0.2), nn.affine(#characters) }
local body = nerv.network(gconf, 1, layers)
local network, state = nerv.with_loss(body), nerv.State(body, STREAMS)
local loss = network:get_layer("loss") --[[@as nerv.SoftmaxCELayer]]
local training, validation =
    nerv.Step(network, "train", STREAMS * CHUNK), nerv.Step(network, "evaluate", STREAMS * CHUNK)
training:carry(state)
validation:carry(state)

-- Each stream reads its own stretch of the text, a chunk at a time, and goes on from the state that it has reached.
local function perplexity(step, part)
    local stretch = math.floor((part:nrow() - 1) / STREAMS)
    step:init()
    state:reset()
    for first = 0, stretch - 1, CHUNK do
        local length, lengths, places = math.min(CHUNK, stretch - first), {}, {}
        for stream = 1, STREAMS do
            lengths[stream] = length
            for t = 0, length - 1 do
                places[#places + 1] = (stream - 1) * stretch + first + t
            end
        end
        local index, picked = Ints.from_table({ places }), Ints(#places, 1)
        for port, input in ipairs(step:inputs(lengths)) do
            picked:gather_rows(part:rows(port - 1), index) -- the target is the next character
            input:convert(picked)
        end
        step:run(lengths)
    end
    return math.exp(loss.total_ce / loss.total_frames)
end

local held_out = perplexity(validation, valid)
for epoch = 1, options.epochs do
    gconf.lrate = LRATE * (1 + math.cos(math.pi * (epoch - 1) / options.epochs)) / 2
    local trained = perplexity(training, train)
    held_out = perplexity(validation, valid)
    nerv.info("epoch %d: perplexity %.3f in training, %.3f held out", epoch, trained, held_out)
end
nerv.printf("perplexity %.3f over %d characters\n", held_out, #characters)

-- The number of a character, drawn from the last row of logits.
local function draw(logits)
    local weights, left = logits:rows(logits:nrow() - 1) * (1 / options.temperature), math.random()
    weights:softmax(weights)
    for number, weight in ipairs(weights:to_table()[1]) do
        left = left - weight
        if left < 0 then
            return number - 1
        end
    end
    return #characters - 1
end

math.randomseed(options.seed)
state:reset()
io.write(options.prompt or characters[1])
for _ = 1, options.length do
    local logits = nerv.CuMatrixFloat(#prompt, #characters)
    body:propagate({ nerv.CuMatrixFloat.from_table(prompt) }, { logits }, { training = false, state = state })
    prompt = { { draw(logits) } }
    io.write(characters[prompt[1][1] + 1])
end
io.write("\n")
