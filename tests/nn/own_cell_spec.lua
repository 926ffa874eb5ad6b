-- A user's own cell, with values that come back to it a frame later.
local cases = require("tests.nn.recurrent_cases")
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local nn = nerv.nn
local INPUTS, CELLS, LENGTHS = 3, 4, { 3, 6, 0, 1, 6 }

local function lstm_step(x, h, c)
    local function gate(activation)
        return activation(nn.sum()(nn.affine(CELLS)(x), nn.affine(CELLS)(h)))
    end
    local input, forget, candidate, output = gate(nn.sigmoid()), gate(nn.sigmoid()), gate(nn.tanh()), gate(nn.sigmoid())
    c = nn.sum()(nn.product()(forget, c), nn.product()(input, candidate))
    return nn.product()(output, nn.tanh()(c)), c
end

local function own_lstm(device, settings, options)
    return cases.network(device, settings, INPUTS, { nn.recurrent({ CELLS, CELLS }, lstm_step, options) })
end

-- The built-in LSTM with the same weights.
local function built_in(device, own)
    local network, params =
        cases.network(device, { type = "double" }, INPUTS, { nn.lstm(CELLS) }), own:get_params().params
    local function joined(kind, first)
        local gates = {}
        for gate = 1, 4 do
            gates[gate] = params[("recurrent1.affine%d.%s"):format(2 * gate - 2 + first, kind)].trans
        end
        return nerv.concat(gates, "cols")
    end
    local layer = network:get_layer("lstm1")
    layer.ltp.trans, layer.recurrent.trans = joined("weight", 1), joined("weight", 2)
    layer.bp.trans = joined("bias", 1) + joined("bias", 2)
    return network
end

describe("a cell of one's own", function()
    support.each_device(function(device)
        it("gives the built-in LSTM's values, gradients and state when it has its formulas", function()
            local own = own_lstm(device, { type = "double" })
            local function passes(network)
                local batch = { lengths = LENGTHS, state = nerv.State(network, 6) }
                helpers.forward(network, helpers.random(network.gconf.cumat_type, 16, INPUTS, 5), batch)
                return cases.pass(network, batch)
            end
            local expected, found = passes(built_in(device, own)), passes(own)
            support.assert_close(expected.y, found.y, 1e-12)
            support.assert_close(expected.dx, found.dx, 1e-12)
            support.assert_close(expected["lstm1.recurrent"]:cols(0, CELLS), found["recurrent1.affine2.weight"], 1e-12)
        end)

        it("reads each utterance from its end when reversed", function()
            local function totals(x, so_far)
                return nn.sum()(x, so_far)
            end
            local network = cases.network(device, {}, 1, { nn.recurrent(1, totals, { reverse = true }) })
            local x = network.gconf.cumat_type.from_table({ { 1 }, { 2 }, { 10 }, { 20 }, { 30 } })
            support.assert_close(
                { { 3 }, { 2 }, { 60 }, { 50 }, { 30 } },
                helpers.forward(network, x, { lengths = { 2, 3 } })
            )
        end)
    end)

    helpers.each_device(function(device)
        it("is updated once where it is used twice, though a GPU bundles so many parameters", function()
            local function weights(planned)
                return helpers.with_planning(planned, function()
                    local cell = nn.recurrent(INPUTS, function(x, h)
                        for _ = 1, 16 do
                            x = nn.affine(INPUTS)(x)
                        end
                        return (x + h):tanh()
                    end)
                    nerv.seed(1)
                    local network = nerv.network(helpers.gconf(device, { type = "double" }), INPUTS, { cell, cell })
                    local step = nerv.Step(network, "train", 2)
                    helpers.run_step(step, helpers.batch(network.gconf, 1, 2, INPUTS, 1))
                    return helpers.weights(network)
                end)
            end
            helpers.assert_same_weights(weights(false), weights(true), 1e-12)
        end)

        for _, precision in ipairs({ "fp32", "bf16" }) do
            it("learns to recall the frame before in " .. precision, function()
                helpers.with_planning(true, function()
                    nerv.seed(1)
                    local gconf = helpers.gconf(device, { optimizer = "adamw", lrate = 0.05, precision = precision })
                    local network = nerv.with_loss(nerv.network(gconf, 2, {
                        nn.affine(8),
                        nn.recurrent(8, function(x, h)
                            return nn.tanh()(nn.sum()(x, nn.affine(8)(h)))
                        end),
                        nn.affine(2),
                    }))
                    local step, loss = nerv.Step(network, "train", 32), network:get_layer("loss")
                    for index = 1, 80 do
                        local lengths, batch = { 8, 8, 8, 8 }, helpers.batch(gconf, index, 33, 2, 2)
                        if index == 70 then
                            step:init()
                        end
                        step:inputs(lengths)[1]:convert(batch[1]:rows(1))
                        step:inputs(lengths)[2]:convert(batch[2]:rows(0, 32))
                        step:run(lengths)
                    end
                    assert.is_true(loss.total_correct / loss.total_frames > 0.85)
                end)
            end)
        end
    end)

    it("passes the gradient check in either direction", function()
        for _, reverse in ipairs({ false, true }) do
            local network = own_lstm("cpu", { type = "double" }, { reverse = reverse })
            assert.is_true(nerv.gradcheck(network, { lengths = { 2, 0, 3 } }) < 1e-6)
        end
    end)

    it("may have several inputs and outputs, a layer norm, and longer delays", function()
        local network = cases.network("cpu", { type = "double" }, { 2, 3 }, {
            nn.recurrent({ 3, 3 }, function(a, b, last, before_last)
                local h = nn.tanh()(nn.layer_norm()(nn.sum()(nn.affine(3)(a), b, nn.affine(3)(before_last))))
                return nn.affine(5)(h), before_last, h, last
            end),
        })
        assert.same({ 5, 3 }, network.dim_out)
        assert.is_true(nerv.gradcheck(network, { lengths = { 5, 2 } }) < 1e-6)
    end)

    it("survives saving and loading", function()
        local network, path = own_lstm("cuda", {}, { reverse = true }), support.temp_dir() .. "/model.safetensors"
        nerv.Model({ network = network }):save(path)
        local x, batch = helpers.random(nerv.CuMatrixFloat, 16, INPUTS, 1), { lengths = LENGTHS }
        support.assert_close(
            helpers.forward(network, x, batch),
            helpers.forward(nerv.Model.load(path).network, x, batch)
        )
    end)

    it("is refused where it does not fit", function()
        local function refuse(step, ...)
            support.assert_error(function()
                nerv.network({}, 4, { nn.recurrent(4, step) })
            end, ...)
        end
        refuse(function(x, h)
            return nn.affine(5)(nn.sum()(x, h))
        end, 'its cell\'s dim_out is "5, 5"; it needs to be 5, 4')
        support.assert_error(function()
            nerv.network({}, 4, function(x)
                return nn.recurrent(4, function(_, h)
                    return nn.sum()(h, x)
                end)(x)
            end)
        end, "a cell can use only what it is given")
        refuse(function() end, "the number of the step's results is 0")
        for _, block in ipairs({ nn.dropout(0.1), nn.batch_norm(), nn.tdnn(4) }) do
            refuse(function(x, h)
                return block(nn.sum()(x, h))
            end, "needs to go before or after the cell")
        end
    end)
end)
