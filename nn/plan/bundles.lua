---Bundles the updates of biases and gains. A deep network has hundreds, each far too small for a launch of its own.
local optimizer = require("nerv.optimizer")

---A bundle keeps its errors' buffers from being reused, and a step with few such updates hides them in its lanes.
local BUNDLE_SIZE, WORTHWHILE = 22, 32

---@param members nerv.Instruction[]
---@return nerv.Instruction
local function bundle_of(members)
    local uses, nodes = {}, {}
    for _, member in ipairs(members) do
        for _, wire in ipairs(member.uses) do
            uses[#uses + 1] = wire
        end
        nodes[#nodes + 1] = assert(member.nodes)[1]
    end
    local function run(values, batch)
        optimizer.summing_together(function()
            for _, member in ipairs(members) do
                member.run(values, batch)
            end
        end)
    end
    local name = ("the biases and gains from %s on"):format(members[1].name)
    return { name = name, phase = "update", run = run, uses = uses, capturable = true, nodes = nodes, bundle = true }
end

---@param instructions nerv.Instruction[]
---@param direct table<nerv.Param, true> parameters whose update no other instruction depends on
---@return nerv.Instruction[]
return function(instructions, direct)
    local joins, left = {}, 0
    for i, instruction in ipairs(instructions) do
        joins[i] = direct[instruction.param] and instruction.param.trans:nrow() == 1
        left = left + (joins[i] and 1 or 0)
    end
    if left < WORTHWHILE then
        return instructions
    end
    local list, members = {}, {}
    for i, instruction in ipairs(instructions) do
        table.insert(joins[i] and members or list, instruction)
        left = left - (joins[i] and 1 or 0)
        if #members == BUNDLE_SIZE or members[1] and left == 0 then
            list[#list + 1], members = bundle_of(members), {}
        end
    end
    return list
end
