---Ending a run for a signal, by an error whose `status` is that which the signal would have given.
local core = require("nerv.core")
local parallel = require("nerv.parallel")

local stop = {}

local Stop = {
    __tostring = function(self)
        return self.message
    end,
}

---@param due? boolean a checkpoint is, by this rank's clock
---@return integer? signal that any rank has caught
---@return boolean due on any rank
function stop.agree(due)
    local any = parallel.max({ core.caught_signal() or 0, due and 1 or 0 })
    return any[1] > 0 and any[1] or nil, any[2] > 0
end

---@param signal integer
---@param path? string of the newest checkpoint
function stop.raise(signal, path)
    local sequel = path and "the same command goes on from " .. path or "there is no checkpoint yet"
    local message = ("stopped by %s; %s"):format(core.signal_names[signal], sequel)
    error(setmetatable({ message = message, status = 128 + signal }, Stop))
end

---@param failure any
---@return boolean
function stop.is_cause(failure)
    return getmetatable(failure) == Stop
end

return stop
