---A SentencePiece model, which cuts words into pieces. It remembers the words that it has cut, and a model file keeps
---those of its decoder, so the library is loaded only for new ones.
local List = require("nerv.list")
local check = require("nerv.check")
local class = require("nerv.class")
local fs = require("nerv.fs")

---@class nerv.Subwords
---@field bytes string the contents of its .model file
---@field name string for messages
---@field private known table<string, string> each word's pieces, with spaces between
---@field private encode? fun(text: string): string[]
---@overload fun(bytes: string, name: string, spellings?: string): nerv.Subwords
local Subwords = class("nerv.Subwords")

local WORD_START = "\226\150\129" -- U+2581

---@param piece string
---@return boolean
function Subwords.starts_word(piece)
    return piece:sub(1, #WORD_START) == WORD_START
end

---The text of a word's pieces, which need not be UTF-8 if some stand for bytes.
---@param pieces string[]
---@return string
function Subwords.join(pieces)
    local parts = {}
    for i, piece in ipairs(pieces) do
        local byte = piece:match("^<0x(%x%x)>$")
        parts[i] = byte and string.char(tonumber(byte, 16)) or piece
    end
    return (table.concat(parts):gsub(WORD_START, ""):gsub("[%c ]", ""))
end

---@param bytes string
---@param name string
---@param spellings? string from `spellings`
function Subwords:__init(bytes, name, spellings)
    self.bytes, self.name, self.known = bytes, name, {}
    for word, pieces in (spellings or ""):gmatch("([^ \n]+) ?([^\n]*)") do
        self.known[word] = pieces
    end
end

---@param source any a path or a nerv.Subwords
---@return nerv.Subwords
function Subwords.from(source)
    if class.is_type(source, "nerv.Subwords") then
        return source
    end
    check.that(type(source) == "string", source, "sentencepiece", "the path of a SentencePiece model, for subwords")
    return Subwords(fs.read(source), source)
end

---Loads the library and the model.
---@return string[] pieces all that stand for text
function Subwords:open()
    local found, open = pcall(require, "nerv.sentencepiece")
    if not found then
        local why = open:match("error loading module.-\n%s*([^\n]*)") or "nerv was built without libsentencepiece-dev"
        check.fail("%s: cutting words into pieces needs the SentencePiece library: %s", self.name, why)
    end
    local ok, encode, pieces = pcall(open, self.bytes)
    if not ok then
        check.fail("%s is not a SentencePiece model; it needs to be the .model file that spm_train writes", self.name)
    end
    for _, piece in ipairs(pieces) do
        if piece:gsub("^" .. WORD_START, ""):find(WORD_START) and piece:gsub(WORD_START, "") ~= "" then
            local format = '%s has the piece "%s"; %s needs to start words, as it does with spm_train\'s defaults'
            check.fail(format, self.name, piece, WORD_START)
        end
    end
    self.encode = encode
    return pieces
end

---@param word string
---@return string[] pieces
function Subwords:cut(word)
    if not self.known[word] then
        if not self.encode then
            self:open()
        end
        local pieces, first = self.encode(word), 1
        if pieces[1] and not Subwords.starts_word(pieces[1]) then -- this model marks only the words after a space
            pieces, first = self.encode(word .. " " .. word), #pieces + 1
        end
        self.known[word] = table.concat(pieces, " ", first)
    end
    return List.words(self.known[word])
end

---@param words string[]
---@return string text with a line for each of these that has been cut
function Subwords:spellings(words)
    local lines = {}
    for _, word in ipairs(words) do
        lines[#lines + 1] = self.known[word] and ("%s %s\n"):format(word, self.known[word])
    end
    return table.concat(lines)
end

return Subwords
