-- A run directory's checkpoints: which are there, what is refused, and what survives a fault.
local Checkpoints = require("nerv.train.checkpoints")
local core = require("nerv.core")
local data = require("tests.data.helpers")
local fs = require("nerv.fs")
local helpers = require("tests.train.helpers")
local resuming = require("tests.train.resuming")
local safetensors = require("nerv.safetensors")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

local function again(run, config, ...)
    return helpers.train("cpu", config, "out=" .. run.out, ...)
end

local function shell_after(steps, format, ...)
    return resuming.after(steps, ("os.execute(%q)"):format(format:format(...)))
end

describe("checkpoints", function()
    local config, unbroken -- it has 11 batches in an epoch
    lazy_setup(function()
        config = helpers.config("config.newbob = false")
        unbroken = helpers.trained("cpu", config)
    end)

    it("are kept for the last few epochs, and the best", function()
        local function kept(run)
            return fs.read(run.out .. "/checkpoint.safetensors")
        end
        local worsening = [[
            local accuracies = { 0, 10, 20, 5, 6, 7 }
            function get_accuracy() return gconf.randomize and 0 or table.remove(accuracies, 1) end]]
        local run = helpers.trained("cpu", helpers.nerv_config(worsening), "epochs=5", "checkpoints.keep=2")
        local names = { "best.safetensors", "epoch-4.safetensors", "epoch-5.safetensors", "finished.json" }
        assert.same(names, fs.list(run.out .. "/checkpoints"))
        assert.matches('^{"epoch":2,', select(2, safetensors.load(run.out .. "/checkpoints/best.safetensors")).training)
        assert.is_true(kept(run) == fs.read(run.out .. "/checkpoints/best.safetensors"))
        assert.is_true(kept(unbroken) == fs.read(unbroken.out .. "/checkpoints/epoch-3.safetensors"))
    end)

    it("are written by the clock too, which changes nothing", function()
        local run = helpers.train("cpu", config, "checkpoints.seconds=0", "checkpoints.keep=99")
        assert.is_true(fs.exists(run.out .. "/checkpoints/epoch-1-batch-1.safetensors"))
        resuming.assert_same_outcome(unbroken, run)
    end)

    it("survive SIGKILL at random moments", function()
        local run = support.nerv("tests/train/kills.lua", "--kills", 4, "--epochs", 4)
        assert.equal(0, run.status, run.stderr)
        assert.matches("^frames on cpu: 4 kills.*\nctc on cpu: 4 kills", run.stdout)
    end)

    it("let a command without out= go on with the run that it has left", function()
        local folder = speech.folder({ ["config.lua"] = "nerv.option('note', 'caf\233') " .. fs.read(config) })
        local function train(...)
            return speech.run(folder, table.concat({ "nerv --device cpu train config.lua", ... }, " "))
        end
        assert.equal(143, train(resuming.signal_after(15, resuming.SIGTERM)).status)
        local earlier = folder .. "/runs/config-20200101-000000"
        os.rename(folder .. "/runs/" .. fs.list(folder .. "/runs")[1], earlier)
        assert.matches("going on from runs/config-20200101-000000/", train().stderr, 1, true)
        assert.is_true(fs.read(unbroken.out .. "/final.safetensors") == fs.read(earlier .. "/final.safetensors"))
        assert.matches("before training", train().stderr)
        assert.equal(2, #fs.list(folder .. "/runs"))
        os.remove(earlier .. "/checkpoints/finished.json")
        os.rename(folder .. "/runs/" .. fs.list(folder .. "/runs")[2], folder .. "/finished")
        assert.matches("going on from runs/config-20200101-000000/", train("check_gradients=true").stderr, 1, true)
    end)

    describe("are left as they are by", function()
        it("the command of a run that has finished, which gives its results again", function()
            local before = resuming.listing(unbroken.out)
            local run = again(unbroken, config)
            assert.same({ 0, unbroken.stdout }, { run.status, run.stdout })
            assert.matches("has finished already", run.stderr)
            helpers.assert_refused(again(unbroken, config, "epochs=4"), "epochs was 3 and is now 4")
            assert.equal(before, resuming.listing(unbroken.out))
        end)

        it("other settings, another network or other data", function()
            local run = resuming.stopped("cpu", config, 15)
            local before = resuming.listing(run.out)
            local changes = {
                ["lrate was 0.01 and is now 0.02"] = "config.lrate = 0.02",
                ["features.num_mel_bins was 12 and is now 13"] = "config.features.num_mel_bins = 13",
                ["deltas.order was absent and is now 2"] = "config.deltas = {}",
                ["the network was"] = "config.network[3] = nn.dropout(0.2)",
                ["the train set was 15 utterances of 345 frames"] = 'config.train[1].label = "mid"',
                ["the valid set was"] = "config.valid[1].audio = config.test[1].audio",
            }
            for message, change in pairs(changes) do
                local other = helpers.config("config.newbob = false; " .. change)
                helpers.assert_refused(again(run, other), run.out .. " holds an earlier run", message)
            end
            assert.equal(before, resuming.listing(run.out))
        end)

        it("a network with another constant", function()
            local function scaled(factor)
                return helpers.config(
                    ("config.network[3] = function(x) return x * nn.constant({ %d }) end"):format(factor)
                )
            end
            helpers.assert_refused(again(resuming.stopped("cpu", scaled(2), 5), scaled(3)), "the network was")
        end)

        it("a NERV config whose list has changed, or whose reader gives other batches", function()
            local list = support.temp_file("list", "30")
            local source = [[
                local function count(path) return tonumber(io.open(path):read()) end
                gconf.%s = %q
                function make_readers() return { { reader = Reader(count(%q)), data = { x = 4, y = 1 } } } end]]
            local messages = { tr_scp = "the train set was", unknown = "the first 40 batches had 640 frames" }
            for key, message in pairs(messages) do
                fs.write(list, "30")
                local own = helpers.nerv_config(source:format(key, list, list))
                local run = resuming.stopped("cpu", own, 40)
                fs.write(list, "20")
                helpers.assert_refused(again(run, own), message)
            end
        end)

        it("a second process", function()
            local run = resuming.stopped("cpu", config, 15)
            local before, log = resuming.listing(run.out), assert(io.open(run.out .. "/train.log", "a"))
            assert.is_true(core.lock_file(log))
            helpers.assert_refused(again(run, config), "another process is training in " .. run.out)
            log:close()
            assert.equal(before, resuming.listing(run.out))
            local rival = shell_after(3, "%s --device cpu train %s out=%s", support.executable, config, run.out)
            local first = again(run, config, rival)
            assert.matches("nerv: another process is training in", first.stderr)
            resuming.assert_same_outcome(unbroken, first)
        end)
    end)

    it("go on with data that has moved", function()
        local copy = support.temp_dir() .. "/moved"
        support.shell(("cp -r %s %s"):format(helpers.corpus(), copy))
        local moved = support.temp_file("config.lua", (fs.read(config):gsub(helpers.corpus():gsub("%p", "%%%0"), copy)))
        resuming.assert_same_outcome(unbroken, again(resuming.stopped("cpu", config, 15), moved))
    end)

    it("go on without the model that init= has named", function()
        local other = helpers.trained("cpu", helpers.config(nil, 3), "epochs=1").out .. "/final.safetensors"
        local options = { "init=" .. other, "freeze=affine1" }
        local whole = helpers.trained("cpu", config, unpack(options))
        local run = resuming.stopped("cpu", config, 15, unpack(options))
        os.remove(other)
        resuming.assert_same_outcome(whole, again(run, config, unpack(options)))
    end)

    it("spare a large set its first reading, unless one of its files has been touched", function()
        local set = data.set(30, nil, function(u, frames)
            return u ~= 7 and data.alignment(u, frames) or nil
        end)
        local speakers = {}
        for u = 1, 30 do
            speakers[u] = ("u%d s%d\n"):format(u, u % 4)
        end
        set.utt2spk = support.temp_file("utt2spk", table.concat(speakers))
        local own = data.config({ train = set, valid = set }, 'buffer_size = 40, cmvn = "speaker"')
        local counting = "--require="
            .. support.temp_file(
                "count.lua",
                [[
            local add = require("nerv.flaws").add
            require("nerv.flaws").add = function(...) print("read"); return add(...) end]]
            )
        local run = resuming.stopped("cpu", own, 3, counting)
        assert.equal("read\nread\n", run.stdout)
        support.shell("touch " .. set.features:sub(#"ark:" + 1))
        assert.equal("read\nread\n", resuming.stopped("cpu", own, 3, counting, "out=" .. run.out).stdout)
        run = again(run, own, counting)
        assert.equal("", run.stdout)
        assert.matches("train: 29 utterances, %d+ frames; 1 skipped", run.stderr)
        resuming.assert_same_outcome(helpers.trained("cpu", own), run)
    end)

    describe("give a message, and the last good one resumes, after", function()
        it("a full disk", function()
            local run = resuming.stopped("cpu", config, 15)
            local path = run.out .. "/checkpoints/epoch-2.safetensors"
            local failed = again(run, config, shell_after(1, "ln -s /dev/full %s", path))
            helpers.assert_refused(failed, "nerv: cannot write " .. path .. ": No space left on device")
            os.remove(path)
            local resumed = again(run, config)
            assert.matches("going on from [^\n]*epoch%-2%-batch%-4", resumed.stderr)
            resuming.assert_same_outcome(unbroken, resumed)
        end)

        it("a limit on the size of files", function()
            local run = resuming.stopped("cpu", config, 15)
            local before = resuming.listing(run.out .. "/checkpoints")
            local command = "trap '' XFSZ; ulimit -f 8; %s --device cpu train %s out=%s"
            local failed = support.shell(command:format(support.executable, config, run.out))
            helpers.assert_refused(failed, "epoch-2.safetensors: File too large")
            assert.equal(before, resuming.listing(run.out .. "/checkpoints"))
            resuming.assert_same_outcome(unbroken, again(run, config))
        end)

        it("a folder that is read-only", function()
            local as_anyone = support.shell("id -u").stdout == "0\n" and "setpriv --bounding-set=-dac_override" or ""
            if support.shell(as_anyone .. " true").status ~= 0 then
                support.skip("needs a user who cannot write everywhere")
            end
            local run = resuming.stopped("cpu", config, 15)
            for _, folder in ipairs({ run.out, run.out .. "/checkpoints" }) do
                local command = "chmod -R a-w %s; %s %s --device cpu train %s out=%s; s=$?; chmod -R u+w %s; exit $s"
                local failed =
                    support.shell(command:format(folder, as_anyone, support.executable, config, run.out, folder))
                helpers.assert_refused(failed, "nerv: cannot write " .. folder, "Permission denied")
            end
            resuming.assert_same_outcome(unbroken, again(run, config))
        end)

        it("damage to the newest", function()
            local run = resuming.stopped("cpu", config, 15)
            local path = run.out .. "/checkpoints/epoch-2-batch-4.safetensors"
            fs.write(path, fs.read(path):sub(1, -2))
            local resumed = again(run, config)
            assert.matches("warning: " .. path, resumed.stderr, 1, true)
            assert.matches("going on from [^\n]*epoch%-1%.safetensors", resumed.stderr)
            assert.is_true(fs.exists(path .. ".damaged"))
            resuming.assert_same_outcome(unbroken, resumed)
        end)

        it("a data file that vanishes, or a pipe that fails", function()
            local folder, set = support.temp_dir(), data.set(30)
            local lists = { files = {}, pipes = {} }
            for u = 1, 30 do
                local path = ("%s/%d.mat"):format(folder, u)
                nerv.kaldi.write_with("ark:" .. path, {}, function(writer)
                    writer:write("u", data.features(u, data.length(u)))
                end)
                lists.files[u] = ("u%d %s:2\n"):format(u, path)
                lists.pipes[u] = u == 7 and ("u7 tail -c +3 %s |\n"):format(path) or lists.files[u]
            end
            for kind, message in pairs({ files = "No such file or directory", pipes = "the command" }) do
                set.features = "scp:" .. support.temp_file("feats.scp", table.concat(lists[kind]))
                local own = data.config({ train = set, valid = data.set(5) }, "buffer_size = 40, allow_pipes = true")
                local victim, out = folder .. "/7.mat", { out = support.temp_dir() .. "/run" }
                local failed = again(out, own, shell_after(1, "mv %s %s.away", victim, victim))
                helpers.assert_refused(failed, 'nerv: "u7" has changed since it was first read', message)
                helpers.assert_refused(again(out, own), "the train set was 30 utterances")
                os.rename(victim .. ".away", victim)
                local resumed = again(out, own)
                assert.matches("going on from [^\n]*%-batch%-", resumed.stderr)
                resuming.assert_same_outcome(helpers.trained("cpu", own), resumed)
            end
        end)
    end)

    it("are never taken for a fresh start when all are damaged", function()
        local run = resuming.stopped("cpu", config, 5)
        fs.write(run.out .. "/checkpoints/epoch-1-batch-5.safetensors", "")
        local before = resuming.listing(run.out)
        helpers.assert_refused(again(run, config), "no checkpoint in " .. run.out .. "/checkpoints is whole")
        assert.equal(before, resuming.listing(run.out))
    end)

    it("get a new checksum when they are converted or edited", function()
        local original, folder = unbroken.out .. "/checkpoint.safetensors", support.temp_dir()
        assert.equal(0, support.nerv("convert", original, folder .. "/a.nerv").status)
        assert.equal(0, support.nerv("convert", folder .. "/a.nerv", folder .. "/a.safetensors").status)
        local tensors, metadata = safetensors.load(folder .. "/a.safetensors")
        tensors["affine1.bias"]:fill(2)
        safetensors.save(folder .. "/b.safetensors", tensors, metadata)
        assert.equal(2, Checkpoints.load(folder .. "/b.safetensors").tensors["affine1.bias"]:get_elem(0))
    end)

    it("show a flipped bit anywhere", function()
        local whole, path = fs.read(unbroken.out .. "/checkpoint.safetensors"), support.temp_dir() .. "/flipped"
        local sum = whole:find('"crc32"', 1, true)
        local places = { 1, #whole }
        for i = 0, 40 do
            table.insert(places, sum + i)
            table.insert(places, 9 + math.floor(i * (#whole - 9) / 41))
        end
        for i, at in ipairs(places) do
            local file = assert(io.open(path, "wb"))
            file:write(whole:sub(1, at - 1), string.char(bit.bxor(whole:byte(at), 2 ^ (i % 8))), whole:sub(at + 1))
            file:close()
            assert.is_false(pcall(Checkpoints.load, path), "byte " .. at)
        end
        support.assert_error(function()
            fs.write(path .. ".safetensors", whole:sub(1, -2) .. string.char(bit.bxor(whole:byte(-1), 1)))
            nerv.Model.load(path .. ".safetensors")
        end, "the file is damaged: its checksum is")
    end)
end)
