-- The batches that the loader cuts, on each device.
local Dataset = require("nerv.dataset")
local Loader = require("nerv.loader")
local core = require("nerv.core")
local fs = require("nerv.fs")
local helpers = require("tests.data.helpers")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

local COUNT, BATCH, CLASSES = 150, 16, helpers.CLASSES

support.each_device(function(device)
    helpers.isolate()

    -- Returns pass(key), which gives a {features, targets, weight} for each frame, and the batches' sizes.
    local function open(given, buffer_size, options, loss, precision)
        local set, frontend = Dataset(given, "train"), nerv.Frontend(options or { dim = 3 })
        local tokens = set.words and set:tokens()
        local found = set:survey({ frontend = frontend, classes = CLASSES, tokens = tokens, buffer_size = buffer_size })
        local gconf = { cumat_type = support.class(device, "float"), precision = precision }
        local body = nerv.network(gconf, frontend:dim(), { nerv.nn.affine(CLASSES) })
        local step, loader = nerv.Step(nerv.with_loss(body, loss), "evaluate", BATCH), Loader(set, frontend)
        return function(key, most)
            local frames, sizes = {}, {}
            for rows in loader:batches(step, key) do
                local ports = {}
                for port, input in ipairs(step:inputs(rows)) do
                    ports[port] = input:to_table()
                end
                for i = 1, rows do
                    frames[#frames + 1] = { ports[1][i], ports[2][i], ports[3] and ports[3][i][1] }
                end
                step:run(rows)
                sizes[#sizes + 1] = rows
                if #sizes == most then
                    break
                end
            end
            return frames, sizes
        end,
            found,
            frontend
    end

    local function port(frames, number)
        local rows = {}
        for i, frame in ipairs(frames) do
            rows[i] = frame[number]
        end
        return rows
    end

    for _, buffer_size in ipairs({ 1, 100, 1e5 }) do
        it("gives each frame once, with its label and context, from buffers of " .. buffer_size, function()
            local pass, found = open(helpers.set(COUNT), buffer_size, { dim = 3, context = 1 })
            for _, key in ipairs({ false, 1, 2 }) do
                local frames, sizes = pass(key or nil)
                local seen, expected, neighbours = {}, {}, 0
                for i, frame in ipairs(frames) do
                    local x = frame[1]
                    local u, t = x[4], x[5]
                    assert.is_nil(seen[u * 100 + t])
                    seen[u * 100 + t] = true
                    local last = helpers.length(u) - 1
                    expected[i] = { u, math.max(t - 1, 0), u, math.min(t + 1, last), helpers.label(u, t) }
                    frames[i] = { x[1], x[2], x[7], x[8], frame[2][1] }
                    neighbours = neighbours + (i > 1 and seen.previous == u * 100 + t - 1 and 1 or 0)
                    seen.previous = u * 100 + t
                end
                support.assert_close(expected, frames)
                local total = 0
                for u = 1, COUNT do
                    total = total + helpers.length(u)
                end
                assert.same({ total, total, math.ceil(total / BATCH) }, { #frames, found.frames, #sizes })
                assert.is_true(key and neighbours < total / 8 or not key and neighbours == total - COUNT)
            end
        end)
    end

    it("shuffles by the key alone, whatever the threads, and after a pass that was abandoned", function()
        local set, passes = helpers.set(COUNT), {}
        for _, count in ipairs({ 1, 13 }) do
            nerv.set_threads(count)
            local pass, found = open(set, 200)
            pass(9, count)
            passes[count] = { port(pass(5), 1), found.stats:to_table(), port(pass(6), 1) }
        end
        for i = 1, 3 do
            support.assert_close(passes[1][i], passes[13][i])
        end
        assert.not_same(passes[1][1], passes[1][3])
        assert.is_true(passes[1][1][1][1] + passes[1][1][2][1] + passes[1][3][1][1] > 60, "utterances are shuffled")
    end)

    it("reads a set that fits one buffer only once", function()
        local set = helpers.set(COUNT)
        local pass, found = open(set, 1e5)
        fs.write(set.features:sub(5), "")
        assert.same({ found.frames, found.frames }, { #pass(1), #pass(2) })
    end)

    it("names an utterance that has changed since the survey", function()
        local set = helpers.set(COUNT)
        local pass = open(set, 100)
        local path = set.features:sub(5)
        local file, at = assert(io.open(path, "r+")), fs.read(path):find("u77 ", 1, true)
        file:seek("set", at + 5)
        file:write("??")
        file:close()
        support.assert_error(pass, '"u77" has changed since it was first read', path, "offset")
    end)

    for _, cmvn in ipairs({ "global", "speaker", "utterance" }) do
        it("agrees with Frontend:prepare, with deltas and " .. cmvn .. " CMVN", function()
            local set, lines, stats = helpers.set(COUNT), {}, {}
            for u = 1, COUNT do
                lines[u] = ("u%d speaker%d\n"):format(u, u % 4)
                stats[u % 4] = nerv.cmvn_stats(helpers.features(u, helpers.length(u)), stats[u % 4])
            end
            set.utt2spk = support.temp_file("utt2spk", table.concat(lines))
            local options = { dim = 3, deltas = { order = 2 }, cmvn = cmvn, norm_vars = cmvn == "speaker" }
            local pass, found, frontend = open(set, 300, options)
            frontend:fit(found.stats)
            local prepared = {}
            for u = 1, COUNT do
                prepared[u] = frontend:prepare(helpers.features(u, helpers.length(u)), stats[u % 4])
            end
            local all = nerv.concat(prepared)
            support.assert_close(all, port(pass(), 1), 1e-5)
            local moments = (nerv.cmvn_stats(all) * (1 / all:nrow())):cols(1, 3)
            support.assert_close({ { 0, 0 }, { 1, 1 } }, moments, 1e-4)
        end)
    end

    it("rounds to bf16 only after normalising", function()
        if not core.device_info(support.class(device, "float").place).fast_bf16 then
            support.skip("needs bf16 products")
        end
        local pass, _, frontend = open(helpers.set(3), 10, nil, nil, "bf16")
        frontend.shift:fill(1000)
        local expected = frontend:prepare(helpers.features(1, helpers.length(1))):to(nil, "bf16")
        support.assert_close(expected, { unpack(port(pass(), 1), 1, expected:nrow()) })
    end)

    it("spreads posteriors, joins weights, and counts classes by both", function()
        local function posterior(u, frames)
            return helpers.host(frames, u % 2 == 0 and 6 or 2, function(t, j)
                local label, third = helpers.label(u, t), t % 2 == 0 and { 2, 0.25 } or { -1, 0 }
                return (u % 2 == 0 and { label, 0.5, 2, 0.25, unpack(third) } or { label, 1 })[j + 1]
            end)
        end
        local set = helpers.set(20)
        set.alignments, set.posteriors = nil, helpers.archive(20, "posterior", posterior)
        set.weights = helpers.archive(20, "vector", function(_, frames)
            return helpers.host(1, frames, function(_, t)
                return t / 4
            end)
        end)
        local pass, found = open(set, 50, nil, { soft = true, weighted = true })
        local counts = { 0, 0, 0, 0, 0, 0, 0 }
        for _, frame in ipairs((pass(3))) do
            local u, t, expected = frame[1][1], frame[1][2], { 0, 0, 0, 0, 0, 0, 0 }
            expected[helpers.label(u, t) + 1] = u % 2 == 0 and 0.5 or 1
            expected[3] = expected[3] + (u % 2 == 1 and 0 or t % 2 == 0 and 0.5 or 0.25)
            assert.same({ expected, t / 4 }, { frame[2], frame[3] })
            for j, share in ipairs(expected) do
                counts[j] = counts[j] + share * t / 4
            end
        end
        assert.is_true(found.soft)
        support.assert_close({ counts }, found.counts)
    end)

    it("gives labels as distributions, and weights of 1, to a network that takes those", function()
        local frame = open(helpers.set(1), 50, nil, { soft = true, weighted = true })()[1]
        assert.same({ { 0, 0, 0, 1, 0, 0, 0 }, 1 }, { frame[2], frame[3] })
    end)

    it("computes segments' features, resampled, with a dither that is new in each shuffled pass", function()
        local folder = speech.folder({
            ["a.wav"] = speech.wav(speech.noise(16000, 1), { rate = 16000 }),
            ["wav.scp"] = "a a.wav\n",
            segments = "one a 0 0.3\ntwo a 0.3 -1\n",
            text = "two yes\none no\n",
        })
        local function frontend(dither)
            local features = { sample_frequency = 8000, allow_downsample = true, num_mel_bins = 5, dither = dither }
            return { features = features }
        end
        local pass, _, plain = open({ data = folder, root = folder }, 1, frontend(0))
        local frames, path = pass(), folder .. "/a.wav"
        local expected = plain.features:compute_files({ { name = path, stop = 0.3 }, { name = path, start = 0.3 } })
        support.assert_close(expected, port(frames, 1))
        assert.same({ { 0 }, { 1 } }, { frames[1][2], frames[#frames][2] })

        for _, buffer_size in ipairs({ 1, 1000 }) do
            pass = open({ data = folder, root = folder }, buffer_size, frontend(100))
            local function sorted(key)
                local values = port(port(pass(key), 1), 1)
                table.sort(values)
                return values
            end
            assert.same(sorted(1), sorted(1))
            assert.not_same(sorted(1), sorted(2))
            assert.same(sorted(), sorted())
            assert.not_same(sorted(3), sorted(4))
        end
    end)

    it("scales a frame's output and gradient by its weight, and by bp_err too", function()
        local Real = support.class(device, "double")
        local conf = { dim_in = { 2, 1, 1 }, dim_out = { 1 }, compressed = true }
        local layer = nerv.SoftmaxCELayer("ce", { cumat_type = Real }, conf)
        local input = { Real(2, 2), Real.from_table({ { 0 }, { 1 } }), Real.from_table({ { 2 }, { 0.5 } }) }
        local output, gradients = { Real(2, 1) }, { Real(2, 2) }
        layer:init(2)
        layer:propagate(input, output)
        layer:back_propagate({ Real.from_table({ { 3 }, { -1 } }) }, gradients, input, output)
        support.assert_close({ { 2 * math.log(0.5) }, { 0.5 * math.log(0.5) } }, output[1], 1e-12)
        support.assert_close({ { -3, 3 }, { -0.25, 0.25 } }, gradients[1], 1e-12)
    end)

    it("weighs a frame as if it were repeated, in the update and the totals", function()
        local function train(rows, weights)
            nerv.seed(1)
            local gconf = { cumat_type = support.class(device, "double"), lrate = 0.1 * #rows, momentum = 0, wcost = 0 }
            local body = nerv.network(gconf, 3, { nerv.nn.affine(CLASSES) })
            local network = nerv.with_loss(body, { weighted = weights ~= nil })
            local step = nerv.Step(network, "train", #rows)
            for i, t in ipairs(rows) do
                step:inputs(#rows)[1]:rows(i - 1, i):convert(helpers.features(1, 9):rows(t, t + 1))
                step:inputs(#rows)[2]:rows(i - 1, i):fill(t)
                if weights then
                    step:inputs(#rows)[3]:rows(i - 1, i):fill(weights[i])
                end
            end
            step:run(#rows)
            local nodes = step.plan.graph.nodes
            local loss = nodes[#nodes].layer
            return nodes[1].layer.ltp.trans, { { loss.total_ce, loss.total_correct, loss.total_frames } }
        end
        local repeated, weighted = { train({ 1, 1, 1, 4 }) }, { train({ 1, 2, 4 }, { 3, 0, 1 }) }
        support.assert_close(repeated[1], weighted[1], 1e-12)
        support.assert_close(repeated[2], weighted[2], 1e-12)
    end)
end)
