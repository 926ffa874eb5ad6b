-- Data sets in configs, through `nerv train` and `nerv check`.
local fs = require("nerv.fs")
local helpers = require("tests.data.helpers")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

local function assert_has(text, ...)
    for _, piece in ipairs({ ... }) do
        assert.matches(piece, text, 1, true)
    end
end

local function assert_refused(result, ...)
    assert.equal(1, result.status, result.stderr)
    assert_has(result.stderr, ...)
    assert.is_false(fs.exists(result.out))
end

-- Utterances 2 to 7 have a flaw each; 8 and 9 are 4 frames off.
local function flawed_set(count)
    return helpers.set(count, function(u, frames)
        local m = helpers.features(u, u == 2 and 0 or frames)
        if u == 3 then
            m[4][1] = 0 / 0
        end
        return u == 4 and m:cols(0, 2) or m
    end, function(u, frames)
        local m = helpers.alignment(u, frames + (({ [5] = 5, [8] = 4, [9] = -4 })[u] or 0))
        return u ~= 7 and (u == 6 and m:to(nil, "float") + 100 or m) or nil
    end)
end

describe("nerv train", function()
    it("saves the frontend and class counts, and tests by frame", function()
        local set = helpers.set(40)
        local config = helpers.config({ train = set, valid = set, test = set }, "deltas = { order = 1 }, context = 2")
        local result = helpers.train(config)
        assert.equal(0, result.status, result.stderr)
        local model, counts = nerv.Model.load(result.out .. "/final.safetensors"), { 0, 0, 0, 0, 0, 0, 0 }
        for u = 1, 40 do
            for t = 0, helpers.length(u) - 1 do
                counts[helpers.label(u, t) + 1] = counts[helpers.label(u, t) + 1] + 1
            end
        end
        support.assert_close({ counts }, model.counts)
        local described =
            { dim = 3, deltas = { order = 1, window = 2 }, cmvn = "global", norm_vars = false, context = 2 }
        assert.same(described, model.frontend:describe())
        assert.equal(
            result.stderr:match("epoch 2.*valid.*accuracy (%S+)%%;"),
            result.stdout:match("test_accuracy (%S+)")
        )
    end)

    it("saves a model that gives posteriors, here and as nnet1", function()
        local set = helpers.set(10)
        local out = helpers.train(helpers.config({ train = set, valid = set })).out
        speech.output(out, "nerv convert final.safetensors final.nnet")
        for _, model in ipairs({ "final.safetensors", "checkpoint.safetensors", "final.nnet" }) do
            local printed = speech.output(out, ("nerv forward %s %s ark,t:-"):format(model, set.features))
            local rows = speech.parse(printed)[1].rows
            support.assert_close(nerv.MMatrixFloat(#rows, 1) + 1, nerv.MMatrixFloat.from_table(rows):rowsum(), 1e-5)
        end
    end)

    it("refuses a network that would take its softmax twice", function()
        local set = helpers.set(10)
        local config = helpers.config({ train = set, valid = set }, "network = { nn.affine(7), nn.softmax() }")
        assert_refused(helpers.train(config), "ends in a softmax")
    end)

    it("trains the same model from alignments and from their posteriors, with any threads or test set", function()
        local set = helpers.set(40)
        local as_posteriors = { features = set.features }
        as_posteriors.posteriors = helpers.archive(40, "posterior", function(u, frames)
            local labels = helpers.alignment(u, frames):to(nil, "float")
            return nerv.concat({ labels, labels * 0 + 1 }, "cols")
        end)
        local first = helpers.train(helpers.config({ train = set, valid = set }), "buffer_size=90", "--threads=1")
        local second = helpers.train(
            helpers.config({ train = as_posteriors, valid = set, test = set }),
            "buffer_size=90",
            "--threads=9"
        )
        assert.is_string(first.model, first.stderr)
        assert.is_true(first.model == second.model)
    end)

    it("learns soft targets, and nothing from frames of weight 0", function()
        local set, valid =
            helpers.set(40), helpers.set(5, nil, function(_, frames)
                return support.class("cpu", "int")(frames, 1)
            end)
        set.alignments = nil
        set.posteriors = helpers.archive(40, "posterior", function(_, frames)
            return helpers.host(frames, 4, function(t, j)
                return (t % 2 == 0 and { 0, 0.75, 1, 0.25 } or { 5, 1, -1, 0 })[j + 1]
            end)
        end)
        set.weights = helpers.archive(40, "vector", function(_, frames)
            return helpers.host(1, frames, function(_, t)
                return 1 - t % 2
            end)
        end)
        local result = helpers.train(helpers.config({ train = set, valid = valid }), "lrate=0.02", "epochs=20")
        assert.near(-math.log(0.75), tonumber(result.stderr:match("epoch 20.*valid loss ([%d.]+)")), 0.03)
    end)

    it("counts what it skips and trims, and shows a case of each kind", function()
        local result = helpers.train(helpers.config({ train = flawed_set(120), valid = helpers.set(5) }))
        assert.equal(0, result.status, result.stderr)
        local frames = -4
        for u = 1, 120 do
            frames = frames + ((u == 1 or u > 7) and helpers.length(u) or 0)
        end
        assert_has(
            fs.read(result.out .. "/train.log"),
            ("train: 114 utterances, %d frames; 2 trimmed to equal lengths; 6 skipped: 1 missing"):format(frames),
            "1 with unequal lengths",
            '"u5": its features have 13 frames'
        )
    end)

    it("stops when over 5% is skipped, unless told otherwise, and when nothing is left", function()
        local config = helpers.config({ train = flawed_set(119), valid = helpers.set(5) })
        assert_refused(helpers.train(config), "6 of 119 utterances", "max_skipped=5", "ali-to-pdf", "nerv check")
        assert.equal(0, helpers.train(config, "max_skipped=6").status)
        config = helpers.config({ train = helpers.set(5), valid = helpers.set(5, nil, function() end) })
        assert_refused(helpers.train(config, "max_skipped=100"), "valid: none of its 5 utterances", "has no entry")
    end)

    it("refuses a set that is described wrongly", function()
        local set = helpers.set(2)
        for message, wrong in pairs({
            ['did you mean "alignments"'] = { features = set.features, alignment = set.alignments },
            ["train has no targets"] = { features = set.features },
            ["neither data nor features"] = { alignments = set.alignments },
            ["both alignments and posteriors"] = { features = set.features, alignments = "a", posteriors = "b" },
            ['train.features: cannot read "x.ark"'] = { features = "x.ark", alignments = set.alignments },
        }) do
            assert_refused(helpers.train(helpers.config({ train = wrong, valid = set })), message)
        end
        assert_refused(helpers.train(helpers.config({ train = set, valid = set }), "cmvn=speaker"), "has no utt2spk")
    end)

    it("takes a data directory's feats.scp, a list of keys, and commands only with --allow-pipes", function()
        local folder, alignments = speech.folder({ keys = "\239\187\191u2\r\n\r\nu1\r\n" }), helpers.set(3).alignments
        local lines = {}
        for u = 1, 3 do
            nerv.kaldi.write(folder .. "/" .. u, helpers.features(u, helpers.length(u)))
            lines[u] = ("u%d cat %s/%d |\n"):format(u, folder, u)
        end
        fs.write(folder .. "/feats.scp", table.concat(lines))
        local set = { data = folder, alignments = alignments, keys = folder .. "/keys" }
        local config = helpers.config({ train = set, valid = set })
        assert_refused(helpers.train(config), "--allow-pipes")
        assert_has(helpers.train(config, "--allow-pipes").stderr, "train: 2 utterances, 23 frames", "saved epoch 2")
    end)

    it("holds part of a list of recordings out", function()
        local source = [[local a, b = { audio = %q, label = "a" }, { audio = %q, label = "b" }
            return { train = { a, a, b, b, a, b }, valid = { held_out = 30 }, features = { sample_frequency = 8000 },
                     network = { nerv.nn.affine() }, epochs = 1 }]]
        local audio = support.temp_file("a.wav", speech.wav(speech.noise(1000)))
        local result = helpers.train(support.temp_file("config.lua", source:format(audio, audio)))
        assert.equal(0, result.status, result.stderr)
        assert_has(result.stderr, "train: 4 utterances, 44 frames", "valid: 2 utterances, 22 frames")
    end)

    it("takes a manifest's words as labels, and counts a skipped test recording as wrong", function()
        local hum, lines = {}, {}
        for i = 1, 4000 do
            hum[i] = math.floor(3000 * math.sin(i / 3))
        end
        local folder = speech.folder({
            ["hum.wav"] = speech.wav(hum, { rate = 8000 }),
            ["hiss.wav"] = speech.wav(speech.noise(4000, 1), { rate = 8000 }),
            ["short.wav"] = speech.wav(speech.noise(50, 1), { rate = 8000 }),
        })
        for i, entry in ipairs({ { "hum", "hum" }, { "hiss", "hiss" }, { "short", "hiss" }, { "absent", "hum" } }) do
            lines[i] = ('{"audio_filepath": "%s.wav", "text": "%s"}\n'):format(unpack(entry))
        end
        fs.write(folder .. "/all.jsonl", table.concat(lines))
        local source = [[local set = %q
            return { train = set, valid = set, test = set, features = { sample_frequency = 8000 }, max_skipped = 50,
                     network = { nerv.nn.affine() }, lrate = 0.1, epochs = 3 }]]
        local result = helpers.train(support.temp_file("config.lua", source:format(folder .. "/all.jsonl")))
        assert.equal("test_accuracy 50.00\n", result.stdout, result.stderr)
        assert_has(result.stderr, "2 skipped: 1 unreadable, 1 without frames", "absent.wav", "too short for a frame")
    end)
end)

describe("nerv check", function()
    it("does not take a whole recording for a segment that is missing", function()
        local folder = speech.folder({
            ["a.wav"] = speech.wav(speech.noise(8000), { rate = 16000 }),
            ["wav.scp"] = "a a.wav\nb a.wav\n",
            segments = "a a 0 0.3\n",
            text = "a yes\nb no\n",
        })
        local set = { data = folder, root = folder, keys = folder .. "/text" }
        local result = support.nerv("check", helpers.config({ train = set, valid = set }))
        assert_has(result.stdout, ("train\tb\t%s/segments has no entry for it"):format(folder))
    end)

    it("lists every faulty utterance of every set, and fails", function()
        local valid = helpers.set(3)
        valid.weights = helpers.archive(3, "vector", function(u, frames)
            return helpers.host(1, u == 2 and 1 or frames, function()
                return u == 3 and -1 or 1
            end)
        end)
        local result, lines = support.nerv("check", helpers.config({ train = flawed_set(10), valid = valid })), {}
        for line in result.stdout:gmatch("[^\n]+") do
            lines[#lines + 1] = line:gsub("/%S*/", "")
        end
        assert.same({
            "train\tu2\tits features have 0 frames",
            "train\tu3\tframe 4 has nan in column 1; features need to be finite",
            "train\tu4\tits features have 2 columns; they need 3",
            "train\tu5\tits features have 13 frames, and its entry in alignment.ark has 18",
            "train\tu6\tframe 0 has the label 104 in alignment.ark, and the network has 7 outputs; "
                .. "if these are transition ids, convert them with ali-to-pdf",
            "train\tu7\talignment.ark has no entry for it",
            "valid\tu2\tits features have 15 frames, and its entry in vector.ark has 1",
            "valid\tu3\tframe 0 has the weight -1 in vector.ark; it needs to be finite, from 0",
        }, lines)
        assert.equal(1, result.status)
    end)

    it("prints only its counts for sound data", function()
        local result = support.nerv("check", helpers.config({ train = helpers.set(2), valid = helpers.set(1) }))
        assert.same({ 0, "" }, { result.status, result.stdout })
        assert_has(result.stderr, "train: 2 utterances, 23 frames", "valid: 1 utterances, 8 frames")
    end)
end)
