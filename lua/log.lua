---Messages for people. They go to standard error, so that standard output carries only results.
local check = require("nerv.check")

local log = {}

---Also receives every line; a training run sets it.
---@type fun(line: string)?
log.mirror = nil

---Receives every line in place of standard error; a program that embeds us has it set.
---@type fun(line: string)?
log.sink = nil

---Silences all messages, on a rank that would only repeat those of another.
log.muted = false

local status_shown = false

---@param line string
local function write(line)
    if log.muted then
        return
    elseif log.sink then
        return log.sink(line)
    end
    log.status(nil)
    io.stderr:write(line, "\n")
    if log.mirror then
        log.mirror(line)
    end
end

---Shows a line on a terminal until the next message replaces it; nil removes it.
---@param line string?
function log.status(line)
    line = not log.muted and line or nil
    if line or status_shown then
        io.stderr:write("\r", line or "", "\27[K")
    end
    status_shown = line ~= nil
end

---@param format string
---@param ... any
function log.info(format, ...)
    write(string.format(format, ...))
end

---@param format string
---@param ... any
function log.warning(format, ...)
    write("warning: " .. string.format(format, ...))
end

---@param format string
---@param ... any
function log.error(format, ...)
    check.fail("%s", string.format(format, ...))
end

return log
