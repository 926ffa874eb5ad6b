---Moves weight updates to the GPU's side lanes, where they overlap the backward pass and one another.
local core = require("nerv.core")

local SIDE_LANES = core.lane_count - 1

---Summing a tall error for a bias would hold up the product behind it, so it goes second. The step's last two updates
---keep their order, since they run side by side.
---@param instructions nerv.Instruction[]
---@param direct table<nerv.Param, true>
---@return nerv.Instruction[]
local function weights_first(instructions, direct)
    local list = {}
    for i, instruction in ipairs(instructions) do
        list[i] = instruction
    end
    for i = 1, #list - 2 do
        local bias, weight = instructions[i], instructions[i + 1]
        local node = direct[bias.param] and direct[weight.param] and assert(bias.nodes)[1]
        if node and node == assert(weight.nodes)[1] and node.traits.affine then
            list[i], list[i + 1] = weight, bias
        end
    end
    return list
end

---@param instructions nerv.Instruction[]
---@param direct table<nerv.Param, true> parameters whose update no other instruction depends on
---@param place nerv.Place
---@param bounded boolean waits for a lane before reusing it, so that the buffers of its last update can be reused
---@return nerv.Instruction[] instructions with lanes and joins; none is left busy at the end or around plain Lua
return function(instructions, direct, place, bounded)
    local list, busy, lane, owner = {}, {}, 0, nil
    local function join(target)
        if busy[target] then
            local function run()
                core.join_lane(place, target)
            end
            busy[target] = nil
            list[#list + 1] =
                { name = "join", phase = "update", run = run, uses = {}, capturable = true, joins = target }
        end
    end
    local function join_all()
        for target = 1, SIDE_LANES do
            join(target)
        end
    end
    for i, instruction in ipairs(bounded and weights_first(instructions, direct) or instructions) do
        if not instruction.capturable then
            join_all()
        elseif (direct[instruction.param] or instruction.bundle) and i < #instructions then -- lane 0 takes the last
            if instruction.name ~= owner then
                lane, owner = lane % SIDE_LANES + 1, instruction.name
                if bounded then
                    join(lane)
                end
            end
            instruction.lane, busy[lane] = lane, true
        end
        list[#list + 1] = instruction
    end
    join_all()
    return list
end
