---Turns one of our configs into a job: recordings with a label each, features, and a network that classifies frames.
local Features = require("nerv.features")
local Frames = require("nerv.frames")
local Frontend = require("nerv.frontend")
local Model = require("nerv.model")
local Newbob = require("nerv.train.newbob")
local check = require("nerv.check")
local config = require("nerv.train.config")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local network = require("nerv.network")
local random = require("nerv.random")
local transforms = require("nerv.transforms")

---@alias nerv.Recordings {audio: nerv.AudioSource, label: string|number}[]

local recipe = {}

---@param given table what the config has returned
---@param path string
---@param overrides nerv.Overrides
---@param options table<string, any>
---@return table settings
function recipe.settings(given, path, overrides, options)
    local defaults = config.merge(config.defaults(path), { optimizer = "adamw", lrate = 1e-3, context = 0 }, "defaults")
    local others = { train = true, valid = true, test = true, features = true, network = true, newbob = true }
    check.known_keys(given, config.merge(defaults, others, "keys"), path)
    local settings = config.merge(defaults, given, "the config")
    local features = config.merge({ type = "fbank" }, given.features, "features")
    settings.features = config.merge(
        Features.defaults(check.choice(features.type, "features.type", { "fbank", "mfcc" })),
        features,
        "features"
    )
    settings.newbob = given.newbob ~= false and config.merge(Newbob.DEFAULTS, given.newbob, "newbob")
    config.override(settings, overrides, options)
    check.that(settings.network, nil, "network", "a list of blocks such as nerv.nn.affine(512)")
    return settings
end

---@param recordings nerv.Recordings
---@param name string
---@return nerv.AudioSource[] sources
---@return string[] labels
local function split(recordings, name)
    check.that(type(recordings) == "table", recordings, name, "a list of {audio = FILE, label = WORD}")
    check.that(#recordings > 0, #recordings, "the number of recordings in " .. name, "at least 1")
    local sources, labels = {}, {}
    for i, recording in ipairs(recordings) do
        local where = ("%s[%d]"):format(name, i)
        check.that(type(recording) == "table", recording, where, "{audio = FILE, label = WORD}")
        check.known_keys(recording, { audio = true, label = true }, where)
        local label = recording.label
        sources[i] = check.that(recording.audio, recording.audio, where .. ".audio", "a file's name")
        labels[i] =
            tostring(check.that(type(label) == "string" or type(label) == "number", label, where .. ".label", "a word"))
    end
    return sources, labels
end

---@param labels string[]
---@param classes table<string, integer>
---@param name string
---@return integer[]
local function number(labels, classes, name)
    local numbers = {}
    for i, label in ipairs(labels) do
        numbers[i] = check.that(classes[label], label, ("%s[%d].label"):format(name, i), "one that train has")
            and classes[label]
    end
    return numbers
end

---@param frontend nerv.Frontend
---@param sources nerv.AudioSource[]
---@param name string
---@return nerv.Matrix features
---@return integer[] offsets
local function compute(frontend, sources, name)
    local features, offsets = frontend.features:compute_files(sources, random.key())
    local short = 0
    for i = 1, #sources do
        short = short + (offsets[i + 1] == offsets[i] and 1 or 0)
    end
    check.that(features:nrow() > 0, 0, "the number of frames in " .. name, "at least 1")
    local skipped = short > 0 and ("; %d too short for a frame"):format(short) or ""
    log.info("%s: %d recordings, %d frames%s", name, #sources, features:nrow(), skipped)
    return features, offsets
end

---@param settings table
---@return nerv.Job
function recipe.job(settings)
    local sources, labels, classes = {}, {}, {}
    for _, name in ipairs({ "train", "valid", settings.test and "test" or nil }) do
        sources[name], labels[name] = split(settings[name], name)
    end
    for _, label in ipairs(labels.train) do
        classes[label] = 0
    end
    local tokens = check.sorted_keys(classes)
    for i, token in ipairs(tokens) do
        classes[token] = i - 1
    end

    local frontend, sets = Frontend({ features = settings.features, context = settings.context }), {}
    local gconf = config.merge(settings, nil, "settings")
    gconf.cumat_type, gconf.mmat_type = matrix.class("compute", "float"), matrix.class("host", "float")
    local body = network.build(gconf, frontend:dim(), settings.network, { output_width = #tokens })
    local model = Model({ network = body, frontend = frontend, tokens = tokens })
    for _, name in ipairs({ "train", "valid" }) do
        local features, offsets = compute(frontend, sources[name], name)
        if name == "train" then
            frontend:fit(transforms.cmvn_stats(features))
        end
        frontend:normalize(features)
        sets[name] = Frames(features, offsets, frontend.context, number(labels[name], classes, name))
    end
    if sources.test then -- a faulty file should not wait until training has ended
        compute(frontend, sources.test, "test")
    end

    ---@type nerv.Job
    return {
        gconf = gconf,
        model = model,
        network = network.with_loss(body),
        open = function(name, step)
            if name == "train" then
                sets.train:shuffle(random.key())
            end
            return sets[name]:batches(step), sets[name].count
        end,
        finish = function(run)
            if not sources.test then
                return nil
            end
            local correct = 0
            for i, word in ipairs(Model.load(run:path("final.safetensors")):recognize(sources.test)) do
                correct = correct + (word == labels.test[i] and 1 or 0)
            end
            return { test_accuracy = 100 * correct / #labels.test }
        end,
    }
end

return recipe
