-- Batches of whole utterances and of chunks, their targets and their augmentation, on each device.
local Dataset = require("nerv.dataset")
local UtteranceLoader = require("nerv.utterance_loader")
local helpers = require("tests.data.helpers")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

local nn = nerv.nn

local COUNT, CLASSES = 150, helpers.CLASSES

-- Gives a network its stride; it never runs.
local Strider = nerv.class("spec.Strider", "nerv.Layer")
Strider.sequence = true

function Strider:__init(id, gconf, conf)
    nerv.Layer.__init(self, id, gconf, conf)
    self.stride = conf.stride
end

local function encode(text)
    local labels = {}
    for word in text:gmatch("%S+") do
        if not tonumber(word) then
            return nil, ('"%s" is not a number'):format(word)
        end
        labels[#labels + 1] = tonumber(word)
    end
    return labels
end

-- The archives of helpers.set, in a data directory whose text is transcribe(u, its length).
local function transcribed(count, transcribe)
    local lines = {}
    for u = 1, count do
        local text = transcribe(u, helpers.length(u))
        lines[#lines + 1] = text and ("u%d %s\r\n"):format(u, text)
    end
    local folder = speech.folder({ text = table.concat(lines), ["wav.scp"] = "" })
    return { data = folder, features = helpers.archive(count, "matrix", helpers.features) }
end

local function labels_of(u, length)
    local labels = {}
    for j = 1, math.floor(length / 3) do
        labels[j] = 1 + (u + j) % (CLASSES - 1)
    end
    return labels
end

local function spell(u, length)
    return table.concat(labels_of(u, length), " ")
end

-- Recordings of a 1000 Hz tone at 8000 Hz; each is {samples, text}.
local function tones(recordings)
    local files = { ["wav.scp"] = "", text = "" }
    for i, recording in ipairs(recordings) do
        local samples = {}
        for n = 1, recording[1] do
            samples[n] = math.floor(8000 * (recording.wave and recording.wave(n - 1) or math.sin(math.pi * n / 4)))
        end
        files[i .. ".wav"] = speech.wav(samples, { rate = 8000 })
        files["wav.scp"] = files["wav.scp"] .. ("u%d %d.wav\n"):format(i, i)
        files.text = files.text .. ("u%d %s\n"):format(i, recording[2])
    end
    local folder = speech.folder(files)
    return { data = folder, root = folder }
end

local function numbers(batches)
    local list = {}
    for _, batch in ipairs(batches) do
        for _, piece in ipairs(batch) do
            list[#list + 1] = piece.number
        end
    end
    return list
end

local function by_number(batches)
    local pieces = {}
    for _, batch in ipairs(batches) do
        for _, piece in ipairs(batch) do
            assert.is_nil(pieces[piece.number])
            pieces[piece.number] = piece
        end
    end
    return pieces
end

support.each_device(function(device)
    helpers.isolate()

    local function survey(given, options, front)
        local set, flaws = Dataset(given, "train"), {}
        options.frontend, options.classes, options.encode = nerv.Frontend(front or { dim = 3 }), CLASSES, encode
        options.tokens = options.targets == "utterance" and set:tokens() or nil
        function options.report(flaw)
            flaws[flaw.key] = flaw.kind .. ": " .. flaw.message
        end
        set:survey(options)
        return set, flaws
    end

    -- Returns pass(key), which gives the batches, each a list of {number, reset, features, targets, weights} by slot.
    local function open(given, options, batching, front)
        local set = survey(given, options, front)
        local loader = UtteranceLoader(set, options.frontend, batching)
        local stride = options.targets == "utterance" and math.huge or options.stride or 1
        local gconf = { cumat_type = support.class(device, "float") }
        local blocks = { nn.layer("spec.Strider", { stride = stride }), nn.affine(CLASSES) }
        local loss = { ctc = options.targets == "sequence" and set.found.most_labels + 1 or nil }
        loss.weighted = given.weights ~= nil
        local network = nerv.with_loss(nerv.network(gconf, options.frontend:dim(), blocks), loss)
        local step = nerv.Step(network, "evaluate", loader.most_frames)
        local function pass(key, most)
            local batches, seen, next_batch, frames, count = {}, 0, loader:batches(step, key)
            for lengths, about in next_batch do
                local ports, batch, row, target_row = {}, { frames = about.frames }, 0, 0
                for port, input in ipairs(step:inputs(lengths)) do
                    ports[port] = input:to_table()
                end
                for slot, length in ipairs(lengths) do
                    local rows = options.targets == "frames" and math.ceil(length / stride) or 1
                    batch[slot] = {
                        number = about.numbers[slot],
                        reset = about.resets[slot],
                        features = { unpack(ports[1], row + 1, row + length) },
                        targets = { unpack(ports[2], target_row + 1, target_row + rows) },
                        weights = ports[3] and { unpack(ports[3], target_row + 1, target_row + rows) },
                    }
                    row, target_row = row + length, target_row + rows
                    assert.is_true(length >= 1 and length <= loader.longest)
                end
                assert.is_true(row == about.frames and #lengths <= loader.most_utterances)
                batches[#batches + 1], seen = batch, seen + row
                if #batches == most then
                    return batches
                end
            end
            assert.same({ frames, count or #batches }, { seen, #batches })
            return batches
        end
        return pass, loader
    end

    describe("whole utterances", function()
        for _, cache_size in ipairs({ 0, 10 }) do
            it("come once each, with their context and labels, with a cache of " .. cache_size, function()
                local options = { targets = "sequence", cache_size = cache_size }
                local batching = { batch_frames = 60, batch_utterances = 9 }
                local pass = open(transcribed(COUNT, spell), options, batching, { dim = 3, context = 1 })
                pass(3, 2) -- a pass that is abandoned does no harm
                for _, key in ipairs({ false, 1, 2 }) do
                    local batches = pass(key or nil)
                    for _, batch in ipairs(batches) do
                        assert.is_true(batch.frames <= 60 and #batch <= 9)
                    end
                    local pieces = by_number(batches)
                    for u = 1, COUNT do
                        local length, labels = helpers.length(u), labels_of(u, helpers.length(u))
                        local expected = support.rows(length, 9, function(t, j)
                            t = math.max(0, math.min(length - 1, t + math.floor(j / 3) - 1))
                            return ({ u, t, math.sin(u + t) })[j % 3 + 1]
                        end)
                        support.assert_close(expected, pieces[u].features, 1e-6)
                        for j = #labels + 1, 8 do
                            labels[j] = -1
                        end
                        assert.same({ labels }, pieces[u].targets)
                    end
                end
            end)
        end

        it("are of like length in a batch, unless the jitter is large", function()
            local function widest_ratio(jitter, key)
                local batching, ratio = { batch_frames = 60, length_jitter = jitter }, 1
                for _, batch in ipairs(open(helpers.set(COUNT), { targets = "frames" }, batching)(key)) do
                    local first, last = #batch[1].features, #batch[#batch].features
                    ratio = math.max(ratio, math.max(first, last) >= 10 and math.max(first / last, last / first) or 1)
                end
                return ratio
            end
            assert.is_true(widest_ratio(10) < 1.15)
            assert.is_true(widest_ratio(0.2, 1) < 1.5)
            assert.is_true(widest_ratio(10, 1) > 3)
        end)

        it("are ordered and masked by the key, and not by the threads or the cache", function()
            local given, batching = transcribed(COUNT, spell), { batch_frames = 50, spec_augment = { freq_width = 1 } }
            nerv.set_threads(1)
            local expected = open(given, { targets = "sequence" }, batching)(1)
            nerv.set_threads(12)
            local pass = open(given, { targets = "sequence", cache_size = 0 }, batching)
            assert.same(expected, pass(1))
            assert.not_same(numbers(expected), numbers(pass(2)))
        end)

        it("make a batch of one that is over the budget", function()
            local pass, loader = open(helpers.set(30), { targets = "frames" }, { batch_frames = 10 })
            assert.equal(23, loader.most_frames)
            for _, batch in ipairs(pass(1)) do
                assert.is_true(batch.frames <= 10 or #batch == 1)
            end
        end)

        it("come from two loaders of one set in turn", function()
            local pass, loader = open(helpers.set(30), { targets = "frames" }, { batch_frames = 40 })
            local expected, single = pass(1), UtteranceLoader(loader.set, loader.frontend, { batch_utterances = 1 })
            local network = nerv.network({ cumat_type = support.class(device, "float") }, 3, { nn.affine(2) })
            local count = 0
            for lengths in single:batches(nerv.Step(network, "evaluate", single.most_frames)) do
                count = count + 1
                assert.equal(1, #lengths)
            end
            assert.same({ 30, expected }, { count, pass(1) })
        end)

        it("have a label each", function()
            local given = transcribed(40, function(u)
                return u % 3 == 0 and "yes" or "no"
            end)
            for u, piece in ipairs(by_number(open(given, { targets = "utterance" }, { batch_frames = 30 })(1))) do
                assert.same({ { u % 3 == 0 and 1 or 0 } }, piece.targets)
            end
        end)

        it("have a label and a weight for each frame that the stride leaves", function()
            local given = helpers.set(40)
            given.weights = helpers.archive(40, "vector", function(u, length)
                return helpers.host(1, length, function(_, t)
                    return u + t / 32
                end)
            end)
            local pass = open(given, { targets = "frames", stride = 3 }, { batch_frames = 40 })
            for u, piece in ipairs(by_number(pass(1))) do
                for i = 1, math.ceil(helpers.length(u) / 3) do
                    local t = 3 * (i - 1)
                    assert.same({ helpers.label(u, t), u + t / 32 }, { piece.targets[i][1], piece.weights[i][1] })
                end
            end
        end)

        it("take their labels from an archive", function()
            local given = { features = helpers.archive(20, "matrix", helpers.features) }
            given.labels = helpers.archive(20, "alignment", function(u, length)
                local labels = labels_of(u, length)
                return support.matrix("cpu", "int", #labels, 1, function(j)
                    return labels[j + 1]
                end)
            end)
            assert.same(
                open(transcribed(20, spell), { targets = "sequence" })(1),
                open(given, { targets = "sequence" })(1)
            )
        end)

        it("are skipped, with the reason, if CTC cannot use them", function()
            -- They have 8, 15, 22, 6, 13, 20, 4 and 11 frames.
            local texts = { "1 2 3", "1 1 2 2", "1", "1 x", "0", "7", "", false }
            local given = transcribed(8, function(u)
                return texts[u] or nil
            end)
            local _, flaws = survey(given, { targets = "sequence", stride = 3, max_frames = 21 })
            assert.matches("text has no entry for it", flaws.u8, 1, true)
            flaws.u8 = nil
            local range = "; it needs to be from 1 to 6, since 0 is the blank"
            assert.same({
                u2 = "too short for their labels: it has 15 frames; its 4 labels need 16 at a stride of 3",
                u3 = "too long: it has 22 frames, and max_frames is 21",
                u4 = 'with unknown tokens: "x" is not a number',
                u5 = "with labels out of range: its label 0 is 0" .. range,
                u6 = "with labels out of range: its label 0 is 7" .. range,
            }, flaws)
            assert.same({ 1, 7 }, numbers(open(given, { targets = "sequence", stride = 3, max_frames = 21 })()))
        end)
    end)

    describe("streams", function()
        for _, buffer_size in ipairs({ 1, 200, 1e5 }) do
            it("carry each utterance through one slot, from buffers of " .. buffer_size, function()
                local options = { targets = "frames", stride = 2, buffer_size = buffer_size }
                local batches = open(helpers.set(COUNT), options, { streams = 5, chunk = 4 }, { dim = 3, context = 1 })(
                    1
                )
                local done, last, short = {}, {}, 0
                for _, batch in ipairs(batches) do
                    for slot, piece in ipairs(batch) do
                        local u, first = piece.number, done[piece.number] or 0
                        assert.equal(first == 0, piece.reset)
                        assert.is_true(piece.reset or last[slot].number == u)
                        assert.equal(math.min(4, helpers.length(u) - first), #piece.features)
                        for i, x in ipairs(piece.features) do
                            assert.same({ math.max(0, first + i - 2), u, first + i - 1 }, { x[2], x[4], x[5] })
                        end
                        for i, label in ipairs(piece.targets) do
                            assert.equal(helpers.label(u, first + 2 * (i - 1)), label[1])
                        end
                        done[u] = first + #piece.features
                    end
                    last, short = batch, short + (#batch < 5 and 1 or 0)
                end
                for u = 1, COUNT do
                    assert.equal(helpers.length(u), done[u])
                end
                assert.is_true(buffer_size < 1e5 or short <= 6) -- the chunks of the longest utterance
            end)
        end
    end)

    describe("augmentation", function()
        it("masks bands, with their deltas, and spans of frames, in training only", function()
            local random = support.random(1)
            local given = helpers.set(40, function()
                return helpers.host(50, 10, function()
                    return random(1, 2)
                end)
            end, function(u)
                return helpers.alignment(u, 50)
            end)
            local masking = { freq_masks = 1, freq_width = 3, time_masks = 1, time_width = 20, time_share = 0.1 }
            local options = { targets = "frames" }
            local pass, loader = open(given, options, { spec_augment = masking }, { dim = 10, deltas = { order = 1 } })
            options.frontend:fit(loader.set.found.stats)
            local plain, masked, bands, spans = by_number(pass()), by_number(pass(1)), {}, {}
            assert.same(plain, by_number(pass()))
            assert.not_same(masked, by_number(pass(2)))
            for u, piece in ipairs(masked) do
                local rows, columns, band, span = {}, {}, 0, 0
                for t, row in ipairs(piece.features) do
                    for j, x in ipairs(row) do
                        assert.is_true(plain[u].features[t][j] ~= 0)
                        rows[t], columns[j] = rows[t] ~= false and x == 0, columns[j] ~= false and x == 0
                    end
                    span = span + (rows[t] and 1 or 0)
                end
                for j = 1, 10 do
                    assert.equal(columns[j], columns[10 + j])
                    band = band + (columns[j] and 1 or 0)
                end
                bands[band], spans[span] = true, true
                local expected = support.rows(50, 20, function(t, j)
                    return (rows[t + 1] or columns[j + 1]) and 0 or plain[u].features[t + 1][j + 1]
                end)
                support.assert_close(expected, piece.features)
            end
            assert.same({ [0] = true, true, true, true }, bands)
            assert.same({ [0] = true, true, true, true, true, true }, spans)
        end)

        local FBANK = { features = { sample_frequency = 8000, num_mel_bins = 40 } }

        it("draws a speed for each epoch and utterance, which changes length and pitch", function()
            local given = tones({ { 8000, "1" }, { 8000, "2" } })
            local function open_with(cache_size)
                return (
                    open(given, { targets = "sequence", speeds = { 0.8, 1, 1.25 }, cache_size = cache_size }, {}, FBANK)
                )
            end
            local cached, uncached, peaks, differed = open_with(10), open_with(0), {}, false
            for key = 1, 12 do
                local pieces = by_number(cached(key))
                assert.equal(#pieces[2].features, #by_number(uncached(key))[2].features)
                local frame, peak = pieces[1].features[20], 1
                for j, energy in ipairs(frame) do
                    peak = energy > frame[peak] and j or peak
                end
                peaks[#pieces[1].features], differed = peak, differed or #pieces[1].features ~= #pieces[2].features
            end
            assert.same({ [123] = 16, [98] = 19, [78] = 22 }, peaks) -- the bins of 800, 1000 and 1250 Hz
            assert.is_true(differed)
            assert.equal(2 * 98, cached()[1].frames)
        end)

        it(
            "gives the same features whether the host keeps them or they are made in each pass, as a GPU does",
            function()
                local files = { ["wav.scp"] = "", text = "" }
                for u = 1, 40 do
                    local samples, bits = speech.noise(200 + 331 * u, u), u % 4 == 0 and 32 or 16
                    samples[1] = bits == 32 and 0.5 or samples[1]
                    files[u .. ".wav"] = speech.wav(samples, { rate = 8000, bits = bits })
                    files["wav.scp"], files.text =
                        files["wav.scp"] .. ("u%d %d.wav\n"):format(u, u), files.text .. ("u%d 1\n"):format(u)
                end
                local folder = speech.folder(files)
                for _, front in ipairs({
                    { features = FBANK.features, cmvn = "utterance" },
                    {
                        features = { sample_frequency = 8000, snip_edges = false },
                        cmvn = "utterance",
                        norm_vars = true,
                    },
                    { features = { sample_frequency = 8000, type = "mfcc", dither = 100 } },
                }) do
                    local function pass(cache_size)
                        local options = { targets = "sequence", speeds = { 0.853, 1, 1.1 }, cache_size = cache_size }
                        local batching = { batch_frames = 200, spec_augment = { time_masks = 3 } }
                        return (open({ data = folder, root = folder }, options, batching, front))
                    end
                    local kept, made = pass(10), pass(0)
                    for _, key in ipairs({ false, 1, 2 }) do
                        local expected, found = by_number(kept(key or nil)), by_number(made(key or nil))
                        for u, piece in ipairs(expected) do
                            support.assert_close(piece.features, found[u].features, device == "cpu" and 0 or 5e-3)
                        end
                    end
                end
            end
        )

        it("gives at each speed the features of a sound that was made at that speed", function()
            local function chord(speed)
                return function(n)
                    local phase = 2 * math.pi * speed * n / 8000
                    return math.sin(310 * phase) + math.sin(900 * phase) + math.sin(1630 * phase)
                end
            end
            local front = { features = { sample_frequency = 8000, use_log_fbank = false, use_power = false } }
            for _, speed in ipairs({ 0.5, 0.853, 0.9, 1.1, 2 }) do
                local function features(count, wave, speeds)
                    local given = tones({ { count, "1", wave = wave } })
                    local rows =
                        by_number(open(given, { targets = "sequence", speeds = speeds }, {}, front)(1))[1].features
                    return nerv.MMatrixFloat.from_table(rows):rows(1, #rows - 1) -- the edges ring
                end
                local expected = features(math.floor(9000 / speed + 0.5), chord(speed))
                assert.is_true((features(9000, chord(1), { speed }) - expected):norm() < 2e-3 * expected:norm())
            end
        end)

        it("leaves an utterance at its own speed if a faster one would be too short", function()
            local given = tones({ { 440, "1 2 3 4" }, { 200, "" }, { 440, "1" } })
            local pieces = by_number(open(given, { targets = "sequence", speeds = { 1.25 } }, {}, FBANK)(1))
            assert.same({ 4, 1, 2 }, { #pieces[1].features, #pieces[2].features, #pieces[3].features })
        end)

        it("reads a set that fits the cache once for each speed, and names a file that has gone otherwise", function()
            local given = tones({ { 800, "1" } })
            local function open_with(cache_size)
                return (open(given, { targets = "sequence", speeds = { 0.9 }, cache_size = cache_size }, {}, FBANK))
            end
            local cached, uncached = open_with(0.01), open_with(0.001)
            local expected = cached(1)
            os.remove(given.data .. "/1.wav")
            assert.same(expected, cached(2))
            assert.equal(8, cached()[1].frames)
            support.assert_error(uncached, '"u1" has changed since it was first read', "1.wav")
        end)

        it("adds noise and rooms by the key and the utterance, and not by the threads or the cache", function()
            local given, always = tones({ { 800, "1" }, { 800, "1" }, { 900, "2" } }), { probability = 1 }
            local acoustics = nerv.Acoustics(8000, { noise = always, rooms = given.data })
            local function open_with(threads, cache_size)
                nerv.set_threads(threads)
                return (
                    open(given, { targets = "sequence", acoustics = acoustics, cache_size = cache_size }, {}, FBANK)
                )
            end
            local expected, pass = by_number(open_with(1, 0)(2)), open_with(12, 10)
            assert.not_same(expected[1].features, by_number(pass(1))[1].features)
            assert.same(expected, by_number(pass(2)))
            assert.not_same(expected[1].features, expected[2].features)
        end)

        it("may be left, restarted or dropped while its threads work, and reports what fails on them", function()
            local recordings = {}
            for i = 1, 48 do
                recordings[i] = { 2000 + 50 * i, "1" }
            end
            local given = tones(recordings)
            local acoustics = nerv.Acoustics(8000, { noise = { files = given.data }, rooms = given.data })
            local function open_with(threads)
                nerv.set_threads(threads)
                local options = { targets = "sequence", acoustics = acoustics, speeds = { 0.9, 1.1 }, cache_size = 0 }
                return (open(given, options, { batch_frames = 400, spec_augment = true }, FBANK))
            end
            local expected, pass = open_with(1)(3), open_with(16)
            open_with(16)(1, 1)
            collectgarbage()
            pass(2, 1)
            assert.same(expected, pass(3))
            for i = 1, #recordings, 2 do
                os.remove(("%s/%d.wav"):format(given.data, i))
            end
            support.assert_error(pass, "has changed since it was first read")
        end)

        it("dithers anew in each epoch", function()
            local front = { features = { sample_frequency = 8000, dither = 100 } }
            local pass = open(tones({ { 800, "1" } }), { targets = "sequence" }, {}, front)
            local plain, first = pass(), pass(1)
            assert.not_same(first, pass(2))
            assert.same(first, pass(1))
            -- The first came from the survey, on the host.
            support.assert_close(plain[1][1].features, pass()[1][1].features, device == "cpu" and 0 or 1e-4)
        end)
    end)

    it("refuses options that cannot work", function()
        local aligned, audio = helpers.set(3), tones({ { 800, "1" } })
        local cases = {
            { aligned, { targets = "sequence" }, nil, "train has no targets that suit the network; it needs labels" },
            { aligned, { targets = "frames", speeds = { 0.9 } }, nil, "train has features; speeds need audio" },
            { audio, { targets = "sequence", speeds = { 90 } }, nil, "speeds[1] is 90; it needs to be from 0.5 to 2" },
            { audio, { targets = "sequence" }, { streams = 2, chunk = 2 }, "need a target for each frame" },
            { aligned, { targets = "frames" }, { streams = 2 }, "chunk is" },
            { aligned, { targets = "frames", stride = 3 }, { streams = 2, chunk = 4 }, "of the network's stride, 3" },
            { aligned, { targets = "frames" }, { spec_augment = { time_mask = 1 } }, "time_masks" },
            { aligned, { targets = "frames" }, { spec_augment = { time_share = 20 } }, "time_share is 20" },
            { aligned, { targets = "frames" }, { batch_frames = 0 }, "the batch size is 0" },
        }
        for _, case in ipairs(cases) do
            support.assert_error(function()
                open(case[1], case[2], case[3], case[1] == audio and { features = { sample_frequency = 8000 } } or nil)
            end, case[4])
        end
    end)
end)
