local fs = require("nerv.fs")
local protobuf = require("nerv.protobuf")
local support = require("tests.support")

local function hex(bytes)
    return (bytes:gsub(".", function(byte)
        return ("%02x"):format(byte:byte())
    end))
end

describe("protobuf", function()
    it("encodes integers as varints", function()
        for value, bytes in pairs({
            [0] = "00",
            [127] = "7f",
            [150] = "9601",
            [2 ^ 53] = "8080808080808010",
            [-2] = "feffffffffffffffff01",
        }) do
            assert.equal("08" .. bytes, hex(protobuf.message():integer(1, value):encode()))
        end
        assert.equal("a00101", hex(protobuf.message():integer(20, 1):encode()))
    end)

    it("encodes floats, strings and nested messages", function()
        local inner = protobuf.message():integer(1, 150)
        local message = protobuf.message():float(1, 1.5):double(2, -2):string(2, "a\0"):message(3, inner)
        assert.equal("0d0000c03f" .. "1100000000000000c0" .. "12026100" .. "1a03089601", hex(message:encode()))
        assert.equal(#message:encode(), message.size)
    end)

    it("writes a matrix's rows end to end", function()
        local view = nerv.MMatrixFloat.from_table({ { 1, 9 }, { 2, 9 } }):cols(0, 1)
        local path = support.temp_dir() .. "/m.pb"
        fs.write_with(path, function(output)
            protobuf.message():message(1, protobuf.message():floats(9, view)):write(output)
        end)
        assert.equal("0a0a4a080000803f00000040", hex(fs.read(path)))
    end)
end)
