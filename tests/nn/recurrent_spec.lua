local cases = require("tests.nn.recurrent_cases")
local helpers = require("tests.nn.helpers")
local safetensors = require("nerv.safetensors")
local support = require("tests.support")

local nn = nerv.nn
local INPUTS, CELLS, LENGTHS = 4, 5, { 3, 7, 0, 1, 7, 4 }

local function build(device, variant, settings)
    return cases.network(device, settings, INPUTS, { nn[variant.cell](CELLS, variant.options) })
end

for _, variant in ipairs(cases.variants) do
    describe(variant.name, function()
        support.each_device(function(device)
            it("follows its formulas", function()
                for type, tolerance in pairs({ float = 1e-5, double = 1e-13 }) do
                    local network = build(device, variant, { type = type })
                    local x = helpers.random(network.gconf.cumat_type, helpers.total(LENGTHS), INPUTS, 1)
                    local expected = cases.oracle(network:get_layer(variant.cell .. 1), x, LENGTHS)
                    support.assert_close(expected, helpers.forward(network, x, { lengths = LENGTHS }), tolerance)
                end
            end)

            it("has the values and gradients of the host's double in every precision", function()
                local expected = cases.pass(build("cpu", variant, { type = "double" }), { lengths = LENGTHS })
                helpers.assert_alike(
                    expected,
                    cases.pass(build(device, variant, { type = "double" }), { lengths = LENGTHS }),
                    1e-12
                )
                -- Rounding moves a memory across its clip now and then, which switches a gradient on or off.
                local coarse = variant.options.clip and 0.1 or 0.02
                for precision, tolerance in pairs({ fp32 = 2e-5, tf32 = coarse / 4, bf16 = coarse }) do
                    helpers.with_planning(true, function()
                        local network = build(device, variant, { precision = precision })
                        helpers.assert_alike(expected, cases.pass(network, { lengths = LENGTHS }), tolerance)
                    end)
                end
            end)

            it("gives an utterance the same output alone and in a batch", function()
                local network = build(device, variant, {})
                local x, first = helpers.random(network.gconf.cumat_type, helpers.total(LENGTHS), INPUTS, 1), 0
                local together = helpers.forward(network, x, { lengths = LENGTHS, training = false })
                for _, length in ipairs(LENGTHS) do
                    if length > 0 then
                        local alone = helpers.forward(network, x:rows(first, first + length), { training = false })
                        support.assert_close(together:rows(first, first + length), alone, 1e-6)
                    end
                    first = first + length
                end
            end)
        end)

        it("passes the gradient check", function()
            local layer = build("cpu", variant, { type = "double" }):get_layer(variant.cell .. 1)
            assert.is_true(nerv.gradcheck(layer, { lengths = { 3, 0, 5, 1 } }) < 1e-6)
        end)

        it("survives saving and loading", function()
            local network, path = build("cuda", variant, {}), support.temp_dir() .. "/model.safetensors"
            nerv.Model({ network = network }):save(path)
            local x, batch =
                helpers.random(nerv.CuMatrixFloat, helpers.total(LENGTHS), INPUTS, 1), { lengths = LENGTHS }
            support.assert_close(
                helpers.forward(network, x, batch),
                helpers.forward(nerv.Model.load(path).network, x, batch)
            )
        end)
    end)
end

describe("LSTM and GRU layers", function()
    it("have PyTorch's values and gradients", function()
        local python = os.getenv("NERV_TEST_PYTHON") or support.skip("needs NERV_TEST_PYTHON")
        local folder, lengths, results = support.temp_dir(), { 3, 7, 1, 7, 4 }, {}
        for i, variant in ipairs(cases.variants) do
            if not (variant.options.peepholes or variant.options.clip) then
                local network, tensors, path =
                    build("cpu", variant, { type = "double" }), {}, folder .. "/" .. i .. ".in"
                for id, param in pairs(network:get_params().params) do
                    tensors[id] = param.trans * 1
                end
                results[path] = cases.pass(network, { lengths = lengths })
                tensors.x, tensors.dy = results[path].x, results[path].dy
                safetensors.save(path, tensors)
            end
        end
        local run = support.shell(
            ("%s tests/nn/torch_recurrent.py %s %s/*.in"):format(python, table.concat(lengths, ","), folder)
        )
        assert.equal(0, run.status, run.stderr)
        for path, ours in pairs(results) do
            helpers.assert_alike(ours, (safetensors.load(path .. ".out")), 1e-12)
        end
    end)
end)

describe("training recurrent layers", function()
    helpers.each_device(function(device)
        it("takes the same steps planned and captured as called one by one", function()
            local function train(stepped)
                local blocks = { nn.lstm(8, cases.variants[5].options), nn.gru(6), nn.affine(3) }
                local network = nerv.with_loss(cases.network(device, { lrate = 0.3 }, INPUTS, blocks))
                local step = stepped and nerv.Step(network, "train", 40)
                for index = 1, 8 do
                    local lengths = { 8 - index % 3, 8, 1 + index % 3 }
                    local batch = helpers.batch(network.gconf, index, helpers.total(lengths), INPUTS, 3)
                    helpers[step and "run_step" or "run_calls"](step or network, batch, lengths)
                end
                return helpers.weights(network)
            end
            helpers.assert_same_weights(train(false), train(true), 1e-5)
        end)
    end)
end)

describe("a recurrent layer's options", function()
    local function network(block)
        return function()
            nerv.network({}, 3, { block() })
        end
    end

    it("are checked", function()
        local refusals = {
            ["the number of cells is 0"] = { "lstm", 0 },
            ["the projection is 2.5"] = { "lstm", 4, { projection = 2.5 } },
            ["clip is -1; it needs to be a number above 0"] = { "lstm", 4, { clip = -1 } },
            ["bidirectional is 1; it needs to be true or false"] = { "gru", 4, { bidirectional = 1 } },
            peepholes = { "gru", 4, { peepholes = true } },
        }
        for message, call in pairs(refusals) do
            support.assert_error(
                network(function()
                    return nn[call[1]](unpack(call, 2))
                end),
                message
            )
        end
    end)

    it("may have an infinite clip, and are saved without one", function()
        local path = support.temp_dir() .. "/model.safetensors"
        nerv.Model({ network = nerv.network({}, 3, nn.lstm(4, { clip = math.huge })) }):save(path)
        assert.is_nil(nerv.Model.load(path).network:get_layer("lstm1").clip)
    end)

    it("cannot make the recurrence reach outside its matrices", function()
        local lstm = cases.network("cpu", {}, 3, { nn.lstm(4) })
        lstm:get_layer("lstm1").recurrent.trans = nerv.MMatrixFloat(4, 12)
        support.assert_error(function()
            helpers.forward(lstm, nerv.MMatrixFloat(5, 3))
        end, 'layer "lstm1"', "weights is 4x12; it needs to be 4x16")
    end)
end)
