---The short way to define a network. A block describes a layer; applied to the values that feed it, it infers its
---widths and makes its parameters. The result is an ordinary nerv.DAGLayer.
local DAG = require("nerv.layers.dag")
local Layer = require("nerv.layer")
local LayerRepo = require("nerv.layer_repo")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local params = require("nerv.param")

---An output port of the graph being built.
---@class nerv.Value
---@field builder nerv.Builder
---@field port string such as "affine1[1]"
---@field width integer
---@field readers string[] the ports that it feeds
---@field activation? string that follows it

---@class nerv.Builder
---@field gconf table
---@field prefix string of every id
---@field output_width? integer
---@field layers nerv.LayerRepo
---@field values nerv.Value[]
---@field counts table<string, integer> layers so far, by stem
---@field weights table<nerv.Block, table> each affine block's parameters
---@field initializers fun()[]

---Called with values, a block adds its layer and returns its outputs. Using it twice shares its parameters.
---@class nerv.Block
---@field stem string of its layers' ids
---@field class_name string
---@field configure fun(self: nerv.Block, builder: nerv.Builder, id: string, conf: table, outputs: nerv.Value[])
---@overload fun(...: nerv.Value): nerv.Value, ...
local Block = class("nerv.network.Block")

---@param builder nerv.Builder
---@param port string
---@param width integer
---@return nerv.Value
local function new_value(builder, port, width)
    local value = { builder = builder, port = port, width = width, readers = {} }
    table.insert(builder.values, value)
    return value
end

---@param builder nerv.Builder
---@param stem string
---@return string
local function new_id(builder, stem)
    builder.counts[stem] = (builder.counts[stem] or 0) + 1
    return builder.prefix .. stem .. builder.counts[stem]
end

---@param value any
---@param name string
---@return nerv.Value
local function check_value(value, name)
    return check.that(type(value) == "table" and value.readers, value, name, "a network's input or a block's output")
end

---@param ... nerv.Value
---@return nerv.Value ...
function Block:__call(...)
    local builder, inputs, dim_in, outputs = check_value(..., self.stem .. ": input 1").builder, { ... }, {}, {}
    local id = new_id(builder, self.stem)
    for port = 1, select("#", ...) do
        dim_in[port] = check_value(inputs[port], ("%s: input %d"):format(id, port)).width
        table.insert(inputs[port].readers, ("%s[%d]"):format(id, port))
    end
    local conf = { dim_in = dim_in, dim_out = { dim_in[1] } }
    self:configure(builder, id, conf, outputs)
    local layer = class.descendant(self.class_name, "nerv.Layer")(id, builder.gconf, conf)
    builder.layers:add(id, layer)
    inputs[1].activation = inputs[1].activation or (Layer.traits_of(layer) or {}).activation
    for port, width in ipairs((select(2, layer:get_dim()))) do
        outputs[port] = new_value(builder, ("%s[%d]"):format(id, port), width)
    end
    return unpack(outputs)
end

---@param stem string
---@param class_name string
---@param configure fun(self: nerv.Block, builder: nerv.Builder, id: string, conf: table, outputs: nerv.Value[])
---@return nerv.Block
local function block(stem, class_name, configure)
    return setmetatable({ stem = stem, class_name = class_name, configure = configure }, Block --[[@as table]])
end

---The blocks, as `nerv.nn`.
local nn = {}

---Any layer class, with any options. Its one output is as wide as its first input unless `dim_out` is given.
---@param class_name string
---@param options? table
---@return nerv.Block
function nn.layer(class_name, options)
    class.descendant(class_name, "nerv.Layer")
    local stem = class_name:match("[^.]*$"):gsub("Layer$", ""):lower()
    return block(stem, class_name, function(_, _, _, conf)
        for key, value in pairs(options or {}) do
            conf[key] = value
        end
    end)
end

---The deviation of initial weights that keeps the signal's size through each activation.
local DEVIATIONS = {
    relu = function(inputs)
        return math.sqrt(2 / inputs)
    end,
    sigmoid = function(inputs, outputs)
        return 4 * math.sqrt(2 / (inputs + outputs))
    end,
    other = function(inputs, outputs)
        return math.sqrt(2 / (inputs + outputs))
    end,
}

---@param width? integer by default the network's output width, which `nerv train` takes from the labels
---@param options? {deviation?: number} of the initial weights; by default it suits the activation that follows
---@return nerv.Block
function nn.affine(width, options)
    check.integer(width or 1, "affine: the width", 1)
    check.known_keys(options or {}, { deviation = true }, "affine")
    return block("affine", "nerv.AffineLayer", function(self, builder, id, conf, outputs)
        local inputs, size = conf.dim_in[1], width or builder.output_width
        check.that(size, size, id .. ": the width", "given, since the network has no output width to take")
        if not builder.weights[self] then
            local real = builder.gconf.cumat_type or matrix.class("compute", "float")
            local ltp, bp =
                params.LinearTrans(id .. ".weight", builder.gconf), params.Bias(id .. ".bias", builder.gconf)
            ltp.trans, bp.trans = real(inputs, size), real(1, size)
            builder.weights[self] = { ltp = ltp, bp = bp }
            table.insert(builder.initializers, function()
                local suited = DEVIATIONS[outputs[1].activation] or DEVIATIONS.other
                ltp.trans:fill_normal(0, options and options.deviation or suited(inputs, size))
            end)
        end
        conf.dim_out, conf.ltp, conf.bp = { size }, builder.weights[self].ltp, builder.weights[self].bp
    end)
end

for name, class_name in pairs({ sigmoid = "Sigmoid", tanh = "Tanh", relu = "ReLU", softmax = "Softmax" }) do
    ---@return nerv.Block
    nn[name] = function()
        return nn.layer("nerv." .. class_name .. "Layer")
    end
end

---@param rate number
---@return nerv.Block
function nn.dropout(rate)
    return nn.layer("nerv.DropoutLayer", { rate = rate })
end

---The sum of its inputs.
---@param weights? number[]
---@return nerv.Block
function nn.sum(weights)
    return block("sum", "nerv.CombinerLayer", function(_, _, _, conf)
        conf.lambda = weights or {}
        for port = 1, weights and 0 or #conf.dim_in do
            conf.lambda[port] = 1
        end
    end)
end

---Takes logits and a column of labels, or distributions as wide as the logits, and perhaps a column of frame weights.
---It has no output.
---@return nerv.Block
function nn.softmax_ce()
    return block("ce", "nerv.SoftmaxCELayer", function(_, _, _, conf)
        conf.compressed, conf.dim_out = conf.dim_in[2] == 1, {}
    end)
end

---Takes a prediction and a target. It has no output.
---@return nerv.Block
function nn.mse()
    return nn.layer("nerv.MSELayer", { dim_out = {} })
end

---A list of blocks, functions of values, or such lists, as one function that applies them in turn.
---@param parts any
---@return fun(...: nerv.Value): nerv.Value, ...
function nn.chain(parts)
    for name, maker in pairs(nn) do
        if parts == maker then
            check.fail("nerv.nn.%s is not called; it needs to be nerv.nn.%s(), with any arguments", name, name)
        end
    end
    if type(parts) == "function" or getmetatable(parts) == Block then
        return parts
    end
    local is_list = type(parts) == "table" and not getmetatable(parts) and #check.sorted_keys(parts) == #parts
    check.that(
        is_list,
        parts,
        "a part of the network",
        "a block such as nerv.nn.affine(512), a function, or a list of them"
    )
    return function(...)
        local values = { ... }
        for _, part in ipairs(parts) do
            values = { nn.chain(part)(unpack(values)) }
        end
        return unpack(values)
    end
end

---The connections of all values, with a fork for each that is read more than once.
---@param builder nerv.Builder
---@return table<string, string>
local function connect(builder)
    local connections = {}
    for _, value in ipairs(builder.values) do
        connections[value.port] = value.readers[1]
        if #value.readers > 1 then
            local id, conf = new_id(builder, "fork"), { dim_in = { value.width }, dim_out = {}, lambda = { 1 } }
            connections[value.port] = id .. "[1]"
            for port, reader in ipairs(value.readers) do
                conf.dim_out[port], connections[("%s[%d]"):format(id, port)] = value.width, reader
            end
            builder.layers:add(id, class.get("nerv.CombinerLayer")(id, builder.gconf, conf))
        end
    end
    return connections
end

---@param gconf table
---@param dim_in integer|integer[] the width of each input
---@param definition any a list of blocks, or a function from the inputs to the outputs
---@param options? {id?: string, output_width?: integer} an id also prefixes those of the layers and parameters
---@return nerv.DAGLayer
local function network(gconf, dim_in, definition, options)
    options = options or {}
    check.that(type(gconf) == "table", gconf, "network: gconf", "a table")
    check.known_keys(options, { id = true, output_width = true }, "network")
    ---@type nerv.Builder
    local builder = {
        gconf = gconf,
        prefix = options.id and options.id .. "." or "",
        output_width = options.output_width,
        layers = LayerRepo(),
        values = {},
        counts = {},
        weights = {},
        initializers = {},
    }
    local conf, inputs = { dim_in = type(dim_in) == "table" and dim_in or { dim_in }, dim_out = {} }, {}
    for port, width in ipairs(conf.dim_in) do
        inputs[port] = new_value(builder, ("<input>[%d]"):format(port), check.integer(width, "an input's width", 1))
    end
    for port, value in ipairs({ nn.chain(definition)(unpack(inputs)) }) do
        conf.dim_out[port] = check_value(value, "network: output " .. port).width
        table.insert(value.readers, ("<output>[%d]"):format(port))
    end
    for _, initialize in ipairs(builder.initializers) do
        initialize()
    end
    conf.sub_layers, conf.connections = builder.layers, connect(builder)
    return DAG(options.id or "network", gconf, conf)
end

---A graph that takes `body`'s input and a column of labels, and ends in softmax and cross-entropy.
---@param body nerv.Layer
---@param options? {soft?: boolean, weighted?: boolean} distributions in place of labels; a third input of weights
---@return nerv.DAGLayer
local function with_loss(body, options)
    options = options or {}
    check.known_keys(options, { soft = true, weighted = true }, "with_loss")
    local gconf, layers, dim_in, dim_out = body.gconf, LayerRepo(), body:get_dim()
    local targets, weights = options.soft and dim_out[1] or 1, options.weighted and 1 or nil
    local loss = { dim_in = { dim_out[1], targets, weights }, dim_out = {}, compressed = not options.soft }
    layers:add("body", body)
    layers:add("loss", class.get("nerv.SoftmaxCELayer")("loss", gconf, loss))
    local connections = { ["<input>[1]"] = "body[1]", ["body[1]"] = "loss[1]", ["<input>[2]"] = "loss[2]" }
    connections["<input>[3]"] = weights and "loss[3]"
    return DAG(
        "training",
        gconf,
        { dim_in = { dim_in[1], targets, weights }, dim_out = {}, sub_layers = layers, connections = connections }
    )
end

return { nn = nn, build = network, with_loss = with_loss }
