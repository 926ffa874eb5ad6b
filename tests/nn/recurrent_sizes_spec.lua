local cases = require("tests.nn.recurrent_cases")
local core = require("nerv.core")
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local nn = nerv.nn

-- Several panels and slabs of the host's products, and teams of every kind in the GPU's persistent kernel.
local SIZES = {
    { cell = "lstm", cells = 37, utterances = 15, options = { bidirectional = true, projection = 19 } },
    { cell = "gru", cells = 67, utterances = 70, options = {} },
    { cell = "lstm", cells = 8, utterances = 1, options = {} },
    { cell = "lstm", cells = 320, utterances = 32, options = { bidirectional = true } },
    { cell = "gru", cells = 134, utterances = 21, options = { bidirectional = true } },
    {
        cell = "lstm",
        cells = 200,
        utterances = 9,
        options = { bidirectional = true, projection = 26, peepholes = true },
    },
    { cell = "lstm", cells = 200, utterances = 7, options = { projection = 648 } },
    { cell = "lstm", cells = 512, utterances = 100, options = { bidirectional = true }, gpu_only = true },
    { cell = "lstm", cells = 1024, utterances = 64, options = { projection = 512 }, gpu_only = true },
    { cell = "lstm", cells = 776, utterances = 5, options = {}, gpu_only = true },
    { cell = "gru", cells = 24, utterances = 2500, options = { bidirectional = true }, gpu_only = true },
}

describe("a large recurrent layer", function()
    support.each_device(function(device)
        for _, size in ipairs(SIZES) do
            local name = ("is right as %s of %d cells on %d utterances"):format(size.cell, size.cells, size.utterances)
            local define = (device == "cuda" or not size.gpu_only) and it or function() end
            define(name, function()
                local lengths = {}
                for i = 1, size.utterances do
                    lengths[i] = (3 + 5 * i) % 9
                end
                local function pass(on, settings)
                    local network = cases.network(on, settings, 16, { nn[size.cell](size.cells, size.options) })
                    local batch = { lengths = lengths, state = nerv.State(network, #lengths) }
                    local state = batch.state.matrix
                    state:convert(helpers.random(network.gconf.cumat_type, #lengths, state:ncol(), 7, 0.3))
                    local results = cases.pass(network, batch)
                    results.state = state
                    return results
                end
                local expected = pass(size.gpu_only and device or "cpu", { type = "double" })
                for precision, tolerance in pairs({ fp32 = 5e-5, tf32 = 2e-3, bf16 = 2e-2 }) do
                    helpers.with_planning(true, function()
                        local results = pass(device, { precision = precision })
                        helpers.assert_alike(expected, results, tolerance)
                        helpers.assert_alike(results, pass(device, { precision = precision }), 0)
                    end)
                end
            end)
        end

        it("keeps an utterance that is not finite from the others", function()
            for _, precision in ipairs({ "fp32", "tf32", "bf16" }) do
                helpers.with_planning(true, function()
                    local network = cases.network(device, { precision = precision }, 8, { nn.lstm(32), nn.gru(32) })
                    local x, batch = helpers.random(network.gconf.cumat_type, 12, 8, 1), { lengths = { 6, 6 } }
                    local clean = helpers.forward(network, x, batch)
                    x:rows(2, 3):fill(0 / 0)
                    local y = helpers.forward(network, x, batch)
                    support.assert_close(clean:rows(6), y:rows(6))
                    assert.is_true(y[5][0] ~= y[5][0])
                end)
            end
        end)
    end)

    it("gives the same bits with any number of threads", function()
        local threads = core.device_info("host").threads
        finally(function()
            nerv.set_threads(threads)
        end)
        local function run(count)
            nerv.set_threads(count)
            local network = cases.network("cpu", {}, 1, { nn.lstm(48, { bidirectional = true }) })
            return helpers.forward(
                network,
                helpers.random(nerv.MMatrixFloat, 40, 1, 1),
                { lengths = { 9, 4, 12, 8, 7 } }
            )
        end
        support.assert_close(run(1), run(3))
        support.assert_close(run(1), run(4))
    end)
end)
