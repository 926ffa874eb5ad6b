---Trades time for memory. The layers whose configurations share a name under `recompute` form a region. Its forward
---instructions run again just before the backward pass needs their results, so the first results need not be kept.
local class = require("nerv.class")
local graphs = require("nerv.plan.graph")

---@alias nerv.Renaming table<nerv.Wire, nerv.Wire>

---Forks and casts, which nobody has written, go with the layer that they feed.
---@param node nerv.Node?
---@return any
local function region_of(node)
    while node and not node.layer.__conf.recompute do
        local is_unwritten = graphs.is_fork(node) or class.is_type(node.layer, "nerv.plan.Cast")
        node = is_unwritten and node.outputs[1].to or nil
    end
    return node and node.layer.__conf.recompute
end

---Whether running it again changes nothing, and gives what it gave. A layer that is used twice has drawn anew since.
---@param instruction nerv.Instruction
---@param uses table<nerv.Layer, integer>
---@return boolean
local function repeats(instruction, uses)
    for _, node in ipairs(instruction.nodes) do
        if not node.traits or node.traits.loss or node.layer.state_width or uses[node.layer] > 1 then
            return false
        end
    end
    return true
end

---@param instruction nerv.Instruction
---@param wires nerv.Wire[] which it is to leave alone, and work on stand-ins for
---@param names nerv.Renaming holds those, and gains the ones that it lacks
---@param again? boolean
---@return nerv.Instruction
local function renamed(instruction, wires, names, again)
    local copy, own = setmetatable({ uses = {} }, { __index = instruction }), {}
    for _, wire in ipairs(wires) do
        names[wire] = names[wire] or graphs.wire_like(wire)
        own[wire] = names[wire]
    end
    for i, wire in ipairs(instruction.uses) do
        copy.uses[i] = own[wire] or wire
    end
    copy.phase = again and "recompute" or instruction.phase
    function copy.run(values, batch)
        local function lookup(_, wire)
            return values[own[wire] or wire]
        end
        instruction.run(
            setmetatable({}, { __index = lookup }),
            again and setmetatable({ same_noise = true }, { __index = batch }) or batch
        )
    end
    return copy
end

---@param instruction nerv.Instruction
---@param test fun(wire: nerv.Wire): any
---@return nerv.Wire[]
local function uses_where(instruction, test)
    local wires = {}
    for _, wire in ipairs(instruction.uses) do
        wires[#wires + 1] = test(wire) and wire or nil
    end
    return wires
end

---@class nerv.Survey
---@field regions table<nerv.Instruction, any> of the forward instructions that can run again
---@field writers table<nerv.Wire, nerv.Instruction>
---@field inner table<nerv.Wire, boolean> those that the forward pass uses within one region only
---@field needed table<nerv.Wire, true> those that the backward pass reads

---@param instructions nerv.Instruction[]
---@return nerv.Survey
local function survey(instructions)
    local found, uses = { regions = {}, writers = {}, inner = {}, needed = {} }, {}
    for _, instruction in ipairs(instructions) do
        for _, node in ipairs(instruction.phase == "propagate" and instruction.nodes or {}) do
            uses[node.layer] = (uses[node.layer] or 0) + 1
        end
    end
    for _, instruction in ipairs(instructions) do
        local forward = instruction.phase == "propagate"
        local region = forward and repeats(instruction, uses) and region_of(instruction.nodes[1]) or nil
        found.regions[instruction] = region
        for _, wire in ipairs(instruction.uses) do
            if not forward then
                found.needed[wire] = true
            elseif not found.writers[wire] then
                found.writers[wire], found.inner[wire] = instruction, region and not (wire.reserved or wire.external)
            elseif found.regions[found.writers[wire]] ~= region then
                found.inner[wire] = false
            end
        end
    end
    return found
end

---A layer with guard rows zeroes those of its input as it runs, and its backward pass relies on that.
---@param node nerv.Node
---@return nerv.Wire? input that it changes so
local function cleared_by(node)
    return (node.layer.context or 0) > 0 and not node.masked and node.inputs[1] or nil
end

---Finds the instructions that have to run again, and marks what they read as needed too.
---@param instructions nerv.Instruction[]
---@param found nerv.Survey
---@return table<nerv.Instruction, true>
local function choose(instructions, found)
    local chosen = {}
    for i = #instructions, 1, -1 do
        local instruction = instructions[i]
        local cleared = found.regions[instruction] and cleared_by(instruction.nodes[1])
        for _, wire in ipairs(instruction.uses) do
            local writes = found.writers[wire] == instruction or wire == cleared
            local restores = writes and found.inner[wire] and found.needed[wire]
            chosen[instruction] = chosen[instruction] or restores or nil
        end
        for _, wire in ipairs(chosen[instruction] and instruction.uses or {}) do
            found.needed[wire] = true
        end
    end
    return chosen
end

---@param instructions nerv.Instruction[] of a training step
---@param graph nerv.Graph
---@return nerv.Instruction[]
---@return boolean recomputes
return function(instructions, graph)
    local found = survey(instructions)
    for _, wire in ipairs(graph.inputs) do
        found.writers[wire] = nil
    end
    local chosen, list, first_names, waiting, triggers = choose(instructions, found), {}, {}, {}, {}
    local function restored(wire)
        return found.inner[wire] and chosen[found.writers[wire]]
    end
    ---Adds the second run of a region, if a wire or node of it is about to be used or trained.
    local function catch_up(items)
        for _, item in ipairs(items) do
            local region = triggers[item]
            for _, instruction in ipairs(waiting[region] or {}) do
                list[#list + 1], waiting[region] = instruction, nil
            end
        end
    end
    for _, instruction in ipairs(instructions) do
        local region, inner = found.regions[instruction], uses_where(instruction, restored)
        if instruction.phase ~= "propagate" then
            catch_up(inner)
            catch_up(instruction.phase == "update" and instruction.nodes or {})
        end
        list[#list + 1] = region and inner[1] and renamed(instruction, inner, first_names) or instruction
        if chosen[instruction] then
            local kept = uses_where(instruction, function(wire)
                return found.writers[wire] == instruction and not (restored(wire) or wire.external)
            end)
            waiting[region] = waiting[region] or {}
            table.insert(waiting[region], renamed(instruction, kept, {}, true))
            for _, items in ipairs({ inner, instruction.nodes }) do
                for _, item in ipairs(items) do
                    triggers[item] = region
                end
            end
        end
    end
    return list, next(chosen) ~= nil
end
