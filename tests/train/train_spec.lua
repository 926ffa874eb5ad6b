-- `nerv train` on our configs: the run directory, the command line, and the model that comes out.
local fs = require("nerv.fs")
local helpers = require("tests.train.helpers")
local json = require("nerv.json")
local support = require("tests.support")

local final = helpers.final

describe("nerv train", function()
    support.each_device(function(device)
        it("fills the run directory with a model that decodes", function()
            local run = helpers.trained(device, helpers.config())
            assert.equal("test_accuracy 100.00\n", run.stdout)
            local files = {
                "checkpoint.safetensors",
                "checkpoints",
                "final.safetensors",
                "metrics.jsonl",
                "report.html",
                "settings.json",
                "train.log",
            }
            assert.same(files, nerv.list_files(run.out))
            assert.same({ 1, 2, 3 }, helpers.column(run, "epoch"))
            for key in ("lrate train_loss train_accuracy cv_loss cv_accuracy frames_per_second"):gmatch("%S+") do
                assert.is_true(run.metrics[3][key] > 0, key)
            end
            assert.same({ test_accuracy = 100 }, run.metrics[4])
            assert.equal(run.stderr, fs.read(run.out .. "/train.log"))
            assert.is_nil(run.stderr:find("[\r\27]"), "a progress bar was drawn without a terminal")
            for _, model in ipairs({ "/final.safetensors", "/checkpoint.safetensors" }) do
                local audio = helpers.corpus() .. "/mid_8.wav"
                assert.equal("mid_8 mid\n", support.nerv("--device", "cpu", "decode", run.out .. model, audio).stdout)
            end
        end)

        it("gives the same bytes for the same seed, and others for another", function()
            local config = helpers.config()
            local first = final(helpers.trained(device, config, "seed=5"))
            assert.is_true(first == final(helpers.trained(device, config, "seed=5")))
            assert.is_false(first == final(helpers.trained(device, config, "seed=6")))
        end)

        it("learns the same with --no-plan, and under --profile, which times layers and ops", function()
            local config = helpers.config()
            local planned, profiled = helpers.trained(device, config), helpers.trained(device, config, "--profile")
            for _, run in ipairs({ helpers.trained(device, config, "--no-plan"), profiled }) do
                assert.near(planned.metrics[1].cv_loss, run.metrics[1].cv_loss, 1e-4)
            end
            assert.matches('%d%%[ %d.]+layer "affine1" with "relu1" propagate\n', profiled.stderr)
            assert.matches("%d%%[ %d.]+mul %+ update\n", profiled.stderr)
        end)

        it("says which precision it trains in", function()
            local run = helpers.trained(device, helpers.config(), "precision=bf16")
            assert.matches("precision: [no ]*bf16 on ", run.stderr)
            assert.equal("test_accuracy 100.00\n", run.stdout)
        end)

        it("saves a user's layer with its parameter, and needs --require to open it", function()
            local layer, audio = "--require=examples/custom_layer.lua", helpers.corpus() .. "/low_8.wav"
            local config = helpers.config('config.network[2] = nn.layer("my.SwishLayer", { slope = 2 })')
            local path = helpers.trained(device, config, layer).out .. "/final.safetensors"
            assert.equal("low_8 low\n", support.nerv("--device", device, layer, "decode", path, audio).stdout)
            local refused = support.nerv("--device", "cpu", "decode", path, audio)
            assert.equal(1, refused.status)
            assert.matches("the class my.SwishLayer, which is not defined.*%-%-require", refused.stderr)

            dofile("examples/custom_layer.lua")
            local model, copy = nerv.Model.load(path), support.temp_dir() .. "/copy.safetensors"
            local moved = (model.network:get_layer("swish1").slope.trans - 2):norm()
            assert.is_true(moved > 0.01 and moved < 2, "the slopes have moved by " .. moved)
            model:save(copy)
            assert.is_true(fs.read(path) == fs.read(copy))
        end)
    end)

    it("takes keys, nested keys and the config's own options from the command line, and records them", function()
        local overrides = { "epochs=1", "width=5", "lrate=0.02", "features.num_mel_bins=10", "newbob.factor=0.25" }
        local run = helpers.trained("cpu", helpers.config(), unpack(overrides))
        local settings = json.decode(fs.read(run.out .. "/settings.json"))
        assert.same({ 1, 5, 0.02 }, { settings.epochs, settings.width, settings.lrate })
        assert.same({ 10, 0.25, 32 }, { settings.features.num_mel_bins, settings.newbob.factor, settings.batch_size })
        assert.same({ 0.02 }, helpers.column(run, "lrate"))
        local first = nerv.Model.load(run.out .. "/final.safetensors").network:get_layer("affine1")
        assert.same({ { 30 }, { 5 } }, { first:get_dim() })
    end)

    it("takes the keys of spec_augment and deltas from the command line, whatever the config has there", function()
        local function settings(given, ...)
            local changes = "config.network = { nn.tdnn(4), nn.affine() }; config.spec_augment = " .. given
            local run = helpers.trained("cpu", helpers.config(changes), "epochs=1", "newbob=false", ...)
            return json.decode(fs.read(run.out .. "/settings.json"))
        end
        local plain = settings("nil", "spec_augment.time_masks=3", "deltas.order=1")
        assert.same({ { time_masks = 3 }, { order = 1, window = 2 } }, { plain.spec_augment, plain.deltas })
        assert.same({ time_share = 0.5 }, settings("true", "spec_augment.time_share=0.5").spec_augment)
        local both = { freq_masks = 1, freq_width = 4 }
        assert.same(both, settings("{ freq_masks = 1 }", "spec_augment.freq_width=4").spec_augment)
        assert.is_false(settings("{ freq_masks = 1 }", "spec_augment=false").spec_augment)
        local misspelt = helpers.train("cpu", helpers.config(), "spec_augment.time_mask=1")
        helpers.assert_refused(misspelt, 'did you mean "time_masks"?')
    end)

    it("escapes what is not UTF-8 in its records, and takes an out that ends in a slash", function()
        local changes = [[nerv.option("note", "caf\233")
            config.hooks = { after_epoch = function(run) run.metrics.note = "th\233" end }]]
        local out = support.temp_dir() .. "/run"
        local run = helpers.trained("cpu", helpers.config(changes), "epochs=1", "out=" .. out .. "/")
        assert.matches('"note":"caf\\udce9"', fs.read(out .. "/settings.json"), 1, true)
        assert.matches('"note":"th\\udce9"', fs.read(out .. "/metrics.jsonl"), 1, true)
        assert.matches(out .. "/final.safetensors", run.stderr, 1, true)
    end)

    it("says how to resume, if it is given a run for a config", function()
        helpers.assert_refused(helpers.train("cpu", support.temp_dir()), "a Lua file; to resume a run, repeat")
    end)

    it("holds part of train out in place of any valid, if the command line says so", function()
        local run = helpers.trained("cpu", helpers.config(), "valid.held_out=20", "epochs=1", "newbob=false")
        assert.matches("valid: 3 of the 15 utterances of train", run.stderr)
    end)

    it("never overwrites an earlier run", function()
        local config = helpers.config()
        local first = helpers.trained("cpu", config)
        local model, log = final(first), fs.read(first.out .. "/train.log")
        support.shell("rm -r " .. first.out .. "/checkpoints")
        for _, name in ipairs({ "final.safetensors", "checkpoint.safetensors" }) do
            local second = helpers.train("cpu", config, "seed=2", "out=" .. first.out)
            assert.equal(1, second.status)
            assert.matches(name .. " is from an earlier run", second.stderr, 1, true)
            assert.equal(log, fs.read(first.out .. "/train.log"))
            assert.is_true(name ~= "final.safetensors" or model == final(first))
            os.remove(first.out .. "/" .. name)
        end
    end)

    it("replaces no file that is not the record of a run without a model", function()
        local config = helpers.config()
        local names = { "train.log", "settings.json", "metrics.jsonl", "report.html", "test-joined", "final.nerv" }
        names[#names + 1] = "epoch-3.nerv"
        for _, name in ipairs(names) do
            local path = support.temp_file(name, "mine")
            assert.matches(path, support.nerv("train", config, "out=" .. path:match("^(.*)/")).stderr, 1, true)
            assert.equal("mine", fs.read(path))
        end
        local first = helpers.trained("cpu", config, "epochs=1")
        support.shell(("cd %s && rm -r final.safetensors checkpoint.safetensors checkpoints"):format(first.out))
        assert.equal(0, helpers.train("cpu", config, "epochs=1", "out=" .. first.out).status)
    end)

    describe("gives one message, fails and leaves nothing behind for", function()
        local mistakes = {
            ["an unknown key"] = { "config.epocs = 3", 'config.lua: unknown key "epocs"; did you mean "epochs"?' },
            ["an unknown nested key"] = {
                "config.newbob = { facter = 1 }",
                'unknown key "facter"; did you mean "factor"?',
            },
            ["an unknown feature option"] = { "config.features.num_mel_bin = 9", 'did you mean "num_mel_bins"?' },
            ["an unknown argument"] = { "", 'unknown key "widht"; did you mean "width"?', "widht=3" },
            ["a key without its group"] = { "", 'did you mean "features.channel"?', "channel=0" },
            ["a key like no other"] = { "", " more\n", "zzzzzz=1" },
            ["a key of a list"] = { "", 'the key "train.root", but train is a list', "train.root=." },
            ["an argument without a value"] = { "", 'an argument is "epochs"; it needs to be key=value', "epochs" },
            ["an argument of the wrong type"] = { "", 'lrate is "fast"; it needs to be a number', "lrate=fast" },
            ["a value out of range"] = { "", "batch_size is 0; it needs to be a whole number from 1", "batch_size=0" },
            ["too much smoothing"] = { "", "label_smoothing is 1; it needs to be at least 0", "label_smoothing=1" },
            ["an unknown precision"] = { "", 'precision is "fp16"; it needs to be "fp32", "tf32"', "precision=fp16" },
            ["a schedule that is none"] = {
                "config.newbob = false",
                "newbob is true; it needs to be a table",
                "newbob=true",
            },
            ["a missing option"] = { 'nerv.option("data")', "config.lua:18: the config needs data=..." },
            ["a syntax error"] = { "config = = 1", "config.lua:18: unexpected symbol" },
            ["a file that is no config"] = { "config = nil", "config.lua is not a config" },
            ["a missing network"] = { "config.network = nil", "network is missing; it needs to be a list of blocks" },
            ["a wrong output width"] = {
                "config.network = { nn.affine(7) }",
                "has 7 outputs; it needs 3, one per label",
            },
            ["a missing recording"] = { 'config.valid[2].audio = "/no/such.wav"', "/no/such.wav" },
            ["a label that training lacks"] = { 'config.valid[2].label = "hum"', '"hum"' },
            ["a wrong sample rate"] = { "", "8000", "features.sample_frequency=16000" },
        }
        for name, mistake in pairs(mistakes) do
            it(name, function()
                local run = helpers.train("cpu", helpers.config(mistake[1]), unpack(mistake, 3))
                assert.same({ 1, "" }, { run.status, run.stdout })
                assert.matches(mistake[2], run.stderr, 1, true)
                assert.matches("\nnerv: [^\n]*\n$", "\n" .. run.stderr)
                assert.is_false(fs.exists(run.out))
            end)
        end

        it("a missing config", function()
            local run = helpers.train("cpu", "/no/such.lua")
            assert.same(
                { 1, "nerv: cannot open /no/such.lua: No such file or directory\n" },
                { run.status, run.stderr }
            )
        end)
    end)
end)

describe("a script's mistake gives one line, with its place, and a failure:", function()
    support.each_device(function(device)
        local mistakes = {
            shape = { "M(2, 2):mul(M(2, 3), M(2, 2))", "mul: a is 2x3 and b is 2x2; b needs 3 rows" },
            type = { "M(2, 2):add(M(2, 2), nerv.CuMatrixDouble(2, 2))", "holds double; it needs to hold float" },
            device = { "M(2, 2):add(M(2, 2), nerv.MMatrixFloat(2, 2))", "they need to be on one device" },
            index = { "print(M(2, 2)[2])", "the row is 2 in a 2x2 matrix; it needs to be from 0 to 1" },
            file = { 'nerv.ParamRepo():import({ "/no/such.nerv" })', "/no/such.nerv" },
            label = { "(M(2, 1) + 3):decompress(3):sum()", "is 3; it needs to be a whole number from 0 to 2" },
        }
        for name, mistake in pairs(mistakes) do
            it("a wrong " .. name, function()
                local run = support.script("local M = nerv.CuMatrixFloat;\n" .. mistake[1], "--device", device)
                assert.equal(1, run.status)
                assert.matches("^nerv: [^\n]*script.lua:2: [^\n]*\n$", run.stderr)
                assert.matches(mistake[2], run.stderr, 1, true)
            end)
        end
    end)
end)
