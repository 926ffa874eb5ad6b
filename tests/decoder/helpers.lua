-- Small language models with an oracle of their own, and CTC by brute force.
local bytes = require("tests.speech.helpers").bytes
local support = require("tests.support")

local helpers = {}

-- A random model over `words`: the text of its ARPA file, and the natural log-probability of a list of words.
function helpers.random_lm(words, order, seed)
    local random, entries, sections = support.random(seed), {}, {}
    local vocabulary = { "<s>", "</s>", unpack(words) }
    local function add(names, size)
        local entry = { math.floor(random(-250, -10)) / 100, size < order and math.floor(random(-80, 20)) / 100 or nil }
        entries[names], sections[size] = entry, sections[size] or {}
        table.insert(sections[size], ("%g\t%s\t%s"):format(entry[1], names, entry[2] or ""))
    end
    local function grow(names, size) -- n-grams lack their shorter parts at random, as after pruning
        if size == 1 or random() < 0.4 then
            add(names, size)
        end
        for _, word in ipairs(size < order and vocabulary or {}) do
            grow(names .. " " .. word, size + 1)
        end
    end
    for _, word in ipairs(vocabulary) do
        grow(word, 1)
    end
    local header, body = "\\data\\\n", ""
    for size, lines in ipairs(sections) do
        header = header .. ("ngram %d=%d\n"):format(size, #lines)
        body = body .. ("\n\\%d-grams:\n%s\n"):format(size, table.concat(lines, "\n"))
    end
    local function conditional(sentence, first, last)
        local entry = entries[table.concat(sentence, " ", first, last)]
        if entry then
            return entry[1]
        end
        local history = entries[table.concat(sentence, " ", first, last - 1)]
        return (history and history[2] or 0) + conditional(sentence, first + 1, last)
    end
    return header .. body .. "\n\\end\\\n",
        function(said)
            local sentence, sum = { "<s>", unpack(said) }, 0
            sentence[#sentence + 1] = "</s>"
            for last = 2, #sentence do
                sum = sum + conditional(sentence, math.max(1, last - order + 1), last)
            end
            return sum * math.log(10)
        end
end

local NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6
-- Options, as sentencepiece_model.proto encodes them.
helpers.BYTE_FALLBACK, helpers.NO_DUMMY_PREFIX = "\18\3\152\2\1", "\26\2\24\0"

-- The path of a unigram model whose pieces are all as likely, so that the fewest win.
function helpers.sentencepiece(pieces, options)
    if not pcall(require, "nerv.sentencepiece") then
        support.skip("needs SentencePiece")
    end
    local fields = {}
    local function add(piece, kind)
        local message = "\10"
            .. string.char(#piece)
            .. piece
            .. "\21"
            .. bytes("float", -1)
            .. "\24"
            .. string.char(kind)
        fields[#fields + 1] = "\10" .. string.char(#message) .. message
    end
    add("<unk>", UNKNOWN)
    add("<s>", CONTROL)
    for piece in pieces:gmatch("%S+") do
        add(piece, NORMAL)
    end
    for byte = 0, options == helpers.BYTE_FALLBACK and 255 or -1 do
        add(("<0x%02X>"):format(byte), BYTE)
    end
    return support.temp_file("pieces.model", table.concat(fields) .. (options or ""))
end

function helpers.random_scores(frames, classes, seed, spread)
    local random = support.random(seed)
    return support.matrix("cpu", "float", frames, classes, function()
        return random(-(spread or 2), spread or 2)
    end)
end

-- Scores that are sure of one class in each frame.
function helpers.peaks(classes, path, height)
    return support.matrix("cpu", "float", #path, classes, function(i, j)
        return j == path[i + 1] and (height or 8) or 0
    end)
end

-- Tries every path. Each sequence of tokens, as "1 3 2", gets {ids, probability, best = {probability, path}}.
function helpers.all_labellings(scores)
    local rows, found, path = scores:to_table(), {}, {}
    for _, row in ipairs(rows) do
        local sum = 0
        for _, score in ipairs(row) do
            sum = sum + math.exp(score)
        end
        for j, score in ipairs(row) do
            row[j] = math.exp(score) / sum
        end
    end
    local function walk(frame, probability)
        for class = 0, rows[frame] and scores:ncol() - 1 or -1 do
            path[frame] = class
            walk(frame + 1, probability * rows[frame][class + 1])
        end
        if not rows[frame] then
            local ids = {}
            for t, class in ipairs(path) do
                ids[#ids + 1] = class > 0 and class ~= path[t - 1] and class or nil
            end
            local key = table.concat(ids, " ")
            local entry = found[key] or { ids = ids, probability = 0, best = { probability = 0 } }
            found[key], entry.probability = entry, entry.probability + probability
            if probability > entry.best.probability then
                entry.best = { probability = probability, path = { unpack(path) } }
            end
        end
    end
    walk(1, 1)
    return found
end

-- A CTC model of characters with random weights, whose statistics are not those of a new network.
function helpers.model(blocks, frontend_options, decoder_options)
    nerv.seed(5)
    local options = { features = { sample_frequency = 8000, num_mel_bins = 5 }, cmvn = "none" }
    for name, value in pairs(frontend_options or {}) do
        options[name] = value or nil
    end
    local frontend = nerv.Frontend(options)
    frontend.shift:fill(frontend:needs_stats() and 0 or -20)
    local network = nerv.network({}, frontend:dim(), { blocks, nerv.nn.affine(4, { deviation = 1 }) })
    for _, param in ipairs(network:get_params():sorted()) do
        if param.trans:nrow() == 1 then
            param.trans:fill_uniform(0.2, 0.6)
        end
    end
    local decoder = nerv.Decoder({ tokens = nerv.Tokens({ unit = "characters", transcripts = { "a b" } }) })
    return nerv.Model({ network = network, frontend = frontend, decoder = decoder:with(decoder_options or {}) })
end

-- A strided TDNN with a bypass and uneven contexts.
function helpers.tdnn()
    local nn = nerv.nn
    local bypassed = nn.residual({ nn.tdnn(8, { -3, 0, 3 }), nn.tanh() })
    return { nn.tdnn(8), nn.relu(), nn.batch_norm(), nn.subsample(3), bypassed, nn.tdnn(8, { -2, -1, 0 }), nn.tanh() }
end

-- Noise whose loudness wanders, as a list of whole numbers.
function helpers.samples(count, seed)
    local random, samples, level = support.random(seed or 1), {}, 1
    for i = 1, count do
        level = i % 400 == 1 and random(300, 8000) or level
        samples[i] = math.floor(random(-level, level))
    end
    return samples
end

-- The network's outputs for one utterance's features, without nerv.Inference.
function helpers.alone(model, frames, stats)
    local stride = model:inference().stride
    local rows = frames:nrow() > 0 and math.max(1, math.ceil(frames:nrow() / stride)) or 0
    local x = nerv.CuMatrixFloat(frames:nrow(), model.frontend:dim())
    local y = nerv.CuMatrixFloat(rows, model.network.dim_out[1])
    if rows > 0 then
        x:expand_frm(model.frontend:prepare(frames, stats):to("cuda"), model:context())
        model.network:propagate({ x }, { y }, { training = false })
    end
    return y
end

return helpers
