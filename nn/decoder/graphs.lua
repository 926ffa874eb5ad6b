---The graphs that searches run through (speech/decoder/graph.h): a vocabulary's tree, and a transcript's chain.
local List = require("nerv.list")
local Subwords = require("nerv.subwords")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local log = require("nerv.log")

local END, BREAK, NO_WORD, LETTER = -1, -2, -1, -2
local START, ACCEPT = 0, 1
local MARKERS = { ["<s>"] = true, ["</s>"] = true, ["<unk>"] = true, ["<UNK>"] = true }

---@class nerv.SearchGraph
---@field handle any the C struct
---@field words (string|false)[] word i is words[i + 1], or false for one that its tokens spell out
---@field size integer its nodes and arcs

---@class nerv.GraphBuilder
---@field tokens nerv.Tokens
---@field arcs integer[] from, token, to and word of each
---@field lookahead number[] of node i at i + 1
---@field children table<integer, integer> nodes inside words, by their parent and token
---@field words (string|false)[]
---@field lm_words integer[]
---@field between integer the node between words, in a graph that loops
---@overload fun(tokens: nerv.Tokens): nerv.GraphBuilder
local Builder = class("nerv.decoder.GraphBuilder")

---@param tokens nerv.Tokens
function Builder:__init(tokens)
    self.tokens, self.arcs, self.children, self.words, self.lm_words = tokens, {}, {}, {}, {}
    self.lookahead = { 0, 0 } -- START and ACCEPT
end

---@param lookahead number
---@return integer
function Builder:node(lookahead)
    self.lookahead[#self.lookahead + 1] = lookahead
    return #self.lookahead - 1
end

---@param from integer
---@param token integer
---@param to integer
---@param word integer
function Builder:arc(from, token, to, word)
    local arcs, size = self.arcs, #self.arcs
    arcs[size + 1], arcs[size + 2], arcs[size + 3], arcs[size + 4] = from, token, to, word
end

---@param name string|false
---@param lm_word? integer
---@return integer
function Builder:word(name, lm_word)
    local count = #self.words
    self.words[count + 1], self.lm_words[count + 1] = name, lm_word or NO_WORD
    return count
end

---Leads the first `count` tokens of a spelling from a node, along the paths of other words as far as they agree.
---@param node integer
---@param spelling integer[]
---@param count integer
---@param log_prob number the word's; a node looks ahead to that of its likeliest word
---@return integer node
function Builder:descend(node, spelling, count, log_prob)
    for i = 1, count do
        local key = node * self.tokens:count() + spelling[i]
        if not self.children[key] then
            self.children[key] = self:node(log_prob)
            self:arc(node, spelling[i], self.children[key], NO_WORD)
        end
        node = self.children[key]
        self.lookahead[node + 1] = math.max(self.lookahead[node + 1], log_prob)
    end
    return node
end

---Adds a word between two nodes. Where a space parts words, that or the end completes it; otherwise its last token.
---@param word integer
---@param spellings integer[][]
---@param place {from: integer, to?: integer, last: boolean} with spaces, the last word of all may lead nowhere
---@param log_prob number
function Builder:spell(word, spellings, place, log_prob)
    local space = self.tokens.space
    for _, spelling in ipairs(spellings) do
        local node = self:descend(place.from, spelling, space and #spelling or #spelling - 1, log_prob)
        if place.to then
            self:arc(node, space or spelling[#spelling], place.to, word)
        end
        if space and place.last then
            self:arc(node, END, ACCEPT, word)
        end
    end
end

---Lets any run of characters or pieces be a word. A piece that starts a word thereby ends the one before; the others
---can come first only in the utterance.
---@param lm_word? integer
---@param log_prob number
function Builder:open_vocabulary(lm_word, log_prob)
    local inside, word, tokens = self:node(log_prob), self:word(false, lm_word), self.tokens
    for token = 1, tokens:count() - 1 do
        if token == tokens.space then
            self:arc(inside, token, self.between, word)
        elseif tokens.subwords and Subwords.starts_word(tokens.symbols[token + 1]) then
            self:arc(self.between, token, inside, LETTER)
        else
            self:arc(START, token, inside, LETTER)
            self:arc(inside, token, inside, LETTER)
        end
    end
    if tokens.subwords then
        self:arc(inside, BREAK, self.between, word)
    end
    self:arc(inside, END, ACCEPT, word)
end

---@return nerv.SearchGraph
function Builder:finish()
    local handle = core.search_graph(self.tokens:count(), self.arcs, self.lookahead, self.lm_words)
    return { handle = handle, words = self.words, size = #self.lookahead + #self.arcs / 4 }
end

---A builder whose paths may end between words, and may have spaces to spare.
---@param tokens nerv.Tokens
---@return nerv.GraphBuilder
local function looping(tokens)
    local builder = Builder(tokens)
    builder.between = tokens.subwords and builder:node(0) or START
    builder:arc(START, END, ACCEPT, NO_WORD)
    if tokens.space then
        builder:arc(START, tokens.space, START, NO_WORD)
    elseif tokens.subwords then
        builder:arc(START, BREAK, builder.between, NO_WORD)
        builder:arc(builder.between, END, ACCEPT, NO_WORD)
    end
    return builder
end

local graphs = {}

---Every sequence of tokens. Phones stand as words.
---@param tokens nerv.Tokens
---@return nerv.SearchGraph
function graphs.free(tokens)
    local builder = looping(tokens)
    if tokens.unit == "characters" or tokens.subwords then
        builder:open_vocabulary(nil, 0)
        return builder:finish()
    end
    for token = 1, tokens:count() - 1 do
        builder:arc(START, token, START, builder:word(tokens.symbols[token + 1]))
    end
    return builder:finish()
end

---@param tokens nerv.Tokens
---@param lexicon? nerv.Lexicon
---@param lm nerv.LanguageModel
---@return string[]
local function candidate_words(tokens, lexicon, lm)
    local words, from_tokens = {}, not lexicon and tokens.unit == "words"
    for _, word in ipairs(lexicon and lexicon.words or from_tokens and tokens.symbols or lm.words) do
        local is_word = from_tokens and tokens.ids[word] or not from_tokens and not MARKERS[word]
        words[#words + 1] = is_word and word or nil
    end
    return words
end

---Every sequence of the words that the tokens, the lexicon and the language model all allow.
---@param tokens nerv.Tokens
---@param lexicon? nerv.Lexicon
---@param lm? nerv.LanguageModel one of these two is needed
---@param unknown_penalty number
---@return nerv.SearchGraph
function graphs.vocabulary(tokens, lexicon, lm, unknown_penalty)
    local builder = looping(tokens)
    local anywhere = { from = builder.between, to = builder.between, last = true }
    local function log_prob(number)
        return lm and lm:unigram(number) - (number == lm.unknown and unknown_penalty or 0) or 0
    end
    local words, spelled, in_lm, example, fault = candidate_words(tokens, lexicon, lm --[[@as table]]), 0, 0, nil, nil
    for _, word in ipairs(words) do
        local spellings, why = tokens:spell(word, lexicon)
        local number = lm and lm:number(word)
        if spellings then
            spelled, example = spelled + 1, example or word
            in_lm = in_lm + (lm and number ~= lm.unknown and 1 or 0)
        end
        if spellings and (number or not lm) then
            builder:spell(builder:word(word, number), spellings, anywhere, log_prob(number))
        end
        fault = fault or why
    end
    local source = lexicon and lexicon.name or lm and lm.name
    if spelled == 0 then
        check.fail("the tokens can spell no word of %s: %s", source, fault or "it has none")
    elseif lm and in_lm == 0 then
        check.fail('%s has none of the words to be decoded, such as "%s"; case matters', lm.name, example)
    elseif fault then
        log.warning("%d of the %d words of %s are left out; the first: %s", #words - spelled, #words, source, fault)
    end
    if (tokens.space or tokens.subwords) and not lexicon and lm and lm.unknown then
        builder:open_vocabulary(lm.unknown, log_prob(lm.unknown))
    end
    return builder:finish()
end

---One transcript, in all of its pronunciations.
---@param tokens nerv.Tokens
---@param lexicon? nerv.Lexicon
---@param text string
---@return nerv.SearchGraph? graph
---@return string? why there is none
function graphs.transcript(tokens, lexicon, text)
    local builder, words, node = Builder(tokens), List.words(text), START
    for i, word in ipairs(words) do
        local spellings, why = tokens:spell(word, lexicon)
        if not spellings then
            return nil, why
        end
        local next_node = (i < #words or not tokens.space) and builder:node(0) or nil
        builder:spell(builder:word(word), spellings, { from = node, to = next_node, last = i == #words }, 0)
        node = next_node --[[@as integer]]
    end
    if node then
        builder:arc(node, END, ACCEPT, NO_WORD)
    end
    return builder:finish()
end

return graphs
