---`nerv score --detect`: misses against false accepts per hour.
local Corpus = require("nerv.corpus")
local DetectionErrors = require("nerv.detector.errors")
local List = require("nerv.list")
local check = require("nerv.check")
local core = require("nerv.core")
local ctm = require("nerv.ctm")
local fs = require("nerv.fs")
local log = require("nerv.log")

local detections = {}

---@type nerv.KaldiOptions
detections.OPTIONS = {
    detect = { default = "", help = "score detections of these words, with commas between them" },
    curve = { default = false, help = "print the errors at every threshold" },
    threshold = { default = 0, help = "leave out detections of less confidence" },
    refractory = { default = 0, help = "and then those within so many seconds after another" },
    tolerance = {
        default = DetectionErrors.TOLERANCE,
        help = "seconds that a detection's middle may lie outside its word",
    },
    hours = { default = 0, help = "of audio; by default a data directory's" },
    allow_pipes = { default = false, help = "run the commands that wav.scp holds, to measure the audio" },
}

---@param options table<string, any>
---@return boolean
function detections.are_wanted(options)
    for _, name in ipairs(options.detect == "" and check.sorted_keys(detections.OPTIONS) or {}) do
        if options[name] ~= detections.OPTIONS[name].default then
            check.fail("--%s is for detections; it needs --detect=WORDS", (name:gsub("_", "-")))
        end
    end
    return options.detect ~= ""
end

---@param source nerv.AudioSource
---@return number seconds
local function measure(source)
    local reader, seconds = core.open_audio(source, { channel = 0 })
    if seconds > 1e9 then -- the file does not give its length
        local samples, rate = core.read_audio(source, { channel = 0 })
        seconds = samples:ncol() / rate
    end
    reader:close()
    return seconds
end

---@param text string
---@param wanted string[]
---@return nerv.Spoken[] words without times; a phrase counts under its name with "_"
local function untimed(text, wanted)
    local spoken, spaced = {}, " " .. text:gsub("[_%s]+", " ") .. " "
    for _, word in ipairs(wanted) do
        local phrase, stop = " " .. word:gsub("_", " ") .. " ", 1
        while spaced:find(phrase, stop, true) do
            spoken[#spoken + 1], stop = { word = word }, select(2, spaced:find(phrase, stop, true))
        end
    end
    return spoken
end

---@param path string a data directory, a manifest or a folder
---@param wanted string[]
---@param options table<string, any>
---@return table<string, nerv.Spoken[]> spoken for each of its keys
---@return number seconds
local function read_corpus(path, wanted, options)
    local corpus, spoken, seconds = Corpus(path, { allow_pipes = options.allow_pipes }), {}, 0
    local timed = fs.exists(path .. "/ctm") and ctm.read(path .. "/ctm")
    for _, key in ipairs(check.sorted_keys(timed or {})) do
        check.context(path .. "/ctm", corpus.locate, corpus, key)
    end
    for number = 1, corpus:count() do
        local key = corpus:key(number)
        local text = not timed and (corpus:text(key) or check.fail('%s has no ctm, and no text for "%s"', path, key))
        spoken[key] = timed and (timed[key] or {}) or untimed(text --[[@as string]], wanted)
        seconds = seconds + (options.hours > 0 and 0 or corpus:duration(key) or measure(corpus:audio(key)))
    end
    return spoken, seconds
end

---@param reference string
---@param hypothesis string
---@param options table<string, any>
---@return string report
function detections.score(reference, hypothesis, options)
    local wanted, hours = List.words((options.detect:gsub(",", " "))), check.within(options.hours, "--hours", 0, 1e8)
    local errors = DetectionErrors(wanted, { tolerance = options.tolerance, refractory = options.refractory })
    local is_corpus = fs.is_directory(reference) or reference:find("%.jsonl?$")
    local spoken, seconds
    if is_corpus then
        spoken, seconds = read_corpus(reference, wanted, options)
    else
        spoken, seconds = ctm.read(reference), 0
        check.that(hours > 0, nil, "--hours", "the length of the audio, which CTM does not tell")
    end
    local found = ctm.read(hypothesis)
    for _, key in ipairs(check.sorted_keys(found)) do
        if is_corpus and not spoken[key] then
            check.fail('%s has a detection in "%s", which %s lacks', hypothesis, key, reference)
        end
        spoken[key] = spoken[key] or {}
    end
    for _, key in ipairs(check.sorted_keys(spoken)) do
        errors:add(spoken[key], found[key] or {}, 0)
    end
    errors:add({}, {}, hours > 0 and 3600 * hours or seconds)
    if errors.expected == 0 then
        log.warning("%s has no %s, so only false accepts can count", reference, table.concat(wanted, " or "))
    end
    return options.curve and errors:format_curve() or errors:format(errors:at(options.threshold))
end

return detections
