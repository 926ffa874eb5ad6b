-- What the cases read, at a scale of 1 or more. Each input is made when first used, and a file only if it is missing.
require("htk_io")
local fs = require("nerv.fs")
local wav = require("nerv.wav")
local nn, kaldi, htk = nerv.nn, nerv.kaldi, nerv.htk
local files = nerv.include("files.lua")
local made_up = nerv.include("made_up.lua")
local DIM, FRAMES, WIDTH, LETTERS = made_up.DIM, made_up.FRAMES, made_up.WIDTH, made_up.LETTERS
local normal, list, sentence, labels = made_up.normal, made_up.list, made_up.sentence, made_up.labels
local key, noise = made_up.key, made_up.noise

local FEATURES = { num_mel_bins = DIM, dither = 0 }

-- ---- Values: each is a function of the other inputs ----

local values = {}

-- stylua: ignore start
function values.entries(x) return 5000 * x.scale end -- of a list
function values.utterances(x) return 50 * x.scale end -- of 3 s each
function values.rows(x) return x.utterances * FRAMES end
function values.layers(x) return 20 * x.scale end
function values.out(x) return x.folder .. "/out" end
function values.frames(x) return normal(x.rows, DIM) end
function values.wide(x) return normal(x.entries, DIM, nerv.CuMatrixFloat) end
function values.batch(x) return normal(1000 * x.scale, WIDTH, nerv.CuMatrixFloat) end
function values.samples(x) return noise(30 * x.scale) end
function values.pcm(x) return wav.to_pcm(x.samples) end
function values.features() return nerv.Features(FEATURES) end
function values.keys(x) return list(x.entries, key) end
function values.sentences(x) return list(x.entries / 5, function(i) return sentence(i, 20) end) end
function values.sources(x) return list(10 * x.scale, function(i) return ("%s/%d.wav"):format(x.data, i) end) end
function values.lengths(x) return list(10 * x.scale, function() return 100 end) end
function values.tokens() return nerv.Tokens({ unit = "characters", transcripts = { LETTERS .. " a" } }) end
function values.decoder(x) return nerv.Decoder({ tokens = x.tokens, lm = x.arpa, beam = 16 }) end
function values.transcript(x) return sentence(1, 50 * x.scale) end
function values.weights(x) return 2 ^ 18 * x.scale end
-- stylua: ignore end

-- Logits that spell the transcript, with two frames of blank after each token.
function values.scores(x)
    local ids = x.tokens:encode(x.transcript)
    local scores = normal(3 * #ids, x.tokens:count())
    for i = 0, 3 * #ids - 1 do
        scores[i][i % 3 == 0 and ids[i / 3 + 1] or 0] = 8
    end
    return scores
end

function values.detections(x)
    return list(x.entries / 5, function(i)
        return { word = "go", start = i, stop = i + 0.5, confidence = i * 7919 % 1000 / 1000 }
    end)
end

function values.frontend(x)
    local frontend = nerv.Frontend({ features = FEATURES })
    frontend:fit(nerv.cmvn_stats(x.features:compute(noise(3))))
    return frontend
end

-- Many small layers.
function values.deep(x)
    return list(x.layers, function()
        return nn.residual({ nn.affine(16), nn.relu() })
    end)
end

-- Few large ones, with `weights` in all.
function values.large(x)
    local width = math.floor(math.sqrt(x.weights / 4))
    local blocks = list(4, function()
        return { nn.affine(width), nn.sigmoid() }
    end)
    return nerv.Model({ network = nerv.network({}, width, { blocks, nn.softmax() }) })
end

-- ---- What the cases' Lua sees, besides the globals ----

local scope = setmetatable({ nn = nn, kaldi = kaldi, htk = htk }, { __index = _G })

function scope.drain(iterator)
    for _ in iterator do
    end
end

function scope.read(path)
    local file = assert(io.open(path, "rb"))
    scope.drain(function()
        return file:read(2 ^ 16)
    end)
    file:close()
end

function scope.copy(m, times)
    for _ = 1, times or 1 do
        m:clone()
    end
end

scope.load_tensors = require("nerv.safetensors").load

-- A square product, repeated until it has done so many multiplications.
function scope.multiply(count)
    local a, c = nerv.CuMatrixFloat(256, 256), nerv.CuMatrixFloat(256, 256)
    for _ = 1, count / 256 ^ 3 do
        c:mul(a, a)
    end
end

function scope.make_tables(count)
    return list(count, function(i)
        return { name = "item" .. i }
    end)
end

function scope.reader(script, mlf, label_list)
    local mlfs = { y = { file = mlf, format_arg = label_list } }
    return nerv.TNetReader({}, { id = "x", scp_file = script, frm_ext = 1, mlfs = mlfs })
end

-- Returns a function that starts `nerv train` again on a run that has ended.
function scope.restarter(config, out)
    local function train()
        nerv.train(config, { "out=" .. out, "buffer_size=5000" })
    end
    train()
    return train
end

function scope.labels(nrow)
    return labels(nrow):to("cuda", "float") + 1
end

function scope.row(ncol, nrow)
    local param = nerv.LinearTransParam("p" .. (nrow or 1) .. nerv.now(), { lrate = 1e-9 })
    param.trans = nerv.CuMatrixFloat(nrow or 1, ncol)
    return param
end

-- Builds a network, and makes NERV's three calls on it, unplanned so that the layers' own methods run.
function scope.three_calls(frames, lengths, definition, targets)
    local input, errors, output, batch = { frames, targets }, { frames:create() }, {}, { lengths = lengths }
    local network = nerv.network({ lrate = 1e-9 }, { WIDTH, targets and 1 }, definition)
    nerv.set_planning(false)
    for port, shaped in ipairs(nerv.Step(network, "evaluate", frames:nrow()):outputs(lengths)) do
        output[port] = shaped:create()
    end
    network:init(frames:nrow())
    network:propagate(input, output, batch)
    network:back_propagate(output, errors, input, output, batch)
    network:update(output, input, output, batch)
    nerv.set_planning(true)
end

-- `compile` turns a case's Lua into a function. `with_paths` makes the files that it names, and puts in their paths.
return function(folder, scale)
    local x = setmetatable({ scale = scale, folder = folder }, {
        __index = function(x, name)
            local path = ("%s/%d-%s"):format(folder, scale, name)
            local text = files[name] and not fs.exists(path) and files[name](x, path)
            if text then
                fs.write(path, text)
            end
            x[name] = files[name] and path or assert(values[name], name)(x)
            return x[name]
        end,
    })
    local function compile(source)
        local prepared, names = {}, {}
        local function hold(value)
            prepared[#names + 1], names[#names + 1] = value, "_" .. #names
            return names[#names]
        end
        local code = source:gsub("%$(%b())", function(expression)
            return hold(compile("return " .. expression)())
        end)
        code = code:gsub("%$([%w_.]+)", function(name)
            return hold(x[name])
        end)
        code = ("local _%s = nil, ... return function() %s end"):format(table.concat({ "", unpack(names) }, ","), code)
        return setfenv(assert(loadstring(code, source)), scope)(unpack(prepared))
    end
    local function with_paths(source)
        return source:gsub("%${?([%w_.]+)}?", function(name)
            return (files[name] or name == "out") and x[name]
        end)
    end
    return { compile = compile, with_paths = with_paths }
end
