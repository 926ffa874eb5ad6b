-- What needs no runtime.
local cases = require("tests.onnx.cases")
local chain = require("nerv.model.chain")
local core = require("nerv.core")
local fs = require("nerv.fs")
local helpers = require("tests.onnx.helpers")
local limits = require("nerv.limits")
local support = require("tests.support")

local nn = nerv.nn

-- Bases, graphs, and layers whose outputs are constants.
local NEEDLESS = "Layer PointwiseLayer NormLayer GatedLayer DAGLayer ParameterLayer ConstantLayer TransposeLayer"

-- For a process of its own, since specs define layers too.
local LIST_LAYERS = [[
local class = require("nerv.class")
for _, cls in pairs(class.namespace) do
    if class.derives(cls, "nerv.Layer") and not class.derives(cls, "nerv.LossLayer") then
        print(cls.__typename)
    end
end]]

describe("the ONNX export", function()
    local path
    before_each(function()
        path = support.temp_dir() .. "/m.onnx"
    end)

    local function assert_refused(model, options, ...)
        support.assert_error(function()
            model:save(path, options)
        end, ...)
        assert.is_false(fs.exists(path))
    end

    it("has a case for every built-in layer and element-wise op, and writes it alike each time", function()
        local seen = {}
        for _, case in pairs(cases) do
            local model = helpers.model(case)
            for _, layer in ipairs(chain.layers(model.network)) do
                seen[layer.__typename] = true
                for _, term in ipairs(layer.formula and layer.formula.terms or {}) do
                    seen[term.op] = true
                end
            end
            model:save(path)
            model:save(path .. ".safetensors")
            nerv.Model.load(path .. ".safetensors"):save(path .. ".again.onnx")
            assert.is_true(fs.read(path) == fs.read(path .. ".again.onnx"))
        end
        for name in NEEDLESS:gmatch("%S+") do
            seen["nerv." .. name] = true
        end
        local built_in = support.script(LIST_LAYERS).stdout
        assert.matches("nerv.LSTMLayer", built_in, 1, true)
        for name in built_in:gmatch("%S+") do
            assert.is_true(seen[name], name .. " has no case")
        end
        for op, signature in pairs(core.map_ops) do
            assert.is_true(not signature[1] or seen[op] or op == "identity", op .. " has no case")
        end
    end)

    it("refuses a layer that computes something else than a built-in one, by name", function()
        local Plain = nerv.class("spec.PlainTanh", "nerv.TanhLayer")
        helpers.model({ { nn.layer("spec.PlainTanh") } }):save(path)
        os.remove(path)
        function Plain.propagate() end
        local model = helpers.model({ { nn.layer("spec.PlainTanh") } })
        assert_refused(model, nil, 'layer "plaintanh1": it is a spec.PlainTanh', "export_onnx")
        for message, export in pairs({
            ["the result of export_onnx is missing"] = function() end,
            ['output 1 is "x"; it needs to be a value'] = function()
                return { "x" }
            end,
            ["LeakyRelu: the attribute alpha is 0.5"] = function(_, op, inputs)
                return { op.LeakyRelu({ inputs[1], alpha = 0.5 }) }
            end,
            ["Add: an operand is true"] = function(_, op, inputs)
                return { op.Add({ inputs[1], true }) }
            end,
            ["Mul: an operand's element is 0.5; it needs to be a whole number"] = function(_, op, inputs)
                return { op.Mul({ inputs[1], { 0.5 } }) }
            end,
            ["Mul: the product of an operand's shape is 5; it needs to be 6"] = function(_, op, inputs)
                return { op.Mul({ inputs[1], { nerv.MMatrixFloat(1, 6), shape = { 5 } } }) }
            end,
            ["Clip: operand 2 is missing"] = function(_, op, inputs)
                return { op.Clip({ inputs[1], nil, 1 }) }
            end,
        }) do
            Plain.export_onnx = export
            assert_refused(model, nil, 'layer "plaintanh1"', message)
        end
    end)

    it("refuses an affine layer whose product a script has replaced", function()
        local model = helpers.model({ { nn.affine(2) } })
        require("nerv.model.chain").layers(model.network)[1].forward = function() end
        assert_refused(model, nil, 'layer "affine1"', "export_onnx")
    end)

    it("does not take a script's class for ours of that name", function()
        local script = [[
            local Tanh = nerv.class("nerv.TanhLayer", "nerv.PointwiseLayer")
            function Tanh:propagate() end
            nerv.Model({ network = nerv.network({}, 1, { nerv.nn.tanh() }) }):save(%q)]]
        assert.matches("needs a method export_onnx", support.script(script:format(path)).stderr)
    end)

    it("refuses options that do not suit the model", function()
        local model = helpers.model(cases.blstm)
        assert_refused(model, { stream = true }, 'cannot stream: layer "lstm1" looks ahead')
        assert_refused(model, { stream = true, batch = true }, "batch is true")
        assert_refused(model, { output = "log" }, "does not end in a softmax")
        assert_refused(model, { opset = 18 }, "17 or 23")
        assert_refused(model, { strem = true }, 'did you mean "stream"')
        assert_refused(helpers.model(cases["a sequence layer of one's own"]), { stream = true }, "to be streamed")
    end)

    it("refuses a file that would be too large", function()
        local model, limit = helpers.model(cases.dnn), limits.ONNX_BYTES
        finally(function()
            limits.ONNX_BYTES = limit
        end)
        model:save(path)
        limits.ONNX_BYTES = #fs.read(path) - 1
        os.remove(path)
        assert_refused(model, nil, ("would have %d bytes"):format(limits.ONNX_BYTES + 1))
    end)

    it("is what nerv convert does, also with a run directory", function()
        local model, run = helpers.model(cases.lstm), support.temp_dir()
        assert.matches("without final.safetensors", support.nerv("convert", run, path).stderr, 1, true)
        model:save(run .. "/final.safetensors")
        model:save(run .. "/m.onnx", { stream = true, output = "log", opset = 23 })
        assert.equal(0, support.nerv("convert", "--stream", "--output=log", "--opset=23", run .. "/", path).status)
        assert.is_true(fs.read(path) == fs.read(run .. "/m.onnx"))
    end)
end)
