-- Transformer and Conformer blocks as wholes. Their layers have specs of their own.
local helpers = require("tests.nn.helpers")
local json = require("nerv.json")
local support = require("tests.support")

local nn = nerv.nn

local LENGTHS = { 70, 1, 0, 33, 9 }

local BLOCKS = {
    transformer = nn.transformer,
    conformer = nn.conformer,
    ["a streaming conformer"] = function()
        local attention = { positions = "rotary", chunk = 4, left_chunks = 2 }
        return nn.conformer({ heads = 2, kernel = 8, causal = true, feed_forward = 20, attention = attention })
    end,
    ["a conformer with dropout and batch norm"] = function()
        return nn.conformer({ kernel = 5, dropout = 0.2, norm = "batch", activation = "gelu" })
    end,
}

local function build(gconf, width, parts)
    nerv.seed(1)
    return helpers.randomize(nerv.network(gconf, width, parts))
end

local function propagate(network, x, lengths, training)
    return helpers.forward(network, x, { lengths = lengths, training = training })
end

local function differentiate(network, lengths)
    local rows, width = helpers.total(lengths), network.dim_in[1]
    local x, dy =
        helpers.random(network.gconf.cumat_type, rows, width, 100),
        helpers.random(network.gconf.cumat_type, rows, width, 101)
    return helpers.differentiate(network, x, propagate(network, x, lengths, true), dy, { lengths = lengths }), x, dy
end

support.each_device(function(device)
    for _, name in ipairs({ "conformer", "transformer" }) do
        it(name .. " gives the output and the gradients of PyTorch's block", function()
            local python = os.getenv("NERV_TEST_PYTHON") or support.skip("needs NERV_TEST_PYTHON")
            local case = { block = name, width = 48, lengths = { 70, 1, 33 } }
            case.peer = name == "conformer" and support.data("../peers/torch_train.py") or nil
            local network = build(helpers.gconf(device), case.width, nn[name]())
            local ours, x, dy = differentiate(network, case.lengths)
            case.params, case.x, case.dy = helpers.weights(network), x:to_table(), dy:to_table()
            local path = support.quote(support.temp_file("case.json", json.encode(case)))
            local run = support.shell(("%s tests/nn/torch_conformer.py %s"):format(support.quote(python), path))
            assert.equal(0, run.status, run.stderr)
            helpers.assert_same_weights(json.decode(run.stdout), ours, 1e-4)
        end)
    end

    it("a conformer with dropout passes the gradient check", function()
        local block = nn.conformer({ heads = 2, kernel = 3, feed_forward = 5, dropout = 0.2 })
        local network = build(helpers.gconf(device, { type = "double" }), 4, block)
        assert.is_true(nerv.gradcheck(network, { lengths = { 5, 1, 3 } }) < 1e-5)
    end)

    for name, block in pairs(BLOCKS) do
        describe(name, function()
            it("keeps close to float in bf16 and tf32", function()
                local function results(precision)
                    return helpers.with_planning(true, function()
                        local gconf = helpers.gconf(device, { precision = precision })
                        return (differentiate(build(gconf, 144, block()), LENGTHS))
                    end)
                end
                local expected = results("fp32")
                if name:find("batch norm") then
                    expected["depthwise1.bias"] = nil -- only noise, since the norm cancels that bias
                end
                for precision, tolerance in pairs({ bf16 = 2e-2, tf32 = 3e-3 }) do
                    helpers.assert_alike(expected, results(precision), tolerance, "in " .. precision)
                end
            end)

            it("gives an utterance the same output alone and in a batch", function()
                for type, tolerance in pairs({ double = 1e-12, float = 1e-5 }) do
                    local network = build(helpers.gconf(device, { type = type }), 16, { block(), block() })
                    local x, first = helpers.random(network.gconf.cumat_type, helpers.total(LENGTHS), 16, 100), 0
                    local together = propagate(network, x, LENGTHS, false)
                    for _, length in ipairs(LENGTHS) do
                        local alone = propagate(network, x:rows(first, first + length), { length }, false)
                        support.assert_close(together:rows(first, first + length), alone, tolerance)
                        first = first + length
                    end
                end
            end)

            it("survives saving and loading", function()
                local network, path = build(helpers.gconf(device), 16, block()), support.temp_dir() .. "/m.safetensors"
                nerv.Model({ network = network }):save(path)
                local x = helpers.random(network.gconf.cumat_type, 20, 16, 100)
                local found = propagate(nerv.Model.load(path).network, x:to("cuda"), { 20 }, false)
                support.assert_close(propagate(network, x, { 20 }, false), found, 1e-5)
            end)
        end)
    end
end)

describe("a stack of blocks", function()
    helpers.each_device(function(device)
        local SETTINGS = { sgd = {}, clipping = { optimizer = "adamw", lrate = 1e-3, epsilon = 1e-4, clip_norm = 0.5 } }
        SETTINGS.accumulation = { accumulate = 2 }
        for name, settings in pairs(SETTINGS) do
            it("trains with " .. name .. " as it does without the planner", function()
                local function weights(planned)
                    return helpers.with_planning(planned, function()
                        local gconf = helpers.gconf(device, settings)
                        gconf.cumat_type = support.class(device, "double")
                        local blocks = { nn.conformer({ dropout = 0.1 }), nn.transformer(), nn.conformer() }
                        local network = nerv.with_loss(build(gconf, 8, { blocks, nn.affine(5) }))
                        local step = nerv.Step(network, "train", 1100) -- large enough to reuse buffers behind updates
                        for i = 1, 6 do
                            helpers.run_step(step, helpers.batch(gconf, i, 45, 8, 5), { 10 + i % 2, 35 - i % 2 })
                        end
                        return helpers.weights(network)
                    end)
                end
                helpers.assert_same_weights(weights(false), weights(true), 1e-10)
            end)
        end
    end)

    it("goes forward and back on a batch without frames", function()
        local network, x = build(helpers.gconf("cpu"), 8, nn.conformer({ norm = "batch" })), nerv.MMatrixFloat(0, 8)
        local before = helpers.weights(network)
        network:propagate({ x }, { x })
        network:back_propagate({ x }, { x }, { x }, { x })
        network:update({ x }, { x }, { x })
        helpers.assert_same_weights(before, helpers.weights(network), 0)
    end)

    it("shares the parameters of a block that is used twice", function()
        local block, gconf = nn.conformer(), helpers.gconf("cpu")
        assert.equal(30, #nerv.network(gconf, 8, { block, block }):get_params():sorted())
    end)

    it("explains what is wrong with its options", function()
        for _, case in ipairs({
            { 'conformer: unknown key "kernal"', nn.conformer, { kernal = 3 } },
            { "the kernel is 32; it needs to be odd, unless", nn.conformer, { kernel = 32 } },
            { 'conformer: norm is "group"', nn.conformer, { norm = "group" } },
            { "conformer: dropout is 1", nn.conformer, { dropout = 1 } },
            { "transformer: feed_forward is 0", nn.transformer, { feed_forward = 0 } },
            { 'transformer: activation is "swish"', nn.transformer, { activation = "swish" } },
            { "the width is 9; it needs to be a multiple of its 4 heads", nn.transformer },
            { "the input's width is 9; it needs to be even", nn.glu },
            { "depthwise: the kernel is 0", nn.depthwise, 0 },
        }) do
            support.assert_error(function()
                nerv.network(helpers.gconf("cpu"), 9, case[2](case[3]))
            end, case[1])
        end
    end)
end)
