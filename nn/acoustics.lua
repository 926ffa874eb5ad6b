---Rooms, noises and a volume, drawn for each utterance (docs/training-data.md).
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local limits = require("nerv.limits")
local log = require("nerv.log")
local random = require("nerv.random")
local sounds = require("nerv.sounds")

---@class nerv.AcousticsOptions
---@field noise? any a path, a table of `files`, `snr`, `probability` and `cache_size`, or a list of those tables
---@field rooms? any a path, or a table of `files`, `probability` and `cache_size`
---@field volume? number|number[] dB
---@field name? string what messages call the noise
---@field allow_pipes? boolean
---@field max_skipped? number percent of a list's files
---@field report? fun(set: string, flaw: nerv.Flaw) is told of each file that cannot be used, and none is then too many

---@class nerv.Acoustics
---@field rate number
---@field handle? any the C struct, which a loader's threads may share; nil if a list had no usable file to `report`
---@overload fun(rate: number, options: nerv.AcousticsOptions): nerv.Acoustics
local Acoustics = class("nerv.Acoustics")

local OPTIONS =
    { noise = true, rooms = true, volume = true, name = true, allow_pipes = true, max_skipped = true, report = true }
local DEFAULTS = {
    noise = { files = {}, snr = { 0, 20 }, probability = 0.8, cache_size = 256 },
    rooms = { files = {}, probability = 0.5, cache_size = 256 },
}
local MAX_DECIBELS, MAX_NOISES = 100, 8

---@param given any a number, or a list of the least and the most
---@param name string
---@return {least: number, most: number}
local function read_decibels(given, name)
    local range = type(given) == "number" and { given } or given
    local is_range = type(range) == "table" and (#range == 1 or #range == 2) and #check.sorted_keys(range) == #range
    check.that(is_range, given, name, "a number of decibels, or a range such as {0, 20}")
    local least = check.within(range[1], name, -MAX_DECIBELS, MAX_DECIBELS)
    return { least = least, most = check.within(range[#range], "the end of " .. name, least, MAX_DECIBELS) }
end

---A noise or the rooms with every key, and with lists for `files` and `snr`, so that arguments can set those.
---@param given any
---@param kind "noise"|"rooms"
---@param name? string
---@return table
function Acoustics.complete(given, kind, name)
    local fields, complete = type(given) == "string" and { files = given } or given, {}
    check.that(type(fields) == "table", given, name or kind, "a path, or a table such as {files = PATH}")
    check.known_keys(fields, DEFAULTS[kind], name or kind)
    for key, default in pairs(DEFAULTS[kind]) do
        local value = fields[key] == nil and default or fields[key]
        complete[key] = type(default) == "table" and type(value) ~= "table" and { value ~= "" and value or nil }
            or value
    end
    return complete
end

---@private
---@param given any
---@param kind "noise"|"rooms"
---@param name string
---@param options nerv.AcousticsOptions
---@return table? description for core.open_acoustics; nil if no file can be used
function Acoustics:describe(given, kind, name, options)
    local fields = Acoustics.complete(given, kind, name)
    local description = {
        probability = check.within(fields.probability, name .. ".probability", 0, 1),
        snr = fields.snr and read_decibels(fields.snr, name .. ".snr"),
    }
    for _, key in ipairs(check.sorted_keys(fields.files)) do
        local is_path = type(key) == "number" and type(fields.files[key]) == "string"
        check.that(is_path, fields.files[key], ("%s.files[%s]"):format(name, key), "a path")
    end
    if #fields.files == 0 then
        check.that(kind == "noise", nil, name .. ".files", "the path of a folder or a list of responses")
        log.info("%s: no files are given, so it is synthesised", name)
        return description
    end
    local reading = { name = name, rate = self.rate, are_rooms = kind == "rooms", report = options.report }
    reading.cache_size = check.within(fields.cache_size, name .. ".cache_size", 0, 1e9)
    local opened, handle, flaws, seconds = pcall(sounds.open, sounds.listed(fields.files, options.allow_pipes), reading)
    if not opened then
        check.rethrow(handle, name)
    end
    check.that(flaws.total > 0, 0, name .. ": the number of files", "at least 1")
    log.info("%s", flaws:summary(math.ceil(seconds), 0, "s"))
    if not options.report then
        flaws:accept(options.max_skipped or flaws.MAX_SKIPPED)
    end
    description.sounds = handle
    return flaws.count < flaws.total and description or nil
end

---Reads every file of the lists once.
---@param rate number of the speech, to which the files are resampled
---@param options nerv.AcousticsOptions
function Acoustics:__init(rate, options)
    check.known_keys(options, OPTIONS, "Acoustics")
    self.rate = check.within(rate, "the rate", 1, 2 ^ 22)
    local description = { noises = {}, volume = read_decibels(options.volume or 0, "volume") }
    local name = options.name or "noise"
    local several = type(options.noise) == "table" and options.noise[1] ~= nil
    local noises, usable = several and options.noise or { options.noise or nil }, true
    check.that(#noises == #check.sorted_keys(noises), noises, "noise", "either a list of noises or the keys of one")
    limits.check(#noises, "the number of noises", MAX_NOISES)
    for i, noise in ipairs(noises) do
        description.noises[i] = self:describe(noise, "noise", several and ("%s[%d]"):format(name, i) or name, options)
        usable = usable and description.noises[i] ~= nil
    end
    if options.rooms then
        description.rooms = self:describe(options.rooms, "rooms", "rooms", options)
        usable = usable and description.rooms ~= nil
    end
    self.handle = usable and core.open_acoustics(description) or nil
end

---@param samples nerv.Matrix an MMatrixFloat, 1 x n
---@param seed? integer without one, each call draws anew
---@param power? number the mean square against which noise is scaled; by default that of the samples
---@return nerv.Matrix changed
function Acoustics:apply(samples, seed, power)
    local handle = self.handle or check.fail("a list of noises or rooms has no file that can be used")
    return handle:apply(samples, self.rate, random.key(seed), power)
end

return Acoustics
