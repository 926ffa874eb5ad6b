---The short way to define a network, from the blocks of `blocks/`. The result is an ordinary nerv.DAGLayer.
local Block = require("nerv.blocks.block")
local DAG = require("nerv.layers.dag")
local LayerRepo = require("nerv.layer_repo")
local check = require("nerv.check")
local class = require("nerv.class")

local nn = Block.makers
require("nerv.blocks.attention")
require("nerv.blocks.conv2d")
require("nerv.blocks.ctc")
require("nerv.blocks.conformer")
require("nerv.blocks.frames")
require("nerv.blocks.nodes")
require("nerv.blocks.sequence")
require("nerv.blocks.recurrent")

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

---Runs a definition, during which parameters and constants go to this builder.
---@param builder nerv.Builder
---@param definition fun(...: nerv.Value): nerv.Value, ...
---@param inputs nerv.Value[]
---@return any[] outputs
local function define(builder, definition, inputs)
    local outer = Block.builder
    Block.builder = builder
    local results = { pcall(definition, unpack(inputs)) }
    Block.builder = outer
    return table.remove(results, 1) and results or error(results[1], 0)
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
        width = check.integer(width, "an input's width", 1)
        local rows = port == 1 and { per = "frame", stride = 1 } or {}
        inputs[port] = Block.new_value(builder, ("<input>[%d]"):format(port), width, rows)
    end
    for port, value in ipairs(define(builder, nn.chain(definition), inputs)) do
        conf.dim_out[port] = Block.check_value(value, "network: output " .. port).width
        if value.shape.height then
            check.fail("network: output %d is %s; it needs a row per frame or utterance", port, value)
        end
        table.insert(value.readers, ("<output>[%d]"):format(port))
    end
    for _, initialize in ipairs(builder.initializers) do
        initialize()
    end
    conf.sub_layers, conf.connections = builder.layers, connect(builder)
    return DAG(options.id or "network", gconf, conf)
end

---A graph that takes `body`'s input and a column of labels, and ends in softmax and cross-entropy, or else in CTC.
---@param body nerv.Layer
---@param options? {soft?: boolean, weighted?: boolean, ctc?: integer, smoothing?: number} distributions in place of
---labels; a third input of weights; CTC, with room for so many labels; label smoothing
---@return nerv.DAGLayer
local function with_loss(body, options)
    options = options or {}
    check.that(class.is_type(body, "nerv.Layer"), body, "with_loss: the body", "a layer")
    check.known_keys(options, { soft = true, weighted = true, ctc = true, smoothing = true }, "with_loss")
    if options.ctc and (options.soft or options.weighted) then
        check.fail("with_loss: ctc takes neither soft targets nor weights")
    end
    local gconf, layers, dim_in, dim_out = body.gconf, LayerRepo(), body:get_dim()
    local targets, weights = options.ctc or options.soft and dim_out[1] or 1, options.weighted and 1 or nil
    local loss = { dim_in = { dim_out[1], targets, weights }, dim_out = {}, compressed = not options.soft }
    loss.smoothing = options.smoothing
    layers:add("body", body)
    layers:add("loss", class.get(options.ctc and "nerv.CTCLayer" or "nerv.SoftmaxCELayer")("loss", gconf, loss))
    local connections = { ["<input>[1]"] = "body[1]", ["body[1]"] = "loss[1]", ["<input>[2]"] = "loss[2]" }
    connections["<input>[3]"] = weights and "loss[3]"
    return DAG(
        "training",
        gconf,
        { dim_in = { dim_in[1], targets, weights }, dim_out = {}, sub_layers = layers, connections = connections }
    )
end

return { nn = nn, build = network, with_loss = with_loss }
