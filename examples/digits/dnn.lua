-- Spoken digits, with a feed-forward network over a window of filterbank frames.
--   nerv train dnn.lua data=DIR out=DIR
-- DIR holds the Free Spoken Digit Dataset's recordings/DIGIT_SPEAKER_TAKE.wav.
local nn = nerv.nn
local folder = nerv.option("data") .. "/recordings/"
local width = nerv.option("width", 256)

local function takes(first, last)
    local recordings = {}
    for _, name in ipairs(nerv.list_files(folder)) do
        local digit, take = name:match("^(%d)_.+_(%d+)%.wav$")
        if digit and tonumber(take) >= first and tonumber(take) <= last then
            table.insert(recordings, { audio = folder .. name, label = digit })
        end
    end
    return recordings
end

local function hidden()
    return { nn.affine(width), nn.relu(), nn.dropout(nerv.option("dropout", 0.1)) }
end

---@type nerv.Config
return {
    train = takes(10, 49),
    valid = takes(5, 9),
    test = takes(0, 4),
    features = { type = "fbank", sample_frequency = 8000, num_mel_bins = 24 },
    context = 15,
    network = { hidden(), hidden(), nn.affine() },
    optimizer = "adamw",
    lrate = 1e-3,
    wcost = 0.01,
    epochs = 10,
    -- The validation loss turns up well before accuracy stops rising. These gains are in points.
    newbob = { criterion = "accuracy", start = 0.5, stop = 0.05 },
}
