---Progress through a pass: a bar on a terminal, and otherwise a plain line now and then.
local class = require("nerv.class")
local core = require("nerv.core")
local fs = require("nerv.fs")
local log = require("nerv.log")

local BAR_WIDTH, BAR_SECONDS, LINE_SECONDS = 16, 0.2, 30

---@class nerv.Progress
---@field title string
---@field total? integer frames, if known
---@field before integer frames that were done before it started
---@field on_terminal boolean
---@field started number
---@field looked number
---@field printed number
---@overload fun(title: string, total: integer?, before: integer): nerv.Progress
local Progress = class("nerv.train.Progress")

---@param title string
---@param total? integer
---@param before integer
function Progress:__init(title, total, before)
    local now = core.now()
    self.title, self.total, self.before, self.on_terminal = title, total, before, fs.is_terminal(2)
    self.started, self.looked, self.printed = now, now, now
end

---Whether it is time to look at the statistics again, which waits for the GPU.
---@return boolean
function Progress:is_due()
    return core.now() - self.looked >= BAR_SECONDS
end

---@param frames integer so far
---@param loss? number
function Progress:show(frames, loss)
    local now, parts = core.now(), { self.title }
    local rate = (frames - self.before) / (now - self.started)
    self.looked = now
    local share = self.total and math.min(1, frames / self.total)
    if share and self.on_terminal then
        local filled = math.floor(share * BAR_WIDTH)
        table.insert(parts, "[" .. ("="):rep(filled) .. (" "):rep(BAR_WIDTH - filled) .. "]")
    end
    table.insert(parts, share and ("%3d%%"):format(100 * share) or ("%d frames"):format(frames))
    parts[#parts + 1] = loss and ("loss %.4f"):format(loss)
    table.insert(parts, ("%.0f frames/s"):format(rate))
    if share then
        local left = math.ceil((1 - share) * self.total / rate)
        table.insert(parts, ("%d:%02d left"):format(left / 60, left % 60))
    end
    if self.on_terminal then
        log.status(table.concat(parts, "  "))
    elseif now - self.printed >= LINE_SECONDS then
        self.printed = now
        log.info("%s", table.concat(parts, "  "))
    end
end

return Progress
