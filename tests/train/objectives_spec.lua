-- Configs with several losses, extra targets, a teacher and hooks.
local Checkpoints = require("nerv.train.checkpoints")
local data = require("tests.data.helpers")
local fs = require("nerv.fs")
local helpers = require("tests.train.helpers")
local safetensors = require("nerv.safetensors")
local support = require("tests.support")

local COUNT = 12
local FRAMES = 'network = { nn.affine(8), nn.tanh(), nn.tap("middle"), nn.affine(7) }'
local HALVED = 'network = { nn.tdnn(8), nn.tanh(), nn.tap("middle"), nn.subsample(2), nn.affine(7) }'

local set

-- A config on archives. A field that comes twice takes its last value.
local function config(...)
    set = set or data.set(COUNT)
    return data.config({ train = set, valid = set }, table.concat({ ... }, ", "))
end

local function speakers(speaker_of)
    local lines = {}
    for u = 1, COUNT do
        lines[u] = speaker_of(u) and ("u%d\t%s\r\n"):format(u, speaker_of(u)) or ""
    end
    return support.temp_file("utt2spk", table.concat(lines))
end

local function parity(u)
    return u % 2 == 0 and "even" or "odd"
end

local function weights_of(run)
    return (safetensors.load(run.out .. "/final.safetensors"))
end

local function largest_difference(a, b)
    local most = 0
    for name, m in pairs(a) do
        most = math.max(most, (m - b[name]):norm())
    end
    return most
end

describe("a config's own", function()
    support.each_device(function(device)
        local function trained(...)
            return helpers.trained(device, ...)
        end

        describe("losses", function()
            it("have their own statistics, and leave the main one and the saved model as they are", function()
                local plain = trained(config(FRAMES))
                local aux = "losses = { aux = function(v) nn.softmax_ce()(nn.affine(7)(v.middle), v.labels) end }"
                local idle, active = trained(config(FRAMES, aux), "loss_weights.aux=0"), trained(config(FRAMES, aux))
                assert.near(0, largest_difference(weights_of(idle), weights_of(plain)), 1e-5)
                assert.near(plain.metrics[2].cv_loss, idle.metrics[2].cv_loss, 1e-6)
                assert.is_true(largest_difference(weights_of(active), weights_of(plain)) > 1e-4)
                assert.is_true(active.metrics[2].cv_loss_aux < idle.metrics[2].cv_loss_aux)
                assert.is_number(active.metrics[2].train_accuracy_aux)
                assert.matches("valid loss [%d.]+, accuracy [%d.]+%% %(aux loss [%d.]+, accuracy", active.stderr)
                local function graph_of(run)
                    return select(2, safetensors.load(run.out .. "/final.safetensors")).graph
                end
                assert.equal(graph_of(plain), graph_of(active))
            end)

            it("add up by their weights, and one written as nodes counts its accuracy", function()
                local sgd = FRAMES .. ', optimizer = "sgd", lrate = 0.3'
                local nodes = "function(v) return -v.output:log_softmax():pick(v.labels), v.output, v.labels end"
                local losses = ("losses = { main = %s, again = %s }"):format(nodes, nodes)
                local plain = trained(config(sgd))
                local split = trained(config(sgd, losses, "loss_weights = { main = 0.25, again = 0.75 }"))
                assert.near(0, largest_difference(weights_of(split), weights_of(plain)), 1e-5)
                local unplanned = trained(config(sgd, losses, "loss_weights = { main = 0 }"), "--no-plan")
                assert.near(0, largest_difference(weights_of(unplanned), weights_of(plain)), 1e-5)
                local expected, found = plain.metrics[2], split.metrics[2]
                assert.near(expected.cv_loss, found.cv_loss, 1e-5)
                assert.near(expected.cv_loss, found.cv_loss_again, 1e-5)
                assert.same(
                    { expected.cv_accuracy, expected.cv_accuracy },
                    { found.cv_accuracy, found.cv_accuracy_again }
                )
            end)

            it("are each a mean over their own rows", function()
                local losses = [[losses = { pooled = function(v)
                    return v.output:colmean():cols(0, 1):mask(0) + nn.parameter(1, 1, { name = "p" }) end }]]
                local run =
                    trained(config(FRAMES, losses, 'optimizer = "sgd", lrate = 0.5, batch_size = 999, epochs = 1'))
                assert.near(-0.5, run.metrics[1].cv_loss_pooled, 1e-6)
            end)

            it("may weigh the classes, which leaves the accuracy plain", function()
                local still, weights = "lrate = 0, epochs = 1", "class_weights = { 1, 0, 0, 0, 0, 0, 0 }"
                local plain, weighted = trained(config(still)).metrics[1], trained(config(still, weights)).metrics[1]
                assert.equal(plain.cv_accuracy, weighted.cv_accuracy)
                assert.is_true(math.abs(plain.cv_loss - weighted.cv_loss) > 1e-3)
                local by_name = trained(helpers.config("config.class_weights, config.epochs = { mid = 3 }, 1"))
                local listed = trained(helpers.config("config.class_weights, config.epochs = { 1, 1, 3 }, 1"))
                assert.equal(listed.metrics[1].cv_loss, by_name.metrics[1].cv_loss)
            end)

            it("need no labels in the sets", function()
                local run = trained(helpers.config([[
                    for _, name in ipairs({ "train", "valid", "test" }) do
                        for _, recording in ipairs(config[name]) do recording.label = 0 end
                    end
                    config.tokens, config.network, config.lrate = "none", { nn.affine(3) }, 0.1
                    config.targets = { pitch = { labels = function(_, audio) return audio:match("(%l+)_%d.wav") end } }
                    config.losses = { main = function(v) nn.binary_ce()(v.output, v.pitch:one_hot(3)) end }
                ]]))
                assert.is_true(run.metrics[4].test_loss < 1, run.stderr) -- the priors alone would give 1.91
                assert.is_false(nerv.Model.load(run.out .. "/final.safetensors").logits)
            end)
        end)

        describe("targets", function()
            -- Each loss is 0 only if its targets belong to the frames that they come with.
            local function matching(rate)
                local vectors = data.archive(COUNT, "vector", function(u)
                    return data.host(1, 2, function(_, j)
                        return u + j
                    end)
                end, true)
                local times = data.archive(COUNT, "alignment", function(_, frames)
                    return support.matrix("cpu", "int", frames + 2, 1, function(t)
                        return t
                    end)
                end)
                local source = [[cmvn = "none", targets = { copy = { matrices = %q }, time = { alignments = %q },
                        number = { vectors = %q }, parity = { labels = %q } },
                    losses = { check = function(v)
                        local x = nn.chain({ %s })(v.input)
                        local u, even = x:cols(0, 1), -1
                        for n = 2, 12, 2 do even = even + u:equal(n) end
                        return (v.copy - x):abs():rowsum() + (v.time - x:cols(1, 2)):abs() + (v.parity + even):abs()
                            + (v.number:cols(1, 2) - u - 1):abs() + (v.number:per_utterance():cols(0, 1) - u):abs()
                    end }]]
                source = rate == "" and source:gsub("%+ %(v.number:per_utterance[^\n]*", "") or source
                return source:format(data.set(COUNT).features, times, vectors, speakers(parity), rate)
            end

            for name, case in pairs({
                ["frames that stay on the device"] = { FRAMES, "" },
                ["frames in several buffers"] = { FRAMES .. ", buffer_size = 40", "" },
                ["subsampled utterances"] = { HALVED, "nn.subsample(2)" },
                chunks = { "network = { nn.lstm(4), nn.affine(7) }, bptt = 4, streams = 3, buffer_size = 60", "{}" },
            }) do
                it("keep to their frames, for " .. name, function()
                    local last = trained(config(case[1], matching(case[2]))).metrics[2]
                    assert.same({ 0, 0 }, { last.train_loss_check, last.cv_loss_check })
                end)
            end

            it("of speakers that train lacks are not measured", function()
                local source = [[targets = { speaker = { labels = { train = %q, valid = %q } } }, losses = {
                    speaker = function(v)
                        nn.softmax_ce()(nn.affine(v.speaker.classes)(nn.stats_pool()(v.middle)), v.speaker)
                    end }]]
                local run = trained(config(FRAMES, source:format(speakers(parity), speakers(tostring))))
                assert.matches('valid: targets.speaker has the class "1", which train lacks', run.stderr)
                assert.is_number(run.metrics[2].train_accuracy_speaker)
                assert.is_nil(run.metrics[2].cv_loss_speaker)
            end)
        end)

        describe("teacher", function()
            local NOISY = "network = { nn.tdnn(32), nn.batch_norm(), nn.dropout(0.5), nn.subsample(2), nn.affine(7) }"
            local DISTILLS = "losses = { main = function(v) nn.kl_divergence()(v.output, v.teacher) end }"

            it("gives what it gives alone, with its own normalisation, and stays out of checkpoints", function()
                local other = data.set(5)
                local teacher =
                    trained(data.config({ train = other, valid = data.set(COUNT) }, NOISY .. ", context = 1"))
                local measures = "losses = { taught = function(v) nn.softmax_ce()(v.teacher, v.labels) end }"
                local path = "teacher=" .. teacher.out .. "/final.safetensors"
                local run = trained(config(HALVED, measures, "context = 1"), path)
                assert.near(teacher.metrics[2].cv_loss, run.metrics[2].train_loss_taught, 1e-4)
                assert.near(teacher.metrics[2].cv_loss, run.metrics[1].cv_loss_taught, 1e-4)
                for name, tensor in pairs(Checkpoints.load(run.out .. "/checkpoint.safetensors").tensors) do
                    assert.is_true(tensor:ncol() ~= 32, name)
                end
                local student = trained(config(HALVED, DISTILLS, "context = 1, lrate = 0.03, epochs = 6"), path)
                assert.is_true(student.metrics[6].cv_loss < student.metrics[1].cv_loss / 2, student.stderr)
            end)

            it("and a head in the middle train with CTC, also in bf16", function()
                local ctc = [[config.tokens, config.epochs, config.warmup, config.batch_size = "characters", 2, 0, 20
                    config.network = { nn.stack(2), nn.tdnn(16), nn.relu(), nn.tap("middle"), nn.affine() }]]
                local path = "teacher=" .. trained(helpers.config(ctc)).out .. "/final.safetensors"
                local losses = [[ config.losses = {
                    middle = function(v) nn.ctc()(nn.affine()(v.middle), v.labels) end,
                    kl = function(v) nn.kl_divergence({ temperature = 2 })(v.output, v.teacher) end }]]
                local first, last, test = unpack(trained(helpers.config(ctc .. losses), path, "precision=bf16").metrics)
                for _, key in ipairs({ "train_loss", "train_loss_middle", "train_loss_kl" }) do
                    assert.is_true(last[key] < first[key], key)
                end
                assert.is_number(test.test_wer)
            end)
        end)

        describe("hooks", function()
            it("see each update and epoch, and may add metrics and stop", function()
                local hooks = [[accumulate = 2, epochs = 9, hooks = {
                    before_step = function(run) run.lrate, run.state.open = 1 / run.step, true end,
                    after_step = function(run)
                        assert(run.state.open)
                        run.state.open, run.state.steps = false, (run.state.steps or 0) + 1
                    end,
                    after_epoch = function(run) run.metrics.steps, run.stop = run.state.steps, run.epoch == 2 end }]]
                local run = trained(config(hooks))
                assert.same({ 3, 6 }, helpers.column(run, "steps")) -- five batches in an epoch
                assert.same({ 1 / 3, 1 / 6 }, helpers.column(run, "lrate"))
            end)

            it("may write to the parameters, also in bf16", function()
                local hooks = [[precision = "bf16", epochs = 4, batch_size = 999, hooks = { before_step = function(run)
                    for _, param in ipairs(run.epoch == 4 and run.network:get_params():sorted() or {}) do
                        param.trans:fill(0)
                    end
                end }]]
                assert.near(math.log(7), trained(config(HALVED, hooks)).metrics[4].train_loss, 1e-5)
            end)

            it("may change a loss's weight, also in a step that has been captured", function()
                local losses = [[optimizer = "sgd", lrate = 0.5, epochs = 1, batch_size = 16,
                    losses = { drift = function(v) return v.output:cols(0, 1):mask(0) + nn.parameter(1, 1) end },
                    hooks = { before_step = function(run) run.loss_weights.drift = run.step == 6 and 3 or 0 end }]]
                assert.near(-1.5, trained(config(losses)).metrics[1].cv_loss_drift, 1e-6)
            end)
        end)
    end)
end)

describe("a config's own losses are refused", function()
    local function refused(source, ...)
        helpers.assert_refused(helpers.train("cpu", config(FRAMES, source)), ...)
    end
    local READS = "losses = { aux = function(v) return v.extra * v.output end }"

    it("for a mistake in the config", function()
        refused("losses = { aux = function(v) return v.midle end }", "losses.aux: ", 'did you mean "middle"')
        refused("losses = { aux = function() end }", "losses.aux: it gives no loss")
        refused("losses = { aux = function(v) return v.teacher end }", "the config needs teacher = MODEL")
        refused("loss_weights = { aux = 1 }", 'loss_weights: unknown key "aux"')
        refused('tokens = "none"', "the config needs losses.main")
        refused("hooks = { after_epoc = print }", 'did you mean "after_epoch"')
        refused("hooks = { after_step = function(run) run.lrate = nil end }", "hooks.after_step: lrate is missing")
        refused("hooks = { after_epoch = function(run) run.stopp = true end }", 'did you mean "stop"')
        refused("hooks = { after_epoch = function(run) run.state.own = run.state end }", "hooks: run.state.own: ")
        refused(("targets = { extra = { labels = %q } }"):format(speakers(parity)), "no loss reads targets.extra")
    end)

    it("for targets that are missing, too short or not finite, which nerv check lists", function()
        local gappy = speakers(function(u)
            return u % 5 > 0 and "a"
        end)
        local source = ("targets = { extra = { labels = %q } }, %s"):format(gappy, READS)
        refused(source, 'train: "u5": targets.extra: it has no label')
        local check = support.nerv("check", config(source))
        assert.matches("u10", check.stdout .. check.stderr)
        for message, value in pairs({ ["it has 1 rows; it needs 8"] = 0, ["is not finite"] = math.huge }) do
            local archive = data.archive(COUNT, "matrix", function(u, frames)
                return data.host(u == 1 and value == 0 and 1 or frames, 1, function()
                    return u == 1 and value or 0
                end)
            end)
            refused(("targets = { extra = { matrices = %q } }, %s"):format(archive, READS), '"u1"', message)
        end
    end)

    it("for a teacher that does not fit", function()
        local distills = "config.losses = { kl = function(v) nn.kl_divergence()(v.output, v.teacher) end } "
        local path = helpers.trained("cpu", helpers.config(), "epochs=1").out .. "/final.safetensors"
        for message, changes in pairs({
            ["its features.num_mel_bins is 12 and the config's is 10"] = "config.features.num_mel_bins = 10",
            ["a row for each frame and the network one for every 2 frames"] = "config.network[1] = nn.stack(2)",
            ['its token 0 is "high" and the network\'s is "deep"'] = 'config.train[1].label = "deep"',
            ["no loss reads teacher"] = "config.losses = nil",
        }) do
            helpers.assert_refused(
                helpers.train("cpu", helpers.config(distills .. changes), "teacher=" .. path),
                message
            )
        end
        helpers.trained(
            "cpu",
            helpers.config(distills),
            "teacher=" .. path,
            "features.allow_downsample=true",
            "epochs=1"
        )
    end)

    it("for a run that they have changed in", function()
        local list = speakers(parity)
        local source = ("targets = { extra = { labels = %q } }, %s"):format(list, READS)
        local out = "out=" .. helpers.trained("cpu", config(source)).out
        local changed = config((source:gsub("v.extra %*", "2 * v.extra *")))
        helpers.assert_refused(helpers.train("cpu", changed, out), "the graph with the losses was")
        fs.write(list, (fs.read(list):gsub("odd", "even", 1)))
        helpers.assert_refused(helpers.train("cpu", config(source), out), "targets.extra of train was")
    end)
end)
