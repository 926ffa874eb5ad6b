-- Checkpoints that earlier releases have written. Never write these again: add new ones.
local data = require("tests.data.helpers")
local fs = require("nerv.fs")
local helpers = require("tests.train.helpers")
local support = require("tests.support")

-- Both files are of this run, whose epochs have 8 batches.
local function config()
    local settings = "network = { nn.affine(4), nn.tanh(), nn.dropout(0.1), nn.affine(7) }, newbob = { stop = -1 }"
    return data.config({ train = data.set(20), valid = data.set(5) }, settings .. ", lrate = 0.05, buffer_size = 100")
end

-- A run directory that holds the stored file under `name`.
local function directory(stored, name)
    local out = support.temp_dir()
    fs.make_dirs(out .. "/checkpoints")
    fs.write(out .. "/" .. name, fs.read("tests/models/stored/" .. stored .. ".safetensors"))
    return out
end

describe("a stored checkpoint", function()
    it("of version 1 starts another run, and is not overwritten", function()
        local out = directory("checkpoint-1", "checkpoint.safetensors")
        helpers.assert_refused(helpers.train("cpu", config(), "out=" .. out), "has no checkpoint to go on from")
        local run = helpers.trained("cpu", config(), "init=" .. out .. "/checkpoint.safetensors")
        assert.matches("init: 4 parameters from", run.stderr)
        assert.matches("before training: valid loss 1.9283", run.stderr, 1, true)
    end)

    it("of version 2 opens as a model, and goes on as it did", function()
        local name = "checkpoints/epoch-2-batch-3.safetensors"
        local out = directory("checkpoint-2", name)
        assert.same({ 7 }, nerv.Model.load(out .. "/" .. name).network.dim_out)
        local run = helpers.trained("cpu", config(), "out=" .. out)
        assert.matches("going on from " .. out .. "/" .. name, run.stderr, 1, true)
        assert.same({ 1, 2 }, helpers.column(run, "epoch"))
        assert.near(1.966353, run.metrics[2].train_loss, 1e-4)
        assert.near(1.932266, run.metrics[2].cv_loss, 1e-4)
    end)
end)
