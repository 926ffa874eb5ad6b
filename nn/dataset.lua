---A data set as a config gives it: the tables that hold its utterances, and a survey of what they contain.
---docs/training-data.md describes the forms.
local Corpus = require("nerv.corpus")
local Flaws = require("nerv.flaws")
local List = require("nerv.list")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local fs = require("nerv.fs")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local random = require("nerv.random")

---@class nerv.Survey
---@field frames integer of the usable utterances
---@field trimmed integer utterances
---@field most_labels integer in a row of its targets
---@field checksum integer of their features and targets
---@field soft boolean whether its targets are more than one label per frame
---@field stats nerv.Matrix for CMVN, over frames with their deltas
---@field counts nerv.Matrix 1 x classes
---@field flaws nerv.Flaws
---@field record? nerv.SurveyRecord if asked for, unless the set is kept in memory or runs commands

---@alias nerv.SurveyRecord {words: nerv.Matrix, flaws: table} see speech/loader/record.h, and nerv.Flaws' kinds

---@class nerv.SurveyOptions
---@field frontend nerv.Frontend
---@field classes integer
---@field tokens? string[] the classes' names, for a set that has a word for each utterance
---@field buffer_size? integer frames in a buffer of single frames or of streams
---@field targets? "frames"|"utterance"|"sequence" for the loader of utterances; without it, for that of frames
---@field encode? fun(text: string): integer[]?, string? a transcript's labels, or why it has none
---@field stride? integer the network's
---@field speeds? number[] training draws one for each epoch and utterance
---@field acoustics? nerv.Acoustics drawn as the dither is
---@field margin? integer frames of class 0 that each recording gains at each end, ...
---@field neighbours? any ... in which this collection of nerv.sounds may be heard
---@field words? nerv.List each utterance's label, in place of its text
---@field max_frames? integer in an utterance
---@field cache_size? number MB; a set of utterances that fits, at all speeds, is kept
---@field seed? integer of the dither; the sequence of keys is left alone, so a test set does not change training
---@field report? fun(flaw: nerv.Flaw)
---@field recorded? boolean asks for a record, ...
---@field earlier? nerv.SurveyRecord ... and one from the same options saves the reading, if no file has been touched

---@class nerv.DatasetOptions
---@field from_audio? boolean passes over a feats.scp
---@field allow_pipes? boolean
---@field unlabelled? boolean

---@class nerv.Dataset
---@field name string
---@field keys nerv.Keyed its utterances
---@field features? nerv.Archive
---@field corpus? nerv.Corpus
---@field targets? nerv.Archive alignments or posteriors
---@field words? nerv.List without those, a label for each utterance
---@field labels? nerv.Archive a sequence of labels for each utterance
---@field weights? nerv.Archive
---@field handle any the C struct, from the survey on
---@field found nerv.Survey likewise
---@field targeting "frames"|"utterance"|"sequence" likewise
---@field stride integer likewise
---@field buffer_size integer likewise
---@field varies boolean likewise: whether its audio is drawn anew for each pass of training
---@field opened_by? nerv.Loader loaders may take turns, a pass at a time
---@field unlabelled? boolean its own targets are passed over, and all utterances are of one class
---@field private utt2spk? string
---@overload fun(given: any, name: string, options?: nerv.DatasetOptions): nerv.Dataset
local Dataset = class("nerv.Dataset")

local KEYS = {
    data = true,
    features = true,
    alignments = true,
    posteriors = true,
    labels = true,
    weights = true,
    utt2spk = true,
    keys = true,
    root = true,
}
local FORMS = "a data directory, a table such as {features = ..., alignments = ...}, or a list of recordings"
local TARGET_SOURCES = {
    frames = "alignments, posteriors, or a data directory with text",
    utterance = "a data directory whose text has each utterance's label",
    sequence = "labels, or a data directory with text",
}
local STATUS_SECONDS, BUFFER_SIZE, CACHE_SIZE, MAX_FRAMES = 0.2, 2 ^ 19, 1024, 2 ^ 31 - 1

---@param given any
---@return boolean
local function is_recording_list(given)
    return type(given) == "table" and (#given > 0 or next(given) == nil)
end

---Whether a set comes with features, so that none need be computed.
---@param given any
---@return boolean
function Dataset.has_features(given)
    local fields = type(given) == "table" and given or { data = given }
    return fields.features ~= nil or type(fields.data) == "string" and fs.exists(fields.data .. "/feats.scp")
end

---@param corpus nerv.Corpus
---@param key string
---@param recording any
local function add_recording(corpus, key, recording)
    check.that(type(recording) == "table", recording, key, "{audio = FILE, label = WORD}")
    check.known_keys(recording, { audio = true, label = true }, key)
    local label, audio = recording.label, recording.audio
    check.that(type(label) == "string" or type(label) == "number", label, key .. ".label", "a word")
    audio = type(audio) == "table" and audio or { name = audio }
    check.known_keys(audio, { name = true, start = true, stop = true }, key .. ".audio")
    check.that(type(audio.name) == "string", audio.name, key .. ".audio", "a file's name")
    corpus:list("wav.scp"):add(key, audio.name)
    corpus:list("text"):add(key, tostring(label))
    if audio.start or audio.stop then
        local start = check.number(audio.start or 0, key .. ".audio.start")
        local stop = check.number(audio.stop or 0, key .. ".audio.stop")
        corpus:list("segments"):add(key, ("%s %.17g %.17g"):format(key, start, stop > 0 and stop or -1))
    end
end

---@param given table<string, string>
---@param options nerv.DatasetOptions
function Dataset:open_tables(given, options)
    check.known_keys(given, KEYS, self.name)
    for _, key in ipairs(check.sorted_keys(given)) do
        check.that(type(given[key]) == "string", given[key], self.name .. "." .. key, "a string")
    end
    if not (given.data or given.features) then
        check.fail("%s has neither data nor features; it needs one of them", self.name)
    elseif given.alignments and given.posteriors then
        check.fail("%s has both alignments and posteriors; it needs only one of them", self.name)
    end
    local pipes, root = options.allow_pipes, given.root
    local function archive(key, content)
        local read = { content = content, allow_pipes = pipes, root = root }
        return given[key] and check.context(self.name .. "." .. key, kaldi.Archive --[[@as function]], given[key], read)
    end
    local ignore_features = options.from_audio or given.features ~= nil
    self.corpus = given.data
        and Corpus(given.data, { allow_pipes = pipes, root = root, ignore_features = ignore_features })
    self.features = archive("features", "matrix") or self.corpus.features
    self.targets = archive("alignments", "alignment") or archive("posteriors", "posterior")
    self.labels = archive("labels", "alignment")
    self.weights = archive("weights", "vector")
    self.keys = given.keys and List(given.keys) or self.features or self.corpus
    self.utt2spk = given.utt2spk
end

---@param given any
---@param name string
---@param options? nerv.DatasetOptions
function Dataset:__init(given, name, options)
    self.name, given = name, type(given) == "string" and { data = given } or given
    check.that(type(given) == "table", given, name, FORMS)
    if is_recording_list(given) then
        self.corpus = Corpus.empty(name)
        self.keys = self.corpus
        for i, recording in ipairs(given) do
            add_recording(self.corpus, ("%s[%d]"):format(name, i), recording)
        end
        self.corpus:complete_segments()
    else
        self:open_tables(given, options or {})
    end
    check.that(self.keys:count() > 0, 0, "the number of utterances in " .. name, "at least 1")
    if options and options.unlabelled then
        self.unlabelled, self.targets, self.labels, self.weights = true, nil, nil, nil
        return
    end
    local text = not self.targets and self:list("text")
    self.words = text and text:count() > 0 and text or nil
    if not (self.targets or self.words or self.labels) then
        local transcripts = "transcripts: a data directory's text, or NAME.txt for each NAME.wav"
        check.fail("%s has no targets; it needs alignments, posteriors, labels, or %s", name, transcripts)
    end
end

---@param name "wav.scp"|"segments"|"text"|"utt2spk"
---@return nerv.List?
function Dataset:list(name)
    return self.corpus and self.corpus:list(name)
end

---The width of the first of its features that can be read and has frames.
---@return integer
function Dataset:feature_dim()
    local archive, failure = assert(self.features), nil
    for number = 1, archive:count() do
        local ok, nrow, ncol = pcall(archive.shape, archive, archive:key(number))
        if ok and nrow > 0 and ncol > 0 then
            return ncol
        end
        failure = failure or not ok and nrow
    end
    error(("%s: no utterance has features%s"):format(self.name, failure and "; " .. failure or ""), 0)
end

---@param number integer
---@return string? text the utterance's transcript or label, if it has one
function Dataset:text(number)
    return self.corpus and self.corpus:text(self.keys:key(number))
end

---@return nerv.List? utt2spk
function Dataset:speakers()
    return self.utt2spk and List(self.utt2spk, "words") or self:list("utt2spk")
end

---@return string[] tokens the distinct labels of its utterances, sorted
function Dataset:tokens()
    local seen = {}
    for number = 1, self.keys:count() do
        seen[self:text(number) or ""] = true
    end
    seen[""] = nil
    return check.sorted_keys(seen)
end

---The archive that holds the kind of targets that has been asked for; nil if they come from the text.
---@return nerv.Archive?
function Dataset:target_archive()
    local archive = ({ frames = self.targets, sequence = self.labels })[self.targeting]
    if not (archive or self.unlabelled or self:list("text")) then
        check.fail("%s has no targets that suit the network; it needs %s", self.name, TARGET_SOURCES[self.targeting])
    elseif self.weights and self.targeting ~= "frames" then
        check.fail("%s has weights, which need a target for each frame; the network has none", self.name)
    end
    return archive
end

---@param speeds any
---@return number[]?
function Dataset:check_speeds(speeds)
    if not speeds then
        return nil
    end
    check.that(type(speeds) == "table" and #speeds > 0, speeds, "speeds", "a list such as {0.9, 1, 1.1}")
    check.that(#speeds <= 16, #speeds, "the number of speeds", "at most 16")
    for i, speed in ipairs(speeds) do
        local name = ("speeds[%d]"):format(i)
        check.that(check.number(speed, name) >= 0.5 and speed <= 2, speed, name, "from 0.5 to 2")
    end
    if self.features then
        check.fail("%s has features; speeds need audio, and `features`, the options to compute them with", self.name)
    elseif self.targeting == "frames" and (self.targets or self.weights) then
        check.fail("%s has targets that fit its frames at one speed; speeds need transcripts or labels", self.name)
    end
    return speeds
end

---Hands the labels of each transcript to the C struct.
---@param encode fun(text: string): integer[]?, string?
---@param refusals nerv.List gains the reason for each transcript that has none
function Dataset:spell(encode, refusals)
    check.that(type(encode) == "function", encode, self.name .. ": encode", "a function from text to labels")
    for number = 1, self.keys:count() do
        local text, labels, reason = self:text(number), nil, nil
        if text then
            labels, reason = encode(text)
        end
        if text and not labels then
            refusals:add(self.keys:key(number), reason or "its transcript has no labels")
        end
        self.handle:add_transcript(labels or {})
    end
end

---What core.open_dataset takes.
---@param options nerv.SurveyOptions
---@return table
function Dataset:describe(options)
    local frontend, tokens = options.frontend, List()
    for _, token in ipairs(options.tokens or {}) do
        tokens:add(token, "")
    end
    local targets, cache_size = self:target_archive(), check.number(options.cache_size or CACHE_SIZE, "cache_size")
    check.that(cache_size >= 0, cache_size, "cache_size", "a number of megabytes, from 0")
    local description = {
        keys = self.keys,
        features = self.features,
        targeting = self.targeting,
        targets = targets,
        words = not targets and (options.words or self:list("text")) or nil,
        margin = options.margin,
        neighbours = options.neighbours,
        refusals = List(),
        tokens = tokens,
        weights = self.weights,
        raw_dim = frontend.raw_dim,
        classes = options.classes,
        stride = self.stride,
        max_frames = math.min(check.integer(options.max_frames or MAX_FRAMES, "max_frames", 1), MAX_FRAMES),
        speeds = self:check_speeds(options.speeds),
        cmvn = frontend.cmvn ~= "global" and frontend.cmvn or nil,
        norm_vars = frontend.norm_vars,
        delta_order = frontend.deltas and frontend.deltas.order or 0,
        delta_window = frontend.deltas and frontend.deltas.window,
        kept_frames = options.targets and 0 or self.buffer_size,
        kept_bytes = options.targets and math.floor(math.min(cache_size * 1e6, 2 ^ 53)) or 0,
        dither_key = random.key(options.seed or 1),
    }
    if self.unlabelled then
        description.words, description.classes = List(), 1
        tokens:add("none", "")
        for number = 1, self.keys:count() do
            description.words:add(self.keys:key(number), "none")
        end
    end
    if not self.features then
        if not frontend.features then
            check.fail("%s has only audio; the config needs `features`, the options to compute them with", self.name)
        end
        description.extractor = frontend.features.tables
        description.acoustics = options.acoustics and options.acoustics.handle
        description.recordings = self:list("wav.scp") or check.fail("%s has no wav.scp", self.corpus.name)
        description.segments = self:list("segments")
    end
    if frontend.cmvn == "speaker" then
        description.speakers = self:speakers() or check.fail('%s has no utt2spk; cmvn = "speaker" needs one', self.name)
    end
    return description
end

---Reads every utterance, and logs a line on what it has found.
---@param options nerv.SurveyOptions
---@return nerv.Survey
function Dataset:survey(options)
    self.targeting = check.choice(options.targets or "frames", "targets", { "frames", "utterance", "sequence" })
    self.stride = self.targeting == "utterance" and 1 or check.integer(options.stride or 1, "stride", 1)
    self.buffer_size, self.varies = options.buffer_size or BUFFER_SIZE, (options.acoustics or options.neighbours) ~= nil
    local description = self:describe(options)
    self.handle = core.open_dataset(description)
    if self.targeting == "sequence" and not self.labels then
        self:spell(options.encode, description.refusals)
    end
    local count, shown = self.keys:count(), core.now()
    local skipped, earlier = Flaws(self.name, count), options.earlier
    if options.recorded and self.handle:recall(earlier and earlier.words) then
        skipped:recall(assert(earlier).flaws)
    end
    repeat
        local done, flaws = self.handle:survey_more()
        for _, flaw in ipairs(flaws) do
            skipped:add(flaw)
            if options.report then
                options.report(flaw)
            end
        end
        if core.now() - shown >= STATUS_SECONDS and fs.is_terminal(2) then
            shown = core.now()
            log.status(("reading %s: %d of %d utterances"):format(self.name, done, count))
        end
    until done == count
    self.found = self.handle:totals()
    local words = self.handle:record()
    self.found.flaws, self.found.record = skipped, words and { words = words, flaws = skipped.kinds }
    log.info("%s", skipped:summary(self.found.frames, self.found.trimmed))
    return self.found
end

return Dataset
