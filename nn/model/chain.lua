---Graphs of one input and one output, joined from layers that exist already or cut out of a larger graph.
local DAG = require("nerv.layers.dag")
local LayerRepo = require("nerv.layer_repo")
local List = require("nerv.list")
local check = require("nerv.check")
local class = require("nerv.class")
local graphs = require("nerv.plan.graph")

local chain = {}

---@param id string
---@param gconf table
---@param nodes nerv.Node[] in running order
---@param input nerv.Wire
---@param output nerv.Wire
---@return nerv.DAGLayer
local function assemble(id, gconf, nodes, input, output)
    local layers, connections, sources = LayerRepo(), {}, { [input] = "<input>[1]" }
    for i, node in ipairs(nodes) do
        local name = List.trim(node.name) -- as a connection will be
        name = layers.layers[name] and name .. "_" .. i or name
        layers:add(name, node.layer)
        for port, wire in ipairs(node.inputs) do
            if not sources[wire] then
                check.fail('layer "%s" takes a second input of the network; only features can be given', node.name)
            end
            connections[sources[wire]] = ("%s[%d]"):format(name, port)
        end
        for port, wire in ipairs(node.outputs) do
            sources[wire] = ("%s[%d]"):format(name, port)
        end
    end
    connections[sources[output]] = "<output>[1]"
    local conf = { dim_in = { input.width }, dim_out = { output.width } }
    conf.sub_layers, conf.connections = layers, connections
    return DAG(id, gconf, conf)
end

---The graph that applies the layers in turn.
---@param id string
---@param gconf table
---@param layers nerv.Layer[] at least one
---@return nerv.DAGLayer
function chain.join(id, gconf, layers)
    local nodes, input = {}, { width = layers[1]:get_dim()[1] }
    local wire = input
    for i, layer in ipairs(layers) do
        local output = { width = select(2, layer:get_dim())[1] }
        nodes[i], wire = { name = layer.id, layer = layer, inputs = { wire }, outputs = { output } }, output
    end
    return assemble(id, gconf, nodes, input, wire)
end

---A network without the softmax or loss that it may end in.
---@param network nerv.Layer
---@return nerv.Layer body
---@return boolean softmax whether one has been cut off
function chain.behead(network)
    local flat = graphs.flatten(network)
    local head, output = flat.nodes[1] and flat.nodes[#flat.nodes].layer, flat.outputs[1]
    local softmax = class.is_type(head, "nerv.SoftmaxLayer") or class.is_type(head, "nerv.SoftmaxCELayer")
    if #flat.nodes > 1 and (softmax or class.is_type(head, "nerv.LossLayer")) then
        output = table.remove(flat.nodes).inputs[1]
    else
        softmax = false
        check.that(#flat.outputs == 1, #flat.outputs, "the number of the network's outputs", "1")
    end
    return assemble(tostring(network.id), network.gconf or {}, flat.nodes, flat.inputs[1], output), softmax
end

---@param network nerv.Layer?
---@return nerv.Layer[] layers in running order, with nested graphs opened up
function chain.layers(network)
    local layers = {}
    for i, node in ipairs(network and graphs.flatten(network).nodes or {}) do
        layers[i] = node.layer
    end
    return layers
end

return chain
