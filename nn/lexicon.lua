---A pronouncing dictionary in the style of CMU's or Kaldi's: lines of a word and its phones (docs/decoding.md).
local List = require("nerv.list")
local check = require("nerv.check")
local class = require("nerv.class")
local limits = require("nerv.limits")

---@class nerv.Lexicon
---@field name string what messages call it
---@field words string[] in the order of the file
---@field pronunciations table<string, string[]> each word's, in that order, as phones with spaces between
---@overload fun(path: string, words_only?: boolean): nerv.Lexicon
local Lexicon = class("nerv.Lexicon")

---@private
---@param word string
---@param phones string
function Lexicon:add(word, phones)
    local known = self.pronunciations[word]
    if not known then
        self.words[#self.words + 1], self.pronunciations[word] = word, { phones }
        return
    end
    for _, other in ipairs(known) do
        if other == phones then
            return
        end
    end
    if #known == limits.PRONUNCIATIONS then
        check.fail('%s: "%s" has over %d pronunciations', self.name, word, limits.PRONUNCIATIONS)
    end
    known[#known + 1] = phones
end

local COMMENT, CLOSING = ("#"):byte(), (")"):byte()

---@param line string
---@return string? word without CMU's "(2)"; nil for a comment
---@return string rest without a comment or disambiguation symbols such as "#1", and with single spaces
local function parse(line)
    local fields, last = List.words(line), 1
    local word = fields[1]
    if word:sub(1, 3) == ";;;" or word:byte() == COMMENT and word:find("^#+$") then
        return nil, ""
    end
    while fields[last + 1] and fields[last + 1]:byte() ~= COMMENT do
        last = last + 1
    end
    return word:byte(-1) == CLOSING and word:match("^(.+)%(%d+%)$") or word, table.concat(fields, " ", 2, last)
end

---@param rest string of a line, as `parse` gives it
---@return string? number the first field, if it is one and others follow
---@return string? others
local function leading_number(rest)
    local field, others = rest:match("^([%d.][^ ]*) (.*)")
    return field and tonumber(field) and field, others
end

---A lexiconp.txt has a probability before the phones, and one with silences has four. A whole number may be a phone,
---as in X-SAMPA, so it is taken for a probability only if every line has a number there.
---@param rest string
---@param all_numbered boolean
---@return string phones
local function phones_of(rest, all_numbered)
    for place = 1, 4 do
        local number, others = leading_number(rest)
        if not (number and (all_numbered and place == 1 or number:find("[.e]"))) then
            break
        end
        rest = assert(others)
    end
    return rest
end

---@param path string
---@param words_only? boolean each word stands for its own pronunciation, and the file needs none
function Lexicon:__init(path, words_only)
    self.name = check.that(type(path) == "string", path, "Lexicon: the path", "a string")
    self.words, self.pronunciations = {}, {}
    local words, rests, all_numbered = {}, {}, true
    for line, number in List.lines(path) do
        local word, rest = parse(line)
        if word and rest == "" and not words_only then
            check.fail('%s:%d: "%s" stands alone; its pronunciation needs to follow', path, number, word)
        elseif word then
            words[#words + 1], rests[#rests + 1] = word, rest
            all_numbered = all_numbered and leading_number(rest) ~= nil
        end
    end
    for i, word in ipairs(words) do
        self:add(word, words_only and word or phones_of(rests[i], all_numbered))
    end
    if #self.words == 0 then
        check.fail("%s is empty; a lexicon needs lines of a word and its pronunciation", path)
    end
end

---@param given nerv.Lexicon|string a lexicon or its path
---@param name string
---@param words_only? boolean
---@return nerv.Lexicon
function Lexicon.from(given, name, words_only)
    if type(given) == "string" then
        return Lexicon(given, words_only)
    end
    return check.that(class.is_type(given, "nerv.Lexicon"), given, name, "a path or a nerv.Lexicon")
end

---@return string text a line for each pronunciation
function Lexicon:serialize()
    local lines = {}
    for _, word in ipairs(self.words) do
        for _, phones in ipairs(self.pronunciations[word]) do
            lines[#lines + 1] = word .. " " .. phones .. "\n"
        end
    end
    return table.concat(lines)
end

---@param text string from `serialize`
---@param name string
---@return nerv.Lexicon
function Lexicon.deserialize(text, name)
    local lexicon = setmetatable({ name = name, words = {}, pronunciations = {} }, Lexicon --[[@as table]])
    for word, phones in text:gmatch("([^ \n]+) ([^ \n][^\n]*)") do
        lexicon:add(word, phones)
    end
    return lexicon
end

return Lexicon
