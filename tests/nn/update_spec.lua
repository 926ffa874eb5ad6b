-- What lies between gradients and weights: clipping, accumulation and freezing.
local core = require("nerv.core")
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local nn = nerv.nn

local WIDTH, CLASSES, BATCH, STEPS = 12, 4, 16, 6

-- What stands between a classifier's first and last layer.
local MIDDLES = {
    ["built-in layers"] = function()
        return { nn.affine(16), nn.relu() }
    end,
    ["a shared layer"] = function()
        local shared = nn.affine(16)
        return { shared, nn.relu(), shared }
    end,
    ["a user's layer"] = function()
        return { helpers.gain(), nn.affine(16) }
    end,
}

local function classifier(gconf, middle)
    nerv.seed(1)
    return nerv.network(gconf, { WIDTH, 1 }, function(x, labels)
        nn.softmax_ce()(
            nn.chain({ nn.affine(16), nn.tanh(), middle and middle() or {}, nn.affine(CLASSES) })(x),
            labels
        )
    end)
end

local function batch(network, index, rows)
    return helpers.batch(network.gconf, index, rows or BATCH, WIDTH, CLASSES)
end

local function train(network, steps)
    local step = nerv.Step(network, "train", BATCH)
    for i = 1, steps or STEPS do
        helpers.run_step(step, batch(network, i))
    end
    return step
end

-- The weights after `story(network)`, which have to be the same with and without the planner.
local function weights_after(gconf, middle, story)
    local function weights(planned)
        return helpers.with_planning(planned, function()
            local network = classifier(helpers.gconf(gconf.device, gconf), middle)
            story(network)
            return helpers.weights(network)
        end)
    end
    local planned = weights(true)
    helpers.assert_same_weights(weights(false), planned, 1e-5)
    return planned
end

describe("clipping", function()
    helpers.each_device(function(device)
        -- With this rule a step is the gradient itself.
        local function plain_descent(clip_norm)
            return helpers.gconf(device, { type = "double", lrate = 1, momentum = 0, wcost = 0, clip_norm = clip_norm })
        end

        for name, middle in pairs(MIDDLES) do
            it("scales the gradients of " .. name .. " together, to the limit of the moment", function()
                local network, free = classifier(plain_descent(0.1), middle), classifier(plain_descent(), middle)
                local step = nerv.Step(network, "train", BATCH)
                for i = 1, 2 * STEPS do
                    network.gconf.clip_norm = i <= STEPS and 0.1 or i % 2 == 0 and 1e3 or 0.05
                    local before = helpers.weights(network)
                    for id, param in pairs(free:get_params().params) do
                        param.trans:convert(network:get_params():get_param(id).trans)
                    end
                    helpers.run_step(nerv.Step(free, "train", BATCH), batch(free, i))
                    helpers.run_step(step, batch(network, i))
                    local norm, after = helpers.distance(before, helpers.weights(free)), helpers.weights(network)
                    local length = math.min(norm, network.gconf.clip_norm)
                    assert.is_true(norm > 0.1)
                    assert.near(length, helpers.distance(before, after), 1e-10)
                    assert.near(norm - length, helpers.distance(after, helpers.weights(free)), 1e-10) -- on one line
                end
            end)

            it("does the same to " .. name .. " without the planner, and in NERV's three calls", function()
                local settings = { device = device, optimizer = "adamw", lrate = 0.01, clip_norm = 0.2, epsilon = 0.1 }
                local called = weights_after(settings, middle, function(network)
                    network:init(BATCH)
                    for i = 1, STEPS do
                        helpers.run_calls(network, batch(network, i))
                    end
                end)
                helpers.assert_same_weights(called, weights_after(settings, middle, train), 1e-5)
            end)
        end

        it("skips an update whose gradient is not finite, though its loss is", function()
            local function weights(poisoned)
                local network = classifier(helpers.gconf(device, { optimizer = "adamw", clip_norm = 1 }), function()
                    return { helpers.gain() }
                end)
                local step, gain = train(network), network:get_layer("gain1")
                for _ = 1, poisoned do
                    gain.ones[1]:fill(math.huge)
                    helpers.run_step(step, batch(network, 9))
                    gain.ones[1]:fill(1)
                end
                assert.same({ poisoned, poisoned }, { step:skipped() })
                helpers.run_step(step, batch(network, 10))
                return helpers.weights(network)
            end
            assert.same(weights(0), weights(2))
        end)

        it("keeps bf16 copies up, and allocates nothing once it is steady", function()
            helpers.with_planning(true, function()
                local function trained(clip_norm)
                    local settings = helpers.gconf(device, { precision = "bf16", clip_norm = clip_norm })
                    local step = train(classifier(settings, MIDDLES["a shared layer"]))
                    local before = nerv.device_info(settings.cumat_type.place).allocations
                    step:run(BATCH)
                    assert.equal(before, nerv.device_info(settings.cumat_type.place).allocations)
                    return helpers.weights(step.network)
                end
                helpers.assert_same_weights(trained(0), trained(1e6), 2e-3)
            end)
        end)
    end)

    support.each_device_and_type({ "float", "double" }, function(device, type)
        it("takes hundreds of matrices of any shape, views and empty ones too", function()
            local Real, Double = support.class(device, type), support.class(device, "double")
            local gradients, updates, squares = {}, {}, 0
            local clipped, guard, settings = Double(1, 1), Double(1, 4), Double.from_table({ { 1, 0, 0, 0, 0 } })
            for i = 1, 150 do
                local whole = Real(i == 70 and 700 or i % 5, i == 70 and 301 or i + 2)
                whole:fill_normal(0, 1, i)
                gradients[i] = whole:cols(1, whole:ncol())
                squares = squares + gradients[i]:norm() ^ 2
                updates[i] = { weight = gradients[i]:create(), first = gradients[i]:create(), settings = settings }
                updates[i].gradient, updates[i].clears, updates[i].original =
                    gradients[i], i % 2 == 0, gradients[i]:clone()
                updates[i].scale, updates[i].factor, updates[i].guard = 0.5, clipped, guard
            end
            local factor = Double(1, 1) + 3
            core.clip_gradients({
                clipped = clipped,
                gradients = gradients,
                factor = factor,
                guard = guard,
                scale = 0.5,
                limit = 2,
            })
            assert.near(1, clipped:get_elem(0) * 0.5 * math.sqrt(squares) / 2, 1e-6)
            core.apply_gradients(updates)
            for i, update in ipairs(updates) do
                assert.near(0, (update.weight + update.original * (2 / math.sqrt(squares))):norm(), 1e-6)
                assert.equal(i % 2 == 0 and 0 or update.original:norm(), update.gradient:clone():norm())
            end
        end)
    end)

    it("refuses a limit that is not a number from 0, and lists that are not of gradients", function()
        support.assert_error(function()
            train(classifier(helpers.gconf("cpu", { clip_norm = -1 })))
        end, "clip_norm is -1")
        local one, guard = nerv.MMatrixDouble(1, 1), nerv.MMatrixDouble(1, 4)
        for message, gradients in pairs({
            ["0 gradients"] = {},
            ["a gradient is"] = { 1 },
            holds = { nerv.MMatrixInt(1, 1) },
        }) do
            support.assert_error(function()
                core.clip_gradients({ clipped = one, gradients = gradients, guard = guard, scale = 1, limit = 1 })
            end, message)
        end
        support.assert_error(function()
            core.apply_gradients({ 1 })
        end, "the update is")
    end)
end)

describe("accumulation", function()
    helpers.each_device(function(device)
        -- Takes each batch in parts that end at these rows.
        local function in_parts(stops, poisoned)
            return function(network)
                local step = nerv.Step(network, "train", BATCH)
                for i = 1, STEPS do
                    local whole, first = batch(network, i), 0
                    if i == poisoned then
                        whole[1]:set_elem(0, 0 / 0)
                    end
                    for _, stop in ipairs(stops) do
                        helpers.run_step(step, { whole[1]:rows(first, stop), whole[2]:rows(first, stop) })
                        first = stop
                    end
                    step:apply()
                end
                assert.equal(poisoned and 1 or 0, (step:skipped()))
            end
        end

        for name, middle in pairs(MIDDLES) do
            for _, rule in ipairs({ { "sgd" }, { "adamw", 0.3 } }) do
                it(("equals the larger batch for %s, with %s"):format(name, rule[1]), function()
                    local function weights(accumulate, story)
                        local settings = { device = device, type = "double", accumulate = accumulate }
                        settings.optimizer, settings.clip_norm = rule[1], rule[2]
                        return weights_after(settings, middle, story)
                    end
                    local whole = weights(1, train)
                    helpers.assert_same_weights(whole, weights(3, in_parts({ 7, 9, BATCH })), 1e-9)
                    helpers.assert_same_weights(whole, weights(3, in_parts({ 8, BATCH })), 1e-9) -- ended by `apply`
                    helpers.assert_same_weights(
                        weights(1, in_parts({ BATCH }, 4)),
                        weights(2, in_parts({ 8, BATCH }, 4)),
                        1e-9
                    )
                end)
            end
        end

        it("leaves no trace of a rehearsal", function()
            local function weights(rehearses)
                local network =
                    classifier(helpers.gconf(device, { optimizer = "adamw", accumulate = 2, clip_norm = 1 }))
                local step = train(network)
                if rehearses then
                    step:rehearse(BATCH)
                end
                for i = 1, 2 do
                    helpers.run_step(step, batch(network, i))
                end
                assert.equal(0, (step:skipped()))
                return helpers.weights(network)
            end
            assert.same(weights(false), weights(true))
        end)

        it("changes nothing until the last batch of an update", function()
            local network = classifier(helpers.gconf(device, { accumulate = 3 }))
            local before, step = helpers.weights(network), train(network, 2)
            assert.same(before, helpers.weights(network))
            helpers.run_step(step, batch(network, 3))
            assert.is_true(helpers.distance(before, helpers.weights(network)) > 0)
        end)
    end)
end)

describe("freezing", function()
    helpers.each_device(function(device)
        local function freeze(network, ...)
            for _, id in ipairs({ ... }) do
                network:get_params():get_param(id).frozen = true
            end
            return network
        end

        for name, middle in pairs(MIDDLES) do
            it("leaves the other updates of " .. name .. " as they are", function()
                local ids = {
                    "affine1.weight",
                    "affine1.bias",
                    "affine2.weight",
                    name == "a user's layer" and "gain1.gain" or nil,
                }
                local frozen = weights_after({ device = device }, middle, function(network)
                    train(freeze(network, unpack(ids)))
                end)
                local unmoved = weights_after({ device = device }, middle, function(network)
                    for _, id in ipairs(ids) do
                        network:get_params():get_param(id).gconf = { lrate = 0 }
                    end
                    train(network)
                end)
                helpers.assert_same_weights(unmoved, frozen, 1e-6)
            end)
        end

        it("computes no gradient for what is frozen, or behind it, and keeps no moments", function()
            local network = classifier(helpers.gconf(device, { clip_norm = 1 }), MIDDLES["a user's layer"])
            local step, work =
                train(freeze(network, "affine1.weight", "affine1.bias", "gain1.gain", "affine2.bias")), {}
            for _, instruction in ipairs(step.plan.phases.step) do
                local backwards = instruction.nodes and instruction.phase ~= "propagate"
                work[#work + 1] = backwards and (instruction.param or {}).id or backwards and instruction.name or nil
            end
            assert.same({ 'layer "affine3"', "affine3.bias", "affine3.weight", "affine2.weight" }, work)
            assert.is_nil(network:get_layer("affine1").ltp.first_moment)
        end)

        it("is noticed by a graph, and refused by a step that is under way", function()
            local network = classifier(helpers.gconf(device))
            local step = train(network, 1)
            helpers.run_calls(network, batch(network, 1))
            local before = helpers.weights(freeze(network, "affine1.weight"))
            helpers.run_calls(network, batch(network, 2))
            assert.same(before["affine1.weight"], helpers.weights(network)["affine1.weight"])
            network:get_layer("affine1").ltp.frozen = false
            helpers.run_calls(network, batch(network, 2))
            assert.are_not.same(before["affine1.weight"], helpers.weights(network)["affine1.weight"])
            freeze(network, "affine2.bias")
            support.assert_error(function()
                step:run(BATCH)
            end, '"affine2.bias" has been frozen or thawed')
        end)
    end)
end)
