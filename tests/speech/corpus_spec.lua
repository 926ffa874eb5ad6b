local fs = require("nerv.fs")
local helpers = require("tests.speech.helpers")
local support = require("tests.support")

describe("List", function()
    it("finds each of many keys", function()
        local lines = {}
        for i = 1, 20000 do
            lines[i] = ("utterance-%d speaker-%d\n"):format(i, i % 7)
        end
        local list = nerv.List(support.temp_file("utt2spk", table.concat(lines)))
        for i = 1, #lines do
            if list:find("utterance-" .. i) ~= i or list:at(i) ~= "speaker-" .. i % 7 then
                error("entry " .. i .. " is wrong")
            end
        end
        assert.same({ #lines }, { list:count(), list:find("utterance-0") })
    end)

    it("cuts words at spaces and tabs alone", function()
        assert.same({ "a", "b\0", "\194\160c" }, nerv.List.words(" a \t b\0\t\194\160c"))
        assert.same({}, nerv.List.words(" \t"))
    end)

    it("gives the file and line of a fault", function()
        for message, text in pairs({
            ['text:4: "a" appears a second time'] = "a 1\r\n\r\nb 2\r\na 3\r\n",
            ["text:1: found a zero byte, as in binary data or UTF-16"] = "\255\254a\0 \0b\0",
        }) do
            support.assert_error(function()
                nerv.List(support.temp_file("text", text))
            end, message)
        end
    end)

    it("refuses an entry that is not there", function()
        for _, number in ipairs({ 0, 2, 0.5, "x" }) do
            support.assert_error(function()
                nerv.List(support.temp_file("text", "a 1")):key(number)
            end, "the entry")
        end
    end)
end)

describe("Corpus", function()
    local samples = helpers.noise(4000)

    local function describe_all(corpus)
        local utterances = {}
        for key, source in corpus:each() do
            local audio = nerv.read_audio(source)
            utterances[key] =
                { audio:get_elem(0), audio:ncol(), corpus:text(key), corpus:speaker(key), corpus:duration(key) }
        end
        return utterances
    end

    local expected = {
        early = { samples[1], 2000, "零 one", "ann", 0.25 },
        late = { samples[3001], 1000, "", "late" },
    }

    for name, save in pairs(helpers.savings) do
        it("reads a data directory saved with " .. name, function()
            local dir = helpers.folder({
                ["my audio.wav"] = helpers.wav(samples),
                ["wav.scp"] = save("recording my_audio.wav\n"):gsub("_", " "),
                segments = save("late recording 0.375 -1\nearly recording 0 0.25\n"),
                text = save("early 零  one\nlate\n"),
                utt2spk = save("early ann\n"),
            })
            assert.same(expected, describe_all(nerv.Corpus(dir, { root = dir })))
        end)

        it("reads a manifest saved with " .. name, function()
            local manifest = '{"id": "early", "audio_filepath": "a.wav", "offset": 0, "duration": 0.25, '
                .. '"text": "\\u96f6\\tone\\n", "speaker": "ann"}\n'
                .. '{"id": "late", "audio_filepath": "a.wav", "offset": 0.375, "text": "", "lang": "en"}\n'
            local dir = helpers.folder({ ["a.wav"] = helpers.wav(samples), ["a.jsonl"] = save(manifest) })
            assert.same(expected, describe_all(nerv.Corpus(dir .. "/a.jsonl")))
        end)
    end

    it("warns of a folder's recordings that it cannot read, unless they have been converted", function()
        local folder = helpers.folder({ ["a.m4a"] = "", ["a.wav"] = "", ["b.M4A"] = "", ["._b.m4a"] = "" })
        local result = support.script(("for _ = 1, 2 do nerv.Corpus(%q) end"):format(folder))
        assert.equal(1, select(2, result.stderr:gsub("warning", "")))
        assert.matches(("warning: 1 recording(s), such as %s/b.M4A, are"):format(folder), result.stderr, 1, true)
    end)

    it("reads a folder of recordings, with transcripts beside them or in keyed files", function()
        local wav, dir = helpers.wav(samples), support.temp_dir()
        for name, content in pairs({
            ["a b.WAV"] = wav,
            ["a b.txt"] = "\239\187\191one\ttwo\r\n\r\nthree\r\n",
            ["._a b.WAV"] = "",
            ["notes.txt"] = "",
            ["ann/1/x.wav"] = wav,
            ["ann/1/y.wav"] = wav,
            ["ann/1/ann-1.trans.txt"] = "x four\n",
        }) do
            fs.make_dirs(nerv.dirname(dir .. "/" .. name))
            fs.write(dir .. "/" .. name, content)
        end
        local corpus, found = nerv.Corpus(dir), {}
        for key, audio in corpus:each() do
            found[key] = { corpus:speaker(key), nerv.read_audio(audio):ncol(), corpus:text(key) }
        end
        local n = #samples
        assert.same(
            { a_b = { "a_b", n, "one two three" }, ["ann/1/x"] = { "ann", n, "four" }, ["ann/1/y"] = { "ann", n } },
            found
        )
        fs.write(dir .. "/a b.flac", "")
        support.assert_error(function()
            nerv.Corpus(dir)
        end, "a b.flac", "second time")
    end)

    ---A folder with these files, of which those without text are recordings.
    local function folder_of(files)
        local dir = support.temp_dir()
        for name, text in pairs(files) do
            local path = dir .. "/" .. (type(name) == "string" and name or text)
            fs.make_dirs(nerv.dirname(path))
            fs.write(path, type(name) == "string" and text or helpers.wav(samples))
        end
        return dir
    end

    local function speakers_and_texts(dir)
        local corpus, found = nerv.Corpus(dir), {}
        for key in corpus:each() do
            found[key] = { corpus:speaker(key), corpus:text(key) }
        end
        return found
    end

    it("finds a folder's transcripts elsewhere in it, unless they could be another recording's", function()
        for _, case in ipairs({
            {
                { "wav/ann/1.wav", "wav/bob/1.mp3", ["txt/ann/1.txt"] = "one", ["txt/bob/1.TXT"] = "two" },
                { ["wav/ann/1"] = { "ann", "one" }, ["wav/bob/1"] = { "bob", "two" } },
            },
            {
                { "clips/a.wav", "clips/b.ogg", text = "a one\nb two\n" },
                { ["clips/a"] = { "a", "one" }, ["clips/b"] = { "b", "two" } },
            },
            {
                { "ann/1.wav", "bob/1.wav", ["ann/1.txt"] = "1 2 3", text = "1 whose" },
                { ["ann/1"] = { "ann", "1 2 3" }, ["bob/1"] = { "bob" } },
            },
            {
                { "SA1.WAV", ["SA1.TXT"] = "0 46797 She had\n", ["SA1.PHN"] = "" },
                { SA1 = { "SA1", "She had" } },
            },
        }) do
            assert.same(case[2], speakers_and_texts(folder_of(case[1])))
        end
    end)

    it("takes a folder once, however many links lead to it", function()
        local dir = folder_of({ "a.wav" })
        helpers.output(dir, "ln -s . again")
        assert.same({ a = { "a" } }, speakers_and_texts(dir))
    end)

    it("reads a folder's transcripts only when they are needed, and says what is missing", function()
        local corpus = nerv.Corpus(folder_of({ "a.wav", ["a.txt"] = "\255\254a\0" }))
        assert.equal(#samples, nerv.read_audio(corpus:audio("a")):ncol())
        support.assert_error(function()
            corpus:text("a")
        end, "a.txt:1", "UTF-16")
        local dir = folder_of({ "a.wav", ["a.lab"] = "one" })
        support.assert_error(function()
            require("nerv.dataset")(dir, "train")
        end, "train has no targets", "NAME.txt")
        support.assert_error(function()
            nerv.Corpus(dir .. "/a.wav")
        end, "a.wav is one recording")
    end)

    it("keys a manifest by its paths where it gives no id", function()
        local corpus =
            nerv.Corpus(support.temp_file("m", '{"audio_filepath": "/x/a b.flac", "duration": 2, "text": "hi"}'))
        local key = corpus:key(1)
        assert.same({ "/x/a_b", "/x/a b.flac", 2 }, { key, corpus:audio(key).name, corpus:duration(key) })
    end)

    it("prefers feats.scp, and runs commands only when allowed", function()
        local dir = helpers.folder({ ["a.wav"] = helpers.wav(samples), m = "[ 1 2 ]", ["feats.scp"] = "a m" })
        fs.write(dir .. "/wav.scp", ("a cat %s/a.wav |\nb none.wav"):format(dir))
        local corpus = nerv.Corpus(dir, { root = dir })
        assert.same({ 1, { { 1, 2 } } }, { corpus:count(), corpus.features:get("a"):to_table() })
        support.assert_error(function()
            corpus:audio("a")
        end, "wav.scp:1", "--allow-pipes")
        corpus = nerv.Corpus(dir, { ignore_features = true, allow_pipes = true })
        assert.same({ 2, samples }, { corpus:count(), nerv.read_audio(corpus:audio("a")):to_table()[1] })
    end)

    it("reads AN4", function()
        local corpus = nerv.Corpus(support.data("an4/train"), { root = support.data("an4") })
        local _, rate = nerv.read_audio(corpus:audio("fash-an251"))
        assert.same({ 16000, "fash", "YES" }, { rate, corpus:speaker("fash-an251"), corpus:text("fash-an251") })
    end)

    it("says what is wrong with a directory", function()
        for message, files in pairs({
            ["has no wav.scp"] = { text = "a b" },
            ["a path is needed"] = { ["wav.scp"] = "a" },
            ['wav.scp has no entry "s"'] = { ["wav.scp"] = "r r.wav", segments = "a s 0 1" },
            ['"a" is followed by "r 2 1"'] = { ["wav.scp"] = "r r.wav", segments = "a r 2 1" },
        }) do
            support.assert_error(function()
                nerv.Corpus(helpers.folder(files)):audio("a")
            end, message)
        end
    end)

    it("says what is wrong with a manifest", function()
        for message, line in pairs({
            ["not JSON"] = "{audio_filepath: 1}",
            ["audio_filepath"] = '{"text": "a"}',
            ["a file's path"] = '{"audio_filepath": "cat a.wav |"}',
            ['duration is "2"'] = '{"audio_filepath": "b.wav", "duration": "2"}',
            ["second time"] = '{"audio_filepath": "a.wav"}',
        }) do
            support.assert_error(function()
                nerv.Corpus(support.temp_file("m.jsonl", '{"audio_filepath": "a.wav"}\n\n' .. line))
            end, "m.jsonl:3", message)
        end
        for _, array in ipairs({ '[\n{"audio_filepath": "a.wav"}\n]', '[{"audio_filepath": "a.wav"}]' }) do
            support.assert_error(function()
                nerv.Corpus(support.temp_file("m.json", array))
            end, "m.json is a JSON array")
        end
    end)
end)
