---What the key `detector` adds to a job: a class for each wake word and one for all else, margins around the clips, a
---threshold from validation, and the errors on the test set.
local Acoustics = require("nerv.acoustics")
local DetectionErrors = require("nerv.detector.errors")
local Detector = require("nerv.detector")
local List = require("nerv.list")
local Peaks = require("nerv.detector.peaks")
local check = require("nerv.check")
local class = require("nerv.class")
local config = require("nerv.train.config")
local fs = require("nerv.fs")
local joined = require("nerv.detector.joined")
local log = require("nerv.log")
local sounds = require("nerv.sounds")
local streaming = require("nerv.stream.network")

---@class nerv.Detection
---@field tokens string[]
---@field detector nerv.Detector
---@field private given table the config's `detector`
---@field private is_word table<string, true>
---@field private margin integer frames
---@field private acoustics nerv.Acoustics
---@field private conditions nerv.AcousticsOptions of validation and the test
---@overload fun(settings: table, sets: nerv.Dataset[]): nerv.Detection
local Detection = class("nerv.train.Detection")

local OWN_DEFAULTS = { threshold = "auto", false_accepts = "any", margin = "auto", repeats = 1, noise = "", snr = 10 }
Detection.DEFAULTS = config.merge(Detector.DEFAULTS, OWN_DEFAULTS, "detector")

local OTHER, CACHE_SIZE = "<other>", 256
local SPARE_MARGIN, CARRYING_MARGIN = 0.2, 1 -- seconds
---Every run is measured on the same recordings, whatever its own seed.
local SEEDS = { valid = 1, test = 2 }

---A phrase's words are joined by "_" in a token.
---@param text string
---@return string
local function token_of(text)
    return (text:gsub("%s+", "_"))
end

---@param settings table
---@param sets nerv.Dataset[]
function Detection:__init(settings, sets)
    local given, words = settings.detector, {}
    check.known_keys(given, Detection.DEFAULTS, "detector")
    for _, set in ipairs(sets) do
        if set.features or set.labels or set.weights or not set.words or settings.tokens ~= "labels" then
            check.fail(
                "detector needs recordings with a label each, and no tokens, features or weights; see %s",
                set.name
            )
        end
    end
    if settings.cmvn == "utterance" or settings.cmvn == "speaker" then
        check.that(false, settings.cmvn, "cmvn", '"global" or "none", since a detector hears no whole utterance')
    end
    for key, word in pairs(type(given.words) == "table" and given.words or { given.words }) do
        words[key] = (type(word) == "string" or type(word) == "number") and token_of(tostring(word)) or word
    end
    self.given = config.merge(given, nil, "detector")
    for _, name in ipairs({ "threshold", "false_accepts", "margin" }) do
        self.given[name] = given[name] ~= OWN_DEFAULTS[name] and (tonumber(given[name]) or given[name]) or nil
    end
    check.within(self.given.false_accepts or 0, "detector.false_accepts", 0, 1e6)
    check.within(self.given.margin or 0, "detector.margin", 0, 10)
    check.within(check.integer(given.repeats, "detector.repeats", 1), "detector.repeats", 1, 100)
    check.within(given.snr, "detector.snr", -100, 100)
    local options = { words = words, threshold = self.given.threshold }
    options.smoothing, options.refractory = given.smoothing, given.refractory
    self.detector = check.context("detector", Detector --[[@as function]], options)
    self.tokens, self.is_word = { OTHER }, {}
    for _, word in ipairs(self.detector.words) do
        self.tokens[#self.tokens + 1] = not self.is_word[word] and word or nil
        self.is_word[word] = true
    end
    self.conditions = { noise = { files = given.noise, snr = given.snr, probability = 1 }, name = "detector.noise" }
    self.conditions.allow_pipes, self.conditions.max_skipped = settings.allow_pipes, settings.max_skipped
    self:check_labels(sets[1])
    self:check_labels(sets[2])
end

---@private
---@param set nerv.Dataset
function Detection:check_labels(set)
    local labels, others = {}, 0
    for _, text in ipairs(set:tokens()) do
        labels[token_of(text)], others = true, others + (self.is_word[token_of(text)] and 0 or 1)
    end
    for _, word in ipairs(self.detector.words) do
        if not labels[word] then
            check.fail('%s has no recording of the wake word "%s"; %s', set.name, word, check.suggest(word, labels))
        end
    end
    if others == 0 then
        check.fail("%s has only wake words; a detector also needs recordings of other words", set.name)
    end
end

---@private
---@param text string
---@return string class the text itself, which is no class, where a wake word is one of several words
function Detection:class_of(text)
    local token = token_of(text)
    for word in pairs(self.is_word) do
        if (" " .. text .. " "):find(" " .. word:gsub("_", " ") .. " ", 1, true) or token == word then
            return token
        end
    end
    return OTHER
end

---Checks that the network can stream, settles the margin, and opens the noise of validation and the test.
---@param parts nerv.RecipeParts
---@param report? fun(set: string, flaw: nerv.Flaw)
function Detection:open(parts, report)
    local frontend, reach, obstacle = parts.frontend, streaming.reach(parts.body)
    if not reach then
        return check.fail("a detector has to stream, but %s", obstacle)
    end
    -- Some frames have to see neither the clip nor the margin's end, or the network never learns what a quiet room is.
    local sight = (reach.left + reach.right + 2 * (frontend.context + frontend:delta_reach())) * frontend:period()
    local margin = self.given.margin or math.max(sight + SPARE_MARGIN, reach.carries and CARRYING_MARGIN or 0)
    self.margin = math.floor(margin / frontend:period() + 0.5)
    self.conditions.report = report
    self.acoustics = Acoustics(frontend.features.options.sample_frequency, self.conditions)
end

---Gives a set its classes. Unless it is the test set, it also gets margins, in which its other words may be heard.
---@param options nerv.SurveyOptions
---@param set nerv.Dataset
function Detection:prepare(options, set)
    local classes, others = List(), List()
    classes.name = set.words.name
    for number = 1, set.keys:count() do
        local key, text = set.keys:key(number), set:text(number)
        if text then
            classes:add(key, self:class_of(text))
        end
        if text and classes:get(key) == OTHER and pcall(set.corpus.audio, set.corpus, key) then
            others:add(key, "")
        end
    end
    options.words, options.acoustics = classes, set.name == "valid" and self.acoustics or options.acoustics
    options.margin = set.name ~= "test" and self.margin or nil
    if (options.margin or 0) > 0 then
        local keys = others:each()
        local handle, flaws = sounds.open(function()
            local key = keys()
            return key, key and set.corpus:audio(key)
        end, { name = set.name, rate = self.acoustics.rate, cache_size = CACHE_SIZE })
        options.neighbours = flaws.count < flaws.total and handle or nil -- the survey reports them
    end
end

---@private
---@param model nerv.Model
---@param set nerv.Dataset surveyed
---@return fun(): nerv.JoinedRecording?
---@return nerv.Spoken[] skipped
function Detection:recordings(model, set)
    local clips, skipped = {}, {}
    for number = 1, set.keys:count() do
        local clip = { word = token_of(set:text(number) or "") }
        clip.word = clip.word ~= "" and clip.word or OTHER
        clip.audio = set.handle:length(number) > 0 and set.corpus:audio(set.keys:key(number))
        for _ = 1, set.name == "valid" and self.given.repeats or 1 do
            table.insert(clip.audio and clips or skipped, clip)
        end
    end
    return joined.each(clips, model.frontend.features, self.acoustics, SEEDS[set.name]), skipped
end

---Streams a set through the model, and keeps every peak. In a test set, a wake word that was skipped counts as missed.
---@private
---@param model nerv.Model
---@param set nerv.Dataset
---@return nerv.DetectionErrors
function Detection:measure(model, set)
    local errors = DetectionErrors(self.detector.words, { refractory = self.detector.refractory })
    local recordings, skipped = self:recordings(model, set)
    model.detector = self.detector:with({ threshold = 1 / Peaks.STEPS, refractory = 0 })
    for recording in recordings do
        local stream = model:stream()
        stream:accept(recording.pcm)
        errors:add(recording.words, assert(stream:finish())[1].words, recording.seconds)
    end
    errors:add(set.name == "test" and skipped or {}, {}, 0)
    model.detector = self.detector
    return errors
end

---@param name string
---@param errors nerv.DetectionErrors
---@param point nerv.OperatingPoint
local function report(name, errors, point)
    local format = "%s, joined with noise: at threshold %.3f, %d of %d missed and %d false accepts in %.0f s"
    log.info(format, name, point.threshold, point.misses, errors.expected, point.false_accepts, errors.seconds)
end

---Gives a job the choice of the threshold, and its results.
---@param job nerv.Job
---@param parts nerv.RecipeParts
function Detection:join(job, parts)
    local model, errors = job.model, {}
    function job.tune()
        errors.valid = self:measure(model, parts.sets[2])
        local threshold = self.given.threshold or errors.valid:best(self.given.false_accepts).threshold
        self.detector = self.detector:with({ threshold = threshold })
        model.detector = self.detector
    end
    function job.finish(run)
        local results = { threshold = self.detector.threshold }
        errors.test = parts.sets[3] and self:measure(model, parts.sets[3])
        for _, set in ipairs({ unpack(parts.sets, 2) }) do
            local point, prefix = errors[set.name]:at(results.threshold), set.name == "test" and "test_" or "cv_"
            report(set.name, errors[set.name], point)
            results[prefix .. "misses"], results[prefix .. "false_accepts"] = point.misses, point.false_accepts
            results[prefix .. "false_accepts_per_hour"] = point.per_hour
            if run.writes then
                local directory = run:path(set.name .. "-joined")
                joined.write(directory, (self:recordings(model, set)), self.acoustics.rate)
                fs.write(directory .. "/curve.tsv", errors[set.name]:format_curve())
            end
        end
        return results
    end
end

return Detection
