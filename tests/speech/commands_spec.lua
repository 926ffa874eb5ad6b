local fs = require("nerv.fs")
local helpers = require("tests.speech.helpers")
local support = require("tests.support")

local function assert_prints(answer, command, tolerance)
    helpers.assert_entries(helpers.answer(answer), helpers.parse(helpers.output(helpers.root(), command)), tolerance)
end

local function assert_fails(folder, command, ...)
    local result = helpers.run(folder, command)
    assert.not_equal(0, result.status)
    for _, piece in ipairs({ ... }) do
        assert.matches(piece, result.stderr, 1, true)
    end
end

describe("nerv copy", function()
    local printed = helpers.relative(3e-7)

    it("works in a pipeline", function()
        local command = "nerv copy --compress=true --compression-method=2 ark:- ark:- < matrix/float.ark.gz"
        assert_prints("matrix/cm.txt", command .. " | nerv copy ark:- ark,t:-", printed)
    end)

    it("runs a script's command only with --allow-pipes", function()
        assert_prints("scp/sources.txt", "nerv copy --allow-pipes scp:scp/sources.scp ark,t:-", printed)
        assert_fails(helpers.root(), "nerv copy scp:scp/sources.scp ark,t:-", "sources.scp:5", "--allow-pipes")
    end)

    it("cuts a range that runs a little over, with a warning", function()
        local command = "nerv copy scp:scp/overrun.scp ark,t:-"
        assert_prints("scp/overrun.txt", command, printed)
        assert.matches('"over3" ends 3 row', helpers.run(helpers.root(), command).stderr, 1, true)
    end)

    it("copies a single matrix, alignments, and HTK files both ways", function()
        assert_prints("matrix/single.txt", "nerv copy --binary=false matrix/single.mat -", printed)
        local text = helpers.output(helpers.root(), "nerv copy --content=alignment ark:ali/joined.ark.gz ark,t:-")
        assert.equal(fs.read(helpers.path("ali/text.ark")), text)
        local dir = support.temp_dir() .. "/new"
        helpers.output(helpers.root(), "nerv copy ark:matrix/float.ark htk:" .. dir)
        assert.is_true(fs.read(helpers.path("htk/theo_3_01.fea")) == fs.read(dir .. "/theo_3_01.fea"))
        assert_prints("matrix/text.ark", "ls " .. dir .. "/* | nerv copy htk:- ark,t:-", printed)
    end)

    it("skips what it cannot read only when told to, and otherwise writes nothing", function()
        local dir = helpers.folder({ m = "[ 1 ]", list = "a none\nb m\n" })
        assert.equal("b  [\n  1 ]\n", helpers.output(dir, "nerv copy scp,p:list ark,t:-"))
        assert_fails(dir, "nerv copy scp:list ark:out", 'none: key "a"', "No such file")
        assert.same({ "list", "m" }, fs.list(dir))
    end)

    it("fails when there is nothing to copy", function()
        assert_fails(helpers.folder({ empty = "" }), "nerv copy ark:empty ark:-", "empty", "no entries")
    end)
end)

describe("nerv feats", function()
    it("takes Kaldi's options and config files", function()
        local config = support.temp_file("mfcc.conf", "--use_energy=false  # C0\r\n\r\n--snip-edges\r\n--dither=0\r\n")
        local command = "nerv feats mfcc --snip-edges=false --config=%s --sample-frequency 8000 scp:wav/8k.scp ark,t:-"
        assert_prints("feat/mfcc-8k-nosnip.txt", command:format(config), 2.8e-4)
        assert_prints(
            "feat/mfcc-edge.txt",
            "nerv feats mfcc --dither=0 --sample-frequency=8000 scp:wav/edge.scp ark,t:-",
            2.8e-4
        )
    end)

    it("dithers by default, repeatably", function()
        local function run(option)
            return helpers.output(helpers.root(), "nerv feats fbank " .. option .. " scp:wav/16k.scp ark:-")
        end
        assert.is_true(run("") == run("--dither=1"))
        assert.is_false(run("") == run("--dither=0"))
        assert.is_false(run("") == run("--seed=2"))
    end)

    it("reads a data directory's segments, and archives of WAV files, as Kaldi does", function()
        helpers.need_kaldi()
        local dir = helpers.folder({
            ["wav.scp"] = "r " .. helpers.path("wav/7_george_2.wav") .. "\n",
            segments = "a r 0.10007 0.33\nb r 0.4 0.9\n",
        })
        local options = " --dither=0 --sample-frequency=8000 "
        helpers.output(dir, "extract-segments scp:wav.scp segments ark,scp:cut.ark,cut.scp")
        local expected = helpers.parse(helpers.output(dir, "compute-fbank-feats" .. options .. "ark:cut.ark ark,t:-"))
        for _, source in ipairs({ ".", "ark:- < cut.ark", "scp:cut.scp" }) do
            local printed = helpers.output(dir, "nerv feats fbank" .. options .. source .. " ark,t:-")
            helpers.assert_entries(expected, helpers.parse(printed), 1.1e-4)
        end
    end)

    for kind, seconds in pairs({ short = 1, long = 270 }) do -- the long one is kept on disk
        it("runs a command once for all segments of a " .. kind .. " recording", function()
            local audio = helpers.wav({}, { size = 0x7fffffff })
                .. helpers.wav(helpers.noise(8001)):sub(45):rep(seconds)
            local dir = helpers.folder({
                ["a.wav"] = audio,
                ["wav.scp"] = "r echo r >>runs; cat a.wav |\ns echo s >>runs; cat a.wav |\n",
                segments = ("a r 0 0.1\nb r 0.5 0.6\nc r %d.7 -1\nd s 0.2 0.3\n"):format(seconds - 1),
            })
            local command = "nerv --threads 1 feats fbank --sample-frequency=8000 --allow-pipes . ark:-"
            local piped = helpers.output(dir, command)
            assert.equal("r\ns\n", fs.read(dir .. "/runs"))
            fs.write(dir .. "/wav.scp", "r cat a.wav; exit 3 |\ns a.wav\n")
            assert_fails(dir, command, '"a"', "exit 3 |: the command exited with status 3")
            fs.write(dir .. "/wav.scp", "r a.wav\ns a.wav\n")
            assert.is_true(piped == helpers.output(dir, command))
        end)
    end

    it("writes durations, and passes over short or, if told to, unreadable audio", function()
        local dir = helpers.folder({
            ["a.wav"] = helpers.wav(helpers.noise(4000)),
            ["b.wav"] = helpers.wav(helpers.noise(400)),
            list = "short b.wav\nlost none.wav\nlong a.wav\n",
        })
        local command =
            "nerv feats fbank --sample-frequency=8000 --min-duration=0.1 --write-utt2dur=ark,t:dur %s:list ark,t:-"
        local entries = helpers.parse(helpers.output(dir, command:format("scp,p")))
        assert.same({ 1, "long", 48 }, { #entries, entries[1].key, #entries[1].rows })
        assert.equal("long 0.5\n", fs.read(dir .. "/dur"))
        assert_fails(dir, command:format("scp"), '"lost"', "none.wav")
    end)

    it("names a wrong rate, option or config line", function()
        local dir = helpers.folder({ ["a.wav"] = helpers.wav({ 1 }), list = "a a.wav", conf = "\n--dither=some" })
        assert_fails(dir, "nerv feats fbank scp:list ark:-", "a.wav", "8000 Hz", "16000 Hz")
        assert_fails(dir, "nerv feats fbank --num-mel-bin=3 scp:list ark:-", "num-mel-bins")
        assert_fails(dir, "nerv feats fbank --config=conf scp:list ark:-", "conf:2", "some", "a number")
    end)
end)

describe("nerv score", function()
    for answer, arguments in pairs({
        basic = "--text --mode=strict ark:wer/basic.ref ark:wer/basic.hyp",
        present = "--mode=present wer/basic.ref wer/missing.hyp",
        all = "--mode=all wer/basic.ref - < wer/missing.hyp",
        ties = "wer/ties.ref 'ark,p:cat wer/ties.hyp |'",
    }) do
        it("prints Kaldi's " .. answer .. ".out", function()
            local expected = fs.read(helpers.path("wer/" .. answer .. ".out"))
            assert.equal(expected, helpers.output(helpers.root(), "nerv score " .. arguments))
        end)
    end

    it("refuses a missing hypothesis by default", function()
        assert_fails(helpers.root(), "nerv score wer/basic.ref wer/missing.hyp", "missing.hyp", '"b"', "--mode=present")
    end)

    it("takes the references from a folder of recordings, or a data directory", function()
        local folder = helpers.folder({ ["a 1.wav"] = "", ["a 1.txt"] = "x y\r\n", hyp = "a_1 x\n" })
        assert.matches("^%%WER 50.00", helpers.output(folder, "nerv score . hyp"))
        fs.write(folder .. "/wav.scp", "a_1 a.wav\n")
        assert_fails(folder, "nerv score . hyp", ". has no file named text")
        fs.write(folder .. "/text", "a_1 x\n")
        assert.matches("^%%WER 0.00", helpers.output(folder, "nerv score . hyp"))
    end)

    it("counts each kind of error", function()
        local dir = helpers.folder({ ref = "a 1 2 3 4\nb x\nc y\n", hyp = "\239\187\191c y\r\nb x x x\r\na 1 9 3\r\n" })
        local expected = "%WER 66.67 [ 4 / 6, 2 ins, 1 del, 1 sub ]\n%SER 66.67 [ 2 / 3 ]\n"
        assert.equal(
            expected .. "Scored 3 sentences, 0 not present in hyp.\n",
            helpers.output(dir, "nerv score ref hyp")
        )
    end)
end)
