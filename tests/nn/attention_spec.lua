-- Attention and positions. Values in double are held to an oracle and gradients to finite differences; every other
-- precision and device is then held to double on the host.
local Shape = require("nerv.plan.shape")
local helpers = require("tests.nn.helpers")
local optimizer = require("nerv.optimizer")
local oracle = require("tests.nn.attention_oracle")
local support = require("tests.support")

local nn = nerv.nn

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

local function sample(gconf, rows, width, seed)
    local m, moved = nerv.MMatrixDouble(rows, width), gconf.cumat_type(rows, width)
    m:fill_normal(0, 1, seed)
    moved:convert(m)
    return moved
end

-- The parameters and dropout's key are the same in each type.
local function build(gconf, width, parts)
    nerv.seed(1)
    local network = nerv.network(gconf, width, parts)
    for i, param in ipairs(network:get_params():sorted()) do
        param.trans:scale(sample(gconf, param.trans:nrow(), param.trans:ncol(), i), 0.5)
    end
    return network
end

local function propagate(network, x, batch)
    local y = network.gconf.cumat_type(x:nrow(), network.dim_out[1])
    network:propagate({ x }, { y }, batch)
    return y
end

local function input_for(network, lengths)
    return sample(network.gconf, Shape.measure(lengths, 1), network.dim_in[1], 100)
end

-- The output, and the gradients of the input and of each parameter, by name.
local function differentiate(network, lengths)
    local x, batch = input_for(network, lengths), { lengths = lengths }
    local y, dx = propagate(network, x, batch), x:create()
    local results, dy = { y = y, dx = dx }, sample(network.gconf, y:nrow(), y:ncol(), 101)
    network:back_propagate({ dy }, { dx }, { x }, { y }, batch)
    local scope = { rows = 1, direct = {}, gathered = {} }
    optimizer.within(scope, function()
        network:update({ dy }, { x }, { y }, batch)
        for _, param in ipairs(scope.gathered) do
            results[param.id] = param.gradient
        end
    end)
    return results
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
        for name, m in pairs(expected) do
            local off = (found[name]:to("cpu", "double") - m):norm() / m:norm()
            assert(off <= tolerance, ("%s in %s at width %d is off by %g"):format(name, precision, width, off))
        end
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
        assert_like_host(device, 3 * 16, nn.attention(1), { 1100, 64 })
        assert_like_host(device, 3 * 16, nn.attention(1, { chunk = 33, left_chunks = 3 }), { 3000, 64 })
    end)
end)
