-- Training a detector, and using it through nerv decode, nerv score and a stream.
local ctm = require("nerv.ctm")
local decoding = require("tests.decoder.helpers")
local fs = require("nerv.fs")
local speech = require("tests.speech.helpers")
local support = require("tests.support")
local training = require("tests.train.helpers")
local wav = require("nerv.wav")

local DETECTOR = [[
    config.network = { nn.stack(2), nn.tdnn(16, { -2, 0, 2 }), nn.relu(), nn.affine() }
    config.detector = { words = { "mid" }, margin = 0.1, refractory = 0.3, snr = 20 }
    config.noise, config.volume = { snr = { 10, 30 } }, { -6, 0 }
    config.batch_size, config.epochs, config.schedule, config.lrate = 150, 25, "cosine", 0.02
]]

local function output(...)
    local run = support.nerv(...)
    assert(run.status == 0, run.stderr)
    return run.stdout
end

support.each_device(function(device)
    describe("a trained detector", function()
        local run, model, valid

        before_each(function()
            if not run and (device == "cpu" or support.has_gpu) then
                run = training.trained(device, training.config(DETECTOR, 0.02))
                model, valid = run.out .. "/final.safetensors", run.out .. "/valid-joined"
            end
        end)

        local function decode(...)
            return output("--device", device, "decode", ...)
        end

        it("has its errors in the metrics, and its threshold in the model", function()
            local last = run.metrics[#run.metrics]
            assert.same(
                { 0, 0, 0, 0 },
                { last.cv_misses, last.cv_false_accepts, last.test_misses, last.test_false_accepts }
            )
            assert.matches(
                ("detector: mid; threshold %g, smoothing 0.2 s"):format(last.threshold),
                output("info", model),
                1,
                true
            )
            assert.matches("test, joined with noise: at threshold [%d.]+, 0 of 1 missed", run.stderr)
        end)

        it("finds its word through nerv decode, with the curve that training saw", function()
            assert.equal("joined-1 mid mid\n", decode(model, valid))
            local found = support.temp_file("hyp", decode("--format", "ctm", model, valid))
            assert.matches(
                "^%%MISS 0.00 %[ 0 / 2 %]\nFA/h 0.00 %[ 0 in 0.00%d+ h %]\n$",
                output("score", "--detect=mid", valid, found)
            )
            local peaks = decode("--format=ctm", "--threshold=0.001", "--refractory=0", model, valid)
            local curve =
                output("score", "--detect=mid", "--curve", "--refractory=0.3", valid, support.temp_file("hyp", peaks))
            if device == "cpu" then
                assert.equal(fs.read(valid .. "/curve.tsv"), curve)
            end
            assert.matches("\n[%d.]+\t0\t0.00\t0\t0.00\n", curve)
            assert.matches('^{"id":"joined%-1","rank":1,"text":"mid mid"', decode("--format=json", model, valid))
        end)

        it("gives the same from live samples", function()
            local audio = valid .. "/joined-1.wav"
            local raw = support.temp_file("raw", wav.to_pcm(nerv.read_audio(audio)) .. "x")
            local function listen(input)
                return support.shell(
                    ("%s --device %s decode --live %s - <%s"):format(support.executable, device, model, input)
                )
            end
            local live, whole =
                ctm.read(support.temp_file("a", listen(raw).stdout)), decode("--format=ctm", model, audio)
            whole = ctm.read(support.temp_file("b", whole))["joined-1"]
            assert.equal(2, #live["-"])
            for i, word in ipairs(live["-"]) do
                assert.near(whole[i].stop, word.stop, 0.05)
                assert.near(whole[i].confidence, word.confidence, 0.0015)
            end
            training.assert_refused(listen(audio), "standard input is a WAV file")
        end)
    end)
end)

describe("a detector's config", function()
    it("gives each clip its margins, at any speed and for single frames, and keeps a given threshold", function()
        local config = training.config(DETECTOR .. "config.epochs, config.speeds = 2, { 0.8, 1.25 }")
        local run = training.trained("cpu", config, "detector.threshold=0.6")
        assert.matches("train: 15 utterances, " .. 15 * (23 + 20) .. " frames", run.stderr)
        local model = nerv.Model.load(run.out .. "/final.safetensors")
        assert.same({ "<other>", "mid" }, model.tokens)
        assert.same({ { 15 * 43 - 5 * 23, 5 * 23 } }, model.counts:to_table())
        assert.equal(0.6, model.detector.threshold)
        run = training.trained("cpu", training.config('config.detector = { words = { "low", "high" }, repeats = 3 }'))
        assert.is_number(run.metrics[#run.metrics].test_misses)
        assert.matches("train: 15 utterances, " .. 15 * (23 + 2 * (2 + 20)) .. " frames", run.stderr)
        assert.matches("valid, joined with noise: .* of 12 missed", run.stderr)
    end)

    it("takes a phrase, and skips a clip that has it among other words", function()
        local phrases = [[
            for _, set in ipairs({ config.train, config.valid }) do
                for _, clip in ipairs(set) do
                    clip.label = ({ mid = "hey you", low = "you hey" })[clip.label] or clip.label
                end
            end
            config.detector.words, config.train[3].label = { "hey you" }, "oh hey you"
        ]]
        local run = support.nerv("check", training.config(DETECTOR .. phrases))
        assert.equal(
            'train\ttrain[3]\tits label is "oh_hey_you"; it needs to be a wake word alone, or to have none\n',
            run.stdout
        )
    end)

    it("is refused where it cannot work", function()
        for message, changes in pairs({
            ['train has no recording of the wake word "mad"; did you mean "mid"'] = 'config.detector.words = { "mad" }',
            ["train has only wake words"] = 'config.detector.words = { "low", "mid", "high" }',
            ["a detector has to stream, but layer"] = "table.insert(config.network, 3, nn.stats_pool())",
            ['cmvn is "utterance"'] = 'config.cmvn = "utterance"',
            ['detector: threshold is "high"'] = 'config.detector.threshold = "high"',
            ["detector.noise: "] = 'config.detector.noise = "/no/such/list"',
        }) do
            training.assert_refused(training.train("cpu", training.config(DETECTOR .. changes)), message)
        end
    end)
end)

describe("nerv decode", function()
    it("makes a detector of any model with tokens, and names options that do not apply", function()
        local path = support.temp_dir() .. "/model.safetensors"
        decoding.model(decoding.tdnn()):save(path)
        local audio = support.temp_file("a.wav", speech.wav(speech.noise(8000)))
        assert.matches(
            "^a [ab]\n$",
            output("decode", "--detect=a,b", "--threshold=0.001", "--refractory=9", path, audio)
        )
        training.assert_refused(support.nerv("decode", "--detect=c", path, audio), 'the model has no token "c"')
        training.assert_refused(support.nerv("decode", "--smoothing=1", path, audio), "it needs --detect=WORDS")
        training.assert_refused(
            support.nerv("decode", "--detect=a", "--beam=3", path, audio),
            "--beam is for a decoder"
        )
        training.assert_refused(support.nerv("decode", "--detect=a", "--live", path, audio), '"-" alone')
    end)
end)

describe("nerv score --detect", function()
    local FOUND = "a 1 0.5 0.2 go 0.9\na 1 1.5 0.2 go 0.4\n;; a comment\nb 1 0 0.1 hey_you 0.7\n"

    local function data(files)
        files["a.wav"], files["b.wav"] = speech.wav(speech.noise(18000)), speech.wav(speech.noise(10800))
        files["wav.scp"] = "a a.wav\nb b.wav\n"
        return speech.folder(files)
    end

    it("takes times from a ctm, or else counts from the text, and the hours from the audio", function()
        local found, spoken = support.temp_file("hyp", FOUND), "a 1 0.4 0.4 go\nb 1 0 1 go\n"
        local expected = "%MISS 50.00 [ 1 / 2 ]\nFA/h 1000.00 [ 1 in 0.0010 h ]\n"
        assert.equal(expected, output("score", "--detect=go", data({ ctm = spoken }), found))
        for _, saving in pairs(speech.savings) do
            assert.equal(
                expected,
                output("score", "--detect=go", "--hours=0.001", support.temp_file("ref", saving(spoken)), found)
            )
        end
        local texts = data({ text = "a go go go\nb oh hey you\n" })
        assert.matches("^%%MISS 25.00 %[ 1 / 4 %]\nFA/h 0.00", output("score", "--detect=go,hey_you", texts, found))
        assert.matches("%[ 3 / 4 %]", output("score", "--detect=go,hey_you", "--threshold=0.8", texts, found))
        assert.equal(
            "threshold\tmisses\tmiss_percent\tfalse_accepts\tfalse_accepts_per_hour\n"
                .. "0.400\t1\t50.00\t1\t1000.00\n0.900\t1\t50.00\t0\t0.00\n1.000\t2\t100.00\t0\t0.00\n",
            output("score", "--detect=go", "--curve", data({ ctm = spoken }), found)
        )
    end)

    it("says what its input lacks", function()
        local found, texts = support.temp_file("hyp", FOUND), data({ text = "a go\nb\n" })
        for message, arguments in pairs({
            ["--hours is missing"] = { "--detect=go", found, found },
            ["--curve is for detections"] = { "--curve", found, found },
            ['hyp:1: found "a go"; CTM is needed'] = { "--detect=go", texts, support.temp_file("hyp", "a go\n") },
            ['the confidence is "7"'] = { "--detect=go", texts, support.temp_file("hyp", "a 1 0 1 go 7\n") },
            ['a detection in "c"'] = { "--detect=go", texts, support.temp_file("hyp", "c 1 0 1 go\n") },
            ['no text for "b"'] = { "--detect=go", data({ text = "a go\n" }), found },
        }) do
            training.assert_refused(support.nerv("score", unpack(arguments)), message)
        end
    end)
end)
