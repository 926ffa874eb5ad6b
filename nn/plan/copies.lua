---Takes out of a graph that is only evaluated the nodes that would copy their input, such as forks and dropout. Their
---readers read that input.

---@param node nerv.Node
---@return boolean
local function is_needless(node)
    local copies = node.traits and node.traits.copies
    local needless = copies and copies(node.layer) or false
    for _, wire in ipairs(node.outputs) do
        needless = needless and wire.to ~= nil and wire.to.traits ~= nil -- a caller or a user's layer may write to it
    end
    return needless
end

---@param graph nerv.Graph
return function(graph)
    local sources, nodes = {}, {}
    for _, node in ipairs(graph.nodes) do
        for port, wire in ipairs(node.inputs) do
            node.inputs[port] = sources[wire] or wire
        end
        if is_needless(node) then
            for _, wire in ipairs(node.outputs) do
                sources[wire] = node.inputs[1]
            end
        else
            nodes[#nodes + 1] = node
        end
    end
    graph.nodes = nodes
end
