---A plain folder of recordings and transcripts, at any depth (docs/data-formats.md).
local List = require("nerv.list")
local check = require("nerv.check")
local class = require("nerv.class")
local fs = require("nerv.fs")
local log = require("nerv.log")

---@class nerv.AudioFolder
---@field name string
---@field recordings nerv.List their paths, each keyed by its own from the top, without the extension
---@field text_files nerv.List likewise, of every file that may be a transcript or list some
---@field private foreign table<string, string> likewise, of recordings in other formats
---@overload fun(path: string): nerv.AudioFolder
local AudioFolder = class("nerv.AudioFolder")

local AUDIO_EXTENSIONS = { wav = true, flac = true, sph = true, ogg = true, opus = true, mp3 = true }

---What phones and recorders also make.
local FOREIGN_EXTENSIONS = { m4a = true, aac = true, amr = true, wma = true, webm = true, aif = true, aiff = true }

---The parts of their keys by which a recording and a transcript are paired: all, all but the first folder (as with
---wav/ and txt/), or the name. The first that pairs any holds for the whole folder.
local PAIRINGS = { ".*", "/(.*)", "[^/]*$" }

---@param name string
---@return string
local function extension_of(name)
    return (name:match("%.(%w+)$") or ""):lower()
end

---@param name string
---@return boolean
function AudioFolder.is_audio(name)
    return AUDIO_EXTENSIONS[extension_of(name)] == true
end

---@private
---@param folder string
---@param prefix string of the keys
---@param visited table<string, true> folders, since links can lead to one again
function AudioFolder:scan(folder, prefix, visited)
    local identity = assert(fs.identity(folder))
    local names = visited[identity] and {} or fs.list(folder)
    visited[identity] = true
    for _, name in ipairs(names) do
        local path, key = folder .. "/" .. name, (prefix .. name:gsub("%.%w+$", "")):gsub("%s", "_")
        local is_hidden = name:find("^%.")
        local list = AudioFolder.is_audio(name) and self.recordings or name:lower():find("%.txt$") and self.text_files
        if not is_hidden and fs.is_directory(path) then
            self:scan(path, prefix .. name .. "/", visited)
        elseif not is_hidden and list then
            check.context(path, list.add, list, key, path)
        elseif name == "text" then
            self.text_files:add(key .. ".trans", path)
        elseif not is_hidden and FOREIGN_EXTENSIONS[extension_of(name)] then
            self.foreign[key] = path
        end
    end
end

---The folders that have had their warning, since one may serve as several sets.
local warned = {}

---Warns of the recordings that would be left out in silence: those without a copy in a format that is read.
---@private
function AudioFolder:warn_of_foreign()
    local paths = {}
    for _, key in ipairs(check.sorted_keys(self.foreign)) do
        paths[#paths + 1] = not self.recordings:find(key) and self.foreign[key] or nil
    end
    if paths[1] and not warned[self.name] then
        warned[self.name] = true
        log.warning("%d recording(s), such as %s, are left out; convert them to WAV or FLAC", #paths, paths[1])
    end
end

---@param path string
function AudioFolder:__init(path)
    self.name, self.recordings, self.text_files = path, List(), List()
    self.recordings.name, self.foreign = path, {}
    self:scan(path, "", {})
    self:warn_of_foreign()
    if self.recordings:count() == 0 then
        check.fail("%s has no wav.scp; it needs that, feats.scp, or WAV, FLAC, SPHERE, Ogg or MP3 files", path)
    end
end

---@return nerv.List utt2spk the first folder, or else the file, below those that all recordings share
function AudioFolder:speakers()
    local speakers, shared = List(), self.recordings:key(1):match("^.*/") or ""
    for key in self.recordings:each() do
        while key:sub(1, #shared) ~= shared do
            shared = shared:gsub("[^/]*/$", "")
        end
    end
    for key in self.recordings:each() do
        speakers:add(key, key:match("[^/]*", #shared + 1))
    end
    return speakers
end

---@param path string
---@return string words of all its lines
local function read_transcript(path)
    local lines = {}
    for line in List.lines(path) do
        lines[#lines + 1] = table.concat(List.words(line), " ")
    end
    local stem, text = path:sub(1, -5), table.concat(lines, " ")
    local after_numbers = text:match("^%d+ %d+ (.*)") -- TIMIT's words follow two of samples
    return after_numbers and (fs.exists(stem .. ".PHN") or fs.exists(stem .. ".phn")) and after_numbers or text
end

---@param keys fun(): string?
---@param pairing string
---@return table<string, string|false> keys by that part of them; false where several share it
local function by_part(keys, pairing)
    local found = {}
    for key in keys do
        local part = key:match(pairing)
        if part then
            found[part] = found[part] == nil and key
        end
    end
    return found
end

---@private
---@return nerv.List lines of the keyed files, each under the key that a file of its name beside them would have
function AudioFolder:listed_transcripts()
    local lines = List()
    for file_key, path in self.text_files:each() do
        local folder = file_key:match("^.*/") or ""
        for name, text in (file_key:find("%.trans$") and List(path, "words") or List()):each() do
            if not (self.text_files:find(folder .. name) or lines:find(folder .. name)) then
                lines:add(folder .. name, text)
            end
        end
    end
    return lines
end

---@return nerv.List text of the recordings that have a transcript
function AudioFolder:transcripts()
    local texts, files, lines = List(), self.text_files, self:listed_transcripts()
    texts.name = "the list of transcripts in " .. self.name
    for _, pairing in ipairs(PAIRINGS) do
        local next_file, next_line = files:each(), lines:each()
        local sources = by_part(function()
            return next_file() or next_line()
        end, pairing)
        local recordings = by_part(self.recordings:each(), pairing)
        for key in self.recordings:each() do
            local source = recordings[key:match(pairing)] and sources[key:match(pairing)]
            if source then
                texts:add(key, files:find(source) and read_transcript(files:get(source)) or lines:get(source))
            end
        end
        if texts:count() > 0 then
            break
        end
    end
    return texts
end

return AudioFolder
