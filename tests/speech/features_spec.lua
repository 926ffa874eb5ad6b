local fs = require("nerv.fs")
local helpers = require("tests.speech.helpers")
local json = require("nerv.json")
local support = require("tests.support")

-- How far an implementation in float64 lies from Kaldi's answers. The upper bands of `upsampled` are nearly empty.
local function tolerance(feature_type)
    local usual, upsampled = unpack(feature_type == "fbank" and { 1.1e-4, 1.0e-2 } or { 2.8e-4, 1.3e-2 })
    return function(entry)
        return entry.key == "upsampled" and upsampled or usual
    end
end

local function compute_list(list, options, device)
    local features, entries = nerv.Features(options), {}
    for key, path in fs.read(helpers.path(list)):gmatch("(%S+) (%S+)") do
        local frames = features:try_files({ helpers.path(path) }, nil, nil, device)
        entries[#entries + 1] = { key = key, rows = frames:to_table() }
    end
    return entries
end

describe("Features", function()
    for answer, case in pairs({
        ["mfcc-8k"] = { "8k" },
        ["fbank-8k"] = { "8k" },
        ["mfcc-16k"] = { "16k" },
        ["fbank-16k"] = { "16k" },
        ["mfcc-8k-nosnip"] = { "8k", { snip_edges = false, use_energy = false } },
        ["mfcc-8k-hires"] = {
            "8k",
            { use_energy = false, num_mel_bins = 40, num_ceps = 40, low_freq = 40, high_freq = -200 },
        },
        ["mfcc-8k-htk"] = {
            "8k",
            {
                htk_compat = true,
                use_energy = false,
                window_type = "hamming",
                remove_dc_offset = false,
                low_freq = 0,
                num_mel_bins = 26,
            },
        },
        ["fbank-16k-80"] = { "16k", { num_mel_bins = 80, snip_edges = false } },
        ["fbank-8k-odd"] = {
            "8k",
            {
                frame_length = 20,
                frame_shift = 12.5,
                window_type = "hanning",
                preemphasis_coefficient = 0.9,
                round_to_power_of_two = false,
                use_energy = true,
                raw_energy = false,
                use_power = false,
                num_mel_bins = 15,
            },
        },
        ["mfcc-edge"] = { "edge" },
        ["fbank-edge-nosnip"] = { "edge", { snip_edges = false } },
        ["fbank-channel1"] = { "stereo", { channel = 1 } },
    }) do
        support.each_device(function(device)
            it("gives Kaldi's " .. answer, function()
                local list, options = case[1], case[2] or {}
                options.type, options.sample_frequency = answer:match("%a+"), list == "16k" and 16000 or 8000
                local actual = compute_list("wav/" .. list .. ".scp", options, device)
                helpers.assert_entries(helpers.answer("feat/" .. answer .. ".txt"), actual, tolerance(options.type))
            end)
        end)
    end

    for name, options in pairs({
        ["VTLN upwards"] = { type = "fbank", vtln_warp = 0.9 },
        ["VTLN downwards"] = { type = "mfcc", vtln_warp = 1.15 },
        ["energy last"] = { type = "fbank", htk_compat = true, use_energy = true, energy_floor = 1e6 },
        ["energy in place of C0, last"] = { type = "mfcc", htk_compat = true, cepstral_lifter = 0 },
        ["a sine window"] = { type = "fbank", window_type = "sine" },
        ["a Blackman window"] = { type = "fbank", window_type = "blackman", blackman_coeff = 0.4 },
        ["no window"] = { type = "fbank", window_type = "rectangular", preemphasis_coefficient = 0 },
        ["a 210-point FFT"] = { type = "fbank", frame_length = 26.25, round_to_power_of_two = false },
    }) do
        it("agrees with Kaldi's program on " .. name, function()
            helpers.need_kaldi()
            local command = ("compute-%s-feats --dither=0 --sample-frequency=8000"):format(options.type)
            for option, value in pairs(options) do
                command = option == "type" and command or ("%s --%s=%s"):format(command, option, value)
            end
            options.sample_frequency = 8000
            local expected = helpers.parse(helpers.output(helpers.root(), command .. " scp:wav/8k.scp ark,t:-"))
            -- Outside powers of two, Kaldi's FFT and ours round differently, and the two errors add.
            local bound = options.round_to_power_of_two == false and 2 * 1.1e-4 or tolerance(options.type)
            helpers.assert_entries(expected, compute_list("wav/8k.scp", options), bound)
        end)
    end

    for _, length in ipairs({ 24, 50, 64, 94, 126, 128 }) do
        it(("matches a plain Fourier sum over %d points"):format(length), function()
            local samples, expected = helpers.noise(length), { 0, 0, 0 }
            local function mel(hertz)
                return 1127 * math.log(1 + hertz / 700)
            end
            for k = 0, length / 2 - 1 do
                local re, im = 0, 0
                for n, x in ipairs(samples) do
                    local angle = 2 * math.pi * k * n / length
                    re, im = re + x * math.cos(angle), im + x * math.sin(angle)
                end
                for bin = 1, 3 do
                    local weight = math.max(0, 1 - math.abs(4 * mel(1000 * k / length) / mel(500) - bin))
                    expected[bin] = expected[bin] + weight * (re * re + im * im)
                end
            end
            local features = nerv.Features({
                sample_frequency = 1000,
                frame_length = length,
                round_to_power_of_two = false,
                window_type = "rectangular",
                preemphasis_coefficient = 0,
                remove_dc_offset = false,
                num_mel_bins = 3,
                low_freq = 0,
                use_log_fbank = false,
            })
            support.assert_close({ expected }, features:compute(nerv.MMatrixFloat.from_table({ samples })), 1e-5)
        end)
    end

    it("gives finite values for digital silence", function()
        local frames = nerv.Features({ use_energy = true }):compute(nerv.MMatrixFloat(1, 400))
        support.assert_close(
            support.rows(1, 24, function()
                return math.log(2 ^ -23)
            end),
            frames,
            1e-6
        )
    end)

    it("dithers with the variance asked for, by seed", function()
        local features = nerv.Features({ dither = 3, use_energy = true, remove_dc_offset = false })
        local silence = nerv.MMatrixFloat(1, 160000)
        local frames, total = features:compute(silence, 5):to_table(), 0
        for _, row in ipairs(frames) do
            total = total + math.exp(row[1])
        end
        assert.near(9, total / (400 * #frames), 0.09)
        assert.same(frames, features:compute(silence, 5):to_table())
        assert.not_same(frames[1], frames[2])
        assert.not_same(frames[1], features:compute(silence, 6):to_table()[1])
    end)

    it("packs files, with no rows for one that is too short", function()
        local features, paths, expected = nerv.Features({ sample_frequency = 8000 }), {}, {}
        for i, count in ipairs({ 1000, 199, 200, 0, 4321 }) do
            paths[i] = support.temp_file("a.wav", helpers.wav(helpers.noise(count, i)))
            for _, row in ipairs(features:compute((nerv.read_audio(paths[i]))):to_table()) do
                expected[#expected + 1] = row
            end
        end
        local packed, offsets = features:compute_files(paths)
        assert.same({ 0, 11, 11, 12, 12, 64 }, offsets)
        assert.same(expected, packed:to_table())
        assert.same({ 0 }, select(2, features:compute_files({})))

        paths[2], paths[4] = "missing-2.wav", "missing-4.wav"
        support.assert_error(function()
            features:compute_files(paths)
        end, "missing-2.wav")
    end)

    it("gives the same bits on any number of threads", function()
        local path = support.temp_file("a.wav", helpers.wav(helpers.noise(90000)))
        local source = ([[local f, path = nerv.Features({ sample_frequency = 8000, dither = 1 }), %q
            print(f:compute(nerv.read_audio(path), 1), (f:compute_files({ path, path, path }, 1)))]]):format(
            path
        )
        local one, three = support.script(source, "--threads", 1), support.script(source, "--threads", 3)
        assert.equal(0, one.status, one.stderr)
        assert.is_true(one.stdout == three.stdout)
    end)

    it("can be made again from its options, through JSON", function()
        local features = nerv.Features({ type = "mfcc", num_ceps = 20, window_type = "hamming" })
        local again = nerv.Features(json.decode(json.encode(features.options)))
        assert.same(features.options, again.options)
        assert.same({ 20, true, 0 }, { again:dim(), again.options.use_energy, again.options.dither })
    end)

    it("refuses options that make no sense", function()
        for message, options in pairs({
            ["num_mel_bins"] = { num_mel_bin = 40 },
            ["num_ceps"] = { type = "fbank", num_ceps = 13 },
            ["plp"] = { type = "plp" },
            ["povey"] = { window_type = "kaiser" },
            ["true or false"] = { snip_edges = "false" },
            ["num_ceps is 30"] = { type = "mfcc", num_ceps = 30 },
            ["use fewer"] = { num_mel_bins = 200 },
            ["frame_shift is 0"] = { frame_shift = 0 },
            ["sample_frequency is"] = { sample_frequency = 0 / 0 },
            ["below high_freq"] = { low_freq = 500, high_freq = 400 },
            ["needs to be even"] = { frame_length = 25.0625, round_to_power_of_two = false },
            ["vtln_low"] = { vtln_warp = 1.1, vtln_low = 10 },
        }) do
            support.assert_error(function()
                nerv.Features(options)
            end, message)
        end
    end)

    it("refuses samples of another type or shape", function()
        for message, samples in pairs({
            double = nerv.MMatrixDouble(1, 400),
            ["2 rows"] = nerv.MMatrixFloat(2, 400),
        }) do
            support.assert_error(function()
                nerv.Features():compute(samples)
            end, message)
        end
    end)
end)
