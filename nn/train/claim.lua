---One process's hold on a run directory: what it has found there, and whether it may go on from that.
local Checkpoints = require("nerv.train.checkpoints")
local Run = require("nerv.train.run")
local check = require("nerv.check")
local class = require("nerv.class")
local fs = require("nerv.fs")
local identity = require("nerv.train.identity")
local json = require("nerv.json")
local stray_bytes = require("nerv.stray_bytes")

---What a command asks for.
---@class nerv.Request
---@field settings table
---@field identity {settings: nerv.Identity, job?: nerv.Identity} the second once the data has been read
---@field chosen table<string, true> as config.load gives them

---@class nerv.Claim
---@field run nerv.Run
---@field request nerv.Request
---@field checkpoints nerv.Checkpoints
---@field newest? nerv.Checkpoint
---@overload fun(directory: string, request: nerv.Request): nerv.Claim
local Claim = class("nerv.train.Claim")

local DATE_AND_TIME = "%-%d+%-%d+$"

---@param directory string
---@param request nerv.Request
function Claim:__init(directory, request)
    self.run, self.request = Run(directory), request
end

function Claim:read_directory()
    self.checkpoints = Checkpoints(self.run, self.request.settings.checkpoints)
    self.newest = self.run.writes and self.checkpoints:newest() or nil
    if self.run.writes and not self.newest then
        self.run:check_unused()
    end
end

---Fails if the directory holds another run than the request's, as far as that is known yet.
function Claim:compare()
    local before, now = self.newest and self.newest.training.identity, self.request.identity
    local changes = before
        and (
            identity.changes(before.settings, now.settings, self.request.chosen)
            or now.job and identity.changes(before.job, now.job)
        )
    if changes then
        local format = "%s holds an earlier run, in which %s. Undo that to go on with it, or else %s"
        check.fail(format, self.run.directory, changes, Run.ADVICE)
    end
end

---Refuses what it can before the data is read. It creates nothing.
function Claim:inspect()
    if fs.exists(self.run:path("train.log")) then
        self.run:lock()
    end
    self:read_directory()
    self:compare()
end

---Takes the directory, once the request is complete.
function Claim:take()
    self:compare()
    if not self.run.log and self.run.writes then
        self.run:lock()
        self:inspect() -- another process may have come and gone meanwhile
    end
end

---@param text string that of a settings.json
---@return string
local function fixed_part(text)
    local settings = json.decode(stray_bytes.restore(text))
    for key in pairs(identity.FREE) do
        settings[key] = nil
    end
    return json.encode(settings)
end

---For a command that names no directory, and so has a new one every time: the latest that it has left unfinished.
---@param request nerv.Request
---@param record table what settings.json is to receive
---@return nerv.Claim?
function Claim.find_unfinished(request, record)
    local folder, own = request.settings.out:match("^(.*)/([^/]*)$")
    local names, wanted = fs.is_directory(folder) and fs.list(folder) or {}, fixed_part(Run.spell_settings(record))
    for i = #names, 1, -1 do
        local directory = folder .. "/" .. names[i]
        local is_candidate = names[i]:gsub(DATE_AND_TIME, "") == own:gsub(DATE_AND_TIME, "")
            and names[i] ~= own
            and fs.exists(directory .. "/settings.json")
            and not fs.exists(directory .. "/checkpoints/finished.json")
        if is_candidate and select(2, pcall(fixed_part, fs.read(directory .. "/settings.json"))) == wanted then
            local claim = Claim(directory, request)
            if pcall(claim.inspect, claim) and claim.newest then
                return claim
            end
            claim.run:close()
        end
    end
end

return Claim
