---Gives wires their buffers. Wires whose lives do not overlap share one.

---@class nerv.Buffer
---@field width integer
---@field storage string
---@field stride number
---@field height? integer

---The index of the instruction after which each wire is dead.
---@param instructions nerv.Instruction[]
---@param separate_phases boolean
---@return table<nerv.Wire, number>
local function lifetimes(instructions, separate_phases)
    local last, phase, on_lane = {}, {}, {}
    for i, instruction in ipairs(instructions) do
        for _, wire in ipairs(instruction.uses) do
            phase[wire] = phase[wire] or instruction.phase
            -- A script may repeat any phase, so what passes between two must last.
            local lasts = wire.reserved or separate_phases and phase[wire] ~= instruction.phase
            last[wire] = math.max(last[wire] or 0, lasts and math.huge or i)
            if instruction.lane then
                on_lane[instruction.lane] = on_lane[instruction.lane] or {}
                table.insert(on_lane[instruction.lane], wire)
            end
        end
        if instruction.joins then
            for _, wire in ipairs(on_lane[instruction.joins]) do
                last[wire] = math.max(last[wire], i)
            end
            on_lane[instruction.joins] = nil
        end
    end
    return last
end

---Removes and returns the narrowest free buffer that fits, unless it is far too wide.
---@param free nerv.Buffer[]
---@param wire nerv.Wire
---@return nerv.Buffer?
local function take(free, wire)
    local best
    for i, buffer in ipairs(free) do
        local alike = buffer.storage == wire.storage and buffer.stride == wire.stride and buffer.height == wire.height
        local fits = alike and buffer.width >= wire.width and buffer.width <= 2 * wire.width
        if fits and not (best and free[best].width < buffer.width) then
            best = i
        end
    end
    return best and table.remove(free, best)
end

---@param instructions nerv.Instruction[] in the order of running
---@param reuse boolean
---@param separate_phases boolean
---@return table<nerv.Wire, nerv.Buffer>
return function(instructions, reuse, separate_phases)
    local last, buffers, free, dying = lifetimes(instructions, separate_phases), {}, {}, {}
    for i, instruction in ipairs(instructions) do
        for _, wire in ipairs(instruction.uses) do
            if not wire.external and not buffers[wire] then
                local shares = reuse and not wire.reserved and not (separate_phases and last[wire] == math.huge)
                buffers[wire] = shares and take(free, wire)
                    or { width = wire.width, storage = wire.storage, stride = wire.stride, height = wire.height }
                dying[last[wire]] = dying[last[wire]] or {}
                table.insert(dying[last[wire]], buffers[wire])
            end
        end
        for _, buffer in ipairs(dying[i] or {}) do
            free[#free + 1] = buffer
        end
    end
    return buffers
end
