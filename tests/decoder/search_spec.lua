local List = require("nerv.list")
local helpers = require("tests.decoder.helpers")
local support = require("tests.support")

local EXACT = { beam = 1e5, nbest = 1e5, threshold = 1e9, lm_weight = 0.7, word_bonus = 0.4, unknown_penalty = 1.5 }

-- With a prefix of another word, homophones, two pronunciations, and a doubled phone.
local LEXICON = "a x\na(2) y\neh y\nab x z\nbee z z\nabba x z x\n"
local WORDS = { "a", "eh", "ab", "bee", "abba" }

local function phones()
    return nerv.Tokens({ unit = "phones", lexicon = support.temp_file("words.dic", LEXICON) })
end

local function characters()
    return nerv.Tokens({ unit = "characters", transcripts = { "a b" } })
end

-- Calls found(words) for each way in which phones make words, once for each choice of pronunciations.
local function parse_phones(tokens, ids, found, done, words)
    done, words = done or 0, words or {}
    if done == #ids then
        return found(words)
    end
    for _, word in ipairs(WORDS) do
        for _, spelling in ipairs(tokens:spell(word)) do
            local stop = done + #spelling
            if stop <= #ids and table.concat(ids, " ", done + 1, stop) == table.concat(spelling, " ") then
                local longer = { unpack(words) }
                longer[#longer + 1] = word
                parse_phones(tokens, ids, found, stop, longer)
            end
        end
    end
end

local function parse_symbols(tokens, ids, found)
    local symbols = {}
    for i, id in ipairs(ids) do
        symbols[i] = id == tokens.space and " " or tokens.symbols[id + 1]
    end
    found(List.words(table.concat(symbols, tokens.unit == "words" and " " or "")))
end

-- Every hypothesis and its score must be what trying all paths gives. `prior` gives nil for words that are ruled out.
local function assert_exact(options, prior)
    local decoder, tokens = nerv.Decoder(options):with(EXACT), options.tokens
    local parse = tokens.unit == "phones" and parse_phones or parse_symbols
    for frames = 0, 6 do
        local scores, likelihoods = helpers.random_scores(frames, tokens:count(), frames), {}
        for _, labelling in pairs(helpers.all_labellings(scores)) do
            parse(tokens, labelling.ids, function(words)
                local text = table.concat(words, " ")
                likelihoods[text] = prior(words) and (likelihoods[text] or 0) + labelling.probability
            end)
        end
        local previous = math.huge
        for _, hypothesis in ipairs(decoder:decode(scores)) do
            local words, likelihood = List.words(hypothesis.text), likelihoods[hypothesis.text]
            assert(likelihood, hypothesis.text)
            local expected = math.log(likelihood) + EXACT.lm_weight * prior(words) + EXACT.word_bonus * #words
            assert.near(expected, hypothesis.score, 1e-4)
            assert(hypothesis.score <= previous)
            previous, likelihoods[hypothesis.text] = hypothesis.score, nil
        end
        assert.same({}, likelihoods)
    end
end

local function flat()
    return 0
end

local function only(allowed, prior)
    return function(words)
        for _, word in ipairs(words) do
            if not (" " .. allowed .. " "):find(" " .. word .. " ", 1, true) then
                return nil
            end
        end
        return prior(words)
    end
end

local function lm_over(words, order)
    local text, oracle = helpers.random_lm(words, order, 7)
    return support.temp_file("words.arpa", text), oracle
end

describe("beam search equals brute force", function()
    it("on characters", function()
        assert_exact({ tokens = characters() }, flat)
        assert_exact({ tokens = nerv.Tokens({ unit = "characters", transcripts = { "ab" } }) }, flat)
    end)

    it("on characters with a list of words, with and without a language model", function()
        local lexicon, lm, oracle = support.temp_file("words", "a\nab AE B\nbb\n"), lm_over({ "a", "ab", "bb", "b" }, 3)
        assert_exact({ tokens = characters(), lexicon = lexicon }, only("a ab bb", flat))
        assert_exact({ tokens = characters(), lexicon = lexicon, lm = lm }, only("a ab bb", oracle))
        assert_exact({ tokens = characters(), lm = lm }, only("a ab bb b", oracle))
    end)

    it("on characters with an open vocabulary, where any word may be taken as <unk>", function()
        local lm, oracle = lm_over({ "a", "ab", "<unk>" }, 2)
        local function best_reading(words, place)
            place = place or 1
            local word = words[place]
            if not word then
                return oracle(words)
            end
            local known = (word == "a" or word == "ab") and best_reading(words, place + 1) or -math.huge
            words[place] = "<unk>"
            local unknown = best_reading(words, place + 1) - EXACT.unknown_penalty
            words[place] = word
            return math.max(known, unknown)
        end
        assert_exact({ tokens = characters(), lm = lm }, best_reading)
    end)

    it("on words", function()
        local tokens = nerv.Tokens({ unit = "words", transcripts = { "a ab eh" } })
        local lm, oracle = lm_over({ "a", "eh", "other" }, 2)
        assert_exact({ tokens = tokens }, flat)
        assert_exact({ tokens = tokens, lm = lm }, only("a eh", oracle))
    end)

    it("on phones, over all pronunciations", function()
        local lm, oracle = lm_over(WORDS, 4)
        assert_exact({ tokens = phones() }, flat)
        assert_exact({ tokens = phones(), lm = lm }, oracle)
    end)
end)

describe("a search", function()
    it("never gives a lexicon's sentence markers as words", function()
        local lexicon = support.temp_file("words.dic", "<s> s\n</s> s\n<unk> s\na x\n")
        local tokens = nerv.Tokens({ unit = "phones", lexicon = lexicon })
        local scores = helpers.peaks(tokens:count(), tokens:encode("<s> a </s>"), 3)
        assert.equal("a", nerv.Decoder({ tokens = tokens }):decode(scores)[1].text)
    end)

    it("is greedy on request: repeats merge, and blanks part them", function()
        local decoder = nerv.Decoder({ tokens = characters(), greedy = true, word_bonus = -100 })
        assert.equal("aab b", decoder:decode(helpers.peaks(4, { 1, 2, 2, 0, 2, 3, 1, 0, 1, 3, 1 }, 0.1))[1].text)
        local scores, tokens = helpers.random_scores(3000, 4, 1), phones()
        local best, expected = select(2, scores:rowmax_idx()):to_table(), {}
        for t, row in ipairs(best) do
            expected[#expected + 1] = row[1] > 0 and (t == 1 or row[1] ~= best[t - 1][1]) and tokens.symbols[row[1] + 1]
                or nil
        end
        assert.equal(
            table.concat(expected, " "),
            nerv.Decoder({ tokens = tokens, greedy = true }):decode(scores)[1].text
        )
    end)

    it("sums over alignments, where the best single path is empty", function()
        local scores = support.matrix("cpu", "float", 2, 2, function(_, j)
            return math.log(j == 0 and 0.6 or 0.4)
        end)
        local decoder = nerv.Decoder({ tokens = nerv.Tokens({ unit = "words", transcripts = { "a" } }) })
        assert.equal("a", decoder:decode(scores)[1].text)
        assert.equal("", decoder:with({ greedy = true }):decode(scores)[1].text)
    end)

    it("gives each word's times and confidence", function()
        local scores = helpers.peaks(4, { 0, 2, 2, 0, 3, 0, 1, 0, 3, 3, 0 })
        scores[4][3] = 3
        local words = nerv.Decoder({ tokens = characters() }):decode(scores, 0.5)[1].words
        assert.same({ "ab", 0.5, 2.5, "b", 4, 5 }, {
            words[1].word,
            words[1].start,
            words[1].stop,
            words[2].word,
            words[2].start,
            words[2].stop,
        })
        local sure, unsure = 1 / (1 + 3 * math.exp(-8)), 1 / (1 + 3 * math.exp(-3))
        assert.near(math.sqrt(sure * unsure), words[1].confidence, 1e-6)
        assert.near(sure, words[2].confidence, 1e-6)
    end)

    it("gives the same in any chunks, and hands out old words on the way", function()
        local decoder = nerv.Decoder({ tokens = phones(), lm = lm_over(WORDS, 3), nbest = 3, max_delay = 40 })
        local scores, random = helpers.random_scores(1500, 4, 2, 4), support.random(3)
        local whole, search, taken, done = decoder:decode(scores), decoder:search(), {}, 0
        while done < 1500 do
            local stop = math.min(1500, done + math.floor(random(0, 30)))
            search:feed(scores:rows(done, stop))
            for _, word in ipairs(search:take()) do
                taken[#taken + 1] = word
            end
            assert(#search:partial().words < 60)
            done = stop
        end
        local rest = search:finish()
        assert.equal(3, #rest)
        for rank, hypothesis in ipairs(rest) do
            local words = { unpack(taken) }
            for _, word in ipairs(hypothesis.words) do
                words[#words + 1] = word
            end
            assert.same({ whole[rank].words, whole[rank].score }, { words, hypothesis.score })
        end
    end)

    it("gives the same partial results however often it is asked", function()
        for _, tokens in ipairs({ phones(), characters() }) do
            local decoder = nerv.Decoder({ tokens = tokens, max_delay = 16, word_bonus = 2, beam = 8 })
            local scores, asked = helpers.random_scores(80, 4, 3, 4), decoder:search()
            for frames = 1, 80 do
                local fresh = decoder:search()
                fresh:feed(scores:rows(0, frames))
                asked:feed(scores:rows(frames - 1, frames))
                assert.same(fresh:partial(), asked:partial())
            end
            assert.is_true(#asked:partial().words > 5)
        end
    end)

    it("loses nothing of a long utterance, however soon it settles", function()
        local tokens, random, words, path = characters(), support.random(4), {}, {}
        for i = 1, 1000 do
            words[i] = ({ "a", "ab", "bb", "bab" })[math.ceil(random(0, 4))]
        end
        for i, id in ipairs(tokens:encode(table.concat(words, " "))) do
            path[2 * i - 1], path[2 * i] = id, 0
        end
        for _, max_delay in ipairs({ 0, 3, 1000 }) do
            local best = nerv.Decoder({ tokens = tokens, max_delay = max_delay }):decode(helpers.peaks(4, path))[1]
            assert.equal(table.concat(words, " "), best.text)
            assert.equal(#path - 1, best.words[1000].stop)
        end
    end)

    it("keeps its beam free of old doubts", function()
        local path = {}
        for i = 1, 200 do -- "y" is "a" or "eh", with equal scores
            path[i] = i % 2 * 2
        end
        local scores = nerv.concat({ helpers.peaks(4, path), helpers.peaks(4, { 1, 3, 0, 3 }) })
        local text = nerv.Decoder({ tokens = phones(), beam = 16, word_bonus = 3 }):decode(scores)[1].text
        assert.equal(102, #List.words(text))
        assert.matches(" a bee$", text)
    end)

    it("gives what it has if the frames end inside a word", function()
        local decoder = nerv.Decoder({ tokens = phones(), threshold = 5 })
        assert.matches("^%a+$", decoder:decode(helpers.peaks(4, { 2, 0, 3 }, 30))[1].text)
    end)

    it("takes impossible classes and logits hundreds apart, and refuses NaN", function()
        local scores, decoder = helpers.peaks(4, { 2, 0, 3 }, 900), nerv.Decoder({ tokens = characters() })
        scores[0][0] = -math.huge
        assert.equal("ab", decoder:decode(scores)[1].text)
        scores[1][2] = 0 / 0
        support.assert_error(function()
            decoder:decode(scores)
        end, "the scores of frame 1 are not finite")
    end)

    support.each_device_and_type(support.real_types, function(device, type)
        it("takes scores where they are", function()
            local scores = helpers.peaks(4, { 2, 1, 3 }):to(device, type)
            assert.equal("a b", nerv.Decoder({ tokens = characters() }):decode(scores)[1].text)
        end)
    end)
end)

describe("a decoder", function()
    it("decodes AN4's letter A, which is its second pronunciation", function()
        local tokens = nerv.Tokens({ unit = "phones", lexicon = support.data("an4/an4.dic") })
        local decoder = nerv.Decoder({ tokens = tokens, lm = support.data("an4/an4.lm") })
        local scores = helpers.peaks(tokens:count(), { tokens.ids.EY, 0, tokens.ids.AH })
        assert.equal("A A", decoder:decode(scores)[1].text)
        assert.same({ tokens.ids.EY, tokens.ids.AH }, decoder:align(scores, "A A").ids)
    end)

    it("tunes a weight and a bonus that bring deleted words back", function()
        local tokens = nerv.Tokens({ unit = "words", transcripts = { "a b" } })
        local lm = support.temp_file("lm", "\\data\\\nngram 1=2\n\\1-grams:\n-2 a\n-2 b\n\\end\\\n")
        local decoder, scores = nerv.Decoder({ tokens = tokens, lm = lm, lm_weight = 1 }), helpers.peaks(3, { 1, 2 }, 3)
        assert.equal("", decoder:decode(scores)[1].text)
        local tuned, rate = decoder:tune({ scores }, { "a b" })
        assert.same({ 0, "a b", 1 }, { rate:errors(), tuned:decode(scores)[1].text, decoder.lm_weight })
        assert.equal(7, decoder:tune({ scores }, { "a b" }, { word_bonus = { -7, 7 } }).word_bonus)
    end)

    it("refuses settings, scores and models that do not fit", function()
        local decoder = nerv.Decoder({ tokens = phones() })
        for message, changes in pairs({
            ["beam is 0.5; it needs to be a whole number"] = { beam = 0.5 },
            ["lm_weight is -1"] = { lm_weight = -1 },
            ['did you mean "word_bonus"'] = { wordbonus = 1 },
            ['none of the words to be decoded, such as "a"; case matters'] = { lm = lm_over({ "A", "<unk>" }, 1) },
            ['the word "a" has "AH", which is not among'] = { lexicon = support.temp_file("other.dic", "a AH") },
        }) do
            support.assert_error(function()
                decoder:with(changes)
            end, message)
        end
        support.assert_error(function()
            decoder:decode(helpers.peaks(5, { 1 }))
        end, "the scores have 5 columns; they need 4")
        local search = decoder:search()
        search:finish()
        support.assert_error(function()
            search:partial()
        end, "the search has ended")
    end)
end)

describe("forced alignment", function()
    local function path_of(tokens, alignment, frames)
        local path = support.rows(1, frames, flat)[1]
        for _, word in ipairs(alignment.words) do
            for _, token in ipairs(word.tokens) do
                for frame = token.start + 1, token.stop do
                    path[frame] = tokens.ids[token.word]
                end
            end
        end
        return path
    end

    it("finds the best path and pronunciation, and the likelihood of all", function()
        local tokens, scores, expected = phones(), helpers.random_scores(6, 4, 11), {}
        for _, labelling in pairs(helpers.all_labellings(scores)) do
            parse_phones(tokens, labelling.ids, function(words)
                local text = table.concat(words, " ")
                local entry = expected[text] or { sum = 0, labelling = labelling }
                expected[text], entry.sum = entry, entry.sum + labelling.probability
                if labelling.best.probability > entry.labelling.best.probability then
                    entry.labelling = labelling
                end
            end)
        end
        local decoder = nerv.Decoder({ tokens = tokens, word_bonus = 5 })
        for text, entry in pairs(expected) do
            local alignment = decoder:align(scores, text)
            assert.same({ text, entry.labelling.ids }, { alignment.text, alignment.ids })
            assert.same(entry.labelling.best.path, path_of(tokens, alignment, 6))
            assert.near(math.log(entry.sum), alignment.score, 1e-5)
        end
    end)

    it("spells characters exactly as training does", function()
        local tokens, scores = characters(), helpers.random_scores(6, 4, 12)
        local labellings = helpers.all_labellings(scores)
        for _, text in ipairs({ "", "a", "aa b", "b a b" }) do
            local ids, alignment = tokens:encode(text), nerv.Decoder({ tokens = tokens }):align(scores, text)
            assert.same(ids, alignment.ids)
            assert.near(math.log(labellings[table.concat(ids, " ")].probability), alignment.score, 1e-5)
        end
    end)

    it("widens its beam for a long transcript that the scores disagree with", function()
        local decoder, text = nerv.Decoder({ tokens = characters() }), ("ab "):rep(300) .. "a"
        local silence = helpers.peaks(4, support.rows(1, 910, flat)[1])
        assert.equal(text, decoder:align(silence, text).text)
    end)

    it("says why it cannot align", function()
        local decoder = nerv.Decoder({ tokens = phones() })
        assert.matches("its 2 frames are too few", select(2, decoder:align(helpers.peaks(4, { 3, 3 }), "bee")))
        assert.matches('"zebra" is not in the lexicon', select(2, decoder:align(helpers.peaks(4, { 3 }), "zebra")))
    end)
end)
