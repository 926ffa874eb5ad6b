-- Who is speaking, by an additive-margin softmax over the cosines between an embedding and each speaker's centre.
--   nerv train speakers.lua data=DIR out=DIR
-- DIR holds the Free Spoken Digit Dataset's recordings/DIGIT_SPEAKER_TAKE.wav.
local nn = nerv.nn
local folder, width = nerv.option("data") .. "/recordings/", nerv.option("width", 64)
local scale, margin = nerv.option("scale", 30), nerv.option("margin", 0.2)

local function takes(first, last)
    local recordings = {}
    for _, name in ipairs(nerv.list_files(folder)) do
        local speaker, take = name:match("^%d_(.+)_(%d+)%.wav$")
        if speaker and tonumber(take) >= first and tonumber(take) <= last then
            table.insert(recordings, { audio = folder .. name, label = speaker })
        end
    end
    return recordings
end

local function layer(dilation)
    return { nn.tdnn(width, { -dilation, 0, dilation }), nn.relu(), nn.batch_norm() }
end

local function scaled_cosines(x)
    local centres = nn.parameter(x.width, nn.output_width(), { name = "centres" })
    local directions = x / ((x ^ 2):rowsum() + 1e-8):sqrt()
    return scale * directions:matmul(centres / (centres ^ 2):colsum():sqrt())
end

-- Only the loss has the margin, so the saved model and the accuracy go by the plain cosines.
local function additive_margin(v)
    local own = v.labels:one_hot(v.output.width)
    return -((v.output - scale * margin * own):log_softmax() * own)
end

---@type nerv.Config
return {
    train = takes(10, 49),
    valid = takes(5, 9),
    test = takes(0, 4),
    features = { type = "fbank", sample_frequency = 8000, num_mel_bins = 24, dither = 0 },
    network = { nn.stack(2), layer(1), layer(2), layer(3), nn.stats_pool(), nn.affine(32), scaled_cosines },
    losses = { main = additive_margin },
    batch_size = 1500,
    length_jitter = 10,
    spec_augment = true,
    schedule = "cosine",
    warmup = 30,
    lrate = 3e-3,
    wcost = 0.05,
    epochs = 8,
}
