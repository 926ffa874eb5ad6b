---The utterances of a set that cannot be used, counted by kind, and the limit on how many that may be.
local check = require("nerv.check")
local class = require("nerv.class")
local log = require("nerv.log")

---@class nerv.Flaw
---@field key string
---@field kind string completes "3 utterances ..."
---@field message string

---@alias nerv.FlawKind {count: integer, first: nerv.Flaw, others?: nerv.Flaw[]} with the next few

---@class nerv.Flaws
---@field name string the set's
---@field total integer its utterances
---@field noun string what messages call them
---@field count integer those that are flawed
---@field kinds table<string, nerv.FlawKind>
---@overload fun(name: string, total: integer, noun?: string): nerv.Flaws
local Flaws = class("nerv.Flaws")

---The percent of a set that may be flawed, unless the user says otherwise.
Flaws.MAX_SKIPPED = 5

local MOST_KEPT = 10 -- of each kind

---@param name string
---@param total integer
---@param noun? string
function Flaws:__init(name, total, noun)
    self.name, self.total, self.noun, self.count, self.kinds = name, total, noun or "utterances", 0, {}
end

---@param flaw nerv.Flaw
function Flaws:add(flaw)
    local kind = self.kinds[flaw.kind] or { count = 0, first = flaw, others = {} }
    if kind.count > 0 and kind.count < MOST_KEPT then
        kind.others[kind.count] = flaw
    end
    self.kinds[flaw.kind], kind.count, self.count = kind, kind.count + 1, self.count + 1
end

---Takes those of an earlier reading of the set.
---@param kinds table<string, nerv.FlawKind>
function Flaws:recall(kinds)
    self.kinds = kinds
    for _, kind in pairs(kinds) do
        self.count = self.count + kind.count
    end
end

---@param size integer of the usable utterances
---@param trimmed integer utterances
---@param unit? string of the size; frames by default
---@return string
function Flaws:summary(size, trimmed, unit)
    local reasons = {}
    for i, kind in ipairs(check.sorted_keys(self.kinds)) do
        reasons[i] = ("%d %s"):format(self.kinds[kind].count, kind)
    end
    return ("%s: %d %s, %d %s"):format(self.name, self.total - self.count, self.noun, size, unit or "frames")
        .. (trimmed > 0 and ("; %d trimmed to equal lengths"):format(trimmed) or "")
        .. (self.count > 0 and ("; %d skipped: %s"):format(self.count, table.concat(reasons, ", ")) or "")
end

---@param max_skipped number percent of the utterances
---@return boolean
function Flaws:exceed(max_skipped)
    return self.count == self.total or 100 * self.count > max_skipped * self.total
end

---Shows the first flaw of each kind, and fails if they are too many.
---@param max_skipped number
function Flaws:accept(max_skipped)
    local commonest
    for _, name in ipairs(check.sorted_keys(self.kinds)) do
        local kind = self.kinds[name]
        log.warning('%s: "%s": %s', self.name, kind.first.key, kind.first.message)
        commonest = commonest and commonest.count >= kind.count and commonest or kind
    end
    if commonest and self:exceed(max_skipped) then
        local some = "%d of %d %s cannot be used, more than max_skipped=%g percent"
        local verdict = self.count < self.total and some:format(self.count, self.total, self.noun, max_skipped)
            or ("none of its %d %s can be used"):format(self.total, self.noun)
        local flaw = commonest.first
        check.fail('%s: %s (`nerv check` lists them); "%s": %s', self.name, verdict, flaw.key, flaw.message)
    end
end

return Flaws
