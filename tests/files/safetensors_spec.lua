local fs = require("nerv.fs")
local safetensors = require("nerv.safetensors")
local support = require("tests.support")

local function file_of(header, data)
    return string.char(#header % 256, math.floor(#header / 256), 0, 0, 0, 0, 0, 0) .. header .. data
end

local function entry(name, dtype, shape, start, stop)
    return ('"%s":{"data_offsets":[%s,%s],"dtype":"%s","shape":[%s]}'):format(name, start, stop, dtype, shape)
end

local ONE, MINUS_TWO = "\0\0\128\63", "\0\0\0\192" -- as floats

describe("safetensors", function()
    support.each_device(function(device)
        it("reads back every type, with views packed", function()
            local path, tensors, random = support.temp_dir() .. "/t.safetensors", {}, support.random(1)
            for _, type in ipairs(support.types) do
                local m = support.matrix(device, type, 5, 7, function()
                    return random(-100, 100)
                end)
                tensors[type], tensors[type .. "/view"] = m, m:cols(1, 4)
                tensors[type .. " empty"] = support.class(device, type)(0, 3)
            end
            safetensors.save(path, tensors, { note = 'a "b"\n' })
            local loaded, metadata = safetensors.load(path)
            assert.same({ note = 'a "b"\n' }, metadata)
            for name, m in pairs(tensors) do
                local copy = loaded[name]
                assert.same({ "cpu", m.element_type, m:ncol() }, { copy:device(), copy.element_type, copy:ncol() })
                support.assert_close(m, copy)
            end
        end)
    end)

    it("writes the format's bytes, with wide types first and the data aligned", function()
        local path = support.temp_dir() .. "/t.safetensors"
        local tensors = { a = nerv.MMatrixFloat.from_table({ { 1, -2 } }), b = nerv.MMatrixInt.from_table({ { 258 } }) }
        safetensors.save(path, tensors, { k = "v" })
        local header = ('{"__metadata__":{"k":"v"},%s,%s}'):format(
            entry("a", "F32", "1,2", 8, 16),
            entry("b", "I64", "1,1", 0, 8)
        )
        assert.equal(file_of(header .. (" "):rep(-#header % 8), "\2\1\0\0\0\0\0\0" .. ONE .. MINUS_TWO), fs.read(path))
    end)

    it("reads vectors and scalars as rows", function()
        local header = ("{%s,%s}"):format(entry("s", "F32", "", 8, 12), entry("v", "F32", "2", 0, 8))
        local tensors, metadata = safetensors.load(support.temp_file("t", file_of(header, ONE .. MINUS_TWO .. ONE)))
        assert.same({ { { 1, -2 } }, { { 1 } }, {} }, { tensors.v:to_table(), tensors.s:to_table(), metadata })
    end)

    it("keeps shapes of any rank, whose first dimension gives the rows", function()
        local header = ("{%s,%s}"):format(entry("s", "F32", "", 0, 4), entry("t", "F32", "2,1,2", 4, 20))
        local bytes = file_of(header .. (" "):rep(-#header % 8), ONE .. ONE .. MINUS_TWO .. ONE .. ONE)
        local path = support.temp_file("t", bytes)
        local tensors, _, shapes = safetensors.load(path)
        assert.same({ { { 1, -2 }, { 1, 1 } }, { s = {}, t = { 2, 1, 2 } } }, { tensors.t:to_table(), shapes })
        safetensors.save(path, tensors, nil, shapes)
        assert.equal(bytes, fs.read(path))
        support.assert_error(function()
            safetensors.save(path, tensors, nil, { t = { 3 } })
        end, '"t" has 4 elements')
    end)

    it("reads F16 as floats", function()
        local halves = "\0\60" .. "\0\192" .. "\255\123" .. "\1\0" .. "\0\4" .. "\0\252" .. "\0\126"
        local path = support.temp_file("t", file_of("{" .. entry("h", "F16", "7", 0, 14) .. "}", halves))
        support.assert_close({ { 1, -2, 65504, 2 ^ -24, 2 ^ -14, -1 / 0, 0 / 0 } }, safetensors.load(path).h)
    end)

    it("refuses a damaged file by name", function()
        local function holding(...)
            return file_of("{" .. table.concat({ ... }, ",") .. "}", ONE .. ONE)
        end
        for _, case in ipairs({
            { "", "not a whole safetensors file" },
            { ("\255"):rep(20), "not a whole safetensors file" },
            { file_of("[1]", ""), "not a whole safetensors file" },
            { file_of("{]", ""), "is not JSON" },
            { holding('"a":3'), "needs a shape" },
            { holding('"__metadata__":{"k":1}'), "need to be strings" },
            { holding(entry("a", "F32", "-1,-2", 0, 8)), "lists of sizes" },
            { holding(entry("a", "F32", "0.5,4", 0, 8)), "lists of sizes" },
            { holding(entry("a", "F32", "0" .. (",1e15"):rep(30), 0, 0)), "an empty one" },
            { holding(entry("a", "I32", "2", 0, 8)), "is I32" },
            { holding(entry("a", "F32", "3", 0, 8)), "has 8 bytes; 1x3 of F32 needs 12" },
            { holding(entry("a", "F32", "1", 0, 4)), "8 bytes of data; its tensors need 4" },
            { holding(entry("a", "F32", "1e6,1e6", 0, 4e12)), "its tensors need 4000000000000" },
            { holding(entry("a", "F32", "2", 0, 8), entry("b", "F32", "1", 4, 8)), '"b" starts at 4' },
        }) do
            local path = support.temp_file("damaged", case[1])
            support.assert_error(function()
                safetensors.load(path)
            end, path, case[2])
        end
    end)

    it("refuses to save what the format cannot hold, and keeps the old file", function()
        local path, m = support.temp_file("t", "old"), nerv.MMatrixFloat(1, 1)
        for _, case in ipairs({
            { { a = 1 }, nil, "needs to be a matrix" },
            { { m }, nil, "is named 1" },
            { { __metadata__ = m }, nil, "is named __metadata__" },
            { { a = m }, { epoch = 3 }, "metadata epoch" },
        }) do
            support.assert_error(function()
                safetensors.save(path, case[1], case[2])
            end, case[3])
        end
        assert.equal("old", fs.read(path))
    end)
end)
