-- Random networks that mix all kinds of layers, sharing, freezing and recomputation; --no-plan is the oracle.
local helpers = require("tests.nn.helpers")

local nn = nerv.nn

local NETWORKS, WIDTH, CLASSES = 25, 8, 3
local BATCHES = { { 9, 1, 6 }, { 4, 0, 11 }, { 9, 1, 6 }, { 9, 1, 6 } }

local function choose(list)
    return list[math.random(#list)]
end

-- Each makes a part that keeps the width. Those that are made of other parts get a maker of them.
local SIMPLE = {
    nn.layer_norm,
    nn.layer_norm,
    nn.batch_norm,
    nn.silu,
    nn.gelu,
    nn.tanh,
    nn.positions,
    helpers.gain,
    function()
        return nn.affine(WIDTH)
    end,
    function()
        return nn.dropout(0.25)
    end,
    function()
        return nn.tdnn(WIDTH, { -2, 0, 2 })
    end,
    function()
        return nn.lstm(WIDTH)
    end,
    function()
        return nn.conv2d(2, 2)
    end,
    function()
        return { nn.affine(2 * WIDTH), nn.glu(), nn.depthwise(3, { causal = math.random(2) == 1 }) }
    end,
    function()
        return nn.self_attention(2, { positions = choose({ "rotary", "relative" }), dropout = 0.25 })
    end,
    function()
        return function(x)
            return x:shift(1) - x:colmean() * nn.parameter(1, WIDTH, { fill = 0.5 })
        end
    end,
    function()
        return function(x)
            return x:softmax():matmul(nn.parameter(WIDTH, WIDTH)) + x
        end
    end,
}
local COMPOUND = {
    function(part)
        return { part(), part() }
    end,
    function(part)
        return { part(), part(), part() }
    end,
    function(part)
        return nn.recompute({ part(), part() })
    end,
    function(part)
        return nn.recompute({ part(), part() })
    end,
    function(part)
        return { nn.residual({ part(), nn.dropout(0.25) }), nn.residual({ nn.layer_norm(), part() }) }
    end,
    function(part)
        local shared = part()
        return { shared, part(), shared }
    end,
    function(part)
        local a, b = nn.chain(part()), nn.chain(part())
        return function(x)
            return a(x) * b(x):sigmoid()
        end
    end,
    function(part)
        local a, b = nn.chain(part()), nn.chain(part())
        return function(x)
            return nn.sum()(a(x), b(x))
        end
    end,
}

local function random_part(depth)
    if depth == 0 or math.random(6) == 1 then
        return choose(SIMPLE)()
    end
    return choose(COMPOUND)(function()
        return random_part(depth - 1)
    end)
end

-- Returns the weights before and after training, and then the outputs of an evaluation of each batch.
local function train(device, seed)
    nerv.seed(seed)
    local gconf = helpers.gconf(device, { type = "double", lrate = 0.02, accumulate = choose({ 1, 1, 2 }) })
    gconf.check_gradients = math.random(4) == 1
    local body = nerv.network(gconf, WIDTH, { random_part(3), nn.affine(CLASSES) })
    local frozen_share = choose({ 0, 0, 0.5 })
    for _, param in ipairs(body:get_params():sorted()) do
        param.frozen = math.random() < frozen_share or nil
    end
    local initial, step = helpers.weights(body), nerv.Step(nerv.with_loss(body), "train", 20)
    for i, lengths in ipairs(BATCHES) do
        helpers.run_step(step, helpers.batch(gconf, i, helpers.total(lengths), WIDTH, CLASSES), lengths)
    end
    local evaluation, outputs = nerv.Step(body, "evaluate", 20), {}
    for i, lengths in ipairs(BATCHES) do
        helpers.run_step(evaluation, helpers.batch(gconf, i, helpers.total(lengths), WIDTH, CLASSES), lengths)
        outputs[i] = evaluation:outputs(lengths)[1]:clone()
    end
    return { initial = initial, weights = helpers.weights(body), outputs = outputs }
end

describe("the planner", function()
    helpers.each_device(function(device)
        it("trains and evaluates random networks as their layers do one by one", function()
            for seed = 1, NETWORKS do
                local function result(planned)
                    return helpers.with_planning(planned, function()
                        return train(device, seed)
                    end)
                end
                local plain, planned = result(false), result(true)
                local way = helpers.distance(plain.initial, plain.weights)
                local gap = helpers.distance(plain.weights, planned.weights)
                assert(gap <= 1e-8 * way, ("network %d is %g apart after moving %g"):format(seed, gap, way))
                helpers.assert_alike(plain.outputs, planned.outputs, 1e-8, "of network " .. seed)
            end
        end)
    end)
end)
