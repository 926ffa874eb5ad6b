-- The report's text, charts, pictures and choice of cases, each by itself.
local WordReview = require("nerv.report.word_review")
local cases = require("nerv.report.cases")
local chart = require("nerv.report.chart")
local core = require("nerv.core")
local html = require("nerv.report.html")
local picture = require("nerv.report.picture")
local support = require("tests.support")
local verdict = require("nerv.report.verdict")

local UNKNOWN = "\239\191\189"

describe("the report's text", function()
    local function shown(text, most)
        return html.render(html.name(text, most)):match("^<bdi>(.*)</bdi>$")
    end

    it("is escaped unless it is markup", function()
        local markup = html.format('<p title="%s">%s%s</p>', "\"'%s", "<b>&amp;", html.format("<i>%d</i>", 3))
        assert.equal('<p title="&quot;&#39;%s">&lt;b&gt;&amp;amp;<i>3</i></p>', html.render(markup))
    end)

    it("keeps every script, and replaces what is not UTF-8, controls, and changes of direction", function()
        assert.equal("é 語 שלום 🎙", shown("é 語 שלום 🎙"))
        local faults = { "\255", "\195", "\128\128", "\192\175", "\224\128\175", "\237\160\128", "\244\144\128\128" }
        for _, bytes in ipairs({ "\0", "\27", "\194\133", "\226\128\174", "\226\129\169", unpack(faults) }) do
            assert.equal("a?b", (shown("a" .. bytes .. "b"):gsub(UNKNOWN, "?"):gsub("%?+", "?")))
        end
        assert.equal("é" .. UNKNOWN, shown("é\169"))
    end)

    it("loses the middle of a long string, between characters", function()
        assert.equal(("語"):rep(10), shown(("語"):rep(10), 10))
        assert.equal("a語語語語…語語語語z", shown("a" .. ("語"):rep(1e5) .. "z", 10))
        assert.is_true(#html.render(html.format("%s", ("x"):rep(1e6))) < 3000)
    end)

    it("has numbers of any size in a few characters", function()
        local expected = { [0.25] = "0.25", [1e-5] = "1e-5", [12346] = "12.35k", [2e6] = "2M", [-3e30] = "-3e30" }
        for value, text in pairs(expected) do
            assert.equal(text, html.number(value))
        end
        assert.same({ "not finite", "not finite" }, { html.number(0 / 0), html.percent(math.huge) })
        assert.same(
            { "0", "999", "1,000", "-123,456" },
            { html.count(0), html.count(999), html.count(1e3), html.count(-123456) }
        )
        assert.same(
            { "2.5 s", "1 min 5 s", "27 h 46 min" },
            { html.duration(2.5), html.duration(65), html.duration(1e5) }
        )
    end)
end)

describe("the verdict on a finished run", function()
    -- Validation losses: that of the final weights, and those from before training on. Training's always falls.
    local function advice(final, best, ...)
        local facts =
            { state = "finished", directory = "run", origin = "them", seconds = 1, surveyed = {}, epochs = {} }
        for i, loss in ipairs({ ... }) do
            facts.epochs[i - 1] = { cv_loss = loss, train_loss = 1 / i }
        end
        facts.best, facts.kept, facts.valid = best, #facts.epochs, { cv_loss = final }
        facts.settings = { epochs = #facts.epochs, lrate = 1 }
        return html.render(verdict(facts)):match("<li>(.-)</ul>")
    end

    it("tells an average that has done harm from overfitting", function()
        assert.matches("^Averaging has raised .* 1.1 to 2%.", advice(2, 2, 9, 4, 1, 1.1))
        assert.matches("^Averaging has raised .* 1 to 2%.", advice(2, 3, 9, 4, 2, 1))
        assert.matches("since epoch 2.* overfits", advice(2, 2, 9, 4, 1, 2))
        assert.is_nil(advice(1.1, 2, 9, 4, 1, 2))
    end)
end)

describe("a chart", function()
    -- Gives its markup, and the labels of its value axis. All that it draws has to lie inside.
    local function draw(values, options)
        options = options or {}
        options.title, options.first, options.last, options.format = "", 1, #values, html.number
        options.series = { { name = "valid", class = "valid", values = values } }
        local markup, labels = html.render(chart(options)), {}
        for place in markup:gmatch(' c?[xy][12]?="([^"]*)%%"') do
            assert.is_true(tonumber(place) >= 0 and tonumber(place) <= 100, place)
        end
        for place in markup:match(' d="(.-)"'):gmatch("[^MLh ]+") do
            assert.is_true(tonumber(place) >= 0 and tonumber(place) <= 2000, place)
        end
        for label in markup:gmatch('<text class="y".->(.-)<') do
            labels[#labels + 1] = label
        end
        return markup, table.concat(labels, " ")
    end

    it("has round ticks around its values, also if they are all alike", function()
        assert.equal("0.2 0.3 0.4 0.5", select(2, draw({ 0.49, 0.3, 0.21 })))
        assert.equal("0.001 0.01 0.1 1 10", select(2, draw({ 3, 0.002 })))
        assert.equal("-4 -2 0 2", select(2, draw({ 1, -4 })))
        assert.equal("99 99.5 100", select(2, draw({ 100, 100 })))
        for _, values in ipairs({
            { 0 },
            { 7 },
            { -7 },
            { 1, 1 + 1e-15 },
            { 1e-320, 0 },
            { 1e-90, 1e90 },
            { -1e308, 1e308 },
        }) do
            assert.matches("%d .*%d", (select(2, draw(values))))
        end
    end)

    it("marks values that are huge or not finite, which leave its axis alone and break its line", function()
        local markup, labels = draw({ 2, 1, 0 / 0, 1e30, 1.5, -math.huge }, { limit = 10 })
        assert.equal("1 1.5 2", labels)
        assert.matches("×<title>valid epoch 3: not finite.*▲<title>valid epoch 4: 1e30.*▼", markup)
        assert.equal(2, select(2, markup:match(' d="(.-)"'):gsub("M", "")))
        draw({ 0 / 0, 0 / 0 })
    end)

    it("stays small over any number of epochs, and keeps their extremes and the best", function()
        local values, undone = {}, {}
        for epoch = 1, 20000 do
            values[epoch], undone[epoch] = epoch == 7777 and 3 or 1 + epoch % 2, epoch % 2 == 0 or nil
        end
        local markup = draw(values, { undone = undone, best = 12345 })
        assert.is_true(#markup < 12000, #markup)
        assert.matches(' d="[^"]*%d 0L', markup)
        assert.matches("epoch 12345: 2, the best", markup)
    end)
end)

describe("a picture", function()
    it("is a PNG with time to the right and the first column lowest", function()
        local python = os.getenv("NERV_TEST_READERS") or support.skip("needs NERV_TEST_READERS")
        local url = picture(nerv.MMatrixFloat.from_table({ { 20, -99 }, { 13.2, 20 }, { 0, 6.3 } }), true)
        local reader = [=[
import base64, struct, sys, zlib
data, chunks = base64.b64decode(sys.argv[1].split(",")[1], validate=True), {}
assert data[:8] == b"\x89PNG\r\n\x1a\n"
data = data[8:]
while data:
    size = 8 + struct.unpack(">I", data[:4])[0]
    assert struct.pack(">I", zlib.crc32(data[4:size])) == data[size:size + 4]
    chunks[data[4:8]], data = data[8:size], data[size + 4:]
print(*struct.unpack(">II", chunks[b"IHDR"][:8]), len(chunks[b"PLTE"]), *zlib.decompress(chunks[b"IDAT"]))]=]
        local read = support.shell(("%s -c %s %s"):format(python, support.quote(reader), support.quote(url)))
        assert.equal("3 2 96 0 0 31 0 0 31 16 0\n", read.stdout, read.stderr)
    end)

    it("is of bounded size, and has base64's padding", function()
        local noise = nerv.MMatrixFloat(5000, 300)
        noise:fill_normal(0, 1, 1)
        assert.is_true(#picture(noise, false) < 50000)
        assert.same(
            { "", "Zg==", "Zm8=", "AP8A" },
            { core.base64(""), core.base64("f"), core.base64("fo"), core.base64("\0\255\0") }
        )
    end)
end)

describe("the worst utterances", function()
    it("are the same in whatever order they come", function()
        local worst, numbers = {}, {}
        for _, number in ipairs({ 9, 2, 7, 1, 8, 3, 6, 4, 5 }) do
            cases.offer(worst, { number = number, badness = number % 3 })
        end
        for i, case in ipairs(worst) do
            numbers[i] = case.number
        end
        assert.same({ 2, 5, 8, 1, 4, 7 }, numbers)
    end)

    it("are cut to the stretch with the most errors", function()
        local case = { key = "k", frames = 1e5, said = { { text = "a", start = 0, stop = 1e5 } }, heard = {} }
        for i = 1, 1e4 do
            case.heard[i] = { text = "a", start = 10 * i - 10, stop = 10 * i, wrong = i == 5 or i > 7000 and i <= 7003 }
        end
        cases.crop(case)
        assert.is_true(case.first <= 70000 and case.last >= 70030 and case.last - case.first <= 1200)
        assert.same({ 1, cases.MOST_SPANS }, { #case.said, #case.heard })
    end)

    it("have the insertions, deletions and substitutions that scoring counts", function()
        local tokens, random = nerv.Tokens({ unit = "words", symbols = { "-", "a", "b", "c" } }), support.random(3)
        local source =
            { set = { key = tostring }, stride = 2, decoder = nerv.Decoder({ tokens = tokens, greedy = true }) }
        for _ = 1, 50 do
            local words, logits = {}, nerv.MMatrixFloat(math.floor(random(16, 20)), 4)
            for i = 1, random(0, 8) do
                words[i] = tokens.symbols[math.floor(random(2, 5))]
            end
            logits:fill_normal(0, 3, math.floor(random(1, 1e6)))
            local decoded = { number = 1, frames = 2 * logits:nrow(), logits = logits, text = table.concat(words, " ") }
            decoded.hypothesis = source.decoder:decode(logits)[1]
            function source.decoded()
                return { decoded }
            end
            local review, counts = WordReview(source), { 0, 0, 0 }
            review:begin()
            review:see(nil, nil, { frames = 1 })
            local case = review:conclude()()[1]
            for _, pair in ipairs(case.pairs) do
                local kind = ({ inserted = 1, deleted = 2, replaced = 3 })[pair.error or ""]
                assert.equal(pair.said == pair.heard, kind == nil)
                if kind then
                    counts[kind] = counts[kind] + 1
                end
            end
            assert.same({ core.count_edits(words, nerv.List.words(decoded.hypothesis.text)) }, counts)
            assert.same({ #words, 2 * decoded.hypothesis.words[1].start }, { #case.said, case.heard[1].start })
        end
    end)
end)
