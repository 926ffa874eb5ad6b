---Text files of lines, and keyed lists such as `text` and `utt2spk`. A list lives in C, outside Lua's heap.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")

---@alias nerv.ListFormat
---| "values" # a key, then the rest of the line
---| "words" # the same, with single spaces between the words
---| "kaldi_script"
---| "htk_script"
---| "htk_labels"

---@class nerv.ScriptOptions
---@field allow_pipes? boolean whether the file may hold commands
---@field root? string the folder of its relative paths; by default the current one

---What lists, archives and MLFs have in common: unique keys, numbered from 1 in the order of the file.
---@class nerv.Keyed
---@field name string
---@field index any the C struct, which a loader's threads may share
local Keyed = class("nerv.Keyed")

---@return integer
function Keyed:count()
    return self.index:count()
end

---@param number integer
---@return string
function Keyed:key(number)
    return self.index:key(number)
end

---@param key string
---@return integer? number
function Keyed:find(key)
    return self.index:find(key)
end

---Like `find`, but a missing key is an error.
---@param key string
---@return integer number
function Keyed:locate(key)
    local number = self.index:find(key)
    if not number then
        check.fail('%s has no entry "%s"', self.name, key)
    end
    return number
end

---@param key string
---@return any ...
function Keyed:get(key)
    return self:at(self:locate(key))
end

---@param _ integer the entry's number
---@return any ...
function Keyed:at(_)
    check.fail("%s holds no values", self.name)
end

---Iterates over each key with its value.
---@return fun(): string?, any
function Keyed:each()
    local number = 0
    return function()
        number = number + 1
        if number <= self:count() then
            return self:key(number), self:at(number)
        end
    end
end

---@class nerv.List: nerv.Keyed
---@overload fun(path?: string, format?: nerv.ListFormat, options?: nerv.ScriptOptions): nerv.List
local List = class("nerv.List", "nerv.Keyed")

---@param path? string without one, the list starts empty
---@param format? nerv.ListFormat "values" by default
---@param options? nerv.ScriptOptions
function List:__init(path, format, options)
    options = options or {}
    self.name = path or "the list"
    self.index = path and core.read_list(path, format, options.allow_pipes, options.root) or core.new_index()
end

---@param number integer
---@return string
function List:at(number)
    return (self.index:value(number))
end

---An entry of a `wav.scp`, in the form that nerv.read_audio takes.
---@param number integer
---@return nerv.AudioSegment
function List:audio(number)
    local name, offset = self.index:value(number)
    return { name = name, offset = offset }
end

---@param key string
---@param value string
function List:add(key, value)
    self.index:add(key, value)
end

---Iterates over a file's lines that are not blank, trimmed, each with its line number.
---@param path string
---@return fun(): string?, integer
function List.lines(path)
    local reader = core.open_lines(path)
    return function()
        return reader:read()
    end
end

---What lies between spaces and tabs.
---@type fun(text: string): string[]
List.words = core.words

---Takes linear time, unlike the usual patterns, which start again at each space.
---@param text string
---@return string
function List.trim(text)
    return text:match("^.*%S", text:find("%S") or #text + 1) or ""
end

return List
