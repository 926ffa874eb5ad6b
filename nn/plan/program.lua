---Turns a flat graph into instructions, fusing neighbours by pattern.
local check = require("nerv.check")
local graphs = require("nerv.plan.graph")

---@alias nerv.Values table<nerv.Wire, nerv.Matrix>

---@class nerv.Instruction
---@field name string for errors and profiles
---@field phase string
---@field run fun(values: nerv.Values, batch: nerv.Batch)
---@field uses nerv.Wire[] all that it reads or writes
---@field capturable boolean
---@field nodes? nerv.Node[] whose layers it calls
---@field param? nerv.MatrixParam the only one that it trains
---@field multiplies? boolean that one's gradient is a plain product
---@field bundle? nerv.Instruction[] the updates that it does together
---@field lane? integer
---@field joins? integer a lane that it waits for

local program = {}

---Stands in the place of a gradient that does not exist.
---@type nerv.Wire
local NO_WIRE = { width = 0, storage = "real", external = true }

---The second argument of these methods holds the matrices that they write.
local RESULTS = { propagate = "output", back_propagate = "next_bp_err" }

---@param wires nerv.Wire[]
---@return nerv.Wire[]
local function gradients_of(wires)
    local list = {}
    for port, wire in ipairs(wires) do
        list[port] = wire.gradient or NO_WIRE
    end
    return list
end

---@param wires nerv.Wire[]
---@param values nerv.Values
---@param layouts? table<number, nerv.Layout> cut the matrices to their real frames
---@param list? nerv.Matrix[] to fill in place of a new one
---@return nerv.Matrix[]
local function bound(wires, values, layouts, list)
    list = list or {}
    for port = 1, #wires do
        local wire = wires[port]
        local m = values[wire]
        list[port] = m and layouts and m:rows(0, layouts[wire.stride].frames) or m
    end
    return list
end

---Gives the batch as one node sees it. A built-in layer does not keep that, so it gets the same table every time: on a
---host, a small network's step would spend a quarter of its time on new ones.
---@param node nerv.Node
---@return fun(values: nerv.Values, batch: nerv.Batch): nerv.Batch
local function viewer(node)
    local names, reused = check.sorted_keys(node.kept or {}), nil
    return function(values, batch)
        local layouts, own = not node.height and batch.layouts, reused or setmetatable({ kept = {} }, {})
        reused, getmetatable(own).__index = node.traits and own, batch
        if layouts then
            own.rows, own.lengths = layouts[node.stride].frames, layouts[node.stride].lengths
        end
        if layouts and node.traits then
            own.layout, own.output_layout = layouts[node.stride], layouts[node.output_stride]
            own.masked, own.neighbours = node.masked or false, node.neighbours or false
        end
        for i = 1, #names do
            own.kept[names[i]] = values[node.kept[names[i]]]
        end
        return own
    end
end

---@param nodes nerv.Node[] one, or those that are fused
---@param phase string
---@param lists nerv.Wire[][]
---@param action fun(values: nerv.Values, batch: nerv.Batch)
---@return nerv.Instruction
local function instruction(nodes, phase, lists, action)
    local node, uses = nodes[1], {}
    for _, list in ipairs(lists) do
        for _, wire in ipairs(list) do
            uses[#uses + 1] = wire
            -- A user's layer may keep a matrix, or leave one unwritten.
            wire.reserved = wire.reserved or not node.traits
        end
    end
    for _, name in ipairs(check.sorted_keys(node.kept or {})) do
        local unused = phase == "propagate" and node.kept[name].backward
            or phase == "update" and node.traits.learns_from_kept and not node.kept[name].backward
        uses[#uses + 1] = not unused and node.kept[name] or nil
    end
    for _, member in ipairs(node.members or {}) do
        nodes[#nodes + 1] = member
    end
    local view = viewer(node)
    local function run(values, batch)
        action(values, (batch.layouts or node.kept) and view(values, batch) or batch)
    end
    local name = ('layer "%s"'):format(node.name) .. (nodes[2] and (' with "%s"'):format(nodes[2].name) or "")
    local capturable = node.traits ~= nil or node.layer.capturable == true and not node.sees_lengths
    return { name = name, phase = phase, run = run, uses = uses, capturable = capturable, nodes = nodes }
end

---An instruction that calls one of the layer's own methods with these lists.
---@param node nerv.Node
---@param phase string
---@param lists nerv.Wire[][]
---@return nerv.Instruction
local function plain(node, phase, lists)
    local layer = node.layer
    local methods = node.inherited and layer.__traits.methods or layer
    local reused = node.traits and {}
    return instruction({ node }, phase, lists, function(values, batch)
        local arguments, layouts = reused or {}, node.sees_lengths and batch.layouts or nil
        for i = 1, #lists do
            arguments[i] = bound(lists[i], values, layouts, arguments[i])
        end
        arguments[#lists + 1] = batch
        if node.traits or not RESULTS[phase] then
            return methods[phase](layer, unpack(arguments, 1, #lists + 1))
        end
        local results = { unpack(arguments[2], 1, #lists[2]) }
        methods[phase](layer, unpack(arguments, 1, #lists + 1))
        for port = 1, #lists[2] do
            if not rawequal(results[port], arguments[2][port]) then
                local format = "%s has put another matrix in %s[%d]; it needs to write into the one that is there"
                check.fail(format, phase, RESULTS[phase], port)
            end
        end
    end)
end

---@param node nerv.Node?
---@param trait string
---@return any
local function has(node, trait)
    return node and node.traits and node.traits[trait]
end

---A layer with the trait `affine`, or with `absorbs` and then only the second of these.
---@class nerv.FusingLayer: nerv.Layer
---@field forward fun(self: any, y: nerv.Matrix, x: nerv.Matrix, activation: string, batch: nerv.Batch, sums?: any)
---@field backward fun(self: any, dx: nerv.Matrix, dy: nerv.Matrix, op: string, x: nerv.Matrix, batch: nerv.Batch)

---Whether a node can do the work of an activation next to it.
---@param node nerv.Node
---@param neighbour nerv.Node?
---@return boolean
local function takes_on(node, neighbour)
    local fits = has(neighbour, "backward_reads") == "output" or has(node, "gives_sums")
    return has(node, "affine") and has(neighbour, "activation") and fits
end

---@class nerv.Fusions
---@field products boolean affine + activation, forward and backward; and trusting `masks`
---@field losses boolean a loss + its gradient, which needs both passes in one step

---@param node nerv.Node
---@param fuse nerv.Fusions
---@param absorbed table<nerv.Node, table<string, true>> the phases that other instructions have taken over
---@return nerv.Instruction
local function forward(node, fuse, absorbed)
    local x, y = node.inputs[1], node.outputs[1]
    if fuse.products and y and takes_on(node, y.to) then
        local layer = node.layer --[[@as nerv.FusingLayer]]
        local partner = assert(y.to)
        local activation, activated = has(partner, "activation"), partner.outputs[1]
        absorbed[partner].propagate = true
        local sums = y.gradient and has(partner, "backward_reads") == "input" and y or nil
        return instruction({ node, partner }, "propagate", { { x, activated, sums } }, function(values, batch)
            layer:forward(values[activated], values[x], activation, batch, values[sums])
        end)
    end
    local unweighted = has(node, "fuses_gradient") and not (y and y.to)
    for port = 2, #node.inputs do
        unweighted = unweighted and not node.inputs[port].gradient
    end
    if fuse.losses and unweighted and x.gradient then
        local layer = node.layer --[[@as nerv.SoftmaxCELayer]]
        absorbed[node].back_propagate = true
        return instruction({ node }, "propagate", { node.inputs, { x.gradient } }, function(values, batch)
            layer:propagate(bound(node.inputs, values), {}, batch, values[x.gradient])
        end)
    end
    return plain(node, "propagate", { node.inputs, node.outputs })
end

---@param node nerv.Node
---@param fuse nerv.Fusions
---@param absorbed table<nerv.Node, table<string, true>>
---@return nerv.Instruction
local function backward(node, fuse, absorbed)
    local x = node.inputs[1]
    local activation = fuse.products and x and x.gradient and has(x.from, "activation")
    if activation and (takes_on(node, x.from) or has(node, "absorbs") == activation) then
        local layer = node.layer --[[@as nerv.FusingLayer]]
        local partner = assert(x.from)
        local derivative = activation .. "_grad"
        local dx, dy = partner.inputs[1].gradient, node.outputs[1].gradient
        absorbed[partner].back_propagate = true
        local read = has(partner, "backward_reads") == "input" and partner.inputs[1] or x
        return instruction({ node, partner }, "back_propagate", { { dx, dy, read } }, function(values, batch)
            layer:backward(values[dx], values[dy], derivative, values[read], batch)
        end)
    end
    local reads = node.traits and (node.traits.backward_reads or "neither") or "both"
    local inputs = (reads == "both" or reads == "input") and node.inputs or {}
    local outputs = (reads == "both" or reads == "output") and node.outputs or {}
    return plain(node, "back_propagate", { gradients_of(node.outputs), gradients_of(node.inputs), inputs, outputs })
end

---Stands for the backward pass of a layer that has run elsewhere since. A script may never ask for that pass.
---@param node nerv.Node
---@return nerv.Instruction
local function refusal(node)
    return instruction({ node }, "back_propagate", {}, function()
        check.fail("it is in the network twice, and remembers only its last pass; each place needs a layer of its own")
    end)
end

---@param node nerv.Node
---@return nerv.Instruction[]
local function updates(node)
    local trains = has(node, "trains")
    if not trains then
        return { plain(node, "update", { gradients_of(node.outputs), node.inputs, node.outputs }) }
    end
    local from_kept = has(node, "learns_from_kept")
    local list, dy = {}, from_kept and {} or gradients_of(node.outputs)
    local fields = {}
    for _, field in ipairs(check.sorted_keys(trains)) do
        local param = node.layer[field] -- some are optional
        fields[#fields + 1] = param and not param.frozen and field or nil
    end
    for i, field in ipairs(fields) do
        local param, source = node.layer[field], trains[field]
        local lesson = type(source) == "function" and source
        local inputs = from_kept and {} or lesson and node.inputs or { node.inputs[source] }
        list[i] = instruction({ node }, "update", { dy, inputs }, function(values, batch)
            if node.layer[field] ~= param then
                check.fail("%s has been replaced; that needs init or, for a nerv.Step, a new one", field)
            elseif lesson then
                return param:learn(lesson(node.layer, bound(dy, values), bound(inputs, values), batch))
            end
            param:learn(check.that(values[dy[1]], values[dy[1]], "bp_err[1]", "a matrix"), values[inputs[1]])
        end)
        list[i].param, list[i].capturable = param, param:updates_as_standard()
        list[i].multiplies = type(source) == "number"
    end
    return list
end

---The calls of `settle` on the layers that are trained, as one piece of an instruction.
---@param graph nerv.Graph
---@return {run: fun(values: nerv.Values, batch: nerv.Batch), uses: nerv.Wire[], nodes: nerv.Node[]}
function program.settling(graph)
    local nodes, views, uses = {}, {}, {}
    for _, node in ipairs(graph.nodes) do
        if node.traits and node.layer.settle and graphs.is_trained(node) then
            nodes[#nodes + 1], views[node] = node, viewer(node)
            for _, name in ipairs(check.sorted_keys(node.kept or {})) do
                uses[#uses + 1] = node.kept[name]
            end
        end
    end
    local function run(values, batch)
        for _, node in ipairs(nodes) do
            node.layer:settle(views[node](values, batch))
        end
    end
    return { run = run, uses = uses, nodes = nodes }
end

---The instructions of all three phases. Each layer's update follows its back_propagate, the last to read its
---weights.
---@param graph nerv.Graph
---@param fuse nerv.Fusions
---@param trains boolean false for the forward pass alone
---@return nerv.Instruction[]
function program.compile(graph, fuse, trains)
    local list, absorbed, uses = {}, {}, graphs.count_uses(graph.nodes)
    for _, node in ipairs(graph.nodes) do
        absorbed[node], node.masked = {}, fuse.products and node.inputs[1] and has(node.inputs[1].from, "masks")
    end
    for _, node in ipairs(graph.nodes) do
        if not absorbed[node].propagate then
            list[#list + 1] = forward(node, fuse, absorbed)
        end
    end
    for i = trains and #graph.nodes or 0, 1, -1 do
        local node = graph.nodes[i]
        if node.goes_back and node.layer.remembers_pass and uses[node.layer] > 1 then
            list[#list + 1] = refusal(node)
        elseif node.goes_back and not absorbed[node].back_propagate then
            list[#list + 1] = backward(node, fuse, absorbed)
        end
        for _, update in ipairs(graphs.is_trained(node) and updates(node) or {}) do
            list[#list + 1] = update
        end
    end
    return list
end

return program
