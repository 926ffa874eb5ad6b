-- A plan's guard rows and tail rows reach no output, statistic, gradient or user's layer.
local Layer = require("nerv.layer")
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local nn = nerv.nn

local WIDTH, CLASSES = 6, 4

-- y[t] = x[t - 1] within an utterance, written as a built-in layer, which leans on a guard row ...
local Padded = nerv.class("spec.PaddedDelay", "nerv.Layer")
Padded.context = 1

function Padded.propagate(_, input, output, batch)
    batch.layout:clear_padding(input[1])
    output[1]:fill(0)
    output[1]:rows(1):convert(input[1]:rows(0, batch.layout.rows - 1))
end

function Padded.back_propagate(_, bp_err, next_bp_err, _, _, batch)
    if next_bp_err[1] then
        next_bp_err[1]:rows(0, batch.layout.rows - 1):convert(bp_err[1]:rows(1))
        batch.layout:clear_padding(next_bp_err[1])
    end
end

Layer.declare(Padded, { sequence = true, bf16 = true })

-- ... and as a user's layer, which takes the lengths.
local Tight = nerv.class("spec.TightDelay", "nerv.Layer")

local function shift(dst, src, lengths, to, from)
    local first = 0
    dst:fill(0)
    for _, length in ipairs(lengths) do
        if length > 0 then
            dst:rows(first + to, first + to + length - 1):convert(src:rows(first + from, first + from + length - 1))
        end
        first = first + length
    end
    assert.equal(first, src:nrow())
end

function Tight.propagate(_, input, output, batch)
    shift(output[1], input[1], batch.lengths, 1, 0)
end

function Tight.back_propagate(_, bp_err, next_bp_err, _, _, batch)
    shift(next_bp_err[1], bp_err[1], batch.lengths, 0, 1)
end

-- A user's layer that changes the number of rows: the sum of each utterance.
local Total = nerv.class("spec.UtteranceTotal", "nerv.Layer")
Total.sequence, Total.stride = true, math.huge

function Total.propagate(_, input, output, batch)
    local first = 0
    for i, length in ipairs(batch.lengths) do
        output[1]:rows(i - 1, i):convert(input[1]:rows(first, first + length):colsum())
        first = first + length
    end
end

function Total.back_propagate(_, bp_err, next_bp_err, _, _, batch)
    local first = 0
    next_bp_err[1]:fill(0)
    for i, length in ipairs(batch.lengths) do
        next_bp_err[1]:rows(first, first + length):add_row(bp_err[1]:rows(i - 1, i), 1)
        first = first + length
    end
end

local BATCHES = { { 9, 1, 14, 7, 0, 3, 5, 2, 8 }, { 37 }, { 8, 2, 13, 7, 1, 3, 5, 2, 8 }, { 20, 15 } }

local LOSSES = {
    ["cross-entropy"] = function(y, labels)
        nn.softmax_ce()(y, labels)
    end,
    ["a squared error"] = function(y, labels)
        nn.mse()(nn.affine(1)(y), labels)
    end,
    ["cross-entropy with weights that are not zero on the padding"] = function(y, labels)
        nn.softmax_ce()(y, labels, nn.sigmoid()(labels))
    end,
    ["the sum of an output"] = function(y, labels)
        nn.softmax_ce()(y, labels)
        return nn.sigmoid()(y)
    end,
}

local function train(device, delays, loss, by_calls)
    nerv.seed(5)
    local gconf = helpers.gconf(device, { type = "double" })
    local network = nerv.network(gconf, { WIDTH, 1 }, function(x, labels)
        local hidden = { nn.affine(7), nn.sigmoid(), nn.layer(delays[1]), helpers.gain(true), nn.layer(delays[2]) }
        return loss(nn.chain({ hidden, nn.affine(CLASSES) })(x), labels)
    end)
    local step = nerv.Step(network, "train", 64)
    for i = 1, 16 do
        local lengths = BATCHES[i % #BATCHES + 1]
        local batch = helpers.batch(gconf, i, helpers.total(lengths), WIDTH, CLASSES)
        if by_calls then
            helpers.run_calls(network, batch, lengths)
        else
            helpers.run_step(step, batch, lengths)
        end
    end
    local totals = network:get_layer(loss == LOSSES["a squared error"] and "mse1" or "ce1")
    return helpers.weights(network), { { totals:total(0), totals:total(1), totals:total(2) } }
end

describe("padded plans", function()
    helpers.each_device(function(device)
        for name, loss in pairs(LOSSES) do
            it("train as tight ones do, on " .. name, function()
                local weights, totals = train(device, { "spec.TightDelay", "spec.TightDelay" }, loss)
                for _, by_calls in ipairs({ false, name ~= "the sum of an output" or nil }) do
                    for _, second in ipairs({ "spec.PaddedDelay", "spec.TightDelay" }) do
                        local found, found_totals = train(device, { "spec.PaddedDelay", second }, loss, by_calls)
                        helpers.assert_same_weights(weights, found, 1e-10)
                        support.assert_close(totals, found_totals, 1e-10)
                    end
                end
            end)
        end

        for _, pools in ipairs({ false, true }) do
            it("accumulate and clip by the real " .. (pools and "utterances" or "frames"), function()
                local function weights(parts)
                    nerv.seed(5)
                    local gconf = helpers.gconf(device, { type = "double", accumulate = #parts, clip_norm = 0.5 })
                    local top = pools and nn.layer("spec.UtteranceTotal") or {}
                    local body = { nn.affine(7), nn.layer("spec.PaddedDelay"), top, nn.affine(CLASSES) }
                    local step = nerv.Step(nerv.with_loss(nerv.network(gconf, WIDTH, body)), "train", 64)
                    for i = 1, 5 do
                        local x, labels = unpack(helpers.batch(gconf, i, 40, WIDTH, CLASSES))
                        for _, lengths in ipairs(parts) do
                            local rows = pools and #lengths or helpers.total(lengths)
                            helpers.run_step(step, { x:rows(0, helpers.total(lengths)), labels:rows(0, rows) }, lengths)
                            x, labels = x:rows(helpers.total(lengths)), labels:rows(rows)
                        end
                    end
                    return helpers.weights(step.network)
                end
                helpers.assert_same_weights(weights({ { 9, 1, 14, 16 } }), weights({ { 9 }, { 1, 14, 16 } }), 1e-10)
            end)
        end

        it("give a row per utterance after a layer that pools", function()
            local gconf = helpers.gconf(device)
            local network = nerv.network(gconf, 1, { nn.layer("spec.PaddedDelay"), nn.layer("spec.UtteranceTotal") })
            local step = nerv.Step(network, "evaluate", 64)
            for _ = 1, 3 do
                for _, lengths in ipairs(BATCHES) do
                    local expected = {}
                    for i, length in ipairs(lengths) do
                        expected[i] = { math.max(0, length - 1) }
                    end
                    step:inputs(lengths)[1]:fill(1)
                    step:run(lengths)
                    assert.same(expected, step:outputs(lengths)[1]:to_table())
                end
            end
        end)
    end)

    support.each_device(function(device)
        local function delay(class_name)
            return nerv.get_type(class_name)("delay", helpers.gconf(device), { dim_in = { 1 }, dim_out = { 1 } })
        end

        it("serve a sequence layer that a script calls, also through a subclass", function()
            local Sub = nerv.get_type("spec.SubDelay") or nerv.class("spec.SubDelay", "spec.PaddedDelay")
            function Sub:propagate(...)
                Padded.propagate(self, ...)
            end
            for _, layer in ipairs({ delay("spec.PaddedDelay"), delay("spec.SubDelay") }) do
                local x = layer.gconf.cumat_type.from_table({ { 1 }, { 2 }, { 3 }, { 4 } })
                local y = x:create()
                layer:propagate({ x }, { y })
                assert.same({ { 0 }, { 1 }, { 2 }, { 3 } }, y:to_table())
                layer:propagate({ x }, { y }, { lengths = { 2, 2 } })
                assert.same({ { 0 }, { 1 }, { 0 }, { 3 } }, y:to_table())
                assert.is_true(nerv.gradcheck(layer, { lengths = { 3, 1, 4 } }) < 1e-6)
            end
        end)

        it("refuse lengths that do not fit, and ports at different rates", function()
            local layer = delay("spec.PaddedDelay")
            local x = layer.gconf.cumat_type(4, 1)
            for message, lengths in pairs({ ["add up to 5"] = { 2, 3 }, ["lengths%[2%] is %-1"] = { 5, -1 } }) do
                assert.error_matches(function()
                    layer:propagate({ x }, { x:create() }, { lengths = lengths })
                end, message)
            end
            assert.error_matches(function()
                local network = nerv.network(layer.gconf, 1, function(input)
                    return nn.sum()(input, nn.layer("spec.UtteranceTotal")(input))
                end)
                nerv.Step(network, "evaluate", 4)
            end, "sum1: its inputs are frames x 1 and utterances x 1; they need the same rows")
        end)
    end)
end)

describe("a plan on the host", function()
    it("lets go of old shapes as ever new ones come", function()
        local network = nerv.network(helpers.gconf("cpu"), 1, { nn.layer("spec.PaddedDelay") })
        local step, seen, alive = nerv.Step(network, "evaluate", 4096), 0, setmetatable({}, { __mode = "k" })
        local lengths = {}
        for slots = 1, 12 do
            lengths[slots] = 1
            for longest = 1, 200 do
                lengths[1] = longest
                local shape = step:bind(lengths)
                seen, alive[shape] = seen + (alive[shape] and 0 or 1), true
            end
        end
        collectgarbage()
        assert.is_true(seen > 256, "only " .. seen .. " shapes came")
        assert.is_true(#require("nerv.check").sorted_keys(alive) <= 128)
    end)
end)

describe("batches that fill a budget", function()
    local function count_shapes(block)
        local step, random = nerv.Step(nerv.network({ lrate = 0.1 }, 1, block), "train", 16000), support.random(1)
        local seen, count = {}, 0
        for _ = 1, 400 do
            local usual, lengths, frames = random(100, 1600), {}, 0
            repeat
                lengths[#lengths + 1] = math.floor(usual * random(0.9, 1.1))
                frames = frames + lengths[#lengths]
            until frames > 16000
            lengths[#lengths] = nil
            local shape = step:bind(lengths)
            if not seen[shape] then
                seen[shape], count = true, count + 1
            end
        end
        return count
    end

    it("share a few shapes, which are finer where a recurrent layer pays for spare steps", function()
        local coarse, fine = count_shapes(nerv.nn.self_attention(1)), count_shapes(nerv.nn.gru(1))
        assert(coarse <= 45 and coarse < fine and fine <= 120, coarse .. " and " .. fine)
    end)
end)
