-- Continuous speech, with a TDNN that CTC trains on phones.
--   nerv train tdnn.lua data=DIR out=DIR
-- README.md says what DIR holds.
local nn = nerv.nn
local data, width = nerv.option("data"), nerv.option("width", 160)

local function tdnn(dilation)
    return { nn.tdnn(width, { -dilation, 0, dilation }), nn.relu(), nn.batch_norm(), nn.dropout(0.1) }
end

local function residual(dilation)
    return nn.residual(tdnn(dilation))
end

---@type nerv.Config
return {
    train = data .. "/train",
    valid = { held_out = 6 }, -- percent of its speakers
    test = data .. "/dev",
    features = { type = "fbank", num_mel_bins = 64, dither = 0 },
    cmvn = "utterance",
    speeds = { 0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15 },
    spec_augment = { freq_width = 4, time_width = 8 }, -- a longer mask would hide a whole letter
    tokens = "phones",
    lexicon = data .. "/an4.dic",
    decoder = { lm = data .. "/an4.lm", lm_weight = 0.5, beam = 24 },
    network = { nn.stack(4), tdnn(1), residual(1), residual(1), residual(2), residual(2), nn.affine() },
    precision = "bf16",
    batch_size = 2000,
    length_jitter = 10,
    lrate = 4e-3,
    wcost = 0.4,
    epochs = 80,
    average = 10,
}
