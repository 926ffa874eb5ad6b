-- Continuous speech, with a Conformer that CTC trains on phones.
--   nerv train examples/an4/conformer.lua data=DIR out=DIR [streaming=true]
-- README.md says what DIR holds. With streaming=true the model can listen live, in chunks of 0.32 s.
local nn = nerv.nn
local data, streaming = nerv.option("data"), nerv.option("streaming", false)
local width, depth = nerv.option("width", 96), nerv.option("depth", 4)

local attention = { positions = "rotary" }
if streaming then
    attention.chunk, attention.left_chunks = nerv.option("chunk", 8), nerv.option("left_chunks", 4)
end

local blocks = {}
for i = 1, depth do
    blocks[i] = nn.conformer({ kernel = 15, causal = streaming, dropout = 0.1, attention = attention })
end

return {
    train = data .. "/train",
    valid = { held_out = 6 }, -- percent of its speakers
    test = data .. "/dev",
    features = { type = "fbank", num_mel_bins = 64, dither = 0 },
    cmvn = streaming and "global" or "utterance",
    speeds = { 0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15 },
    spec_augment = { freq_width = 8, time_width = 10 }, -- a longer mask would hide a whole letter
    tokens = "phones",
    lexicon = data .. "/an4.dic",
    decoder = { lm = data .. "/an4.lm", lm_weight = 0.5, beam = 24 },
    network = { nn.conv_subsampling(width, { channels = 32 }), blocks, nn.affine() },
    precision = "bf16",
    batch_size = 2000,
    length_jitter = 10,
    lrate = 2e-3,
    wcost = 0.3,
    epochs = 80,
    average = 10,
}
