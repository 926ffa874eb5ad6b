-- CTC, against a sum over all paths, the textbook recursion and PyTorch.
local helpers = require("tests.nn.helpers")
local json = require("nerv.json")
local support = require("tests.support")

local math, nn = math, nerv.nn -- busted is slow to look a global up, and the oracles make millions of calls

local function log_add(a, b)
    local high = math.max(a, b)
    return high == -math.huge and high or high + math.log(math.exp(a - high) + math.exp(b - high))
end

local function log_softmax(row)
    local total, result = -math.huge, {}
    for _, x in ipairs(row) do
        total = log_add(total, x)
    end
    for k, x in ipairs(row) do
        result[k] = x - total
    end
    return result
end

-- Each oracle takes an utterance's log-probabilities and labels. It returns the log-likelihood, having called
-- visit(t, class, log_probability) for sets of paths that together make up all that pass there.
local function all_paths(frames, labels, visit)
    local wanted, total, path = table.concat(labels, " "), -math.huge, {}
    local function extend(t, score, spelt)
        if t <= #frames then
            for k = 0, #frames[t] - 1 do
                path[t] = k
                local adds = k ~= 0 and k ~= path[t - 1]
                extend(t + 1, score + frames[t][k + 1], adds and (spelt == "" and "" or spelt .. " ") .. k or spelt)
            end
        elseif spelt == wanted then
            total = log_add(total, score)
            for i = 1, #frames do
                visit(i, path[i], score)
            end
        end
    end
    extend(1, 0, "")
    return total
end

local function textbook(frames, labels, visit)
    local states, alpha, beta, none = { 0 }, {}, {}, -math.huge
    for _, label in ipairs(labels) do
        states[#states + 1], states[#states + 2] = label, 0
    end
    local function entering(line, s, step)
        local skipped = states[s + 2 * step] ~= states[s] and line[s + 2 * step] or none
        return log_add(log_add(line[s], line[s + step] or none), skipped)
    end
    for t, frame in ipairs(frames) do
        alpha[t] = {}
        for s, class in ipairs(states) do
            alpha[t][s] = frame[class + 1] + (t > 1 and entering(alpha[t - 1], s, -1) or s <= 2 and 0 or none)
        end
    end
    for t = #frames, 1, -1 do
        local line = {}
        for s, class in ipairs(states) do
            local rest = t < #frames and entering(beta, s, 1) or s >= #states - 1 and 0 or none
            line[s] = rest + frames[t][class + 1]
            visit(t, class, alpha[t][s] + rest)
        end
        beta = line
    end
    return log_add(beta[1], beta[2] or none)
end

-- A list of {logits, labels}, with logits that bf16 holds exactly. Each case is {frames, labels or their number}.
local function utterances(classes, cases, spread)
    local random, list = support.random(classes + #cases), {}
    for i, case in ipairs(cases) do
        local labels = type(case[2]) == "table" and case[2] or {}
        for j = 1, type(case[2]) == "number" and case[2] or 0 do
            labels[j] = math.floor(random(1, classes))
        end
        local logits = support.rows(case[1], classes, function()
            return math.floor(random(-64, 64)) / 16 * (spread or 1)
        end)
        list[i] = { logits = logits, labels = labels }
    end
    return list
end

local function expect(oracle, list)
    local scores, gradient = {}, {}
    for i, utterance in ipairs(list) do
        local frames, passing = {}, {}
        for t, row in ipairs(utterance.logits) do
            frames[t], passing[t] = log_softmax(row), {}
        end
        local score = oracle(frames, utterance.labels, function(t, class, value)
            passing[t][class + 1] = log_add(passing[t][class + 1] or -math.huge, value)
        end)
        for t, frame in ipairs(frames) do
            local row = {}
            for k, value in ipairs(frame) do
                row[k] = score > -math.huge and math.exp(value) - math.exp((passing[t][k] or -math.huge) - score) or 0
            end
            gradient[#gradient + 1] = row
        end
        scores[i] = { score }
    end
    return scores, gradient
end

-- The inputs of the loss, and the lengths.
local function pack(list, device, element)
    local rows, lengths, width = {}, {}, 1
    for i, utterance in ipairs(list) do
        lengths[i], width = #utterance.logits, math.max(width, #utterance.labels)
        for _, row in ipairs(utterance.logits) do
            rows[#rows + 1] = row
        end
    end
    local targets = support.matrix(device, element, #list, width, function(i, j)
        return list[i + 1].labels[j + 1] or -1
    end)
    return { support.class(device, element).from_table(rows), targets }, lengths
end

local function new_layer(gconf, input)
    return nerv.CTCLayer("ctc", gconf, { dim_in = { input[1]:ncol(), input[2]:ncol() }, dim_out = { 1 } })
end

-- The op alone, in any type, on a layout with guard rows, tail rows and a spare slot.
local function compute(list, device, element)
    local Layout, real = require("nerv.layout"), element == "double" and "double" or "float"
    local input, lengths = pack(list, device, real)
    local frames, slots, place, ones = input[1]:nrow(), #list + 1, input[1].place, {}
    for i = 1, #list do
        ones[i] = 1
    end
    local layout, by_slot = Layout(place, frames + 3, slots, frames, 1), Layout(place, slots, slots, 1, 0)
    layout:set(lengths)
    by_slot:set(ones)
    local function roomy(rows, m, type)
        local result = support.class(device, type)(rows, m:ncol() + 1):cols(1)
        result:rows(0, m:nrow()):convert(m)
        return result
    end
    local tight, logits = roomy(layout.capacity, input[1], element), roomy(layout.rows, input[1], element)
    layout:pad(logits, tight)
    local gradient, scores = logits:create(), support.class(device, real)(slots, 1)
    local tally = support.class(device, "double")(slots, 3)
    gradient:fill(7)
    scores:fill(7)
    require("nerv.core").ctc({
        layout = layout.handle,
        utterances = by_slot.handle,
        logits = logits,
        targets = roomy(slots, input[2], "int"),
        log_likelihood = scores,
        gradient = gradient,
        tally = tally,
    })
    layout:unpad(tight, gradient)
    layout:pad(logits, tight)
    support.assert_close(logits, gradient) -- so the padding's gradient is zero
    assert.equal(0, scores:get_elem(#list))
    return scores:rows(0, #list):to_table(), tight:rows(0, frames):to_table(), tally:colsum():to_table()[1]
end

local PYTORCH = [[
import json, sys, torch
scores, gradient = [], []
for utterance in json.load(open(sys.argv[1])):
    x = torch.tensor(utterance["logits"], dtype=torch.double, requires_grad=True)
    y = torch.tensor(list(utterance["labels"]), dtype=torch.long)
    loss = torch.nn.functional.ctc_loss(x.log_softmax(1), y, [len(x)], [len(y)], reduction="sum")
    loss.backward()
    scores.append([-loss.item()])
    gradient += x.grad.tolist()
print(json.dumps([scores, gradient]))
]]

describe("CTC", function()
    local from_pytorch, wide, wide_results -- slow to make, and the same for every device and type

    support.each_device_and_type(support.real_types, function(device, element)
        local function assert_results(scores, gradient, list)
            local found_scores, found_gradient, totals = compute(list, device, element)
            support.assert_close(scores, found_scores, element == "double" and 1e-12 or 1e-5)
            support.assert_close(gradient, found_gradient, ({ double = 1e-10, float = 3e-5, bf16 = 4e-3 })[element])
            return totals
        end
        local function assert_matches(oracle, list)
            local scores, gradient = expect(oracle, list)
            return assert_results(scores, gradient, list), scores
        end

        it("sums all paths", function()
            local cases = { { 1, { 2 } }, { 5, { 1, 2 } }, { 6, { 3, 3 } }, { 6, { 1, 2, 1 } }, { 5, { 2, 2, 2 } } }
            assert_matches(all_paths, utterances(4, cases))
        end)

        it("gives an empty target the loss of all blanks", function()
            assert_matches(all_paths, utterances(3, { { 4, {} }, { 1, {} }, { 3, { 1 } } }))
        end)

        it("counts utterances that are too short, gives them no gradient, and trains the rest", function()
            local cases = { { 2, { 1, 1 } }, { 3, { 1, 1 } }, { 2, { 1, 2, 1 } }, { 0, { 1 } }, { 0, {} } }
            local totals, scores = assert_matches(all_paths, utterances(3, cases))
            assert.same({ -math.huge, -math.huge, -math.huge }, { scores[1][1], scores[3][1], scores[4][1] })
            support.assert_close({ { -scores[2][1], 3, 3 } }, { totals }, 1e-5)
        end)

        it("takes logits that are hundreds apart, or -inf", function()
            assert_matches(textbook, utterances(6, { { 30, 9 }, { 12, 5 } }, 128))
            local list = utterances(4, { { 5, { 1, 2 } } })
            list[1].logits[1][1], list[1].logits[3][2], list[1].logits[4][4] = -math.huge, -math.huge, -math.huge
            assert_matches(all_paths, list)
        end)

        it("takes any number of classes and of labels", function()
            assert_matches(textbook, utterances(72, { { 90, 31 }, { 70, 32 }, { 101, 60 }, { 7, 1 } }))
            assert_matches(textbook, utterances(2, { { 40, 17 } }))
            wide = wide or utterances(9, { { 670, 530 }, { 20, 3 } })
            wide_results = wide_results or { expect(textbook, wide) }
            assert_results(wide_results[1], wide_results[2], wide)
        end)

        it("gives an utterance the same bits again, alone, and on any number of threads", function()
            local list, threads =
                utterances(5, { { 150, 40 }, { 200, 70 }, { 90, 12 } }), nerv.device_info("host").threads
            finally(function()
                nerv.set_threads(threads)
            end)
            local scores, gradient = compute(list, device, element)
            nerv.set_threads(3)
            assert.same({ scores, gradient }, { unpack({ compute(list, device, element) }, 1, 2) })
            local alone = { compute({ list[1] }, device, element) }
            assert.same({ scores[1], { unpack(gradient, 1, 150) } }, { alone[1][1], alone[2] })
        end)

        it("matches PyTorch", function()
            local python = os.getenv("NERV_TEST_PYTHON") or support.skip("needs NERV_TEST_PYTHON")
            local list = utterances(11, { { 60, 20 }, { 33, 0 }, { 9, { 4, 4, 4, 4, 4 } }, { 400, 300 } })
            local script, data = support.temp_file("ctc.py", PYTORCH), support.temp_file("x.json", json.encode(list))
            from_pytorch = from_pytorch or support.shell(("%s %s %s"):format(python, script, data))
            assert.equal(0, from_pytorch.status, from_pytorch.stderr)
            local results = json.decode(from_pytorch.stdout, "PyTorch's results")
            assert_results(results[1], results[2], list)
        end)
    end)

    support.each_device(function(device)
        local list = utterances(4, { { 6, { 1, 1 } }, { 3, {} }, { 7, { 2, 3, 2 } } })

        it("passes the gradient check, with and without its output", function()
            local gconf, input, lengths = helpers.gconf(device), pack(list, device, "float")
            assert.is_true(nerv.gradcheck(new_layer(gconf, input), { input = input, lengths = lengths }) < 1e-6)
            local network = nerv.with_loss(nerv.network(gconf, 3, { nn.affine(5) }), { ctc = 2 })
            assert.is_true(nerv.gradcheck(network, { lengths = { 5, 4 } }) < 1e-6)
        end)

        it("is as precise in float over minutes of frames", function()
            local long = utterances(5, { { 10000, 150 } })
            local expected, found = { compute(long, device, "double") }, { compute(long, device, "float") }
            support.assert_close(expected[1], found[1], 1e-6)
            support.assert_close(expected[2], found[2], 3e-5)
        end)

        it("keeps totals until init", function()
            local input, lengths = pack({ list[1], utterances(4, { { 1, 2 } })[1] }, device, "float")
            local layer, output = new_layer(helpers.gconf(device), input), { support.class(device, "float")(2, 1) }
            layer:init(7)
            for _ = 1, 2 do
                layer:propagate(input, output, { lengths = lengths })
            end
            local score = expect(all_paths, { list[1] })[1][1]
            support.assert_close({ { score }, { -math.huge } }, output[1], 1e-5)
            local totals = { layer.total_ctc, layer.total_frames, layer.total_too_short }
            support.assert_close({ { -2 * score, 12, 2 } }, { totals }, 1e-5)
            layer:init(7)
            assert.same({ 0, 0, 0 }, { layer.total_ctc, layer.total_frames, layer.total_too_short })
        end)
    end)

    helpers.each_device(function(device)
        local function new_network(precision)
            nerv.seed(1)
            local gconf = helpers.gconf(device, { precision = precision })
            return nerv.network(gconf, { 5, 3 }, function(x, targets)
                nn.ctc()(nn.chain({ nn.affine(8), nn.tanh(), nn.affine(5) })(x), targets)
            end)
        end
        local function batch(number)
            local cases = { { 9, 3 }, { 4 + number % 2, 1 }, { 2, { 3, 3 } }, { 6, 0 }, { 5, 2 } }
            return pack(utterances(5, { unpack(cases, 1, 3 + number % 3) }), device, "float")
        end
        local function train(network, run, batches)
            for number = 1, batches do
                run(batch(number))
            end
            return helpers.weights(network)
        end
        local function stepper(network)
            local step = nerv.Step(network, "train", 32)
            return function(input, lengths)
                helpers.run_step(step, input, lengths)
            end, step
        end

        for precision, tolerance in pairs({ fp32 = 1e-5, bf16 = 3e-2 }) do
            it("trains in one pass as it does in two, in " .. precision, function()
                local expected = helpers.with_planning(false, function()
                    local network = new_network("fp32")
                    network:init(32)
                    return train(network, function(input, lengths)
                        helpers.run_calls(network, input, lengths)
                    end, 20)
                end)
                helpers.with_planning(true, function()
                    local network = new_network(precision)
                    local run, step = stepper(network)
                    assert.is_true(helpers.distance(expected, helpers.weights(network)) > 0.5)
                    helpers.assert_same_weights(expected, train(network, run, 20), tolerance)
                    for _, instruction in ipairs(step.plan.phases.step) do
                        assert.is_false(instruction.phase == "back_propagate" and instruction.name == 'layer "ctc1"')
                    end
                end)
            end)
        end

        it("skips a step whose loss is not finite", function()
            local network = new_network()
            local run, step = stepper(network)
            local before, input, lengths = train(network, run, 2), batch(1)
            input[1]:set_elem(7, 0 / 0)
            run(input, lengths)
            assert.same(before, helpers.weights(network))
            assert.equal(1, (step:skipped()))
            assert.is_not.same(before, train(network, run, 1))
        end)

        it("reports a bad label, and changes nothing", function()
            for _, label in ipairs({ 0, 5, -2, -1 }) do
                local network = new_network()
                local before, input, lengths = helpers.weights(network), batch(1)
                input[2]:set_elem(1, label)
                local message = ("a label in row 0 is %d; it needs to be a whole number from 1 to 4"):format(label)
                support.assert_error(function()
                    stepper(network)(input, lengths)
                    nerv.synchronize()
                end, 'layer "ctc1"', message)
                assert.same(before, helpers.weights(network))
            end
        end)
    end)
end)
