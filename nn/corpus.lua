---A set of utterances, from a Kaldi data directory, a JSON Lines manifest or a folder of recordings. The last two are
---held as the lists that a data directory would have.
local AudioFolder = require("nerv.audio_folder")
local List = require("nerv.list")
local check = require("nerv.check")
local class = require("nerv.class")
local fs = require("nerv.fs")
local json = require("nerv.json")
local kaldi = require("nerv.kaldi")

---@class nerv.CorpusOptions: nerv.ScriptOptions
---@field ignore_features? boolean work from the audio even where there is a feats.scp

---Its keys are those of feats.scp, else of segments, else of wav.scp.
---@class nerv.Corpus: nerv.Keyed
---@field features? nerv.Archive feats.scp
---@field folder? nerv.AudioFolder if it is a plain one
---@field private lists table<string, nerv.List|false> by file name; read on first use
---@field private options nerv.ScriptOptions
---@overload fun(path: string, options?: nerv.CorpusOptions): nerv.Corpus
local Corpus = class("nerv.Corpus", "nerv.Keyed")

---@type table<string, nerv.ListFormat>
local FORMATS =
    { ["wav.scp"] = "kaldi_script", segments = "words", text = "words", utt2spk = "words", utt2dur = "words" }

---@param record table<string, any>
---@param field string
---@param needed "string"|"number"
---@return any value nil if absent
local function optional(record, field, needed)
    local value = record[field]
    if value == nil or value == json.null then
        return nil
    elseif type(value) ~= needed or (needed == "number" and value < 0) or tostring(value):find("\0", 1, true) then
        local wanted = needed == "number" and "a number of seconds" or "a string without zero bytes"
        error(("%s is %s; it needs to be %s"):format(field, json.encode(value), wanted), 0)
    end
    return value
end

---@param record table<string, any>
---@param field string
---@return string?
local function identifier(record, field)
    local value = type(record[field]) == "number" and tostring(record[field]) or optional(record, field, "string")
    return value and (value:gsub("%s", "_"))
end

---@param lists table<string, nerv.List>
---@param record any one line of a manifest
---@param root string
local function add_record(lists, record, root)
    local path = type(record) == "table" and optional(record, "audio_filepath", "string")
    if not path or path == "" or path:find("|%s*$") then
        error("the line needs to be an object with a file's path as audio_filepath", 0)
    end
    local offset, duration = optional(record, "offset", "number"), optional(record, "duration", "number")
    local text, speaker = optional(record, "text", "string"), identifier(record, "speaker")
    local key = identifier(record, "id")
        or path:gsub("%.%w+$", ""):gsub("%s", "_") .. (offset and offset > 0 and "-" .. offset or "")
    lists["wav.scp"]:add(key, path:find("^/") and path or root .. "/" .. path)
    if offset then
        lists.segments:add(key, ("%s %.17g %.17g"):format(key, offset, duration and offset + duration or -1))
    end
    local words = text and table.concat(List.words((text:gsub("[\n\v\f\r]", " "))), " ")
    for name, value in pairs({ text = words, utt2spk = speaker, utt2dur = duration }) do
        lists[name]:add(key, tostring(value))
    end
end

---@param source string what messages call them
---@return table<string, nerv.List>
local function empty_lists(source)
    local lists = {}
    for name in pairs(FORMATS) do
        lists[name] = List()
        lists[name].name = source
    end
    return lists
end

---@param path string
---@param root? string
---@return table<string, nerv.List>
local function read_manifest(path, root)
    local lists, kind = empty_lists(path), path:match("%.(ark)$") or path:match("%.(scp)$")
    if kind then
        check.fail("%s is not a data directory or a manifest; it needs a specifier such as %s:%s", path, kind, path)
    elseif AudioFolder.is_audio(path) then
        check.fail("%s is one recording; a folder of them, a data directory or a manifest is needed", path)
    end
    root = root or path:match("^(.*)/") or "."
    for line, number in List.lines(path) do
        if line == "[" or line:find("^%[%s*{") then
            check.fail("%s is a JSON array; a manifest needs an object on each line, as from jq -c '.[]'", path)
        end
        local ok, record = pcall(json.decode, line, "the line")
        if ok then
            ok, record = pcall(add_record, lists, record, root)
        end
        if not ok then
            check.rethrow(record, path .. ":" .. number)
        end
    end
    return lists
end

---@param path string a data directory, a manifest or a folder of recordings
---@param options? nerv.CorpusOptions
function Corpus:__init(path, options)
    options = options or {}
    check.known_keys(options, { allow_pipes = true, root = true, ignore_features = true }, "Corpus")
    self.name, self.lists = path, {}
    self.options = { allow_pipes = options.allow_pipes, root = options.root }
    local is_manifest, has_lists = not fs.is_directory(path), false
    for _, name in ipairs({ "wav.scp", "feats.scp", "segments" }) do
        has_lists = has_lists or not is_manifest and fs.exists(path .. "/" .. name)
    end
    if is_manifest then
        self.lists = read_manifest(path, options.root)
        self.index = self.lists["wav.scp"].index
        self:complete_segments()
        return
    elseif not has_lists then
        self.folder = AudioFolder(path)
        self.lists = { ["wav.scp"] = self.folder.recordings, utt2spk = self.folder:speakers(), utt2dur = false }
    end
    if fs.exists(path .. "/feats.scp") and not options.ignore_features then
        self.features = kaldi.Archive("scp:" .. path .. "/feats.scp", self.options --[[@as nerv.ReadOptions]])
    end
    local keyed = self.features or self:list("segments") or self:list("wav.scp")
    if not keyed then
        return check.fail("%s has no wav.scp; a data directory needs that or feats.scp", path)
    end
    self.index = keyed.index
end

---One whose lists the caller fills, with the same keys in each.
---@param name string
---@return nerv.Corpus
function Corpus.empty(name)
    local lists = empty_lists(name)
    return setmetatable({ name = name, lists = lists, index = lists["wav.scp"].index }, Corpus --[[@as table]])
end

---Ends the filling of lists in which only some utterances may have segments: as in a data directory, all or none do.
function Corpus:complete_segments()
    local segments = self.lists.segments --[[@as nerv.List]]
    if segments:count() == 0 then
        self.lists.segments = false
        return
    end
    for number = 1, self:count() do
        local key = self:key(number)
        if not segments:find(key) then
            segments:add(key, key .. " 0 -1")
        end
    end
end

---@param name "wav.scp"|"segments"|"text"|"utt2spk"|"utt2dur"
---@return nerv.List? list nil if there is no such file
function Corpus:list(name)
    if self.folder and name == "text" then
        self.lists.text = self.lists.text or self.folder:transcripts()
    elseif self.lists[name] == nil then
        local path = self.name .. "/" .. name
        self.lists[name] = fs.exists(path) and List(path, FORMATS[name], self.options)
        local recordings = name == "wav.scp" and not self.options.root and self.lists[name]
        local root = recordings and recordings:count() > 0 and fs.root_of(recordings:at(1), self.name, 1)
        if root then
            self.lists[name] = List(path, FORMATS[name], { allow_pipes = self.options.allow_pipes, root = root })
        end
    end
    return self.lists[name] or nil
end

---@param list? nerv.List
---@param key string
---@return string?
local function lookup(list, key)
    local number = list and list:find(key)
    return list and number and list:at(number)
end

---@param segments? nerv.List
---@param key string
---@return string recording
---@return number? start
---@return number? stop -1 for the end
local function segment_of(segments, key)
    if not segments then
        return key
    end
    local line = segments:get(key)
    local fields = List.words(line)
    local start, stop = tonumber(fields[2]), tonumber(fields[3])
    if not (#fields == 3 and start and stop and start >= 0 and (stop > start or stop == -1)) then
        local format = '%s: "%s" is followed by "%s"; a recording, a start and a later end are needed'
        check.fail(format, segments.name, key, line)
    end
    return fields[1], start, stop
end

---@param key string
---@return nerv.AudioSegment
function Corpus:audio(key)
    local recordings = self:list("wav.scp") --[[@as nerv.List]]
    if not recordings then
        check.fail("%s has no wav.scp", self.name)
    end
    local recording, start, stop = segment_of(self:list("segments"), key)
    local source = recordings:audio(recordings:locate(recording))
    source.start, source.stop = start, stop
    return source
end

---@param key string
---@return string? words separated by single spaces; nil if the utterance has no transcript
function Corpus:text(key)
    return lookup(self:list("text"), key)
end

---@param key string
---@return string speaker the key itself where none is given
function Corpus:speaker(key)
    return lookup(self:list("utt2spk"), key) or key
end

---@param key string
---@return number? seconds nil unless the lists give it
function Corpus:duration(key)
    local _, start, stop = segment_of(self:list("segments"), key)
    return stop and stop > 0 and stop - start or tonumber(lookup(self:list("utt2dur"), key) or "")
end

---An utterance's `audio`, by number.
---@param number integer
---@return nerv.AudioSegment
function Corpus:at(number)
    return self:audio(self:key(number))
end

return Corpus
