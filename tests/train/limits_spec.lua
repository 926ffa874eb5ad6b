-- Numbers that are not finite, and memory that runs out.
local fs = require("nerv.fs")
local helpers = require("tests.train.helpers")
local safetensors = require("nerv.safetensors")
local support = require("tests.support")

-- A layer that spoils what it passes on in the steps from `first` to `last`, going forward or going back.
local function spoiling(direction, first, last, network)
    local source = [[
        local Spoiler = nerv.class("spec.SpoilerLayer", "nerv.Layer")
        local function pass_on(self, direction, to, from)
            to:scale(from, direction == %q and self.steps >= %d and self.steps <= %d and 0 / 0 or 1)
        end
        function Spoiler:propagate(input, output, batch)
            self.steps = (self.steps or 0) + (batch.training and 1 or 0)
            pass_on(self, batch.training and "forward", output[1], input[1])
        end
        function Spoiler:back_propagate(bp_err, next_bp_err) pass_on(self, "back", next_bp_err[1], bp_err[1]) end
        config.network = { %s, nn.layer("spec.SpoilerLayer", {}), nn.affine() }
        config.newbob = false]]
    return helpers.config(source:format(direction, first, last, network or "nn.affine(8), nn.batch_norm()"))
end

local function assert_all_finite(run)
    local names = fs.list(run.out .. "/checkpoints")
    assert.is_true(#names > 0)
    for _, name in ipairs(names) do
        for key, tensor in
            pairs(name:find("safetensors$") and safetensors.load(run.out .. "/checkpoints/" .. name) or {})
        do
            assert.is_true(tensor:norm() < math.huge, name .. ": " .. key)
        end
    end
end

describe("nerv train", function()
    support.each_device(function(device)
        it("names the batch and its utterances when the loss stays not finite", function()
            local run = helpers.train(device, spoiling("forward", 19, 99, "nn.tdnn(8)"), "batch_size=30")
            assert.equal(1, run.status)
            assert.matches('nerv: epoch 2: the loss has not been finite since batch 4 %("train%[%d+%]"%);', run.stderr)
        end)

        for _, setting in ipairs({ "check_gradients=true", "clip_norm=100", "accumulate=2" }) do
            it("skips and counts an update whose gradient is not finite, with " .. setting, function()
                local run = helpers.trained(device, spoiling("back", 14, 14), setting)
                assert.same({ 0, 1, 0 }, helpers.column(run, "skipped_batches"))
                assert_all_finite(run)
            end)
        end

        it("stops, and saves nothing more, once such a gradient has reached the weights", function()
            local run = helpers.train(device, spoiling("back", 21, 21), "checkpoints.seconds=0")
            helpers.assert_refused(
                run,
                "epoch 2: the weights are no longer finite; lower lrate, or add check_gradients"
            )
            assert_all_finite(run)
        end)

        it("names the batch of such a gradient, and goes on from before it with check_gradients", function()
            local config = spoiling("back", 18, 18, "nn.tdnn(8)")
            local run = helpers.train(device, config, "batch_size=30")
            assert.matches('nerv: epoch 2, by batch 3 %("train%[%d+%]"%): the weights are no longer finite', run.stderr)
            helpers.assert_refused(run, "check_gradients=true to go on from " .. run.out .. "/checkpoints/epoch-1.")
            run = helpers.trained(device, config, "batch_size=30", "check_gradients=true", "out=" .. run.out)
            assert.matches("going on from", run.stderr)
            assert.same({ 0, 1, 0 }, helpers.column(run, "skipped_batches"))
        end)

        it("says why newbob undoes an epoch that has ended with such a gradient", function()
            local config = spoiling("back", 22, 22)
            fs.write(config, (fs.read(config):gsub("config.newbob = false", "")))
            local run = helpers.trained(device, config)
            assert.matches("warning: epoch 2 has left weights that are not finite; check_gradients", run.stderr)
            assert.is_false(run.metrics[2].accepted)
        end)
    end)

    it("says what was asked for, and what to lower, when memory runs out", function()
        local limited = "ulimit -v 4000000; " .. support.executable .. " --device cpu --threads 1 "
        if support.shell(limited .. "--version").status ~= 0 then
            support.skip("needs a build that runs in limited address space")
        end
        local causes = {
            ["lower batch_size from 2000000000 frames"] = "config.batch_size = 2e9",
            ["make the network smaller"] = "config.network[1] = nn.affine(1e8)",
        }
        for advice, change in pairs(causes) do
            local out = support.temp_dir() .. "/run"
            local run = support.shell(("%s train %s out=%s"):format(limited, helpers.config(change), out))
            assert.equal(1, run.status, run.stderr)
            assert.matches(
                "out of memory on cpu: [%d.]+ MB asked for, with [%d.]+ MB in use; " .. advice .. "\n$",
                run.stderr
            )
            helpers.trained("cpu", helpers.config(), "epochs=1", "out=" .. out)
        end
    end)
end)
