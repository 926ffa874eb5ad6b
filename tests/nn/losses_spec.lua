-- Weights on losses, and the ready-made ones, against formulas in plain Lua.
local support = require("tests.support")

local nn = nerv.nn

local function log_softmax(row, temperature)
    local top, sum, result = math.max(unpack(row)), 0, {}
    for _, x in ipairs(row) do
        sum = sum + math.exp((x - top) / temperature)
    end
    for j, x in ipairs(row) do
        result[j] = (x - top) / temperature - math.log(sum)
    end
    return result
end

describe("the loss", function()
    support.each_device(function(device)
        -- The total of a block over one batch, and its gradients at both inputs.
        local function run(block, x, y, element_type)
            local Real = support.class(device, element_type or "double")
            local inputs = { Real.from_table(x), Real.from_table(y) }
            local network = nerv.network({ cumat_type = Real }, { #x[1], #y[1] }, function(a, b)
                block(a, b)
            end)
            local gradients, total = { inputs[1]:create(), inputs[2]:create() }, 0
            network:init(#x)
            network:propagate(inputs, {})
            network:back_propagate({}, gradients, inputs, {})
            for _, member in ipairs(network.wiring.members) do
                total = total + (nerv.is_type(member.layer, "nerv.LossLayer") and member.layer:total(0) or 0)
            end
            return total, gradients[1]:to_table(), gradients[2]:to_table()
        end

        local function assert_rows(expected, actual, tolerance)
            for i, row in ipairs(actual) do
                for j, value in ipairs(row) do
                    assert.near(expected(i, j), value, tolerance or 1e-12)
                end
            end
        end

        local LOGITS, OTHERS = { { 0.5, -1, 2 }, { 3, 0, -0.25 } }, { { 1, 0, 0.25 }, { 0, 1, 0.5 } }

        for name, targets in pairs({
            softmax_ce = { { 2 }, { 1 } },
            ctc = { { 1, -1 } },
            mse = OTHERS,
            binary_ce = OTHERS,
            kl_divergence = OTHERS,
        }) do
            it(name .. " has its gradient multiplied by its weight, and not its total", function()
                local total, gradient = run(nn[name](), LOGITS, targets)
                local same, weighted = run(nn[name]({ weight = -0.25 }), LOGITS, targets)
                assert.equal(total, same)
                assert.is_true(math.abs(gradient[1][2]) > 0.01)
                assert_rows(function(i, j)
                    return -0.25 * gradient[i][j]
                end, weighted)
            end)
        end

        it("binary_ce has the values of its formula, with positive weights", function()
            local weights, expected = { 2, 1, 0.5 }, 0
            local total, gradient = run(nn.binary_ce({ positive_weights = weights }), LOGITS, OTHERS)
            assert_rows(function(i, j)
                local p, t = 1 / (1 + math.exp(-LOGITS[i][j])), OTHERS[i][j]
                expected = expected - weights[j] * t * math.log(p) - (1 - t) * math.log(1 - p)
                return (1 - t) * p - weights[j] * t * (1 - p)
            end, gradient)
            assert.near(expected, total, 1e-12)
        end)

        it("binary_ce is exact in float for logits far from 0", function()
            assert.near(math.exp(-30), run(nn.binary_ce(), { { 30, 1e30 } }, { { 1, 1 } }, "float"), 1e-18)
            local total, gradient = run(nn.binary_ce(), { { 1e4, -1e4 } }, { { 0, 1 } }, "float")
            assert.same({ 2e4, { { 1, -1 } } }, { total, gradient })
        end)

        it("kl_divergence has the values of its formula, and leaves the teacher alone", function()
            local expected, total, gradient, at_teacher = 0, run(nn.kl_divergence({ temperature = 3 }), LOGITS, OTHERS)
            assert_rows(function(i, j)
                local log_p, log_q = log_softmax(OTHERS[i], 3)[j], log_softmax(LOGITS[i], 3)[j]
                expected = expected + 9 * math.exp(log_p) * (log_p - log_q)
                return 3 * (math.exp(log_q) - math.exp(log_p))
            end, gradient)
            assert.near(expected, total, 1e-12)
            assert.same({ { 0, 0, 0 }, { 0, 0, 0 } }, at_teacher)
        end)

        it("kl_divergence stays finite where probabilities are 0 in float", function()
            local total, gradient = run(nn.kl_divergence(), { { 0, 500, -500 } }, { { 900, 0, -math.huge } }, "float")
            assert.same({ 500, { { -1, 1, 0 } } }, { total, gradient })
        end)

        for kind, targets in pairs({ labels = { { 2 }, { 1 } }, distributions = { { 0, 0, 1 }, { 0, 1, 0 } } }) do
            it("softmax_ce weighs each row by its class, for " .. kind, function()
                local total, gradient = run(nn.softmax_ce({ class_weights = { 1, 0.5, 4 } }), LOGITS, targets)
                assert.near(-4 * log_softmax(LOGITS[1], 1)[3] - 0.5 * log_softmax(LOGITS[2], 1)[2], total, 1e-12)
                assert_rows(function(i, j)
                    return ({ 4, 0.5 })[i] * (math.exp(log_softmax(LOGITS[i], 1)[j]) - (j == 4 - i and 1 or 0))
                end, gradient)
            end)
        end

        it("says what is wrong with its options or inputs", function()
            for message, attempt in pairs({
                ["length of class_weights is 2; it needs to be 3"] = { nn.softmax_ce({ class_weights = { 1, 2 } }) },
                ["positive_weights[2] is -1"] = { nn.binary_ce({ positive_weights = { 1, -1, 1 } }) },
                ["its inputs are frames x 3 and rows x 1"] = { nn.kl_divergence(), { { 1 }, { 1 } } },
                ['weight is "a"'] = { nn.mse({ weight = "a" }) },
            }) do
                assert.matches(message, select(2, pcall(run, attempt[1], LOGITS, attempt[2] or OTHERS)), 1, true)
            end
            assert.matches("temperature is 0", select(2, pcall(nn.kl_divergence, { temperature = 0 })))
        end)
    end)
end)
