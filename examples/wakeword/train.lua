-- The wake word "seven" among the other digits: a small streaming TDNN, trained in noise.
--   nerv train train.lua data=DIR out=DIR [noise=NOISES] [rooms=RESPONSES] [detector.noise=OTHERS]
-- DIR holds the Free Spoken Digit Dataset's recordings/DIGIT_SPEAKER_TAKE.wav.
local nn = nerv.nn
local folder, width = nerv.option("data") .. "/recordings/", nerv.option("width", 88)
local WORDS = { [0] = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine" }

-- With `boost`, each "seven" is listed so many times.
local function takes(first, last, boost)
    local recordings = {}
    for _, name in ipairs(nerv.list_files(folder)) do
        local digit, take = name:match("^(%d)_.+_(%d+)%.wav$")
        if digit and tonumber(take) >= first and tonumber(take) <= last then
            for _ = 1, digit == "7" and boost or 1 do
                table.insert(recordings, { audio = folder .. name, label = WORDS[tonumber(digit)] })
            end
        end
    end
    return recordings
end

local function layer(dilation)
    return { nn.tdnn(width, { -dilation, 0, dilation }), nn.relu(), nn.batch_norm() }
end

---@type nerv.Config
return {
    train = takes(10, 49, 4),
    valid = takes(5, 9),
    test = takes(0, 4),
    features = { type = "fbank", sample_frequency = 8000, num_mel_bins = 24 },
    network = { nn.stack(4), layer(1), layer(2), layer(2), layer(2), nn.affine() },
    noise = { snr = { -8, 20 }, probability = 0.9 }, -- synthesised, unless noise= names files
    volume = { -10, 15 },
    speeds = { 0.9, 1, 1.1 },
    detector = { words = { "seven" }, smoothing = 0.2, refractory = 0.5, snr = 10, repeats = 4 },
    batch_size = 2000,
    length_jitter = 10,
    schedule = "cosine",
    warmup = 50,
    lrate = 3e-3,
    wcost = 0.05,
    epochs = 20,
}
