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
---@field private detections nerv.Candidate[] by recording, and then by time
---@overload fun(words: string[], options?: {tolerance?: number, refractory?: number}): nerv.DetectionErrors
local DetectionErrors = class("nerv.DetectionErrors")

---@class nerv.Candidate
---@field recording table the same for all of one
---@field stop number
---@field confidence number
---@field targets nerv.Spoken[] the words that it may stand for, in order

DetectionErrors.TOLERANCE = 0.25

---@param words string[] those that count; others are passed over on both sides
---@param options? {tolerance?: number, refractory?: number} in seconds
function DetectionErrors:__init(words, options)
    options = options or {}
    check.known_keys(options, { tolerance = true, refractory = true }, "DetectionErrors")
    self.tolerance = check.within(options.tolerance or DetectionErrors.TOLERANCE, "tolerance", 0, 3600)
    self.refractory = check.within(options.refractory or 0, "refractory", 0, 3600)
    self.words, self.detections, self.expected, self.seconds = {}, {}, 0, 0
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
        check.that(type(word) == "table", word, ("word %d of %s"):format(i, name), "a table")
        if self.words[word.word] then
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
    for _, detection in ipairs(self:select(detections, "stop", "the detections")) do
        local middle = check.number((detection.start + detection.stop) / 2, "a detection's time")
        local early, late = middle - self.tolerance, middle + self.tolerance
        detection.recording, detection.targets = spoken, {}
        local ended = longest < math.huge and count_started(spoken, early - longest - 1) or 0
        for i = ended + 1, count_started(spoken, late) do
            if spoken[i].word == detection.word and spoken[i].stop >= early then
                table.insert(detection.targets, spoken[i])
            end
        end
        table.insert(self.detections, detection)
    end
end

---@private
---@param detections nerv.Candidate[]
---@param threshold number
---@return nerv.OperatingPoint
---@return nerv.Candidate[] those that reach the threshold
function DetectionErrors:count(detections, threshold)
    local reaching, hit, hits, accepted = {}, {}, 0, 0
    local last = { stop = 0 } ---@type table
    for _, detection in ipairs(detections) do
        if detection.confidence >= threshold then
            reaching[#reaching + 1] = detection
            if last.recording ~= detection.recording or Peaks.is_rested(detection.stop, last.stop, self.refractory) then
                last, accepted = detection, accepted + 1
                for _, target in ipairs(detection.targets) do
                    if not hit[target] then
                        hit[target], hits = true, hits + 1
                        break
                    end
                end
            end
        end
    end
    local point = { threshold = threshold, misses = self.expected - hits, false_accepts = accepted - hits }
    point.miss_percent = 100 * point.misses / math.max(1, self.expected)
    point.per_hour = point.false_accepts == 0 and 0 or point.false_accepts * 3600 / self.seconds
    return point, reaching
end

---@param threshold? number by default every detection counts
---@return nerv.OperatingPoint
function DetectionErrors:at(threshold)
    return (self:count(self.detections, check.within(threshold or 0, "the threshold", 0, 1)))
end

---A point for each run of thresholds with the same errors, rising; it has the highest of them.
---@return nerv.OperatingPoint[]
function DetectionErrors:curve()
    local points, detections = {}, self.detections
    for step = 1, Peaks.STEPS do
        local last, point, reaching = points[#points], self:count(detections, step / Peaks.STEPS)
        detections = reaching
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
