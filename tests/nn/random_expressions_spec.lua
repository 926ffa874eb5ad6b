-- Seeded random expressions of all the nodes. NERV_TEST_SEEDS asks for more of them.
local helpers = require("tests.nn.helpers")
local plain = require("tests.nn.plain_values")
local support = require("tests.support")

local nn = nerv.nn
local SEEDS, MOVES_PER_SEED = tonumber(os.getenv("NERV_TEST_SEEDS")) or 12, 8

-- Each move takes a value of frames x width and gives another, with the help of `k`, a kit: k.other() is a number or
-- a value that can be repeated to fit, k.parameter(rows, cols) a new one, and k.labels has numbers below the width.
-- stylua: ignore
local FRAME_MOVES = {
    function(x, k) return x + k.other() end,
    function(x, k) return k.other() - x end,
    function(x, k) return x * k.other() - k.other() end,
    function(x, k) return x / (k.other() ^ 2 + 1) end,
    function(x, k) return k.other() / (x:abs() + 1) end,
    function(x, k) return (x ^ 2 + 0.5) ^ k.value():tanh() end,
    function(x) return 2 ^ x:tanh() - (x ^ 2 + 1) ^ -1.5 + (x:tanh() - 2) ^ -3 end,
    function(x) return -(x ^ 2 + 0.25):sqrt() + x end,
    function(x) return x:sigmoid():exp() * (x * x + 0.5):log() end,
    function(x) return x:softplus() - x:silu() * x:gelu():tanh() end,
    function(x, k) return x:relu() + x:clamp(-0.4, 0.7) * k.other() end,
    function(x, k) return x:max(k.other()) + x:min(k.other()) end,
    function(x, k) return k.nn.where(k.value():greater(0.1), x, k.other()) + x:less(-0.2) end,
    function(x, k) return x:mask(k.labels:equal(1)) + x end,
    function(x, k) return (x - k.value():rowmean():stop_gradient()):softmax() end,
    function(x) return x:log_softmax() end,
    function(x) return x * x:rowsum():tanh() + x:rowmean() end,
    function(x) return x - x:rowmax() / 2 end,
    function(x, k) return k.nn.concat(x:cols(1, x.width), k.value():cols(0, 1)) end,
    function(x, k) return k.nn.concat(x, x:tanh()):rearrange_frm(2):cols(1, x.width + 1) end,
    function(x, k) return x + x:pick(k.labels) * k.labels:one_hot(x.width) end,
    function(x, k) return x * k.parameter(x.width, x.width):gather_rows(k.labels) end,
    function(x, k)
        local w = k.parameter(x.width, x.width)
        return x:matmul(w / (w ^ 2):colsum():sqrt())
    end,
    function(x, k)
        local w = k.parameter(2, x.width)
        return x:matmul(w:trans():matmul(w:softmax())) + w:rows(1, 2) * w:colmax() - w:colmean():rowmax()
    end,
    function(x, k) -- longer than one kernel takes
        for _ = 1, 5 do
            x = (x * k.other() + k.other()):tanh() + x / 2
        end
        return x
    end,
}
-- stylua: ignore
local UTTERANCE_MOVES = {
    function(x) return x - x:colmean() / 2 end,
    function(x, k) return x * (x:colsum() * k.parameter(1, x.width)):tanh() end,
    function(x) return x + x:colmax():tanh() * x:rowsum():colmax():tanh() end,
    function(x) return x:shift(2) - x:shift(-1) + x / 2 end,
    function(x) return x:expand_frm(2):cols(1, x.width + 1) + x:expand_frm(1):cols(2 * x.width, 3 * x.width) end,
}

-- Applies the moves of a seed. Some come in turn, so that a few seeds cover them all; odd seeds have utterances.
local function expression(seed, library, parameter, x, labels)
    local random, earlier, moves = support.random(seed), { x }, { unpack(FRAME_MOVES) }
    for _, move in ipairs(seed % 2 == 1 and UTTERANCE_MOVES or {}) do
        table.insert(moves, 1, move)
    end
    local function pick(list)
        return list[math.floor(random(1, #list + 1))]
    end
    local function numbers(rows, cols)
        return support.rows(rows, cols, function()
            return random(-1, 1)
        end)
    end
    local kit = { nn = library, labels = labels }
    function kit.parameter(rows, cols)
        return parameter(numbers(rows, cols))
    end
    -- stylua: ignore
    local makers = {
        function() return pick(earlier) end,
        function() return pick(earlier):rowmean() end,
        function() return kit.parameter(1, x.width) end,
        function() return kit.parameter(1, 1) end,
        function() return library.constant(numbers(1, x.width)) end,
        seed % 2 == 1 and function() return pick(earlier):colmean() end or nil,
        seed % 2 == 1 and function() return pick(earlier):cols(0, 1):colmean() end or nil,
    }
    function kit.value()
        return pick(makers)()
    end
    function kit.other()
        return random() < 0.25 and random(-1, 1) or kit.value()
    end
    x = x * kit.parameter(1, x.width) + labels:one_hot(x.width)
    for i = 1, MOVES_PER_SEED do
        local turn = math.floor((seed - 1) / 2) * 5 + i
        x = (i <= 5 and moves[turn % #moves + 1] or pick(moves))(x, kit)
        x = i % 3 == 0 and x:tanh() or x
        earlier[#earlier + 1] = x
    end
    return x
end

local function build(gconf, seed, width, with_loss)
    local count = 0
    local function parameter(rows)
        count = count + 1
        local param = nerv.LinearTransParam("p" .. count, gconf)
        param.trans = gconf.cumat_type.from_table(rows)
        return nn.parameter(param)
    end
    return nerv.network(gconf, { width, 1 }, function(x, labels)
        local y = expression(seed, nn, parameter, x, labels)
        if with_loss then
            return nn.loss()((y - 0.5) ^ 2 / width)
        end
        return y
    end)
end

local function sample(seed, lengths, width)
    local random, rows = support.random(1000 + seed), helpers.total(lengths)
    local frames = support.rows(rows, width, function()
        return random(-2, 2)
    end)
    return frames, support.rows(rows, 1, function()
        return math.floor(random(0, width))
    end)
end

local function expected_output(seed, lengths, frames, labels)
    local function fixed(rows)
        return plain.new(rows, "fixed", lengths)
    end
    local library = { where = plain.where, concat = plain.concat, constant = fixed }
    local x = plain.new(frames, "frame", lengths)
    return expression(seed, library, fixed, x, plain.new(labels, "frame", lengths)).data
end

-- The weights after steps that are run, captured and replayed, on batches that leave padding.
local function trained(device, seed, planned, settings)
    return helpers.with_planning(planned, function()
        local gconf, width = helpers.gconf(device, settings), 11
        gconf.lrate = 0.02
        local network = build(gconf, seed, width, true)
        local step = nerv.Step(network, "train", 64)
        for i, lengths in ipairs({ { 17, 1, 15 }, { 16, 17, 1 }, { 2, 17, 14 }, { 17, 8, 8 } }) do
            local frames, labels = sample(seed + i, lengths, width)
            helpers.run_step(
                step,
                { gconf.cumat_type.from_table(frames), gconf.cumat_type.from_table(labels) },
                lengths
            )
        end
        assert.equal(0, step:skipped())
        return helpers.weights(network)
    end)
end

describe("a random expression", function()
    for seed = 1, SEEDS do
        support.each_device(function(device)
            it("has the oracle's value and passes the gradient check, with seed " .. seed, function()
                local gconf, lengths, width = helpers.gconf(device, { type = "double" }), { 3, 1, 2 }, 3
                local network, Matrix, frames, labels =
                    build(gconf, seed, width), gconf.cumat_type, sample(seed, lengths, width)
                local input, y = { Matrix.from_table(frames), Matrix.from_table(labels) }, Matrix(#frames, width)
                network:propagate(input, { y }, { lengths = lengths })
                support.assert_close(expected_output(seed, lengths, frames, labels), y, 1e-9)
                assert.is_true(nerv.gradcheck(network, { lengths = lengths, input = input }) < 1e-6)
            end)
        end)

        helpers.each_device(function(device)
            it("trains as it does on the host without the planner, with seed " .. seed, function()
                local expected = trained("cpu", seed, false, { type = "double" })
                helpers.assert_same_weights(expected, trained(device, seed, true, { type = "double" }), 1e-10)
                helpers.assert_same_weights(expected, trained(device, seed, true, {}), 1e-4)
                helpers.assert_same_weights(expected, trained(device, seed, true, { precision = "bf16" }), 2e-2)
            end)
        end)
    end
end)
