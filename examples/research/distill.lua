-- A small TDNN for AN4 that learns from three losses: CTC, CTC on its middle layer, and a teacher's outputs.
--   nerv train an4/tdnn.lua data=DIR out=runs/teacher
--   nerv train distill.lua data=DIR teacher=runs/teacher/final.safetensors out=runs/student
local nn = nerv.nn
local data, width, temperature = nerv.option("data"), nerv.option("width", 64), nerv.option("temperature", 2)

local function tdnn(dilation)
    return { nn.tdnn(width, { -dilation, 0, dilation }), nn.relu(), nn.batch_norm(), nn.dropout(0.1) }
end

local function residual(dilation)
    return nn.residual(tdnn(dilation))
end

---@type nerv.Config
return {
    train = data .. "/train",
    valid = { held_out = 6 }, -- the speakers that the teacher has not heard either
    test = data .. "/dev",
    features = { type = "fbank", num_mel_bins = 64, dither = 0 },
    cmvn = "utterance",
    speeds = { 0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15 },
    spec_augment = { freq_width = 4, time_width = 8 },
    tokens = "phones",
    lexicon = data .. "/an4.dic",
    decoder = { lm = data .. "/an4.lm", lm_weight = 0.5, beam = 24 },

    network = {
        nn.stack(4),
        tdnn(1),
        residual(1),
        residual(1),
        nn.tap("middle"),
        residual(2),
        residual(2),
        nn.affine(),
    },
    losses = {
        intermediate = function(v)
            nn.ctc()(nn.affine()(v.middle), v.labels) -- this head is not in the saved model
        end,
        distillation = function(v)
            nn.kl_divergence({ temperature = temperature })(v.output, v.teacher)
        end,
    },
    loss_weights = { main = 0.7, intermediate = 0.3, distillation = 0.5 },

    precision = "bf16",
    batch_size = 2000,
    length_jitter = 10,
    lrate = 4e-3,
    wcost = 0.1,
    epochs = 60,
    average = 10,
}
