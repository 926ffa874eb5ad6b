-- The files that the cases read, by name. Each function is given the other inputs and a path, and writes that or
-- returns its text.
local fs = require("nerv.fs")
local json = require("nerv.json")
local protobuf = require("nerv.protobuf")
local wav = require("nerv.wav")
local nn, kaldi, htk = nerv.nn, nerv.kaldi, nerv.htk
local made_up = nerv.include("made_up.lua")
local RATE, DIM, FRAMES, CLASSES = made_up.RATE, made_up.DIM, made_up.FRAMES, made_up.CLASSES
local WIDTH, LETTERS = made_up.WIDTH, made_up.LETTERS
local normal, lines, key, word = made_up.normal, made_up.lines, made_up.key, made_up.word
local sentence, labels, noise = made_up.sentence, made_up.labels, made_up.noise

local files = {}

local function write(path, text)
    local file = assert(io.open(path, "wb")) -- fs.write would wait for the disk each time
    assert(file:write(text) and file:close())
end

local function archive(path, count, value, options)
    kaldi.write_with(("ark,scp:%s,%s.scp"):format(path, path), options, function(writer)
        for i = 1, count do
            writer:write(key(i), value)
        end
    end)
end

-- stylua: ignore start
function files.ark(x, path) archive(path, x.utterances, normal(FRAMES, DIM)) end
function files.compressed(x, path) archive(path, x.utterances, normal(FRAMES, DIM), { compress = true }) end
function files.text_ark(x, path) archive(path, x.utterances / 5, normal(FRAMES, DIM), { text = true }) end
function files.tiny_ark(x, path) archive(path, x.entries / 2, normal(2, DIM)) end
function files.ali(x, path) archive(path, x.entries / 10, labels(FRAMES), { content = "alignment" }) end
function files.matrix(x, path) kaldi.write(path, x.frames) end
function files.counts(x, path) kaldi.write(path, nerv.MMatrixDouble(1, x.entries) + 1, { content = "vector" }) end
function files.fea(x, path) htk.write(path, x.frames) end
function files.text(x) return lines(x.entries / 2, function(i) return key(i) .. " " .. sentence(i, 20) end) end
function files.hyp(x) return lines(x.entries / 2, function(i) return key(i) .. " " .. sentence(i, 20, true) end) end
function files.long_text(x) return "talk " .. sentence(1, 500 * x.scale) .. "\n" end
function files.long_hyp(x) return "talk " .. sentence(1, 500 * x.scale, true) .. "\n" end
function files.utt2spk(x) return lines(x.entries, function(i) return key(i) .. " " .. key(i):match("^%w+") end) end
function files.label_list() return lines(CLASSES, function(i) return "s" .. i end) end
function files.htk_config(x) return lines(x.layers, function(i) return ("HPARM: NAME%d = %d"):format(i, i) end) end
function files.ctm(x) return lines(x.entries, function(i) return ("r%d 1 %d 0.5 go 0.%d"):format(i % 50, i, i) end) end
function files.raw(x) return x.pcm end
files["long.wav"] = function(x) return wav.encode(x.pcm, RATE) end
files["large.safetensors"] = function(x, path) x.large:save(path) end
files["large.nerv"] = function(x, path) x.large:save(path) end
files["large.nnet"] = function(x, path) require("nerv.cli.convert")({ x["large.safetensors"], path }) end
files["deep.safetensors"] = function(x, path) nerv.Model({ network = nerv.network({}, 16, x.deep) }):save(path) end
-- stylua: ignore end

function files.text_ali(x, path)
    archive(path, x.entries / 10, labels(FRAMES), { content = "alignment", text = true })
end

function files.posteriors(x, path)
    local pairs_of = nerv.concat({ labels(FRAMES):to(nil, "float"), normal(FRAMES, 1) }, "cols")
    archive(path, x.entries / 10, pairs_of, { content = "posterior" })
end

function files.lexicon(x)
    return lines(x.entries, function(i)
        return word(i) .. " " .. word(i):upper():gsub(".", " %0")
    end)
end

-- Of the 501 words that sentences have.
function files.arpa(x)
    local seen, words = {}, { "<s>", "</s>" }
    for i = 1, 501 do
        words[#words + 1], seen[word(i)] = not seen[word(i)] and word(i) or nil, true
    end
    local unigrams = lines(#words, function(i)
        return "-2.7\t" .. words[i] .. "\t-0.5"
    end)
    local bigrams = lines(x.entries, function(i)
        return ("-1.%d\t%s %s"):format(i, words[3 + i % 400], words[3 + math.floor(i / 400)])
    end)
    local format = "\\data\\\nngram 1=%d\nngram 2=%d\n\n\\1-grams:\n%s\n\\2-grams:\n%s\n\\end\\\n"
    return format:format(#words, x.entries, unigrams, bigrams)
end

function files.mlf(x)
    local segments = lines(FRAMES / 10, function(j)
        return ("%d %d s%d"):format((j - 1) * 1e6, j * 1e6, j)
    end)
    return "#!MLF!#\n"
        .. lines(x.entries / 10, function(i)
            return ('"*/%s.lab"\n%s.'):format(key(i), segments)
        end)
end

function files.htk_script(x, path)
    htk.write(path .. ".fea", normal(FRAMES, DIM))
    return lines(x.utterances, function(i)
        return ("%s.fea=%s.fea"):format(key(i), path)
    end)
end

files["manifest.jsonl"] = function(x)
    return lines(x.entries / 2, function(i)
        return json.encode({ audio_filepath = key(i) .. ".wav", text = sentence(i, 20), duration = 3, speaker = "s" })
    end)
end

-- Recordings with a transcript beside each.
local function recordings(path, count, seconds)
    local contents = wav.encode(wav.to_pcm(noise(seconds)), RATE)
    fs.make_dirs(path)
    for i = 1, count do
        write(("%s/%d.wav"):format(path, i), contents)
        write(("%s/%d.txt"):format(path, i), sentence(i, math.ceil(seconds)))
    end
end

function files.clips(x, path)
    recordings(path, x.entries / 20, 0.1)
end

function files.data(x, path)
    recordings(path, 10 * x.scale, 3)
    for name, value in pairs({ ["wav.scp"] = path .. "/%d.wav", text = "one two three" }) do
        fs.write(
            path .. "/" .. name,
            lines(10 * x.scale, function(i)
                return key(i) .. " " .. value:format(i)
            end)
        )
    end
end

-- A data directory of one long recording in many segments.
function files.segmented(x, path)
    fs.make_dirs(path)
    fs.write(path .. "/wav.scp", "talk " .. x["long.wav"] .. "\n")
    fs.write(path .. "/text", fs.read(x.text))
    fs.write(path .. "/utt2spk", fs.read(x.utt2spk))
    fs.write(
        path .. "/segments",
        lines(x.entries / 2, function(i)
            return ("%s talk %.2f %.2f"):format(key(i), i / 100, i / 100 + 0.05)
        end)
    )
end

-- The same from a command, with a segment for every 3 s.
function files.piped(x, path)
    fs.make_dirs(path)
    fs.write(path .. "/wav.scp", ("talk cat %s |\n"):format(x["long.wav"]))
    fs.write(
        path .. "/segments",
        lines(10 * x.scale, function(i)
            return ("%s talk %d %d"):format(key(i), 3 * i - 3, 3 * i)
        end)
    )
end

-- A SentencePiece model of single letters.
function files.pieces()
    local model = protobuf.message():message(1, protobuf.message():string(1, "<unk>"):integer(3, 2))
    for piece in ("\226\150\129" .. LETTERS):gmatch(".[\128-\191]*") do
        model:message(1, protobuf.message():string(1, piece))
    end
    return model:encode()
end

-- The models below have about 2^16 weights at any scale.
local function small_model(path, parts, blocks)
    parts.network = nerv.network({}, DIM, blocks)
    nerv.Model(parts):save(path)
end

local function tdnn(outputs)
    local layer = { nn.tdnn(WIDTH), nn.relu() }
    return { layer, nn.tdnn(WIDTH), nn.relu(), nn.affine(outputs, { deviation = 0.5 }) }
end

files["ctc.safetensors"] = function(x, path)
    local decoder = nerv.Decoder({ tokens = x.tokens, beam = 4 })
    small_model(path, { frontend = x.frontend, decoder = decoder }, tdnn(x.tokens:count()))
end

files["detector.safetensors"] = function(x, path)
    local detector = nerv.Detector({ words = { "go" } })
    small_model(path, { frontend = x.frontend, tokens = { "<other>", "go" }, detector = detector }, tdnn(2))
end

files["classifier.safetensors"] = function(x, path)
    small_model(path, { frontend = x.frontend, tokens = { "no", "go" } }, tdnn(2))
end

files["dnn.nnet"] = function(_, path)
    local hidden = { nn.affine(200), nn.sigmoid(), nn.affine(200), nn.sigmoid() }
    small_model(path .. ".safetensors", {}, { hidden, nn.affine(CLASSES), nn.softmax() })
    require("nerv.cli.convert")({ path .. ".safetensors", path })
end

files["hybrid.lua"] = function(x)
    return ([[
        local nn, set = nerv.nn, { features = "scp:%s.scp", alignments = "ark:%s" }
        local hidden = { nn.affine(200), nn.sigmoid(), nn.affine(200), nn.sigmoid() }
        return { train = set, valid = { held_out = 5 }, network = { hidden, nn.affine(%d) }, lrate = 0.1, epochs = 1 }
    ]]):format(x.ark, x.ali, CLASSES)
end

files["targets.lua"] = function(x)
    return ([[
        local nn, set = nerv.nn, { features = "scp:%s.scp", alignments = "ark:%s" }
        return {
            train = set, valid = { held_out = 5 }, network = nn.affine(%d), lrate = 0.1, epochs = 1,
            targets = { again = { alignments = set.alignments } },
            losses = { second = function(v) return nn.softmax_ce()(nn.affine(100)(v.input), v.again) end },
        }
    ]]):format(x.ark, x.ali, CLASSES)
end

files["clips.lua"] = function(x)
    return ([[
        local clips = {}
        for i = 1, %d do clips[i] = { audio = "%s/" .. i .. ".wav", label = i %% 2 } end
        clips[1].audio = "missing.wav"
        local network = { nerv.nn.stats_pool(), nerv.nn.affine(nerv.option("classes", 2)) }
        return { train = clips, valid = { held_out = 5 }, features = {}, network = network, lrate = 1e-3, epochs = 1,
            targets = { third = { labels = function(key) return #key %% 3 end } },
            losses = { second = function(v) return nerv.nn.softmax_ce()(nerv.nn.affine(3)(v.output), v.third) end } }
    ]]):format(x.entries / 20, x.clips)
end

files["empty.lua"] = function()
    return ""
end

files["ctc.lua"] = function(x)
    return ([[
        local nn = nerv.nn
        return {
            train = "%s", valid = { held_out = 10 }, features = { num_mel_bins = 40 }, tokens = "characters",
            network = { nn.tdnn(128), nn.relu(), nn.tdnn(128), nn.relu(), nn.affine() }, lrate = 1e-3, epochs = 1,
        }
    ]]):format(x.data)
end

return files
