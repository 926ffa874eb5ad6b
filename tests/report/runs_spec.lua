-- The report and TensorBoard's events, as `nerv train` leaves them.
local data = require("tests.data.helpers")
local fs = require("nerv.fs")
local helpers = require("tests.report.helpers")
local json = require("nerv.json")
local ranks = require("tests.parallel.helpers")
local resuming = require("tests.train.resuming")
local speech = require("tests.speech.helpers")
local support = require("tests.support")
local train = require("tests.train.helpers")

local function assert_says(text, ...)
    for _, piece in ipairs({ ... }) do
        assert.matches(piece, text, 1, true)
    end
end

local final = train.final

local function worst(run)
    return helpers.section(helpers.page(run), "utterances")
end

-- Utterances of 20 frames whose features show their class. In validation, the first 2u labels of utterance u are wrong.
local function mislabelled(extra)
    local function set(count, is_valid)
        return data.set(count, function(u)
            return data.host(20, 2, function(_, j)
                return j == u % 2 and 1 or 0
            end)
        end, function(u)
            return support.matrix("cpu", "int", 20, 1, function(t)
                return (u + (is_valid and t < 2 * u and 1 or 0)) % 2
            end)
        end)
    end
    local keys = "network = { nn.affine(2) }, lrate = 0.3, " .. (extra or "")
    return data.config({ train = set(12), valid = set(8, true) }, keys)
end

local function assert_finds_mislabelled(run)
    local cases = helpers.cases(helpers.page(run))
    assert.equal(6, #cases)
    for i, case in ipairs(cases) do
        local u = 9 - i
        local right, wrong = tostring(u % 2), tostring((u + 1) % 2)
        assert.same({ "u" .. u, 10 * u .. "% wrong" }, { case.key, case.score:match("^%S+ wrong") })
        assert.same(
            { { text = wrong, left = 0, wrong = false }, { text = right, left = 10 * u, wrong = false } },
            case.said
        )
        assert.same(
            { { text = right, left = 0, wrong = true }, { text = right, left = 10 * u, wrong = false } },
            case.heard
        )
        assert.is_string(case.image)
    end
end

describe("report.html", function()
    support.each_device(function(device)
        it("has a run's results, curves, data, layers and settings, and changes no weight", function()
            local config = train.config("config.precision = 'bf16'", 9)
            local run, plain =
                train.trained(device, config, "width=5"), train.trained(device, config, "width=5", "report=false")
            assert.is_true(final(run) == final(plain))
            assert.same(train.column(plain, "cv_loss"), train.column(run, "cv_loss"))
            assert.is_false(fs.exists(plain.out .. "/report.html") or fs.exists(run.out .. "/tensorboard"))

            local page = helpers.page(run)
            local result = ("Test accuracy %.2f%%"):format(run.metrics[#run.metrics].test_accuracy)
            assert_says(helpers.verdict(page), "Finished after 3 epochs", run.out .. "/final.safetensors", result)
            local loss = ("epoch 1: %.4g"):format(run.metrics[1].cv_loss)
            assert_says(helpers.section(page, "curves"), "Loss", "Accuracy", "Learning rate", "Frames per second", loss)
            assert_says(
                helpers.text(page),
                "train 15 345 0 0",
                "affine1 Affine 36 5 36×5, 5 185",
                "203 weights",
                "width 5"
            )
            assert.not_matches("<script", page)
            assert.not_matches("http%-equiv=.refresh", page)
            for link in page:gsub("href=", "src="):gmatch('src="(.-)"') do
                assert.truthy(link:find("^#") or link:find("^data:image/png"), link)
            end
        end)

        it("ranks utterances by their wrong frames, and shows where those are", function()
            assert_finds_mislabelled(train.trained(device, mislabelled("buffer_size = 50")))
            local strided = "network = { nn.stack(2), nn.affine(2) }, batch_size = 50"
            assert_finds_mislabelled(train.trained(device, mislabelled(strided)))
        end)

        it("puts a classifier's error ahead of its doubts", function()
            local changes =
                "config.network = { nn.tdnn(8), nn.stats_pool(), nn.affine() }; config.valid[5].label = 'low'"
            local run = train.trained(device, train.config(changes), "batch_size=70", "newbob=false")
            local first, second = unpack(helpers.cases(helpers.page(run)))
            assert.matches("/mid_7.wav$", first.key)
            assert.same({ "low", "mid" }, { first.said[1].text, first.heard[1].text })
            assert.matches("^Wrong.*sure.* Right", first.score .. " " .. second.score)
        end)

        it("sets the words of a recogniser against the reference", function()
            local changes = [[config.tokens, config.network = "words", { nn.stack(23), nn.affine() }
                config.valid[5].label = "low"]]
            local run =
                train.trained(device, train.config(changes), "warmup=0", "epochs=6", "lrate=0.003", "batch_size=50")
            local case = helpers.cases(helpers.page(run))[1]
            assert.matches("/mid_7.wav$", case.key)
            assert.matches("^1 error in 1 word ", case.score)
            assert.same({ "low", "mid", true }, { case.said[1].text, case.heard[1].text, case.said[1].wrong })
            assert.matches('title="replaced"><bdi>%a+</bdi><bdi>mid</bdi>', case.markup)
            assert_says(helpers.section(helpers.page(run), "curves"), "Word error rate")
        end)

        it("follows a NERV config's frames to their utterances", function()
            local tamper = [[function tamper(data, left)
                if left == 2 and not gconf.randomize then data.y:cols(0, 1):fill(0); data.x:cols(1, 2):fill(9) end end]]
            local case = helpers.cases(helpers.page(train.trained(device, train.nerv_config(tamper), "epochs=1")))[1]
            assert.same({ "utterance 7", "0", "1" }, { case.key, case.said[1].text, case.heard[1].text })
            assert.matches("^100%% wrong of 25 frames", case.score)
        end)
    end)

    it("has the same worst utterances on several ranks", function()
        for _, extra in ipairs({ "", "network = { nn.stack(2), nn.affine(2) }, batch_size = 60" }) do
            assert_finds_mislabelled(ranks.train(2, "cpu", mislabelled(extra)))
        end
    end)

    it("shows sequences of labels, further losses and the metrics of hooks", function()
        local set = { features = data.set(9, function(u)
            return data.features(u, 12)
        end).features }
        set.labels = data.archive(9, "alignment", function(u)
            return support.matrix("cpu", "int", 1 + u % 3, 1, function(i)
                return 1 + (u + i) % 6
            end)
        end)
        local extra = [[losses = { size = function(v) return (v.output ^ 2):rowsum() end },
            hooks = { after_epoch = function(run) run.metrics["<own>"], run.metrics.note = 1 / run.epoch, "text" end }]]
        local page = helpers.page(train.trained("cpu", data.config({ train = set, valid = set }, extra)))
        assert_says(helpers.text(helpers.section(page, "curves")), "Loss: size", "<own>", "epoch 2: 0.5")
        local case = helpers.cases(page)[1]
        local u = tonumber(case.key:sub(2))
        assert.same({ 1 + u % 3, tostring(1 + u % 6) }, { #case.said, case.said[1].text })
    end)

    it("is there after each epoch and after a signal, and goes on with all that it had", function()
        local copying = [[epochs = 3, hooks = { after_epoch = function(run)
            local out = run.network.gconf.out
            os.execute(("cp %s/report.html %s/%d.html"):format(out, out, run.epoch - 1))
        end }]]
        local config = mislabelled(copying)
        local unbroken = train.trained("cpu", config)
        for done = 0, 2 do
            local page = fs.read(("%s/%d.html"):format(unbroken.out, done))
            assert_says(helpers.verdict(page), ("Training epoch %d of 3"):format(done + 1))
            assert.same({ done > 0 and 6 or 0, true }, { #helpers.cases(page), page:find('"refresh"') ~= nil })
        end
        local run = resuming.stopped("cpu", config, 19)
        assert_says(
            helpers.verdict(helpers.page(run)),
            "Stopped in epoch 3 of 3",
            "stopped by SIGTERM; the same command"
        )
        local before = worst(run)
        run = train.trained("cpu", config, "out=" .. run.out)
        local resumed = fs.read(run.out .. "/2.html")
        assert_says(helpers.verdict(resumed), "Training epoch 3 of 3")
        assert.equal(before, helpers.section(resumed, "utterances"))
        assert.equal(worst(unbroken), worst(run))
    end)

    it("ends up to date after epochs that are too short for a page each", function()
        local page = helpers.page(train.trained("cpu", mislabelled("epochs = 40, batch_size = 240")))
        assert_says(helpers.text(page), "Finished after 40 epochs", "in validation, with epoch 40")
    end)

    it("says that a run has diverged, where, and what to try", function()
        local run = train.train(
            "cpu",
            train.nerv_config("function print_stat() gconf.lrate = gconf.randomize and 1e38 or gconf.lrate end")
        )
        local advice =
            { "What to try", "lrate=0.08", "clip_norm=5", "init=" .. run.out .. "/checkpoints/best.safetensors" }
        assert_says(helpers.verdict(helpers.page(run)), "Diverged in epoch 2 of 20", "no longer finite", unpack(advice))
        assert_says(helpers.section(helpers.page(run), "curves"), ">diverged<", "epoch 2: 1e38")
        run = train.train("cpu", mislabelled("newbob = {}, epochs = 1"))
        assert_says(helpers.verdict(helpers.page(run)), "Diverged: no epoch was kept", "no epoch improved")
        assert_says(helpers.section(helpers.page(run), "curves"), 'class="undone"')
        assert_says(helpers.verdict(helpers.page(train.trained("cpu", mislabelled()))), "but worse than it began")
    end)

    it("gives any other error, also one before the first epoch", function()
        local run = train.train("cpu", train.nerv_config('function get_accuracy() error("<broken>") end'))
        assert.matches("^Failed before the first epoch ended .*<broken>", helpers.verdict(helpers.page(run)))
        assert.not_matches("<broken>", helpers.page(run))
    end)

    it("lists what was skipped, and keeps users' text as text", function()
        local word, files = "<script>\"&'語", {}
        for i = 1, 14 do
            files[("<b>%02d\255.wav"):format(i)], files[("<b>%02d\255.txt"):format(i)] = "no audio", "a"
        end
        for i, label in ipairs({ word, "שלום", word, "שלום" }) do
            files[("<i>%d.wav"):format(i)], files[("<i>%d.txt"):format(i)] =
                fs.read(train.corpus() .. "/low_1.wav"), label
        end
        local folder = speech.folder(files)
        local changes = "config.train, config.valid, config.test = %q, %q, nil; nerv.option('own', '</style><u>')"
        local out = "out=" .. support.temp_dir() .. "/<s>"
        local page = helpers.page(
            train.trained("cpu", train.config(changes:format(folder, folder)), "max_skipped=80", "newbob=false", out)
        )
        assert_says(helpers.verdict(page), "14 of 18 utterances in train cannot be used")
        assert_says(
            helpers.text(helpers.section(page, "data")),
            "14 utterances unreadable",
            "<b>10\239\191\189",
            "And 4 more"
        )
        assert_says(helpers.text(page), word, "שלום", "</style><u>", "<s>: finished")
        for _, raw in ipairs({ "<script", "<b>01", "<i>1", "<u>", "<s>", "\255" }) do
            assert.is_nil(page:find(raw, 1, true), raw)
        end
    end)

    it("costs a run only one warning if it cannot be written, or its utterances cannot be read again", function()
        local out = support.temp_dir() .. "/run"
        local blocking = resuming.after(1, ("os.execute('rm %s/report.html; mkdir %s/report.html')"):format(out, out))
        local run = train.trained("cpu", mislabelled(), blocking, "out=" .. out)
        assert.equal(1, select(2, run.stderr:gsub("warning: the report is not up to date: [^\n]*cannot write", "")))
        local config = mislabelled()
        local archive = fs.read(config):match('valid = {[^}]-features = "ark:(.-)"')
        run = train.trained("cpu", config, resuming.after(1, ("os.remove(%q)"):format(archive)))
        assert.matches("class=lost>[^<]*matrix.ark", worst(run))
    end)
end)

describe("tensorboard=true", function()
    it("writes what TensorBoard reads as metrics.jsonl, once each, across a kill", function()
        local python = os.getenv("NERV_TEST_READERS") or support.skip("needs NERV_TEST_READERS")
        local config = train.config("config.newbob, config.tensorboard = false, true")
        local run = train.train("cpu", config, resuming.after(25, "os.exit(9)"))
        os.remove(run.out .. "/checkpoints/epoch-2.safetensors") -- as if it had not been written in time
        run = train.trained("cpu", config, "out=" .. run.out)
        assert.equal(1, #fs.list(run.out .. "/tensorboard"))
        local reader = [[
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1], purge_orphaned_data=False).Reload()
print(json.dumps({tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}))]]
        local read = support.shell(("%s -c %s %s/tensorboard"):format(python, support.quote(reader), run.out))
        assert.equal(0, read.status, read.stderr)
        local scalars = json.decode(read.stdout)
        assert.equal(0, table.remove(scalars.cv_loss, 1)[1])
        assert.same({ { 3, run.metrics[4].test_accuracy } }, scalars.test_accuracy)
        for _, tag in ipairs({ "cv_loss", "train_loss", "train_accuracy", "lrate", "frames_per_second" }) do
            local expected = {}
            for epoch = 1, 3 do
                expected[epoch] = { epoch, run.metrics[epoch][tag] }
            end
            support.assert_close(expected, scalars[tag], 1e-6)
        end
    end)
end)
