-- `nerv train` and `nerv check` on transcripts.
local fs = require("nerv.fs")
local helpers = require("tests.train.helpers")
local json = require("nerv.json")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

-- A language whose letters are tones, the space too.
local HERTZ, WORDS = { a = 400, b = 1100, ["é"] = 2300, [" "] = 3200, _ = 0 }, { "ab", "bé", "é", "aéb" }

local function speak(text, seed)
    local samples = {}
    for letter in ("_" .. text .. "_"):gmatch(".[\128-\191]*") do
        for i, noise in ipairs(speech.noise(640, seed + #samples)) do
            samples[#samples + 1] = math.floor(noise / 20 + 6000 * math.sin(2 * math.pi * HERTZ[letter] * i / 8000))
        end
    end
    return speech.wav(samples)
end

-- A folder of SPEAKER/N.wav and SPEAKER/N.txt.
local function new_corpus(speakers, seed)
    local folder, random = support.temp_dir(), support.random(seed)
    for speaker = 1, speakers do
        fs.make_dirs(("%s/s%d"):format(folder, speaker))
        for take = 1, 6 do
            local words = {}
            for i = 1, 1 + take % 3 do
                words[i] = WORDS[math.floor(random(1, #WORDS + 1))]
            end
            local stem, text = ("%s/s%d/%d"):format(folder, speaker, take), table.concat(words, " ")
            fs.write(stem .. ".wav", speak(text, seed * speaker * take))
            fs.write(stem .. ".txt", text)
        end
    end
    return folder
end

local AUGMENTED = "config.speeds, config.spec_augment, config.accumulate, config.epochs = { 0.9, 1.1 }, true, 2, 2"

local final = helpers.final

describe("nerv train with transcripts", function()
    local train, test, lexicon, lm
    lazy_setup(function()
        train, test = new_corpus(5, 1), new_corpus(1, 2)
        lexicon = support.temp_file("lexicon", "ab A B\nbé B E\né E\naéb A E B\nba B A\n")
        local unigrams = "-1 </s>\n-99 <s>\n-1 ab\n-1 bé\n-1 é\n-1 aéb\n-1 ba\n"
        lm = support.temp_file("lm", "\\data\\\nngram 1=7\n\n\\1-grams:\n" .. unigrams .. "\n\\end\\\n")
    end)

    local function config(changes)
        local source = [[
            local nn = nerv.nn
            local config = {
                train = %q, valid = { held_out = 20 }, test = %q,
                features = { sample_frequency = 8000, num_mel_bins = 12, dither = 0 },
                tokens = "characters",
                network = { nn.stack(4), nn.tdnn(24), nn.relu(), nn.batch_norm(), nn.affine() },
                lrate = 0.05, wcost = 0.1, warmup = 5, batch_size = 200, epochs = 20,
            }
            %s
            return config]]
        return support.temp_file("config.lua", source:format(train, test, changes or ""))
    end

    support.each_device(function(device)
        it("goes from a folder to a recogniser", function()
            local run = helpers.trained(device, config())
            assert.equal("test_wer 0.00\n", run.stdout, run.stderr)
            assert.matches("valid: 1 of the 5 speakers of train\ntrain: 24 utterances.*valid: 6 utterances", run.stderr)
            assert.same({ 0, { test_wer = 0 } }, { run.metrics[20].cv_wer, run.metrics[21] })
            assert.is_true(run.metrics[20].train_loss < run.metrics[1].train_loss / 10)
            local audio = support.temp_file("new.wav", speak("é aéb bé ab", 7))
            local decoded = support.nerv("--device", "cpu", "decode", run.out .. "/final.safetensors", audio)
            assert.equal("new é aéb bé ab\n", decoded.stdout, decoded.stderr)
        end)

        it("learns subwords behind a 2-D front end, with label smoothing", function()
            local pieces = require("tests.decoder.helpers").sentencepiece("▁a ▁b ▁é b é")
            local network = "config.network[1] = nn.conv_subsampling(24, { channels = 4 })"
            local options = { "tokens=subwords", "sentencepiece=" .. pieces, "label_smoothing=0.1", "lrate=0.02" }
            local run = helpers.trained(device, config(network), unpack(options))
            assert.equal("test_wer 0.00\n", run.stdout, run.stderr)
            assert.is_true(run.metrics[20].train_loss > 0.3) -- which a plain loss would be far below
            os.remove(pieces)
            local audio = support.temp_file("new.wav", speak("é aéb bé ab", 7))
            assert.equal("new é aéb bé ab\n", support.nerv("decode", run.out .. "/final.safetensors", audio).stdout)
        end)

        it("learns phones with a BLSTM in bf16, and stores the decoder's weights that validation chose", function()
            local network = "config.network = { nn.stack(2), nn.lstm(16, { bidirectional = true }), nn.affine() }"
            local options = { "tokens=phones", "lexicon=" .. lexicon, "decoder.lm=" .. lm, "decoder.word_bonus=0.25" }
            local run = helpers.trained(device, config(network), "precision=bf16", unpack(options))
            assert.equal("test_wer 0.00\n", run.stdout, run.stderr)
            local decoder = nerv.Model.load(run.out .. "/final.safetensors").decoder
            assert.matches(("lm_weight %g and word_bonus 0.25 do best"):format(decoder.lm_weight), run.stderr, 1, true)
            assert.equal(0.25, decoder.word_bonus)
            local interim = nerv.Model.load(run.out .. "/checkpoint.safetensors").decoder
            assert.same({ true, false, true }, { decoder.lm ~= nil, interim.lm ~= nil, interim.lexicon ~= nil })
            local function warnings(...)
                return support.nerv("decode", run.out .. "/checkpoint.safetensors", test, ...).stderr
            end
            assert.matches("lacks the language model", warnings())
            assert.not_matches("warning", warnings("--lm=" .. lm))
        end)

        it("repeats for a seed with augmentation, and learns the same with --no-plan", function()
            local path = config(AUGMENTED)
            local run = helpers.trained(device, path)
            assert.is_true(final(run) == final(helpers.trained(device, path)))
            assert.near(run.metrics[2].cv_loss, helpers.trained(device, path, "--no-plan").metrics[2].cv_loss, 1e-3)
        end)
    end)

    it("applies each kind of augmentation", function()
        local both = final(helpers.trained("cpu", config(AUGMENTED)))
        for _, change in ipairs({ "speeds=1", "spec_augment=false" }) do
            assert.is_false(both == final(helpers.trained("cpu", config(AUGMENTED), change)))
        end
    end)

    it("tries an utterance that is beyond the budget before the first step", function()
        local spy = [[
            local Spy = nerv.class("spec.SpyLayer", "nerv.TanhLayer")
            function Spy:back_propagate(bp_err, ...)
                print(bp_err[1]:nrow())
                nerv.TanhLayer.back_propagate(self, bp_err, ...)
            end
            config.network = { nn.affine(8), nn.layer("spec.SpyLayer"), nn.affine() }
        ]]
        local run, rows = helpers.trained("cpu", config(spy), "batch_size=20", "epochs=1"), {}
        for count in run.stdout:gmatch("%f[^\n%z](%d+)\n") do
            rows[#rows + 1] = tonumber(count)
        end
        assert.same({ 25, math.max(unpack(rows)), 0 }, { #rows, rows[1], run.metrics[1].skipped_batches })
    end)

    it("scores the test set as nerv decode and nerv score do, with its new words and its skipped recordings", function()
        local folder = speech.folder({
            ["1.wav"] = speak("ab é", 1),
            ["2.wav"] = speak("bé ba", 2),
            ["3.wav"] = speech.wav({ 1 }),
        })
        fs.write(folder .. "/text", "1 ab é\n2 bé zebra\n3 ab ab\n")
        local run = helpers.trained("cpu", config(), "test=" .. folder, "max_skipped=40")
        assert.equal("test_wer 50.00\n", run.stdout)
        local command = "nerv decode %s/final.safetensors . > hyp && nerv score text hyp"
        assert.matches("^%%WER 50.00 ", speech.output(folder, command:format(run.out)))
    end)

    it("takes words as tokens", function()
        local run =
            helpers.trained("cpu", config("config.network[2] = nn.tdnn(24, { -6, -3, 0, 3, 6 })"), "tokens=words")
        assert.same({ "<blank>", "ab", "aéb", "bé", "é" }, nerv.Model.load(run.out .. "/final.safetensors").tokens)
        assert.is_true(run.metrics[21].test_wer < 50, run.stderr)
    end)

    it("follows the error rate with newbob, if asked to", function()
        local run = helpers.trained("cpu", config("config.newbob = { criterion = 'wer', hold = 20 }"))
        local best = tonumber(run.stderr:match("before training[^\n]*WER ([%d.]+)")) + 0.005
        for epoch = 1, 20 do
            assert.equal(run.metrics[epoch].cv_wer <= best, run.metrics[epoch].accepted)
            best = math.min(best, run.metrics[epoch].cv_wer)
        end
        local settings = json.decode(fs.read(run.out .. "/settings.json"))
        assert.same({ "newbob", 5 }, { settings.schedule, settings.clip_norm })
    end)

    it("takes sets and newbob's keys from the command line", function()
        local arguments = { "valid=" .. test, "test=" .. train, "newbob.hold=3", "epochs=1" }
        local run = helpers.trained("cpu", config("config.test = nil"), unpack(arguments))
        assert.matches("train: 30 utterances.*valid: 6 utterances.*test: 30 utterances", run.stderr)
        assert.equal("newbob", json.decode(fs.read(run.out .. "/settings.json")).schedule)
    end)

    it("holds out utterances where one speaker would be far too much", function()
        local run = helpers.trained("cpu", config(), "valid.held_out=7", "epochs=1")
        assert.matches("valid: 2 of the 30 utterances of train", run.stderr)
    end)

    it("blames the rate when validation meets a network that has diverged", function()
        helpers.assert_refused(
            helpers.train("cpu", config(), "lrate=1e30", "batch_size=9999", "epochs=1"),
            "lower lrate"
        )
    end)

    it("says what to lower when memory runs out", function()
        local path = config([[
            local Hungry = nerv.class("test.Hungry", "nerv.Layer")
            function Hungry:propagate() nerv.MMatrixFloat(2 ^ 23, 2 ^ 23) end
            config.network[3] = nn.layer("test.Hungry")]])
        helpers.assert_refused(helpers.train("cpu", path), "out of memory", "lower batch_size from 200 frames")
        local run = helpers.train("cpu", path, "batch_size=10")
        helpers.assert_refused(run, "out of memory", "max_frames")
        assert.matches('"s%d/%d" has %d+ frames', run.stderr)
    end)

    it("lists in nerv check, and skips in training, unknown words and audio too short for its transcript", function()
        local folder = new_corpus(5, 3)
        fs.write(folder .. "/s1/1.txt", "ab zebra")
        fs.write(folder .. "/s3/2.txt", ("aéb "):rep(20))
        os.remove(folder .. "/s5/3.txt")
        local arguments = { "train=" .. folder, "tokens=phones", "lexicon=" .. lexicon, "epochs=1" }
        local checked = support.nerv("--device", "cpu", "check", config(), unpack(arguments))
        local expected = '^train\ts1/1\t[^\n]*"zebra" is not in the lexicon.*\ntrain\ts5/3\t.*\nvalid\ts3/2\t[^\n]*\n$'
        assert.matches(expected, checked.stdout)
        assert.equal(1, checked.status)
        helpers.assert_refused(helpers.train("cpu", config(), unpack(arguments)), "2 of 24 utterances cannot be used")
        assert.matches("2 skipped", helpers.trained("cpu", config(), "max_skipped=20", unpack(arguments)).stderr)
    end)

    it("says what is wrong with a config, and leaves no directory", function()
        for message, changes in pairs({
            ['tokens is "letters"'] = "config.tokens = 'letters'",
            ["lexicon is missing"] = "config.tokens = 'phones'",
            ['decoder: unknown key "lm_wieght"; did you mean "lm_weight"?'] = "config.decoder = { lm_wieght = 1 }",
            ['lm_weight is "high"'] = "config.decoder = { lm_weight = 'high' }",
            ["absent.arpa"] = "config.decoder = { lm = 'absent.arpa' }",
            ["decoder is for transcripts"] = "config.tokens, config.decoder = nil, {}",
            ["the network has 9 outputs; it needs 5"] = "config.network[5] = nn.affine(9)",
            ["CTC needs a row for every few frames"] = "config.network[4] = nn.stats_pool()",
            ["bptt cuts utterances into chunks"] = "config.bptt = 20",
            ["valid.held_out is 100"] = "config.valid.held_out = 100",
            ['valid: unknown key "data"'] = "config.valid.data = '.'",
            ["speeds[1] is 9"] = "config.speeds = { 9 }",
            ['unknown key "masks"'] = "config.spec_augment = { masks = 1 }",
            ["bptt is for training on"] = "config.tokens, config.network, config.bptt = nil, { nn.affine() }, 9",
        }) do
            local run = helpers.train("cpu", config(changes))
            helpers.assert_refused(run, message)
            assert.is_false(fs.exists(run.out), message)
        end
    end)
end)
