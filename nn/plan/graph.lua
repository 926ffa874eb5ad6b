---The flat form of a network: nested graphs opened up into nodes and wires, and the gradients that those need.
local Layer = require("nerv.layer")
local class = require("nerv.class")
local strides = require("nerv.plan.strides")

---A matrix that passes from one layer to another, or its gradient.
---@class nerv.Wire
---@field width integer
---@field storage "real"|"bf16"|"int"
---@field stride? number input frames per row; math.huge for a row per utterance
---@field padded? boolean
---@field height? integer where it does not follow the batch
---@field from? nerv.Node
---@field to? nerv.Node
---@field gradient? nerv.Wire absent where nobody would read it
---@field external? boolean the caller supplies its matrix, or nobody does
---@field reserved? boolean it needs a buffer of its own
---@field backward? boolean see nerv.Kept

---@class nerv.Node
---@field name string
---@field layer nerv.Layer
---@field traits? nerv.Traits absent for a user's layer
---@field inputs nerv.Wire[]
---@field outputs nerv.Wire[]
---@field stride number of its inputs
---@field output_stride number
---@field height? integer of its inputs, where that is fixed
---@field kept? table<string, nerv.Wire> for its layer's `keeps`
---@field sees_lengths? boolean it is a user's layer in a padded plan, so its matrices differ from batch to batch
---@field inherited? boolean it runs its class's built-in methods, which the layer's own have called
---@field masked? boolean see nerv.Batch
---@field neighbours? nerv.NormNeighbours likewise
---@field members? nerv.Node[] that have left the graph, since it does their work
---@field params? nerv.MatrixParam[]
---@field goes_back? boolean its back_propagate has to run

---@class nerv.Graph
---@field nodes nerv.Node[] in running order
---@field inputs nerv.Wire[]
---@field outputs nerv.Wire[]

local graph = {}

---Adds a layer's nodes to the list.
---@param nodes nerv.Node[]
---@param layer nerv.Layer
---@param inputs nerv.Wire[]
---@param inherited? boolean takes the layer as built in even if its class overrides our methods, which have called us
---@return nerv.Wire[] outputs
local function expand(nodes, layer, inputs, inherited)
    local traits, outputs = inherited and layer.__traits or Layer.traits_of(layer), {}
    if not (traits and traits.graph) then
        local node = { name = tostring(layer.id), layer = layer, traits = traits, inputs = inputs, outputs = outputs }
        node.inherited = inherited
        if not traits then
            local repo = layer:get_params()
            layer:check(class.is_type(repo, "nerv.ParamRepo"), repo, "the result of get_params", "a nerv.ParamRepo")
        end
        local height = strides.assign(node)
        for _, wire in ipairs(inputs) do
            wire.to = node
        end
        for port, width in ipairs((select(2, layer:get_dim()))) do
            outputs[port] =
                { width = width, storage = "real", stride = node.output_stride, height = height, from = node }
        end
        nodes[#nodes + 1] = node
        return outputs
    end
    local wiring, wires = layer --[[@as nerv.DAGLayer]].wiring, {}
    local function bind(links, list)
        for port, link in ipairs(links) do
            wires[link] = list[port]
        end
    end
    local function lookup(links)
        local list = {}
        for port, link in ipairs(links) do
            list[port] = wires[link]
        end
        return list
    end
    bind(wiring.inputs, inputs)
    for _, member in ipairs(wiring.members) do
        bind(member.outputs, expand(nodes, member.layer, lookup(member.inputs)))
    end
    return lookup(wiring.outputs)
end
graph.expand = expand

---@param layer nerv.Layer
---@param inherited? boolean
---@return nerv.Graph
function graph.flatten(layer, inherited)
    local flat, known = { nodes = {}, inputs = {} }, layer.input_strides or {}
    for port, width in ipairs((Layer.ports_of(layer))) do
        flat.inputs[port] = { width = width, storage = "real", stride = port == 1 and 1 or known[port] }
    end
    flat.outputs = { unpack(expand(flat.nodes, layer, { unpack(flat.inputs) }, inherited)) }
    strides.finish(flat)
    return flat
end

---Whether a node only hands its input on to several readers.
---@param node nerv.Node
---@return boolean
function graph.is_fork(node)
    return #node.inputs == 1 and class.is_type(node.layer, "nerv.CombinerLayer")
end

---@param nodes nerv.Node[]
---@return table<nerv.Layer, integer> uses the nodes of each layer, which has several if graphs share it
function graph.count_uses(nodes)
    local uses = {}
    for _, node in ipairs(nodes) do
        uses[node.layer] = (uses[node.layer] or 0) + 1
    end
    return uses
end

---A new wire whose matrix is like this one's.
---@param wire nerv.Wire
---@return nerv.Wire
function graph.wire_like(wire)
    local like = { width = wire.width, storage = wire.storage, stride = wire.stride }
    like.padded, like.height = wire.padded, wire.height
    return like
end

---Whether a wire goes to a loss as its labels.
---@param wire nerv.Wire
---@return boolean
function graph.carries_labels(wire)
    local layer = wire.to and wire.to.inputs[2] == wire and wire.to.layer --[[@as nerv.SoftmaxCELayer]]
    local per_utterance = layer and wire.stride ~= wire.to.stride and not class.is_type(layer, "nerv.ExpressionLayer")
    return layer and (layer.compressed == true or per_utterance) or false
end

---@param layer nerv.Layer
---@return boolean frozen whether it has parameters that gradients would train, and all of them are frozen
function graph.is_frozen(layer)
    local frozen = false
    for _, param in pairs(layer:get_params().params) do
        if not (param.frozen or param.statistic) then
            return false
        end
        frozen = frozen or param.frozen == true
    end
    return frozen
end

---Whether a node has anything to do in the update.
---@param node nerv.Node
---@return boolean
function graph.is_trained(node)
    local traits, update = node.traits or {}, node.layer.update
    local updates = (node.layer.__traits or {}).trains ~= nil or (traits.own_update or update) ~= Layer.update
    return updates and not graph.is_frozen(node.layer)
end

---Gives a gradient to each wire behind which something is trained. A user's layer gets one for every input.
---@param flat nerv.Graph
---@param all boolean whether the gradients at the graph's inputs are wanted too
function graph.add_gradients(flat, all)
    local function add(wires)
        for _, wire in ipairs(wires) do
            if wire.storage ~= "int" and not wire.gradient then
                wire.gradient = graph.wire_like(wire)
            end
        end
    end
    add(all and flat.inputs or {})
    for _, node in ipairs(flat.nodes) do
        local behind = false
        for _, wire in ipairs(node.inputs) do
            behind = behind or wire.gradient ~= nil
        end
        if behind or graph.is_trained(node) then
            add(node.outputs)
            -- These layers may find their own gradients on the way back.
            node.goes_back = behind or not node.traits or node.traits.sequence
        end
        if node.goes_back and not node.traits then
            add(node.inputs)
        end
    end
end

return graph
