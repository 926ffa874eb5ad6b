local fs = require("nerv.fs")
local helpers = require("tests.speech.helpers")
local support = require("tests.support")

local htk, kaldi = nerv.htk, nerv.kaldi

describe("HTK feature files", function()
    for extension, header in pairs({ fea = { "USER", 100000 }, mfc = { "MFCC_E", 125000 } }) do
        it("are read and written as Kaldi's ." .. extension, function()
            for _, entry in ipairs(helpers.answer("matrix/text.ark")) do
                local path, copy = helpers.path("htk/" .. entry.key .. "." .. extension), support.temp_dir() .. "/copy"
                local frames, kind, period = htk.read(path)
                helpers.assert_entries(
                    { entry },
                    { { key = entry.key, rows = frames:to_table() } },
                    helpers.relative(3e-7)
                )
                assert.same(header, { htk.kind_name(kind), period })
                htk.write(copy, frames, htk.parse_kind(header[1]), period)
                assert.is_true(fs.read(path) == fs.read(copy))
            end
        end)
    end

    for name, kind in pairs({
        ["fbank.htk"] = "FBANK",
        ["mfcc_0_d_a.htk"] = "MFCC_0_D_A",
        ["test10.mfc"] = "MFCC_0_D_A_C_K",
        ["s20.mfc"] = "MFCC_0_D_A_C_K",
    }) do
        it("reads HCopy's " .. name .. ", whole and in part", function()
            local path = helpers.path("htk/real/" .. name)
            local expected = helpers.answer("htk/real/" .. name:gsub("%..*", ".txt"))
            expected[2] = { key = "part", rows = { unpack(expected[1].rows, 6, 21) } }
            local script = support.temp_file("list", ("%s\npart.plp=%s[5,20]\n"):format(path, path))
            helpers.assert_entries(expected, helpers.collect(kaldi.each("htk:" .. script)), helpers.relative(3e-7))
            assert.equal(kind, htk.kind_name((select(2, htk.read(path)))))
        end)
    end

    it("notice a wrong checksum", function()
        local bytes = fs.read(helpers.path("htk/real/s20.mfc"))
        support.assert_error(function()
            htk.read(support.temp_file("bad.mfc", bytes:sub(1, 999) .. "!" .. bytes:sub(1001)))
        end, "bad.mfc", "checksum", "18008")
    end)

    local function little_endian(frames, kind)
        local bytes = helpers.bytes
        local header = bytes("int32_t", frames)
            .. bytes("int32_t", 100000)
            .. bytes("int16_t", 4)
            .. bytes("int16_t", kind)
        return header .. bytes("float", 1.5) .. bytes("float", -2)
    end

    it("may be little-endian", function()
        local frames, kind, period = htk.read(support.temp_file("a", little_endian(2, 7)))
        assert.same({ { { 1.5 }, { -2 } }, 7, 100000 }, { frames:to_table(), kind, period })
    end)

    it("are refused by name when the header does not fit", function()
        local path = support.temp_dir() .. "/good"
        htk.write(path, nerv.MMatrixFloat(3, 2))
        for reason, bytes in pairs({
            ["3 frames of 8 bytes, which need 24 bytes, but 23 follow"] = fs.read(path):sub(1, -2),
            ["WAVEFORM"] = little_endian(2, 0),
            ["either byte order"] = "this is only some text",
            ["cut short"] = "abc",
        }) do
            support.assert_error(function()
                htk.read(support.temp_file("bad.fea", bytes))
            end, "bad.fea", reason)
        end
    end)
end)

describe("TARGETKIND", function()
    local function convert(frames, kind, text)
        return htk.to_target_kind(frames, htk.parse_kind(kind), htk.read_config(support.temp_file("config", text)))
    end

    it("adds the deltas that HCopy does", function()
        local full = htk.read(helpers.path("htk/real/mfcc_0_d_a.htk"))
        local statics = support.matrix("cpu", "float", full:nrow(), 13, function(i, j)
            return full[i][j]
        end)
        support.assert_close(
            full,
            convert(statics, "MFCC_0", "# deltas\r\nHPARM: TARGETKIND = MFCC_0_D_A # two\r\n"),
            1e-5
        )
    end)

    it("obeys windows, removes means but not the energy's, and drops deltas", function()
        local frames = nerv.MMatrixFloat.from_table({ { 1, 10 }, { 3, 10 }, { 8, 10 } })
        local result = convert(frames, "FBANK_E", 'targetkind="ANON_E_D_Z"\nDELTAWINDOW = 1')
        assert.same({ { -3, 10, 1, 0 }, { -1, 10, 3.5, 0 }, { 4, 10, 2.5, 0 } }, result:to_table())
        assert.same({ { -3, 10 }, { -1, 10 }, { 4, 10 } }, convert(result, "USER_D", "TARGETKIND = USER"):to_table())
    end)

    it("refuses what it cannot derive", function()
        for message, text in pairs({
            ["columns of FBANK"] = "TARGETKIND = MFCC_D",
            ["FBANK_E"] = "TARGETKIND = FBANK_E",
            ["FBANK_Q"] = "TARGETKIND = FBANK_Q",
            ['found "TARGET KIND = FBANK_D"'] = "TARGET KIND = FBANK_D",
            ["config:2"] = "\nTARGETKIND FBANK",
        }) do
            support.assert_error(function()
                convert(nerv.MMatrixFloat(2, 2), "FBANK", text)
            end, message)
        end
    end)
end)

describe("MLFs", function()
    for _, name in ipairs({ "recout", "wintri" }) do
        it("give the labels of " .. name, function()
            local lines = {}
            for key, segments in htk.Mlf(helpers.path("htk/real/" .. name .. ".mlf")):each() do
                local words = { key }
                for i, segment in ipairs(segments) do
                    words[i + 1] = segment.label
                end
                lines[#lines + 1] = table.concat(words, " ") .. "\n"
            end
            assert.equal(fs.read(helpers.path("htk/real/" .. name .. ".txt")), table.concat(lines))
        end)
    end

    it("give a key the first entry that it matches, through wildcards too", function()
        local text = "#!MLF!#\n"
        for _, name in ipairs({ "*/one.7", "*/one.*", "*/one.8", "t?o", "*/*a*b", "*/[x]", "*" }) do
            text = text .. ('"%s.lab"\n%s\n.\n'):format(name, name:match("[^/]*$"))
        end
        local mlf, found = htk.Mlf(support.temp_file("a.mlf", text)), {}
        for i, key in ipairs({ "one.7", "one.8", "one.", "one", "two", "to", "aab", "abab", "aba", "[x]", "x" }) do
            found[i] = mlf:get(key)[1].label
        end
        assert.same({ "one.7", "one.*", "one.*", "*", "t?o", "*", "*a*b", "*a*b", "*", "[x]", "*" }, found)
    end)

    local MLF = '#!MLF!#\n"*/a.lab"\n0 199999 sil -12.5 word\n199999 200000 sp\n200000 500000 \\351\\233\\266\n'
        .. '///\n0 500000 sp\n.\n"/data/b.rec"\n0 100000 12\n.\n'

    for name, save in pairs(helpers.savings) do
        it("label frames when saved with " .. name, function()
            local mlf = htk.Mlf(support.temp_file("a.mlf", save(MLF)))
            local labels = htk.read_labels(support.temp_file("labels", save("sp\nsil\n零\n12\n")))
            assert.same({ { 1 }, { 1 }, { 2 }, { 2 }, { 2 } }, mlf:frame_labels("a", labels):to_table())
            assert.same({ { 3 }, { 3 } }, mlf:frame_labels("b", labels, 50000):to_table())
            assert.same({ { label = "12", start = 0, stop = 100000 } }, mlf:get("b"))
        end)
    end

    it("say what is wrong, and where", function()
        local labels = htk.read_labels(support.temp_file("labels", "x\n"))
        for message, text in pairs({
            ["a.mlf:1: found"] = '"*/a.lab"\nx\n.\n',
            ['a.mlf:4: "a" appears a second time'] = '#!MLF!#\n"*/a.lab"\n.\n"*/a.rec"\n.\n',
            ['a.mlf:4: found the name "*/b.lab"'] = '#!MLF!#\n"*/a.lab"\nx\n"*/b.lab"\n.\n',
            ['a.mlf:2: the pattern "*/dr1/*" names a folder'] = '#!MLF!#\n"*/dr1/*.lab"\n.\n',
            ["a.mlf:2: found"] = '#!MLF!#\n"*/a.lab" -> "labels"\n',
            ['ends inside the entry "a"'] = '#!MLF!#\n"*/a.lab"\nx\n',
            ['a.mlf has no entry "a"'] = '#!MLF!#\n"*/b.lab"\n.\n',
            ["needs a start and an end"] = '#!MLF!#\n"*/a.lab"\nx\n.\n',
            ["run on from frame 1"] = '#!MLF!#\n"*/a.lab"\n0 100000 x\n300000 400000 x\n.\n',
            ['a.mlf: entry "a": the label "y" is not'] = '#!MLF!#\n"*/a.lab"\n0 100000 y\n.\n',
        }) do
            support.assert_error(function()
                htk.Mlf(support.temp_file("a.mlf", text)):frame_labels("a", labels)
            end, message)
        end
    end)
end)
