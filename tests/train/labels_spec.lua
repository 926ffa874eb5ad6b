-- `nerv train` on utterances whose targets are labels: one behind pooling, or one for each frame.
local data = require("tests.data.helpers")
local helpers = require("tests.train.helpers")
local support = require("tests.support")

describe("nerv train with a label for each utterance", function()
    support.each_device(function(device)
        it("pools, and counts its accuracy by utterance", function()
            local network = "config.network = { nn.tdnn(8), nn.relu(), nn.stats_pool(), nn.affine() }"
            local run = helpers.trained(device, helpers.config(network), "batch_size=70", "epochs=8", "newbob=false")
            assert.equal("test_accuracy 100.00\n", run.stdout)
            for epoch = 1, 8 do
                assert.near(0, (run.metrics[epoch].cv_accuracy * 6 / 100 + 0.5) % 1 - 0.5, 1e-9) -- of 6
            end
            local decoded = support.nerv(
                "--device",
                "cpu",
                "decode",
                run.out .. "/final.safetensors",
                helpers.corpus() .. "/mid_8.wav"
            )
            assert.equal("mid_8 mid\n", decoded.stdout, decoded.stderr)
        end)
    end)
end)

describe("nerv train with a label for each frame", function()
    -- Only an utterance's first frame shows its label, so the network has to remember it.
    local function config(network)
        local function set(count)
            return data.set(count, function(u)
                return data.host(12 + u % 5, 2, function(t, j)
                    return t == 0 and j == u % 2 and 1 or 0
                end)
            end, function(u)
                return support.matrix("cpu", "int", 12 + u % 5, 1, function()
                    return u % 2
                end)
            end)
        end
        local extra = ("network = { %s, nn.affine(2) }, epochs = 12, lrate = 0.03, clip_norm = 1"):format(network)
        return data.config({ train = set(40), valid = set(6) }, extra)
    end

    support.each_device(function(device)
        it("takes whole utterances, and every second label behind a stride of 2", function()
            local run = helpers.trained(device, config("nn.stack(2), nn.gru(8)"), "batch_size=64")
            assert.equal(100, run.metrics[12].cv_accuracy)
        end)

        it("carries the state of its streams from chunk to chunk, but not into the next utterance", function()
            local run = helpers.trained(device, config("nn.lstm(8)"), "bptt=4", "streams=5")
            assert.equal(100, run.metrics[12].cv_accuracy)
            assert.is_true(run.metrics[12].train_loss < 0.05)
            local function loss(...) -- of weights that stay as they are
                local init = "init=" .. run.out .. "/final.safetensors"
                local unchanged = helpers.trained(device, config("nn.lstm(8)"), init, "lrate=0", "epochs=1", ...)
                return unchanged.metrics[1].train_loss
            end
            assert.near(loss(), loss("bptt=3", "streams=7"), 1e-5)
        end)
    end)

    it("refuses bptt where nothing is carried, and chunks or streams that do not fit", function()
        helpers.assert_refused(helpers.train("cpu", config("nn.tdnn(8)"), "bptt=4"), "no layer carries a state")
        helpers.assert_refused(helpers.train("cpu", config("nn.lstm(8)"), "streams=4"), "it needs bptt")
        helpers.assert_refused(
            helpers.train("cpu", config("nn.stack(3), nn.lstm(8)"), "bptt=4"),
            "bptt is 4",
            "stride, 3"
        )
    end)
end)
