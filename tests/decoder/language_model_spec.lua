local helpers = require("tests.decoder.helpers")
local support = require("tests.support")

local SMALL = "\\data\\\nngram 1=4\nngram 2=2\n\n\\1-grams:\n-99 <s> -0.5\n-1 </s>\n-0.5 a -0.25\n-2 b\n\n"
    .. "\\2-grams:\n-0.1 <s> a\n-0.2 a b\n\n\\end\\\n"

local function lm_of(text)
    return nerv.LanguageModel(support.temp_file("words.arpa", text))
end

local function assert_log10(expected, lm, text)
    assert.near(expected * math.log(10), lm:score(text), 1e-5)
end

describe("an ARPA model", function()
    for order = 1, 5 do
        it("backs off as the format says, at order " .. order, function()
            local words, random = { "a", "b", "ç" }, support.random(order)
            local text, oracle = helpers.random_lm(words, order, order)
            local lm = lm_of(text)
            assert.equal(order, lm.order)
            for length = 0, 40 do
                local said = {}
                for i = 1, length % 9 do
                    said[i] = words[math.ceil(random(0, 3))]
                end
                assert.near(oracle(said), lm:score(table.concat(said, " ")), 1e-4)
            end
        end)
    end

    it("keeps every n-gram while its table grows, as it does for a stream", function()
        local count, lines = 540000, {}
        for i = 1, count do
            lines[i] = ("-%d w%d\n"):format(i % 90, i)
        end
        local text = ("\\data\\\nngram 1=%d\n\\1-grams:\n%s\\end\\\n"):format(count, table.concat(lines))
        local lm = nerv.LanguageModel("cat " .. support.quote(support.temp_file("words.arpa", text)) .. " |")
        for i = 1, count, 997 do
            assert.near(-(i % 90) * math.log(10), lm:unigram(lm:number("w" .. i)), 1e-4)
        end
    end)

    it("is read as users and toolkits save it", function()
        local gzipped = support.temp_file("words.arpa", SMALL)
        assert.equal(0, support.shell("gzip " .. support.quote(gzipped)).status)
        for _, lm in ipairs({
            nerv.LanguageModel(gzipped .. ".gz"),
            lm_of("\239\187\191" .. SMALL:gsub("\n", " \r\n"):gsub(" a", "\ta")),
            lm_of((SMALL:gsub("ngram (%d)=", "ngram  %1 =   "):gsub("%-0.1 ", "-1e-1 "):gsub("%-99", "-inf"))),
            lm_of((SMALL:gsub("ngram 2=2\n", "%0ngram 3=0\n"))),
            lm_of("Beginning of data mark: \\data\\\nngram 1=nr\n\\1-grams:\np_1 wd_1\nmark: \\end\\\n" .. SMALL),
        }) do
            assert_log10(-0.1 - 0.2 - 1, lm, "a b")
            assert_log10(-0.5 - 2 - 0.5 - 0.25 - 1, lm, "b a")
        end
    end)

    it("starts after AN4's preamble, and gives its <UNK> to other words", function()
        local lm = nerv.LanguageModel(support.data("an4/an4.lm"))
        assert.equal(107, #lm.words)
        assert_log10(3 * -2.0253, lm, "YES ZEBRA")
        assert_log10(0, lm, "")
    end)

    it("rules out other words if it has no <unk>", function()
        assert.equal(-math.huge, lm_of(SMALL):score("a zebra"))
    end)

    it("is refused with the file, the line and the fault", function()
        for message, edit in pairs({
            ["words.arpa has no line that is \\data\\"] = { "\\data\\", "data" },
            ['words.arpa:3: found "ngram 3=2" where "ngram 2=COUNT"'] = { "ngram 2", "ngram 3" },
            ['words.arpa:2: found "ngram 1=-4"'] = { "1=4", "1=-4" },
            ["with 4000000002 n-grams in its header: the data is cut short"] = { "1=4", "1=4000000000" },
            ["words.arpa:9: the header promises only 3 1-grams"] = { "1=4", "1=3" },
            ["words.arpa:11: the 1-grams end after 4; the header promises 5"] = { "1=4", "1=5" },
            ['words.arpa:13: the word "c" needs to be among the 1-grams'] = { "a b", "a c" },
            ["words.arpa:13: the line has 1 word(s); a 2-gram needs 2"] = { "a b", "a" },
            ['words.arpa:13: the back-off weight is "a -1"'] = { "a b", "a b a -1" },
            ['words.arpa:9: the log-probability is "nan"'] = { "%-2 b", "nan b" },
            ['words.arpa:9: the log-probability is "-2,5"'] = { "%-2 b", "-2,5 b" },
            ["words.arpa:9: the n-gram appears a second time"] = { "%-2 b", "-2 a" },
            ["words.arpa:13: the n-gram appears a second time"] = { "a b", "<s> a" },
            ['found "\\3-grams:" where \\2-grams: is needed'] = { "2%-grams", "3-grams" },
            ["cut short: it ends where \\end\\ is needed"] = { "\\end\\", "" },
        }) do
            support.assert_error(function()
                lm_of((SMALL:gsub(edit[1], edit[2])))
            end, message)
        end
    end)

    it("is refused wherever it is cut", function()
        for size = 0, #SMALL - 2 do
            support.assert_error(function()
                lm_of(SMALL:sub(1, size))
            end, "words.arpa")
        end
    end)
end)
