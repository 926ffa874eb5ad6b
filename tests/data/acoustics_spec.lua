-- Noise, rooms and volume: by themselves, and in training.
local fs = require("nerv.fs")
local helpers = require("tests.data.helpers")
local speech = require("tests.speech.helpers")
local support = require("tests.support")
local training = require("tests.train.helpers")

local RATE = 8000

local function list_of(count, value)
    return support.rows(1, count, function(_, j)
        return value(j)
    end)[1]
end

local function tone(count, hertz, rate)
    return list_of(count, function(j)
        return math.floor(5000 * math.sin(2 * math.pi * hertz * j / (rate or RATE)))
    end)
end

local function file(samples, options)
    return support.temp_file("sound.wav", speech.wav(samples, options))
end

local function open(options)
    local acoustics = nerv.Acoustics(RATE, options)
    return function(samples, seed)
        local row = helpers.host(1, #samples, function(_, j)
            return samples[j + 1]
        end)
        return acoustics:apply(row, seed or 1):to_table()[1]
    end
end

local function power(samples)
    local sum, squares = 0, 0
    for _, sample in ipairs(samples) do
        sum, squares = sum + sample, squares + sample ^ 2
    end
    return squares / #samples - (sum / #samples) ^ 2
end

local function minus(a, b)
    return list_of(#a, function(j)
        return a[j + 1] - b[j + 1]
    end)
end

local function decibels(a, b)
    return 10 * math.log10(power(a) / power(b))
end

local function always(files, fields)
    fields = fields or {}
    fields.files, fields.probability = files, 1
    return fields
end

local SPEECH, SILENCE = tone(2000, 300), tone(2000, 0)

describe("a room", function()
    helpers.isolate()

    it("convolves as the plain sum does, with the strongest tap undelayed and the power kept", function()
        for _, case in ipairs({
            { 2, 1, 1 },
            { 5, 40, 30 },
            { 777, 1, 1 },
            { 1001, 9, 9 },
            { 5000, 131, 17 },
            { 903, 2500, 1200 },
        }) do
            local count, taps, peak = unpack(case)
            local signal, response = speech.noise(count, 1), speech.noise(taps, 2)
            response[peak] = -20000
            local expected = list_of(count, function(i)
                local sum = 0
                for j = 1, taps do
                    sum = sum + response[j] * (signal[i + 1 + peak - j] or 0)
                end
                return sum
            end)
            local gain = math.sqrt(power(signal) / power(expected))
            local found = open({ rooms = always(file(response)) })(signal)
            for i = 1, count do
                assert(math.abs(found[i] - gain * expected[i]) < 0.05, ("sample %d of %d"):format(i, count))
            end
        end
    end)

    it("takes the first channel of a response of another rate, held or not", function()
        local response = list_of(2 * 4800, function(j)
            return ({ [2 * 600] = 20000, [2 * 3000] = 10000, [3] = 30000 })[j] or 0
        end)
        local path, click = file(response, { rate = 48000, channels = 2 }), { unpack(SILENCE) }
        click[100] = 1000
        local found = open({ rooms = always(path) })(click)
        assert.near(0.5, found[500] / found[100], 0.01)
        assert.near(1000 / math.sqrt(1.25), found[100], 40)
        assert.same(found, open({ rooms = always(path, { cache_size = 0 }) })(click))
    end)
end)

describe("noise", function()
    helpers.isolate()

    it("has the ratio that was asked for, from a long, a short or an offset file, or from none", function()
        local offset = list_of(3000, function(j)
            return 9000 + j % 7
        end)
        for _, files in ipairs({ file(speech.noise(9000)), file(speech.noise(150)), file(offset), {} }) do
            local added = minus(open({ noise = always(files, { snr = 7 }) })(SPEECH), SPEECH)
            assert.near(7, decibels(SPEECH, added), 0.01)
            assert.near(
                0,
                helpers
                    .host(1, 2000, function(_, j)
                        return added[j + 1] / 2000
                    end)
                    :sum(),
                1
            )
        end
    end)

    it("goes round a short file, and is the same whether a file is held or read", function()
        for _, length in ipairs({ 150, 1999, 2000, 9000 }) do
            local path = file(speech.noise(length))
            local held, read = open({ noise = always(path) }), open({ noise = always(path, { cache_size = 0 }) })
            for seed = 1, 3 do
                assert.same(held(SPEECH, seed), read(SPEECH, seed))
            end
            assert.not_same(held(SPEECH, 1), held(SPEECH, 2))
        end
        local added = minus(open({ noise = always(file(speech.noise(150))) })(SPEECH), SPEECH)
        support.assert_close({ { unpack(added, 1, 1850) } }, { { unpack(added, 151) } }, 0.01)
    end)

    it("keeps its pitch when its file has another rate", function()
        for _, cache_size in ipairs({ 0, 1 }) do
            local noise = always(file(tone(30000, 1000, 44100), { rate = 44100 }), { cache_size = cache_size })
            local added = minus(open({ noise = noise })(SPEECH), SPEECH)
            local early, late = { unpack(added, 200, 1800) }, { unpack(added, 208, 1808) } -- a period apart
            assert.is_true(decibels(early, minus(early, late)) > 40)
        end
    end)

    it("is drawn with its probability, evenly over its range, and so is the volume", function()
        local short = tone(80, 300)
        local noisy, scaled = open({ noise = { snr = { 10, 30 }, probability = 0.25 } }), open({ volume = { -6, 0 } })
        local count, sum, gains = 0, 0, 0
        for seed = 1, 400 do
            local snr, gain = decibels(short, minus(noisy(short, seed), short)), decibels(scaled(short, seed), short)
            assert(snr == math.huge or snr > 9.99 and snr < 30.01, snr)
            assert(gain > -6.01 and gain < 0.01, gain)
            count, sum, gains = count + (snr < 31 and 1 or 0), sum + (snr < 31 and snr or 0), gains + gain
        end
        assert.near(100, count, 30)
        assert.near(20, sum / count, 2)
        assert.near(-3, gains / 400, 0.3)
    end)

    it("leaves silence silent, and is drawn again where its file is", function()
        local half = list_of(16000, function(j)
            return j < 8000 and 0 or j % 5 * 100
        end)
        local apply = open({ noise = always(file(half), { snr = 0 }), rooms = always(file({ 5 })) })
        assert.same(SILENCE, apply(SILENCE))
        assert.same({}, apply({}))
        for seed = 1, 8 do
            assert.near(0, decibels(SPEECH, minus(apply(SPEECH, seed), SPEECH)), 0.01)
        end
        assert.same(SPEECH, open({ noise = always(file({ 7, 7, 7 })) })(SPEECH))
    end)

    it("comes from a list of any kind, however it was saved", function()
        local top = support.temp_dir()
        fs.make_dirs(top .. "/set/more")
        fs.write(top .. "/set/a b.wav", speech.wav(speech.noise(3000, 1)))
        fs.write(top .. "/set/more/c.wav", speech.wav(speech.noise(3000, 2)))
        local function draws(files)
            local apply = open({ noise = always(files), allow_pipes = true })
            return { apply(SPEECH, 1), apply(SPEECH, 2), apply(SPEECH, 3), apply(SPEECH, 4) }
        end
        local expected = draws(top .. "/set")
        assert.same(expected, draws({ top .. "/set/a b.wav", top .. "/set/more" }))
        for _, text in ipairs({
            "set/a b.wav\nset/more/c.wav\n",
            ("%s/set/a b.wav\n%s/set/more/c.wav\n"):format(top, top),
            ("one a b.wav\ntwo cat %s/set/more/c.wav |\n"):format(top),
            "--noise-id 1 --noise-type point-source set/a b.wav\n--noise-id 2 set/more/c.wav\n",
        }) do
            for _, saved in ipairs({ text, "\239\187\191\r\n" .. text:gsub("\n", " \r\n\r\n") }) do
                fs.write(top .. "/set/list", saved)
                assert.same(expected, draws(top .. "/set/list"))
            end
        end
    end)

    it("refuses options that cannot work", function()
        local cases = {
            { { noise = { snr = { 20, 0 } } }, "the end of noise.snr is 0; it needs to be a number from 20 to 100" },
            { { noise = { {}, { probability = 50 } } }, "noise[2].probability is 50" },
            { { noise = { sn = 3 } }, 'did you mean "snr"' },
            { { noise = { {}, snr = 3 } }, "either a list of noises or the keys of one" },
            { { noise = { files = 3 } }, "noise.files[1] is 3; it needs to be a path" },
            { { noise = "/no/such/list" }, "noise: ", "/no/such/list" },
            { { noise = support.temp_file("list", "\n") }, "noise: the number of files is 0" },
            { { noise = support.temp_file("wav.scp", "a true |\n") }, "--allow-pipes" },
            { { noise = support.temp_file("list", "true|\n") }, "a command needs a key" },
            { { noise = file(SILENCE) }, "none of its 1 files can be used", "no sample but 0" },
            { { rooms = {} }, "rooms.files is missing" },
            { { volume = "loud" }, 'volume is "loud"' },
        }
        for _, case in ipairs(cases) do
            support.assert_error(function()
                open(case[1])
            end, unpack(case, 2))
        end
    end)
end)

describe("training with noise and rooms", function()
    local folder = speech.folder({ ["1.wav"] = speech.wav(speech.noise(900), { rate = 16000 }) })
    local PLAIN = "config.features.dither, config.epochs, config.schedule = 0, 2, 'constant'\n"

    for name, changes in pairs({ frames = "", utterances = "table.insert(config.network, 1, nn.tdnn(8, {-1, 1}))" }) do
        it("on " .. name .. " draws anew in each epoch, and leaves valid clean", function()
            local frozen = "config.lrate, config.cmvn, config.network[3] = 1e-30, 'none', nn.tanh()\n"
            local config = training.config(PLAIN .. frozen .. changes)
            local clean = training.trained("cpu", config)
            local noisy = training.trained("cpu", config, "noise=" .. folder, "noise.snr=-5,0", "rooms=" .. folder)
            local before, after = training.column(clean, "train_loss"), training.column(noisy, "train_loss")
            assert.near(before[1], before[2], 1e-6)
            assert.is_true(math.abs(after[1] - after[2]) > 1e-5)
            support.assert_close({ training.column(clean, "cv_loss") }, { training.column(noisy, "cv_loss") }, 1e-5)
        end)
    end

    it("has nerv check list each bad file, and stops for too many", function()
        local bad = speech.folder({ ["zero.wav"] = speech.wav({ 0, 0 }), ["text.wav"] = "not audio" })
        local config = training.config(("config.noise = { %q, %q }"):format(folder, bad))
        local run = support.nerv("check", config, "rooms=" .. bad)
        assert.equal(1, run.status)
        assert.matches("^noise%[2%]\ttext\t[^\n]*audio[^\n]*\nnoise%[2%]\tzero\t[^\n]*\nrooms\ttext\t", run.stdout)
        assert.matches("noise%[1%]: 1 files, 1 s\n.*train: 15 utterances", run.stderr)
        training.assert_refused(training.train("cpu", config), "noise[2]: none of its 2 files can be used")
        assert.equal(0, support.nerv("check", config, "noise=false").status)
    end)

    it("lets the command line turn the volume off", function()
        local run = training.trained("cpu", training.config("config.volume = { -6, 6 }"), "volume=false", "epochs=1")
        assert.not_matches("volume", fs.read(run.out .. "/settings.json"))
    end)

    it("says when it synthesises the noise", function()
        local run = support.nerv("check", training.config(), "noise.snr=10")
        assert.matches("noise: no files are given, so it is synthesised", run.stderr)
    end)

    it("needs audio", function()
        local config = helpers.config({ train = helpers.set(3), valid = helpers.set(3) }, "volume = 3")
        training.assert_refused(helpers.train(config), "train has features; volume needs audio")
    end)
end)
