---What a network needs to see of an utterance at once, and the way of pieces through one that carries state.
local Layer = require("nerv.layer")
local State = require("nerv.state")
local Window = require("nerv.stream.window")
local graphs = require("nerv.plan.graph")
local matrix = require("nerv.matrix")

local streaming = {}

---A layer's reach, in its own input's rows. One that carries state remembers its past by itself.
---@param layer nerv.Layer
---@return nerv.Reach? reach nil if it has not said
local function reach_of(layer)
    if not Layer.is_sequential(layer) then
        return { left = 0, right = 0, stride = 1 }
    end
    local left, right = layer.left_context or layer.context, layer.right_context or layer.context
    left = layer.state_width and 0 or left
    return left and right and { left = left, right = right, stride = layer.stride or 1, chunk = layer.chunk }
end

---Whether a layer's outputs depend on where in the utterance its rows lie.
---@param layer nerv.Layer
---@return boolean
local function counts_frames(layer)
    return Layer.is_sequential(layer) and (layer.chunk ~= nil or layer.positional == true)
end

---@param layer nerv.Layer
---@return boolean
local function needs_window(layer)
    local reach = assert(reach_of(layer))
    return reach.left + reach.right > 0 or reach.stride > 1 or counts_frames(layer)
end

---@param node nerv.Node
---@return string? why its layer needs whole utterances
local function obstacle(node)
    local reach = reach_of(node.layer)
    if node.output_stride == math.huge then
        return "pools whole utterances"
    elseif not reach then
        return "works on sequences, and does not set left_context and right_context"
    elseif reach.right == math.huge or node.layer.state_width and reach.right > 0 then
        return "looks ahead to the end of the utterance, as bidirectional layers and attention without a chunk do"
    elseif reach.left == math.huge then
        return "looks back without bound, " .. (reach.chunk and "since it has no left_chunks" or "and carries no state")
    elseif needs_window(node.layer) and #node.inputs + #node.outputs > 2 then
        return "has both context and several inputs or outputs"
    end
end

---@class nerv.NetworkReach: nerv.Reach
---@field carries boolean whether any layer carries state or counts frames, so that `left` and `right` do not tell all
---@field inputs_for fun(rows: integer): integer the frames that make so many of the first outputs certain

---Follows nerv.stream.window's rule backwards through the layers.
---@param graph nerv.Graph
---@param rows integer
---@return integer
local function inputs_for(graph, rows)
    local needs = { [graph.outputs[1]] = rows }
    for i = #graph.nodes, 1, -1 do
        local node, outputs = graph.nodes[i], 0
        for _, wire in ipairs(node.outputs) do
            outputs = math.max(outputs, needs[wire] or 0)
        end
        local reach = assert(reach_of(node.layer))
        outputs = outputs + -outputs % (reach.chunk or 1)
        for _, wire in ipairs(outputs > 0 and node.inputs or {}) do
            needs[wire] = math.max(needs[wire] or 0, (outputs - 1) * reach.stride + reach.right + 1)
        end
    end
    return needs[graph.inputs[1]] or 0
end

---@param network nerv.Layer with one input and one output
---@return nerv.NetworkReach? reach in frames
---@return string? why it cannot stream
function streaming.reach(network)
    local graph, carries = graphs.flatten(network), false
    local reaches = { [graph.inputs[1]] = { left = 0, right = 0 } }
    for _, node in ipairs(graph.nodes) do
        local why = obstacle(node)
        if why then
            return nil, ('layer "%s" %s'):format(node.name, why)
        end
        local own, total = assert(reach_of(node.layer)), { left = 0, right = 0 }
        for _, wire in ipairs(node.inputs) do
            total.left = math.max(total.left, reaches[wire].left + own.left * node.stride)
            total.right = math.max(total.right, reaches[wire].right + own.right * node.stride)
        end
        for _, wire in ipairs(node.outputs) do
            reaches[wire] = total
        end
        carries = carries or node.layer.state_width ~= nil or counts_frames(node.layer)
    end
    local output = graph.outputs[1]
    local reach =
        { left = reaches[output].left, right = reaches[output].right, stride = output.stride, carries = carries }
    function reach.inputs_for(rows)
        return inputs_for(graph, rows)
    end
    return reach
end

---@param node nerv.Node
---@param real nerv.MatrixClass
---@return fun(inputs: nerv.Matrix[], last?: boolean): nerv.Matrix[]
local function runner(node, real)
    local layer, reach = node.layer, assert(reach_of(node.layer))
    local state = layer.state_width and State(layer, 1) or nil
    local function run(inputs, first_frame, skipped_outputs)
        local rows, outputs = inputs[1]:nrow(), {}
        for port, wire in ipairs(node.outputs) do
            outputs[port] = matrix.blank(real, math.ceil(rows / reach.stride), wire.width)
        end
        if rows > 0 then
            local batch = { rows = rows, lengths = { rows }, training = false, state = state }
            batch.first_frame, batch.skipped_outputs = first_frame, skipped_outputs
            Layer.fit(layer, rows)
            layer:propagate(inputs, outputs, batch)
        end
        return outputs
    end
    if not needs_window(layer) then
        return function(inputs)
            return run(inputs)
        end
    end
    local window = Window(reach, node.outputs[1].width, function(input, skipped, given)
        return run({ input }, skipped * reach.stride, given)[1]
    end)
    return function(inputs, last)
        return { window(inputs[1], last) }
    end
end

---Computes the wires of a fixed height, which no frame changes, and takes their nodes out of the graph.
---@param graph nerv.Graph
---@param real nerv.MatrixClass
---@return nerv.Values
function streaming.fold_constants(graph, real)
    local constants, others = {}, {}
    for _, node in ipairs(graph.nodes) do
        local inputs, outputs = {}, {}
        for port, wire in ipairs(node.inputs) do
            inputs[port] = constants[wire]
        end
        for port, wire in ipairs(node.outputs) do
            outputs[port] = wire.height and matrix.blank(real, wire.height, wire.width)
            constants[wire] = outputs[port]
        end
        if outputs[1] then
            node.layer:propagate(inputs, outputs, { training = false })
        else
            others[#others + 1] = node
        end
    end
    graph.nodes = others
    return constants
end

---A stage that runs the layers one by one, each on as many rows as all of its inputs have reached.
---@param network nerv.Layer that has a reach
---@param real nerv.MatrixClass of the pieces, and of the results
---@return nerv.Stage
function streaming.layer_by_layer(network, real)
    local graph, runners, waiting = graphs.flatten(network), {}, {}
    local constants = streaming.fold_constants(graph, real)
    for i, node in ipairs(graph.nodes) do
        runners[i] = runner(node, real)
    end
    local function put(wire, rows)
        local before = waiting[wire]
        waiting[wire] = before and before:nrow() > 0 and matrix.concat({ before, rows }) or rows
    end
    local function ready(wires)
        local count = math.huge
        for _, wire in ipairs(wires) do
            count = constants[wire] and count or math.min(count, waiting[wire]:nrow())
        end
        return count
    end
    local function take(wires)
        local count, taken = ready(wires), {}
        for port, wire in ipairs(wires) do
            taken[port] = constants[wire] or waiting[wire]:rows(0, count)
            waiting[wire] = waiting[wire] and waiting[wire]:rows(count)
        end
        return taken
    end
    return function(piece, last)
        put(graph.inputs[1], piece)
        for i, node in ipairs(graph.nodes) do
            local rests = not last and waiting[node.outputs[1]] and ready(node.inputs) == 0
            for port, rows in ipairs(rests and {} or runners[i](take(node.inputs), last)) do
                put(node.outputs[port], rows)
            end
        end
        return take(graph.outputs)[1]
    end
end

return streaming
