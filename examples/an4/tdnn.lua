-- Continuous speech, with a TDNN that is trained by CTC on phones.
--   nerv train examples/an4/tdnn.lua data=DIR out=DIR
-- README.md says what DIR holds.
local nn = nerv.nn
local data = nerv.option("data")
local width, dropout = nerv.option("width", 192), nerv.option("dropout", 0.1)

local function layer(dilation)
    return { nn.tdnn(width, { -dilation, 0, dilation }), nn.relu(), nn.batch_norm(), nn.dropout(dropout) }
end

local function residual(dilation)
    return nn.residual(layer(dilation))
end

return {
    train = { data = data .. "/train", root = data },
    valid = { held_out = 10 },
    test = { data = data .. "/dev", root = data },
    features = { type = "fbank", num_mel_bins = 40, dither = 0 },
    cmvn = "utterance",
    speeds = { 0.9, 1, 1.1 },
    spec_augment = true,
    tokens = "phones",
    lexicon = data .. "/an4.dic",
    decoder = { lm = data .. "/an4.lm" },
    network = { nn.stack(3), layer(1), residual(1), residual(1), residual(2), residual(2), nn.affine() },
    batch_size = 2000,
    length_jitter = 10,
    lrate = 3e-3,
    wcost = 0.05,
    epochs = 40,
    average = 5,
}
