---One utterance's search, fed a chunk of scores at a time, and the words that its tokens make.
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")

---Times are in the search's `period`s: frames for a decoder alone, and seconds from a model.
---@class nerv.Word
---@field word string
---@field start number where its first token begins
---@field stop number where its last token ends
---@field confidence number the geometric mean of its tokens' highest posteriors
---@field tokens nerv.Word[] the same for each token, without `tokens`

---@class nerv.Hypothesis
---@field text string
---@field words nerv.Word[]
---@field score number
---@field ids? integer[] from an alignment: the classes that spell the transcript

---What a decoder, a detector and a classifier each do with one utterance's scores.
---@class nerv.WordSearch
---@field feed fun(self: any, scores: nerv.Matrix)
---@field take fun(self: any): nerv.Word[]
---@field partial fun(self: any): nerv.Hypothesis
---@field finish fun(self: any): nerv.Hypothesis[]

---@class nerv.Search: nerv.WordSearch
---@field period number the length of a frame
---@field private graph nerv.SearchGraph
---@field private tokens nerv.Tokens
---@field private nbest integer
---@field private handle any the C struct
---@field private settled nerv.Word[]
---@field private tentative? nerv.Word[] those that followed in the last partial result
---@overload fun(graph: nerv.SearchGraph, tokens: nerv.Tokens, lm: nerv.LanguageModel?, settings: table): nerv.Search
local Search = class("nerv.Search")

---@param graph nerv.SearchGraph
---@param tokens nerv.Tokens
---@param lm? nerv.LanguageModel
---@param settings table the fields of nerv_search_options, `nbest` and `period`
function Search:__init(graph, tokens, lm, settings)
    self.graph, self.tokens, self.nbest, self.period = graph, tokens, settings.nbest, settings.period
    self.handle, self.settled = core.start_search(graph.handle, lm and lm.ngrams, settings), {}
end

---@param words nerv.Word[]
---@param score? number
---@return nerv.Hypothesis
function Search.sentence(words, score)
    local names = {}
    for i, word in ipairs(words) do
        names[i] = word.word
    end
    return { text = table.concat(names, " "), words = words, score = score or 0 }
end

---Appends the words that the marks complete.
---@private
---@param words nerv.Word[]
---@param marks {token: integer, word: integer, start: integer, stop: integer, peak: number}[]
---@return nerv.Word[] words
function Search:add_words(words, marks)
    local tokens, letters, peaks = {}, {}, 0
    for _, mark in ipairs(marks) do
        if mark.token > 0 and mark.token ~= self.tokens.space then
            local symbol, start, stop = self.tokens.symbols[mark.token + 1], mark.start, mark.stop
            tokens[#tokens + 1] = {
                word = symbol,
                start = start * self.period,
                stop = stop * self.period,
                confidence = math.exp(mark.peak),
            }
            letters[#tokens], peaks = symbol, peaks + mark.peak
        end
        if mark.word >= 0 then
            local word = self.graph.words[mark.word + 1] or self.tokens:join(letters)
            words[#words + 1] = word ~= ""
                    and {
                        word = word,
                        start = tokens[1].start,
                        stop = tokens[#tokens].stop,
                        confidence = math.exp(peaks / #tokens),
                        tokens = tokens,
                    }
                or nil
            tokens, letters, peaks = {}, {}, 0
        end
    end
    return words
end

---@param scores nerv.Matrix logits or log-posteriors of the next frames, on any device
function Search:feed(scores)
    scores = matrix.as(matrix.check(scores, "the scores"), matrix.class("host", "float"))
    local marks = self.handle:advance(scores)
    self:add_words(self.settled, marks)
    self.tentative = not marks[1] and self.tentative or nil
end

---Removes the words that can no longer change, so that later results begin after them.
---@return nerv.Word[]
function Search:take()
    local words = self.settled
    self.settled = {}
    return words
end

---@private
---@param later nerv.Word[]
---@param score number
---@return nerv.Hypothesis
function Search:after_settled(later, score)
    local words = {}
    for _, part in ipairs({ self.settled, later }) do
        for _, word in ipairs(part) do
            words[#words + 1] = word
        end
    end
    return Search.sentence(words, score)
end

---The best hypothesis so far, without a word that is under way.
---@return nerv.Hypothesis
function Search:partial()
    local marks, score = self.handle:partial(self.tentative ~= nil)
    self.tentative = marks and self:add_words({}, marks) or self.tentative
    return self:after_settled(self.tentative, score)
end

---Ends the search. If every hypothesis is in the middle of a word, they lose that word.
---@return nerv.Hypothesis[] hypotheses at least one, best first
---@return boolean whole whether they have not
function Search:finish()
    local count, hypotheses, seen = self.handle:conclude(true), {}, {}
    for rank = 1, count > 0 and count or self.handle:conclude(false) do
        local marks, score = self.handle:result(rank)
        local hypothesis = self:after_settled(self:add_words({}, marks), score)
        if not seen[hypothesis.text] then -- an open vocabulary can also spell a known word as unknown
            hypotheses[#hypotheses + 1], seen[hypothesis.text] = hypothesis, true
        end
        if #hypotheses == self.nbest then
            break
        end
    end
    self.handle:close()
    return hypotheses, count > 0
end

return Search
