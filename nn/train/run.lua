---The directory of a training run. Each of its files is replaced atomically, apart from the log, which grows.
local check = require("nerv.check")
local class = require("nerv.class")
local fs = require("nerv.fs")
local json = require("nerv.json")
local log = require("nerv.log")

---@class nerv.Run
---@field directory string
---@field metrics string[]
---@field early string[] log lines from before the directory was made
---@field log? file*
---@overload fun(directory: string): nerv.Run
local Run = class("nerv.train.Run")

local MODELS = { ["final.safetensors"] = true, ["checkpoint.safetensors"] = true, ["final.nerv"] = true }
local RECORDS = { ["train.log"] = true, ["settings.json"] = true, ["metrics.jsonl"] = true }
local ADVICE = "remove it, or choose another directory with out=DIR"

---Only the records of a run of ours that saved no model may be replaced.
---@param directory string
local function check_unused(directory)
    if not fs.exists(directory) then
        return
    end
    check.that(fs.is_directory(directory), directory, "out", "a directory, not a file")
    local train_log = directory .. "/train.log"
    local is_ours = fs.exists(train_log) and fs.read(train_log):find("nerv %d[%w.]* on ")
    local names = fs.list(directory)
    for i = #names, 1, -1 do -- a final model is named before a checkpoint
        local name = names[i]
        if MODELS[name] or name:find("^epoch%-%d+%.nerv$") then
            check.fail("%s/%s is from an earlier run; %s", directory, name, ADVICE)
        elseif RECORDS[name] and not is_ours then
            check.fail("%s/%s is not from nerv train, which would replace it; %s", directory, name, ADVICE)
        end
    end
end

---Nothing is written until `start`, so that a faulty config leaves nothing behind.
---@param directory string
function Run:__init(directory)
    self.directory, self.metrics, self.early = directory, {}, {}
    check_unused(directory)
    function log.mirror(line)
        table.insert(self.early, line)
    end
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
        local is_flat = type(value[1]) == "string" or type(value[1]) == "number"
        return is_flat and table.concat(value, ",") or nil -- as the command line spells it
    end
    local copy = {}
    for key, item in pairs(value) do
        copy[tostring(key)] = plain(item, depth - 1)
    end
    return next(copy) and copy or nil
end

---@param settings table
function Run:start(settings)
    fs.make_dirs(self.directory)
    fs.write(self:path("settings.json"), json.encode(plain(settings, 2)) .. "\n")
    fs.write(self:path("metrics.jsonl"), "")
    local file, message = io.open(self:path("train.log"), "w")
    if not file then
        return check.fail("%s", message)
    end
    self.log = file
    function log.mirror(line)
        file:write(line, "\n")
        file:flush()
    end
    for _, line in ipairs(self.early) do
        log.mirror(line)
    end
end

---Ends the log.
---@param failure? any the error that has ended the run
function Run:close(failure)
    log.mirror = nil
    if self.log then
        self.log:write(failure and ("failed: %s\n"):format(failure) or "")
        self.log:close()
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
    fs.write(self:path("metrics.jsonl"), table.concat(self.metrics))
end

return Run
