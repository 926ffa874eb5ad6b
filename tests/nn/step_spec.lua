-- nerv.Step. On a GPU the third step of a kind is a replay, so each spec warms up before it changes anything.
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local nn = nerv.nn

local WIDTH, CLASSES, BATCH, WARM = 12, 4, 16, 5

local function classifier(gconf, middle)
    nerv.seed(1)
    return nerv.network(gconf, { WIDTH, 1 }, function(x, labels)
        nn.softmax_ce()(nn.chain({ nn.affine(16), nn.tanh(), middle or {}, nn.affine(CLASSES) })(x), labels)
    end)
end

local function batch(network, index, rows)
    return helpers.batch(network.gconf, index, rows or BATCH, WIDTH, CLASSES)
end

local function run(step, count, rows)
    for i = 1, count do
        helpers.run_step(step, batch(step.network, i, rows))
    end
    return step
end

local function warm(network, mode)
    return run(nerv.Step(network, mode or "train", BATCH), WARM)
end

local function shared_pair()
    local shared = nn.affine(16)
    return { shared, nn.relu(), nn.dropout(0.1), shared }
end

describe("nerv.Step", function()
    helpers.each_device(function(device, captures)
        local function gconf(settings)
            return helpers.gconf(device, settings)
        end

        -- `story(network)` must leave the same weights with and without the planner.
        local function assert_as_unplanned(settings, middle, story)
            local function weights(planned)
                return helpers.with_planning(planned, function()
                    local network = classifier(gconf(settings), middle and middle())
                    story(network)
                    return helpers.weights(network)
                end)
            end
            helpers.assert_same_weights(weights(false), weights(true), 1e-5)
        end

        for _, precision in ipairs({ "fp32", "bf16" }) do
            it("allocates nothing once it is steady, in " .. precision, function()
                helpers.with_planning(true, function()
                    local settings = gconf({ precision = precision, optimizer = "adamw", lrate = 1e-3 })
                    for _, middle in ipairs({ {}, shared_pair(), { shared_pair(), helpers.gain() } }) do
                        local step = warm(classifier(settings, middle))
                        local before = nerv.device_info(settings.cumat_type.place).allocations
                        for i = 1, 10 do
                            settings.lrate = 1e-3 / i
                            step:run(BATCH)
                        end
                        assert.equal(before, nerv.device_info(settings.cumat_type.place).allocations)
                    end
                end)
            end)
        end

        for _, rule in ipairs({ "sgd", "adamw" }) do
            it("leaves no trace of a batch whose loss is not finite, with " .. rule, function()
                local function weights(poisoned)
                    local shared = nn.affine(16)
                    local network = classifier(gconf({ optimizer = rule }), { shared, helpers.gain(), shared })
                    local step = warm(network)
                    for _ = 1, poisoned do
                        local bad = batch(network, 9)
                        bad[1]:set_elem(3, 0 / 0)
                        helpers.run_step(step, bad)
                    end
                    assert.same({ poisoned, poisoned }, { step:skipped() })
                    assert.same({ poisoned, 0 }, { run(step, 3):skipped() })
                    return helpers.weights(network)
                end
                assert.same(weights(0), weights(2))
            end)
        end

        describe("in bf16 sees weights that a script", function()
            local changes = {
                ["has filled"] = function(param)
                    param.trans:fill(0)
                end,
                ["has written through views"] = function(param)
                    for i = 0, param.trans:nrow() - 1 do
                        param.trans[i]:fill(0)
                    end
                end,
                ["has replaced"] = function(param)
                    param.trans = param.trans:create()
                end,
                ["has written through a pointer taken earlier"] = function(param, pointer, stride)
                    for k = 0, param.trans:nrow() * stride - 1 do
                        pointer[k] = 0
                    end
                end,
            }
            for name, change in pairs(changes) do
                local needs_pointer = name:find("pointer")
                for _, mode in ipairs(needs_pointer and captures and {} or { "train", "evaluate" }) do
                    it(name .. ", in mode " .. mode, function()
                        helpers.with_planning(true, function()
                            local network = classifier(gconf({ precision = "bf16" }))
                            local last, loss = network:get_layer("affine2"), network:get_layer("ce1")
                            local address = needs_pointer and { last.ltp.trans:pointer() } or {}
                            local step = warm(network, mode)
                            change(last.ltp, unpack(address))
                            last.bp.trans:fill(0)
                            loss.total_ce = 0
                            run(step, 1)
                            assert.near(BATCH * math.log(CLASSES), loss.total_ce, 1e-4) -- all logits are 0
                        end)
                    end)
                end
            end
        end)

        it("evaluates in bf16 with the weights that another step has trained", function()
            helpers.with_planning(true, function()
                local network = classifier(gconf({ precision = "bf16" }))
                local training, old = warm(network), warm(network, "evaluate")
                local function loss(step)
                    network:get_layer("ce1").total_ce = 0
                    return run(step, 1) and network:get_layer("ce1").total_ce
                end
                local before = loss(old)
                run(training, 10)
                local after = loss(old)
                assert.is_true(after < before)
                assert.equal(loss(nerv.Step(network, "evaluate", BATCH)), after)
            end)
        end)

        it("keeps labels exact in bf16 where they fork to two losses", function()
            helpers.with_planning(true, function()
                local network = nerv.network(gconf({ precision = "bf16" }), { 2, 1 }, function(x, labels)
                    nn.softmax_ce()(nn.affine(1000)(x), labels)
                    nn.softmax_ce()(nn.affine(1000)(x), labels)
                end)
                network:get_layer("affine2").bp.trans:set_elem(777, 10)
                local step = nerv.Step(network, "evaluate", 1)
                step:inputs(1)[2]:fill(777)
                step:run(1)
                assert.equal(1, network:get_layer("ce2").total_correct)
            end)
        end)

        it("follows changes of rule, momentum, dropout rate and weights", function()
            assert_as_unplanned({}, shared_pair, function(network)
                local step, first = warm(network), network:get_layer("affine1")
                network.gconf.momentum, network.gconf.wcost = 0.5, 0.1
                run(step, WARM)
                network:get_layer("dropout1").rate = 0.5
                run(step, WARM)
                first.ltp.trans, first.bp.first_moment = first.ltp.trans * 0.5, nil
                run(step, WARM)
                network.gconf.optimizer, network.gconf.lrate, network.gconf.epsilon = "adamw", 1e-3, 1e-4
                run(step, WARM)
            end)
        end)

        it("takes batch sizes in any order", function()
            assert_as_unplanned({}, helpers.gain, function(network)
                local step = nerv.Step(network, "train", BATCH)
                for _, rows in ipairs({ 3, 9, 3, BATCH, 1, 9, BATCH }) do
                    run(step, 4, rows)
                end
                assert.equal(4 * (25 + 2 * BATCH), network:get_layer("ce1").total_frames)
            end)
        end)

        it("carries AdamW's count of steps between Steps and NERV's calls", function()
            local settings = { optimizer = "adamw", lrate = 1e-2, type = "double" }
            local expected, network = classifier(gconf(settings)), classifier(gconf(settings))
            local only, first = warm(expected), warm(network)
            for _ = 1, 3 do
                run(only, WARM)
            end
            warm(network)
            for i = 1, WARM do
                helpers.run_calls(network, batch(network, i))
            end
            run(first, WARM)
            helpers.assert_same_weights(helpers.weights(expected), helpers.weights(network), 1e-10)
        end)

        it("shares a user's layer and a loss with a step of another size", function()
            local network = classifier(gconf(), helpers.gain())
            local training = warm(network)
            local validation = nerv.Step(network, "evaluate", 2 * BATCH)
            run(training, WARM, 5)
            run(validation, WARM, 2 * BATCH)
            run(training, WARM, 5)
            run(training, WARM)
            assert.equal(WARM * (10 + 3 * BATCH), network:get_layer("ce1").total_frames)
        end)

        it("runs a user's layer as Lua on every step, unless it is capturable", function()
            local network = classifier(gconf(), { helpers.gain(false), nn.tanh(), helpers.gain(true) })
            run(nerv.Step(network, "train", BATCH), 20)
            assert.equal(20, network:get_layer("gain1").calls.propagate)
            local calls = network:get_layer("gain2").calls.propagate
            assert.is_true(captures and calls <= 3 or not captures and calls == 20, calls .. " calls")
        end)

        it("draws a new dropout mask at each step, and none in evaluation", function()
            local network = nerv.network(gconf(), 64, { nn.dropout(0.5) })
            local function masks(mode)
                local step, seen, count = nerv.Step(network, mode, 1), {}, 0
                step:inputs(1)[1]:fill(1)
                for _ = 1, 6 do
                    step:run(1)
                    local mask = table.concat(step:outputs(1)[1]:to_table()[1], " ")
                    count, seen[mask] = count + (seen[mask] and 0 or 1), true
                end
                return count, (next(seen))
            end
            assert.equal(6, (masks("train")))
            assert.same({ 1, "1" .. (" 1"):rep(63) }, { masks("evaluate") })
        end)

        it("names the layer, row and value of a bad label, and carries on as if it had not come", function()
            local function weights(with_bad_label)
                local network = classifier(gconf())
                local step, bad = warm(network), batch(network, 1)
                bad[2]:set_elem(6, CLASSES)
                if with_bad_label then
                    support.assert_error(function()
                        helpers.run_step(step, bad)
                        nerv.synchronize()
                    end, 'layer "ce1"', "the label of row 6 is 4; it needs to be a whole number from 0 to 3")
                end
                return helpers.weights(run(step, 3).network)
            end
            assert.same(weights(false), weights(true))
        end)

        it("drops the gradients of a step that a user's layer has ended with an error", function()
            local shared = nn.affine(16)
            local network = classifier(gconf({ momentum = 0, wcost = 0 }), { shared, helpers.gain(), shared })
            local step, gain = warm(network), network:get_layer("gain1")
            gain.back_propagate = function()
                error("broken")
            end
            support.assert_error(function()
                run(step, 1)
            end, 'layer "gain1"', "broken")
            gain.back_propagate = nil
            local twin = classifier(gconf({ momentum = 0, wcost = 0 }), { shared, helpers.gain(), shared })
            for id, param in pairs(twin:get_params().params) do
                param.trans:convert(network:get_params():get_param(id).trans)
            end
            run(step, WARM)
            warm(twin)
            helpers.assert_same_weights(helpers.weights(twin), helpers.weights(network), 1e-6)
        end)

        it("refuses to train a parameter that its layer no longer has", function()
            local network = classifier(gconf())
            local step, other = warm(network), classifier(gconf())
            network:get_layer("affine1").ltp = other:get_layer("affine1").ltp
            support.assert_error(function()
                run(step, 1)
            end, 'layer "affine1": ltp has been replaced')
        end)

        it("evaluates without copies for forks and dropout, unless a user's layer could write to them", function()
            local Doubler = nerv.class("spec.InPlaceDoubler", "nerv.Layer")
            function Doubler.propagate(_, input, output)
                input[1]:scale(input[1], 2)
                output[1]:copy_from(input[1])
            end
            local function evaluate(branch)
                local network = nerv.network(gconf(), 2, { nn.relu(), nn.residual({ nn.dropout(0.5), branch }) })
                local step = nerv.Step(network, "evaluate", BATCH)
                step:inputs(1)[1]:fill(3)
                step:run(1)
                return { step:outputs(1)[1]:get_elem(0), #step.plan.phases.step }
            end
            assert.same({ 6, 3 }, evaluate(nn.relu()))
            assert.same({ 9, 4 }, evaluate(nn.layer("spec.InPlaceDoubler")))
        end)

        it("refuses a wrong mode or number of rows", function()
            local network = classifier(gconf())
            support.assert_error(function()
                nerv.Step(network, "test", BATCH)
            end, 'the mode is "test"; it needs to be "train" or "evaluate"')
            for _, rows in ipairs({ 0, 1.5, BATCH + 1 }) do
                support.assert_error(function()
                    nerv.Step(network, "train", BATCH):run(rows)
                end, ("the number of rows is %s; it needs to be from 1 to 16"):format(rows))
            end
        end)
    end)
end)
