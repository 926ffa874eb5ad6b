---Gives the job of one of our configs the review that finds its worst validation utterances for the report.
local Decoder = require("nerv.decoder")
local Features = require("nerv.features")
local LabelReview = require("nerv.report.label_review")
local Recognizer = require("nerv.train.recognizer")
local Tokens = require("nerv.tokens")
local WordReview = require("nerv.report.word_review")

local MOST_BANDS, SAMPLES_PER_BAND = 64, 4

---The options that say which samples a frame has.
local FRAMING = "sample_frequency frame_length frame_shift snip_edges channel allow_downsample allow_upsample"

---@param features nerv.Features
---@return nerv.Features spectrum a fine filterbank over the same frames
local function spectrum_like(features)
    local options = { num_mel_bins = math.min(MOST_BANDS, math.floor(features.length / SAMPLES_PER_BAND)) }
    for name in FRAMING:gmatch("%S+") do
        options[name] = features.options[name]
    end
    return Features(options)
end

---@param set nerv.Dataset
---@param frontend nerv.Frontend
---@return nerv.Reviewed
local function reviewed(set, frontend)
    local spectrum
    return {
        period = frontend:period(),
        key = function(number)
            local key = set.keys:key(number)
            local is_listed = key == ("%s[%d]"):format(set.name, number) -- which says less than its file does
            return is_listed and set.corpus:audio(key).name:match("[^/]*/?[^/]*$") or key
        end,
        features = function(number)
            spectrum = spectrum or not set.features and spectrum_like(frontend.features) or nil
            return set.handle:features(number, spectrum and spectrum.tables), spectrum ~= nil
        end,
    }
end

---For sets with `labels`, which nothing else decodes: each class is a word, named by its number.
---@param source table gains a `decoder` and `decoded`
---@param classes integer
local function decode_labels(source, classes)
    local symbols = {}
    for label = 0, classes - 1 do
        symbols[label + 1] = tostring(label)
    end
    source.decoder = Decoder({ tokens = Tokens({ unit = "words", symbols = symbols }), greedy = true })
    function source.decoded(step, batch)
        local rows = step:inputs(batch.lengths)[2]:to_table()
        return Recognizer.decode(source.decoder, step, batch, source.stride, function(slot)
            return (table.concat(rows[slot], " "):gsub(" ?%-1", ""))
        end)
    end
end

---@param set nerv.Dataset
---@return integer[] numbers of its usable utterances
---@return integer[] lengths
local function in_order(set)
    local numbers, lengths = {}, {}
    for number = 1, set.keys:count() do
        local length = set.handle:length(number)
        if length > 0 then
            numbers[#numbers + 1], lengths[#lengths + 1] = number, length
        end
    end
    return numbers, lengths
end

---@param parts nerv.RecipeParts its sets surveyed
---@return nerv.Review? review nil without labels, since nothing is wrong then
return function(parts)
    local set, survey, recognizer = parts.sets[2], parts.survey, parts.recognizer
    local source = { set = reviewed(set, parts.frontend), stride = set.stride }
    if set.unlabelled then
        return nil
    elseif recognizer then
        source.unit, source.decoder = "word", recognizer.decoder
        function source.decoded()
            return recognizer.latest
        end
        return WordReview(source)
    elseif survey.targets == "sequence" then
        source.unit = "label"
        decode_labels(source, survey.classes)
        return WordReview(source)
    end
    source.stride = survey.targets == "utterance" and math.huge or set.stride
    if not survey.targets then
        local numbers, lengths = in_order(set)
        function source.in_order()
            return numbers, lengths
        end
    end
    function source.name(label)
        return survey.tokens and survey.tokens[label + 1]
    end
    function source.ports(step, size)
        return step:outputs(size)[1], step:inputs(size)[2]
    end
    return LabelReview(source)
end
