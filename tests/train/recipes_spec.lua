-- The recipes under examples/, run briefly on their corpora.
local fs = require("nerv.fs")
local helpers = require("tests.train.helpers")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

local unpacked

local function fsdd()
    if not unpacked then
        local archive, folder = support.data("fsdd.tar.xz"), support.temp_dir()
        local result = support.shell(("tar -xf %s -C %s"):format(support.quote(archive), support.quote(folder)))
        assert.equal(0, result.status, result.stderr)
        unpacked = folder
    end
    return unpacked
end

describe("the recipe", function()
    it("of a recogniser takes stereo at 44.1 kHz", function()
        local sound = speech.wav(speech.noise(20000), { rate = 44100, channels = 2 })
        local folder = speech.folder({ ["a.wav"] = sound, ["a.txt"] = "a", ["b.wav"] = sound, ["b.txt"] = "a" })
        local result = support.nerv("--device", "cpu", "check", "examples/recognizer.lua", "data=" .. folder, "width=4")
        assert.same({ 0, "" }, { result.status, result.stdout })
    end)

    support.each_device(function(device)
        it("of a recogniser trains on a folder of AN4 #slow", function()
            local folder = support.temp_dir()
            for key, text in nerv.List(support.data("an4/train/text"), "words"):each() do
                if key:find("^fash") then
                    fs.write(("%s/%s.flac"):format(folder, key), fs.read(support.data("an4/audio/" .. key .. ".flac")))
                    fs.write(("%s/%s.txt"):format(folder, key), text)
                end
            end
            local options = { "width=16", "epochs=4", "warmup=0", "lrate=0.02" }
            local run = helpers.trained(device, "examples/recognizer.lua", "data=" .. folder, unpack(options))
            assert.is_true(run.metrics[4].train_loss < run.metrics[1].train_loss)
            assert.is_number(run.metrics[4].cv_wer)
        end)

        for _, recipe in ipairs({ "tdnn", "blstm" }) do
            it(("of a %s on AN4 learns, and saves all that decoding needs #slow"):format(recipe), function()
                local data, options = support.data("an4"), { "width=32", "epochs=2", "speeds=1" }
                local run =
                    helpers.trained(device, ("examples/an4/%s.lua"):format(recipe), "data=" .. data, unpack(options))
                assert.is_true(run.metrics[2].train_loss < 0.7 * run.metrics[1].train_loss)
                local decoded =
                    support.nerv("--device", device, "decode", run.out .. "/final.safetensors", data .. "/dev")
                local scored = support.nerv("score", data .. "/dev/text", support.temp_file("hyp", decoded.stdout))
                assert.near(run.metrics[3].test_wer, tonumber(scored.stdout:match("WER (%S+)")), 0.5, decoded.stderr)
            end)
        end

        it("of a streaming Conformer on AN4 gives the same words chunk by chunk as offline #slow", function()
            local data = support.data("an4")
            local options =
                { "streaming=true", "width=32", "depth=1", "epochs=3", "speeds=1", "lrate=0.01", "warmup=20" }
            options[#options + 1] = "features.num_mel_bins=16"
            local run = helpers.trained(device, "examples/an4/conformer.lua", "data=" .. data, unpack(options))
            local path, words = run.out .. "/final.safetensors", 0
            local model, corpus = nerv.Model.load(path), nerv.Corpus(data .. "/dev", { root = data })
            local offline = support.nerv("--device", device, "decode", path, data .. "/dev").stdout
            for key, text in offline:gmatch("(%S+%-cen[12]) ?([^\n]*)") do
                local stream, samples = model:stream(), nerv.read_audio(corpus:audio(key))
                for first = 0, samples:ncol() - 1, 1600 do
                    stream:accept(samples:cols(first, math.min(first + 1600, samples:ncol())))
                end
                local best = stream:finish()[1]
                assert.equal(text, best.text)
                words = words + #best.words
            end
            assert.is_true(words > 20, offline)
        end)

        it("of pooling tells the speakers of the Free Spoken Digit Dataset apart #slow", function()
            local options = { "label=speaker", "width=32", "epochs=3" }
            local run = helpers.trained(device, "examples/digits/pooling.lua", "data=" .. fsdd(), unpack(options))
            assert.is_true(run.metrics[4].test_accuracy >= 90, run.stdout)
        end)

        it("of an additive-margin softmax tells them apart too #slow", function()
            local options = { "data=" .. fsdd(), "width=32", "epochs=2" }
            local run = helpers.trained(device, "examples/research/speakers.lua", unpack(options))
            assert.is_true(run.metrics[3].test_accuracy >= 90, run.stdout)
        end)

        it("of distillation on AN4 lowers all three of its losses #slow", function()
            local options = { "data=" .. support.data("an4"), "width=16", "speeds=1", "features.num_mel_bins=16" }
            local teacher = helpers.trained(device, "examples/an4/tdnn.lua", "epochs=1", unpack(options))
            options[#options + 1] = ("teacher=%s/final.safetensors"):format(teacher.out)
            local run = helpers.trained(device, "examples/research/distill.lua", "epochs=2", unpack(options))
            for _, key in ipairs({ "train_loss", "train_loss_intermediate", "train_loss_distillation" }) do
                assert.is_true(run.metrics[2][key] < 0.8 * run.metrics[1][key], run.stderr)
            end
        end)

        it('of a wake word learns "seven" in under 100,000 weights #slow', function()
            local options = { "data=" .. fsdd(), "epochs=2", "detector.repeats=1" }
            local run = helpers.trained(device, "examples/wakeword/train.lua", unpack(options))
            assert.is_true(run.metrics[3].test_misses + run.metrics[3].test_false_accepts <= 15, run.stdout)
            local info = support.nerv("info", run.out .. "/final.safetensors").stdout
            assert.is_true(tonumber(info:match("(%d+) weights in the network")) < 100000)
        end)

        it("of digits reaches 97% on the Free Spoken Digit Dataset #slow", function()
            local data = fsdd()
            local run = helpers.trained(device, "examples/digits/dnn.lua", "data=" .. data)
            assert.is_true(run.metrics[#run.metrics].test_accuracy >= 97, run.stdout)
            local model, audio = run.out .. "/final.safetensors", data .. "/recordings/7_theo_20.wav"
            assert.equal("7_theo_20 7\n", support.nerv("--device", device, "decode", model, audio).stdout)
        end)
    end)
end)
