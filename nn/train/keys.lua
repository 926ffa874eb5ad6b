---The keys of our own configs, beyond those that every kind has: their defaults, and the checks on them.
local Dataset = require("nerv.dataset")
local Detection = require("nerv.train.detection")
local Features = require("nerv.features")
local Hooks = require("nerv.train.hooks")
local Newbob = require("nerv.train.newbob")
local Objective = require("nerv.train.objective")
local Recognizer = require("nerv.train.recognizer")
local UtteranceLoader = require("nerv.utterance_loader")
local acoustics = require("nerv.train.acoustics")
local check = require("nerv.check")
local config = require("nerv.train.config")

local keys = {}

local DEFAULTS = {
    optimizer = "adamw",
    lrate = 1e-3,
    context = 0,
    cmvn = "global",
    norm_vars = false,
    buffer_size = 2 ^ 19,
    allow_pipes = false,
    tokens = "labels",
    lexicon = "",
    sentencepiece = "",
    label_smoothing = 0,
    teacher = "",
}
---The keys that apply only to training on utterances.
keys.SEQUENCE_DEFAULTS = {
    batch_utterances = 256,
    length_jitter = 0.2,
    max_frames = 0,
    cache_size = 1024,
    speeds = { 1 },
    spec_augment = false,
    bptt = 0,
    streams = 32,
}
---CTC's loss stalls before it falls, which newbob would take for the end, and its first gradients are large.
local CTC_DEFAULTS = { schedule = "cosine", warmup = 100, clip_norm = 5 }
local OTHER_KEYS = {
    train = true,
    valid = true,
    test = true,
    features = true,
    deltas = true,
    network = true,
    newbob = true,
    decoder = true,
    detector = true,
    noise = true,
    rooms = true,
    volume = true,
    losses = true,
    loss_weights = true,
    class_weights = true,
    targets = true,
    hooks = true,
}
local UNITS = { "labels", "characters", "subwords", "words", "phones", "none" }
local DELTAS = { order = 2, window = 2 }

---@param tokens any
---@return boolean
function keys.spells(tokens)
    return tokens ~= nil and tokens ~= "labels" and tokens ~= "none"
end

---@param settings table
local function validate(settings)
    check.that(settings.network, nil, "network", "a list of blocks such as nerv.nn.affine(512)")
    local buffer_size = check.integer(settings.buffer_size, "buffer_size", 1)
    check.that(buffer_size < 2 ^ 31, buffer_size, "buffer_size", "under 2^31")
    check.that(type(settings.allow_pipes) == "boolean", settings.allow_pipes, "allow_pipes", "true or false")
    check.that(type(settings.lexicon) == "string", settings.lexicon, "lexicon", "a file's path")
    check.share(settings.label_smoothing, "label_smoothing")
    check.integer(settings.bptt, "bptt", 0)
    check.integer(settings.max_frames, "max_frames", 0)
    Hooks.validate(settings.hooks or {})
    if keys.spells(check.choice(settings.tokens, "tokens", UNITS)) then
        check.known_keys(settings.decoder, Recognizer.DEFAULTS, "decoder")
    elseif settings.decoder or settings.lexicon ~= "" or settings.sentencepiece ~= "" then
        local key = settings.decoder and "decoder" or settings.lexicon ~= "" and "lexicon" or "sentencepiece"
        check.fail('%s is for transcripts; it needs tokens = "characters", "subwords", "words" or "phones"', key)
    end
end

---@param given table what the config has returned
---@param path string
---@param overrides nerv.Overrides
---@param options table<string, any>
---@return table settings without `batch_size` where the network is to decide it
function keys.settle(given, path, overrides, options)
    local transcribes = keys.spells(overrides.tokens or given.tokens)
    local defaults = config.merge(config.defaults(path), DEFAULTS, "keys")
    defaults = config.merge(defaults, keys.SEQUENCE_DEFAULTS, "keys")
    defaults = config.merge(defaults, transcribes and CTC_DEFAULTS or nil, "keys")
    local sets_newbob = given.newbob or (" " .. table.concat(check.sorted_keys(overrides), " ")):find(" newbob%.")
    defaults.schedule = sets_newbob and "newbob" or defaults.schedule
    check.known_keys(given, config.merge(defaults, OTHER_KEYS, "keys"), path)
    local settings = config.merge(defaults, given, "the config")
    if given.features or not Dataset.has_features(overrides.train or given.train) then
        local features = config.merge({ type = "fbank" }, given.features, "features")
        local feature_type = check.choice(features.type, "features.type", { "fbank", "mfcc" })
        settings.features = config.merge(Features.defaults(feature_type), features, "features")
    end
    settings.newbob = given.newbob ~= false and config.merge(Newbob.DEFAULTS, given.newbob, "newbob")
    settings.decoder = transcribes and config.merge(Recognizer.DEFAULTS, given.decoder, "decoder") or given.decoder
    settings.detector = given.detector and config.merge(Detection.DEFAULTS, given.detector, "detector") or nil
    for _, name in ipairs({ "train", "valid", "test" }) do -- a path replaces a set of any form
        settings[name] = overrides[name] or settings[name]
    end
    settings.valid = overrides["valid.held_out"] and not overrides.valid and { held_out = 0 } or settings.valid
    acoustics.settle(settings, overrides)
    Objective.settle(settings)
    config.override(settings, overrides, options, { deltas = DELTAS, spec_augment = UtteranceLoader.MASKING })
    settings.deltas = settings.deltas
        and config.merge(DELTAS, settings.deltas ~= true and settings.deltas or nil, "deltas")
    settings.batch_size = (given.batch_size ~= nil or overrides.batch_size) and settings.batch_size or nil
    validate(settings)
    return settings
end

return keys
