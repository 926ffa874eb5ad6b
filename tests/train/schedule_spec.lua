-- NERV's configs, and through them the schedule, since such a config can dictate each epoch's accuracy.
local Newbob = require("nerv.train.newbob")
local fs = require("nerv.fs")
local helpers = require("tests.train.helpers")
local safetensors = require("nerv.safetensors")
local support = require("tests.support")

describe("newbob", function()
    -- Each epoch's verdict: "+" or "-" for kept or undone, then the rate's factor or "stop".
    local function verdicts(options, initial, ...)
        local schedule, list = Newbob(options, { [options.criterion] = initial }), {}
        for epoch, value in ipairs({ ... }) do
            local accepted, factor = schedule:judge(epoch, { [options.criterion] = value })
            list[epoch] = (accepted and "+" or "-") .. (factor or "stop")
        end
        return table.concat(list, " ")
    end

    it("halves the rate from the first small gain in loss, and stops at the first tiny one", function()
        assert.equal("+1 +1 +0.5 +0.5 +stop", verdicts(Newbob.DEFAULTS, 4, 2, 1, 0.995, 0.9, 0.8995))
    end)

    it("measures an epoch against the best, and takes NaN as worse", function()
        assert.equal("+1 -0.5 -stop", verdicts(Newbob.DEFAULTS, 4, 2, 3, 2.5))
        assert.equal("-0.5 +0.5", verdicts(Newbob.DEFAULTS, 4, 0 / 0, 3))
    end)

    it("with NERV's numbers holds the rate until the fifth epoch", function()
        assert.equal("+1 +1 -1 +1 +0.6 +0.6 +stop", verdicts(Newbob.NERV_DEFAULTS, 0, 9, 9.1, 8, 20, 20.4, 21, 21.05))
    end)
end)

describe("nerv train with a NERV config", function()
    local function weights(path)
        local repo = nerv.ParamRepo()
        repo:import({ path }, nil, { cumat_type = nerv.MMatrixFloat })
        return repo:get_param("w").trans:to_table()
    end

    -- Validation gives these accuracies in turn, the first before training.
    local function dictating(accuracies)
        return ([[
            local accuracies = { %s }
            function get_accuracy() return gconf.randomize and 0 or table.remove(accuracies, 1) end
        ]]):format(accuracies)
    end

    support.each_device(function(device)
        it("uses every frame, obeys the config, and saves chunk files too", function()
            local run = helpers.trained(device, helpers.nerv_config(), "epochs=2", "key_of_its_own=2")
            assert.equal("false\t225\n" .. ("true\t750\nfalse\t225\n"):rep(2), run.stdout)
            assert.is_true(run.metrics[1].cv_accuracy > 90)
            assert.matches('"batch_size":16,', fs.read(run.out .. "/settings.json"))
            assert.is_true(fs.exists(run.out .. "/epoch-1.nerv"))
            local affine = nerv.Model.load(run.out .. "/final.safetensors").network
            assert.same(weights(run.out .. "/final.nerv"), affine.ltp.trans:to_table())
        end)

        for _, rule in ipairs({ "optimizer=sgd", "optimizer=adamw" }) do
            it("undoes a worse epoch as if it had not been, with " .. rule, function()
                local in_order = "make_buffer = function(readers) "
                    .. "return nerv.SGDBuffer(gconf, { buffer_size = 64, readers = readers }) end "
                local function train(accuracies, epochs)
                    local config = helpers.nerv_config(in_order .. dictating(accuracies))
                    return helpers.trained(device, config, rule, "lrate=0.05", "epochs=" .. epochs)
                end
                local straight, detour = train("0, 10, 20", 2), train("0, 10, 5, 20, 15", 4)
                assert.same({ true, false, true, false }, helpers.column(detour, "accepted"))
                assert.same(weights(straight.out .. "/final.nerv"), weights(detour.out .. "/final.nerv"))
                assert.is_false(fs.exists(detour.out .. "/epoch-2.nerv"))
                assert.matches("saved epoch 3 as", detour.stderr)
            end)
        end

        it("skips and counts a batch that holds NaN", function()
            local tamper =
                "function tamper(data, left) if gconf.randomize and left == 7 then data.x[3][0] = 0/0 end end"
            local run = helpers.trained(device, helpers.nerv_config(tamper), "epochs=1")
            assert.same({ 1 }, helpers.column(run, "skipped_batches"))
            assert.is_true(run.metrics[1].cv_accuracy > 90)
        end)

        it("stops when the loss stays not finite, and keeps the last good checkpoint", function()
            local diverge = "function print_stat() if gconf.randomize then gconf.lrate = 1e38 end end"
            local run = helpers.train(device, helpers.nerv_config(diverge))
            assert.equal(1, run.status)
            assert.matches("nerv: epoch 2, by batch 1: the weights are no longer finite; lower lrate", run.stderr)
            assert.matches("failed: epoch 2, by batch 1: the weights", fs.read(run.out .. "/train.log"))
            assert.is_false(fs.exists(run.out .. "/final.safetensors"))
            for name, tensor in pairs((safetensors.load(run.out .. "/checkpoint.safetensors"))) do
                assert.is_true(tensor:norm() < math.huge, name)
            end
        end)

        for _, label in ipairs({ 3, 1.5 }) do
            it("stops at the label " .. label, function()
                local run = helpers.train(
                    device,
                    helpers.nerv_config("function tamper(data) data.y[2][0] = " .. label .. " end")
                )
                assert.equal(1, run.status)
                assert.matches("is " .. label .. "; it needs to be a whole number from 0 to 2", run.stderr, 1, true)
            end)
        end
    end)

    it("shrinks the rate and stops as NERV does", function()
        local run = helpers.trained("cpu", helpers.nerv_config(dictating("0, 1, 2, 3, 4, 4.4, 5, 6, 6.05")), "lrate=1")
        assert.same({ 1, 1, 1, 1, 1, 0.6, 0.36, 0.216 }, helpers.column(run, "lrate"))
    end)

    it("keeps every epoch and the rate with newbob=false", function()
        local run = helpers.trained("cpu", helpers.nerv_config(dictating("9, 8, 7")), "newbob=false", "epochs=2")
        assert.same({ true, true }, helpers.column(run, "accepted"))
        assert.same({ 0.8, 0.8 }, helpers.column(run, "lrate"))
    end)

    it("lets gconf hold lists of anything, which settings.json leaves out", function()
        local run = helpers.trained("cpu", helpers.nerv_config("gconf.mixed = { 1, { 2 }, true }"), "epochs=1")
        assert.not_matches("mixed", fs.read(run.out .. "/settings.json"))
    end)

    it("says what is missing or wrong", function()
        local faults = {
            ["the config's make_buffer is missing; it needs to be a function"] = "make_buffer = nil",
            ["lrate is missing"] = "gconf.lrate = nil",
            ['the batch\'s "z" is missing'] = 'function get_input_order() return { "x", "z" } end',
            ['"y" is 1 wide; input 1 of the network needs 4'] = 'function get_input_order() return { "y", "x" } end',
            ["the number of frames in the valid set is 0"] = "gconf.cv_scp = 0",
            ["no epoch improved on the initial weights"] = dictating("9, 8") .. "gconf.epochs = 1",
        }
        for message, changes in pairs(faults) do
            local run = helpers.train("cpu", helpers.nerv_config(changes))
            assert.equal(1, run.status)
            assert.matches(message, run.stderr, 1, true)
        end
    end)
end)
