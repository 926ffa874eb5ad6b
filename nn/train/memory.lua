---Adds to an error about memory the setting that would cure it.
local memory = {}

memory.SMALLER_NETWORK = "make the network smaller"

---So that the innermost advice stands alone.
local last_advised

---@param failure any
---@return boolean
function memory.is_lack(failure)
    return type(failure) == "string"
        and (failure:find("out of [%w ]*memory") or failure:find("not enough memory")) ~= nil
end

---Raises an error again, with the advice if it is about memory.
---@param failure any
---@param advice? string|fun(): string
function memory.rethrow(failure, advice)
    if advice and failure ~= last_advised and memory.is_lack(failure) then
        last_advised = ("%s; %s"):format(failure, type(advice) == "function" and advice() or advice)
        failure = last_advised
    end
    error(failure, 0)
end

---@param advice? string|fun(): string
---@param action function
---@param ... any
---@return any, any results the action's first two
function memory.advising(advice, action, ...)
    local ok, first, second = pcall(action, ...)
    if not ok then
        memory.rethrow(first, advice)
    end
    return first, second
end

---@param gconf table
---@param key string of a number of frames
---@return string advice
function memory.lower(gconf, key)
    return ("lower %s from %s frames"):format(key, gconf[key])
end

return memory
