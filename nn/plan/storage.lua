---Settles the type in which each wire of a flat graph is stored, with a cast wherever a wire's two ends differ.
local Layer = require("nerv.layer")
local class = require("nerv.class")
local graphs = require("nerv.plan.graph")

---Copies between storage types, both ways.
local Cast = class("nerv.plan.Cast", "nerv.Layer")

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function Cast.propagate(_, input, output)
    output[1]:convert(input[1])
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
function Cast.back_propagate(_, bp_err, next_bp_err)
    if next_bp_err[1] then
        next_bp_err[1]:convert(bp_err[1])
    end
end

Layer.declare(Cast, {})

---Products start bf16, and other layers only keep to it, so labels and losses that pass through one stay exact.
---@param node nerv.Node
---@return boolean
local function suits_bf16(node)
    local traits = node.traits or {}
    local fed = traits.affine or traits.multiplies
    for port, wire in ipairs(node.inputs) do
        if traits.mixes and traits.mixes(node.layer, port) and wire.storage ~= "bf16" then
            return false
        end
        fed = fed or wire.storage == "bf16" and (not traits.mixes or traits.mixes(node.layer, port))
    end
    return traits.bf16 and fed or false
end

---@param node nerv.Node
---@param kept nerv.Kept
---@param in_bf16 boolean whether the node works in that
---@param capacity integer
---@return nerv.Wire
local function kept_wire(node, kept, in_bf16, capacity)
    local rows = kept.rows
    if rows and kept.one_in then
        rows = math.max(1, math.min(rows, math.ceil(capacity / kept.one_in)))
    end
    return {
        width = kept.width,
        storage = in_bf16 and not (kept.real or rows) and "bf16" or "real",
        stride = kept.output and node.output_stride or node.stride,
        padded = true,
        height = rows or node.height,
        reserved = rows ~= nil and not kept.one_in,
        backward = kept.backward,
    }
end

---@param flat nerv.Graph
---@param low boolean whether layers that can should work in bf16
---@param labels "int"|"real"|nil if the graph's inputs can come in any type, that of its labels
---@param capacity integer the plan's
return function(flat, low, labels, capacity)
    local nodes = {}
    ---@return nerv.Wire
    local function cast(wire, storage, consumer)
        local widths = { wire.width }
        local layer = Cast("cast", {}, { dim_in = widths, dim_out = widths })
        local converted = graphs.expand(nodes, layer, { wire })[1]
        converted.storage, converted.to = storage, consumer
        return converted
    end
    for _, node in ipairs(flat.nodes) do
        local traits, in_bf16 = node.traits or {}, low and suits_bf16(node)
        for port, wire in ipairs(node.inputs) do
            local storage = in_bf16 and (port == 1 or not traits.loss) and "bf16" or "real"
            storage = traits.mixes and (traits.mixes(node.layer, port) and wire.storage or "real") or storage
            if labels and not wire.from then
                wire.storage = traits.loss and graphs.carries_labels(wire) and labels or storage
            elseif wire.storage ~= storage then
                node.inputs[port] = cast(wire, storage, node)
            end
        end
        nodes[#nodes + 1] = node
        for _, wire in ipairs(node.outputs) do
            wire.storage = in_bf16 and not traits.loss and "bf16" or "real"
        end
        for name, kept in pairs(node.traits and node.layer.keeps or {}) do
            node.kept = node.kept or {}
            node.kept[name] = kept_wire(node, kept, in_bf16, capacity)
        end
    end
    for port, wire in ipairs(flat.outputs) do
        if wire.storage ~= "real" or not wire.from then
            flat.outputs[port] = cast(wire, "real", nil)
        end
    end
    flat.nodes = nodes
end
