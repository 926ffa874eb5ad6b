---One recording's way through a detector, a chunk of scores at a time.
---
---A detection is a peak of the smoothed posterior. Where peaks lie does not depend on the threshold or the refractory
---time, so a list of all peaks gives the detections for any of those.
local Search = require("nerv.decoder.search")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")

---@class nerv.Peaks: nerv.WordSearch
---@field private detector nerv.Detector
---@field private columns integer[]
---@field private classes integer
---@field private period number
---@field private span integer rows that are averaged
---@field private reach integer rows to each side that a peak has to top
---@field private rows integer so far
---@field private posteriors number[][] by word, a ring of the last `span`
---@field private sums number[] of those
---@field private confidences number[] a ring of the last 2 reach + 1, each that of the best word ...
---@field private leaders integer[] ... which is this
---@field private last_stop number of the last detection
---@field private found nerv.Word[]
---@overload fun(detector: nerv.Detector, columns: integer[], classes: integer, period: number): nerv.Peaks
local Peaks = class("nerv.Peaks")

---Confidences are multiples of one over this, so that they are printed exactly.
Peaks.STEPS = 1000

local PEAK_SECONDS, HALF_A_MILLISECOND = 0.1, 5e-4
local Float = matrix.class("host", "float")

---Whether a refractory time has passed. Times are as good as they are printed.
---@param stop number
---@param last_stop number
---@param refractory number
---@return boolean
function Peaks.is_rested(stop, last_stop, refractory)
    return stop - last_stop > refractory - HALF_A_MILLISECOND
end

---@param detector nerv.Detector
---@param columns integer[] of its words
---@param classes integer
---@param period number
function Peaks:__init(detector, columns, classes, period)
    self.detector, self.columns, self.classes, self.period = detector, columns, classes, period
    self.span = math.max(1, math.floor(detector.smoothing / period + 0.5))
    self.reach = math.max(1, math.floor(PEAK_SECONDS / period + 0.5))
    self.rows, self.last_stop, self.found = 0, -math.huge, {}
    self.posteriors, self.sums, self.confidences, self.leaders = {}, {}, {}, {}
    for word in ipairs(columns) do
        self.posteriors[word], self.sums[word] = {}, 0
    end
end

---Takes the next row's confidence, and judges the row that lies `reach` before it. Of equal ones the first is the peak.
---@private
---@param confidence number
---@param leader integer
function Peaks:push(confidence, leader)
    local ring, size, centre = self.confidences, 2 * self.reach + 1, self.rows - self.reach
    ring[self.rows % size], self.leaders[self.rows % size], self.rows = confidence, leader, self.rows + 1
    local height, stop = ring[centre % size] or 0, (centre + 1) * self.period
    if height < self.detector.threshold or not Peaks.is_rested(stop, self.last_stop, self.detector.refractory) then
        return
    end
    for distance = 1, self.reach do
        if (ring[(centre - distance) % size] or 0) >= height or ring[(centre + distance) % size] > height then
            return
        end
    end
    self.last_stop = stop
    table.insert(self.found, {
        word = self.detector.words[self.leaders[centre % size]],
        start = math.max(0, centre + 1 - self.span) * self.period,
        stop = stop,
        confidence = height,
    })
end

---@param logits any a pointer to one row
---@param classes integer
---@return number
local function log_sum_exp(logits, classes)
    local most, sum = logits[0], 0
    for j = 1, classes - 1 do
        most = math.max(most, logits[j])
    end
    for j = 0, classes - 1 do
        sum = sum + math.exp(logits[j] - most)
    end
    return most + math.log(sum)
end

---@param scores nerv.Matrix
---@return boolean
local function has_nan(scores)
    local sum = scores:sum()
    return sum ~= sum
end

---@param scores nerv.Matrix logits or log-posteriors of the next rows, on any device
function Peaks:feed(scores)
    scores = matrix.as(matrix.check(scores, "the scores"), Float)
    if scores:ncol() ~= self.classes then
        check.fail("the scores have %d columns; they need %d, one for each token", scores:ncol(), self.classes)
    end
    for row = 0, has_nan(scores) and scores:nrow() - 1 or -1 do -- which must not be read through a pointer
        if has_nan(scores[row]) then
            check.fail("row %d has a score that is not finite", self.rows + row)
        end
    end
    local values, stride = scores:pointer()
    local row = 0
    while row < scores:nrow() do -- which also keeps the matrix alive
        local logits, slot, best, leader = values + row * stride, self.rows % self.span, 0, 1
        local total = log_sum_exp(logits, self.classes)
        if total - total ~= 0 then
            check.fail("row %d has a score that is not finite", self.rows)
        end
        for word, column in ipairs(self.columns) do
            local ring, posterior = self.posteriors[word], math.exp(logits[column] - total)
            local sum = self.sums[word] + posterior - (ring[slot] or 0)
            ring[slot], self.sums[word] = posterior, sum
            if sum > best then
                best, leader = sum, word
            end
        end
        self:push(math.floor(best / self.span * Peaks.STEPS + 0.5) / Peaks.STEPS, leader)
        row = row + 1
    end
end

---Removes the detections so far.
---@return nerv.Word[]
function Peaks:take()
    local found = self.found
    self.found = {}
    return found
end

---@return nerv.Hypothesis detections that have not been taken, with the highest confidence as the score
function Peaks:partial()
    local words, score = {}, 0
    for i, word in ipairs(self.found) do
        words[i], score = word, math.max(score, word.confidence)
    end
    return Search.sentence(words, score)
end

---Ends the recording, whose last rows may hold a peak.
---@return nerv.Hypothesis[] hypotheses one
function Peaks:finish()
    for _ = 1, self.reach do
        self:push(0, 1)
    end
    return { self:partial() }
end

return Peaks
