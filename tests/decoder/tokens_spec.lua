local support = require("tests.support")

local function lexicon_of(text)
    return nerv.Lexicon(support.temp_file("words.dic", text))
end

local function names(tokens, ids)
    local symbols = {}
    for i, id in ipairs(ids) do
        symbols[i] = tokens.symbols[id + 1]
    end
    return table.concat(symbols, " ")
end

describe("a lexicon", function()
    it("reads CMU's and Kaldi's styles alike, as users save them", function()
        local expected = { A = { "AH", "EY" }, ["(PAREN"] = { "P ER" }, ["#HASH"] = { "HH" } }
        for _, text in ipairs({
            ";;; comment\nA  AH\n(PAREN  P ER # foreign\nA(2)  EY\n#HASH HH\n",
            "\239\187\191A\tAH\r\n\r\nA\tEY #1\r\nA\tAH\r\n(PAREN\tP \t ER \r\n#HASH\tHH",
            "A 1.0 AH\nA 5e-05 EY\n(PAREN .25 P ER\n#HASH 1.0 HH\n",
            "# by awk\nA 1 AH\nA 0.5 EY\n##\n(PAREN 1 P ER\n#HASH 1 HH\n",
            "A\t0.99\t0.12\t1.0\t1.03\tAH\nA\tEY\n(PAREN\t1.0\t0.0\t0.0\t0.0\tP ER\n#HASH\tHH\n",
        }) do
            local lexicon = lexicon_of(text)
            assert.same(expected, lexicon.pronunciations)
            assert.same({ "A", "(PAREN", "#HASH" }, lexicon.words)
            assert.same(expected, nerv.Lexicon.deserialize(lexicon:serialize(), "copy").pronunciations)
        end
    end)

    it("keeps phones that are digits", function()
        assert.same({ oeuf = { "9 f" }, peu = { "p 2" } }, lexicon_of("oeuf 9 f\npeu p 2\n").pronunciations)
    end)

    it("names the line of a word without phones, and refuses an empty file", function()
        support.assert_error(function()
            lexicon_of("A AH\n\nB\n")
        end, 'words.dic:3: "B" stands alone')
        support.assert_error(function()
            lexicon_of(";;; nothing\n")
        end, "is empty")
    end)

    it("holds all of AN4's variants and spells its transcripts", function()
        local tokens = nerv.Tokens({ unit = "phones", lexicon = support.data("an4/an4.dic") })
        assert.same({ "AH", "EY" }, tokens.lexicon.pronunciations.A)
        assert.is_nil(tokens:report(nerv.List(support.data("an4/train/text"))))
    end)
end)

describe("tokens", function()
    it("are UTF-8 characters, with a space between words", function()
        local tokens = nerv.Tokens({ unit = "characters", transcripts = { "né 好", "𝄞n" } })
        assert.same({ "<blank>", "<space>", "n", "é", "好", "𝄞" }, tokens.symbols)
        assert.same({ 2, 2, 3, 1, 5, 4 }, tokens:encode(" nné \t 𝄞好 "))
        assert.same({}, tokens:encode(""))
        assert.same({ nil, 'the word "nx" has "x", which is not among the tokens' }, { tokens:encode("n nx") })
        for _, latin1 in ipairs({ "n\233", "\169", "n\195", "\255\128\128\128" }) do
            assert.matches("is not UTF%-8", select(2, tokens:encode(latin1)))
        end
    end)

    it("leave out words that are not UTF-8, which a model's file could not hold", function()
        local tokens = nerv.Tokens({ unit = "words", transcripts = { "né n\233" } })
        assert.same({ "<blank>", "né" }, tokens.symbols)
        assert.same({ nil, 'the word "n?" is not UTF-8' }, { tokens:encode("n\233") })
    end)

    it("have no space in a script that is written without", function()
        assert.same(
            { "<blank>", "你", "好" },
            nerv.Tokens({ unit = "characters", transcripts = { "你好" } }).symbols
        )
    end)

    it("are words, of which none is the blank", function()
        local list = nerv.List(support.temp_file("text", "a yes no\nb no <blank>\n"))
        local tokens = nerv.Tokens({ unit = "words", transcripts = list })
        assert.same({ "<blank>", "no", "yes" }, tokens.symbols)
        assert.equal(3, tokens:count())
        assert.same({ 2, 1, 1 }, tokens:encode("yes no no"))
        assert.same({ nil, 'the word "<blank>" is not among the tokens' }, { tokens:encode("<blank>") })
    end)

    it("are phones, by the first pronunciation or the one picked", function()
        local tokens = nerv.Tokens({ unit = "phones", lexicon = lexicon_of("A AH\nA(2) EY\nBE B IY\n") })
        assert.equal("AH B IY", names(tokens, tokens:encode("A BE")))
        local function last(word, count)
            assert.equal("A", word)
            return count
        end
        assert.equal("EY B IY", names(tokens, tokens:encode("A BE", last)))
        assert.matches('"C" is not in the lexicon .*words.dic', select(2, tokens:encode("A C")))
    end)

    it("report unknown words by frequency, with a key for each", function()
        local tokens = nerv.Tokens({ unit = "phones", lexicon = lexicon_of("A AH\nBE B IY\n") })
        local list = nerv.List(support.temp_file("text", "u1 A\nu2 SEA be\nu3 be A be\n"))
        local report = tokens:report(list)
        assert.matches("^2 of 3 transcripts have words that are not in the lexicon", report)
        assert.matches('"be" (3, first in u2), "SEA" (1, first in u2); "BE" is known', report, 1, true)
    end)

    it("refuse what cannot make a set of classes", function()
        for message, options in pairs({
            ['"characters", "subwords", "words" or "phones"'] = { unit = "letters" },
            ["the lexicon of the phones is missing"] = { unit = "phones" },
            ["transcripts is missing"] = { unit = "words" },
            ["the number of words is 0"] = { unit = "words", transcripts = { "" } },
            ['token 2 is "a"'] = { unit = "words", symbols = { "-", "a", "a" } },
            ["only phones take a lexicon"] = { unit = "words", lexicon = "words.dic" },
        }) do
            support.assert_error(function()
                nerv.Tokens(options)
            end, message)
        end
    end)
end)
