-- Continuous speech, with a Conformer that CTC trains on phones.
--   nerv train conformer.lua data=DIR out=DIR [streaming=true]
-- README.md says what DIR holds. With streaming=true the model can listen live, in chunks of 0.64 s.
local nn = nerv.nn
local data, streaming = nerv.option("data"), nerv.option("streaming", false)
local width, attention, blocks = nerv.option("width", 64), { positions = "rotary" }, {}

if streaming then
    attention.chunk, attention.left_chunks = 16, 2 -- frames of 40 ms
end
for i = 1, nerv.option("depth", 3) do
    blocks[i] = nn.conformer({
        feed_forward = 2 * width,
        kernel = 15,
        causal = streaming,
        dropout = 0.1,
        attention = attention,
    })
end

---@type nerv.Config
return {
    train = data .. "/train",
    valid = { held_out = 6 }, -- percent of its speakers
    test = data .. "/dev",
    features = { type = "fbank", num_mel_bins = 64, dither = 0 },
    cmvn = streaming and "global" or "utterance",
    volume = streaming and { -8, 8 } or nil, -- since nothing takes the level out
    speeds = { 0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15 },
    spec_augment = { freq_width = 8, time_width = 10 }, -- a longer mask would hide a whole letter
    tokens = "phones",
    lexicon = data .. "/an4.dic",
    decoder = { lm = data .. "/an4.lm", lm_weight = 0.5, beam = 24 },
    network = { nn.conv_subsampling(width, { channels = 16 }), nn.dropout(0.1), blocks, nn.affine() },
    precision = "bf16",
    batch_size = 2000,
    length_jitter = 10,
    lrate = 3e-3,
    wcost = 0.3,
    epochs = 80,
    average = 10,
}
