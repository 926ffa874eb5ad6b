-- A run that is stopped again and again must end as one that never was.
local data = require("tests.data.helpers")
local fs = require("nerv.fs")
local helpers = require("tests.train.helpers")
local resuming = require("tests.train.resuming")
local support = require("tests.support")

-- Each layer's way to keep something: a matrix, a number, and both kinds of random numbers.
local OWN_LAYER = [[
    local Restless = nerv.class("spec.RestlessLayer", "nerv.Layer")
    function Restless:propagate(input, output, batch)
        if batch.training then
            self.steps, self.noise = (self.steps or 0) + 1, self.noise or input[1]:rows(0, 1):create()
            local draw = self.noise:create()
            draw:fill_normal(0, 0.01 * math.random())
            self.noise:add(self.noise, draw, 0.5, 1 + 1 / self.steps)
        end
        output[1]:identity(input[1])
        if batch.training then output[1]:add_row(self.noise, 1) end
    end
    function Restless:back_propagate(bp_err, next_bp_err) next_bp_err[1]:identity(bp_err[1]) end
    table.insert(config.network, 2, nn.layer("spec.RestlessLayer", {}))]]

local OBJECTIVES = [[teacher = %q, targets = { clean = { matrices = %q } }, buffer_size = 100,
    losses = {
        clean = function(v) nn.mse()(nn.affine(3)(nn.dropout(0.2)(v.output)), v.clean) end,
        distilled = function(v) nn.kl_divergence()(v.output, v.teacher) end,
    },
    hooks = { after_step = function(run)
        run.state.count, run.state.sum = (run.state.count or 0) + 1 / 3, (run.state.sum or nerv.CuMatrixFloat(1, 1)) + 1
        run.loss_weights.clean = 1 / (run.state.count + run.state.sum:get_elem(0))
    end }]]

local function archives(extra)
    local set = data.set(40)
    return data.config({ train = set, valid = data.set(8) }, extra)
end

-- Each gives a config, and the number of steps after which its run is stopped.
local CASES = {
    ["recordings that stay on the device, with dropout, warm-up and averaging"] = function()
        local changes = 'config.features.dither, config.schedule, config.warmup, config.average = 0, "cosine", 15, 3'
        return helpers.config(changes), 11 -- an epoch's batches
    end,
    ["dithered frames in several buffers, accumulated and clipped in bf16"] = function()
        local changes = 'config.buffer_size, config.accumulate, config.clip_norm, config.precision = 70, 3, 1, "bf16"'
        return helpers.config(changes), 5
    end,
    ["archives, with momentum and epochs that newbob undoes"] = function()
        return archives('optimizer = "sgd", momentum = 0.9, lrate = 6, epochs = 4, newbob = { stop = -9 }'),
            13,
            "undone"
    end,
    ["transcripts, with speeds, masks, noise and batch norm"] = function()
        return helpers.config([[
            config.tokens, config.speeds, config.spec_augment, config.noise = "characters", { 0.9, 1.1 }, true, {}
            config.network = { nn.tdnn(8), nn.relu(), nn.batch_norm(), nn.dropout(0.2), nn.affine() }
            config.batch_size, config.epochs, config.accumulate, config.cache_size = 30, 2, 2, 0]]),
            9
    end,
    ["posteriors with weights"] = function()
        local set = { features = data.set(40).features }
        set.posteriors = data.archive(40, "posterior", function(u, frames)
            return data.host(frames, 4, function(t, j)
                return ({ data.label(u, t), 0.75, data.label(u, t + 1), 0.25 })[j + 1]
            end)
        end)
        set.weights = data.archive(40, "vector", function(u, frames)
            return data.host(1, frames, function(_, t)
                return (u + t) % 3
            end)
        end)
        return data.config({ train = set, valid = set }, "buffer_size = 100"), 9
    end,
    ["a detector"] = function()
        return helpers.config([[
            config.network = { nn.stack(2), nn.tdnn(8), nn.relu(), nn.affine() }
            config.detector, config.noise = { words = { "mid" }, margin = 0.1 }, {}
            config.batch_size, config.epochs, config.schedule, config.cache_size = 100, 2, "cosine", 0]]),
            4
    end,
    ["a Conformer, whose dropout is fused"] = function()
        local block = "nn.conformer({ heads = 2, kernel = 3, dropout = 0.2, attention = { dropout = 0.2 } })"
        return archives(("network = { nn.affine(8), %s, nn.affine(7) }, batch_size = 60"):format(block)), 7
    end,
    ["several losses, extra targets, a teacher, and hooks that keep a state"] = function()
        local teacher = helpers.trained("cpu", archives("epochs = 1")).out .. "/final.safetensors"
        return archives(OBJECTIVES:format(teacher, data.set(40).features)), 9
    end,
    ["streams that carry a state"] = function()
        return archives("network = { nn.lstm(6), nn.affine(7) }, bptt = 5, streams = 4, buffer_size = 200"), 16
    end,
    ["a user's layer that keeps a state and draws random numbers"] = function()
        return helpers.config(OWN_LAYER), 8
    end,
    ["a NERV config whose reader draws random numbers, and which changes gconf"] = function()
        return helpers.nerv_config(
            [[
            gconf.epochs, gconf.buffer_size = 3, 100
            function tamper(data) data.x[0][0] = math.random() end
            function print_stat() gconf.momentum = gconf.randomize and gconf.momentum / 2 or gconf.momentum end]]
        ),
            35
    end,
}

describe("a run that signals stop ends with the same model and metrics, for", function()
    support.each_device(function(device)
        for name, case in pairs(CASES) do
            it(name, function()
                local config, steps, expected_line = case()
                local unbroken = helpers.trained(device, config)
                assert.matches(expected_line or "", unbroken.stderr)
                local run, stops = { out = support.temp_dir() .. "/run" }, 0
                repeat
                    local signal, in_validation = stops % 2 == 0 and "SIGTERM" or "SIGINT", stops == 2
                    local hook = resuming.signal_after(steps, resuming[signal], in_validation)
                    run = helpers.train(device, config, hook, "out=" .. run.out)
                    if run.status ~= 0 then
                        assert.equal(128 + resuming[signal], run.status, run.stderr)
                        assert.matches("nerv: stopped by " .. signal .. "; the same command goes on from", run.stderr)
                        stops = stops + 1
                    end
                until run.status == 0 or stops > 20
                assert.is_true(stops >= 3, "it was stopped only " .. stops .. " times")
                resuming.assert_same_outcome(unbroken, run)
                local log = fs.read(run.out .. "/train.log")
                for _, epoch in ipairs(helpers.column(unbroken, "epoch")) do
                    assert.equal(1, select(2, log:gsub("\nepoch " .. epoch .. ": lrate", "")))
                end
            end)
        end
    end)
end)
