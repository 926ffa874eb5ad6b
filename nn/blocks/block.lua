---A block describes a layer; applied to the values that feed it, it infers its widths and makes its parameters.
local Layer = require("nerv.layer")
local Value = require("nerv.blocks.value")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local params = require("nerv.param")

---@class nerv.Builder
---@field gconf table
---@field prefix string of every id
---@field output_width? integer
---@field region? string the name of the nn.recompute that is being built
---@field layers nerv.LayerRepo
---@field values nerv.Value[]
---@field counts table<string, integer> layers so far, by stem
---@field weights table<nerv.Block, table> each block's parameters
---@field initializers fun()[] that have not run yet
---@field taps table<string, nerv.Value>
---@field losses nerv.LossLayer[]

---Called with values, a block adds its layer and returns its outputs. Using it twice shares its parameters.
---@class nerv.Block
---@field stem string of its layers' ids
---@field class_name string
---@field configure fun(self: nerv.Block, builder: nerv.Builder, id: string, conf: table, outputs: nerv.Value[])
---@field builder? nerv.Builder on the class: that of the network whose definition is running
---@overload fun(...: nerv.Value): nerv.Value, ...
local Block = class("nerv.network.Block")

---@param builder nerv.Builder
---@param port string
---@param width integer
---@param shape nerv.Rows
---@return nerv.Value
function Block.new_value(builder, port, width, shape)
    local value = Value.new({ builder = builder, port = port, width = width, shape = shape, readers = {} })
    table.insert(builder.values, value)
    return value
end

---@param builder nerv.Builder
---@param stem string
---@return string
function Block.new_id(builder, stem)
    builder.counts[stem] = (builder.counts[stem] or 0) + 1
    return builder.prefix .. stem .. builder.counts[stem]
end

---@param value any
---@param name string
---@return nerv.Value
function Block.check_value(value, name)
    check.that(Value.is(value), value, name, "a network's input or a block's output"):materialize()
    return value
end

---The rows of a layer's outputs, as nerv.plan.strides will find them.
---@param layer nerv.Layer
---@param inputs nerv.Value[]
---@return nerv.Rows
local function output_rows(layer, inputs)
    local leaders, sequential = {}, Layer.is_sequential(layer)
    for port, value in ipairs(inputs) do
        local apart = (layer.fixed_ports or {})[port] or sequential and (layer.utterance_ports or {})[port]
        leaders[#leaders + 1] = not apart and value or nil
    end
    if layer.output_height or not leaders[1] then
        return { height = layer.output_height }
    end
    local rows, stride = Value.common_rows(leaders), sequential and layer.stride or 1
    for _, value in ipairs(leaders) do
        if Value.fit(value.shape, leaders[1].shape) ~= "same" then
            check.fail("%s: its inputs are %s and %s; they need the same rows", layer.id, leaders[1], value)
        elseif value.shape.height and (sequential or (Layer.traits_of(layer) or { loss = true }).loss) then
            check.fail("%s: its input is %s; it needs a row per frame or utterance", layer.id, value)
        end
    end
    ---@cast rows nerv.Rows
    if stride == math.huge or layer.__traits and layer.__traits.graph then
        return { per = stride == math.huge and "utterance" or nil }
    end
    return stride == 1 and rows or { per = rows.per, stride = rows.stride and rows.stride * stride }
end

---Adds the block's layer.
---@param builder nerv.Builder
---@param ... nerv.Value
---@return nerv.Value ...
function Block:add_to(builder, ...)
    local id, inputs, dim_in, outputs = Block.new_id(builder, self.stem), { ... }, {}, {}
    for port = 1, select("#", ...) do
        dim_in[port] = Block.check_value(inputs[port], ("%s: input %d"):format(id, port)).width
        if inputs[port].builder ~= builder then
            check.fail("%s: its inputs are of two different graphs; a cell can use only what it is given", id)
        end
        table.insert(inputs[port].readers, ("%s[%d]"):format(id, port))
    end
    local conf = { dim_in = dim_in, dim_out = { dim_in[1] }, recompute = builder.region }
    self:configure(builder, id, conf, outputs)
    local layer = class.descendant(self.class_name, "nerv.Layer")(id, builder.gconf, conf)
    builder.layers:add(id, layer)
    builder.losses[#builder.losses + 1] = class.is_type(layer, "nerv.LossLayer") and layer or nil
    if inputs[1] then
        inputs[1].activation = inputs[1].activation or (Layer.traits_of(layer) or {}).activation
    end
    local rows = output_rows(layer, inputs)
    for port, width in ipairs((select(2, layer:get_dim()))) do
        outputs[port] = Block.new_value(builder, ("%s[%d]"):format(id, port), width, rows)
    end
    return unpack(outputs)
end

---@param ... nerv.Value
---@return nerv.Value ...
function Block:__call(...)
    return self:add_to(Block.check_value(..., self.stem .. ": input 1").builder, ...)
end

---Adds a layer that has no inputs to the network whose definition is running.
---@return nerv.Value
function Block:start()
    local format = "nn.%s is called outside a network; it needs to be inside a function that nerv.network is given"
    return (self:add_to(Block.builder or check.fail(format, self.stem)))
end

---@param stem string
---@param class_name string
---@param configure fun(self: nerv.Block, builder: nerv.Builder, id: string, conf: table, outputs: nerv.Value[])
---@return nerv.Block
function Block.new(stem, class_name, configure)
    return setmetatable({ stem = stem, class_name = class_name, configure = configure }, Block --[[@as table]])
end

---Puts a parameter in `conf[field]`: a new one of zeros, or the one from the block's first use.
---@param builder nerv.Builder
---@param conf table
---@param field string
---@param spec {id: string, nrow: integer, ncol: integer, decays?: boolean, initialize?: fun(weights: nerv.Matrix)}
function Block:add_param(builder, conf, field, spec)
    local own = builder.weights[self] or {}
    if not own[field] then
        local param = (spec.decays and params.LinearTrans or params.Bias)(spec.id, builder.gconf)
        param.trans = (builder.gconf.cumat_type or matrix.class("compute", "float"))(spec.nrow, spec.ncol)
        table.insert(builder.initializers, function()
            return spec.initialize and spec.initialize(param.trans)
        end)
        own[field] = param
    end
    builder.weights[self], conf[field] = own, own[field]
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

---Adds `ltp` and `bp`, for a product that gives `outputs[1]`.
---@param builder nerv.Builder
---@param id string
---@param conf table with its `dim_out`
---@param outputs nerv.Value[]
---@param inputs integer
---@param deviation? number of the initial weights; by default it suits the activation that follows
function Block:add_affine_params(builder, id, conf, outputs, inputs, deviation)
    local size = conf.dim_out[1]
    local function initialize(weights)
        weights:fill_normal(0, deviation or (DEVIATIONS[outputs[1].activation] or DEVIATIONS.other)(inputs, size))
    end
    local weight = { id = id .. ".weight", nrow = inputs, ncol = size, decays = true, initialize = initialize }
    self:add_param(builder, conf, "ltp", weight)
    self:add_param(builder, conf, "bp", { id = id .. ".bias", nrow = 1, ncol = size })
end

---The makers of blocks, as `nerv.nn`; the other files of this folder add to it.
local nn = {}
Block.makers = nn

---Any layer class, with any options. Its one output is as wide as its first input unless `dim_out` is given.
---@param class_name string
---@param options? table
---@return nerv.Block
function nn.layer(class_name, options)
    class.descendant(class_name, "nerv.Layer")
    local stem = class_name:match("[^.]*$"):gsub("Layer$", ""):lower()
    return Block.new(stem, class_name, function(_, _, _, conf)
        for key, value in pairs(options or {}) do
            conf[key] = value
        end
    end)
end

---A list of blocks, functions of values, or such lists, as one function that applies them in turn.
---@param parts any
---@return fun(...: nerv.Value): nerv.Value, ...
function nn.chain(parts)
    for name, maker in pairs(nn) do
        if parts == maker and name ~= "concat" and name ~= "where" then -- those two take values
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

---Passes a value on, and lets a config's `losses` read it under this name.
---@param name string
---@return fun(x: nerv.Value): nerv.Value
function nn.tap(name)
    check.that(type(name) == "string", name, "tap: the name", "a string")
    return function(x)
        check.that(Value.is(x), x, "tap: its input", "a network's input or a block's output")
        if x.builder.taps[name] then
            check.fail('there are two taps called "%s"; each needs its own name', name)
        end
        x.builder.taps[name] = x
        return x
    end
end

---@return integer width that a last nn.affine() would take
function nn.output_width()
    return Block.builder and Block.builder.output_width
        or check.fail("nn.output_width needs to be called inside a network whose labels or tokens are known")
end

---As nn.chain, but a training step does not keep the values inside for its backward pass: it computes them again.
---@param parts any
---@return fun(...: nerv.Value): nerv.Value, ...
function nn.recompute(parts)
    local apply = nn.chain(parts)
    local function checked(name, ...)
        for port = 1, select("#", ...) do
            Block.check_value(select(port, ...), ("recompute: %s %d"):format(name, port))
        end
        return ...
    end
    return function(x, ...)
        local builder = checked("input", x, ...).builder
        local outer = builder.region
        builder.region = outer or Block.new_id(builder, "recompute")
        local outputs = { checked("output", apply(x, ...)) }
        builder.region = outer
        return unpack(outputs)
    end
end

return Block
