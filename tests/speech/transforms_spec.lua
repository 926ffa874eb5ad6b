local helpers = require("tests.speech.helpers")
local support = require("tests.support")

local kaldi = nerv.kaldi

local function check(answer, input, transform, tolerance)
    local actual = helpers.collect(kaldi.each("ark:" .. helpers.path(input)), transform)
    helpers.assert_entries(helpers.answer(answer), actual, tolerance)
end

describe("deltas", function()
    it("equal Kaldi's", function()
        check("transform/deltas.txt", "matrix/float.ark", function(frames)
            return nerv.add_deltas(frames)
        end, 5e-6)
        check("transform/deltas-o1w3.txt", "matrix/float.ark", function(frames)
            return nerv.add_deltas(frames, { order = 1, window = 3 })
        end, 5e-6)
        check("transform/deltas-shapes.txt", "matrix/shapes.ark", function(frames)
            return nerv.add_deltas(frames)
        end, helpers.relative(3e-7))
    end)

    it("are the slope and curvature of a parabola", function()
        local frames = support.matrix("cpu", "float", 9, 1, function(i)
            return i * i
        end)
        support.assert_close({ { 16, 8, 2 } }, { nerv.add_deltas(frames):to_table()[5] }, 1e-6)
        assert.equal(0, nerv.add_deltas(nerv.MMatrixFloat(0, 3)):nrow())
    end)

    it("refuse a bad order or window", function()
        for message, options in pairs({ ["order is 9"] = { order = 9 }, ["window is 0"] = { window = 0 } }) do
            support.assert_error(function()
                nerv.add_deltas(nerv.MMatrixFloat(2, 2), options)
            end, message)
        end
    end)
end)

describe("splicing", function()
    local function splice(left, right)
        return function(frames)
            local spliced = nerv.MMatrixFloat(frames:nrow(), (2 * left + 1) * frames:ncol())
            spliced:expand_frm(frames, left)
            return spliced:cols(0, (left + 1 + right) * frames:ncol())
        end
    end

    it("equals Kaldi's", function()
        check("transform/splice-l3r1.txt", "matrix/float.ark", splice(3, 1), helpers.relative(3e-7))
        check("transform/splice-shapes.txt", "matrix/shapes.ark", splice(5, 5), helpers.relative(3e-7))
    end)
end)

describe("CMVN", function()
    it("gathers and applies Kaldi's statistics", function()
        local utt2spk = nerv.List(helpers.path("wav/utt2spk"))
        local global, by_speaker = nerv.gather_cmvn("ark:" .. helpers.path("matrix/float.ark"), utt2spk)
        local printed = helpers.relative(3e-7)
        helpers.assert_entries(helpers.answer("cmvn/global.txt"), { { key = "", rows = global:to_table() } }, printed)
        for _, entry in ipairs(helpers.answer("cmvn/speaker.txt")) do
            helpers.assert_entries({ entry }, { { key = entry.key, rows = by_speaker[entry.key]:to_table() } }, printed)
        end
        check("matrix/double.txt", "matrix/float.ark", function(frames)
            return nerv.cmvn_stats(frames)
        end, printed)

        check("cmvn/global-meanvar.txt", "matrix/float.ark", function(frames)
            return nerv.apply_cmvn(frames, global, true)
        end, 5e-6)
        check("cmvn/speaker-meanvar.txt", "matrix/float.ark", function(frames, key)
            return nerv.apply_cmvn(frames, by_speaker[utt2spk:get(key)], true)
        end, 5e-6)
        check("cmvn/speaker-mean.txt", "matrix/float.ark", function(frames, key)
            return nerv.apply_cmvn(frames, by_speaker[utt2spk:get(key)])
        end, printed)
    end)

    it("uses the utterance's own by default, and stays finite on constants", function()
        local frames = nerv.MMatrixFloat.from_table({ { 1, -15.9 }, { 5, -15.9 } })
        assert.same({ { -1, 0 }, { 1, 0 } }, nerv.apply_cmvn(frames, nil, true):to_table())
        assert.same({ { 0 } }, nerv.apply_cmvn(nerv.MMatrixFloat.from_table({ { 0.1 } }), nil, true):to_table())
        assert.equal(0, nerv.apply_cmvn(nerv.MMatrixFloat(0, 2)):nrow())
    end)

    it("refuses statistics that do not fit", function()
        for message, stats in pairs({
            ["2 x 3"] = nerv.MMatrixDouble(2, 2),
            ["0 frames"] = nerv.MMatrixDouble(2, 3),
        }) do
            support.assert_error(function()
                nerv.apply_cmvn(nerv.MMatrixFloat(4, 2), stats)
            end, message)
        end
    end)
end)
