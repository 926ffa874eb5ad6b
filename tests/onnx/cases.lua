-- Models that between them have every built-in layer and element-wise op. Each case gives the blocks, and any parts
-- of the model; `dim` is the features' width, `newer_ops` says that opset 23 gives another graph, and `offline` that
-- only our own stream can run it.
local nn = nerv.nn

local cases = {}

local function tdnn(offsets)
    return { nn.tdnn(16, offsets), nn.relu(), nn.batch_norm(), nn.dropout(0.1) }
end

local function conformer(attention, options)
    options = options or {}
    options.heads, options.kernel, options.attention = 2, 5, attention
    return { nn.conv_subsampling(16, { channels = 4 }), nn.conformer(options), nn.conformer(options), nn.affine(5) }
end

local function param(id, nrow, ncol)
    local made = nerv.LinearTransParam(id, {})
    made.trans = nerv.CuMatrixFloat(nrow, ncol)
    return made
end

local WORDS, BOTH = { "a", "b", "c", "d", "e" }, { bidirectional = true }

cases.dnn = {
    { nn.affine(12), nn.sigmoid(), nn.affine(9), nn.tanh(), nn.affine(5), nn.softmax() },
    frontend = { deltas = {}, context = 2 },
}
cases["CMVN by utterance"] = {
    { nn.affine(5) },
    frontend = { cmvn = "utterance", norm_vars = true, deltas = { order = 1, window = 1 } },
    tokens = WORDS,
}
cases["CMVN by speaker"] = { { nn.affine(5) }, frontend = { cmvn = "speaker", context = 1 } }
cases["NERV's layers"] = {
    function(x)
        x = nn.layer("nerv.BiasLayer", { bias = param("shift", 1, 18) })(x)
        x = nn.layer("nerv.model.Splice", { offsets = { 2, -3, 0, 0 }, dim_out = { 72 } })(x)
        x = nn.layer("nerv.WindowLayer", { window = param("scale", 1, 72) })(x)
        local weights = { ltp_hh = param("hh", 72, 4), bp = param("bias", 1, 4) }
        return nn.layer("nerv.AffineRecurrentLayer", weights)(nn.affine(4)(x), x)
    end,
    htk = { config = {}, frm_ext = 1 },
}

cases.tdnn = { { tdnn({ -2, -1, 0, 1, 2 }), nn.subsample(3), nn.residual(tdnn({ -2, 0, 2 })), nn.affine(5) } }
cases["TDNN-F"] = { { nn.stack(2), tdnn({ 0 }), nn.tdnnf(16, 4), nn.tdnnf(16, 4, { dilation = 3 }) } }
cases["one-sided offsets"] = { { nn.tdnn(4, { 1, 3 }, { bias = false }), nn.tdnn(4, { -2 }), nn.tdnn(3, { -1, 1 }) } }
cases["branches that wait unequally"] = {
    function(x)
        local early, late = nn.subsample(2)(nn.tdnn(4, { 0, 5 })(x)), nn.tdnn(4, { 0, 1 })(nn.stack(2)(x))
        return nn.concat(nn.product()(early, late), nn.sum({ 1, -1, 2 })(late:shift(2), early, late:shift(-1)))
    end,
}
cases["2-D convolutions"] = {
    {
        nn.conv2d(1, 4, { kernel = { 5, 3 }, stride = { 3, 1 } }),
        nn.gelu(),
        nn.conv2d(4, 1, { kernel = { 1, 3 }, stride = { 2, 2 } }),
        nn.batch_norm(),
        nn.conv2d(3, 2),
        nn.silu(),
        nn.depthwise(4, { causal = true }),
    },
}
cases["x-vectors"] = { { tdnn(), nn.stats_pool(), nn.affine(8), nn.batch_norm(), nn.affine(5) }, tokens = WORDS }
cases["sequence layers after pooling"] = { { nn.stats_pool(), nn.stack(2), nn.tdnn(3, { 0 }), nn.lstm(2, BOTH) } }
cases["an id that is not plain"] = { { nn.affine(2) }, id = "caf\233 %s/\n" }
cases.embedding = { { nn.embedding(7, 4), nn.lstm(3) }, dim = 1, integers = 7 }

cases.lstm = { { nn.lstm(7), nn.lstm(5, { peepholes = true }), nn.affine(5) }, tokens = WORDS }
cases.blstm = { { nn.lstm(7, BOTH), nn.lstm(4, { bidirectional = true, projection = 3, peepholes = true }) } }
cases.lstmp = { { nn.tdnn(6, { 0, 2 }), nn.lstm(8, { projection = 4 }), nn.lstm(200, { projection = 4 }) } }
cases["clipped LSTM"] = { { nn.stack(2), nn.lstm(6, { clip = 0.3, peepholes = true }) } }
cases["clipped BLSTMP"] = { { nn.lstm(6, { bidirectional = true, clip = 0.3, peepholes = true, projection = 3 }) } }
cases.gru = { { nn.gru(7), nn.subsample(2), nn.gru(5) } }
cases.bgru = { { nn.gru(7, BOTH), nn.gru(3, BOTH) } }
for name, reverse in pairs({ ["a cell"] = false, ["a reversed cell"] = true }) do
    local cell = nn.recurrent({ 4, 3 }, function(x, gate, h, c)
        local mixed = nn.layer_norm()(nn.affine(4)(x) + h:matmul(nn.parameter(4, 4))) * gate:sigmoid()
        return mixed, c / 2, mixed:tanh(), (nn.affine(3)(mixed) + c):tanh()
    end, { reverse = reverse })
    cases[name] = {
        function(x)
            return nn.concat(cell(x, x:cols(0, 1):shift(1)))
        end,
    }
end

cases.transformer = { { nn.affine(8), nn.positions({ scale = 2 }), nn.transformer({ heads = 2 }) }, newer_ops = true }
cases["odd positions"] = { { nn.tdnn(5), nn.positions() } }
for _, positions in ipairs({ "rotary", "relative" }) do
    local reach = positions == "relative" and 3 or nil
    local chunked = { positions = positions, reach = reach, chunk = 3, left_chunks = 1 }
    cases[positions .. " Conformer"] = { conformer({ positions = positions, reach = reach }), newer_ops = true }
    cases[positions .. " Conformer in chunks"] =
        { conformer(chunked, { causal = reach ~= nil, norm = "batch" }), newer_ops = true }
end
cases["causal attention"] = { { nn.self_attention(3, { chunk = 1 }) }, newer_ops = true }
cases["attention in windows"] = {
    { nn.self_attention(2, { chunk = 1, left_chunks = 5 }), nn.self_attention(1, { chunk = 20, left_chunks = 0 }) },
    newer_ops = true,
}
cases["attention with a long past"] = { { nn.self_attention(2, { chunk = 2, left_chunks = 300 }) }, newer_ops = true }

cases["element-wise ops"] = {
    function(x)
        local y, positive = nn.affine(6)(x), x:abs() + 0.5
        return nn.concat(
            (1 / x:abs():sqrt():clamp(0.1, 1) - y / 3):stop_gradient() * nn.parameter(1, 6, { deviation = 1 }),
            positive ^ y:tanh() + 2 ^ x + positive:log() - x:relu():log() / 100 + (-x):exp(),
            x:max(y):min(0.5) + x:mask(y:greater(0)) + x:greater(0):equal(y:less(0)) + (x * 60):softplus(),
            x:silu() * y:gelu() * x:cols(2, 3):sigmoid() + nn.constant({ 1, 2, 3, 4, 5, 6 })
        )
    end,
}
cases["ops on rows"] = {
    function(x)
        local table = nn.parameter(2, 3):trans():exp()
        local labels = x:cols(0, 1):greater(0) * 2
        local picked = nn.concat(x:pick(labels), table:gather_rows(labels), x:rowmax(), x:rowmean(), x:softmax())
        return nn.concat(picked, x:log_softmax(), x:rearrange_frm(2), nn.glu()(x), x:expand_frm(1))
    end,
    newer_ops = true,
}
cases["ops on utterances"] = {
    function(x)
        local y = nn.affine(6)(x)
        return nn.concat((y - y:colmean()) * nn.affine(1)(x:colsum()), y:colmax())
    end,
}

local Leaky = nerv.class("spec.LeakyLayer", "nerv.PointwiseLayer")

function Leaky.propagate(_, input, output)
    output[1]:max_elem(input[1], input[1] * 0.1)
end

function Leaky.export_onnx(_, op, inputs)
    return { op.LeakyRelu({ inputs[1], alpha = { float = 0.1 } }) }
end

-- Each frame plus the next one.
local Pairs = nerv.class("spec.PairsLayer", "nerv.PointwiseLayer")
Pairs.sequence, Pairs.left_context, Pairs.right_context = true, 0, 1

function Pairs.propagate(_, input, output, batch)
    local first = 0
    output[1]:identity(input[1])
    for _, length in ipairs(batch.lengths) do
        local rows = output[1]:rows(first, first + length - 1)
        rows:add(rows, input[1]:rows(first + 1, first + length))
        first = first + length
    end
end

function Pairs.export_onnx(_, op, inputs)
    local later = op.Slice({ op.Pad({ inputs[1], { 0, 0, 0, 0, 1, 0 } }), { 1 }, { 2 ^ 40 }, { 1 } })
    return { op.Add({ inputs[1], later }) }
end

cases["a layer of one's own"] = { { nn.tdnn(4), nn.layer("spec.LeakyLayer") } }
cases["a sequence layer of one's own"] = { { nn.affine(4), nn.layer("spec.PairsLayer") }, offline = true }

return cases
