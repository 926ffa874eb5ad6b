-- Our safetensors files in Python's reader.
local fs = require("nerv.fs")
local fuzz_inputs = require("tests.fuzz.inputs")
local fuzz_models = require("tests.fuzz.models")
local onnx_helpers = require("tests.onnx.helpers")
local safetensors = require("nerv.safetensors")
local sorted_keys = require("nerv.check").sorted_keys
local support = require("tests.support")
local train = require("tests.train.helpers")

-- UTF-8, Latin-1, GBK, an encoded surrogate, a character too long and one cut short, and what looks like an escape.
local TOKENS =
    { "é😀", "caf\233", "\214\208\206\196", "\237\178\128", "\195\169\169\192\128\226\130", "\\udc80\\\255" }

local function hex(bytes)
    return (bytes:gsub(".", function(byte)
        return ("%02x"):format(byte:byte())
    end))
end

local function with_tokens()
    local path = support.temp_dir() .. "/tokens.safetensors"
    local network = nerv.network({}, 2, { nerv.nn.affine(#TOKENS) }, { id = "caf\233" })
    nerv.Model({ network = network, tokens = TOKENS }):save(path)
    return path
end

describe("a model file", function()
    it("keeps tokens of any bytes", function()
        assert.same(TOKENS, nerv.Model.load(with_tokens()).tokens)
        assert.equal("\\ud83d\\udc80\128", require("nerv.stray_bytes").restore("\\ud83d\\udc80\\udc80"))
    end)

    it("keeps tensors' names of any bytes, also where a file has them bare", function()
        local path, tensors = support.temp_dir() .. "/names.safetensors", {}
        for i, name in ipairs({ '$"caf\\udce9"', '$"', "\\udce9", unpack(TOKENS) }) do
            tensors[name] = nerv.MMatrixFloat(1, i)
        end
        safetensors.save(path, tensors)
        local loaded = safetensors.load(path)
        assert.same(sorted_keys(tensors), sorted_keys(loaded))
        assert.same({ 1, 5 }, { loaded['$"caf\\udce9"']:ncol(), loaded["caf\233"]:ncol() })

        safetensors.save(path, { cafe = tensors["caf\233"] })
        fs.write(path, (fs.read(path):gsub("cafe", "caf\233")))
        assert.same({ "caf\233" }, sorted_keys((safetensors.load(path))))
    end)

    it("opens in Python's safetensors, as do checkpoints and state dicts", function()
        onnx_helpers.need_readers()
        fuzz_inputs.folder = support.temp_dir()
        local out = train.trained("cpu", train.config(), "epochs=1", "precision=bf16").out
        local paths = { with_tokens(), out .. "/final.safetensors", out .. "/checkpoint.safetensors" }
        for i, model in ipairs(fuzz_models.all()) do
            paths[#paths + 1] = fuzz_inputs.path(i .. ".safetensors")
            model:save(paths[#paths])
        end
        paths[#paths + 1] = fuzz_inputs.path("state.safetensors")
        nerv.pytorch.save(nerv.network({}, 4, { nerv.nn.conv2d(1, 2), nerv.nn.gru(2) }), paths[#paths])
        paths[#paths + 1] = fuzz_inputs.path("types.safetensors")
        safetensors.save(paths[#paths], { a = nerv.MMatrixBF16(1, 3), b = nerv.MMatrixInt(0, 2) }, {})

        local results = onnx_helpers.python("tests/models/open_tensors.py", paths)
        local quoted = { ['$"caf\\udce9.affine1.weight"'] = { 2, 6 }, ['$"caf\\udce9.affine1.bias"'] = { 1, 6 } }
        for i, path in ipairs(paths) do
            assert.same(i == 1 and quoted or select(3, safetensors.load(path)), results[i].shapes)
        end
        for i, token in ipairs(TOKENS) do
            assert.equal(hex(token), results[1].tokens[i])
        end
    end)
end)
