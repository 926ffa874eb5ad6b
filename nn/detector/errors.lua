---A detector's misses and false accepts: as they are, or at every threshold.
local Peaks = require("nerv.detector.peaks")
local check = require("nerv.check")
local class = require("nerv.class")

---A word that was spoken. One without times lies anywhere in its recording.
---@class nerv.Spoken
---@field word string
---@field start? number
---@field stop? number

---@class nerv.OperatingPoint
---@field threshold number
---@field misses integer
---@field false_accepts integer
---@field miss_percent number
---@field per_hour number false accepts

---@class nerv.DetectionErrors
---@field expected integer words in the references
---@field seconds number of audio
---@field private words table<string, true>
---@field private tolerance number
---@field private refractory number
---@field private runs nerv.ScoredDetection[][] the detections by time, cut wherever none has an effect on a later one
---@overload fun(words: string[], options?: {tolerance?: number, refractory?: number}): nerv.DetectionErrors
local DetectionErrors = class("nerv.DetectionErrors")

---@class nerv.ScoredDetection
---@field stop number
---@field confidence number
---@field targets nerv.Spoken[] the words that it may stand for, in order
---@field rival integer the place in its recording of the first detection that may silence it or take its word

DetectionErrors.TOLERANCE = 0.25

---@param words string[] those that count; others are passed over on both sides
---@param options? {tolerance?: number, refractory?: number} in seconds
function DetectionErrors:__init(words, options)
    options = options or {}
    check.known_keys(options, { tolerance = true, refractory = true }, "DetectionErrors")
    self.tolerance = check.within(options.tolerance or DetectionErrors.TOLERANCE, "tolerance", 0, 3600)
    self.refractory = check.within(options.refractory or 0, "refractory", 0, 3600)
    self.words, self.runs, self.expected, self.seconds = {}, {}, 0, 0
    for _, word in ipairs(check.that(type(words) == "table", words, "DetectionErrors: the words", "a list")) do
        self.words[word] = true
    end
end

---Copies of the words that count, sorted by one of their times.
---@private
---@param words any
---@param time "start"|"stop"
---@param name string
---@return table[]
function DetectionErrors:select(words, time, name)
    local kept = {}
    for i, word in ipairs(check.that(type(words) == "table", words, name, "a list of words")) do
        if type(word) ~= "table" then
            check.that(false, word, ("word %d of %s"):format(i, name), "a table")
        elseif self.words[word.word] then
            kept[#kept + 1] = {
                word = word.word,
                start = word.start and check.number(word.start, "a start") or -math.huge,
                stop = word.stop and check.number(word.stop, "a stop") or math.huge,
                confidence = check.within(word.confidence or 1, "a confidence", 0, 1),
                place = i,
            }
        end
    end
    table.sort(kept, function(a, b)
        return a[time] < b[time] or a[time] == b[time] and a.place < b.place
    end)
    return kept
end

---@param spoken table[] by their starts
---@param time number
---@return integer count of those that start by then
local function count_started(spoken, time)
    local low, high = 0, #spoken
    while low < high do
        local middle = math.ceil((low + high) / 2)
        low, high = unpack(spoken[middle].start <= time and { middle, high } or { low, middle - 1 })
    end
    return low
end

---@private
---@param candidates nerv.ScoredDetection[] of a recording
function DetectionErrors:add_runs(candidates)
    local last, reach = #candidates, math.huge
    for first = #candidates, 1, -1 do
        reach = math.min(reach, candidates[first].rival)
        if reach == first then
            table.insert(self.runs, table.move(candidates, first, last, 1, {}))
            last = first - 1
        end
    end
end

---Scores one recording. A detection may stand for a word if its middle is within the tolerance of that.
---@param reference nerv.Spoken[]
---@param detections nerv.Word[]
---@param seconds number
function DetectionErrors:add(reference, detections, seconds)
    local spoken, longest = self:select(reference, "start", "the reference"), 0
    self.expected, self.seconds = self.expected + #spoken, self.seconds + check.within(seconds, "seconds", 0, 1e12)
    for _, word in ipairs(spoken) do
        longest = math.max(longest, word.stop - word.start)
    end
    local candidates, first_for = self:select(detections, "stop", "the detections"), {}
    for place, detection in ipairs(candidates) do
        local middle = check.number((detection.start + detection.stop) / 2, "a detection's time")
        local early, late = middle - self.tolerance, middle + self.tolerance
        local is_rested = place == 1 or Peaks.is_rested(detection.stop, candidates[place - 1].stop, self.refractory)
        detection.targets, detection.rival = {}, is_rested and place or place - 1
        local ended = longest < math.huge and count_started(spoken, early - longest - 1) or 0
        for i = ended + 1, count_started(spoken, late) do
            if spoken[i].word == detection.word and spoken[i].stop >= early then
                table.insert(detection.targets, spoken[i])
                first_for[i] = first_for[i] or place
                detection.rival = math.min(detection.rival, first_for[i])
            end
        end
    end
    self:add_runs(candidates)
end

---@private
---@param run nerv.ScoredDetection[]
---@param threshold number
---@return integer accepted
---@return integer hits
---@return number weakest the lowest confidence that reaches the threshold, up to which these hold; 1 without any
function DetectionErrors:count(run, threshold)
    local hit, hits, accepted, weakest, last_stop = {}, 0, 0, 1, -math.huge
    for _, detection in ipairs(run) do
        if detection.confidence >= threshold then
            weakest = math.min(weakest, detection.confidence)
            if Peaks.is_rested(detection.stop, last_stop, self.refractory) then
                last_stop, accepted = detection.stop, accepted + 1
                for _, target in ipairs(detection.targets) do
                    if not hit[target] then
                        hit[target], hits = true, hits + 1
                        break
                    end
                end
            end
        end
    end
    return accepted, hits, weakest
end

---@private
---@param threshold number
---@param accepted integer
---@param hits integer
---@return nerv.OperatingPoint
function DetectionErrors:point(threshold, accepted, hits)
    local point = { threshold = threshold, misses = self.expected - hits, false_accepts = accepted - hits }
    point.miss_percent = 100 * point.misses / math.max(1, self.expected)
    point.per_hour = point.false_accepts == 0 and 0 or point.false_accepts * 3600 / self.seconds
    return point
end

---@param threshold? number by default every detection counts
---@return nerv.OperatingPoint
function DetectionErrors:at(threshold)
    threshold = check.within(threshold or 0, "the threshold", 0, 1)
    local all_accepted, all_hits = 0, 0
    for _, run in ipairs(self.runs) do
        local accepted, hits = self:count(run, threshold)
        all_accepted, all_hits = all_accepted + accepted, all_hits + hits
    end
    return self:point(threshold, all_accepted, all_hits)
end

---Counts each run again only at the thresholds that leave out one of its detections.
---@private
---@return {accepted: integer, hits: integer}[] changes from each step of the threshold to the next
function DetectionErrors:changes()
    local changes = {}
    for step = 1, Peaks.STEPS do
        changes[step] = { accepted = 0, hits = 0 }
    end
    for _, run in ipairs(self.runs) do
        local step, last_accepted, last_hits = 1, 0, 0
        while step <= Peaks.STEPS do
            local change, accepted, hits, weakest = changes[step], self:count(run, step / Peaks.STEPS)
            change.accepted, change.hits = change.accepted + accepted - last_accepted, change.hits + hits - last_hits
            step, last_accepted, last_hits = math.floor(weakest * Peaks.STEPS), accepted, hits
            while step / Peaks.STEPS <= weakest do
                step = step + 1
            end
        end
    end
    return changes
end

---A point for each run of thresholds with the same errors, rising; it has the highest of them.
---@return nerv.OperatingPoint[]
function DetectionErrors:curve()
    local points, accepted, hits = {}, 0, 0
    for step, change in ipairs(self:changes()) do
        accepted, hits = accepted + change.accepted, hits + change.hits
        local last, point = points[#points], self:point(step / Peaks.STEPS, accepted, hits)
        local is_new = not (last and last.misses == point.misses and last.false_accepts == point.false_accepts)
        points[is_new and #points + 1 or #points] = point
    end
    return points
end

---The point with the fewest errors or, given a budget, with the fewest misses of those that come nearest to keeping it.
---Its threshold is midway through the widest such run.
---@param per_hour? number false accepts
---@return nerv.OperatingPoint
function DetectionErrors:best(per_hour)
    local best, below = nil, 0
    for _, point in ipairs(self:curve()) do
        local excess = per_hour and math.max(0, point.per_hour - per_hour) or 0
        local errors = point.misses + (per_hour and 0 or point.false_accepts)
        local rank, i = { excess, errors, point.false_accepts, below - point.threshold }, 1
        while best and i < #rank and rank[i] == best.rank[i] do
            i = i + 1
        end
        if not best or rank[i] < best.rank[i] then
            best =
                { rank = rank, threshold = math.ceil((below + point.threshold) / 2 * Peaks.STEPS - 0.25) / Peaks.STEPS }
        end
        below = point.threshold
    end
    return self:at(assert(best).threshold)
end

---@param point nerv.OperatingPoint
---@return string lines in the manner of compute-wer
function DetectionErrors:format(point)
    return ("%%MISS %.2f [ %d / %d ]\n"):format(point.miss_percent, point.misses, self.expected)
        .. ("FA/h %.2f [ %d in %.4f h ]\n"):format(point.per_hour, point.false_accepts, self.seconds / 3600)
end

---@return string table of the curve, with tabs and a heading
function DetectionErrors:format_curve()
    local lines = { "threshold\tmisses\tmiss_percent\tfalse_accepts\tfalse_accepts_per_hour\n" }
    for i, p in ipairs(self:curve()) do
        lines[i + 1] = ("%.3f\t%d\t%.2f\t%d\t%.2f\n"):format(
            p.threshold,
            p.misses,
            p.miss_percent,
            p.false_accepts,
            p.per_hour
        )
    end
    return table.concat(lines)
end

return DetectionErrors
