---A run's checkpoints: their files, when one is due, and which are kept. docs/checkpoints.md describes them.
local Run = require("nerv.train.run")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local fs = require("nerv.fs")
local json = require("nerv.json")
local log = require("nerv.log")
local memory = require("nerv.train.memory")
local safetensors = require("nerv.safetensors")

---Of the metadata `training`. The first had no number, and too little to resume from.
local VERSION = 2

---@class nerv.Checkpoint
---@field path string
---@field tensors table<string, nerv.Matrix>
---@field training table

---@class nerv.Checkpoints
---@field run nerv.Run
---@field options {seconds: number, keep: integer}
---@field names string[] oldest first
---@field damaged string[]
---@field writer nerv.Writer
---@field last_saved number
---@overload fun(run: nerv.Run, options: {seconds: number, keep: integer}): nerv.Checkpoints
local Checkpoints = class("nerv.train.Checkpoints")

Checkpoints.DEFAULTS = { seconds = 600, keep = 3 }

---@param options any
function Checkpoints.validate(options)
    check.known_keys(options, Checkpoints.DEFAULTS, "checkpoints")
    local seconds = options.seconds
    check.that(type(seconds) == "number" and seconds >= 0, seconds, "checkpoints.seconds", "a number from 0")
    check.integer(options.keep, "checkpoints.keep", 1)
end

---@param name string
---@return number? place that sorts it among the others; nil if it is no checkpoint's
local function place_of(name)
    local epoch, batch = name:match("^epoch%-(%d+)%-batch%-(%d+)%.safetensors$")
    epoch = epoch or name:match("^epoch%-(%d+)%.safetensors$")
    return epoch and tonumber(epoch) * 2 ^ 32 + (batch and tonumber(batch) - 2 ^ 32 or 0)
end

---@param run nerv.Run
---@param options {seconds: number, keep: integer}
function Checkpoints:__init(run, options)
    self.run, self.options, self.names, self.damaged = run, options, {}, {}
    self.writer, self.last_saved = core.new_writer(), core.now()
    for _, name in ipairs(fs.is_directory(self:path()) and fs.list(self:path()) or {}) do
        self.names[#self.names + 1] = place_of(name) and name or nil
    end
    table.sort(self.names, function(a, b)
        return place_of(a) < place_of(b)
    end)
end

---@param name? string
---@return string path of that file in their folder, or else of the folder
function Checkpoints:path(name)
    return self.run:path(name and "checkpoints/" .. name or "checkpoints")
end

-- ---- Reading ----

---JSON has no infinity or NaN, so each becomes {["$number"] = its name}.
---@param value any
---@return any
local function spell_numbers(value)
    if type(value) == "number" and value - value ~= 0 then
        return { ["$number"] = tostring(value) }
    elseif type(value) ~= "table" then
        return value
    end
    local copy = {}
    for key, item in pairs(value) do
        copy[key] = spell_numbers(item)
    end
    return copy
end

---@param value any is changed
---@return any
local function read_numbers(value)
    for key, item in pairs(type(value) == "table" and value or {}) do
        value[key] = read_numbers(item)
    end
    return type(value) == "table" and tonumber(value["$number"]) or value
end

---@param value table
---@return string
function Checkpoints.encode(value)
    return json.encode(spell_numbers(value))
end

---@param text string
---@param where string
---@return any
function Checkpoints.decode(text, where)
    return read_numbers(json.decode(text, where))
end

---@param path string
---@return nerv.Checkpoint
function Checkpoints.load(path)
    local tensors, metadata = safetensors.load(path)
    if not (metadata.format == "nerv" and metadata.crc32 and metadata.training) then
        check.fail("%s: it has no checksum, or no state of training", path)
    end
    local training = Checkpoints.decode(metadata.training, path .. ": its state of training")
    check.that(type(training) == "table", training, path .. ": its state of training", "a JSON object")
    return { path = path, tensors = tensors, training = training }
end

---Opens the newest checkpoint that is whole. Nothing is written.
---@return nerv.Checkpoint? checkpoint nil only if there is none at all, whole or not
function Checkpoints:newest()
    while self.names[1] do
        local ok, result = pcall(Checkpoints.load, self:last())
        if ok then
            local version = result.training.version
            check.that(
                version == VERSION,
                version,
                result.path .. ": its version",
                VERSION .. "; a later nerv may open it"
            )
            return result
        elseif memory.is_lack(result) then
            error(result, 0)
        end
        log.warning("%s", result)
        table.insert(self.damaged, table.remove(self.names))
    end
    if self.damaged[1] then
        check.fail("no checkpoint in %s is whole; restore one, or choose another directory with out=DIR", self:path())
    end
end

---@return table<string, number>? results on the test set, or none, if the run has finished
function Checkpoints:results()
    local path = self:path("finished.json")
    if fs.exists(path) and fs.exists(self.run:path("final.safetensors")) then
        return Checkpoints.decode(fs.read(path), path)
    end
end

-- ---- Writing ----

---Makes the folder, and sets damaged files aside.
function Checkpoints:start()
    if not self.run.writes then
        return
    end
    Run.make_folder(self:path())
    for _, name in ipairs(self.damaged) do
        os.rename(self:path(name), self:path(name .. ".damaged"))
    end
    os.remove(self:path("finished.json"))
end

---Also raises if the last checkpoint could not be written.
---@return boolean due whether it is time for another; never while one is being written
function Checkpoints:is_due()
    if self.writer:is_busy() then
        return false
    end
    self:wait()
    return core.now() - self.last_saved >= self.options.seconds
end

---Starts the wait for the next anew.
function Checkpoints:postpone()
    self.last_saved = core.now()
end

---Returns once the last checkpoint is on disk, or raises.
function Checkpoints:wait()
    self.writer:finish()
end

---@class nerv.CheckpointPlace
---@field epoch integer
---@field batches? integer of that epoch, unless it has ended
---@field kept? boolean the epoch has not been undone ...
---@field best? boolean ... and is the best so far

---Copies the tensors, and has them written in the background.
---@param place nerv.CheckpointPlace
---@param model nerv.Model
---@param tensors table<string, nerv.Matrix> beyond the model's
---@param training table all else; it gains the version
function Checkpoints:save(place, model, tensors, training)
    local name = ("epoch-%d%s.safetensors"):format(place.epoch, place.batches and "-batch-" .. place.batches or "")
    local paths, obsolete = { self:path(name) }, {}
    paths[#paths + 1] = place.kept and self.run:path("checkpoint.safetensors") or nil
    paths[#paths + 1] = place.best and self:path("best.safetensors") or nil
    self.names[#self.names + 1] = self.names[#self.names] ~= name and name or nil
    while #self.names > self.options.keep do
        table.insert(obsolete, self:path(table.remove(self.names, 1)))
    end
    if self.run.writes then
        local all, metadata = model:serialize(true)
        for key, tensor in pairs(tensors) do
            all[key] = tensor
        end
        training.version = VERSION
        metadata.training = Checkpoints.encode(training)
        self:wait()
        check.context(paths[1], safetensors.save_in_background, self.writer, paths, obsolete, all, metadata)
    end
    self:postpone()
end

---@return string? path of the newest
function Checkpoints:last()
    return self.names[1] and self:path(self.names[#self.names])
end

---Marks the run as finished.
---@param results? table<string, number>
function Checkpoints:finish(results)
    if self.run.writes then
        fs.write(self:path("finished.json"), Checkpoints.encode(results or {}) .. "\n")
    end
end

return Checkpoints
