-- Continuous speech, with a bidirectional LSTM over a short TDNN, which CTC trains on phones.
--   nerv train blstm.lua data=DIR out=DIR
-- README.md says what DIR holds.
local nn = nerv.nn
local data, width = nerv.option("data"), nerv.option("width", 192)

local function tdnn()
    return { nn.tdnn(width), nn.relu(), nn.batch_norm(), nn.dropout(0.15) }
end

local blstm = { nn.lstm(nerv.option("cells", 128), { bidirectional = true }), nn.dropout(0.3) }

---@type nerv.Config
return {
    train = data .. "/train",
    valid = { held_out = 6 }, -- percent of its speakers
    test = data .. "/dev",
    features = { type = "fbank", num_mel_bins = 64, dither = 0 },
    cmvn = "utterance",
    speeds = { 0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15 },
    spec_augment = { freq_width = 8, time_width = 10 }, -- a longer mask would hide a whole letter
    tokens = "phones",
    lexicon = data .. "/an4.dic",
    decoder = { lm = data .. "/an4.lm", lm_weight = 0.5, beam = 24 },
    network = { nn.stack(4), tdnn(), nn.residual(tdnn()), nn.residual(tdnn()), blstm, nn.affine() },
    precision = "bf16",
    batch_size = 2000,
    length_jitter = 1,
    lrate = 4e-3,
    wcost = 0.3,
    epochs = 80,
    average = 10,
}
