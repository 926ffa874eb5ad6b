local audio_files = require("tests.fuzz.audio_files")
local fs = require("nerv.fs")
local helpers = require("tests.speech.helpers")
local support = require("tests.support")

describe("read_audio", function()
    local samples = helpers.noise(5000)

    local function wav_file(options, contents)
        return support.temp_file("a b.wav", helpers.wav(contents or samples, options))
    end

    local function read(source, options)
        return nerv.read_audio(source, options):to_table()[1]
    end

    for name, options in pairs({
        ["16 bits"] = {},
        ["24 bits"] = { bits = 24 },
        ["floats"] = { bits = 32 },
        ["an extensible header"] = { bits = 24, extensible = true },
        ["a chunk of odd size"] = { chunk = "note\3\0\0\0abc\0" },
        ["a data size of 0"] = { size = 0 },
        ["a data size of 2^32 - 1"] = { size = 0xffffffff },
        ["sox's streaming size"] = { size = 0x7ffff000 },
    }) do
        it("reads WAV with " .. name .. " from a file, a command and memory", function()
            local path = wav_file(options)
            assert.same(samples, read(path))
            assert.same(samples, read("cat " .. support.quote(path) .. " |"))
            assert.same(samples, read({ name = "memory", bytes = fs.read(path) }))
            assert.equal(8000, select(2, nerv.read_audio(path)))
        end)
    end

    local header = "NIST_1A\n   1024\nchannel_count -i 1\nsample_rate -i 16000\nsample_count -i 3\n"
        .. "sample_n_bytes -i 2\nsample_byte_format -s2 10\nsample_coding -s3 pcm\nend_head\n"
    local sphere = header .. (" "):rep(1024 - #header) .. "\0\1\128\0\127\255"

    it("reads NIST SPHERE", function()
        local path = support.temp_file("a.sph", sphere)
        assert.same({ 1, -32768, 32767 }, read(path))
    end)

    it("refuses a WAV or SPHERE file that is cut short, but takes a command's header as a guess", function()
        local bytes = helpers.wav(samples, { chunk = "note\3\0\0\0abc\0" }):sub(1, -4001)
        local path = support.temp_file("cut.wav", bytes)
        for _, source in ipairs({ path, { name = path, stop = 0.1 }, { name = path, bytes = bytes } }) do
            support.assert_error(function()
                read(source)
            end, path, "6000 of its 10000 bytes")
        end
        assert.same({ unpack(samples, 1, 3000) }, read("cat " .. support.quote(path) .. " |"))
        support.assert_error(function()
            read(support.temp_file("cut.sph", sphere:sub(1, -3)))
        end, "cut.sph", "2 of its 3 samples")
    end)

    for format in pairs(audio_files.formats) do
        it("reads a whole " .. format .. " file, and refuses one that is cut short", function()
            local path = support.temp_dir() .. "/audio"
            local bytes = audio_files.write(path, format, samples)
            assert.same(samples, read(path))
            for _, lost in ipairs({ 2, 4000 }) do
                fs.write(path, bytes:sub(1, -1 - lost))
                support.assert_error(function()
                    read(path)
                end, path, format == "FLAC" and "the audio is" or "cut short")
            end
        end)
    end

    it("reads an AU file that was streamed, and so gives no size", function()
        local bytes = audio_files.write(support.temp_dir() .. "/a.au", "AU", samples)
        assert.same(samples, read({ name = "a.au", bytes = bytes:sub(1, 8) .. "\255\255\255\255" .. bytes:sub(13) }))
    end)

    it("says where it has looked for a relative path", function()
        support.assert_error(function()
            read("lost/a.wav")
        end, "No such file", "starts at " .. support.shell("pwd -P").stdout:sub(1, -2))
    end)

    it("reads FLAC, whole and in part, and refuses half a file", function()
        local path = support.data("an4/audio/fash-an253.flac")
        local whole = read(support.data("formats/wav/an4.wav"))
        assert.same(whole, read(path))
        assert.same({ unpack(whole, 8001, 9600) }, read({ name = path, start = 0.5, stop = 0.6 }))
        local bytes = fs.read(path)
        support.assert_error(function()
            read(support.temp_file("half.flac", bytes:sub(1, #bytes / 2)))
        end, "half.flac: the audio is")
    end)

    it("reads a segment, which may pass the end by half a second", function()
        local path = wav_file()
        assert.same({ unpack(samples, 801, 4000) }, read({ name = path, start = 0.1, stop = 0.5 }))
        assert.same({ unpack(samples, 4001) }, read({ name = path, start = 0.5, stop = 1.1 }))
        support.assert_error(function()
            read({ name = path, start = 0.5, stop = 1.2 })
        end, path, "0.5 s to 1.2 s", "0.625 s")
    end)

    it("gives no samples for a file that has none", function()
        assert.equal(0, nerv.read_audio(wav_file({}, {}), { sample_frequency = 16000, allow_upsample = true }):ncol())
    end)

    it("takes a channel only when told which", function()
        local path = wav_file({ channels = 2 }, { 1, 2, 3, 4 })
        assert.same({ { 1, 3 }, { 2, 4 } }, { read(path, { channel = 0 }), read(path, { channel = 1 }) })
        support.assert_error(function()
            read(path)
        end, path, "2 channels")
        support.assert_error(function()
            read(path, { channel = 2 })
        end, path, "no channel 2")
    end)

    it("resamples only when allowed to", function()
        local function tone(rate)
            return support.rows(1, rate / 2, function(_, j)
                return 1000 * math.sin(2 * math.pi * 440 * j / rate)
            end)[1]
        end
        local path = wav_file({ bits = 32, rate = 16000 }, tone(16000))
        support.assert_error(function()
            read(path, { sample_frequency = 8000, allow_upsample = true })
        end, path, "16000 Hz", "8000 Hz", "allow_downsample")
        local got, want = read(path, { sample_frequency = 8000, allow_downsample = true }), tone(8000)
        assert.equal(#want, #got)
        for i = 200, #want - 200 do
            assert.near(want[i], got[i], 0.1)
        end
    end)

    it("names what it cannot read", function()
        for source, reason in pairs({
            [support.temp_dir() .. "/none.wav"] = "No such file",
            [support.temp_dir()] = "Is a directory",
            [support.temp_file("empty.wav", "")] = "empty",
            [support.temp_file("text.wav", ("not audio "):rep(9))] = "cannot read it as audio",
            [wav_file({ bits = 32 }, { 0 / 0 })] = "not a number",
            ["cat " .. support.quote(wav_file()) .. "; exit 3 |"] = "status 3",
        }) do
            support.assert_error(function()
                read(source)
            end, source, reason)
        end
    end)
end)
