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
        layout, lengths = "batch", op.Identity({ timeline.lengths or timeline.rows })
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
    local is_ours = traits and traits.methods.propagate == layer.propagate or UNDECLARED[layer.propagate]
    if not (cls and is_ours and layer.forward == cls.forward) then
        check.fail("it is a %s, which needs a method export_onnx to be written as ONNX", layer.__typename)
    end
    return network.EXPORTS[cls.__typename]
end

---@param wires nerv.Wire[]
---@param signals table<nerv.Wire, nerv.onnx.Signal>
---@return nerv.onnx.Signal[]
---@return nerv.onnx.Timeline timeline of the first that is not a constant
local function signals_of(wires, signals)
    local list, timeline = {}, nil
    for port, wire in ipairs(wires) do
        list[port], timeline = signals[wire], timeline or signals[wire].timeline
    end
    return list, timeline --[[@as nerv.onnx.Timeline]]
end

---@param graph nerv.onnx.Graph
---@param node nerv.Node
---@param signals table<nerv.Wire, nerv.onnx.Signal> gains its outputs
local function export_node(graph, node, signals)
    local export, inputs, timeline = export_of(node.layer), signals_of(node.inputs, signals)
    check.that(timeline, 0, "the number of its inputs", "at least 1")
    graph:label(node.name)
    for port, output in ipairs({ export(node.layer, graph.op, unpack(timeline:align(inputs))) }) do
        signals[node.outputs[port]] = output
    end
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
    for port, wire in ipairs(flat.inputs) do
        signals[wire] = inputs[port]
    end
    for _, node in ipairs(flat.nodes) do
        check.context(('layer "%s"'):format(node.name), export_node, graph, node, signals)
    end
    return (signals_of(flat.outputs, signals))
end

return network
