local fs = require("nerv.fs")
local support = require("tests.support")

-- A chunk whose contents are up to the spec: `writer` fills it, and the `reader` given as gconf reads it.
local Probe = nerv.class("spec.Probe")
function Probe:__init(id, reader)
    self.id, self.reader = id, reader
end
function Probe:get_info()
    return self.info
end
function Probe:set_info(info)
    self.info = info
end
function Probe:write(handle)
    self.writer(handle)
end
function Probe:read(handle)
    self.value = self.reader(handle)
end

local function probe(id, writer, info)
    local chunk = Probe(id)
    chunk.writer, chunk.info = writer or function() end, info
    return chunk
end

local function saved(...)
    local path = support.temp_dir() .. "/saved.nerv"
    local file = nerv.ChunkFile(path, "w")
    for _, chunk in ipairs({ ... }) do
        file:write_chunk(chunk)
    end
    file:close()
    return path
end

local function saving(matrix)
    return probe("m", function(handle)
        matrix:save(handle)
    end)
end

local function read(path, id, reader)
    local file = nerv.ChunkFile(path, "r")
    finally(function()
        file:close()
    end)
    return file:read_chunk(id, reader)
end

local function chunk_text(metadata, data)
    return ("[%013d]\n%s\n%s"):format(17 + #metadata + #data, metadata, data)
end

local METADATA = '{id="m",type="spec.Probe"}'

describe("chunk files", function()
    support.each_device_and_type(support.types, function(device, type)
        local class = support.class(device, type)

        it("keep every bit of a matrix", function()
            local random = support.random(3)
            local special = { 0, -1 / math.huge, 1e-9, 1e-4, 1e8, 99999992, 2 ^ -149, 2 ^ -1074, math.huge, 0 / 0 }
            local span = { 2, 30, type == "double" and 1000 or 140 }
            local m = support
                .matrix(device, type, 301, 101, function(i, j)
                    return i == 0 and special[j] or random(-1, 1) * 2 ^ random(-span[i % 3 + 1], span[i % 3 + 1])
                end)
                :cols(1, 101)
            local copy = read(saved(saving(m)), "m", class.load).value
            assert.equal(nerv.typename(m), nerv.typename(copy))
            support.assert_close(m, copy)
            assert.equal(1 / m[0][1], 1 / copy[0][1]) -- the sign of zero
        end)

        it("keep the shape of an empty matrix", function()
            for _, shape in ipairs({ { 0, 3 }, { 3, 0 } }) do
                local copy = read(saved(saving(class(unpack(shape)))), "m", class.load).value
                assert.same(shape, { copy:nrow(), copy:ncol() })
            end
        end)
    end)

    it("are written in NERV's layout", function()
        local m = nerv.MMatrixFloat.from_table({ { 0.5, -120, 0.1 }, { 0, 2 ^ -30, 0.03125 } })
        local text = chunk_text(METADATA, "2 3\n0.5 -120 0.100000001 \n0 9.31322575e-10 0.03125 \n")
        assert.equal(text, fs.read(saved(saving(m))))
    end)

    it("are read as NERV writes them", function()
        local metadata = [[{id="m",info={1,-2.5e3;["a b"]='say "x"',on=true,deep={{}}},type="spec.Probe"}]]
        local text = chunk_text('{id="first",type="x"}', "?")
            .. chunk_text(metadata, "2 1\n-0.09969599 \n3.00000000 \n")
        local chunk = read(support.temp_file("old.nerv", text), "m", nerv.MMatrixDouble.load)
        assert.same({ 1, -2500, ["a b"] = 'say "x"', on = true, deep = { {} } }, chunk.info)
        assert.same({ { -0.09969599 }, { 3 } }, chunk.value:to_table())
    end)

    it("round decimals to the nearest float, even beside a tie", function()
        local text = chunk_text(METADATA, "1 3\n16777217 16777217.0000001 16777217.000000000001\n")
        local m = read(support.temp_file("ties.nerv", text), "m", nerv.MMatrixFloat.load).value
        assert.same({ { 2 ^ 24, 2 ^ 24 + 2, 2 ^ 24 + 2 } }, m:to_table())
    end)

    it("keep info of any length, in a form that Lua also reads", function()
        local info = { ("long"):rep(1000), 0.1 + 0.2, -math.huge, [0] = false, [7] = '\n\0001"\\', ["end"] = { x = 1 } }
        local path = saved(probe("m", nil, info))
        assert.same(info, nerv.ChunkFile(path, "r").metadata.m.info)
        assert.same(info, loadstring("return " .. fs.read(path):match("\n(.-)\n"))().info)
    end)

    it("let a class mix its own text with matrices", function()
        local m = nerv.MMatrixInt.from_table({ { 1, 2 } })
        local path = saved(
            probe("mixed", function(handle)
                handle:write("title\n", 1 / 3, "\n")
                m:save(handle)
                m:save(handle)
                handle:write("abcdef")
            end),
            saving(m)
        )
        read(path, "mixed", function(handle)
            assert.is_nil(handle:read("*n"))
            assert.equal("title", handle:read())
            assert.equal(1 / 3, handle:read("*n"))
            support.assert_close(m, nerv.MMatrixInt.load(handle))
            support.assert_close(m, nerv.MMatrixInt.load(handle))
            assert.same({ "ab", "cdef" }, { handle:read(2), handle:read("*a") })
            assert.is_nil(handle:read("*l"))
        end)
    end)

    it("replace a file only when closed", function()
        local path = support.temp_file("model.nerv", "old")
        nerv.ChunkFile(path, "w"):write_chunk(probe("m"))
        assert.equal("old", fs.read(path))
        collectgarbage()
        assert.equal("old", fs.read(path))
        assert.same({ "model.nerv" }, fs.list(path:match("(.*)/")))
    end)

    it("leave out a chunk that is refused or fails", function()
        local path = support.temp_dir() .. "/model.nerv"
        local file = nerv.ChunkFile(path, "w")
        file:write_chunk(probe("m"))
        for needed, chunk in pairs({
            ['already has a chunk "m"'] = probe("m"),
            ["found a function"] = probe("f", nil, { print }),
            ["an object with write"] = {},
            ["argument 2 is a table"] = probe("t", function(handle)
                handle:write("half", {})
            end),
        }) do
            support.assert_error(function()
                file:write_chunk(chunk)
            end, needed)
        end
        file:close()
        assert.equal(chunk_text(METADATA, ""), fs.read(path))
        support.assert_error(function()
            file:write_chunk(probe("late"))
        end, "not open for writing")
    end)

    it("suggest the nearest id", function()
        support.assert_error(function()
            read(saved(probe("weight"), probe("bias")), "bais")
        end, 'no chunk "bais"; did you mean "bias"?')
    end)

    it("may end in blank lines", function()
        local path = support.temp_file("a.nerv", chunk_text('{id="first",type="x"}', "") .. "\n \n")
        assert.same({ "first" }, nerv.ChunkFile(path, "r").ids)
    end)

    it("are refused by name and offset when damaged, and never run as code", function()
        local good = chunk_text('{id="first",type="x"}', "") -- 38 bytes
        for _, case in ipairs({
            { "junk", 38, "no chunk starts here" },
            { (good:gsub("\n", "\r\n")), 38, "changed to CRLF" },
            { "[0000000000000]\n" .. METADATA .. "\n", 38, "length is 0" },
            { "[0000000000020]\n" .. METADATA .. "\n", 38, "metadata alone needs 43" },
            { chunk_text(METADATA, "1 1\n1 \n"):sub(1, -3), 38, "needs 50 bytes and the file has only 48" },
            { good, 38, 'second chunk with the id "first"' },
            { chunk_text('{id="m",type="spec.Pro', ""), 54, "the rest of a string" },
            { chunk_text('{id="m",type=error("ran")}', ""), 54, "where a string, number, boolean or table is needed" },
            { chunk_text(METADATA .. ' or error("ran")', ""), 54, "where nothing more is needed" },
            { chunk_text(("{"):rep(100000), ""), 54, "nested at most" },
            { chunk_text("{id=1}", ""), 54, "the strings id and type" },
            { chunk_text('{id="m",type="error()"}', ""), 78, "a loaded class" },
            { chunk_text('{id="m",type="nerv.ChunkFile"}', ""), 85, "a loaded class with read" },
            { chunk_text('{id="m",type="nerv.Param"}', ""), 81, "does not implement read" },
            { chunk_text(METADATA, "-1 2\n"), 81, "numbers of rows and columns" },
            { chunk_text(METADATA, "99999 99999\n1 \n"), 81, "99999x99999 matrix cannot fit" },
            { chunk_text(METADATA, "1 2\n1 2x \n"), 87, 'element [0][1] of a 1x2 matrix is "2x"' },
            {
                chunk_text(METADATA, "2 1\n1.5 \n") .. good:gsub("first", "third"),
                90,
                "[1][0] of a 2x1 matrix is missing",
            },
        }) do
            local path = support.temp_file("damaged.nerv", good .. case[1])
            support.assert_error(function()
                read(path, "m", nerv.MMatrixFloat.load)
            end, ("%s, byte %d: "):format(path, case[2]), case[3])
        end
    end)
end)
