local cases = require("tests.nn.recurrent_cases")
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local nn = nerv.nn
local INPUTS = 3

local function build(device, settings)
    return cases.network(device, settings or {}, INPUTS, {
        nn.lstm(16, { projection = 8, peepholes = true }),
        nn.tanh(),
        nn.gru(8),
    })
end

describe("carried state", function()
    support.each_device(function(device)
        it("makes chunks of streams give what the whole streams give", function()
            for precision, tolerance in pairs({ fp32 = 1e-6, bf16 = 1e-2 }) do
                helpers.with_planning(true, function()
                    local network = build(device, { precision = precision })
                    local x = helpers.random(network.gconf.cumat_type, 20, INPUTS, 1)
                    local whole = helpers.forward(network, x, { lengths = { 10, 10 } })
                    local state, done = nerv.State(network, 3), { 0, 10 }
                    for _, lengths in ipairs({ { 4, 1 }, { 0, 5 }, { 5 }, { 1, 4 } }) do
                        local chunks, expected = {}, {}
                        for i, length in ipairs(lengths) do
                            chunks[i], expected[i] =
                                x:rows(done[i], done[i] + length), whole:rows(done[i], done[i] + length)
                            done[i] = done[i] + length
                        end
                        local y = helpers.forward(network, nerv.concat(chunks), { lengths = lengths, state = state })
                        support.assert_close(nerv.concat(expected), y, tolerance)
                    end
                end)
            end
        end)

        it("is a constant for the gradients", function()
            local network = build(device, { type = "double" })
            local state, lengths = nerv.State(network, 2), { 4, 2 }
            local start = helpers.random(network.gconf.cumat_type, 2, state.matrix:ncol(), 3)
            local function batch()
                state.matrix:convert(start)
                return { lengths = lengths, state = state }
            end
            local found = cases.pass(network, batch())
            for _, param in ipairs(network:get_params():sorted()) do -- back to before the update
                param.trans:add(param.trans, found[param.id], 1, 1 / helpers.total(lengths))
            end
            for _, param in ipairs(network:get_params():sorted()) do
                local value = param.trans:get_elem(1)
                local function objective(shift)
                    param.trans:set_elem(1, value + shift)
                    local y = helpers.forward(network, found.x, batch())
                    y:mul_elem(y, found.dy)
                    return y:sum()
                end
                assert.near((objective(1e-6) - objective(-1e-6)) / 2e-6, found[param.id]:get_elem(1), 1e-7)
                param.trans:set_elem(1, value)
            end
        end)

        it("is that of the forward direction alone in a bidirectional layer", function()
            local network = cases.network(device, {}, INPUTS, { nn.lstm(4, { bidirectional = true }) })
            local x, state = helpers.random(network.gconf.cumat_type, 8, INPUTS, 1), nerv.State(network, 1)
            helpers.forward(network, x:rows(0, 5), { state = state })
            local y = helpers.forward(network, x:rows(5), { state = state })
            support.assert_close(helpers.forward(network, x):rows(5), y, 1e-6)
        end)
    end)

    helpers.each_device(function(device)
        it("passes from step to step, and lets single streams start anew under replay", function()
            local network = build(device)
            local step, state = nerv.Step(network, "evaluate", 6), nerv.State(network, 2)
            local x = helpers.random(network.gconf.cumat_type, 36, INPUTS, 1)
            local whole = helpers.forward(network, x, { lengths = { 18, 12, 6 } })
            local function run(chunk)
                local function both(m)
                    return nerv.concat({ m:rows(3 * chunk, 3 * chunk + 3), m:rows(3 * chunk + 18, 3 * chunk + 21) })
                end
                step:inputs({ 3, 3 })[1]:convert(both(x))
                step:run({ 3, 3 })
                support.assert_close(both(whole), step:outputs({ 3, 3 })[1], 1e-6)
            end
            for _ = 1, 3 do
                run(0)
            end
            step:carry(state)
            for chunk = 0, 5 do
                if chunk == 4 then
                    state:reset(2)
                end
                run(chunk)
            end
            state:reset()
            run(0)
            step:carry(nil)
            run(0)
        end)
    end)

    it("is refused where it does not fit", function()
        local network, x = build("cpu"), nerv.MMatrixFloat(3, INPUTS)
        local state = nerv.State(network, 2)
        support.assert_error(function()
            helpers.forward(network, x, { lengths = { 1, 1, 1 }, state = state })
        end, "the batch has 3 utterances; it needs at most 2")
        support.assert_error(function()
            helpers.forward(build("cpu"), x, { state = state })
        end, 'layer "lstm1"', "the state is another network's")
        support.assert_error(function()
            helpers.forward(network, x, { state = {} })
        end, "batch.state", "a nerv.State")
        support.assert_error(function()
            state:reset(0)
        end, "the stream is 0; it needs to be from 1 to 2")
    end)

    it("is empty for a network that remembers nothing", function()
        local state = nerv.State(nerv.network({}, 3, { nn.affine(2) }), 4)
        state:reset(1)
        assert.same({}, state.layers)
    end)
end)
