---What finds wake words in a network's scores: the words, a threshold, smoothing and a refractory time
---(docs/detection.md).
local Peaks = require("nerv.detector.peaks")
local check = require("nerv.check")
local class = require("nerv.class")

---@class nerv.DetectorOptions
---@field words? string[] tokens of the model
---@field threshold? number the least confidence of a detection
---@field smoothing? number seconds over which posteriors are averaged
---@field refractory? number seconds after a detection in which there is no other

---Its settings are fields, to be read; `with` changes them.
---@class nerv.Detector
---@field words string[]
---@field threshold number
---@field smoothing number
---@field refractory number
---@overload fun(options: nerv.DetectorOptions): nerv.Detector
local Detector = class("nerv.Detector")

Detector.DEFAULTS = { words = {}, threshold = 0.5, smoothing = 0.2, refractory = 1 }

local RANGES = { threshold = { 1 / Peaks.STEPS, 1 }, smoothing = { 0, 10 }, refractory = { 0, 3600 } }

---@param options nerv.DetectorOptions
function Detector:__init(options)
    check.known_keys(options, Detector.DEFAULTS, "Detector")
    local words = options.words --[[@as string[] ]]
    local is_list = type(words) == "table" and #words > 0 and #words == #check.sorted_keys(words)
    self.words = {}
    for i, word in ipairs(check.that(is_list, words, "words", 'a list of at least one, such as {"seven"}')) do
        local is_word = type(word) == "string" and word:find("^%S+$")
        self.words[i] = check.that(is_word, word, ("words[%d]"):format(i), "a string without spaces")
    end
    for _, name in ipairs(check.sorted_keys(RANGES)) do
        local value = options[name] == nil and Detector.DEFAULTS[name] or options[name]
        self[name] = check.within(value, name, unpack(RANGES[name]))
    end
end

---@return nerv.DetectorOptions options from which an equal one can be made
function Detector:describe()
    return { words = self.words, threshold = self.threshold, smoothing = self.smoothing, refractory = self.refractory }
end

---@param changes nerv.DetectorOptions
---@return nerv.Detector
function Detector:with(changes)
    check.known_keys(changes, Detector.DEFAULTS, "Detector")
    local options = self:describe()
    for name, value in pairs(changes) do
        options[name] = value
    end
    return Detector(options)
end

---@param tokens? string[] the names of a network's outputs
---@return integer[] columns of its words among those, from 0
function Detector:columns(tokens)
    local places, columns = {}, {}
    for i, token in ipairs(tokens or check.fail("the model has no tokens, so it has no word to detect")) do
        places[token] = i - 1
    end
    for i, word in ipairs(self.words) do
        columns[i] = places[word] or check.fail('the model has no token "%s"; %s', word, check.suggest(word, places))
    end
    return columns
end

---Starts on one recording.
---@param tokens string[] the names of the scores' columns
---@param period number seconds from one of their rows to the next
---@return nerv.Peaks
function Detector:search(tokens, period)
    if period == math.huge then
        check.fail("the network pools each utterance to one row; a detector needs a row for every few frames")
    end
    return Peaks(self, self:columns(tokens), #tokens, check.within(period, "the period", 1e-4, 1e4))
end

return Detector
