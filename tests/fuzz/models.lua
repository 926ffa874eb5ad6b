-- Small models for seeds, and the use that a fuzz target makes of a model that has opened.
local inputs = require("tests.fuzz.inputs")
local nn = nerv.nn

local models = {}

local function model_of(blocks, parts)
    parts = parts or {}
    parts.frontend = parts.frontend or not parts.htk and nerv.Frontend({ dim = 2 }) or nil
    parts.network = nerv.network({}, parts.width or 2, blocks)
    parts.width = nil
    return nerv.Model(parts)
end

-- Those that nnet1 can hold too.
function models.plain()
    local frontend = nerv.Frontend({ dim = 1, context = 1, deltas = { order = 1 }, cmvn = "utterance" })
    return {
        model_of({ nn.affine(2), nn.sigmoid(), nn.dropout(0.5) }, { frontend = frontend, width = 6 }),
        model_of({ nn.relu(), nn.tanh() }, { tokens = { "a", "b" }, counts = inputs.matrix(1, 2) + 1 }),
        model_of({ nn.lstm(1, { bidirectional = true, projection = 1, peepholes = true, clip = 5 }) }),
        model_of({ nn.softmax() }, { htk = { config = { TARGETKIND = "USER" }, frm_ext = 1 }, width = 6 }),
    }
end

function models.with_decoder()
    local arpa = "\\data\\\nngram 1=3\nngram 2=1\n\\1-grams:\n-1 <s> -1\n-1 </s>\n-1 a\n\\2-grams:\n-1 <s> a\n\\end\\\n"
    local tokens = nerv.Tokens({ unit = "phones", lexicon = inputs.file("seed.lexicon", "a x y\nb y\n") })
    return model_of({ nn.affine(3) }, {
        width = 3,
        frontend = nerv.Frontend({ features = { type = "mfcc", num_mel_bins = 4, num_ceps = 3 } }),
        decoder = nerv.Decoder({ tokens = tokens, lm = inputs.file("seed.arpa", arpa) }),
    })
end

-- Its words have been cut already, so it needs no SentencePiece model.
local function with_subwords()
    local start = "\226\150\129"
    local pieces = nerv.Subwords("", "none", ("ab %sa b\n"):format(start))
    local tokens = nerv.Tokens({ unit = "subwords", sentencepiece = pieces, symbols = { "-", start .. "a", "b" } })
    local decoder = nerv.Decoder({ tokens = tokens, lexicon = inputs.file("seed.lexicon", "ab\n") })
    return model_of({ nn.affine(3) }, { decoder = decoder })
end

-- Between them these have every built-in layer that a block makes.
function models.all()
    local all = models.plain()
    for _, blocks in ipairs({
        { nn.tdnn(2, { -1, 1 }), nn.batch_norm(), nn.subsample(2) },
        { nn.tdnnf(2, 1) },
        { nn.residual({ nn.layer_norm() }), nn.stack(2), nn.stats_pool() },
        { nn.gru(1), nn.silu(), nn.gelu() },
        {
            nn.recompute(function(x)
                return (1 / x:shift(1):exp() - x:colmean()):matmul(nn.parameter(2, 2):trans())
            end),
        },
        {
            function(x)
                local sums = (x:log_softmax() * nn.constant({ 1, 2 })):rowsum()
                return nn.concat(sums, x:cols(1):greater(0):one_hot(2)):rearrange_frm(3)
            end,
        },
        { nn.depthwise(3, { causal = true }), nn.glu() },
        { nn.conv2d(1, 2, { kernel = { 3, 1 }, stride = 2 }) },
        { nn.positions({ scale = 2 }), nn.self_attention(1, { positions = "rotary", dropout = 0.1 }) },
        { nn.self_attention(2, { positions = "relative", reach = 1, chunk = 2, left_chunks = 1 }) },
        {
            nn.recurrent(2, function(x, h)
                return nn.product()(x, h)
            end),
        },
    }) do
        all[#all + 1] = model_of(blocks)
    end
    all[#all + 1] = model_of({ nn.embedding(7, 2) }, { width = 1, frontend = nerv.Frontend({ dim = 1 }) })
    all[#all + 1] = models.with_decoder()
    all[#all + 1] = model_of({ nn.tanh() }, { tokens = { "a", "b" }, detector = nerv.Detector({ words = { "b" } }) })
    all[#all + 1] = with_subwords()
    local network = nerv.with_loss(nerv.network({}, 2, { nn.affine(2) }), { smoothing = 0.1 })
    all[#all + 1] = nerv.Model({ network = network })
    return all
end

-- A wide network, or a wide beam, is within its rights to take time and memory.
local function is_small(model)
    for _, layer in ipairs(require("nerv.model.chain").layers(model:inference().network)) do
        if math.max(layer.dim_in[1] or 0, layer.dim_out[1] or 0) > 64 then
            return false
        end
    end
    return not model.decoder or model.decoder.beam <= 1000
end

local function run(model)
    if not is_small(model) then
        return
    end
    local frames = inputs.matrix(5, model.frontend and model.frontend.raw_dim or model:frame_dim())
    local keys = { "a" }
    local prepared = model:prepare(function()
        return table.remove(keys), frames, nerv.htk.parse_kind("USER")
    end)
    local results = model.decoder and model:transcribe(prepared)
        or model.tokens and model:classify(prepared)
        or model:inference():each(prepared)
    assert(results() == "a")
    if model.detector then
        model.detector:search(model.tokens, model:period())
    end
end

-- Opens a model and runs it on an utterance; true if both succeed.
function models.open_and_run(name, input)
    local ok, model = inputs.try(name, nerv.Model.load, inputs.file(name, input))
    return ok and (inputs.try("", run, model))
end

return models
