---The directory of a training run. Each of its files is replaced atomically, apart from the log, which grows.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local fs = require("nerv.fs")
local json = require("nerv.json")
local log = require("nerv.log")
local parallel = require("nerv.parallel")
local stop = require("nerv.train.stop")
local stray_bytes = require("nerv.stray_bytes")

---@class nerv.Run: nerv.Part
---@field directory string
---@field writes boolean whether this process is the one that keeps the directory
---@field metrics string[]
---@field log? file* its lock is that of the directory
---@field started? boolean
---@overload fun(directory: string): nerv.Run
local Run = class("nerv.train.Run")
Run.ADVICE = "remove it, or choose another directory with out=DIR"

local MODELS = { "final.safetensors", "final.nerv", "checkpoint.safetensors", "checkpoints/best.safetensors" }
local RECORDS = { "train.log", "settings.json", "metrics.jsonl", "report.html", "valid-joined", "test-joined" }

---Nothing is written until `start`, so that a faulty config leaves nothing behind.
---@param directory string
function Run:__init(directory)
    self.directory, self.metrics, self.writes = directory:match("^(.-[^/])/*$") or directory, {}, parallel.rank == 0
    check.that(not fs.exists(directory) or fs.is_directory(directory), directory, "out", "a directory, not a file")
end

---@param name string
---@return string
function Run:path(name)
    return self.directory .. "/" .. name
end

---The part of a value that JSON can hold: no matrices, functions or long lists of data.
---@param value any
---@param depth integer
---@return any
local function plain(value, depth)
    local kind = type(value)
    if kind == "string" or kind == "boolean" or kind == "number" and value - value == 0 then
        return value
    elseif kind ~= "table" or depth == 0 or getmetatable(value) then
        return nil
    elseif #value > 0 then
        for i = 1, #value do
            if type(value[i]) ~= "string" and type(value[i]) ~= "number" then
                return nil
            end
        end
        return table.concat(value, ",") -- as the command line spells it
    end
    local copy = {}
    for key, item in pairs(value) do
        copy[tostring(key)] = plain(item, depth - 1)
    end
    return next(copy) and copy or nil
end

---@param settings table
---@return string text that of settings.json
function Run.spell_settings(settings)
    return json.encode(plain(settings, 2)) .. "\n"
end

---For a run that starts afresh: only the records of one of ours that saved no model may be replaced.
function Run:check_unused()
    local function refuse(name, why)
        if fs.exists(self:path(name)) then
            check.fail("%s %s; %s", self:path(name), why, Run.ADVICE)
        end
    end
    local models = { unpack(MODELS) }
    for _, name in ipairs(fs.exists(self.directory) and fs.list(self.directory) or {}) do
        models[#models + 1] = name:match("^epoch%-%d+%.nerv$")
    end
    for _, name in ipairs(models) do
        refuse(name, "is from an earlier run, which has no checkpoint to go on from")
    end
    local text = fs.exists(self:path("train.log")) and fs.read(self:path("train.log"))
    local is_ours = text and (text == "" or text:find("nerv %d[%w.]* on "))
    for _, name in ipairs(is_ours and {} or RECORDS) do
        refuse(name, "is not from nerv train, which would replace it")
    end
end

---Takes the directory for this process, until `close`.
function Run:lock()
    if self.log or not self.writes then
        return
    end
    fs.make_dirs(self.directory)
    local file, message = io.open(self:path("train.log"), "a")
    if not file then
        return check.fail("cannot write %s", message)
    elseif not core.lock_file(file) then
        file:close()
        check.fail(
            "another process is training in %s; wait for it, or choose another directory with out=DIR",
            self.directory
        )
    end
    self.log = file
end

---Creates a folder of the run, or clears it of the half-written files that a killed process has left.
---@param folder string
function Run.make_folder(folder)
    fs.make_dirs(folder)
    for _, name in ipairs(fs.list(folder)) do
        if name:find("^%.nerv%-%x+%.tmp$") then
            os.remove(folder .. "/" .. name)
        end
    end
end

---@param settings table
---@param early string[] the log so far
function Run:start(settings, early)
    log.mirror = nil
    if not self.writes then
        return
    end
    self:lock()
    local file = assert(self.log)
    function log.mirror(line)
        file:write(line, "\n")
        file:flush()
    end
    self.started = true
    for _, line in ipairs(early) do
        log.mirror(line)
    end
    Run.make_folder(self.directory)
    fs.write(self:path("settings.json"), stray_bytes.escape(Run.spell_settings(settings)))
end

---Ends the log.
---@param failure? any the error that has ended the run
function Run:close(failure)
    if self.log then
        local format = stop.is_cause(failure) and "%s\n" or "failed: %s\n"
        self.log:write(self.started and failure and format:format(failure) or "")
        self.log:close()
        self.log = nil
    end
end

function Run:write_metrics()
    if self.writes then
        fs.write(self:path("metrics.jsonl"), stray_bytes.escape(table.concat(self.metrics)))
    end
end

---Adds a line to metrics.jsonl; a number that is not finite becomes null.
---@param metrics table<string, any>
function Run:record(metrics)
    local line = {}
    for key, value in pairs(metrics) do
        line[key] = value
        if type(value) == "number" and value - value ~= 0 then
            line[key] = json.null
        end
    end
    table.insert(self.metrics, json.encode(line) .. "\n")
    self:write_metrics()
end

---@return {metrics: string[]} lines in one piece, which is far quicker to encode than many
function Run:save()
    return { metrics = { table.concat(self.metrics) } }
end

---@param saved {metrics: string[]}
function Run:restore(_, saved)
    self.metrics = {}
    for line in table.concat(saved.metrics):gmatch("[^\n]*\n") do
        table.insert(self.metrics, line)
    end
    self:write_metrics()
end

return Run
