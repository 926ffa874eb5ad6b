local capi = require("tests.capi.helpers")
local ffi = require("ffi")
local fs = require("nerv.fs")
local helpers = require("tests.decoder.helpers")
local json = require("nerv.json")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

local nn = nerv.nn

local SAMPLES, COMPASS = helpers.samples(20000), { "n", "e", "s", "w" }

local function transcriber(options)
    return helpers.model(helpers.tdnn(), { deltas = {} }, options)
end

-- The same network and features, with other parts in place of the decoder.
local function with_parts(parts, blocks, frontend)
    local base = helpers.model(blocks or helpers.tdnn(), frontend)
    parts.network, parts.frontend = base.network, base.frontend
    return nerv.Model(parts)
end

local function detector()
    return with_parts({
        tokens = COMPASS,
        detector = nerv.Detector({ words = COMPASS, threshold = 0.2, refractory = 0.2 }),
    })
end

-- Gives the folder, which also holds a.wav, and the model's path.
local function saved(model, rate)
    local folder = speech.folder({ ["a.wav"] = speech.wav(SAMPLES, { rate = rate }) })
    model:save(folder .. "/m.safetensors")
    return folder, folder .. "/m.safetensors"
end

local function decoded(folder, flags)
    local hypotheses = {}
    for line in
        speech.output(folder, "nerv decode --format json m.safetensors a.wav " .. (flags or "")):gmatch("[^\n]+")
    do
        hypotheses[#hypotheses + 1] = json.decode(line)
    end
    assert(#hypotheses[1].words > 0, "the spec needs words")
    return hypotheses
end

local function assert_alike(expected, actual)
    assert.equal(#expected, #actual)
    for rank, hypothesis in ipairs(expected) do
        assert.equal(hypothesis.text, actual[rank].text)
        assert.near(hypothesis.score, actual[rank].score, 1e-2)
        for i, word in ipairs(hypothesis.words) do
            local found = actual[rank].words[i]
            assert.equal(word.word, found.word)
            assert.near(word.start or 0, found.start, 1e-3)
            assert.near(word["end"] or #SAMPLES / 8000, found["end"], 1e-3)
            assert.near(word.confidence, found.confidence, 2e-3)
        end
    end
end

local function recognize(recognizer, largest, kind)
    recognizer:push(SAMPLES, largest or 3000, kind)
    recognizer:call("end")
    return recognizer:words()
end

local function forward(folder, flags)
    speech.output(
        folder,
        "echo a a.wav >wav.scp; nerv --device cpu forward m.safetensors scp:wav.scp ark:y.ark " .. flags
    )
    return (select(2, nerv.kaldi.each("ark:" .. folder .. "/y.ark")()))
end

describe("a recognizer", function()
    for name, case in pairs({
        ["a TDNN"] = { transcriber, "NERV_TRANSCRIBER" },
        ["a detector"] = { detector, "NERV_DETECTOR" },
        ["a bidirectional LSTM"] = {
            function()
                return helpers.model({ nn.subsample(2), nn.lstm(4, { bidirectional = true }) })
            end,
            "NERV_TRANSCRIBER",
            "looks ahead to the end",
        },
        ["a classifier of frames"] = {
            function()
                return with_parts({ tokens = COMPASS }, { nn.affine(8), nn.tanh() }, { cmvn = "speaker", context = 1 })
            end,
            "NERV_CLASSIFIER",
            "normalises by speaker",
        },
        ["a classifier that pools"] = {
            function()
                return with_parts({ tokens = COMPASS }, { helpers.tdnn(), nn.stats_pool() })
            end,
            "NERV_CLASSIFIER",
            "pools whole utterances",
        },
    }) do
        it("gives what nerv decode does, utterance after utterance, with " .. name, function()
            local folder, path = saved(case[1]())
            local expected, recognizer = decoded(folder), capi.open(path)
            local why = recognizer:info().why_whole
            assert.is_true(recognizer:info().kind == case[2])
            assert.matches(case[3] or "^$", why ~= nil and ffi.string(why) or "")
            assert_alike(expected, recognize(recognizer, 200))
            recognizer:call("end")
            assert.equal("", recognizer:words()[1].text)
            recognizer:push(helpers.samples(3000, 2), 3000)
            recognizer:call("reset")
            assert_alike(expected, recognize(recognizer, 1e6, "float"))
        end)
    end

    support.each_device(function(device)
        it("takes the options of nerv decode, and resamples", function()
            local folder, path = saved(transcriber(), 11025)
            fs.write(folder .. "/words", "a\nb\nab\nba\n")
            local expected = decoded(folder, "--nbest 3 --word-bonus=1.5 --lexicon words --allow-downsample")
            local options = { "nbest=3", "word_bonus=1.5", "lexicon=" .. folder .. "/words", "sample_rate=11025" }
            for _, more in ipairs({ "whole", "delay=0.3" }) do
                local recognizer = capi.open(path, { "device=" .. device, "threads=2", more, unpack(options) })
                assert.matches("^" .. device, ffi.string(recognizer:info().device))
                assert.equal(3, #expected)
                assert_alike(expected, recognize(recognizer))
            end
        end)
    end)

    it("says what the model takes and gives", function()
        local recognizer = capi.open(select(2, saved(transcriber())), { "lm_weight=2" })
        local info = recognizer:info()
        assert.same({ 8000, 5, 4 }, { info.sample_rate, tonumber(info.feature_dim), tonumber(info.output_dim) })
        assert.near(0.03, info.output_period, 1e-9)
        assert.equal("b", ffi.string(info.tokens[3]))
        assert.equal("warning: lm_weight does nothing without a language model\n", ffi.string(info.warnings))
        assert.equal(nerv.version, ffi.string(capi.library.nerv_library_version()))
    end)

    it("gives words on the way, which are gone only once they are taken", function()
        local recognizer = capi.open(select(2, saved(transcriber({ max_delay = 8, word_bonus = 4 }))))
        local expected, taken, pending = recognize(recognizer)[1], {}, 0
        local function take()
            pending = math.max(pending, #recognizer:words()[1].words)
            for _, word in ipairs(recognizer:words("take_words")[1].words) do
                taken[#taken + 1] = word.word
            end
        end
        assert.same(expected, recognizer:words()[1])
        recognizer:push(SAMPLES, 1000, "pcm16", take)
        assert(#taken > 1 and pending > 0 and pending < #expected.words, expected.text)
        recognizer:call("end")
        take()
        take()
        assert.equal(expected.text, table.concat(taken, " "))
    end)

    it("gives the outputs of nerv forward, from audio or features", function()
        local model = with_parts({ counts = nerv.MMatrixDouble.from_table({ { 1, 2, 3, 10 } }) })
        local folder, path = saved(model)
        local frames = model.frontend.features:compute_files({ folder .. "/a.wav" })
        for flags, options in pairs({
            [""] = {},
            ["--no-softmax"] = { "outputs=raw" },
            ["--apply-log"] = { "outputs=log_posteriors", "whole=true" },
            ["--use-priors --prior-scale=0.5"] = { "outputs=log_likelihoods", "prior_scale=0.5" },
        }) do
            local expected, recognizer, parts = forward(folder, flags), capi.open(path, options), {}
            assert.is_true(recognizer:info().kind == "NERV_SCORER" and recognizer:info().tokens == nil)
            recognizer:push(SAMPLES, 2000, "pcm16", function()
                parts[#parts + 1] = recognizer:take_outputs()
            end)
            recognizer:call("end")
            parts[#parts + 1] = recognizer:take_outputs()
            support.assert_close(expected, nerv.concat(parts), 2e-4)
            recognizer:call("push_features", frames:pointer(), 100)
            recognizer:call("push_features", frames:pointer() + 500, frames:nrow() - 100)
            recognizer:call("end")
            support.assert_close(expected, recognizer:take_outputs(), 2e-4)
            assert.matches("no tokens", select(2, recognizer:try("words", ffi.new("const nerv_transcript *[1]"))))
        end
    end)

    it("runs a model of Kaldi's, which has no front end", function()
        local nnet = "<Nnet> <Splice> 2 1 [ -1 0 ] <AffineTransform> 2 2 [ 1 0\n 0 2 ] [ 0 1 ] <Softmax> 2 2 </Nnet>"
        for _, option in ipairs({ "whole=false", "whole" }) do
            local recognizer = capi.open(support.temp_file("final.nnet", nnet), { "outputs=raw", option })
            assert.same({ 0, 1 }, { recognizer:info().sample_rate, tonumber(recognizer:info().feature_dim) })
            recognizer:call("end")
            assert.equal(0, recognizer:take_outputs():nrow())
            for _, value in ipairs({ 3, 5, 7 }) do
                recognizer:call("push_features", ffi.new("float[1]", value), 1)
            end
            recognizer:call("end")
            support.assert_close({ { 3, 7 }, { 3, 11 }, { 5, 15 } }, recognizer:take_outputs())
        end
    end)

    it("refuses a bad call, and goes on as if it had not come", function()
        local recognizer = capi.open(select(2, saved(transcriber())))
        local expected, outputs = recognize(recognizer), ffi.new("const nerv_outputs *[1]", ffi.new("nerv_outputs"))
        local refusals = {
            ["sample 1 is nan"] = { "push_float", ffi.cast("const float *", "\0\0\0\0\255\255\255\255"), 2 },
            ["sample 0 is -3000; samples need to be on a scale of -1 to 1"] = {
                "push_float",
                ffi.new("float[1]", -3000),
                1,
            },
            ["frame 0 has inf in column 0"] = { "push_features", ffi.new("float[5]", math.huge), 1 },
            ["began with audio, so it cannot go on with features"] = { "push_features", ffi.new("float[5]"), 1 },
            ["the input is NULL"] = { "push_pcm16", ffi.new("int16_t *"), 1 },
            ["the place for the result is NULL"] = { "words", ffi.new("void *") },
            ["no outputs are kept"] = { "take_outputs", outputs },
        }
        recognizer:push(SAMPLES, 9000, "pcm16", function()
            for message, call in pairs(refusals) do
                local status, found = recognizer:try(unpack(call))
                assert.same({ "refused", message }, { status, found:find(message, 1, true) and message or found })
            end
        end)
        recognizer:call("end")
        assert.is_true(outputs[0] == nil)
        assert_alike(expected, recognizer:words())
    end)

    it("loses only the utterance that fails", function()
        local model = helpers.model({ nn.affine(8) }, { features = false, dim = 3 })
        local recognizer, frames = capi.open(select(2, saved(model))), helpers.random_scores(30, 3, 1) + 20
        local status, message = recognizer:try("push_features", ffi.new("float[3]", 3e38), 1)
        assert.same({ "failed", "not finite" }, { status, message:match("not finite") or message })
        assert.matches("cannot take audio", select(2, recognizer:try("push_pcm16", nil, 0)))
        recognizer:call("push_features", frames:pointer(), 30)
        recognizer:call("end")
        assert.equal(model.decoder:decode(helpers.alone(model, frames))[1].text, recognizer:words()[1].text)
    end)

    it("says why it does not open, and then refuses all else", function()
        local folder, path = saved(transcriber())
        for message, case in pairs({
            ["a.wav"] = { folder .. "/a.wav" },
            ["the model's path is NULL"] = {},
            ['unknown option "thread"; did you mean "threads"?'] = { path, "thread=2" },
            ["the option lm has no value; it needs to be lm=FILE"] = { path, "lm" },
            ['beam is "1,5"'] = { path, "beam=1,5" },
            ['greedy is "yes"'] = { path, "greedy=yes" },
            ["greedy and beam are both set"] = { path, "greedy", "beam=2" },
            ["sample_rate is 0"] = { path, "sample_rate=0" },
            ["the model holds none"] = { path, "outputs=log_likelihoods" },
            ['the model is "true |"; it needs to be a file'] = { "true |" },
            ['lm is "-"; it needs to be a file'] = { path, "lm=-" },
            ["cannot open nowhere.lua"] = { path, "require=nowhere.lua" },
        }) do
            local recognizer, status, found = capi.try_open(case[1], { unpack(case, 2) })
            assert.not_equal("ok", status)
            assert.matches(message, found, 1, true)
            assert.same({ "refused", found }, { recognizer:try("end") })
            assert.is_true(recognizer:info() == nil)
        end
        assert.is_true(capi.library.nerv_recognizer_end(nil) == "NERV_REFUSED")
        capi.library.nerv_recognizer_close(nil)
    end)

    it("runs a layer of the user's, from the file that it is given", function()
        local source = support.temp_file(
            "double.lua",
            [[
            nerv.class("spec.DoubleLayer", "nerv.Layer").propagate = function(_, input, output)
                output[1]:add(input[1], input[1], 1, 1)
            end]]
        )
        dofile(source)
        local folder, path = saved(helpers.model({ helpers.tdnn(), nn.layer("spec.DoubleLayer") }))
        assert.matches("spec.DoubleLayer, which is not defined", select(3, capi.try_open(path)))
        assert_alike(decoded(folder, "--require " .. source), recognize(capi.open(path, { "require=" .. source })))
    end)
end)
