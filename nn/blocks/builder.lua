---Runs definitions, and makes graphs of the layers that they have added. A builder may go on after a graph has been
---made; the next one then shares that graph's layers.
local Block = require("nerv.blocks.block")
local DAG = require("nerv.layers.dag")
local LayerRepo = require("nerv.layer_repo")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local precision = require("nerv.precision")
require("nerv.blocks.compose")

local builders = {}

---A value for an input of the graph, which gets its port when that is made.
---@param builder nerv.Builder
---@param width any
---@param rows nerv.Rows
---@return nerv.Value
function builders.input(builder, width, rows)
    return Block.new_value(builder, "<input>", check.integer(width, "an input's width", 1), rows)
end

---Runs a definition, during which parameters and constants go to this builder.
---@param builder nerv.Builder
---@param definition function
---@param ... any
---@return any[] results
function builders.define(builder, definition, ...)
    local outer = Block.builder
    Block.builder = builder
    local results = { pcall(definition, ...) }
    Block.builder = outer
    return table.remove(results, 1) and results or error(results[1], 0)
end

---The connections of all values, with a fork for each that is read more than once.
---@param builder nerv.Builder
---@return table<string, string>
local function connect(builder)
    local connections = {}
    for _, value in ipairs(builder.values) do
        connections[value.port] = value.readers[1]
        if #value.readers > 1 then
            local id, conf = Block.new_id(builder, "fork"), { dim_in = { value.width }, dim_out = {}, lambda = { 1 } }
            connections[value.port] = id .. "[1]"
            for port, reader in ipairs(value.readers) do
                conf.dim_out[port], connections[("%s[%d]"):format(id, port)] = value.width, reader
            end
            builder.layers:add(id, class.get("nerv.CombinerLayer")(id, builder.gconf, conf))
        end
    end
    return connections
end

---The graph of all layers so far. Their new parameters get their first values.
---@param builder nerv.Builder
---@param id string
---@param inputs nerv.Value[]
---@param outputs any[]
---@return nerv.DAGLayer
function builders.graph(builder, id, inputs, outputs)
    local conf = { dim_in = {}, dim_out = {}, sub_layers = builder.layers }
    for port, value in ipairs(inputs) do
        conf.dim_in[port], value.port = value.width, ("<input>[%d]"):format(port)
    end
    for port, value in ipairs(outputs) do
        conf.dim_out[port] = Block.check_value(value, "network: output " .. port).width
        if value.builder ~= builder then
            check.fail("network: output %d is a value of another graph; a cell can use only what it is given", port)
        elseif value.shape.height then
            check.fail("network: output %d is %s; it needs a row per frame or utterance", port, value)
        end
        table.insert(value.readers, ("<output>[%d]"):format(port))
    end
    for _, initialize in ipairs(builder.initializers) do
        initialize()
    end
    builder.initializers, conf.connections = {}, connect(builder)
    for _, value in ipairs(outputs) do
        for i = #value.readers, 1, -1 do
            if value.readers[i]:find("^<output>") then
                table.remove(value.readers, i)
            end
        end
    end
    return DAG(id, builder.gconf, conf)
end

---As nerv.network.
---@param gconf table
---@param dim_in integer|integer[]
---@param definition any
---@param options? {id?: string, output_width?: integer}
---@return nerv.DAGLayer
---@return nerv.Value[] inputs from which, and the outputs, its builder may go on
---@return nerv.Value[] outputs
function builders.network(gconf, dim_in, definition, options)
    options = options or {}
    check.that(type(gconf) == "table", gconf, "network: gconf", "a table")
    check.known_keys(options, { id = true, output_width = true }, "network")
    check.that(type(options.id or "") == "string", options.id, "network: id", "a string")
    check.integer(options.output_width or 1, "network: output_width", 1)
    gconf.cumat_type = precision.real_class(gconf) -- users' layers make their matrices with these, as in NERV
    gconf.mmat_type = gconf.mmat_type or matrix.class("host", gconf.cumat_type.element_type)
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
        open_lists = {},
        taps = {},
        losses = {},
    }
    local inputs = {}
    for port, width in ipairs(type(dim_in) == "table" and dim_in or { dim_in }) do
        inputs[port] = builders.input(builder, width, port == 1 and { per = "frame", stride = 1 } or {})
    end
    local outputs = builders.define(builder, Block.makers.chain(definition), unpack(inputs))
    return builders.graph(builder, options.id or "network", inputs, outputs), inputs, outputs
end

return builders
