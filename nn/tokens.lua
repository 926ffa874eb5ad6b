---The classes of a CTC network, and the way from transcripts to them. Class 0 is the blank.
local Lexicon = require("nerv.lexicon")
local List = require("nerv.list")
local Subwords = require("nerv.subwords")
local check = require("nerv.check")
local class = require("nerv.class")

---@alias nerv.Transcripts nerv.List|string[]

---@class nerv.TokensOptions
---@field unit "characters"|"subwords"|"words"|"phones"
---@field lexicon? nerv.Lexicon|string for phones
---@field sentencepiece? nerv.Subwords|string for subwords
---@field transcripts? nerv.Transcripts from which characters or words are gathered
---@field symbols? string[] the classes' names, blank first, in place of gathered ones

---@class nerv.Tokens
---@field unit "characters"|"subwords"|"words"|"phones"
---@field lexicon? nerv.Lexicon
---@field subwords? nerv.Subwords
---@field symbols string[] class i is named symbols[i + 1]
---@field ids table<string, integer> the other way, without the blank
---@field space? integer the class that parts words of characters
---@field private remembered table<string, integer[][]> the spellings of the first words to be encoded, ...
---@field private room integer ... and for how many more there is room
---@overload fun(options: nerv.TokensOptions): nerv.Tokens
local Tokens = class("nerv.Tokens")

local BLANK, SPACE = "<blank>", "<space>"
local REPLACEMENT = "\239\191\189" -- U+FFFD
local OPTIONS = { unit = true, lexicon = true, sentencepiece = true, transcripts = true, symbols = true }
local WORDS_REPORTED, WORDS_REMEMBERED = 10, 2 ^ 15

---@param word string
---@return string[]? characters nil unless it is UTF-8
local function characters_of(word)
    local characters = {}
    for character in word:gmatch(".[\128-\191]*") do
        local lead = character:byte()
        local size = lead < 0x80 and 1 or lead < 0xc2 and 0 or lead < 0xe0 and 2 or lead < 0xf0 and 3 or 4
        if #character ~= size or lead > 0xf4 then
            return nil
        end
        characters[#characters + 1] = character
    end
    return characters
end

---@param transcripts nerv.Transcripts
---@param visit fun(words: string[], key: string|integer)
local function each_transcript(transcripts, visit)
    local is_list = class.is_type(transcripts, "nerv.List")
    check.that(is_list or type(transcripts) == "table", transcripts, "transcripts", "a nerv.List or a list of strings")
    for number = 1, is_list and transcripts:count() or #transcripts do
        local text = is_list and transcripts:at(number) or transcripts[number]
        check.that(type(text) == "string", text, "a transcript", "a string")
        visit(List.words(text), is_list and transcripts:key(number) or number)
    end
end

---@private
---@param word string
---@return string[]? symbols its characters, its pieces, or itself; nil unless it is UTF-8
function Tokens:symbols_of(word)
    local characters = characters_of(word)
    if characters and self.subwords then
        return self.subwords:cut(word)
    end
    return characters and self.unit == "words" and { word } or characters
end

---@private
---@param transcripts? nerv.Transcripts
---@return string[] symbols
function Tokens:gather(transcripts)
    local seen = {}
    local function note(symbols)
        for _, symbol in ipairs(symbols) do
            seen[symbol] = true
        end
    end
    if self.subwords then
        note(self.subwords:open())
    elseif self.lexicon then
        for _, pronunciations in pairs(self.lexicon.pronunciations) do
            note(List.words(table.concat(pronunciations, " ")))
        end
    else
        local met = {}
        each_transcript(transcripts --[[@as nerv.Transcripts]], function(words)
            seen[SPACE] = seen[SPACE] or self.unit == "characters" and #words > 1 or nil
            for _, word in ipairs(words) do
                if not met[word] then
                    met[word] = true
                    note(self:symbols_of(word) or {})
                end
            end
        end)
    end
    seen[BLANK] = nil
    local symbols = check.sorted_keys(seen)
    table.insert(symbols, 1, BLANK)
    return symbols
end

---@param options nerv.TokensOptions
function Tokens:__init(options)
    check.known_keys(options, OPTIONS, "Tokens")
    self.unit = check.choice(options.unit, "the unit of the tokens", { "characters", "subwords", "words", "phones" })
    if self.unit == "subwords" then
        self.subwords = Subwords.from(options.sentencepiece)
    elseif options.sentencepiece then
        check.fail('sentencepiece is for subwords; it needs tokens = "subwords"')
    end
    if self.unit == "phones" then
        self.lexicon = Lexicon.from(options.lexicon, "the lexicon of the phones")
    elseif options.lexicon then
        check.fail("Tokens: only phones take a lexicon; one that limits %s belongs to the decoder", self.unit)
    end
    self.symbols, self.ids = options.symbols or self:gather(options.transcripts), {}
    check.that(type(self.symbols) == "table", self.symbols, "Tokens: symbols", "a list of strings")
    check.that(#self.symbols > 1, math.max(0, #self.symbols - 1), "the number of " .. self.unit, "at least 1")
    for place, symbol in ipairs(self.symbols) do
        local fresh = type(symbol) == "string" and symbol:find("^[^ \t]+$") and not self.ids[symbol]
        check.that(fresh, symbol, "token " .. place - 1, "a string without spaces, unlike the others")
        self.ids[symbol] = place - 1
    end
    self.ids[self.symbols[1]] = nil
    self.space = self.unit == "characters" and self.ids[SPACE] or nil
    self.remembered, self.room = {}, WORDS_REMEMBERED
end

---@return integer classes with the blank
function Tokens:count()
    return #self.symbols
end

---Every way in which a word can be spelled in tokens.
---@param word string
---@param lexicon? nerv.Lexicon for phones, in place of the tokens' own
---@return integer[][]? spellings
---@return string? why there is none
function Tokens:spell(word, lexicon)
    lexicon = self.lexicon and (lexicon or self.lexicon)
    local spellings = {}
    if lexicon then
        for i, phones in ipairs(lexicon.pronunciations[word] or {}) do
            spellings[i] = List.words(phones)
        end
        if #spellings == 0 then
            return nil, ('the word "%s" is not in the lexicon %s'):format(word, lexicon.name)
        end
    else
        spellings[1] = self:symbols_of(word)
        if #spellings == 0 then
            return nil, ('the word "%s" is not UTF-8'):format((word:gsub("[\128-\255]", "?")))
        elseif #spellings[1] == 0 then
            return nil, ('the word "%s" has no pieces, since SentencePiece drops all of its characters'):format(word)
        end
    end
    for _, spelling in ipairs(spellings) do
        for i, symbol in ipairs(spelling) do
            spelling[i] = self.ids[symbol]
            if not spelling[i] then
                local part = symbol == word and "" or (' has "%s", which'):format(symbol)
                return nil, ('the word "%s"%s is not among the tokens'):format(word, part)
            end
        end
    end
    return spellings
end

---The word that tokens spell, where no vocabulary names it.
---@param symbols string[]
---@return string
function Tokens:join(symbols)
    local word = self.subwords and Subwords.join(symbols) or table.concat(symbols)
    return characters_of(word) and word or (word:gsub("[\128-\255]+", REPLACEMENT))
end

---As `spell`, for callers that leave the result as it is.
---@private
---@param word string
---@return integer[][]? spellings
---@return string? why there is none
function Tokens:recall(word)
    if self.remembered[word] then
        return self.remembered[word]
    end
    local spellings, why = self:spell(word)
    if spellings and self.room > 0 then
        self.remembered[word], self.room = spellings, self.room - 1
    end
    return spellings, why
end

---@param text string
---@param pick? fun(word: string, count: integer): integer chooses among several pronunciations; by default the first
---@return integer[]? ids
---@return string? why there are none
function Tokens:encode(text, pick)
    check.that(type(text) == "string", text, "encode: the transcript", "a string")
    check.that(not pick or type(pick) == "function", pick, "encode: pick", "a function")
    local ids = {}
    for place, word in ipairs(List.words(text)) do
        local spellings, why = self:recall(word)
        if not spellings then
            return nil, why
        elseif place > 1 then
            ids[#ids + 1] = self.space
        end
        local choice = pick and #spellings > 1 and pick(word, #spellings) or 1
        local spelling = spellings[choice]
            or check.that(false, choice, "encode: the pronunciation picked", "from 1 to " .. #spellings)
        for _, id in ipairs(spelling) do
            ids[#ids + 1] = id
        end
    end
    return ids
end

---@private
---@param word string
---@return string hint about a word that is known only in another case, or ""
function Tokens:case_hint(word)
    for _, other in ipairs({ word:upper(), word:lower() }) do
        if self:spell(other) then
            return ('; "%s" is known, and case matters'):format(other)
        end
    end
    return ""
end

---Describes the words that cannot be encoded, the most frequent first.
---@param transcripts nerv.Transcripts
---@return string? message nil if there is none
function Tokens:report(transcripts)
    local entries, unknown, affected, total = {}, {}, 0, 0
    each_transcript(transcripts, function(words, key)
        local flawed = false
        for _, word in ipairs(words) do
            if entries[word] == nil then
                entries[word] = not self:spell(word) and { word = word, key = key, count = 0 }
                unknown[#unknown + 1] = entries[word] or nil
            end
            if entries[word] then
                entries[word].count, flawed = entries[word].count + 1, true
            end
        end
        affected, total = affected + (flawed and 1 or 0), total + 1
    end)
    if #unknown == 0 then
        return nil
    end
    table.sort(unknown, function(a, b)
        return a.count > b.count or a.count == b.count and a.word < b.word
    end)
    local shown = {}
    for i = 1, math.min(#unknown, WORDS_REPORTED) do
        shown[i] = ('"%s" (%d, first in %s)'):format(unknown[i].word, unknown[i].count, unknown[i].key)
    end
    local format = "%d of %d transcripts have words that %s: %s%s%s"
    local fault = self.lexicon and "are not in the lexicon " .. self.lexicon.name or "the tokens cannot spell"
    local more = #unknown > #shown and (" and %d more"):format(#unknown - #shown) or ""
    return format:format(affected, total, fault, table.concat(shown, ", "), more, self:case_hint(unknown[1].word))
end

return Tokens
