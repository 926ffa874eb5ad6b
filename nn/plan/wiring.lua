---Reads a graph's `connections`, checks them, and puts its layers in running order.
local Layer = require("nerv.layer")
local List = require("nerv.list")
local check = require("nerv.check")
local limits = require("nerv.limits")

---@class nerv.Link
---@field width integer
---@field from? nerv.Member absent at the graph's input

---@class nerv.Member
---@field id string
---@field layer nerv.Layer
---@field inputs nerv.Link[]
---@field outputs nerv.Link[]

---@class nerv.Wiring
---@field members nerv.Member[] each after those that feed it
---@field inputs nerv.Link[]
---@field outputs nerv.Link[]
---@field size integer the layers inside, at any depth

---@class nerv.Side
---@field id string
---@field member? nerv.Member
---@field links nerv.Link[]
---@field widths integer[]

---Depth first, without recursion, since a chain may be longer than Lua's stack.
---@param members table<string, nerv.Member>
---@return nerv.Member[]
local function sort(members)
    local order, path, depths, ports, done = {}, {}, {}, {}, {}
    local function enter(member)
        if not member or done[member] then
            return
        end
        path[#path + 1] = member.id
        if depths[member] then
            check.fail("the connections form a cycle: %s", table.concat(path, " <- ", depths[member]))
        end
        depths[member], ports[member] = #path, 0
    end
    for _, id in ipairs(check.sorted_keys(members)) do
        enter(members[id])
        while path[1] do
            local member = members[path[#path]]
            ports[member] = ports[member] + 1
            local link = member.inputs[ports[member]]
            if link then
                enter(link.from)
            else
                done[member], path[#path], order[#order + 1] = true, nil, member
            end
        end
    end
    return order
end

---@param side nerv.Side
---@param kind string
local function check_connected(side, kind)
    for port = 1, #side.widths do
        if not side.links[port] then
            check.fail("the %s %s[%d] is not connected; every port needs to be", kind, side.id, port)
        end
    end
end

---@param graph nerv.Layer
---@param repo nerv.LayerRepo
---@param connections table<string, string>
---@return nerv.Wiring
return function(graph, repo, connections)
    local wiring, members = { inputs = {}, outputs = {}, size = 0 }, {}
    ---@type table<string, nerv.Side>
    local sources = { ["<input>"] = { id = "<input>", links = wiring.inputs, widths = graph.dim_in } }
    ---@type table<string, nerv.Side>
    local sinks = { ["<output>"] = { id = "<output>", links = wiring.outputs, widths = graph.dim_out } }

    local function add_member(id)
        local layer = repo:get_layer(id)
        local dim_in, dim_out = Layer.ports_of(layer)
        local member = { id = id, layer = layer, inputs = {}, outputs = {} }
        members[id] = member
        sinks[id] = { id = id, member = member, links = member.inputs, widths = dim_in }
        sources[id] = { id = id, member = member, links = member.outputs, widths = dim_out }
        local inner = layer --[[@as nerv.DAGLayer]].wiring
        wiring.size = wiring.size + 1 + (type(inner) == "table" and inner.size or 0)
    end

    local function resolve(text, sides, kind)
        local id, digits = tostring(text):match("^(.*)%[%s*(%d+)%s*%]%s*$")
        id = id and List.trim(id)
        check.that(id, text, "a connection's " .. kind, 'a layer and a port, such as "affine[1]"')
        if not sides[id] then
            check.that(not sources[id] and not sinks[id], text, "a connection's " .. kind, "at its other end")
            add_member(id)
        end
        local side, port = sides[id], tonumber(digits)
        if not side.widths[port] then
            check.fail("there is no %s %s; %s has %d of them, counted from 1", kind, text, id, #side.widths)
        elseif side.links[port] then
            check.fail("the %s %s is connected twice; a nerv.CombinerLayer joins and forks", kind, text)
        end
        return side, port
    end

    for _, from in ipairs(check.sorted_keys(connections)) do
        local to = connections[from]
        local source, out_port = resolve(from, sources, "source")
        local sink, in_port = resolve(to, sinks, "destination")
        local width = source.widths[out_port]
        if width ~= sink.widths[in_port] then
            check.fail("%s is %d wide and %s is %d; they need to be equal", from, width, to, sink.widths[in_port])
        end
        local link = { width = width, from = source.member }
        source.links[out_port], sink.links[in_port] = link, link
    end
    for _, id in ipairs(check.sorted_keys(sinks)) do
        check_connected(sinks[id], "destination")
    end
    for _, id in ipairs(check.sorted_keys(sources)) do
        check_connected(sources[id], "source")
    end
    limits.check(wiring.size, "the number of layers", limits.LAYERS)
    wiring.members = sort(members)
    return wiring
end
