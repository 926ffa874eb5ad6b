-- A class for each recording, from a TDNN with statistics pooling: the digit or, with label=speaker, who says it.
--   nerv train pooling.lua data=DIR out=DIR [label=speaker]
-- DIR holds the Free Spoken Digit Dataset's recordings/DIGIT_SPEAKER_TAKE.wav.
local nn = nerv.nn
local folder, label = nerv.option("data") .. "/recordings/", nerv.option("label", "digit")
local width = nerv.option("width", 96)

local function takes(first, last)
    local recordings = {}
    for _, name in ipairs(nerv.list_files(folder)) do
        local digit, speaker, take = name:match("^(%d)_(.+)_(%d+)%.wav$")
        if digit and tonumber(take) >= first and tonumber(take) <= last then
            table.insert(recordings, { audio = folder .. name, label = ({ digit = digit, speaker = speaker })[label] })
        end
    end
    return recordings
end

local function layer(dilation)
    return { nn.tdnn(width, { -dilation, 0, dilation }), nn.relu(), nn.batch_norm() }
end

---@type nerv.Config
return {
    train = takes(10, 49),
    valid = takes(5, 9),
    test = takes(0, 4),
    features = { type = "fbank", sample_frequency = 8000, num_mel_bins = 24, dither = 0 },
    network = { nn.stack(2), layer(1), layer(2), layer(3), nn.stats_pool(), nn.dropout(0.2), nn.affine() },
    batch_size = 1500,
    length_jitter = 10, -- batches of equal lengths would hold few speakers, and batch norm would learn from that
    spec_augment = true,
    schedule = "cosine",
    warmup = 30,
    lrate = 3e-3,
    wcost = 0.05,
    epochs = 10,
}
