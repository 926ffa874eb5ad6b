---Lets nodes of a flat graph take over their neighbours, so that one kernel does the work of several layers:
---  [dropout,] [sum of two,] [fork in two,] layer norm [, SiLU]
---  GLU, depthwise convolution
local class = require("nerv.class")
local graphs = require("nerv.plan.graph")

---The nodes whose work a node does, with the one among them whose turn it takes.
---@class nerv.Match
---@field members nerv.Node[]
---@field turn nerv.Node

---The node, if it is a built-in layer of that class with so many ports, and has not joined a pattern.
---@param node nerv.Node?
---@param class_name string
---@param inputs integer
---@param outputs integer
---@return nerv.Node?
local function plain(node, class_name, inputs, outputs)
    local fits = node and node.traits and not node.members and #node.inputs == inputs and #node.outputs == outputs
    return node and fits and class.is_type(node.layer, class_name) and node or nil
end

---@param node nerv.Node?
---@return nerv.Node?
local function fork_in_two(node)
    local fork = plain(node, "nerv.CombinerLayer", 1, 2)
    local layer = fork and fork.layer --[[@as nerv.CombinerLayer?]]
    return layer and layer.lambda[1] == 1 and fork or nil
end

---Dropout's mask is drawn again on the way back, which needs its count of draws unchanged.
---@param sum nerv.Node
---@param uses table<nerv.Layer, integer>
---@return integer port of the branch
---@return nerv.Node? dropout
local function branch_of(sum, uses)
    for port, wire in ipairs(sum.inputs) do
        local dropout = plain(wire.from, "nerv.DropoutLayer", 1, 1)
        if dropout and uses[dropout.layer] == 1 then
            return port, dropout
        end
    end
    return 1, nil
end

---@param node nerv.Node
---@param uses table<nerv.Layer, integer>
---@return nerv.Match?
local function around_norm(node, uses)
    if not plain(node, "nerv.LayerNormLayer", 1, 1) then
        return nil
    end
    local x, silu = node.inputs[1], plain(node.outputs[1].to, "nerv.SiLULayer", 1, 1)
    local members, around, fork = { silu }, { silu = silu ~= nil }, fork_in_two(x.from)
    node.outputs = { (silu or node).outputs[1] }
    if fork then
        node.outputs[2] = fork.outputs[fork.outputs[1] == x and 2 or 1]
        x, members[#members + 1] = fork.inputs[1], fork
    end
    local sum = plain(x.from, "nerv.CombinerLayer", 2, 1)
    node.inputs = { x }
    if sum then
        local port, dropout = branch_of(sum, uses)
        node.inputs = { dropout and dropout.inputs[1] or sum.inputs[port], sum.inputs[3 - port] }
        around.sum, around.branch, around.dropout = sum.layer, port, dropout and dropout.layer
        members[#members + 1] = sum
        members[#members + 1] = dropout
    end
    if sum or fork then
        node.kept.sum, node.traits =
            node.outputs[2] or x, setmetatable({ backward_reads = false }, { __index = node.traits })
    end
    node.neighbours = around
    return { members = members, turn = sum or fork or node }
end

---@param node nerv.Node
---@return nerv.Match?
local function gated_convolution(node)
    local glu = plain(node, "nerv.DepthwiseLayer", 1, 1) and plain(node.inputs[1].from, "nerv.GLULayer", 1, 1)
    if glu then
        node.inputs = glu.inputs
        return { members = { glu }, turn = node }
    end
end

---@param graph nerv.Graph before it has gradients
return function(graph)
    local uses, successors = graphs.count_uses(graph.nodes), {}
    for _, node in ipairs(graph.nodes) do
        successors[node] = node
    end
    for _, node in ipairs(graph.nodes) do
        local match = around_norm(node, uses) or gated_convolution(node)
        if match then
            node.members, successors[node] = match.members, nil
            for _, member in ipairs(match.members) do
                successors[member] = nil
            end
            successors[match.turn] = node
            for _, wire in ipairs(node.inputs) do
                wire.to = node
            end
            for _, wire in ipairs(node.outputs) do
                wire.from = node
            end
        end
    end
    local nodes = {}
    for _, node in ipairs(graph.nodes) do
        nodes[#nodes + 1] = successors[node]
    end
    graph.nodes = nodes
end
