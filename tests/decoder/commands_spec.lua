local List = require("nerv.list")
local fs = require("nerv.fs")
local helpers = require("tests.decoder.helpers")
local json = require("nerv.json")
local safetensors = require("nerv.safetensors")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

local nn = nerv.nn

-- Starting a GPU takes a second, so most commands stay off it.
local ON_CPU = "nerv --device cpu "

-- "b" is too short for a frame.
local KEYS, LENGTHS = { "a", "b", "c" }, { a = 9000, b = 100, c = 20000 }
local LEXICON = "a x\na(2) y\nab x z\nbee z z\n"

local function assert_fails(folder, command, message)
    local result = speech.run(folder, command)
    assert.equal(1, result.status, command)
    assert.matches(message, result.stderr, 1, true)
end

-- A corpus in data/ whose paths start above it, and a model of phones whose own files are gone.
local function new_folder()
    local folder =
        speech.folder({ ["words.dic"] = LEXICON, ["words.arpa"] = helpers.random_lm({ "a", "ab", "bee" }, 3, 1) })
    fs.make_dirs(folder .. "/corpus/data")
    local script = ""
    for i, key in ipairs(KEYS) do
        fs.write(("%s/corpus/%s.wav"):format(folder, key), speech.wav(helpers.samples(LENGTHS[key], i)))
        script = script .. ("%s %s.wav\n"):format(key, key)
    end
    fs.write(folder .. "/corpus/data/wav.scp", script)
    fs.write(folder .. "/corpus/data/text", "a ab a bee\nb a\nc a zebra\n")
    local model = helpers.model(helpers.tdnn())
    local tokens = nerv.Tokens({ unit = "phones", lexicon = folder .. "/words.dic" })
    model.decoder = nerv.Decoder({ tokens = tokens, lm = folder .. "/words.arpa", lm_weight = 0.3, word_bonus = 1.25 })
    model:save(folder .. "/m.safetensors")
    speech.output(folder, "rm words.dic words.arpa")
    return folder, model
end

local function scores_of(model, path)
    return helpers.alone(model, (model.frontend.features:compute_files({ path })))
end

describe("a CTC model's file", function()
    local folder, model, scores
    before_each(function()
        folder, model = new_folder()
        scores = {}
        for _, key in ipairs(KEYS) do
            scores[key] = scores_of(model, ("%s/corpus/%s.wav"):format(folder, key))
        end
    end)

    local function transcripts(decoder)
        local lines = ""
        for _, key in ipairs(KEYS) do
            lines = lines .. (key .. " " .. decoder:decode(scores[key])[1].text):gsub(" $", "") .. "\n"
        end
        return lines
    end

    it("holds all that nerv decode needs", function()
        local expected = transcripts(model.decoder)
        assert.matches("^a %a[%a ]+\nb\nc %a[%a ]+\n$", expected)
        assert.equal(expected, speech.output(folder, "nerv decode m.safetensors corpus/data"))
        assert.equal(expected, speech.output(folder, ON_CPU .. "decode m.safetensors corpus/[abc].wav"))
        local loaded = nerv.Model.load(folder .. "/m.safetensors")
        assert.same(model.decoder:settings(), loaded.decoder:settings())
        assert.same(model.decoder:decode(scores.c), loaded.decoder:decode(scores.c))
        assert.same({ expected:match("c (.*)\n") }, loaded:recognize({ folder .. "/corpus/c.wav" }))
        loaded:save(folder .. "/again.safetensors")
        speech.output(folder, "cmp m.safetensors again.safetensors")
        local info = speech.output(folder, ON_CPU .. "info m.safetensors")
        assert.matches("phones, a lexicon of 3 words, a 3-gram model of 5 words, lm_weight 0.3", info, 1, true)
        assert.matches("it can stream", info)
    end)

    it("is decoded without a look for a GPU, if the input is a few short files", function()
        local function looks(input)
            local result = speech.run(folder, "LD_DEBUG=files nerv decode m.safetensors " .. input)
            assert.equal(0, result.status)
            return result.stderr:find("file=libcuda.so", 1, true) ~= nil
        end
        assert.same({ false, true }, { looks("corpus/[ab].wav"), looks("corpus/a.wav corpus/data") })
    end)

    it("gives way to options", function()
        fs.write(folder .. "/other.dic", "why y\nex x\nzed z\n")
        local seen = { [transcripts(model.decoder)] = true }
        for options, changes in pairs({
            ["--word-bonus -4 --lm-weight=0.1 --beam 3"] = { word_bonus = -4, lm_weight = 0.1, beam = 3 },
            ["--greedy"] = { greedy = true },
            ["--lm none --lexicon other.dic"] = { lm = false, lexicon = folder .. "/other.dic" },
        }) do
            local expected = transcripts(model.decoder:with(changes))
            assert.is_nil(seen[expected])
            assert.equal(
                expected,
                speech.output(folder, ON_CPU .. "decode " .. options .. " m.safetensors corpus/data")
            )
        end
    end)

    it("gives n-best lists, times in seconds, and confidences", function()
        local expected, lines = model.decoder:with({ nbest = 3 }):decode(scores.a, 0.03), ""
        local command = ON_CPU .. "decode m.safetensors corpus/a.wav --nbest 3 --format "
        local next_line = speech.output(folder, command .. "json"):gmatch("[^\n]+")
        for rank, hypothesis in ipairs(expected) do
            local record, last = json.decode(next_line()), hypothesis.words[#hypothesis.words]
            assert.same({ "a", rank, hypothesis.text }, { record.id, record.rank, record.text })
            assert.near(hypothesis.score, record.score, 1e-2)
            assert.near(last.stop, record.words[#record.words]["end"], 1e-6)
            lines = lines .. ("a-%d %s\n"):format(rank, hypothesis.text)
        end
        assert.equal(3, #expected)
        assert.equal(lines, speech.output(folder, command .. "text"))
        local fields, first = List.words(speech.output(folder, command .. "ctm"):match("[^\n]+")), expected[1].words[1]
        assert.same({ "a-1", "1", first.word }, { fields[1], fields[2], fields[5] })
        assert.near(first.start, tonumber(fields[3]), 1e-6)
        assert.near(first.stop - first.start, tonumber(fields[4]), 1e-6)
        assert.near(first.confidence, tonumber(fields[6]), 2e-3)
    end)

    it("aligns what it can, and names the rest", function()
        local result = speech.run(folder, "nerv align m.safetensors corpus/data")
        local words, lines = model.decoder:align(scores.a, "ab a bee", 0.03).words, ""
        for _, word in ipairs(words) do
            lines = lines .. ("a 1 %.3f %.3f %s\n"):format(word.start, word.stop - word.start, word.word)
        end
        assert.same({ 0, lines }, { result.status, (result.stdout:gsub(" [%d.]+\n", "\n")) })
        assert.matches('"b": its 0 frames are too few', result.stderr)
        assert.matches('"c": the word "zebra" is not in the lexicon', result.stderr)
        assert.matches("aligned 1 utterances, and skipped 2", result.stderr)
        fs.write(folder .. "/said", "c bee ab\n")
        local phones =
            speech.output(folder, ON_CPU .. "align --tokens --text said m.safetensors corpus/data | cut -d' ' -f5")
        assert.equal("z\nz\nx\nz\n", phones)
    end)

    it("takes audio of another rate or with more channels, when told to", function()
        local pairs_of_samples = {}
        for i, sample in ipairs(helpers.samples(LENGTHS.a, 1)) do
            pairs_of_samples[2 * i - 1], pairs_of_samples[2 * i] = 0, sample
        end
        fs.make_dirs(folder .. "/stereo")
        fs.write(folder .. "/stereo/a.wav", speech.wav(pairs_of_samples, { channels = 2 }))
        fs.write(folder .. "/stereo/a.txt", "ab a bee")
        for _, command in ipairs({ "decode --format ctm %s", "align %s", "forward %s ark,t:-" }) do
            command = "nerv --device cpu " .. command .. " | grep -m 3 -v '^[bc] '"
            local expected = speech.output(folder, command:format("m.safetensors corpus/data"))
            assert.equal(expected, speech.output(folder, command:format("--channel=1 m.safetensors stereo")))
        end
        fs.write(folder .. "/fast.wav", speech.wav(pairs_of_samples, { rate = 16000 }))
        local decode = "nerv --device cpu decode m.safetensors fast.wav"
        assert_fails(folder, decode, 'utterance "fast": fast.wav: its rate is 16000 Hz')
        local samples = nerv.read_audio(folder .. "/fast.wav", { sample_frequency = 8000, allow_downsample = true })
        local text = model.decoder:decode(helpers.alone(model, model.frontend.features:compute(samples)))[1].text
        assert.equal("fast " .. text .. "\n", speech.output(folder, decode .. " --allow-downsample"))
    end)

    it("says what is wrong with a command", function()
        model.decoder, model.tokens = nil, { "n", "e", "s", "w" }
        model:save(folder .. "/plain.safetensors")
        fs.write(folder .. "/none", "b a\n")
        for command, message in pairs({
            ["decode --beam wide m.safetensors corpus/data"] = 'beam is "wide"; it needs to be a whole number',
            ["decode --greedy --nbest 2 m.safetensors corpus/data"] = "--greedy and --nbest are both set",
            ["decode --lexicon none m.safetensors corpus/data"] = "phones need a lexicon",
            ["decode --lm corpus/data/text m.safetensors corpus/data"] = "an ARPA file is needed",
            ["decode --format ctm plain.safetensors corpus/data"] = "ctm needs a model that was trained with CTC",
            ["align plain.safetensors corpus/data"] = "the model has no decoder",
            ["align m.safetensors scp:corpus/data/wav.scp"] = "name a file of them with --text",
            ["align --text none m.safetensors corpus/data"] = "the number of utterances aligned is 0",
            ["convert m.safetensors m.nerv"] = "cannot hold a decoder's lexicon",
        }) do
            assert_fails(folder, ON_CPU .. command, message)
        end
    end)

    it("is not replaced by a model whose new decoder does not fit", function()
        local path, before = folder .. "/m.safetensors", fs.read(folder .. "/m.safetensors")
        model.decoder = nerv.Decoder({ tokens = nerv.Tokens({ unit = "words", transcripts = { "a" } }) })
        support.assert_error(function()
            model:save(path)
        end, "the network has 4 outputs; it needs 2")
        assert.equal(before, fs.read(path))
    end)

    it("is refused if its decoder is damaged", function()
        for message, damage in pairs({
            ["$decoder.lm_words is missing"] = { "$decoder.lm_words" },
            ["the table is missing"] = { "$decoder.lm_table" },
            ["the table is 3x3"] = { "$decoder.lm_table", nerv.MMatrixInt(3, 3) },
            ["row 0 of the table is damaged"] = { "$decoder.lm_table", nerv.MMatrixInt.from_table({ { -1, -1 } }) },
            ["$decoder.lexicon is a nerv.MMatrixFloat"] = { "$decoder.lexicon", nerv.MMatrixFloat(1, 2) },
            ["the lexicon of the phones is missing"] = { "$decoder.lexicon" },
            ['unknown key "lm"'] = { "decoder", '{"unit":"phones","settings":{"lm":"words.arpa"}}' },
        }) do
            local tensors, metadata = model:serialize()
            local holder = damage[1] == "decoder" and metadata or tensors
            holder[damage[1]] = damage[2]
            safetensors.save(folder .. "/bad.safetensors", tensors, metadata)
            support.assert_error(function()
                nerv.Model.load(folder .. "/bad.safetensors")
            end, "bad.safetensors: its decoder", message)
        end
    end)
end)

describe("a pooled classifier", function()
    it("gives a word and a row of posteriors for each utterance", function()
        local folder, base = new_folder(), helpers.model({ helpers.tdnn(), nn.stats_pool() })
        local model = nerv.Model({ network = base.network, frontend = base.frontend, tokens = { "n", "e", "s", "w" } })
        model:save(folder .. "/pooled.safetensors")
        speech.output(folder, "nerv forward pooled.safetensors corpus/data ark:out.ark")
        local lines = ""
        for key, posteriors in nerv.kaldi.each("ark:" .. folder .. "/out.ark") do
            local expected = scores_of(model, ("%s/corpus/%s.wav"):format(folder, key))
            assert.equal(key == "b" and 0 or 1, posteriors:nrow())
            lines = lines
                .. key
                .. (key == "b" and "" or " " .. model.tokens[expected:softmax(expected):get_elem(0) + 1])
            support.assert_close(expected, posteriors, 1e-4)
            lines = lines .. "\n"
        end
        assert.equal(lines, speech.output(folder, ON_CPU .. "decode pooled.safetensors corpus/data"))
    end)
end)

describe("a long recording", function()
    local second = speech.wav(helpers.samples(8001)):sub(45)

    -- Its header is that of a stream, which does not give its size.
    local function recording(seconds, rate)
        return speech.wav({}, { size = 0x7fffffff, rate = rate }) .. second:rep(seconds)
    end

    for name, options in pairs({
        ["deltas and context"] = { deltas = {}, context = 2 },
        ["CMVN by utterance"] = { cmvn = "utterance", norm_vars = true },
        ["CMVN by speaker"] = { cmvn = "speaker" },
        ["resampling and dither"] = {
            features = { sample_frequency = 6000, num_mel_bins = 5, allow_downsample = true, dither = 100 },
        },
    }) do
        it("gives in pieces what it gives whole, with " .. name, function()
            local folder = speech.folder({
                ["long.wav"] = recording(65),
                ["short.wav"] = recording(1),
                ["wav.scp"] = "a short.wav\nb long.wav\nc long.wav\nd short.wav\n",
                ["piped.wav.scp"] = "a short.wav\nb cat long.wav |\nc cat long.wav |\nd short.wav\n",
                utt2spk = "a x\nb x\nc y\nd y\n",
            })
            helpers.model(helpers.tdnn(), options):save(folder .. "/m.safetensors")
            local command = (options.context and "nerv " or ON_CPU)
                .. "forward --allow-pipes --utt2spk=utt2spk m.safetensors scp:%swav.scp ark:%s.ark"
            speech.output(folder, command:format("", "pieces") .. " && " .. command:format("piped.", "whole"))
            local expected = speech.collect(nerv.kaldi.each("ark:" .. folder .. "/whole.ark"))
            assert.equal(4, #expected)
            speech.assert_entries(expected, speech.collect(nerv.kaldi.each("ark:" .. folder .. "/pieces.ark")), 1e-4)
        end)
    end

    it("comes in pieces from a command too", function()
        local model, path = helpers.model(helpers.tdnn()), support.temp_file("long.wav", recording(270))
        local source = "cat " .. path .. " |"
        assert.is_function(select(2, require("nerv.utterances").of_sources(model, { source })()))
        assert.same(model:recognize({ path }), model:recognize({ source }))
    end)

    it("is decoded in memory that does not grow with its length", function()
        local model = helpers.model(helpers.tdnn(), { cmvn = "utterance" }, { beam = 4 })
        local input = require("nerv.utterances").of_sources(model, { support.temp_file("long.wav", recording(300)) })
        local held, count = {}, 0
        local function take(_, words)
            collectgarbage()
            held[#held + 1], count =
                nerv.device_info("host").live_bytes + 1024 * collectgarbage("count"), count + #words
        end
        assert.equal("1", (model:transcribe(input, take)()))
        assert(#held >= 15 and count > 100, count)
        assert(held[#held - 1] - held[4] < 3e5, held[#held - 1] - held[4]) -- the samples between those take 6.4 MB
    end)
end)
