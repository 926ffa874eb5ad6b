-- However an utterance reaches the network, in a batch, in pieces or live, it gives what it does alone and whole.
local helpers = require("tests.decoder.helpers")
local networks = require("tests.nn.helpers")
local speech = require("tests.speech.helpers")
local support = require("tests.support")
local wav = require("nerv.wav")

local nn = nerv.nn

-- A user's layer that needs whole utterances, and says no more.
local Opaque = nerv.class("spec.OpaqueLayer", "nerv.Layer")
Opaque.sequence = true

function Opaque.propagate(_, input, output)
    output[1]:copy_from(input[1])
end

local STREAMING = {
    ["a TDNN"] = helpers.tdnn,
    ["a factorised TDNN with stacked frames"] = function()
        return { nn.stack(2), nn.affine(8), nn.tdnnf(8, 4, { dilation = 2 }), nn.layer_norm(), nn.subsample(2) }
    end,
    ["a network of single frames"] = function()
        return { nn.affine(8), nn.batch_norm(), nn.tanh(), nn.dropout(0.5) }
    end,
    ["expressions with parameters, around a GRU"] = function()
        local function expression(x)
            local w = nn.parameter(x.width, 6)
            return (x - x:shift(1) * nn.parameter(1, 1, { fill = 0.5 })):matmul(w / (w ^ 2):colsum():sqrt()):tanh()
        end
        return { expression, nn.gru(5), expression }
    end,
    ["an LSTM and a GRU"] = function()
        return { nn.lstm(6, { projection = 4, peepholes = true }), nn.gru(5) }
    end,
    ["recurrence between contexts, and beside a bypass"] = function()
        return { helpers.tdnn(), nn.residual({ nn.lstm(8), nn.tdnn(8, { 0, 2 }) }), nn.layer_norm(), nn.subsample(2) }
    end,
    ["a 2-D front end"] = function()
        return { nn.conv_subsampling(6, { channels = 2 }), nn.tanh() }
    end,
    ["a chunked Conformer"] = function()
        local rotary = { positions = "rotary", chunk = 4, left_chunks = 2 }
        local relative = { positions = "relative", reach = 3, chunk = 3, left_chunks = 0 }
        return {
            nn.conv_subsampling(8, { channels = 2 }),
            nn.conformer({ heads = 2, kernel = 5, causal = true, attention = rotary }),
            nn.conformer({ heads = 1, kernel = 3, norm = "batch", attention = relative }),
        }
    end,
    ["a causal Transformer with sinusoids"] = function()
        local block = nn.transformer({ heads = 2, attention = { chunk = 1, left_chunks = 5 } })
        return { nn.stack(2), nn.affine(8), nn.tanh(), nn.positions(), block, block, nn.layer_norm() }
    end,
}

local WHOLE = {
    ["pools whole utterances"] = function()
        return { helpers.tdnn(), nn.stats_pool() }
    end,
    ["does not set left_context and right_context"] = function()
        return { nn.layer("spec.OpaqueLayer") }
    end,
    ["looks ahead to the end of the utterance"] = function()
        return { nn.subsample(2), nn.lstm(4, { bidirectional = true }) }
    end,
}

local function row_of(samples)
    return #samples > 0 and nerv.MMatrixFloat.from_table({ samples }) or nerv.MMatrixFloat(1, 0)
end

-- Returns all outputs, and the hypotheses.
local function stream_through(model, samples, largest, options)
    local stream, random, outputs, done = model:stream(options), support.random(largest), {}, 0
    while done < samples:ncol() do
        local stop = math.min(samples:ncol(), done + math.floor(random(0, largest + 1)))
        outputs[#outputs + 1], done = stream:accept(samples:cols(done, stop)), stop
    end
    local hypotheses, last = stream:finish()
    outputs[#outputs + 1] = last
    return nerv.concat(outputs), hypotheses
end

local function assert_streams(model, count, largest, stats)
    local samples = row_of(helpers.samples(count))
    local expected = helpers.alone(model, model.frontend.features:compute(samples), stats)
    local outputs, hypotheses = stream_through(model, samples, largest, { stats = stats })
    support.assert_close(expected, outputs, 2e-4)
    assert.same(model.decoder:decode(outputs, model:period()), hypotheses)
end

describe("packed inference", function()
    for _, kinds in ipairs({ STREAMING, WHOLE }) do
        for name, blocks in pairs(kinds) do
            it("gives each utterance what it gets alone, with " .. name, function()
                local model = helpers.model(blocks(), { features = false, dim = 3, context = 1 })
                local lengths, inputs, given = { 7, 0, 1, 300, 17000, 2, 3900, 0, 31, 31 }, {}, 0
                for i, length in ipairs(lengths) do
                    inputs[i] = helpers.random_scores(length, 3, i) + 20
                end
                local count = 0
                for key, output in
                    nerv.Inference(model):each(model:prepare(function()
                        given = given + 1
                        return inputs[given] and tostring(given), inputs[given]
                    end))
                do
                    count = count + 1
                    assert.equal(tostring(count), key)
                    support.assert_close(helpers.alone(model, inputs[count]), output, 2e-4)
                end
                assert.equal(#lengths, count)
            end)
        end
    end
end)

describe("inference", function()
    networks.each_device(function(device)
        for _, settings in ipairs({ { type = "double" }, { precision = "bf16" } }) do
            it("takes ids, whole and in pieces, in " .. select(2, next(settings)), function()
                local blocks = { nn.embedding(5, 8), nn.tdnn(8), nn.gru(8), nn.affine(5) }
                local model = nerv.Model({ network = nerv.network(networks.gconf(device, settings), 1, blocks) })
                local ids = support.matrix("cpu", "float", 50, 1, function(i)
                    return i * i % 5
                end)
                local stream = model:stream()
                local parts = { stream:accept(ids:rows(0, 20)), (stream:accept(ids:rows(20))) }
                parts[3] = select(2, stream:finish())
                for _ = 1, 3 do -- a GPU captures the second, and replays the third
                    local left = { ids, ids:rows(7) }
                    local _, whole = model
                        :inference()
                        :each(function()
                            return left[1] and "key", table.remove(left, 1)
                        end)()
                    support.assert_close(whole, nerv.concat(parts), settings.precision and 5e-2 or 1e-6)
                end
            end)
        end
    end)
end)

describe("a stream", function()
    for name, blocks in pairs(STREAMING) do
        it("gives the offline result with " .. name, function()
            local model = helpers.model(blocks(), { deltas = {}, context = 1 })
            for _, case in ipairs({ { 0, 1 }, { 199, 50 }, { 200, 7 }, { 900, 3 }, { 9000, 300 }, { 30011, 9000 } }) do
                assert_streams(model, case[1], case[2])
            end
        end)
    end

    for name, blocks in pairs(STREAMING) do
        it("knows just when a row is due, with " .. name, function()
            local inference = helpers.model(blocks(), { features = false, dim = 5, context = 1 }):inference()
            local stage, given = inference:stage(), 0
            for frames = 1, 70 do
                local rows = stage(nerv.MMatrixFloat(1, 5)):nrow()
                assert.equal(rows > 0, inference:frames_for(given + 1) <= frames)
                given = given + rows
            end
            assert.is_true(given > 0)
        end)
    end

    it("gives the offline features, whatever their options", function()
        for _, features in ipairs({
            { snip_edges = false },
            { dither = 1000, type = "mfcc", num_ceps = 5 },
            { frame_length = 8, frame_shift = 20 },
            { frame_length = 8, frame_shift = 20, snip_edges = false },
            { frame_length = 25.2, frame_shift = 10.2, snip_edges = false },
        }) do
            features.sample_frequency, features.num_mel_bins = 8000, 5
            local extractor = nerv.Features(features)
            for count = 30, 1300, 37 do
                local samples, stage, parts = row_of(helpers.samples(count)), extractor:stage(), {}
                for done = 0, count - 1, 29 do
                    parts[#parts + 1] = stage(samples:cols(done, math.min(count, done + 29)), done + 29 >= count)
                end
                support.assert_close(extractor:compute(samples), nerv.concat(parts))
            end
        end
    end)

    it("gives each output as soon as its right context has come", function()
        local stream, given = helpers.model(helpers.tdnn()):stream(), 0
        stream:accept(row_of(helpers.samples(120)))
        for frames = 1, 40 do -- output i needs the frames up to 3 * i + 1 + 3 * 3
            given = given + stream:accept(row_of(helpers.samples(80, frames))):nrow()
            assert.equal(math.max(0, math.ceil((frames - 10) / 3)), given)
        end
    end)

    it("gives each output as soon as its stages can, or else within its delay", function()
        local model = helpers.model(helpers.tdnn(), { deltas = {}, context = 1 })
        local pcm, reused = speech.wav(speech.noise(8000)):sub(45), nerv.MMatrixFloat(1, 20)
        local features, frontend, network =
            model.frontend.features:stage(), model.frontend:stage(), model:inference():stage()
        local prompt, lazy, rows, lazy_parts, all = model:stream(), model:stream({ delay = 0.07 }), 0, {}, {}
        for first = 1, #pcm, 2 * 20 do
            local chunk = pcm:sub(first, first + 2 * 20 - 1)
            reused:copy_from(wav.from_pcm(chunk))
            all[#all + 1] = network(frontend(features(reused)))
            chunk = first % 7 < 2 and reused or chunk
            support.assert_close(all[#all], prompt:accept(chunk), 1e-5)
            local late = lazy:accept(chunk)
            assert.equal(late:nrow() > 0 and 3 or 0, late:nrow()) -- two rows of 0.03 s wait for a third
            lazy_parts[#lazy_parts + 1], rows = late, rows + all[#all]:nrow() - late:nrow()
            assert.is_true(rows <= 2)
        end
        all[#all + 1], lazy_parts[#lazy_parts + 1] = select(2, prompt:finish()), select(2, lazy:finish())
        assert.equal(33, nerv.concat(all):nrow())
        support.assert_close(nerv.concat(all), nerv.concat(lazy_parts), 1e-4)
        support.assert_error(function()
            lazy:accept("")
        end, "the stream has ended")
    end)

    it("gives each chunk of attention as soon as it is whole, from windows that do not grow", function()
        local attention = { chunk = 4, left_chunks = 2 }
        local blocks = { nn.affine(8), nn.conformer({ kernel = 3, causal = true, attention = attention }) }
        local model = helpers.model(blocks, { features = false, dim = 3 })
        local stream, given = model:stream(), 0
        for frames = 1, 100 do
            given = given + stream:accept(helpers.random_scores(1, 3, frames)):nrow()
            assert.equal(frames - frames % 4, given)
        end
        assert.equal(12, model.network:get_layer("attention1").plan.capacity)
        assert.equal(6, model.network:get_layer("depthwise1").plan.capacity)
    end)

    it("is refused for attention that sees all of the past, or the future", function()
        for reason, options in pairs({ ["has no left_chunks"] = { chunk = 2 }, ["attention without a chunk"] = {} }) do
            assert.matches(reason, nerv.Stream.obstacle(helpers.model({ nn.self_attention(1, options) })))
        end
    end)

    it("takes 16-bit bytes, runs beside others, and hands out words on the way", function()
        local model, samples = helpers.model(helpers.tdnn(), nil, { max_delay = 8 }), helpers.samples(40000)
        local bytes, expected = speech.wav(samples):sub(45), select(2, stream_through(model, row_of(samples), 40000))[1]
        local stream, other, words = model:stream(), model:stream(), {}
        for first = 1, #bytes, 1600 do
            stream:accept(bytes:sub(first, first + 1599))
            other:accept(row_of(helpers.samples(500, first)))
            for _, word in ipairs(stream:take()) do
                words[#words + 1] = word.word
            end
        end
        assert(#words > 2 and #stream:partial().words < #expected.words, expected.text)
        words[#words + 1] = stream:finish()[1].text
        assert.equal(expected.text, (table.concat(words, " "):gsub(" $", "")))
        support.assert_error(function()
            stream:accept("")
        end, "the stream has ended")
    end)

    it("resamples as a file's reader does", function()
        local model, samples = helpers.model(helpers.tdnn()), helpers.samples(20000)
        for _, rate in ipairs({ 6000, 44100 }) do
            local options = { sample_frequency = 8000, allow_downsample = true, allow_upsample = true }
            local read = nerv.read_audio({ name = "a", bytes = speech.wav(samples, { rate = rate }) }, options)
            local outputs = stream_through(model, row_of(samples), 500, { sample_rate = rate })
            support.assert_close(helpers.alone(model, model.frontend.features:compute(read)), outputs, 1e-3)
        end
    end)

    it("normalises by the statistics that it is given, and needs them", function()
        local model = helpers.model(helpers.tdnn(), { cmvn = "speaker", norm_vars = true })
        support.assert_error(function()
            model:stream()
        end, "the model cannot stream: it normalises by speaker")
        assert_streams(
            model,
            9000,
            500,
            nerv.cmvn_stats(model.frontend.features:compute(row_of(helpers.samples(5000))))
        )
    end)

    for reason, blocks in pairs(WHOLE) do
        it("is refused for a layer that " .. reason, function()
            support.assert_error(function()
                helpers.model(blocks()):stream()
            end, 'the model cannot stream: layer "', reason)
        end)

        it("can wait for the whole utterance, for a layer that " .. reason, function()
            local model, samples = helpers.model(blocks(), { cmvn = "utterance" }), row_of(helpers.samples(3000))
            model.decoder, model.tokens = nil, nil
            local stream = model:stream({ whole = true })
            assert.equal(0, stream:accept(samples:cols(0, 2000)):nrow() + stream:accept(samples:cols(2000)):nrow())
            local expected = helpers.alone(model, model.frontend.features:compute(samples))
            support.assert_close(expected, select(2, stream:finish()), 2e-4)
        end)
    end

    it("refuses chunks of the wrong shape", function()
        local audio = helpers.model(helpers.tdnn()):stream()
        local frames = helpers.model(helpers.tdnn(), { features = false, dim = 3 }):stream()
        for message, case in pairs({
            ["the number of bytes is 3"] = { audio, "abc" },
            ["a row of samples"] = { audio, nerv.MMatrixFloat(80, 1) },
            ["the chunk is a table"] = { audio, { 1, 2 } },
            ["the chunk's width is 4"] = { frames, nerv.MMatrixFloat(2, 4) },
        }) do
            support.assert_error(function()
                case[1]:accept(case[2])
            end, message)
        end
        frames:accept(nerv.MMatrixFloat(7, 3))
        assert.equal(3, select(2, frames:finish()):nrow())
    end)
end)
