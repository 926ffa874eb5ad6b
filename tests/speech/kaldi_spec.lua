local fs = require("nerv.fs")
local helpers = require("tests.speech.helpers")
local support = require("tests.support")

local kaldi = nerv.kaldi
local PRINTED = helpers.relative(3e-7) -- Kaldi's answers have seven digits

-- A specifier for a reference file, by its extension.
local function specifier(name)
    return (name:find("%.scp$") and "scp:" or "ark:") .. helpers.path(name)
end

local function read_all(rspecifier, options)
    return helpers.collect(kaldi.each(rspecifier, options))
end

-- The bytes of an archive after reading it and writing it again.
local function rewritten(rspecifier, flags, options)
    local path = support.temp_dir() .. "/out"
    kaldi.write_with(flags .. ":" .. path, options, function(writer)
        for key, value in kaldi.each(rspecifier, { content = options.content, root = helpers.root() }) do
            writer:write(key, value)
        end
    end)
    return fs.read(path)
end

describe("Kaldi's reference files", function()
    local answers = {
        ["matrix/float.ark"] = "matrix/text.ark",
        ["matrix/float.scp"] = "matrix/text.ark",
        ["matrix/float.ark.gz"] = "matrix/text.ark",
        ["matrix/text.ark"] = "matrix/text.ark",
        ["matrix/text.scp"] = "matrix/text.ark",
        ["matrix/shapes.ark"] = "matrix/shapes.in",
        ["matrix/empty.in"] = "matrix/empty.txt",
    }
    for name in
        ([[matrix/double.ark matrix/double.scp matrix/cm.ark matrix/cm.scp matrix/cm2.ark matrix/cm2.scp
        matrix/cm3.ark matrix/cm3.scp matrix/cm.float.ark matrix/cm2.float.ark matrix/cm3.float.ark
        matrix/shapes-m1.ark matrix/shapes-m2.ark matrix/shapes-m4.ark matrix/shapes-m6.ark matrix/shapes-m7.ark
        matrix/empty.ark matrix/special.ark matrix/special.txt matrix/mixed.ark scp/rows.scp scp/rowscols.scp
        vector/float.ark vector/float.scp vector/float.txt cmvn/speaker.ark cmvn/speaker.scp]]):gmatch("%S+")
    do
        answers[name] = name:gsub("%..*", ".txt")
    end
    for name, answer in pairs(answers) do
        it("reads " .. name, function()
            local options = { root = helpers.root(), type = name:find("double") and "double" or nil }
            local expected = helpers.answer(answer)
            helpers.assert_entries(expected, read_all(specifier(name), options), PRINTED)
            if name ~= "matrix/mixed.ark" then -- whose keys repeat
                local archive = kaldi.Archive(specifier(name), options)
                for n = #expected, 1, -1 do
                    local key = expected[n].key
                    helpers.assert_entries(
                        { expected[n] },
                        { { key = key, rows = archive:get(key):to_table() } },
                        PRINTED
                    )
                    assert.equal(#expected[n].rows, (archive:shape(key)))
                end
            end
        end)
    end

    for name, answer in pairs({
        ["matrix/single.mat"] = "matrix/single.txt",
        ["matrix/single.txt"] = "matrix/single.txt",
        ["vector/single.vec"] = "vector/single.txt",
        ["vector/double.vec"] = "nnet1/counts.txt",
        ["cmvn/global.mat"] = "cmvn/global.txt",
    }) do
        it("reads " .. name .. ", which has no key", function()
            local rows = kaldi.read(helpers.path(name), { type = "double" }):to_table()
            helpers.assert_entries(helpers.answer(answer), { { key = "", rows = rows } }, PRINTED)
        end)
    end

    for name, answer in pairs({
        ["ali/text.ark"] = "ali/text.ark",
        ["ali/binary.ark"] = "ali/text.ark",
        ["ali/binary.scp"] = "ali/text.ark",
        ["ali/binary.ark.gz"] = "ali/text.ark",
        ["ali/joined.ark.gz"] = "ali/text.ark",
        ["ali/edge.ark"] = "ali/edge.txt",
        ["post/hard.ark"] = "post/hard.txt",
        ["post/soft.ark"] = "post/soft.txt",
        ["post/soft.txt"] = "post/soft.txt",
        ["post/edge.ark"] = "post/edge.txt",
    }) do
        it("prints " .. name .. " as Kaldi does", function()
            local options = { content = name:find("^ali") and "alignment" or "posterior" }
            assert.equal(fs.read(helpers.path(answer)), rewritten(specifier(name), "ark,t", options))
        end)
    end

    for answer, case in pairs({
        ["matrix/text.ark"] = { "matrix/float.ark", { text = true } },
        ["matrix/special.txt"] = { "matrix/special.ark", { text = true } },
        ["matrix/empty.txt"] = { "matrix/empty.ark", { text = true } },
        ["matrix/empty.ark"] = { "matrix/empty.in", {} },
        ["matrix/shapes.ark"] = { "matrix/shapes.in", {} },
        ["matrix/cm.ark"] = { "matrix/float.ark", { compress = 2 } },
        ["matrix/cm2.ark"] = { "matrix/float.ark", { compress = 3 } },
        ["matrix/cm3.ark"] = { "matrix/float.ark", { compress = 5 } },
        ["matrix/shapes-m1.ark"] = { "matrix/shapes.in", { compress = true } },
        ["matrix/shapes-m2.ark"] = { "matrix/shapes.in", { compress = 2 } },
        ["matrix/shapes-m4.ark"] = { "matrix/shapes.in", { compress = 4 } },
        ["matrix/shapes-m6.ark"] = { "matrix/shapes.in", { compress = 6 } },
        ["matrix/shapes-m7.ark"] = { "matrix/shapes.in", { compress = 7 } },
        ["vector/float.ark"] = { "vector/float.ark", { content = "vector" } },
        ["vector/float.txt"] = { "vector/float.ark", { content = "vector", text = true } },
        ["ali/binary.ark"] = { "ali/text.ark", { content = "alignment" } },
        ["ali/edge.ark"] = { "ali/edge.txt", { content = "alignment" } },
        ["post/hard.ark"] = { "post/hard.txt", { content = "posterior" } },
        ["post/edge.ark"] = { "post/edge.txt", { content = "posterior" } },
    }) do
        it("writes " .. answer .. " byte for byte", function()
            assert.is_true(fs.read(helpers.path(answer)) == rewritten(specifier(case[1]), "ark", case[2]))
        end)
    end

    for name, pieces in pairs({
        ["refused/overrun.scp"] = { "float.ark", '"over4" at offset 6229', "rows 0 to 15", "there are 12" },
        ["refused/cols.scp"] = { "float.ark", '"cols" at offset 6229', "columns 0 to 13" },
        ["refused/cut.ark"] = { "cut.ark", '"george_7_02" at offset 1495', "cut short" },
        ["refused/ragged.ark"] = { "ragged.ark", '"m" at offset 2', "2 values" },
        ["scp/sources.scp"] = { "sources.scp:5", "--allow-pipes" },
        ["ali/binary.ark"] = { "binary.ark", "an alignment or a posterior" },
    }) do
        it("refuses " .. name .. " as matrices", function()
            local rspecifier = specifier(name)
            support.assert_error(function()
                read_all(rspecifier, { root = helpers.root() })
            end, unpack(pieces))
        end)
    end

    it("reads the compressed empty matrix that Kaldi writes but cannot read", function()
        local entries = read_all(specifier("refused/empty-cm.ark"))
        helpers.assert_entries(helpers.answer("matrix/empty.txt"), entries, 3 / 65535)
    end)
end)

describe("archives", function()
    local dir
    local first = { { 1, 2, 3 }, { 4, 5, 6 } }
    local expected = { { key = "a", rows = first }, { key = "零", rows = {} }, { key = "c", rows = { { -0.5 } } } }

    local function write(wspecifier, options)
        kaldi.write_with(wspecifier, options, function(writer)
            writer:write("a", nerv.MMatrixFloat.from_table(first))
            writer:write("零", nerv.MMatrixFloat(0, 3))
            writer:write("c", nerv.MMatrixDouble.from_table({ { -0.5 } }))
        end)
    end

    before_each(function()
        dir = support.temp_dir() .. "/with space"
        fs.make_dirs(dir)
    end)

    it("go through files, scripts, gzip and commands", function()
        local quoted = support.quote(dir .. "/a")
        for wspecifier, rspecifier in pairs({
            ["ark:" .. dir .. "/a"] = "ark,s,cs:" .. dir .. "/a",
            ["ark,t,f:" .. dir .. "/a"] = "ark:cat " .. quoted .. " |",
            ["ark:" .. dir .. "/a.gz"] = "ark:gunzip -c " .. quoted .. ".gz |",
            ["ark:| gzip > " .. quoted] = "ark:" .. dir .. "/a",
            [("ark,scp:%s/a,%s/s"):format(dir, dir)] = "scp:" .. dir .. "/s",
            [("ark,t,scp:%s/a.gz,%s/s"):format(dir, dir)] = "scp:" .. dir .. "/s",
        }) do
            write(wspecifier)
            assert.same(expected, read_all(rspecifier))
            local archive = kaldi.Archive(rspecifier)
            assert.same({ { { -0.5 } }, first }, { archive:get("c"):to_table(), archive:get("a"):to_table() })
            assert.same({ 3, "零", 3 }, { archive:count(), archive:key(2), archive:find("c"), archive:find("d") })
        end
    end)

    it("keep doubles exactly, as text too", function()
        for _, text in ipairs({ false, true }) do
            kaldi.write(dir .. "/m", nerv.MMatrixDouble.from_table({ { math.pi, 1e-300 } }), { text = text })
            assert.same({ { math.pi, 1e-300 } }, kaldi.read(dir .. "/m", { type = "double" }):to_table())
        end
    end)

    it("give any block of a long compressed matrix, to within a step", function()
        local random = support.random(3)
        local m = support.matrix("cpu", "float", 203, 150, function()
            return random(0, 1)
        end)
        for method, step in pairs({ [2] = 0.004, [3] = 1e-5, [5] = 0.002 }) do
            kaldi.write(dir .. "/m", m, { compress = method })
            support.assert_close(m, kaldi.read(dir .. "/m"), step)
            local block = support.rows(130, 139, function(i, j)
                return m[i + 60][j + 2]
            end)
            support.assert_close(block, kaldi.read(dir .. "/m[60:189,2:140]"), step)
        end
    end)

    it("give a posterior as rows of label and weight", function()
        local path = support.temp_file("post", "u [ 3 0.25 7 0.75 ] [ ] [ 0 1 ]\n")
        local rows = { { 3, 0.25, 7, 0.75 }, { -1, 0, -1, 0 }, { 0, 1, -1, 0 } }
        assert.same({ { key = "u", rows = rows } }, read_all("ark:" .. path, { content = "posterior" }))
    end)

    for name, save in pairs(helpers.savings) do
        it("read text saved with " .. name, function()
            assert.same(
                expected,
                read_all("ark:" .. support.temp_file("m", save("a [\n1 2 3\n4 5 6 ]\n零 [ ]\nc [ -.5 ]\n")))
            )
            local labels =
                read_all("ark:" .. support.temp_file("l", save("a 1 2\nb\nc 3\nd\n")), { content = "alignment" })
            assert.same(
                { { { 1 }, { 2 } }, {}, { { 3 } }, {} },
                { labels[1].rows, labels[2].rows, labels[3].rows, labels[4].rows }
            )
            assert.same({ "a", "d" }, { labels[1].key, labels[4].key })
        end)
    end

    it("treat a command that fails as an error, not as the end", function()
        write("ark:" .. dir .. "/a")
        local command = "cat " .. support.quote(dir .. "/a") .. "; exit 2 |"
        local script = support.temp_file("s", "k echo [ 1 ]; exit 2 |\n")
        for _, action in ipairs({
            function()
                read_all("ark:" .. command)
            end,
            function()
                kaldi.Archive("ark:" .. command)
            end,
            function()
                read_all("scp:" .. script, { allow_pipes = true })
            end,
            function()
                write("ark:| cat > /dev/null; exit 2")
            end,
        }) do
            support.assert_error(action, "exited with status 2")
        end
    end)

    it("report a full disk and a reader that has gone", function()
        support.assert_error(function()
            write("ark:/dev/full")
        end, "/dev/full", "No space left")
        support.assert_error(function()
            kaldi.write("| true", nerv.MMatrixFloat(1000, 1000))
        end, "| true", "Broken pipe")
    end)

    it("leave the old file when a value or key is refused", function()
        write("ark:" .. dir .. "/a")
        for message, case in pairs({
            ["without spaces"] = { "a b", { { 1 } } },
            ['key "k": row 0 holds inf'] = { "k", { { math.huge } }, { compress = true } },
            ["label 0.5"] = { "k", { { 0.5 } }, { content = "alignment" } },
            ["one row or one column"] = { "k", first, { content = "vector" } },
            ["pairs"] = { "k", first, { content = "posterior" } },
        }) do
            support.assert_error(function()
                kaldi.write_with("ark:" .. dir .. "/a", case[3], function(writer)
                    writer:write(case[1], nerv.MMatrixFloat.from_table(case[2]))
                end)
            end, message)
        end
        assert.same(expected, read_all("ark:" .. dir .. "/a"))
        assert.same({ "a" }, fs.list(dir))
    end)

    it("check a claimed size before allocating", function()
        local huge = helpers.bytes("int32_t", 2 ^ 30)
        for _, case in ipairs({
            { "matrix", "FM \4" .. huge .. "\4" .. huge },
            { "matrix", "CM \0\0\0\0\0\0\0\0" .. huge .. huge },
            { "alignment", "\4" .. huge },
            { "posterior", "\4" .. huge .. "\4" .. huge },
        }) do
            local path = support.temp_file("a", "k \0B" .. case[2])
            for _, source in ipairs({ path, "cat " .. path .. " |" }) do
                support.assert_error(
                    function()
                        read_all("ark:" .. source, { content = case[1] })
                    end,
                    path,
                    'key "k" at offset 2',
                    source ~= path and case[1] ~= "posterior" and "over 4 GB" or "cut short"
                )
            end
        end
    end)

    it("name the file, however it is cut or whichever byte is changed", function()
        local path, value = dir .. "/a", nerv.MMatrixFloat.from_table({ { 1, 2 } })
        for _, options in ipairs({
            {},
            { text = true },
            { compress = 2 },
            { compress = 3 },
            { content = "alignment" },
            { content = "posterior" },
            { content = "htk" },
        }) do
            kaldi.write_with("ark:" .. path, options, function(writer)
                writer:write("k", value)
            end)
            local bytes = fs.read(path)
            local function try(contents)
                local file = assert(io.open(path, "wb"))
                file:write(contents)
                file:close()
                local ok, message = pcall(read_all, "ark:" .. path, { content = options.content })
                assert.is_true(ok or message:find(path, 1, true) ~= nil, message)
                return ok
            end
            for i = 3, #bytes - 2 do
                assert.is_false(try(bytes:sub(1, i)))
                for _, byte in ipairs({ "\0", "\127", "\255" }) do
                    try(bytes:sub(1, i - 1) .. byte .. bytes:sub(i + 1))
                end
            end
        end
    end)

    it("refuse gzip data that is cut short", function()
        write("ark:" .. dir .. "/a.gz")
        support.assert_error(function()
            read_all("ark:" .. support.temp_file("cut.gz", fs.read(dir .. "/a.gz"):sub(1, -5)))
        end, "cut.gz", "damaged gzip")
    end)

    it("refuse a repeated key in an index, and name a missing one", function()
        support.assert_error(function()
            kaldi.Archive("ark:" .. support.temp_file("twice", "a [ 1 ]\na [ 2 ]\n"))
        end, "twice", '"a" at offset 10', "second time")
        support.assert_error(function()
            kaldi.Archive("ark:" .. support.temp_file("once", "a [ 1 ]\n")):get("b")
        end, 'once has no entry "b"')
    end)

    it("refuse bad specifiers and ranges", function()
        for _, rspecifier in ipairs({ "feats.ark", "ark:", "ark,scp:a,b", "ark,x:a" }) do
            support.assert_error(function()
                kaldi.each(rspecifier)
            end, rspecifier, "ark:FILE")
        end
        for _, wspecifier in ipairs({ "out.ark", "scp:a", "scp,ark:a,b", "ark,scp:a", "ark,scp:-,b" }) do
            support.assert_error(function()
                kaldi.Writer(wspecifier)
            end, wspecifier)
        end
        for _, range in ipairs({ "[]", "[3:1]", "[1]", "[1:2,]", "[-1:2]", "[0:9999999999]" }) do
            support.assert_error(function()
                kaldi.Archive("scp:" .. support.temp_file("s", "\nk a.ark:2" .. range))
            end, "s:2", range)
        end
    end)

    it("are read by Kaldi", function()
        helpers.need_kaldi()
        for _, options in ipairs({ {}, { text = true }, { compress = 1 }, { compress = 2 }, { compress = 6 } }) do
            write(("ark,scp:%s/a,%s/s"):format(dir, dir), options)
            for _, rspecifier in ipairs({ "ark:a", "scp:s" }) do
                local theirs = helpers.parse(helpers.output(dir, "copy-feats " .. rspecifier .. " ark,t:-"))
                helpers.assert_entries(read_all("ark:" .. dir .. "/a"), theirs, 1e-6)
            end
        end
        for content, case in pairs({
            vector = { "copy-vector", "k  [ 3 1 ]\n" },
            alignment = { "copy-int-vector", "k 3 1 \n" },
            posterior = { "copy-post", "k [ 3 1 ] \n" },
        }) do
            for _, flags in ipairs({ "ark", "ark,t" }) do
                kaldi.write_with(flags .. ":" .. dir .. "/a", { content = content }, function(writer)
                    writer:write("k", nerv.MMatrixFloat.from_table({ { 3, 1 } }))
                end)
                assert.equal(case[2], helpers.output(dir, case[1] .. " ark:a ark,t:-"))
            end
        end
    end)
end)
