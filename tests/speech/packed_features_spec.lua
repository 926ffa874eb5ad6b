local helpers = require("tests.speech.helpers")
local support = require("tests.support")

-- Relative to a value, or absolute below 1. A GPU's FFT rounds as the host's does, but its logarithm differs in the
-- last bits, which MFCC's lifter magnifies, and so does a dithered frame's mean.
local function tolerance(options)
    return options.dither and 1e-3 or options.type == "mfcc" and 2e-4 or 2e-6
end

-- Some have no frames, and some are shorter than a window, so that their mirror images are mirrored again.
local LENGTHS = { 0, 1000, 399, 0, 400, 90, 4500, 0 }

local starts, pcm = { 3 }, {}
for i, length in ipairs(LENGTHS) do
    starts[i + 1] = starts[i] + length
end
local samples = helpers.noise(starts[#starts] + 5)
for i, sample in ipairs(samples) do
    pcm[i] = helpers.bytes("int16_t", sample)
end
pcm = table.concat(pcm)

describe("packed features", function()
    support.each_device(function(device)
        local row = support.class(device, "float").from_table({ samples })

        for name, options in pairs({
            ["80 bins"] = { num_mel_bins = 80 },
            ["mirrored edges"] = { snip_edges = false, use_energy = true, htk_compat = true },
            ["MFCC"] = { type = "mfcc", num_mel_bins = 40, num_ceps = 40 },
            ["magnitudes"] = { use_power = false, use_log_fbank = false, use_energy = true, raw_energy = false },
            ["a 400-point FFT"] = { round_to_power_of_two = false, remove_dc_offset = false },
            ["a 94-point FFT"] = { frame_length = 5.875, round_to_power_of_two = false, num_mel_bins = 5 },
            ["a 16-point FFT"] = { frame_length = 1, num_mel_bins = 3 },
            ["a 4096-point FFT"] = { frame_length = 150, num_mel_bins = 201, frame_shift = 50 },
        }) do
            it("equal the host's for each utterance alone, with " .. name, function()
                local features, host = nerv.Features(options), row:to("cpu")
                local packed, offsets = features:compute_packed(row, starts)
                assert.equal(row.__typename, packed.__typename)
                assert.same({ #starts, packed:nrow() }, { #offsets, offsets[#offsets] })
                for i = 1, #LENGTHS do
                    local alone = features:compute(host:cols(starts[i], starts[i + 1]))
                    support.assert_close(alone, packed:rows(offsets[i], offsets[i + 1]), tolerance(options))
                end
                support.assert_close(packed, features:compute_packed(pcm, starts), tolerance(options))
            end)
        end

        it("are dithered as on the host", function()
            local options = { dither = 1000 }
            local features = nerv.Features(options)
            local expected = features:compute_packed(row:to("cpu"), starts, 7)
            support.assert_close(expected, features:compute_packed(row, starts, 7), tolerance(options))
            assert.not_same(expected:to_table(), features:compute_packed(row, starts, 8):to_table())
        end)

        it("may be none", function()
            local packed, offsets = nerv.Features():compute_packed(row, { 0 })
            assert.same({ 0, { 0 } }, { packed:nrow(), offsets })
        end)

        it("refuse offsets that are out of order or range", function()
            for _, offsets in ipairs({ { 0, 500, 400 }, { -1, 400 }, { 0, #samples + 1 }, { 0, 0.5 }, {}, 3 }) do
                support.assert_error(function()
                    nerv.Features():compute_packed(row, offsets)
                end, "offset")
            end
        end)

        it("come from nerv feats", function()
            local folder = helpers.folder({
                ["a.wav"] = helpers.wav(samples, { rate = 16000 }),
                ["wav.scp"] = "a a.wav\nlost lost.wav\nb a.wav\n",
            })
            local command = "nerv --device %s feats fbank --dither=0 scp,p:wav.scp ark,t:-"
            local expected = nerv.Features():compute(row:to("cpu")):to_table()
            local entries = helpers.parse(helpers.output(folder, command:format(device)))
            helpers.assert_entries({ { key = "a", rows = expected }, { key = "b", rows = expected } }, entries, 2e-5)
        end)
    end)

    it("refuse an FFT that a GPU has no room for", function()
        support.need_gpu()
        support.assert_error(function()
            nerv.Features({ frame_length = 300 }):compute(nerv.CuMatrixFloat(1, 8000))
        end, "8192 points", "at most 4096")
    end)
end)
