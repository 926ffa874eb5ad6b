local log = require("nerv.log")
local onnx_helpers = require("tests.onnx.helpers")
local safetensors = require("nerv.safetensors")
local support = require("tests.support")

local nn = nerv.nn

-- The Net of torch_modules.py.
local function definition(tokens)
    local x = nn.chain({ nn.embedding(7, 6), nn.conv2d(1, 2, { kernel = { 3, 5 } }) })(tokens)
    local lstm = { bidirectional = true, projection = 3 }
    x = nn.chain({
        { nn.tdnn(8, { -2, 0, 2 }, { bias = false }), nn.batch_norm(), nn.depthwise(5) },
        { nn.lstm(5, lstm), nn.lstm(5, lstm), nn.gru(4, { bidirectional = true }) },
        nn.transformer({ heads = 2, feed_forward = 12 }),
    })(nn.conv2d(2, 4, { stride = { 1, 2 } })(x):rearrange_frm(3))
    return nn.attention(1)(nn.affine(9)(x)) * nn.parameter(1, 3, { name = "gain" }) + x:cols(0, 3)
end

local NAMES = {
    embedding1 = "embedding",
    conv2d1 = "image.0",
    conv2d2 = "image.1",
    tdnn1 = "conv",
    batch_norm1 = "norm",
    depthwise1 = "depthwise",
    lstm1 = "lstm",
    lstm2 = "lstm.*_l1",
    gru1 = "gru",
    layer_norm1 = "block.norm1",
    affine1 = "block.self_attn.in_proj_*",
    affine2 = "block.self_attn.out_proj",
    layer_norm2 = "block.norm2",
    affine3 = "block.linear1",
    affine4 = "block.linear2",
    affine5 = { "q", "k", "v" },
}

local function values_of(network)
    local values = {}
    for id, param in pairs(network:get_params().params) do
        values[id] = param.trans:to_table()
    end
    return values
end

describe("nerv.pytorch", function()
    local path
    before_each(function()
        path = support.temp_dir() .. "/weights.safetensors"
    end)

    it("moves the weights of every module both ways", function()
        local python = os.getenv("NERV_TEST_PYTHON") or support.skip("needs NERV_TEST_PYTHON")
        local case, folder = { definition, dim = 1, integers = 7 }, support.temp_dir()
        local network, x = onnx_helpers.model(case).network, onnx_helpers.features(case, 9)
        local function outputs()
            local y = nerv.CuMatrixFloat(9, 3)
            network:propagate({ x:to("cuda") }, { y }, { training = false })
            return y
        end
        safetensors.save(folder .. "/x.safetensors", { x = x })
        nerv.pytorch.save(network, folder .. "/ours.safetensors", NAMES)
        local run = support.shell(("%s tests/models/torch_modules.py %s"):format(support.quote(python), folder))
        assert.equal(0, run.status, run.stderr)
        local expected = safetensors.load(folder .. "/y.safetensors")
        support.assert_close(expected.ours, outputs(), 1e-5)
        assert.same({}, nerv.pytorch.load(network, folder .. "/theirs.safetensors", NAMES))
        support.assert_close(expected.theirs, outputs(), 1e-5)
    end)

    it("reads back what it wrote, with shared blocks, cells and peepholes", function()
        local function blocks()
            local shared = nn.affine(6)
            local cell = nn.recurrent(6, function(x, h)
                return (nn.affine(6)(h) + x):tanh()
            end)
            return { shared, shared, cell, nn.lstm(3, { peepholes = true }), nn.gru(2, { bidirectional = true }) }
        end
        local source, target = onnx_helpers.model({ blocks() }).network, nerv.network({}, 6, blocks())
        nerv.pytorch.save(source, path)
        assert.same({ 9 }, select(3, safetensors.load(path))["lstm1.peepholes"])
        nerv.pytorch.load(target, path)
        assert.same(values_of(source), values_of(target))
    end)

    it("keeps the bias of a layer whose weight is tied to another's", function()
        local function tied(network)
            local first, second = unpack(require("nerv.model.chain").layers(network))
            second.ltp = first.ltp
            return network
        end
        local source = tied(onnx_helpers.model({ { nn.affine(6), nn.affine(6) } }).network)
        local target = tied(nerv.network({}, 6, { nn.affine(6), nn.affine(6) }))
        nerv.pytorch.save(source, path)
        local tensors = safetensors.load(path)
        assert.same(tensors["affine1.weight"]:to_table(), tensors["affine2.weight"]:to_table())
        assert.same({}, nerv.pytorch.load(target, path))
        assert.same(values_of(source), values_of(target))
    end)

    it("takes a pointwise convolution without a bias, leaves a layer out, and tells of unused tensors", function()
        local warning = stub(log, "warning")
        finally(function()
            warning:revert()
        end)
        local network = onnx_helpers.model({ { nn.affine(1), nn.affine(2) }, dim = 2 }).network
        local expected, w = values_of(network), nerv.MMatrixFloat.from_table({ { 3, 4 } })
        safetensors.save(path, { ["c.weight"] = w, other = w }, nil, { ["c.weight"] = { 1, 2, 1 } })
        assert.same({ "other" }, nerv.pytorch.load(network, path, { affine1 = "c", affine2 = false }))
        assert.stub(warning).was.called(1)
        expected["affine1.weight"], expected["affine1.bias"] = { { 3 }, { 4 } }, { { 0 } }
        assert.same(expected, values_of(network))
    end)

    it("says what does not fit, and then changes nothing", function()
        nerv.pytorch.save(nerv.network({}, 2, { nn.affine(3), nn.affine(4) }), path)
        local network = nerv.network({}, 2, { nn.affine(3), nn.affine(5) })
        local before = values_of(network)
        for message, names in pairs({
            ['"affine2.weight" has the shape [4, 3]; "affine2" needs [5, 3]'] = {},
            ['has no "afine2.weight" for "affine2"; did you mean "affine2.weight"?'] = { affine2 = "afine2" },
            ['unknown key "affine3"'] = { affine3 = "x" },
            ['would both be "affine1.weight"'] = { affine2 = "affine1" },
            ["its length is 2; it needs to be a divisor of 5"] = { affine2 = { "a", "b" } },
            ["its length is 0"] = { affine2 = {} },
            ["is true; it needs to be a string"] = { affine2 = true },
        }) do
            support.assert_error(function()
                nerv.pytorch.load(network, path, names)
            end, message)
        end
        assert.same(before, values_of(network))
    end)
end)
