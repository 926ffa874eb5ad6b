-- `nerv train`'s keys for schedules, accumulation, clipping, averaging, and starting from another model.
local helpers = require("tests.train.helpers")
local safetensors = require("nerv.safetensors")
local support = require("tests.support")

local function tensors(run, name)
    return (safetensors.load(("%s/%s.safetensors"):format(run.out, name or "final")))
end

local function assert_same_model(expected, actual, tolerance)
    for name, tensor in pairs(tensors(expected)) do
        support.assert_close(tensor, tensors(actual)[name], tolerance)
    end
end

-- Without dropout, whose draws depend on how a batch is divided.
local function config(changes)
    return helpers.config("table.remove(config.network, 3) config.schedule = 'constant' " .. (changes or ""))
end

describe("nerv train", function()
    support.each_device(function(device)
        it("warms up over updates, and follows a cosine over frames", function()
            -- The bias's own update shows each batch's rate.
            local spy = [[
                function nerv.BiasParam:update() print(gconf.lrate) end
                gconf.batch_size, gconf.lrate = 150, 1
            ]]
            local run = helpers.trained(device, helpers.nerv_config(spy), "schedule=cosine", "warmup=4", "epochs=3")
            local rates = {}
            for rate in ("\n" .. run.stdout):gmatch("\n([%d.]+)%f[\n]") do
                rates[#rates + 1] = tonumber(rate)
            end
            assert.same({ 0.25, 0.5, 0.75, 1, 1 }, { unpack(rates, 1, 5) }) -- the first epoch's length is not yet known
            assert.equal(15, #rates)
            for batch = 6, 15 do
                assert.near((1 + math.cos(math.pi * (batch - 1) / 15)) / 2, rates[batch], 1e-9)
            end
            assert.near(rates[15], run.metrics[3].lrate, 1e-9)
        end)

        it("accumulates batches into the update of a larger one, the last short one too", function()
            local settings = { "schedule=cosine", "warmup=5", "clip_norm=0.5", "optimizer=sgd", "lrate=0.5" }
            local whole = helpers.trained(device, config(), "batch_size=48", unpack(settings))
            local parts = helpers.trained(device, config(), "batch_size=16", "accumulate=3", unpack(settings))
            assert_same_model(whole, parts, 1e-4)
            assert_same_model(
                parts,
                helpers.trained(device, config(), "--no-plan", "batch_size=16", "accumulate=3", unpack(settings)),
                1e-4
            )
        end)

        it("saves the mean of the last epochs' weights", function()
            local mean, sum = helpers.trained(device, config(), "epochs=4", "average=3"), 0
            for epochs = 2, 4 do
                sum = tensors(helpers.trained(device, config(), "epochs=" .. epochs))["affine1.weight"] + sum
            end
            support.assert_close(sum * (1 / 3), tensors(mean)["affine1.weight"], 1e-6)
            assert.matches("saved the mean of epochs 2 to 4 as", mean.stderr)
        end)

        it("starts from another model, with its normalisation, and leaves what is frozen", function()
            local first = helpers.trained(device, config())
            local init = "init=" .. first.out .. "/final.safetensors"
            local second = helpers.trained(device, config("config.train = takes(1, 2)"), init, "freeze=affine1,*2.bias")
            local loss = second.stderr:match("init: 4 parameters from .*before training: valid loss ([%d.]+)")
            assert.near(first.metrics[3].cv_loss, tonumber(loss), 1e-4)
            for name, tensor in pairs(tensors(first)) do
                local moved = (tensor - tensors(second)[name]):norm() > 0
                assert.equal(name == "affine2.weight" or name == "$counts", moved, name)
            end
        end)
    end)

    it("takes no output layer for other labels, and says what it has left out", function()
        local init = "init=" .. helpers.trained("cpu", config()).out .. "/final.safetensors"
        local renamed = [[
            for _, set in ipairs({ config.train, config.valid, config.test }) do
                for _, recording in ipairs(set) do recording.label = recording.label:reverse() end
            end
        ]]
        local run = helpers.trained("cpu", config(renamed), init)
        assert.matches("new: affine2.bias (other labels), affine2.weight (other labels)", run.stderr, 1, true)
        run = helpers.trained("cpu", config(), init, "context=2")
        assert.matches(
            "new: affine1.weight %(another shape%)\n.*was trained on other features.*its context is 1",
            run.stderr
        )
        run = helpers.trained("cpu", config(), init, "features.allow_downsample=true", "epochs=1")
        assert.not_matches("warning", run.stderr)
    end)

    it("says what is wrong with those keys", function()
        local faults = {
            ['no layer or parameter is called "afine1"; did you mean "affine1"?'] = "freeze=afine1",
            ["all 4 parameters are frozen"] = "freeze=*",
            ["absent.safetensors"] = "init=absent.safetensors",
            ['it needs schedule = "cosine" or "constant"'] = "average=2",
            ['schedule is "cos"'] = "schedule=cos",
            ["accumulate is 0"] = "accumulate=0",
            ["warmup is 0.5"] = "warmup=0.5",
            ["clip_norm is -1"] = "clip_norm=-1",
        }
        for message, argument in pairs(faults) do
            local run = helpers.train("cpu", helpers.config(), argument)
            assert.equal(1, run.status)
            assert.matches(message, run.stderr, 1, true)
        end
    end)
end)
