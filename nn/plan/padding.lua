---Gives a graph of sequence layers its padded interior. Its own ports and those of users' layers stay tight, so a
---node that pads or unpads goes on each such wire.
local Layer = require("nerv.layer")
local class = require("nerv.class")

local Pad, Unpad = class("nerv.plan.Pad", "nerv.Layer"), class("nerv.plan.Unpad", "nerv.Layer")

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function Pad.propagate(_, input, output, batch)
    batch.layout:pad(output[1], input[1])
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param batch nerv.Batch
function Pad.back_propagate(_, bp_err, next_bp_err, _, _, batch)
    if next_bp_err[1] then
        batch.layout:unpad(next_bp_err[1], bp_err[1])
    end
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[] may be empty behind a loss
---@param batch nerv.Batch
function Unpad.propagate(_, input, output, batch)
    if output[1] then
        batch.layout:unpad(output[1], input[1])
    end
end

---@param bp_err nerv.Matrix[] likewise, where it stands for ones
---@param next_bp_err nerv.Matrix[]
---@param batch nerv.Batch
function Unpad.back_propagate(_, bp_err, next_bp_err, _, _, batch)
    if next_bp_err[1] and bp_err[1] then
        batch.layout:pad(next_bp_err[1], bp_err[1])
    elseif next_bp_err[1] then
        next_bp_err[1]:fill(1)
        batch.layout:clear_padding(next_bp_err[1])
    end
end

local padding = {}

---The guard rows that a graph needs, by stride; nil unless it has a layer that works on sequences.
---@param graph nerv.Graph
---@return table<number, integer>?
function padding.gaps(graph)
    local gaps, needed = { [1] = 0 }, false
    for _, node in ipairs(graph.nodes) do
        for _, wires in ipairs({ node.inputs, node.outputs }) do
            for _, wire in ipairs(wires) do
                gaps[wire.stride] = gaps[wire.stride] or 0
            end
        end
        local layer = node.layer
        local context = node.traits and node.traits.sequence and layer.context or 0
        layer:check(context == 0 or node.stride < math.huge, context, "its context", "0 after pooling")
        gaps[node.stride] = math.max(gaps[node.stride] or 0, context)
        needed = needed or Layer.is_sequential(layer)
    end
    return needed and gaps or nil
end

---@param graph nerv.Graph
---@param keeps_losses boolean whether anyone may read the output of a loss
function padding.insert(graph, keeps_losses)
    local nodes = {}
    ---@return nerv.Wire
    local function repacked(wire, consumer)
        local widths, name = { wire.width }, wire.padded and "unpad" or "pad"
        local layer = (wire.padded and Unpad or Pad)(name, {}, { dim_in = widths, dim_out = widths })
        local traits = { loss = wire.from and wire.from.traits and wire.from.traits.loss, masks = not wire.padded }
        local node = { name = name, layer = layer, traits = traits, stride = wire.stride, inputs = { wire } }
        local result = { width = wire.width, storage = wire.storage, stride = wire.stride, padded = not wire.padded }
        wire.to, result.from, result.to = node, node, consumer
        node.outputs, node.output_stride, nodes[#nodes + 1] = { result }, wire.stride, node
        return result
    end
    for _, node in ipairs(graph.nodes) do
        for port, wire in ipairs(node.inputs) do
            if (wire.padded == true) ~= (node.traits ~= nil) then
                node.inputs[port] = repacked(wire, node)
            end
        end
        nodes[#nodes + 1], node.sees_lengths = node, not node.traits
        for _, wire in ipairs(node.outputs) do
            wire.padded = node.traits ~= nil
        end
    end
    for port, wire in ipairs(graph.outputs) do
        if wire.padded and (keeps_losses or not wire.from.traits.loss) then
            graph.outputs[port] = repacked(wire, nil)
        end
    end
    graph.nodes = nodes
end

return padding
