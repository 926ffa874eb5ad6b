---Settles what the rows of each wire stand for: frames at some stride, utterances, or a fixed number of rows that does
---not follow the batch. The graph's later inputs, and all that is computed from them alone, take the stride that the
---first layer to need one asks for.
local Layer = require("nerv.layer")
local check = require("nerv.check")

local strides = {}

---@param stride number?
---@param height? integer
---@return string
local function describe(stride, height)
    if height then
        return height == 1 and "one row" or height .. " rows"
    end
    return "a row per "
        .. (stride == math.huge and "utterance" or (stride or 1) == 1 and "frame" or stride .. " frames")
end

---Gives a stride to a wire that has none, and to all that waits with it.
---@param first nerv.Wire
---@param stride number
local function settle(first, stride)
    local wires = { first }
    while wires[1] do
        local wire = table.remove(wires)
        if not wire.stride then
            wire.stride = stride
            for _, node in pairs({ from = wire.from, to = wire.to }) do
                for _, ports in ipairs(not node.stride and { node.inputs, node.outputs } or {}) do
                    for _, other in ipairs(ports) do
                        wires[#wires + 1] = other
                    end
                end
                node.stride, node.output_stride = node.stride or stride, node.output_stride or stride
            end
        end
    end
end

---@param node nerv.Node
---@param port integer
---@param needed string
local function refuse(node, port, needed)
    local wire = node.inputs[port]
    check.fail('layer "%s": input %d has %s; it needs %s', node.name, port, describe(wire.stride, wire.height), needed)
end

---Settles a node from its inputs. One that gives the rows that it takes can wait, if none of them has a stride yet.
---@param node nerv.Node
---@return integer? height of its outputs, if that is fixed
function strides.assign(node)
    local layer, traits, sequential = node.layer, node.traits, Layer.is_sequential(node.layer)
    local per_utterance, fixed = sequential and layer.utterance_ports or {}, traits and layer.fixed_ports or {}
    local takes_fixed, leader, waits = traits and not (traits.loss or sequential), nil, false
    local stride = sequential and layer.stride or 1
    local keeps_rows = stride == 1 and not next(per_utterance)
    for port, wire in ipairs(node.inputs) do
        if fixed[port] and not wire.height then
            refuse(node, port, "a fixed height, as a parameter has")
        elseif not (fixed[port] or per_utterance[port]) then
            leader, waits = leader or wire.stride and wire or nil, keeps_rows
        end
    end
    if waits and not leader then
        return
    end
    local output_height = traits and layer.output_height or nil
    node.stride, node.height = leader and leader.stride or 1, takes_fixed and leader and leader.height or nil
    for port, wire in ipairs(node.inputs) do
        local needed = per_utterance[port] and math.huge or node.stride
        settle(wire, needed)
        if not fixed[port] and (wire.stride ~= needed or wire.height ~= node.height) then
            refuse(node, port, describe(needed, node.height))
        end
    end
    if stride ~= math.huge then
        check.integer(stride, ('layer "%s": stride'):format(node.name), 1)
    end
    node.output_stride = node.stride * stride
    return output_height or node.height
end

---Gives a row per frame to the inputs that are still open.
---@param graph nerv.Graph
function strides.finish(graph)
    for _, wire in ipairs(graph.inputs) do
        settle(wire, 1)
    end
    for port, wire in ipairs(graph.outputs) do
        if wire.height then
            check.fail("output %d has %s; it needs a row per frame or utterance", port, describe(1, wire.height))
        end
    end
end

return strides
