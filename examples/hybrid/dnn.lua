-- A hybrid acoustic model for spoken digits: Kaldi's nnet1 network, trained on a Kaldi GMM's alignments.
--   nerv train dnn.lua data=DIR kaldi=DIR out=DIR
-- README.md says what the two directories hold.
local nn = nerv.nn
local data, kaldi = nerv.option("data"), nerv.option("kaldi")

local function set(folder, list)
    return {
        data = kaldi .. "/" .. folder,
        root = data, -- of the paths in wav.scp
        keys = list and kaldi .. "/" .. folder .. "/" .. list,
        alignments = "ark:" .. kaldi .. "/" .. folder .. "/ali.pdf.ark.gz",
    }
end

local function hidden()
    return { nn.affine(512), nn.sigmoid(), nn.dropout(nerv.option("dropout", 0.2)) }
end

---@type nerv.Config
return {
    train = set("train", "tr.list"),
    valid = set("train", "cv.list"),
    test = set("test"),
    features = { type = "mfcc", sample_frequency = 8000, use_energy = false, dither = 0 },
    deltas = { order = 2 },
    context = 5,
    network = { hidden(), hidden(), hidden(), nn.affine(nerv.option("pdfs", 144)) },
    optimizer = "adamw",
    lrate = 3e-3,
    wcost = 0.1,
    newbob = { hold = 8 },
    epochs = 14,
}
