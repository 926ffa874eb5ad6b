-- Subword tokens: SentencePiece's cuts, the search through pieces, and models that decode without the library.
local helpers = require("tests.decoder.helpers")
local support = require("tests.support")

local model_file, BYTE_FALLBACK, NO_DUMMY_PREFIX = helpers.sentencepiece, helpers.BYTE_FALLBACK, helpers.NO_DUMMY_PREFIX

local function tokens_of(pieces, options)
    return nerv.Tokens({ unit = "subwords", sentencepiece = model_file(pieces, options) })
end

local function cut(tokens, text)
    local symbols = {}
    for i, id in ipairs(assert(tokens:encode(text))) do
        symbols[i] = tokens.symbols[id + 1]
    end
    return table.concat(symbols, " ")
end

-- Scores that say these pieces, a frame each; "-" is the blank.
local function saying(tokens, pieces)
    local path = {}
    for piece in pieces:gmatch("%S+") do
        path[#path + 1] = tokens.ids[piece] or 0
    end
    return helpers.peaks(tokens:count(), path, 20)
end

local PIECES = "▁ ▁a ▁ab a b ba"

describe("subword tokens", function()
    it("are the model's pieces, and cut words as it does", function()
        for _, options in ipairs({ "", NO_DUMMY_PREFIX }) do
            local tokens = tokens_of(PIECES, options)
            assert.same({ "<blank>", "a", "b", "ba", "▁", "▁a", "▁ab" }, tokens.symbols)
            assert.equal("▁ab ba ▁ b ▁a", cut(tokens, "abba \tb a"))
            assert.same({ nil, 'the word "ax" has "x", which is not among the tokens' }, { tokens:encode("ax") })
        end
    end)

    it("spell any character by its bytes, if the model does", function()
        local tokens = tokens_of(PIECES, BYTE_FALLBACK)
        assert.equal("▁a <0xC3> <0xA9>", cut(tokens, "aé"))
        local scores = saying(tokens, "▁a <0xC3> <0xA9> ▁ab <0xC3> <0x0A>")
        assert.equal("aé ab\239\191\189", nerv.Decoder({ tokens = tokens }):decode(scores)[1].text)
    end)

    it("refuse what cannot serve", function()
        model_file(PIECES) -- or skips
        local function tokens_from(unit, path)
            return function()
                nerv.Tokens({ unit = unit, sentencepiece = path, transcripts = { "a" } })
            end
        end
        support.assert_error(tokens_from("subwords"), "it needs to be the path of a SentencePiece model")
        support.assert_error(tokens_from("words", "x.model"), 'it needs tokens = "subwords"')
        support.assert_error(tokens_from("subwords", model_file("▁a a▁b")), 'has the piece "a▁b"')
        for _, text in ipairs({ "", "<unk>\t0\n▁a\t-1\n" }) do
            local path = support.temp_file("pieces.vocab", text)
            support.assert_error(tokens_from("subwords", path), "pieces.vocab is not a SentencePiece model")
        end
    end)

    it("join into words with times, greedily and in a beam", function()
        local tokens = tokens_of(PIECES)
        local scores = saying(tokens, "b - ▁a ▁a b - b ▁ ▁a - ▁a ▁ ba - ▁")
        for _, greedy in ipairs({ true, false }) do
            local words = {}
            for i, word in ipairs(nerv.Decoder({ tokens = tokens, greedy = greedy }):decode(scores)[1].words) do
                words[i] = { word.word, word.start, word.stop }
            end
            assert.same({ { "b", 0, 1 }, { "abb", 2, 7 }, { "a", 8, 9 }, { "a", 10, 11 }, { "ba", 11, 13 } }, words)
        end
    end)

    it("find the best of all paths under a language model, with and without <unk>", function()
        local tokens, vocabulary = tokens_of("▁a ▁b a"), { "a", "aa", "ba" }
        for _, unknown in ipairs({ false, "<unk>" }) do
            vocabulary[4] = unknown or nil
            local arpa, log_prob = helpers.random_lm(vocabulary, 2, 3)
            local options = { tokens = tokens, lm = support.temp_file("lm.arpa", arpa), beam = 5000, threshold = 1e3 }
            options.lm_weight, options.word_bonus, options.unknown_penalty, options.nbest = 0.7, 0.3, 1, 5000
            for seed = 1, 6 do
                local scores, best = helpers.random_scores(5, tokens:count(), seed), { score = -math.huge }
                for _, labelling in pairs(helpers.all_labellings(scores)) do
                    local text = ""
                    for _, id in ipairs(labelling.ids) do
                        text = text .. tokens.symbols[id + 1]
                    end
                    local words, said, score = text:gsub("▁", " "):gsub("^ ", ""), {}, math.log(labelling.probability)
                    for word in words:gmatch("%S+") do
                        local listed = (word == "a" or word == "aa" or word == "ba")
                            and (#said > 0 or text:find("^▁"))
                        said[#said + 1] = listed and word or "<unk>"
                        score = score + 0.3 - (listed and 0 or unknown and 0.7 or math.huge)
                    end
                    score = score > -math.huge and score + 0.7 * log_prob(said) or score
                    best = score > best.score and { score = score, text = words } or best
                end
                local found = nerv.Decoder(options):decode(scores)[1]
                assert.equal(best.text, found.text)
                assert.near(best.score, found.score, 1e-4)
            end
        end
    end)

    it("settle words in a long stream as they come out at its end", function()
        local tokens = tokens_of(PIECES)
        local decoder, scores =
            nerv.Decoder({ tokens = tokens, max_delay = 8 }), saying(tokens, ("▁ab ba - ▁a "):rep(3000))
        local search = decoder:search()
        search:feed(scores)
        local taken = #search:take()
        assert.is_true(taken > 5990)
        assert.equal(6000, taken + #search:finish()[1].words)
    end)

    it("decode from a saved model without the library, which only new words need", function()
        local tokens = tokens_of(PIECES)
        local lm = support.temp_file("lm.arpa", (helpers.random_lm({ "abba", "b" }, 2, 1)))
        local network, path =
            nerv.network({}, 3, nerv.nn.affine(tokens:count())), support.temp_dir() .. "/m.safetensors"
        nerv.Model({ network = network, decoder = nerv.Decoder({ tokens = tokens, lm = lm }) }):save(path)
        local scores, cpath = saying(tokens, "▁ab ba - ▁ b"), package.cpath
        package.cpath, package.loaded["nerv.sentencepiece"] = "", nil
        local loaded, model = pcall(nerv.Model.load, path)
        local _, complaint = pcall(function()
            model.decoder:align(scores, "aba")
        end)
        package.cpath = cpath
        assert(loaded, model)
        assert.equal("abba b", model.decoder:decode(scores)[1].text)
        assert.matches("needs the SentencePiece library", complaint)
        assert.equal(2, model.decoder:align(saying(tokens, "- - ▁a a a"), "aa").words[1].start)
    end)
end)
