---A collection of recordings that augmentation draws from, such as noises or rooms' responses, from any kind of list.
local Corpus = require("nerv.corpus")
local Flaws = require("nerv.flaws")
local List = require("nerv.list")
local audio_folder = require("nerv.audio_folder")
local check = require("nerv.check")
local core = require("nerv.core")
local fs = require("nerv.fs")

local sounds = {}

local GROUP, ANCESTORS = 64, 4

---@param line string a path, perhaps after options, as in Kaldi's rir_list and noise_list
---@return string
local function path_in(line)
    local start
    local after = 1 ---@type integer?
    while after do
        start, after = after, line:match("^%-%-[%w-]+[%s=]+%S+%s+()", after)
    end
    return line:sub(start)
end

---@param path string of a wav.scp, or of a list with a path on each line
---@param allow_pipes? boolean
---@return nerv.RecordingStream
local function read_list(path, allow_pipes)
    local lines = List.lines(path)
    local line = lines()
    local first, folder = path_in(line or ""), path:match("^(.*)/") or "."
    local root, location = fs.root_of(first, folder, ANCESTORS), first == line and first:match("^%S+%s+(.*)")
    if location and not (root or fs.exists(first)) then
        root = fs.root_of((location:gsub(":%d+$", "")), folder, ANCESTORS)
        local script = List(path, "kaldi_script", { allow_pipes = allow_pipes, root = root })
        script.at = script.audio
        return script:each()
    end
    return function()
        local name = line and path_in(line)
        line = line and lines()
        if name and (name == "-" or name:find("|$")) then
            check.fail('%s has "%s" for a path; a command needs a key before it, as in a wav.scp', path, name)
        end
        return name, root and name and not name:find("^/") and root .. "/" .. name or name
    end
end

---@param path string a recording, a folder of them, a data directory, a manifest, a wav.scp or a list of paths
---@param allow_pipes? boolean
---@return nerv.RecordingStream
local function recordings_in(path, allow_pipes)
    if fs.is_directory(path) or path:find("%.jsonl?$") then
        return Corpus(path, { allow_pipes = allow_pipes, ignore_features = true }):each()
    elseif not audio_folder.is_audio(path) then
        return read_list((path:gsub("^scp:", "")), allow_pipes)
    end
    local single = List()
    single:add(path, path)
    return single:each()
end

---@param paths string[]
---@param allow_pipes? boolean
---@return nerv.RecordingStream
function sounds.listed(paths, allow_pipes)
    local number, recordings = 0, function() end ---@type integer, nerv.RecordingStream
    return function()
        local key, source = recordings()
        while not key and number < #paths do
            number = number + 1
            recordings = recordings_in(paths[number], allow_pipes)
            key, source = recordings()
        end
        return key, source
    end
end

---@class nerv.SoundOptions
---@field name string for messages
---@field rate number
---@field cache_size number MB of samples that are held in memory
---@field are_rooms? boolean
---@field report? fun(set: string, flaw: nerv.Flaw)

---Reads every recording through.
---@param recordings nerv.RecordingStream
---@param options nerv.SoundOptions
---@return any handle the C struct, with those that can be used
---@return nerv.Flaws
---@return number seconds in all
function sounds.open(recordings, options)
    local handle = core.open_sounds(options.rate, math.floor(options.cache_size * 1e6), options.are_rooms)
    local flaws, seconds = Flaws(options.name, 0, "files"), 0
    repeat
        local keys, sources = {}, {}
        for key, source in recordings do
            keys[#keys + 1], sources[#sources + 1] = key, source
            if #keys == GROUP then
                break
            end
        end
        for i, found in ipairs(handle:add(sources)) do
            if type(found) == "number" then
                seconds = seconds + found
            else
                found.key = keys[i]
                flaws:add(found)
                if options.report then
                    options.report(options.name, found)
                end
            end
        end
        flaws.total = flaws.total + #keys
    until #keys < GROUP
    return handle, flaws, seconds
end

return sounds
