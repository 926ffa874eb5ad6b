---A back-off n-gram model of words, from an ARPA file. It lives in C, outside Lua's heap.
local List = require("nerv.list")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")

---@class nerv.LanguageModel
---@field name string what messages call it
---@field order integer
---@field words string[] its vocabulary; word number i is words[i + 1]
---@field unknown? integer the number of <unk>
---@field table nerv.Matrix all n-grams, as speech/decoder/ngrams.h lays them out
---@field ngrams any the C struct
---@overload fun(path: string): nerv.LanguageModel
local LanguageModel = class("nerv.LanguageModel")

---@private
---@param ngrams any
---@param name string
function LanguageModel:adopt(ngrams, name)
    self.ngrams, self.name = ngrams, name
    self.order, self.words, self.table, self.unknown = ngrams:parts()
end

---@param path string an ARPA file, which may be gzipped
function LanguageModel:__init(path)
    check.that(type(path) == "string", path, "LanguageModel: the path", "a string")
    self:adopt(core.read_arpa(path), path)
end

---@param order integer
---@param words string with a newline after each
---@param table nerv.Matrix which it shares
---@param name string
---@return nerv.LanguageModel
function LanguageModel.restore(order, words, table, name)
    local model = setmetatable({}, LanguageModel --[[@as table]])
    model:adopt(core.restore_ngrams(order, words, table), name)
    return model
end

---@param word string
---@return integer? number that of <unk> for a word outside the vocabulary, if the model has that
function LanguageModel:number(word)
    return self.ngrams:find(word) or self.unknown
end

---@param number integer
---@return number log_probability of the word without any context
function LanguageModel:unigram(number)
    return self.ngrams:score({ number })
end

---@param text string a sentence, without <s> and </s>
---@return number log_probability natural, with that of its end; -math.huge if it has a word that the model rules out
function LanguageModel:score(text)
    check.that(type(text) == "string", text, "score: the sentence", "a string")
    local numbers = {}
    for i, word in ipairs(List.words(text)) do
        numbers[i] = self:number(word)
        if not numbers[i] then
            return -math.huge
        end
    end
    return self.ngrams:score(numbers, true)
end

return LanguageModel
