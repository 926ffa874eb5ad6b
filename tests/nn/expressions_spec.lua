-- Layers and losses that are written as expressions; random_expressions_spec.lua covers each node.
local Formula = require("nerv.formula")
local core = require("nerv.core")
local graphs = require("nerv.plan.graph")
local helpers = require("tests.nn.helpers")
local json = require("nerv.json")
local support = require("tests.support")

local nn = nerv.nn

local function layer_norm(x)
    local centred = x - x:rowmean()
    local gain, bias = nn.parameter(1, x.width, { fill = 1 }), nn.parameter(1, x.width)
    return centred / ((centred ^ 2):rowmean() + 1e-5):sqrt() * gain + bias
end

local function focal(logits, labels)
    local log_p = logits:log_softmax():pick(labels)
    return -(1 - log_p:exp()) ^ 1.5 * log_p
end

local function attentive_pool(x)
    local scores = nn.affine(1)(x)
    local weights = (scores - scores:colmax():stop_gradient()):exp()
    return (x * (weights / weights:colsum())):colsum()
end

local function additive_margin(x, labels)
    local w = nn.parameter(x.width, 3, { name = "speakers" })
    local cosines = (x / (x ^ 2):rowsum():sqrt()):matmul(w / (w ^ 2):colsum():sqrt())
    return nn.softmax_ce()(8 * (cosines - 0.2 * labels:one_hot(3)), labels)
end

local PYTORCH = [[
import json, sys, torch
logits, labels = json.load(open(sys.argv[1]))
x = torch.tensor(logits, dtype=torch.double, requires_grad=True)
ce = torch.nn.functional.cross_entropy(x, torch.tensor(labels)[:, 0], reduction="none")
loss = ((1 - torch.exp(-ce)) ** 1.5 * ce).sum()
loss.backward()
print(json.dumps([loss.item(), x.grad.tolist()]))
]]

-- The output, and the gradient of its sum at the first input.
local function both_ways(network, input, lengths)
    local Matrix, batch = network.gconf.cumat_type, { lengths = lengths }
    local y = network.dim_out[1] and Matrix(input[1]:nrow(), network.dim_out[1])
    local dy, dx = y and y:create(), input[1]:create()
    if dy then
        dy:fill(1)
    end
    network:propagate(input, { y }, batch)
    network:back_propagate({ dy }, { dx }, input, { y }, batch)
    return y, dx
end

local function classes_in(network)
    local names = {}
    for i, node in ipairs(graphs.flatten(network).nodes) do
        names[i] = node.layer.__typename:match("nerv%.(.*)Layer")
    end
    return table.concat(names, " ")
end

describe("expressions", function()
    helpers.each_device(function(device)
        it("give layer norm, which trains as the built-in one does", function()
            local weights = {}
            for i, norm in ipairs({ nn.layer_norm(), layer_norm }) do
                nerv.seed(1)
                local gconf = helpers.gconf(device, { type = "double" })
                local network = nerv.with_loss(nerv.network(gconf, 7, { nn.affine(9), norm, nn.affine(4) }))
                local step = nerv.Step(network, "train", 16)
                for index = 1, 4 do
                    helpers.run_step(step, helpers.batch(gconf, index, 13, 7, 4))
                end
                weights[i] = helpers.weights(network)
            end
            weights[2]["layer_norm1.gain"], weights[2]["layer_norm1.bias"] =
                weights[2].parameter1, weights[2].parameter2
            helpers.assert_same_weights(weights[1], weights[2], 1e-12)
        end)

        it("pool by attention, and train a margin on labels that have a row per utterance", function()
            for _, precision in ipairs({ "fp32", "bf16" }) do
                helpers.with_planning(true, function()
                    nerv.seed(1)
                    local gconf = helpers.gconf(device, { precision = precision, lrate = 0.05, momentum = 0 })
                    local network = nerv.network(gconf, { 4, 1 }, function(x, labels)
                        return additive_margin(attentive_pool(nn.affine(8)(x)), labels)
                    end)
                    local step, lengths, losses = nerv.Step(network, "train", 64), { 9, 17, 5, 2, 4 }, {}
                    local labels = gconf.cumat_type.from_table({ { 0 }, { 2 }, { 1 }, { 0 }, { 1 } })
                    for i = 1, 40 do
                        helpers.run_step(step, { helpers.batch(gconf, 1, 37, 4, 3)[1], labels }, lengths)
                        losses[i] = (i == 1 or i >= 39) and network:get_layer("ce1").total_ce
                    end
                    assert.is_true(losses[40] - losses[39] < losses[1] / 4)
                    assert.is_true(nerv.gradcheck(network, { lengths = { 2, 1 } }) < 1e-6)
                end)
            end
        end)

        it("leave padding out of a loss whose formula is not finite there", function()
            local gconf = helpers.gconf(device)
            local network = nerv.network(gconf, 2, function(x)
                local y = x:shift(0) + x:shift(1) * 0
                nn.loss()(nn.parameter(1, 1, { fill = 2, name = "w" }) / y + y:sqrt())
            end)
            local step, x = nerv.Step(network, "train", 64), gconf.cumat_type(19, 2)
            x:fill(4)
            gconf.lrate = 0
            for _ = 1, 3 do
                helpers.run_step(step, { x }, { 17, 0, 2 })
            end
            local loss, w = network:get_layer("loss1"), network:get_params().params.w
            assert.same({ 0, 57, 57 * 5 }, { step:skipped(), loss.total_frames, loss.total_loss })
            support.assert_close({ { 0.5 * (1 + 0.9 + 0.81) } }, w.first_moment, 1e-6)
        end)

        it("skip a step whose loss is not finite", function()
            local gconf = helpers.gconf(device)
            local network = nerv.network(gconf, 2, {
                nn.affine(2),
                nn.loss(function(x)
                    return x:rowmax() / (x - x)
                end),
            })
            local step, before = nerv.Step(network, "train", 4), helpers.weights(network)
            helpers.run_step(step, helpers.batch(gconf, 1, 4, 2, 2))
            assert.equal(1, (step:skipped()))
            assert.same(before, helpers.weights(network))
        end)
    end)

    support.each_device(function(device)
        local function run(definition, rows, lengths)
            local gconf = helpers.gconf(device)
            return both_ways(nerv.network(gconf, #rows[1], definition), { gconf.cumat_type.from_table(rows) }, lengths)
        end

        it("give a focal loss as PyTorch does", function()
            local python = os.getenv("NERV_TEST_PYTHON") or support.skip("needs NERV_TEST_PYTHON")
            local gconf = helpers.gconf(device, { type = "double" })
            local x = helpers.batch(gconf, 1, 30, 7, 7)[1] * 4
            local labels = helpers.batch(gconf, 2, 30, 7, 7)[2]
            local data = support.temp_file("x.json", json.encode({ x:to_table(), labels:to_table() }))
            local peer = support.shell(("%s %s %s"):format(python, support.temp_file("focal.py", PYTORCH), data))
            assert.equal(0, peer.status, peer.stderr)
            local expected, network = json.decode(peer.stdout), nerv.network(gconf, { 7, 1 }, nn.loss(focal))
            support.assert_close(expected[2], select(2, both_ways(network, { x, labels })), 1e-12)
            assert.near(expected[1], network:get_layer("loss1").total_loss, 1e-10)
        end)

        it("stop a gradient, and keep one of zero through an infinite slope", function()
            -- stylua: ignore
            for _, case in ipairs({
                { function(x) return x * x:stop_gradient() end, { 0, -3, 4 } },
                { function(x) return x:stop_gradient() end, { 0, 0, 0 } },
                { function(x) return x + x:abs():sqrt():rowsum():stop_gradient() end, { 1, 1, 1 } },
                { function(x) return nn.where(x:greater(0), x:sqrt(), -x) end, { -1, -1, 0.25 } },
                { function(x) return 1 / (1 + (-x * 100):exp()) end, { 25, 0, 0 } },
                { function(x) return x:abs() ^ 1.5 end, { 0, -1.5 * 3 ^ 0.5, 3 } },
            }) do
                support.assert_close({ case[2] }, select(2, run(case[1], { { 0, -3, 4 } })), 1e-6)
            end
        end)

        it("share a maximum's gradient among its ties, and pass NaN on", function()
            local y, dx = run(function(x)
                return x:rowmax()
            end, { { 2, -math.huge, 2 }, { 0, 0 / 0, 1 } })
            support.assert_close({ { 2 }, { 0 / 0 } }, y)
            support.assert_close({ { 0.5, 0, 0.5 } }, dx:rows(0, 1))
        end)

        it("scatter a fixed value's rows, and add up those that meet", function()
            local function scattered(x)
                local w = nn.parameter(3, 2, { fill = 1 }) * nn.constant({ { 1, 2 }, { 3, 4 }, { 5, 6 } })
                return x:matmul(w:scatter_rows(nn.constant({ { 2 }, { 0 }, { 2 } }), 4))
            end
            local rows = { { 1, 0, 0, 0 }, { 0, 1, 0, 1 }, { 0, 0, 1, 0 } }
            support.assert_close({ { 3, 4 }, { 0, 0 }, { 6, 8 } }, (run(scattered, rows)))
            assert.is_true(nerv.gradcheck(nerv.network(helpers.gconf(device), 4, scattered)) < 1e-6)
        end)

        it("reduce and repeat over long, wide and empty utterances", function()
            local rows = support.rows(700, 300, function(i, j)
                return i < 600 and (i + j) % 2 or j
            end)
            local y, dx = run(function(x)
                return x * 0 + x:colmean() + x:colmax() + x:colsum()
            end, rows, { 600, 0, 100 })
            support.assert_close(
                support.rows(700, 300, function(i, j)
                    return i < 600 and 301.5 or 102 * j
                end),
                y,
                1e-6
            )
            support.assert_close({ { 603, 601 }, { 601, 603 } }, dx:rows(1, 3):cols(298, 300), 1e-6)
        end)

        it("take the largest formula that one layer may hold", function()
            local gconf, inputs = helpers.gconf(device, { type = "double" }), {}
            for port = 1, Formula.MAX_INPUTS do
                inputs[port] = 3
            end
            local network = nerv.network(gconf, inputs, function(...)
                local values = { ... }
                for i = 1, Formula.MAX_TERMS do
                    local a, b = values[#values], values[i]
                    values[#values + 1] = i % 3 == 0 and a * b or i % 3 == 1 and a:max(b) or a - b
                end
                return values[#values]
            end)
            assert.equal("Expression", classes_in(network))
            assert.is_true(nerv.gradcheck(network, { rows = 2 }) < 1e-6)
        end)
    end)

    it("make one layer of a chain, however often it reads a value", function()
        local network = nerv.network(helpers.gconf("cpu"), 5, {
            nn.affine(4),
            function(x)
                return x * x:softplus():tanh() / (1 + x ^ 4)
            end,
            nn.affine(2),
        })
        assert.equal("Affine Expression Affine", classes_in(network))
    end)

    it("cut a chain that has gained inputs, since a block has taken one of its links", function()
        local network = nerv.network(helpers.gconf("cpu", { type = "double" }), { 2, 2, 2, 2, 2, 2 }, function(a, ...)
            local link = a:tanh()
            local sum = link * a
            for _, other in ipairs({ ... }) do
                sum = sum + other
            end
            return link:softmax(), sum
        end)
        assert.is_true(nerv.gradcheck(network, { rows = 1 }) < 1e-6)
    end)

    it("keep values in bf16 after a product, and sums and losses in float", function()
        local step = helpers.with_planning(true, function()
            local network = nerv.network(helpers.gconf("cpu", { precision = "bf16" }), 5, {
                nn.affine(4),
                function(x)
                    return x * nn.parameter(1, 4):exp()
                end,
                nn.loss(),
            })
            return nerv.Step(network, "train", 4)
        end)
        local storages = {}
        for _, node in ipairs(step.plan.graph.nodes) do
            storages[node.name] = node.outputs[1] and node.outputs[1].storage
        end
        local expected =
            { affine1 = "bf16", parameter1 = "real", expression1 = "real", expression2 = "bf16", rowreduce1 = "real" }
        assert.same(expected, storages)
    end)

    it("work inside a recurrent cell", function()
        local cell = nn.recurrent(3, function(x, h)
            local gate = (nn.affine(3)(nn.concat(x, h)) + nn.parameter(1, 3, { deviation = 1 })):sigmoid()
            return gate * h + (1 - gate) * layer_norm(nn.affine(3)(x))
        end)
        local network = nerv.network(helpers.gconf("cpu", { type = "double" }), 2, cell)
        assert.is_true(nerv.gradcheck(network, { lengths = { 2, 1 } }) < 1e-6)
    end)

    it("repeat an input that is said to have a row per utterance", function()
        local network = nerv.network(helpers.gconf("cpu"), { 1, 2 }, function(x, speaker)
            return nn.chain({ nn.concat })(x, speaker:per_utterance() * 2, nn.constant({ 7 }))
        end)
        local Matrix = network.gconf.cumat_type
        local y = both_ways(
            network,
            { Matrix.from_table({ { 1 }, { 2 }, { 3 } }), Matrix.from_table({ { 1, 2 }, { 3, 4 } }) },
            { 2, 1 }
        )
        support.assert_close({ { 1, 2, 4, 7 }, { 2, 2, 4, 7 }, { 3, 6, 8, 7 } }, y)
        assert.is_true(nerv.gradcheck(network, { lengths = { 2, 1 } }) < 1e-6)
    end)

    it("let a later input keep the rows that it meets through a sequence layer", function()
        local network = nerv.network(helpers.gconf("cpu"), { 2, 1, 2 }, function(x, speaker, halved)
            return nn.subsample(2)(x + nn.embedding(3, 2)(speaker:per_utterance())) + nn.tdnn(2)(halved)
        end)
        local strides = {}
        for port, wire in ipairs(graphs.flatten(network).inputs) do
            strides[port] = wire.stride
        end
        assert.same({ 1, math.huge, 2 }, strides)
        assert.is_true(nerv.gradcheck(network, { lengths = { 3, 0, 4 } }) < 1e-6)
    end)

    it("save as data, which another process runs", function()
        nerv.seed(1)
        local network = nerv.network({}, 3, {
            nn.affine(4),
            layer_norm,
            nn.recompute(function(x)
                return nn.concat(x:clamp(-1, 1) * nn.constant({ 1, 2, 3, 4 }), 2 ^ x:cols(1, 2) / 3)
            end),
            attentive_pool,
        })
        local folder, x, y = support.temp_dir(), nerv.CuMatrixFloat(6, 3), nerv.CuMatrixFloat(1, 5)
        x:fill_normal()
        network:propagate({ x }, { y })
        nerv.Model({ network = network }):save(folder .. "/m.safetensors")
        nerv.kaldi.write_with("ark:" .. folder .. "/x.ark", {}, function(writer)
            writer:write("u", x:to("cpu"))
        end)
        local result = support.nerv(
            "forward",
            folder .. "/m.safetensors",
            "ark:" .. folder .. "/x.ark",
            "ark:" .. folder .. "/y.ark"
        )
        assert.equal(0, result.status, result.stderr)
        support.assert_close(y, (select(2, nerv.kaldi.each("ark:" .. folder .. "/y.ark")())), 1e-5)
    end)

    it("keep the constants of nested graphs apart in a file", function()
        local function scaling(number)
            return nerv.network({}, 1, function(x)
                return x * nn.constant({ number })
            end)
        end
        local path, x = support.temp_dir() .. "/m.safetensors", nerv.CuMatrixFloat.from_table({ { 1 } })
        nerv.Model({ network = scaling(3), transform = scaling(5) }):save(path)
        local model = nerv.Model.load(path)
        support.assert_close({ { 3 } }, (both_ways(model.network, { x })))
        support.assert_close({ { 5 } }, (both_ways(model.transform, { x })))
    end)

    it("name the user's line and the shapes in an error", function()
        -- stylua: ignore
        for message, source in pairs({
            ['"+": the operands are frames x 4 and frames x 3; they need one shape'] = "x + x:cols(1)",
            ['"*": the operands are frames x 4 and 2 x 4'] = "x * nn.parameter(2, 4)",
            ['"-": the operands are frames x 4 and frames/2 x 4'] = "x - nn.subsample(2)(x)",
            ['"/": an operand is "2"; it needs to be a value or a finite number'] = 'x / "2"',
            ["max: an operand is inf"] = "x:max(math.huge)",
            ['"*": an operand is a nerv.MMatrixFloat; it needs to be a value or a finite number; see nn.constant'] =
                "x * nerv.MMatrixFloat(1, 4)",
            ["exp: its operand is missing"] = "x.exp()",
            ["matmul: the factors are frames x 4 and 3 x 2; the second needs 4 rows"] = "x:matmul(nn.parameter(3, 2))",
            ["matmul: the second factor is frames x 4; it needs a fixed height"] = "x:matmul(x)",
            ["cols: the range is [2, 5) of frames x 4"] = "x:cols(2, 5)",
            ["colsum: the value is utterances x 4; it needs a row per frame"] = "x:colsum():colsum()",
            ["scatter_rows: the value is frames x 4; it needs a fixed height"] = "x:scatter_rows(x:cols(3), 2)",
            ["scatter_rows: the index is frames x 1"] = "nn.parameter(2, 4):scatter_rows(x:cols(3), 2)",
            ["pick: the column of labels is frames x 4"] = "x:pick(x)",
            ["concat: the values are frames x 4, 2 x 1"] = "nn.concat(x, nn.parameter(2, 1))",
            ["loss: the value is 1 x 1; it needs a row per frame or utterance"] = "nn.loss()(nn.parameter(1, 1))",
            ["tdnn1: its input is 3 x 4"] = "nn.tdnn(2)(nn.parameter(3, 4))",
            ["network: output 1 is 1 x 4"] = "nn.parameter(1, 4)",
            ['parameter: unknown key "fil"; did you mean "fill"?'] = "nn.parameter(1, 4, { fil = 1 })",
            ["softmax: the axis is 0"] = "x:softmax(0)",
            ["rowsum: its operand is missing"] = "x.rowsum()",
        }) do
            local text = "local nn = nerv.nn\nlocal _ = nerv.network({}, 4, function(x)\nlocal y = %s\nreturn y end)"
            local line = message:find("^network") and 2 or 3
            support.assert_error(loadstring(text:format(source), "@mine.lua"), "mine.lua:" .. line .. ": " .. message)
        end
        support.assert_error(function()
            nn.parameter(1, 1)
        end, "nn.parameter is called outside a network")
    end)

    it("refuse a formula or a graph that a file has got wrong", function()
        local function layer(formula, rows)
            return nerv.ExpressionLayer("e", {}, { dim_in = { 2, 2 }, dim_out = { 2 }, formula = formula, rows = rows })
        end
        -- stylua: ignore
        for message, term in pairs({
            ['op is "os.exit"; it needs to be one that has a gradient'] = { op = "os.exit", a = 1 },
            ["a is 3; it needs to be a value from 1 to 2"] = { op = "exp", a = 3 },
            ["b is missing"] = { op = "add", a = 1 },
            ["b is 2; it needs to be absent"] = { op = "exp", a = 1, b = 2 },
            ['alpha is "x"'] = { op = "scale", a = 1, alpha = "x" },
        }) do
            support.assert_error(function() layer({ term }, { "same", "same" }) end, 'layer "e": term 1: ' .. message)
        end
        support.assert_error(function()
            nerv.Step(layer({ { op = "add", a = 1, b = 2 } }, { "same", "one" }), "evaluate", 4)
        end, 'layer "e": input 2 has a row per frame; it needs a fixed height')
        support.assert_error(function()
            core.link_expression({ { kind = "load", operand = 1 }, { kind = "store", operand = 2, main = 2 } })
        end, "step 2 reads step 2; it needs an earlier one")
    end)
end)
