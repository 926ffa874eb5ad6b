---Adds a network's layers to a graph, each by the export of its class.
local Layer = require("nerv.layer")
local check = require("nerv.check")
local graphs = require("nerv.plan.graph")
local precision = require("nerv.precision")
local streaming = require("nerv.stream.network")

---Takes a layer's inputs to its outputs.
---@alias nerv.onnx.Export fun(layer: any, op: nerv.onnx.Ops, ...: nerv.onnx.Signal): nerv.onnx.Signal, ...

local network = {}

---By class. Those whose rows have a fixed height need none, since they are computed beforehand.
---@type table<string, nerv.onnx.Export>
network.EXPORTS = {}
for _, family in ipairs({ "attention", "context", "frames", "recurrent" }) do
    for name, export in pairs(require("nerv.onnx.layers." .. family)) do
        network.EXPORTS[name] = export
    end
end

---The forward passes of the built-in layers that declare no traits.
local UNDECLARED = {
    [require("nerv.layers.recurrent").propagate] = true,
    [require("nerv.model.reorder").Splice.propagate] = true,
}

---Through the method `export_onnx`; see docs/onnx.md.
---@type nerv.onnx.Export
local function export_own(layer, op, ...)
    local inputs, values, outputs = { ... }, {}, {}
    local timeline, layout, lengths = inputs[1].timeline, "rows", nil
    if Layer.is_sequential(layer) then
        check.that(not timeline.streams, layer, "the layer", "built in, or take each frame by itself, to be streamed")
        layout, lengths = "batch", timeline.lengths or op.Expand({ timeline.rows, timeline.batch or { 1 } })
        timeline = timeline:after({ left = 0, right = 0, stride = layer.stride or 1 })
    end
    for port, input in ipairs(inputs) do
        values[port] = (lengths and input:masked() or input):as(layout)
    end
    local results = layer:export_onnx(op, values, lengths)
    check.that(type(results) == "table", results, "the result of export_onnx", "a list with a value for each output")
    for port, width in ipairs((select(2, layer:get_dim()))) do
        check.that(timeline.graph:has(results[port]), results[port], "export_onnx: output " .. port, "a value")
        outputs[port] = inputs[1]:with(results[port], layout, width, timeline):wiped()
    end
    return unpack(outputs)
end

---A script may replace a layer's forward pass, or give its own class the name of one of ours.
---@param layer any
---@return nerv.onnx.Export
local function export_of(layer)
    if layer.export_onnx then
        return export_own
    end
    local cls, traits = getmetatable(layer), layer.__traits
    while cls and not network.EXPORTS[cls.__typename] do
        cls = rawget(cls, "__parent")
    end
    if not (cls and (traits and traits.methods.propagate == layer.propagate or UNDECLARED[layer.propagate])) then
        check.fail("it is a %s, which needs a method export_onnx to be written as ONNX", layer.__typename)
    end
    return network.EXPORTS[cls.__typename]
end

---@param graph nerv.onnx.Graph
---@param node nerv.Node
---@param inputs nerv.onnx.Signal[]
---@return nerv.onnx.Signal[]
local function export_node(graph, node, inputs)
    local timeline
    for _, input in ipairs(inputs) do
        timeline = timeline or input.timeline
    end
    graph:label(node.name)
    return { export_of(node.layer)(node.layer, graph.op, unpack(timeline and timeline:align(inputs) or inputs)) }
end

---@param graph nerv.onnx.Graph
---@param layer nerv.Layer
---@param inputs nerv.onnx.Signal[]
---@return nerv.onnx.Signal[] outputs
function network.export(graph, layer, inputs)
    local flat, signals = graphs.flatten(layer), {}
    local real = precision.real_class(layer.gconf)
    for wire, constant in pairs(streaming.fold_constants(flat, real)) do
        signals[wire] = { constant = constant, width = wire.width }
    end
    local function bind(wires, list)
        for port, wire in ipairs(wires) do
            signals[wire] = list[port]
        end
    end
    local function look_up(wires)
        local list = {}
        for port, wire in ipairs(wires) do
            list[port] = signals[wire]
        end
        return list
    end
    bind(flat.inputs, inputs)
    for _, node in ipairs(flat.nodes) do
        bind(
            node.outputs,
            check.context(('layer "%s"'):format(node.name), export_node, graph, node, look_up(node.inputs))
        )
    end
    return look_up(flat.outputs)
end

return network
