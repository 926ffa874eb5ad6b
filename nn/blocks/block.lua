---A block describes a layer; applied to the values that feed it, it infers its widths and makes its parameters.
local Layer = require("nerv.layer")
local Value = require("nerv.blocks.value")
local check = require("nerv.check")
local class = require("nerv.class")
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
---@field open_lists table<table, true> those of blocks that are being applied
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

---@param builder nerv.Builder
---@param width? integer
---@param name string
---@return integer
function Block.width_or_output(builder, width, name)
    width = width or builder.output_width
    return check.that(width, width, name, "given, since the network has no output width to take") --[[@as integer]]
end

---@param value any
---@param name string
---@return nerv.Value
function Block.check_value(value, name)
    check.that(Value.is(value), value, name, "a network's input or a block's output"):materialize()
    return value
end

---A block's options, which may be left out.
---@param options any
---@param name string the block's
---@param ... string the keys that they may have
---@return table
function Block.options(options, name, ...)
    options = options == nil and {} or options
    check.that(type(options) == "table", options, name .. ": the table of options", "a table")
    local known = {}
    for _, key in ipairs({ ... }) do
        known[key] = true
    end
    check.known_keys(options, known, name)
    if options.deviation ~= nil then
        check.within(options.deviation, name .. ": deviation", 0, 1e30)
    end
    return options
end

---Refuses an argument to a block that has none, where other libraries take an axis, a slope or the input.
---@param name string
---@param argument any
function Block.check_bare(name, argument)
    local needed = Value.is(argument) and ("given to the block, as in nn.%s()(x)"):format(name) or "left out"
    check.that(argument == nil, argument, name .. ": the argument", needed)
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
    for port, width in ipairs((select(2, Layer.ports_of(layer)))) do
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
        param.trans = builder.gconf.cumat_type(spec.nrow, spec.ncol)
        table.insert(builder.initializers, function()
            return spec.initialize and spec.initialize(param.trans)
        end)
        own[field] = param
    end
    builder.weights[self], conf[field] = own, own[field]
end

---@param deviation number
---@return fun(weights: nerv.Matrix) initialize
function Block.normal(deviation)
    return function(weights)
        weights:fill_normal(0, deviation)
    end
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
---@class nerv.nn
local nn = {}
Block.makers = nn

---Any layer class, with any options. Its one output is as wide as its first input unless `dim_out` is given.
---@param class_name string
---@param options? table
---@return nerv.Block
function nn.layer(class_name, options)
    class.descendant(class_name, "nerv.Layer")
    check.that(options == nil or type(options) == "table", options, class_name .. ": the table of options", "a table")
    local stem = class_name:match("[^.]*$"):gsub("Layer$", ""):lower()
    return Block.new(stem, class_name, function(_, _, _, conf)
        for key, value in pairs(options or {}) do
            conf[key] = value
        end
    end)
end

---@return integer width that a last nn.affine() would take
function nn.output_width()
    return Block.builder and Block.builder.output_width
        or check.fail("nn.output_width needs to be called inside a network whose labels or tokens are known")
end

return Block
