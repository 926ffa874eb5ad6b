-- Every layer and option: its values against plain Lua, and its gradients against finite differences.
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local ROWS = 6

local function sum(count, term)
    local total = 0
    for k = 1, count do
        total = total + term(k)
    end
    return total
end

local function softmax(x, j)
    return math.exp(x[j]) / sum(#x, function(k)
        return math.exp(x[k])
    end)
end

local function dot(x, matrix, j)
    return sum(#x, function(k)
        return x[k] * matrix[k][j]
    end)
end

local function affine(x, j, p)
    return dot(x[1], p.ltp, j) + p.bp[1][j]
end

local function recurrent(x, j, p)
    return x[1][j] + dot(x[2], p.ltp_hh, j) + p.bp[1][j]
end

local function distribution(row)
    return support.rows(1, #row, function(_, j)
        return softmax(row, j + 1)
    end)[1]
end

local function label(row)
    return { math.floor((row[1] + 2) / 4 * 5) }
end

-- expect(x, j, p) is column j of every output, for one frame's inputs x[port] and the parameters p.
-- `second` makes port 2 valid.
local CASES = {
    { "AffineLayer", { 4 }, { 3 }, params = { ltp = { 4, 3 }, bp = { 1, 3 } }, expect = affine },
    {
        "AffineLayer",
        { 1 },
        { 3 },
        { direct_update = true },
        params = { ltp = { 1, 3 }, bp = { 1, 3 } },
        expect = affine,
    },
    {
        "ProductLayer",
        { 3, 3 },
        { 3 },
        expect = function(x, j)
            return x[1][j] * x[2][j]
        end,
    },
    { "AffineRecurrentLayer", { 3, 3 }, { 3 }, params = { ltp_hh = { 3, 3 }, bp = { 1, 3 } }, expect = recurrent },
    {
        "AffineRecurrentLayer",
        { 3, 2 },
        { 3 },
        { clip = 100, direct_update = true },
        params = { ltp_hh = { 2, 3 }, bp = { 1, 3 } },
        expect = recurrent,
    },
    {
        "SigmoidLayer",
        { 5 },
        { 5 },
        expect = function(x, j)
            return 1 / (1 + math.exp(-x[1][j]))
        end,
    },
    {
        "TanhLayer",
        { 5 },
        { 5 },
        expect = function(x, j)
            return 1 - 2 / (1 + math.exp(2 * x[1][j]))
        end,
    },
    {
        "GLULayer",
        { 6 },
        { 3 },
        expect = function(x, j)
            return x[1][j] / (1 + math.exp(-x[1][j + 3]))
        end,
    },
    {
        "SiLULayer",
        { 5 },
        { 5 },
        expect = function(x, j)
            return x[1][j] / (1 + math.exp(-x[1][j]))
        end,
    },
    {
        "GELULayer",
        { 5 },
        { 5 },
        expect = function(x, j) -- Simpson's rule on the normal density
            local area, step = 0, x[1][j] / 2000
            for i = 0, 2000 do
                area = area + (i % 2000 == 0 and 1 or 2 + i % 2 * 2) * math.exp(-(i * step) ^ 2 / 2) * step / 3
            end
            return x[1][j] * (0.5 + area / math.sqrt(2 * math.pi))
        end,
    },
    {
        "ReLULayer",
        { 5 },
        { 5 },
        expect = function(x, j)
            return math.max(0, x[1][j])
        end,
    },
    {
        "SoftmaxLayer",
        { 5 },
        { 5 },
        expect = function(x, j)
            return softmax(x[1], j)
        end,
    },
    {
        "DropoutLayer",
        { 5 },
        { 5 },
        { rate = 0 },
        expect = function(x, j)
            return x[1][j]
        end,
    },
    { "DropoutLayer", { 5 }, { 5 }, { rate = 0.4, seed = 1 } },
    {
        "BiasLayer",
        { 5 },
        { 5 },
        params = { bias = { 1, 5 } },
        expect = function(x, j, p)
            return x[1][j] + p.bias[1][j]
        end,
    },
    {
        "WindowLayer",
        { 5 },
        { 5 },
        params = { window = { 1, 5 } },
        expect = function(x, j, p)
            return x[1][j] * p.window[1][j]
        end,
    },
    {
        "CombinerLayer",
        { 3 },
        { 3, 3, 3 },
        { lambda = { 0.7 } },
        expect = function(x, j)
            return 0.7 * x[1][j]
        end,
    },
    {
        "CombinerLayer",
        { 3, 3, 3 },
        { 3, 3 },
        { lambda = { 2, -1, 0.5 } },
        expect = function(x, j)
            return 2 * x[1][j] - x[2][j] + 0.5 * x[3][j]
        end,
    },
    {
        "CombinerLayer",
        { 3, 3 },
        { 3 },
        { lambda = { 1, 3 } },
        expect = function(x, j)
            return x[1][j] + 3 * x[2][j]
        end,
    },
    {
        "SoftmaxCELayer",
        { 5, 1 },
        { 1 },
        { compressed = true },
        second = label,
        expect = function(x)
            return math.log(softmax(x[1], x[2][1] + 1))
        end,
    },
    {
        "SoftmaxCELayer",
        { 5, 5 },
        { 1 },
        second = distribution,
        expect = function(x)
            return sum(5, function(k)
                return x[2][k] * math.log(softmax(x[1], k))
            end)
        end,
    },
    {
        "SoftmaxCELayer",
        { 5, 1, 1 },
        { 1 },
        { compressed = true },
        second = label,
        expect = function(x)
            return x[3][1] * math.log(softmax(x[1], x[2][1] + 1))
        end,
    },
    { "SoftmaxCELayer", { 5, 5, 1 }, {} },
    { "SoftmaxCELayer", { 5, 1 }, {}, { compressed = true } },
    { "SoftmaxCELayer", { 5, 5 }, {} },
    {
        "MSELayer",
        { 4, 4 },
        { 1 },
        expect = function(x)
            return sum(4, function(k)
                return (x[1][k] - x[2][k]) ^ 2 / 4
            end)
        end,
    },
    { "MSELayer", { 4, 4 }, {} },
}

local function random_rows(random, nrow, ncol)
    return support.rows(nrow, ncol, function()
        return random(-2, 2)
    end)
end

-- Returns the layer, and its parameters' values by field.
local function build(gconf, case)
    local conf, values, random = { dim_in = case[2], dim_out = case[3] }, {}, support.random(1)
    for key, value in pairs(case[4] or {}) do
        conf[key] = value
    end
    for _, field in ipairs(require("nerv.check").sorted_keys(case.params or {})) do
        values[field] = random_rows(random, unpack(case.params[field]))
        conf[field] = (field:match("^ltp") and nerv.LinearTransParam or nerv.BiasParam)(field, gconf)
        conf[field].trans = gconf.cumat_type.from_table(values[field])
    end
    local layer = nerv[case[1]]("subject", gconf, conf)
    layer:init(ROWS)
    return layer, values
end

local function describe_case(case)
    local options = table.concat(require("nerv.check").sorted_keys(case[4] or {}), ", ")
    return ("%s {%s} -> {%s} %s"):format(case[1], table.concat(case[2], ", "), table.concat(case[3], ", "), options)
end

-- These are in random_expressions_spec.lua.
local NODES = "Concat Constant Expression LogSoftmax MatMul OneHot Parameter RowReduce Slice Transpose ValueLoss"

describe("layers", function()
    it("all have a case here, but for those of sequences, which have specs of their own", function()
        local covered = { DAGLayer = true, LossLayer = true, PointwiseLayer = true, Layer = true }
        for name in NODES:gmatch("%S+") do
            covered[name .. "Layer"] = true
        end
        for _, case in ipairs(CASES) do
            covered[case[1]] = true
        end
        for name, cls in pairs(nerv) do
            local traits = type(cls) == "table" and rawget(cls, "__traits")
            assert.is_true(covered[name] or not traits or traits.sequence, name)
        end
    end)

    support.each_device(function(device)
        local Double = support.class(device, "double")

        local function make(...)
            return (build(helpers.gconf(device, { type = "double" }), { ... }))
        end

        for _, case in ipairs(CASES) do
            it(describe_case(case) .. " passes the gradient check", function()
                assert.is_true(nerv.gradcheck((build(helpers.gconf(device, { type = "double" }), case))) < 1e-6)
            end)

            for _, type in ipairs(case.expect and { "float", "double" } or {}) do
                it(describe_case(case) .. " gives the right values in " .. type, function()
                    local gconf, random = helpers.gconf(device, { type = type }), support.random(2)
                    local layer, params = build(gconf, case)
                    local rows, input, output = {}, {}, {}
                    for port, width in ipairs(case[2]) do
                        rows[port] = random_rows(random, ROWS, width)
                        for i = 1, port == 2 and case.second and ROWS or 0 do
                            rows[port][i] = case.second(rows[port][i])
                        end
                        input[port] = gconf.cumat_type.from_table(rows[port])
                    end
                    for port, width in ipairs(case[3]) do
                        output[port] = gconf.cumat_type(ROWS, width)
                        output[port]:fill(0 / 0)
                    end
                    layer:propagate(input, output)
                    local expected = support.rows(ROWS, case[3][1], function(i, j)
                        local frame = {}
                        for port in ipairs(rows) do
                            frame[port] = rows[port][i + 1]
                        end
                        return case.expect(frame, j + 1, params)
                    end)
                    for _, found in ipairs(output) do
                        support.assert_close(expected, found, 32 * support.epsilon[type])
                    end
                end)
            end
        end

        it("AffineRecurrentLayer clips only the error that it sends to port 2", function()
            local gconf = helpers.gconf(device, { type = "double" })
            local case = {
                "AffineRecurrentLayer",
                { 2, 2 },
                { 2 },
                { clip = 0.5 },
                params = { ltp_hh = { 2, 2 }, bp = { 1, 2 } },
            }
            local layer, errors = build(gconf, case), { Double(2, 2), Double(2, 2) }
            layer.ltp_hh.trans:copy_from(Double.from_table({ { 1, 0 }, { 0, -1 } }))
            layer:back_propagate({ Double.from_table({ { 3, 4 }, { 0.25, 0.125 } }) }, errors, {}, {})
            assert.same({ { 3, 4 }, { 0.25, 0.125 } }, errors[1]:to_table())
            assert.same({ { 0.5, -0.5 }, { 0.25, -0.125 } }, errors[2]:to_table())
        end)

        it("DropoutLayer drops its share, scales the rest, and does neither in evaluation", function()
            local layer, x, y =
                make("DropoutLayer", { 100 }, { 100 }, { rate = 0.2 }), Double(100, 100), Double(100, 100)
            x:fill(2)
            layer:propagate({ x }, { y })
            local counts = { [0] = 0, [2.5] = 0 }
            for _, row in ipairs(y:to_table()) do
                for _, value in ipairs(row) do
                    counts[value + 0] = counts[value + 0] + 1
                end
            end
            assert.near(2000, counts[0], 5 * 40) -- five deviations
            layer:propagate({ x }, { y }, { training = false })
            assert.equal(0, (x - y):norm())
            layer:back_propagate({ x * 3 }, { y }, { x }, { x }, { training = false })
            assert.equal(0, (x * 3 - y):norm())
        end)

        it("DropoutLayer passes the gradient of a kept zero", function()
            local layer, zeros, y = make("DropoutLayer", { 50 }, { 50 }, { rate = 0.5 }), Double(1, 50), Double(1, 50)
            local ones, dx = zeros + 1, Double(1, 50)
            layer:propagate({ zeros }, { y })
            layer:back_propagate({ ones }, { dx }, { zeros }, { y })
            layer:propagate({ ones }, { y }, { same_noise = true })
            assert.same(y:to_table(), dx:to_table())
        end)

        it("SoftmaxCELayer keeps totals that init resets and a script may set", function()
            local layer = make("SoftmaxCELayer", { 2, 1 }, {}, { compressed = true })
            local logits = Double.from_table({ { 0, math.log(3) }, { 0, math.log(3) }, { math.log(7), 0 } })
            local labels = Double.from_table({ { 1 }, { 0 }, { 0 } })
            layer:propagate({ logits:rows(0, 1), labels:rows(0, 1) }, {})
            layer:propagate({ logits, labels }, {})
            assert.near(-math.log(0.75 * 0.75 * 0.25 * 0.875), layer.total_ce, 1e-12)
            assert.same({ 3, 4 }, { layer.total_correct, layer.total_frames })
            layer.total_correct = 10
            layer:propagate({ logits, labels }, {})
            assert.same({ 12, 7 }, { layer.total_correct, layer.total_frames })
            layer:init(3)
            assert.same({ 0, 0, 0 }, { layer.total_ce, layer.total_correct, layer.total_frames })
        end)

        it("SoftmaxCELayer does not cap a loss, and takes labels as floats or integers", function()
            for _, type in ipairs({ "float", "int" }) do
                local layer = build(helpers.gconf(device), { "SoftmaxCELayer", { 2, 1 }, {}, { compressed = true } })
                local logits = support.class(device, "float").from_table({ 0, 500 })
                layer:propagate({ logits, support.class(device, type)(1, 1) }, {})
                assert.equal(500, layer.total_ce)
            end
        end)

        it("SoftmaxCELayer refuses a label outside its classes, or between two", function()
            for _, value in ipairs({ -1, 2, 0.5 }) do
                local layer = make("SoftmaxCELayer", { 2, 1 }, {}, { compressed = true })
                support.assert_error(function()
                    layer:propagate({ Double(2, 2), Double.from_table({ { 0 }, { value } }) }, {})
                    nerv.synchronize()
                end, ("the label of row 1 is %s; it needs to be a whole number from 0 to 1"):format(
                    value
                ))
            end
        end)

        it("MSELayer totals each frame's mean, and sends back 2 (x1 - x2) / dim", function()
            local layer, dx = make("MSELayer", { 2, 2 }, {}), Double(2, 2)
            local input = { Double.from_table({ { 1, 3 }, { 0, -4 } }), Double(2, 2) }
            layer:propagate(input, {})
            layer:back_propagate({}, { dx }, input, {})
            assert.same({ 13, 2 }, { layer.total_mse, layer.total_frames })
            assert.same({ { 1, 3 }, { 0, -4 } }, dx:to_table())
        end)

        it("leave their weights alone in back_propagate, and decay them with direct_update too", function()
            local gconf = helpers.gconf(device, { type = "double", lrate = 0.5, wcost = 0.1 })
            local layer, params = build(gconf, CASES[2])
            local x, dy = Double(ROWS, 1), Double(ROWS, 3) + 1
            layer:back_propagate({ dy }, { x:create() }, { x }, {})
            support.assert_close(params.ltp, layer.ltp.trans)
            support.assert_close(params.bp, layer.bp.trans)
            layer:update({ dy }, { x }, {})
            support.assert_close(Double.from_table(params.ltp) * 0.95, layer.ltp.trans, 1e-15)
        end)

        it("BiasLayer and WindowLayer list their rows, and do not train them", function()
            for name, field in pairs({ BiasLayer = "bias", WindowLayer = "window" }) do
                local gconf = helpers.gconf(device, { type = "double" })
                local layer, params = build(gconf, { name, { 2 }, { 2 }, params = { [field] = { 1, 2 } } })
                local ones = Double(ROWS, 2) + 1
                layer:update({ ones }, { ones }, { ones })
                support.assert_close(params[field], layer:get_params():get_param(field).trans)
            end
        end)
    end)

    it("shorten their buffers and batch_size for a short batch, but not what is shaped like a parameter", function()
        local M, layer = nerv.MMatrixFloat, nerv.Layer("own", {}, { dim_in = { 4 }, dim_out = { 3 } })
        layer.weight = nerv.LinearTransParam("weight", {})
        layer.weight.trans, layer.gradient, layer.terms, layer.batch_size = M(4, 3), M(4, 3), M(4, 2), 4
        layer:resize(1, 4)
        assert.same({ 4, 1, 1 }, { layer.gradient:nrow(), layer.terms:nrow(), layer.batch_size })
        layer:resize(4, 4)
        assert.same({ 4, 4, 4 }, { layer.gradient:nrow(), layer.terms:nrow(), layer.batch_size })
    end)

    it("say what is wrong with their configuration", function()
        local faults = {
            ["the number of inputs is 2; it needs to be 1"] = { "SigmoidLayer", { 2, 2 }, { 2 } },
            ["dim_out[1] is 3; it needs to be 2, like dim_in[1]"] = { "TanhLayer", { 2 }, { 3 } },
            ["dim_in[1] is 0; it needs to be a whole number from 1"] = { "ReLULayer", { 0 }, { 0 } },
            ["dim_out is missing; it needs to be a list of widths"] = { "SoftmaxLayer", { 2 } },
            ["rate is 1; it needs to be at least 0 and below 1"] = { "DropoutLayer", { 2 }, { 2 }, { rate = 1 } },
            ["ltp is missing; it needs to be a nerv.MatrixParam"] = { "AffineLayer", { 2 }, { 3 } },
            ['ltp ("ltp") is 3x2; it needs to be 2x3'] = { "AffineLayer", { 2 }, { 3 }, params = { ltp = { 3, 2 } } },
            ["the number of inputs is 2; it needs to be 3"] = {
                "CombinerLayer",
                { 2, 2 },
                { 2 },
                { lambda = { 1, 1, 1 } },
            },
            ["dim_in[2] is 1; it needs to be 5, like dim_in[1], unless"] = { "SoftmaxCELayer", { 5, 1 }, {} },
            ["dim_out[1] is 2; it needs to be 1"] = { "MSELayer", { 2, 2 }, { 2 } },
        }
        for message, case in pairs(faults) do
            support.assert_error(function()
                build(helpers.gconf("cpu"), case)
            end, 'layer "subject": ' .. message)
        end
    end)
end)

describe("nerv.gradcheck", function()
    support.each_device(function(device)
        local function gain()
            return nerv.get_type("spec.GainLayer")("gain", helpers.gconf(device), { dim_in = { 3 }, dim_out = { 3 } })
        end

        it("passes a float layer, and leaves it as it was", function()
            local layer = gain()
            local weights, values = layer.gain.trans, layer.gain.trans:to_table()
            assert.is_true(nerv.gradcheck(layer) < 1e-6)
            assert.equal(weights, layer.gain.trans)
            assert.same(values, weights:to_table())
            assert.equal("float", layer.gconf.cumat_type.element_type)
            assert.equal("float", layer.terms.element_type)
        end)

        it("catches a back_propagate that is off by a thousandth", function()
            local layer = gain()
            function layer:back_propagate(bp_err, next_bp_err)
                getmetatable(self).back_propagate(self, { bp_err[1] * 1.001 }, next_bp_err)
            end
            support.assert_error(function()
                nerv.gradcheck(layer)
            end, 'gradcheck of "gain": the gradient of input 1 at [', "finite differences give")
        end)

        it("catches a wrong update", function()
            local layer = gain()
            function layer:update(bp_err)
                self.gain:update(bp_err[1]:colsum())
            end
            support.assert_error(function()
                nerv.gradcheck(layer)
            end, 'the gradient of parameter "gain.gain"')
        end)

        it("checks a parameter that has an update of its own, and leaves it that", function()
            local layer = gain()
            layer.gain.update = error
            assert.is_true(nerv.gradcheck(layer) < 1e-6)
            assert.equal(error, layer.gain.update)
        end)

        it("warns of a parameter that gets no gradient", function()
            local layer, warning = gain(), stub(require("nerv.log"), "warning")
            finally(function()
                warning:revert()
            end)
            layer.update = function() end
            nerv.gradcheck(layer)
            layer.gain.frozen = true
            nerv.gradcheck(layer)
            assert.equal(1, #warning.calls)
            assert.equal("gain.gain", warning.calls[1].vals[3])
        end)

        it("allows for the weights of losses, and makes up tokens for an embedding", function()
            local nn = nerv.nn
            local network = nerv.network(helpers.gconf(device), { 1, 1, 3 }, function(tokens, labels, target)
                local x = nn.embedding(5, 3)(tokens)
                nn.softmax_ce({ weight = 0.3 })(x, labels)
                return nn.layer("nerv.MSELayer", { dim_out = { 1 }, weight = -2 })(x, target)
            end)
            assert.is_true(nerv.gradcheck(network) < 1e-6)
        end)

        it("passes a graph with a branch, shared weights, a user's layer and two losses", function()
            local nn = nerv.nn
            local network = nerv.network(helpers.gconf(device), { 3, 1, 3 }, function(x, labels, target)
                local shared = nn.affine(3)
                local hidden = nn.chain({ shared, nn.sigmoid(), nn.dropout(0.3), helpers.gain(), shared })(x)
                nn.softmax_ce()(nn.sum()(hidden, x), labels)
                nn.mse()(hidden, target)
                return nn.tanh()(hidden)
            end)
            assert.is_true(nerv.gradcheck(network) < 1e-6)
        end)
    end)
end)
