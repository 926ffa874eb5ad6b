-- TDNNs, norms, subsampling, embedding and pooling, one at a time: the cases of sequence_cases.lua.
local CASES = require("tests.nn.sequence_cases")
local Shape = require("nerv.plan.shape")
local graphs = require("nerv.plan.graph")
local helpers = require("tests.nn.helpers")
local json = require("nerv.json")
local support = require("tests.support")

local nn = nerv.nn

local WIDTH, LENGTHS = 5, { 7, 1, 0, 12, 2 }

-- With `led`, a layer comes first that works in bf16 where asked to, and leaves other values than zero on the padding.
local function build(case, gconf, width, led)
    local lead = led and not case.tokens and { nn.affine(width), nn.tanh() } or {}
    return helpers.randomize(nerv.network(gconf, case.tokens and 1 or width, { lead, case.block(width) }))
end

local function sample(network, rows, width, tokens)
    local m = nerv.MMatrixFloat(rows, width)
    if tokens then
        m:fill_uniform(0, tokens - 0.5, rows)
        m = m:to(nil, "int")
    else
        m:fill_normal(0, 1, rows + width)
    end
    local moved = network.gconf.cumat_type(rows, width)
    moved:convert(m)
    return moved
end

local function input_for(case, network, lengths)
    return sample(network, Shape.measure(lengths, 1), network.dim_in[1], case.tokens)
end

local function propagate(network, x, lengths, training)
    local rows = Shape.measure(lengths, graphs.flatten(network).outputs[1].stride)
    local y = network.gconf.cumat_type(rows, network.dim_out[1])
    network:propagate({ x }, { y }, { lengths = lengths, training = training })
    return y
end

-- The output, and the gradients of the input and of each parameter, by name.
local function differentiate(network, x, lengths)
    local y = propagate(network, x, lengths, true)
    local dy = sample(network, y:nrow(), y:ncol())
    return helpers.differentiate(network, x, y, dy, { lengths = lengths }), dy
end

local function split(rows, lengths)
    local utterances, first = {}, 0
    for i, length in ipairs(lengths) do
        utterances[i], first = { unpack(rows, first + 1, first + length) }, first + length
    end
    return utterances
end

-- Precisions, each with its tolerance for the norm of an error. Where a case `rectifies`, rounding tips over about that
-- share of the ReLUs, which costs its square root.
local PRECISIONS = { fp32 = 1e-4, tf32 = 5e-3, bf16 = 3e-2 }

-- Widths and lengths: ragged ones, and those that fill a GPU's packs and strips.
local SIZES = { { 37, { 70, 0, 3, 129, 1 } }, { 192, { 150, 301, 40 } } }

support.each_device(function(device)
    for _, case in ipairs(CASES) do
        describe(case.name, function()
            local network, x
            before_each(function()
                if device == "cpu" or support.has_gpu then
                    network = build(case, helpers.gconf(device, { type = "double" }), WIDTH)
                    x = input_for(case, network, LENGTHS)
                end
            end)

            it("gives what its formula does", function()
                local expected = {}
                for _, frames in ipairs(case.oracle(split(x:to_table(), LENGTHS), helpers.weights(network))) do
                    for _, frame in ipairs(frames) do
                        expected[#expected + 1] = frame
                    end
                end
                support.assert_close(expected, propagate(network, x, LENGTHS, true), 1e-12)
            end)

            it("passes the gradient check", function()
                local options = { lengths = LENGTHS, input = { x }, constant = { case.tokens ~= nil } }
                assert.is_true(nerv.gradcheck(build(case, network.gconf, WIDTH, true), options) < 1e-6)
            end)

            it("gives an utterance the same output alone and in a batch", function()
                network = build(case, network.gconf, WIDTH, true)
                local together, first, row = propagate(network, x, LENGTHS, false), 0, 0
                for _, length in ipairs(LENGTHS) do
                    local alone = propagate(network, x:rows(first, first + length), { length }, false)
                    support.assert_close(together:rows(row, row + alone:nrow()), alone, 1e-13)
                    first, row = first + length, row + alone:nrow()
                end
                assert.equal(together:nrow(), row)
            end)

            it("survives saving and loading", function()
                network = build(case, network.gconf, WIDTH, true)
                local path = support.temp_dir() .. "/model.safetensors"
                nerv.Model({ network = network }):save(path)
                local loaded = nerv.Model.load(path).network
                local found = propagate(loaded, x:to("cuda"), LENGTHS, false)
                assert.same(helpers.weights(network), helpers.weights(loaded))
                support.assert_close(propagate(network, x, LENGTHS, false), found, 1e-13)
            end)

            it("gives in each precision what the host does in double", function()
                for _, size in ipairs(SIZES) do
                    local function results(gconf)
                        local wide = build(case, gconf, size[1], true)
                        return (differentiate(wide, input_for(case, wide, size[2]), size[2]))
                    end
                    local expected = results(helpers.gconf("cpu", { type = "double" }))
                    for precision, tolerance in pairs(PRECISIONS) do
                        local found = helpers.with_planning(true, function()
                            return results(helpers.gconf(device, { precision = precision }))
                        end)
                        local label = ("in %s at width %d"):format(precision, size[1])
                        helpers.assert_alike(expected, found, case.rectifies and tolerance ^ 0.5 or tolerance, label)
                    end
                end
            end)
        end)
    end

    it("matches PyTorch's values, gradients and running statistics", function()
        local python = os.getenv("NERV_TEST_PYTHON") or support.skip("needs NERV_TEST_PYTHON")
        local lengths, questions, ours = { 7, 2, 12, 3 }, {}, {}
        for i, case in ipairs(CASES) do
            local network = build(case, helpers.gconf(device, { type = "double" }), WIDTH)
            local x = input_for(case, network, lengths)
            questions[i] =
                { layer = case.torch, lengths = lengths, x = x:to_table(), params = helpers.weights(network) }
            local results, dy = differentiate(network, x, lengths)
            ours[i], questions[i].dy = results, dy:to_table()
            network:update({ dy }, { x }, { ours[i].output }, { lengths = lengths })
            for id, param in pairs(network:get_params().params) do
                ours[i][id] = param.statistic and param.trans or ours[i][id]
            end
        end
        local path = support.temp_file("cases.json", json.encode(questions))
        local run = support.shell(("%s tests/nn/torch_layers.py %s"):format(support.quote(python), support.quote(path)))
        assert.equal(0, run.status, run.stderr)
        local answers = json.decode(run.stdout)
        for i in ipairs(CASES) do
            helpers.assert_same_weights(answers[i], ours[i], 1e-10)
        end
    end)
end)
