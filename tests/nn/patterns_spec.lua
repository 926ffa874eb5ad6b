-- Layer norm and the depthwise convolution take over their neighbours; --no-plan is the oracle.
local helpers = require("tests.nn.helpers")

local nn = nerv.nn

local INPUTS, CLASSES = 6, 5

local function branch(width)
    return nn.chain({ nn.affine(width), nn.tanh() })
end

-- Each gives its parts for a width, and the number of layers that others take over.
local PATTERNS = {
    ["norm and SiLU"] = function()
        return { nn.layer_norm(), nn.silu() }, 1
    end,
    ["a fork and a norm"] = function(width)
        return nn.residual({ nn.layer_norm(), branch(width) }), 1
    end,
    ["a sum and a norm"] = function(width)
        return { nn.residual(branch(width), { bypass = -0.5 }), nn.layer_norm() }, 1
    end,
    ["dropout, a sum, a fork, a norm and SiLU"] = function(width)
        local first = nn.residual({ branch(width), nn.dropout(0.25) }, { bypass = 0.75 })
        return { first, nn.residual({ nn.layer_norm(), nn.silu(), branch(width) }) }, 4
    end,
    ["dropout on the sum's second input"] = function(width)
        local function sum(x)
            return nn.sum({ 2, 0.5 })(x, nn.dropout(0.5)(branch(width)(x)))
        end
        return { sum, nn.layer_norm() }, 2
    end,
    ["a fork into two norms"] = function()
        return function(x)
            return nn.product()(nn.layer_norm()(x), nn.layer_norm()(x))
        end, 1
    end,
    ["nothing across a fork in three"] = function()
        return function(x)
            return nn.sum()(nn.layer_norm()(x), nn.tanh()(x), x)
        end, 0
    end,
    ["a GLU and a convolution"] = function(width)
        return { nn.affine(2 * width), nn.glu(), nn.depthwise(7) }, 1
    end,
}

-- Returns the weights before and after four steps, the output in evaluation, and the layers that were taken over.
local function train(gconf, pattern, width, lengths)
    nerv.seed(5)
    local body = nerv.network(gconf, INPUTS, { nn.affine(width), (pattern(width)), nn.affine(CLASSES) })
    local result, rows = { initial = helpers.weights(body), members = 0 }, lengths[1] + lengths[2] + lengths[3]
    local step = nerv.Step(nerv.with_loss(body), "train", rows + 9)
    for i = 1, 4 do
        helpers.run_step(step, helpers.batch(gconf, i, rows, INPUTS, CLASSES), lengths)
    end
    for _, node in ipairs(step.plan.graph.nodes) do
        result.members = result.members + #(node.members or {})
    end
    result.weights, result.output = helpers.weights(body), gconf.cumat_type(rows, CLASSES)
    local x = helpers.batch(gconf, 9, rows, INPUTS, CLASSES)[1]
    body:propagate({ x }, { result.output }, { lengths = lengths, training = false })
    return result
end

local function compare(gconf, pattern, width, lengths, drift)
    local function result(planned)
        return helpers.with_planning(planned, function()
            return train(gconf, pattern, width, lengths)
        end)
    end
    local plain, planned = result(false), result(true)
    assert.same({ 0, (select(2, pattern(width))) }, { plain.members, planned.members })
    local way, gap = helpers.distance(plain.initial, plain.weights), helpers.distance(plain.weights, planned.weights)
    assert(way > 1e-3 and gap <= drift * way, ("at width %d, %g apart after moving %g"):format(width, gap, way))
    assert.is_true((plain.output - planned.output):norm() <= drift * plain.output:norm())
end

describe("the planner's patterns", function()
    helpers.each_device(function(device)
        for name, pattern in pairs(PATTERNS) do
            it("fuse " .. name, function()
                compare(helpers.gconf(device, { type = "double" }), pattern, 13, { 21, 1, 15 }, 1e-10)
                compare(helpers.gconf(device), pattern, 72, { 70, 0, 131 }, 1e-4)
                compare(helpers.gconf(device, { precision = "bf16" }), pattern, 72, { 70, 0, 131 }, 5e-2)
            end)
        end

        it("fuse all around a norm whose rows are too wide for a GPU to hold", function()
            local function pattern()
                local first = nn.residual({ nn.tanh(), nn.dropout(0.25) })
                return { first, nn.residual({ nn.layer_norm(), nn.silu() }) }, 4
            end
            compare(helpers.gconf(device, { type = "double" }), pattern, 1031, { 21, 1, 15 }, 1e-10)
        end)
    end)
end)
