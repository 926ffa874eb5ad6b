---Bundles small updates. A deep network has hundreds of biases, gains and weights, none of which fills a GPU.
local optimizer = require("nerv.optimizer")

---A step with fewer small updates hides them in its lanes. A larger weight is best updated inside its product.
local WORTHWHILE, SMALL_WEIGHT = 32, 2 ^ 20

---A bundle keeps its operands' buffers from being reused, so it ends at this many weights or members.
local MOST_WEIGHTS, MOST_MEMBERS, MOST_FRUGAL_MEMBERS = 3e6, 400, 16

---@param members nerv.Instruction[]
---@param direct table<nerv.Param, true> the plan's
---@return nerv.Instruction
local function bundle_of(members, direct)
    local uses, nodes = {}, {}
    for _, member in ipairs(members) do
        for _, wire in ipairs(member.uses) do
            uses[#uses + 1] = wire
        end
        nodes[#nodes + 1] = assert(member.nodes)[1]
    end
    local function run(values, batch)
        optimizer.summing_together(direct, function()
            for _, member in ipairs(members) do
                member.run(values, batch)
            end
        end)
    end
    local name = ("the bundle from %s on"):format(members[1].name)
    return { name = name, phase = "update", run = run, uses = uses, capturable = true, nodes = nodes, bundle = members }
end

---@param instructions nerv.Instruction[]
---@param direct table<nerv.Param, true> parameters whose update no other instruction depends on
---@param frugal? boolean memory matters more than time
---@return nerv.Instruction[]
return function(instructions, direct, frugal)
    local sizes, left = {}, 0
    for i, instruction in ipairs(instructions) do
        local weight = direct[instruction.param] and instruction.param.trans
        local size = weight and weight:nrow() * weight:ncol()
        if size and (weight:nrow() == 1 or instruction.multiplies and size <= SMALL_WEIGHT) then
            sizes[i], left = size, left + 1
        end
    end
    if left < WORTHWHILE then
        return instructions
    end
    local list, members, weights = {}, {}, 0
    for i, instruction in ipairs(instructions) do
        table.insert(sizes[i] and members or list, instruction)
        left, weights = left - (sizes[i] and 1 or 0), weights + (sizes[i] or 0)
        local is_full = weights >= MOST_WEIGHTS or #members >= (frugal and MOST_FRUGAL_MEMBERS or MOST_MEMBERS)
        -- A layer's bias and weight stay together, so that one kernel sums both, whatever the bundles' size.
        local same_layer = members[1] and sizes[i + 1] and instructions[i + 1].nodes[1] == members[#members].nodes[1]
        if is_full and not same_layer or members[1] and left == 0 then
            list[#list + 1], members, weights = bundle_of(members, direct), {}, 0
        end
    end
    return list
end
