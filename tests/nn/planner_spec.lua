-- The planner may change how a network runs, but not what it computes: --no-plan is its oracle.
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local nn = nerv.nn

local WIDTH, CLASSES, BATCH = 13, 5, 16

-- Two runs may end this far apart, as a share of the way that the weights have come. Fusion changes where values are
-- rounded: to 24 bits in fp32, to 11 on their way into a tf32 product, and to 8 in bf16.
local DRIFT = { fp32 = 1e-4, tf32 = 5e-3, bf16 = 5e-2 }

-- Trains for `steps` with a falling rate, and a short batch to end each 25.
local function train(gconf, define, steps, run)
    nerv.seed(3)
    local network, lrate = nerv.network(gconf, { WIDTH, 1 }, define), gconf.lrate
    local initial, step = helpers.weights(network), nerv.Step(network, "train", BATCH)
    for i = 1, steps do
        gconf.lrate = lrate / (1 + i / 20)
        local batch = helpers.batch(gconf, i, i % 25 == 0 and 7 or BATCH, WIDTH, CLASSES)
        if run == "calls" then
            helpers.run_calls(network, batch)
        else
            helpers.run_step(step, batch)
        end
    end
    local loss = network:get_layer("ce1")
    return { initial = initial, weights = helpers.weights(network), loss = loss.total_ce, frames = loss.total_frames }
end

local function assert_agree(expected, actual, drift)
    local way = helpers.distance(expected.initial, expected.weights)
    local gap = helpers.distance(expected.weights, actual.weights)
    assert.is_true(way > 0.01, "the weights have not moved")
    assert.is_true(gap <= drift * way, ("the weights are %g apart, after moving %g"):format(gap, way))
    assert.equal(expected.frames, actual.frames)
    assert.near(expected.loss, actual.loss, drift * expected.loss)
end

-- Holds a planned Step, and planned calls in NERV's style, against an unplanned Step.
local function compare(device, settings, define, steps, drift)
    local function result(planned, run)
        return helpers.with_planning(planned, function()
            return train(helpers.gconf(device, settings), define, steps, run)
        end)
    end
    local plain = result(false)
    assert_agree(plain, result(true), drift)
    assert_agree(plain, result(true, "calls"), drift)
    return plain
end

local function with_users_layers(...)
    local kinds = { ... }
    return function(x, labels)
        local shared, middle = nn.affine(24), {}
        for i, capturable in ipairs(kinds) do
            middle[i] = { helpers.gain(capturable), nn.affine(24), nn.tanh() }
        end
        local front = { nn.affine(24), nn.sigmoid(), nn.dropout(0.2), shared, nn.tanh() }
        nn.softmax_ce()(nn.chain({ front, middle, shared, nn.tanh(), nn.affine(CLASSES) })(x), labels)
    end
end

-- A graph of branches, sums, shared weights and users' layers, with one to three losses.
local function random_graph(seed)
    return function(x, labels)
        local random = support.random(seed)
        local function pick(list)
            return list[math.floor(random(1, #list + 1))]
        end
        local values, shared, read = { x }, {}, {}
        local function any(width)
            local fitting = {}
            for _, value in ipairs(values) do
                fitting[#fitting + 1] = (not width or value.width == width) and value or nil
            end
            local value = not width and random() < 0.6 and values[#values] or pick(fitting)
            read[value] = true
            return value
        end
        local function activation()
            return pick({ nn.sigmoid, nn.tanh, nn.relu, nn.silu, nn.gelu })()
        end
        local makers = {
            function(value)
                return nn.affine(pick({ 8, 13, 24 }))(value)
            end,
            function(value)
                return activation()(nn.affine(pick({ 8, 13, 24 }))(value))
            end,
            function(value)
                shared[value.width] = shared[value.width] or nn.affine(value.width)
                return nn.tanh()(shared[value.width](value))
            end,
            function(value)
                return pick({ activation(), nn.dropout(0.25), nn.softmax() })(value)
            end,
            function(value)
                return nn.sum({ 0.5, -0.75 })(value, any(value.width))
            end,
            function(value)
                return helpers.gain(random() < 0.5)(value)
            end,
        }
        for _ = 1, random(4, 12) do
            local value = pick(makers)(any())
            values[#values + 1] = value
        end
        local logits = {}
        for _, value in ipairs(values) do
            logits[#logits + 1] = not read[value] and nn.affine(CLASSES)(value) or nil
        end
        nn.softmax_ce()(nn.sum()(unpack(logits)), labels)
        if random() < 0.3 then
            nn.softmax_ce()(nn.affine(CLASSES)(any()), labels)
        end
        if random() < 0.3 then
            nn.mse()(nn.affine(WIDTH)(any()), x)
        end
    end
end

describe("planned and unplanned runs", function()
    helpers.each_device(function(device)
        for _, precision in ipairs({ "fp32", "tf32", "bf16" }) do
            for _, rule in ipairs({ { "sgd", 0.2 }, { "adamw", 3e-3 } }) do
                local settings = { precision = precision, optimizer = rule[1], lrate = rule[2] }

                it(("agree over 100 steps of %s in %s"):format(rule[1], precision), function()
                    local plain = compare(device, settings, with_users_layers(false), 100, DRIFT[precision])
                    assert.equal(96 * BATCH + 4 * 7, plain.frames)
                    assert.is_true(plain.loss / plain.frames < math.log(CLASSES), "it has not learnt")
                end)

                it(("agree on built-in layers alone, with %s in %s"):format(rule[1], precision), function()
                    compare(device, settings, with_users_layers(), 30, DRIFT[precision])
                end)
            end
        end

        it("agree with a capturable layer, alone and on either side of one that is not", function()
            compare(device, {}, with_users_layers(true), 30, DRIFT.fp32)
            compare(device, {}, with_users_layers(true, false, true), 30, DRIFT.fp32)
        end)

        it("agree where the only parameter is a capturable layer's", function()
            compare(device, {}, function(x, labels)
                nn.softmax_ce()(helpers.gain(true)(x), labels)
            end, 30, DRIFT.fp32)
        end)

        it("agree on batches so large that buffers are reused behind the updates", function()
            local function weights(planned)
                return helpers.with_planning(planned, function()
                    local gconf, layers = helpers.gconf(device, { type = "double" }), {}
                    for i = 1, 7 do
                        layers[i] = { nn.affine(WIDTH), nn.tanh() }
                    end
                    nerv.seed(3)
                    local network = nerv.with_loss(nerv.network(gconf, WIDTH, layers))
                    local step = nerv.Step(network, "train", 1100)
                    for i = 1, 4 do
                        helpers.run_step(step, helpers.batch(gconf, i, 1100, WIDTH, CLASSES))
                    end
                    return helpers.weights(network)
                end)
            end
            helpers.assert_same_weights(weights(false), weights(true), 1e-12)
        end)

        for seed = 1, 24 do
            it("agree on random graph " .. seed, function()
                local rule = seed % 2 == 0 and { optimizer = "adamw", lrate = 3e-3 } or {}
                local precision = seed % 3 == 0 and "bf16" or "fp32"
                rule.type = "double"
                compare(device, rule, random_graph(seed), 27, 1e-9)
                compare(device, { precision = precision }, random_graph(seed), 6, DRIFT[precision])
            end)
        end
    end)
end)
