-- Attention and positions. Values in double are held to an oracle and gradients to finite differences; every other
-- precision and device is then held to double on the host.
local helpers = require("tests.nn.helpers")
local oracle = require("tests.nn.attention_oracle")
local support = require("tests.support")

local nn, propagate = nerv.nn, helpers.forward

local CASES = {
    ["full context"] = {},
    ["causal context"] = { chunk = 1 },
    ["a causal window"] = { chunk = 1, left_chunks = 5, positions = "rotary" },
    ["chunks"] = { chunk = 7, positions = "relative", reach = 3 },
    ["chunks with a bounded past"] = { chunk = 5, left_chunks = 2 },
    ["chunks with no past"] = { chunk = 48, left_chunks = 0 },
    ["rotary positions"] = { positions = "rotary" },
    ["relative positions"] = { positions = "relative" },
    ["dropout"] = { dropout = 0.25 },
    ["dropout in chunks"] = { dropout = 0.5, chunk = 16, left_chunks = 4, positions = "relative", reach = 20 },
}

-- Each precision's tolerance for the norm of an error.
local PRECISIONS = { fp32 = 1e-5, tf32 = 3e-3, bf16 = 2e-2 }

-- The parameters and dropout's key are the same in each type.
local function build(gconf, width, parts)
    nerv.seed(1)
    local network = nerv.network(gconf, width, parts)
    for i, param in ipairs(network:get_params():sorted()) do
        param.trans:scale(helpers.random(gconf.cumat_type, param.trans:nrow(), param.trans:ncol(), i), 0.5)
    end
    return network
end

local function input_for(network, lengths)
    return helpers.random(network.gconf.cumat_type, helpers.total(lengths), network.dim_in[1], 100)
end

-- The output, and the gradients of the input and of each parameter, by name.
local function differentiate(network, lengths)
    local x, batch = input_for(network, lengths), { lengths = lengths }
    local dy = helpers.random(network.gconf.cumat_type, x:nrow(), network.dim_out[1], 101)
    return helpers.differentiate(network, x, propagate(network, x, batch), dy, batch)
end

-- Calls action(first row, end) for each utterance that has frames.
local function each_utterance(lengths, action)
    local first = 0
    for _, length in ipairs(lengths) do
        if length > 0 then
            action(first, first + length)
        end
        first = first + length
    end
end

local function assert_like_host(device, width, parts, lengths)
    local expected = differentiate(build(helpers.gconf("cpu", { type = "double" }), width, parts), lengths)
    for precision, tolerance in pairs(PRECISIONS) do
        local found = helpers.with_planning(true, function()
            return differentiate(build(helpers.gconf(device, { precision = precision }), width, parts), lengths)
        end)
        helpers.assert_alike(expected, found, tolerance, ("in %s at width %d"):format(precision, width))
    end
end

support.each_device(function(device)
    local double = helpers.gconf("cpu", { type = "double" })
    before_each(function()
        double = helpers.gconf((device == "cpu" or support.has_gpu) and device or "cpu", { type = "double" })
    end)

    for name, options in pairs(CASES) do
        describe("attention with " .. name, function()
            it("gives what its formula does, alone and in a batch", function()
                local lengths = { 13, 1, 0, 101, 2 }
                local network = build(double, 3 * 3 * 6, nn.attention(3, options))
                local x, distances = input_for(network, lengths), helpers.weights(network)["attention1.distances"]
                local y = propagate(network, x, { lengths = lengths, training = false })
                each_utterance(lengths, function(first, last)
                    local own = x:rows(first, last)
                    local expected = oracle.attention(own:to_table(), 3, options, distances)
                    support.assert_close(expected, y:rows(first, last), 1e-12)
                    support.assert_close(y:rows(first, last), propagate(network, own, { training = false }), 1e-14)
                end)
            end)

            it("passes the gradient check", function()
                local network = build(double, 4, nn.self_attention(2, options))
                assert.is_true(nerv.gradcheck(network, { lengths = { 19, 1, 0, 3 } }) < 1e-6)
                network = build(double, 6, nn.attention(1, options))
                assert.is_true(nerv.gradcheck(network, { lengths = { 105 } }) < 1e-6)
            end)

            it("gives in each precision what the host does in double", function()
                for _, width in ipairs({ 36, 64, 128 }) do
                    assert_like_host(device, 3 * 2 * width, nn.attention(2, options), { 70, 0, 3, 193, 1 })
                end
            end)

            it("survives saving and loading", function()
                local network = build(double, 8, { nn.positions({ scale = 2 }), nn.self_attention(2, options) })
                local path, x = support.temp_dir() .. "/model.safetensors", input_for(network, { 60 })
                nerv.Model({ network = network }):save(path)
                local found = propagate(nerv.Model.load(path).network, x:to("cuda"), { training = false })
                support.assert_close(propagate(network, x, { training = false }), found, 1e-12)
            end)
        end)
    end

    it("attention takes heads of any width, and long utterances", function()
        for _, width in ipairs({ 1, 7, 44, 80, 131 }) do
            assert_like_host(device, 3 * 3 * width, nn.attention(3, { chunk = 40 }), { 33, 130 })
        end
        assert_like_host(device, 3 * 5 * 44, nn.attention(5, { positions = "rotary" }), { 33, 130 })
        assert_like_host(device, 3 * 16, nn.attention(1), { 1100, 64 })
        assert_like_host(device, 3 * 16, nn.attention(1, { chunk = 33, left_chunks = 3 }), { 3000, 64 })
    end)

    it("attention stays finite where scores lie thousands apart", function()
        for precision in pairs(PRECISIONS) do
            local network = build(helpers.gconf(device, { precision = precision }), 3 * 8, nn.attention(1))
            local x = support.matrix(device, "float", 150, 3 * 8, function(t, j)
                return j < 8 and 64 or j < 16 and (t == 140 and -64 or -128) or t
            end)
            helpers.with_planning(true, function()
                local y, dx = propagate(network, x), x:create()
                network:back_propagate({ y }, { dx }, { x }, { y })
                support.assert_close(
                    support.rows(150, 8, function()
                        return 140
                    end),
                    y,
                    1e-2
                )
                assert.is_true(dx:norm() < math.huge)
            end)
        end
    end)

    it("attention gives the same bits at every run, with any number of threads", function()
        local threads = require("nerv.core").device_info("host").threads
        finally(function()
            nerv.set_threads(threads)
        end)
        for precision in pairs(PRECISIONS) do
            local function run(count)
                nerv.set_threads(count)
                return helpers.with_planning(true, function()
                    local block = nn.attention(4, { dropout = 0.1, positions = "relative" })
                    return differentiate(
                        build(helpers.gconf(device, { precision = precision }), 96, block),
                        { 600, 77 }
                    )
                end)
            end
            local again = run(3)
            for name, m in pairs(run(1)) do
                assert.equal(0, (m - again[name]):norm())
            end
        end
    end)

    it("dropout takes its share of the weights, anew for each head, utterance and pass", function()
        -- All weights are equal and the values are one-hot, so the output shows each weight.
        local frames, rate = 64, 0.25
        local network = build(double, 3 * 2 * frames, nn.attention(2, { dropout = rate }))
        local x = support.matrix(device, "double", 2 * frames, 3 * 2 * frames, function(t, j)
            return j >= 4 * frames and j % frames == t % frames and 1 or 0
        end)
        local function mask(same_noise)
            local y = propagate(network, x, { lengths = { frames, frames }, same_noise = same_noise })
            y:scale(y, frames * (1 - rate))
            return y
        end
        local function assert_independent(a, b)
            assert.near(2 * rate * (1 - rate), (a - b):norm() ^ 2 / (a:nrow() * a:ncol()), 0.02)
        end
        local first = mask()
        local squares = first:create()
        squares:mul_elem(first, first)
        support.assert_close(first, squares, 1e-12)
        assert.near(1 - rate, first:sum() / (2 * frames) ^ 2, 0.01)
        assert_independent(first:cols(0, frames), first:cols(frames))
        assert_independent(first:rows(0, frames), first:rows(frames))
        assert_independent(first:cols(0, frames), first:cols(1, frames + 1))
        assert_independent(first:rows(0, frames), first:rows(1, frames + 1))
        support.assert_close(first, mask(true), 0)
        assert_independent(first, mask())
    end)

    it("attention goes on from cached frames as it would have offline", function()
        for _, positions in ipairs({ "rotary", "relative" }) do
            for precision, tolerance in pairs(PRECISIONS) do
                local block = nn.attention(2, { chunk = 25, left_chunks = 3, positions = positions })
                local network = build(helpers.gconf(device, { precision = precision }), 3 * 16, block)
                local x = input_for(network, { 215 })
                helpers.with_planning(true, function()
                    local offline = propagate(network, x, { training = false })
                    local later = propagate(network, x:rows(50), { training = false, skipped_outputs = 75 })
                    assert.equal(0, later:rows(0, 75):norm())
                    support.assert_close(offline:rows(125), later:rows(75), 2 * tolerance)
                end)
            end
        end
    end)

    it("sinusoidal positions follow their formula, after hours too", function()
        local lengths = { 5, 0, 9 }
        for _, width in ipairs({ 1, 6, 131 }) do
            for type, tolerance in pairs({ double = 1e-8, float = 1e-6 }) do
                local network = build(helpers.gconf(device, { type = type }), width, nn.positions({ scale = 3 }))
                local x = input_for(network, lengths)
                for _, first_frame in ipairs({ 0, 5e6 }) do
                    local y = propagate(network, x, { lengths = lengths, first_frame = first_frame })
                    each_utterance(lengths, function(first, last)
                        local expected = oracle.positions(x:rows(first, last):to_table(), 3, first_frame)
                        support.assert_close(expected, y:rows(first, last), tolerance)
                    end)
                end
            end
        end
        local parts = { nn.affine(6), nn.positions({ scale = 3 }) }
        assert.is_true(nerv.gradcheck(build(double, 4, parts), { lengths = lengths }) < 1e-6)
        assert_like_host(device, 4, parts, lengths)
    end)
end)

helpers.each_device(function(device)
    -- The TDNN brings guard rows, and the lengths change within one captured shape.
    for name, options in pairs({ rotary = { chunk = 4 }, relative = { reach = 2 } }) do
        it(("a step trains attention with %s positions as plain calls do"):format(name), function()
            options.positions, options.dropout = name, 0.1
            local function trained(planning)
                local gconf = helpers.gconf(device)
                local parts = { nn.attention(1, options), nn.tdnn(16), nn.positions(), nn.self_attention(2, options) }
                local network = nerv.with_loss(build(gconf, 12, parts))
                local step = planning and nerv.Step(network, "train", 80)
                for i = 1, 6 do
                    local lengths = { 35 - i % 2, 34, i % 3 }
                    local batch = helpers.batch(gconf, i, helpers.total(lengths), 12, 3)
                    helpers[step and "run_step" or "run_calls"](step or network, batch, lengths)
                end
                return helpers.weights(network)
            end
            local expected = helpers.with_planning(false, trained)
            helpers.assert_same_weights(expected, trained(true), 1e-4)
        end)
    end
end)

it("self-attention is as wide as its input in each network that uses it", function()
    local block = nn.self_attention(2)
    assert.same({ 4, 8 }, { nerv.network({}, 4, block).dim_out[1], nerv.network({}, 8, block).dim_out[1] })
end)

it("attention and positions say what is wrong with their settings", function()
    for message, make in pairs({
        ["the number of heads is 0"] = { 12, 0 },
        ["the input's width is 14; it needs to be a multiple of 6"] = { 14, 2 },
        ["a head's width is 3; it needs to be even"] = { 18, 2, { positions = "rotary" } },
        ['positions is "absolute"'] = { 12, 2, { positions = "absolute" } },
        ['unknown key "chunks"'] = { 12, 2, { chunks = 4 } },
        ["chunk is 0"] = { 12, 2, { chunk = 0 } },
        ["left_chunks is 2; it needs to be left out unless there is a chunk"] = { 12, 2, { left_chunks = 2 } },
        ["reach is 8; it needs to be left out"] = { 12, 2, { reach = 8 } },
        ["it needs to be at most 10000"] = { 12, 2, { positions = "relative", reach = 1e9 } },
        ["dropout is 1; it needs to be at least 0 and below 1"] = { 12, 2, { dropout = 1 } },
    }) do
        support.assert_error(function()
            nerv.network({}, make[1], nn.attention(make[2], make[3]))
        end, message)
    end
    support.assert_error(function()
        nerv.network({}, 10, nn.self_attention(4))
    end, "the width is 10; it needs to be a multiple of its 4 heads")
    support.assert_error(function()
        nerv.network({}, 10, nn.positions({ scale = "big" }))
    end, 'scale is "big"')
end)
