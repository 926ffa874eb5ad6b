-- Files that earlier releases have saved, with what they computed then. Never write these again: add new ones.
local support = require("tests.support")

local function load(name)
    return nerv.Model.load("tests/models/stored/" .. name .. ".safetensors")
end

local function frames()
    return support.matrix("cpu", "float", 12, 3, function(t, j)
        return math.sin((3 * t + j) ^ 2)
    end)
end

local function outputs(model, rows)
    local x, y = nerv.CuMatrixFloat(12, model.frontend:dim()), nerv.CuMatrixFloat(rows, 3)
    x:expand_frm(model.frontend:prepare(frames()):to("cuda"), model:context())
    model.network:propagate({ x }, { y }, { training = false })
    return y
end

describe("a stored model", function()
    it("of version 1 classifies as it did", function()
        local model = load("version-1")
        assert.same({ "yes", "no", "stop" }, model.tokens)
        support.assert_close({ { 3.871508, 0.853565, -1.082742 } }, outputs(model, 1):to_table(), 1e-4)
    end)

    it("of version 1, written as expressions, computes as it did", function()
        local sums = outputs(load("version-1-expressions"), 12):colsum()
        support.assert_close({ { -3.767185, -25.433102, -57.316391 } }, sums, 1e-4)
    end)

    it("of version 2 recognises as it did", function()
        local model = load("version-2")
        local scores = outputs(model, 6)
        support.assert_close({ { 6.939734, -22.948395, -6.895107 } }, scores:colsum():to_table(), 1e-4)
        local best = model.decoder:decode(scores)[1]
        assert.equal("b", best.text)
        assert.near(-1.09124, best.score, 1e-3)
    end)

    it("of version 3 detects as it did", function()
        local model = load("version-3-detector")
        local settings = { words = { "no", "yes" }, threshold = 0.25, smoothing = 0.04, refractory = 0.75 }
        assert.same(settings, model.detector:describe())
        local stream = model:stream()
        stream:accept(frames())
        assert.same({ { word = "yes", start = 0.02, stop = 0.06, confidence = 0.782 } }, stream:finish()[1].words)
    end)
end)
