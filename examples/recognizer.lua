-- A recogniser of characters, from nothing but audio and transcripts.
--   nerv train examples/recognizer.lua data=corpus out=runs/mine
-- `data` is a folder of NAME.wav (or FLAC) with NAME.txt, a Kaldi data directory, or a manifest. Of several channels
-- it takes the first; features.channel=1 takes the second.
-- decoder.lm=ARPA adds a language model, and features.sample_frequency=8000 suits telephone speech.
local nn = nerv.nn
local width, dropout = nerv.option("width", 256), nerv.option("dropout", 0.1)

local function layer(dilation)
    return { nn.tdnn(width, { -dilation, 0, dilation }), nn.relu(), nn.batch_norm(), nn.dropout(dropout) }
end

local network = { nn.stack(2), layer(1) } -- fast speech has some 25 characters a second, so keep 50 frames
for i = 1, nerv.option("layers", 6) do
    table.insert(network, nn.residual(layer(i <= 2 and 1 or 3)))
end
table.insert(network, nn.affine())

---@type nerv.Config
return {
    train = nerv.option("data"),
    valid = { held_out = 5 },
    features = { type = "fbank", num_mel_bins = 40, dither = 0, allow_downsample = true, channel = 0 },
    cmvn = "utterance",
    speeds = { 0.9, 1, 1.1 },
    spec_augment = { time_width = 8 },
    tokens = "characters",
    network = network,
    batch_size = 1500, -- an hour of speech needs many updates; raise it for a larger corpus
    length_jitter = 10, -- batches of like lengths hold like sentences, and batch norm would learn from that
    lrate = 3e-3,
    wcost = 0.2,
    epochs = 40,
}
