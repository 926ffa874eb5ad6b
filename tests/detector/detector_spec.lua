-- The detector on given scores, and the count of its errors.
local support = require("tests.support")

local TOKENS, PERIOD = { "<other>", "go", "stop" }, 0.05

-- Scores in which "go" has these posteriors, and "stop" those of the second list.
local function scores_of(go, stop)
    return support.matrix("cpu", "float", #go, 3, function(t, j)
        local own = { nil, go[t + 1], stop and stop[t + 1] or 0 }
        own[1] = 1 - own[2] - own[3]
        return 7 + math.log(math.max(own[j + 1], 1e-30))
    end)
end

-- Each detection as "word start stop confidence".
local function spelled(words)
    local lines = {}
    for i, word in ipairs(words) do
        lines[i] = ("%s %.2f %.2f %g"):format(word.word, word.start, word.stop, word.confidence)
    end
    return lines
end

local function detector(changes)
    return nerv.Detector({ words = { "go", "stop" }, smoothing = 0, refractory = 0 }):with(changes)
end

local function detect(changes, scores, chunk)
    local search = detector(changes):search(TOKENS, PERIOD)
    for first = 0, scores:nrow() - 1, chunk or scores:nrow() do
        search:feed(scores:rows(first, math.min(scores:nrow(), first + (chunk or math.huge))))
    end
    return search:finish()[1].words
end

local function wandering(count, seed)
    local random, go, level = support.random(seed), {}, 0
    for t = 1, count do
        level = 0.7 * level + random(-2, 2)
        go[t] = 1 / (1 + math.exp(1 - level))
    end
    return scores_of(go)
end

describe("a detector", function()
    it(
        "gives each peak that reaches the threshold once, at the first row of a plateau, and at the very ends",
        function()
            local scores = scores_of({ 0.6, 0.5, 0, 0, 0.7, 0.9, 0.9, 0.9, 0.9, 0.9, 0, 0, 0.49, 0, 0, 0.5 })
            assert.same({ "go 0.00 0.05 0.6", "go 0.25 0.30 0.9", "go 0.75 0.80 0.5" }, spelled(detect({}, scores)))
        end
    )

    it("smooths a spike away, and counts the time before the start as silence", function()
        local scores = scores_of({ 1, 0, 0, 0, 0, 0, 0.8, 0.6, 0.8, 0.6, 0, 0 })
        assert.same({ "go 0.30 0.50 0.7" }, spelled(detect({ smoothing = 0.2, threshold = 0.3 }, scores)))
    end)

    it("rests after a detection of any of its words", function()
        local scores = scores_of({ 0.6, 0, 0, 0, 0, 0, 0.7, 0, 0, 0.9 }, { 0, 0, 0, 0.8, 0, 0, 0, 0, 0, 0 })
        assert.same({ "go 0.00 0.05 0.6", "stop 0.15 0.20 0.8" }, { unpack(spelled(detect({}, scores)), 1, 2) })
        assert.same({ "go 0.00 0.05 0.6", "go 0.30 0.35 0.7" }, spelled(detect({ refractory = 0.3 }, scores)))
        assert.same({ "stop 0.15 0.20 0.8" }, spelled(detect({ words = { "stop" } }, scores)))
    end)

    it("gives a detection 0.1 s after its peak, and the same ones however the scores are cut", function()
        local search = detector({}):search(TOKENS, PERIOD)
        search:feed(scores_of({ 0, 0.9, 0.3 }))
        assert.same({}, search:take())
        search:feed(scores_of({ 0.2 }))
        assert.equal("go", search:partial().text)
        assert.same({ 1, 0 }, { #search:take(), #search:finish()[1].words })
        local scores, changes = wandering(500, 1), { smoothing = 0.15, refractory = 0.4, threshold = 0.3 }
        assert.is_true(#detect(changes, scores) > 10)
        for _, chunk in ipairs({ 1, 7 }) do
            assert.same(detect(changes, scores), detect(changes, scores, chunk))
        end
    end)

    it("refuses settings and scores that cannot work", function()
        local nan = scores_of({ 0, 0 })
        nan:set_elem(4, 0 / 0)
        for message, case in pairs({
            ["threshold is 0; it needs to be a number from 0.001 to 1"] = { { threshold = 0 } },
            ["smoothing is -1"] = { { smoothing = -1 } },
            ['did you mean "refractory"'] = { { refactory = 1 } },
            ['words is "go"'] = { { words = "go" } },
            ["a string without spaces"] = { { words = { "go on" } } },
            ['no token "stip"; did you mean "stop"'] = { { words = { "stip" } } },
            ["the scores have 2 columns; they need 3"] = { {}, nan:cols(0, 2) },
            ["row 1 has a score that is not finite"] = { {}, nan },
        }) do
            support.assert_error(function()
                detect(case[1], case[2] or nan)
            end, message)
        end
    end)
end)

describe("a detector's errors", function()
    local function at(word, time, confidence)
        return { word = word, start = time - 0.1, stop = time + 0.1, confidence = confidence }
    end

    it("count one hit for each word, within the tolerance, and all else as false accepts", function()
        local errors = nerv.DetectionErrors({ "go", "stop" })
        local spoken = { at("go", 9), at("go", 1), at("stop", 3), at("go", 5), at("no", 7) }
        errors:add(spoken, { at("go", 1.3), at("go", 0.7), at("go", 3), at("go", 5.4), at("no", 9), at("go", 7) }, 900)
        errors:add({ { word = "go" }, { word = "go" } }, { at("go", 2) }, 900)
        assert.equal("%MISS 66.67 [ 4 / 6 ]\nFA/h 8.00 [ 4 in 0.5000 h ]\n", errors:format(errors:at()))
    end)

    it("come out of one list of peaks as they do from a detector with each threshold", function()
        local scores, spoken = wandering(2000, 2), {}
        for i = 1, 30 do
            spoken[i] = at("go", 3.1 * i)
        end
        local replayed = nerv.DetectionErrors({ "go" }, { refractory = 0.6 })
        replayed:add(spoken, detect({ threshold = 0.001, smoothing = 0.1 }, scores), 100)
        local curve = replayed:curve()
        assert.is_true(#curve > 30)
        assert.same({ 1, 30, 0 }, { curve[#curve].threshold, curve[#curve].misses, curve[#curve].false_accepts })
        for _, point in ipairs(curve) do
            local direct = nerv.DetectionErrors({ "go" })
            direct:add(spoken, detect({ threshold = point.threshold, smoothing = 0.1, refractory = 0.6 }, scores), 100)
            assert.same(point, direct:at(point.threshold))
        end
    end)

    it("have on their curve what each threshold gives, also where detections compete for words", function()
        local random = require("tests.support").random(1)
        local spoken, found = { { word = "stop" } }, {}
        for i = 1, 150 do
            spoken[i + 1] = i <= 40 and at("go", random(0, 60)) or nil
            found[i] = at(i % 30 == 0 and "stop" or "go", random(0, 60), math.floor(random(0, 1001)) / 1000)
        end
        for _, refractory in ipairs({ 0, 0.3 }) do
            local errors = nerv.DetectionErrors({ "go", "stop" }, { refractory = refractory })
            errors:add(spoken, found, 60)
            for _, point in ipairs(errors:curve()) do
                local kept, last = {}, -1
                table.sort(found, function(a, b)
                    return a.stop < b.stop
                end)
                for _, word in ipairs(found) do
                    if word.confidence >= point.threshold and word.stop - last > refractory - 5e-4 then
                        kept[#kept + 1], last = word, word.stop
                    end
                end
                local taken, hits = {}, 0
                for _, word in ipairs(kept) do
                    local first
                    for _, said in ipairs(spoken) do
                        local near = not said.start or math.abs(said.start - word.start) <= 0.35
                        if said.word == word.word and near and not taken[said] then
                            first = first and first.start < said.start and first or said
                        end
                    end
                    taken[first or word], hits = true, hits + (first and 1 or 0)
                end
                assert.same({ 41 - hits, #kept - hits }, { point.misses, point.false_accepts })
            end
        end
    end)

    it("choose a threshold midway through the best run, within any budget", function()
        local errors = nerv.DetectionErrors({ "go" })
        local found = { at("go", 1, 0.9), at("go", 3, 0.4), at("go", 5, 0.3), at("go", 7, 0.6), at("go", 9, 0.1) }
        errors:add({ at("go", 1), at("go", 3), at("go", 5) }, found, 3600)
        local function chosen(budget)
            local point = errors:best(budget)
            return { point.threshold, point.misses, point.false_accepts }
        end
        assert.same({ { 0.2, 0, 1 }, { 0.75, 2, 0 }, { 0.2, 0, 1 } }, { chosen(), chosen(0.5), chosen(100) })
    end)
end)
