-- `mpirun -n N nerv train`, beside the same command without mpirun.
local data = require("tests.data.helpers")
local fs = require("nerv.fs")
local helpers = require("tests.parallel.helpers")
local resuming = require("tests.train.resuming")
local safetensors = require("nerv.safetensors")
local support = require("tests.support")
local train = require("tests.train.helpers")

local function archives(extra)
    return data.config({ train = data.set(40), valid = data.set(8) }, extra)
end

-- A batch has one to three of the recordings, which are 23 frames long, so some ranks often have none.
local function transcripts(changes)
    return train.config([[
        config.tokens, config.speeds, config.spec_augment = "characters", { 0.9, 1.1 }, true
        config.network = { nn.tdnn(8), nn.relu(), nn.batch_norm(), nn.affine() }
        config.batch_size, config.epochs, config.warmup = 70, 2, 0
        config.optimizer, config.lrate, config.momentum = "sgd", 0.5, 0.5
    ]] .. (changes or ""))
end

local OBJECTIVES = [[
    config.teacher, config.lrate = %q, 0.1
    config.targets = { take = { labels = function(_, audio) return audio:match("(%%d).wav") %% 2 end } }
    config.losses = {
        take = function(v) nn.softmax_ce()(nn.affine(2)(v.output:colmean()), v.take) end,
        distilled = function(v) nn.kl_divergence()(v.output, v.teacher) end,
    }
    config.hooks = { before_step = function(run) run.loss_weights.take = 1 / run.step end }]]

local function streams()
    return archives("network = { nn.lstm(6), nn.affine(7) }, bptt = 5, streams = 4, buffer_size = 200")
end

local function assert_same_within_rounding(expected, actual)
    assert.equal(0, actual.status, actual.stderr)
    local weights = safetensors.load(actual.out .. "/final.safetensors")
    for name, tensor in pairs((safetensors.load(expected.out .. "/final.safetensors"))) do
        support.assert_close(tensor, weights[name], 1e-4)
    end
    assert.equal(#expected.metrics, #actual.metrics)
    for i, line in ipairs(expected.metrics) do
        for key, value in pairs(line) do
            if type(value) == "number" and key ~= "frames_per_second" then
                assert.near(value, actual.metrics[i][key], 1e-4, key)
            end
        end
    end
end

-- The same as resuming.signal_after, on one rank.
local function signal_after(steps, signal, rank)
    return resuming.after(steps, ("if nerv.parallel.rank == %d then ffi.C.raise(%d) end"):format(rank, signal))
end

describe("nerv train on several ranks", function()
    local CASES = {
        ["shuffled frames in several buffers"] = function()
            return train.config("table.remove(config.network, 3); config.buffer_size = 70")
        end,
        ["transcripts, with augmentation and batch norm"] = transcripts,
        ["streams that carry a state"] = streams,
        ["losses with rows of two kinds, extra targets, a teacher and a hook"] = function()
            local teacher = train.trained("cpu", transcripts(), "epochs=1").out .. "/final.safetensors"
            return transcripts(OBJECTIVES:format(teacher))
        end,
        ["a NERV config"] = function()
            return train.nerv_config("gconf.epochs, gconf.buffer_size = 2, 100")
        end,
    }
    support.each_device(function(device)
        for name, make_config in pairs(CASES) do
            it("gives one process's weights and metrics for " .. name, function()
                local config = make_config()
                local alone = train.trained(device, config)
                for _, ranks in ipairs(make_config ~= transcripts and { 3 } or { 1, 2, 3 }) do
                    assert_same_within_rounding(alone, helpers.train(ranks, device, config))
                end
            end)
        end
    end)

    it("gives them from two network namespaces", function()
        if support.shell("unshare --net --uts ip link add link0 type veth peer name link1").status ~= 0 then
            support.skip("needs iproute2, and the right to make network namespaces")
        end
        local config = transcripts()
        local apart = helpers.train("tests/parallel/two_hosts", "cpu", config)
        assert_same_within_rounding(train.trained("cpu", config), apart)
    end)

    it("logs and prints once, and does not train again once it has finished", function()
        local config = train.config()
        local run = helpers.train(2, "cpu", config, "epochs=1")
        assert.matches("^test_accuracy %S+\n$", run.stdout)
        assert.equal(fs.read(run.out .. "/train.log"), run.stderr)
        assert.matches("2 ranks, joined by MPI", run.stderr)
        local again = helpers.train(2, "cpu", config, "epochs=1", "out=" .. run.out)
        assert.equal(run.stdout, again.stdout)
        assert.matches("has finished already", again.stderr)
    end)

    it("gives one message for a mistake that all ranks meet", function()
        local run = helpers.train(2, "cpu", train.config("config.bmuf_momentum = 1"))
        train.assert_refused(run, "bmuf_momentum is 1")
        assert.equal(1, select(2, run.stderr:gsub("bmuf_momentum is", "")))
    end)

    it("ends within 10 s when one rank is killed, and resumes bit for bit, on as many ranks only", function()
        local config = transcripts("table.insert(config.network, 4, nn.dropout(0.2))")
        local started = nerv.now()
        local killed = helpers.train(2, "cpu", config, "checkpoints.seconds=0", signal_after(9, resuming.SIGKILL, 1))
        assert.is_true(nerv.now() - started < 10)
        assert.equal(128 + resuming.SIGKILL, killed.status)
        train.assert_refused(train.train("cpu", config, "out=" .. killed.out), "the number of ranks was 2 and is now 1")
        local resumed = helpers.train(2, "cpu", config, "out=" .. killed.out)
        assert.matches("going on from", resumed.stderr)
        resuming.assert_same_outcome(helpers.train(2, "cpu", config), resumed)
    end)

    it("saves at the end of BMUF's block when one rank gets a signal, with each rank's streams", function()
        local config = streams()
        local stopped = helpers.train(2, "cpu", config, "bmuf=4", signal_after(6, resuming.SIGTERM, 1))
        assert.equal(128 + resuming.SIGTERM, stopped.status)
        assert.matches("goes on from %S+epoch%-1%-batch%-8%.safetensors", stopped.stderr)
        local unbroken = helpers.train(2, "cpu", config, "bmuf=4")
        resuming.assert_same_outcome(unbroken, helpers.train(2, "cpu", config, "bmuf=4", "out=" .. stopped.out))
    end)

    it("takes BMUF's blocks of one update without momentum for one batch of all ranks'", function()
        local config = train.nerv_config("gconf.epochs = 1")
        local alone = train.trained("cpu", config, "batch_size=32")
        assert_same_within_rounding(alone, helpers.train(2, "cpu", config, "bmuf=1", "bmuf_momentum=0"))
    end)
end)
