-- Mistaken calls on networks, layers and parameters, each of which gets a message and not an error of Lua's own.
local support = require("tests.support")

local nn, M = nerv.nn, nerv.MMatrixFloat

local function network(definition, widths)
    return nerv.network({ lrate = 0.1, cumat_type = M }, widths or 4, definition)
end

-- Runs a network forward and back on two rows, with no gradient at its output.
local function without_gradient(definition)
    local net = network(definition)
    local input, output = { M(2, 4) }, { M(2, net.dim_out[1]) }
    net:propagate(input, output)
    net:back_propagate({}, { M(2, 4) }, input, output)
end

local function train(change)
    local net = network(nn.affine(2))
    change(net:get_layer("affine1").ltp)
    nerv.Step(net, "train", 2):run(2)
end

local function tanh()
    return nerv.TanhLayer("t", {}, { dim_in = { 2 }, dim_out = { 2 } })
end

local function blank()
    return nerv.BiasParam("b", {})
end

local function value_of_another_network()
    local kept
    network(function(x)
        kept = x
        return x
    end)
    return kept
end

local function save_with(options)
    local path = support.temp_dir() .. "/model.safetensors"
    nerv.Model({ network = network(nn.layer("nerv.TanhLayer", options)) }):save(path)
end

-- Trains a layer of a user's, with these methods.
local function train_own(methods)
    local Own = nerv.class("spec.MistakenLayer", "nerv.Layer")
    for name, method in pairs(methods) do
        Own[name] = method
    end
    nerv.Step(network({ nn.affine(2), nn.layer("spec.MistakenLayer") }), "train", 1):run(1)
end

local function nothing() end

-- stylua: ignore
local MISTAKES = {
    ["a definition"] = {
        ["network: id is a table"] = function() nerv.network({}, 4, {}, { id = {} }) end,
        ['output_width is "3"'] = function() nerv.network({}, 4, {}, { output_width = "3" }) end,
        ['cumat_type is "float"'] = function() nerv.network({ cumat_type = "float" }, 4, nn.affine(3)) end,
        ["cumat_type is nerv.MMatrixInt"] = function()
            nerv.Step(nerv.network({ cumat_type = nerv.MMatrixInt }, 4, {}), "train", 1)
        end,
        ["output 1 is a value of another graph"] = function() network(value_of_another_network) end,
        ["the body has 1 inputs and 0 outputs"] = function() nerv.with_loss(network(nn.loss())) end,
        ["with_loss: ctc, the most labels in an utterance, is true"] = function()
            nerv.with_loss(network({}), { ctc = true })
        end,
        ["nerv.TanhLayer: the table of options is 5"] = function() nn.layer("nerv.TanhLayer", 5) end,
        ["affine: deviation is inf"] = function() nn.affine(3, { deviation = math.huge }) end,
        ["softmax: the argument is 0; it needs to be left out"] = function() nn.softmax(0) end,
        ["as in nn.relu()(x)"] = function() network(function(x) return nn.relu(x) end) end,
        ["relu: the argument is 0.1"] = function() network(function(x) return x:relu(0.1) end) end,
        ["cols: its operand is 1"] = function() network(function(x) return x.cols(1, 2) end) end,
        ["per_frame: its operand is missing"] = function() network(function(x) return x.per_frame() end) end,
        ["loss: the number of values is 2"] = function() network(function(x) nn.loss()(x, x) end) end,
        ["lambda[1] is nan"] = function() network(nn.sum({ 0 / 0 })) end,
        ["a layer's id is missing"] = function() nerv.LayerRepo():add(nil, tanh()) end,
        ["the option tanh1.list.1 contains itself"] = function()
            local list = {}
            list[1] = list
            save_with({ list = list })
        end,
    },
    ["NERV's calls"] = {
        ['layer "t": input is a nerv.MMatrixFloat; it needs to be a list'] = function()
            tanh():propagate(M(2, 2), M(2, 2))
        end,
        ['layer "t": input[1] is missing'] = function() tanh():propagate() end,
        ['layer "t": output[1] is missing'] = function() tanh():back_propagate({ M(2, 2) }, { M(2, 2) }, {}, {}) end,
        ['layer "affine1": bp_err is a nerv.MMatrixFloat'] = function()
            network(nn.affine(2)):get_layer("affine1"):update(M(2, 2), M(2, 4))
        end,
        ['layer "network": output[1] is missing'] = function() network(nn.tanh()):propagate({ M(2, 4) }) end,
        ['layer "network": bp_err[1] is missing'] = function() without_gradient(nn.lstm(3)) end,
        ["bp_err[1] is missing; it needs to be a matrix"] = function()
            without_gradient(function(x) return nn.concat(x, x) end)
        end,
        ['init: the batch size is "8"'] = function() network({}):init("8") end,
        ["lengths[2] is missing"] = function() nerv.Step(network(nn.tdnn(2)), "train", 8):run({ 2, nil, 2 }) end,
        ['total_ce is "0"'] = function() nerv.with_loss(network({})):get_layer("loss").total_ce = "0" end,
        ["readers[1] is 5"] = function() nerv.SGDBuffer({}, { buffer_size = 3, readers = { 5 } }) end,
    },
    ["a layer of one's own"] = {
        ['layer "mistaken1": dim_in is missing'] = function() train_own({ __init = nothing }) end,
        ["the result of get_params is missing"] = function() train_own({ get_params = nothing }) end,
        ["propagate has put another matrix in output[1]"] = function()
            train_own({ propagate = function(_, input, output) output[1] = input[1] * 2 end })
        end,
        ["back_propagate has put another matrix in next_bp_err[1]"] = function()
            train_own({ propagate = nothing, back_propagate = function(_, dy, dx) dx[1] = dy[1] end })
        end,
    },
    ["parameters"] = {
        ['"affine1.weight": gconf is missing'] = function() train(function(param) param.gconf = nil end) end,
        ['"b": trans is missing'] = function() blank():update(M(1, 1)) end,
        ['parameter "b": trans is missing'] = function() network(function(x) return x * nn.parameter(blank()) end) end,
        ['parameter "b" is a nerv.MMatrixFloat'] = function() nerv.ParamRepo():add("b", M(1, 1)) end,
        ["or a set of ids"] = function() nerv.ParamRepo():import({}, { "w" }, {}) end,
        ["or a list of ids"] = function() nerv.ParamRepo():export(support.temp_dir() .. "/p.nerv", { w = true }) end,
    },
    ["nerv.gradcheck"] = {
        ["rows is 0"] = function() nerv.gradcheck(tanh(), { rows = 0 }) end,
        ["input is a nerv.MMatrixFloat"] = function() nerv.gradcheck(tanh(), { input = M(3, 2) }) end,
        ["input[1] is 5"] = function() nerv.gradcheck(tanh(), { input = { 5 } }) end,
        ['tolerance is "a"'] = function() nerv.gradcheck(tanh(), { tolerance = "a" }) end,
        ["constant is 1"] = function() nerv.gradcheck(tanh(), { constant = 1 }) end,
    },
    ["nerv.parallel"] = {
        ['max: the value is "x"'] = function() nerv.parallel.max("x") end,
        ["sum: the value is a table"] = function() nerv.parallel.sum({ "a" }) end,
        ["alone: the argument is 5"] = function() nerv.parallel.alone(5) end,
    },
}

for subject, mistakes in pairs(MISTAKES) do
    it("a mistake with " .. subject .. " is named", function()
        for message, attempt in pairs(mistakes) do
            support.assert_error(attempt, message)
        end
    end)
end
