---Turns one of our configs into a job: data sets, a frontend, and a network that classifies frames.
local Dataset = require("nerv.dataset")
local Features = require("nerv.features")
local Frontend = require("nerv.frontend")
local Loader = require("nerv.loader")
local Model = require("nerv.model")
local Newbob = require("nerv.train.newbob")
local chain = require("nerv.model.chain")
local check = require("nerv.check")
local config = require("nerv.train.config")
local matrix = require("nerv.matrix")
local network = require("nerv.network")
local random = require("nerv.random")

local recipe = {}

local DEFAULTS = {
    optimizer = "adamw",
    lrate = 1e-3,
    context = 0,
    cmvn = "global",
    norm_vars = false,
    buffer_size = 2 ^ 19,
    allow_pipes = false,
}
local OTHER_KEYS =
    { train = true, valid = true, test = true, features = true, deltas = true, network = true, newbob = true }
local RECORDINGS_AT_ONCE = 4096

---@param given table what the config has returned
---@param path string
---@param overrides nerv.Overrides
---@param options table<string, any>
---@return table settings
function recipe.settings(given, path, overrides, options)
    local defaults = config.merge(config.defaults(path), DEFAULTS, "defaults")
    check.known_keys(given, config.merge(defaults, OTHER_KEYS, "keys"), path)
    local settings = config.merge(defaults, given, "the config")
    if given.features or not Dataset.has_features(overrides.train or given.train) then
        local features = config.merge({ type = "fbank" }, given.features, "features")
        local feature_type = check.choice(features.type, "features.type", { "fbank", "mfcc" })
        settings.features = config.merge(Features.defaults(feature_type), features, "features")
    end
    settings.deltas = given.deltas and config.merge({ order = 2, window = 2 }, given.deltas, "deltas")
    settings.newbob = given.newbob ~= false and config.merge(Newbob.DEFAULTS, given.newbob, "newbob")
    config.override(settings, overrides, options)
    check.that(settings.network, nil, "network", "a list of blocks such as nerv.nn.affine(512)")
    check.that(
        check.integer(settings.buffer_size, "buffer_size", 1) < 2 ^ 31,
        settings.buffer_size,
        "buffer_size",
        "under 2^31"
    )
    check.that(type(settings.allow_pipes) == "boolean", settings.allow_pipes, "allow_pipes", "true or false")
    return settings
end

---Opens the sets and builds what follows from them, without reading their utterances.
---@param settings table
---@return nerv.Dataset[] sets train, valid and perhaps test
---@return nerv.SurveyOptions survey
---@return nerv.DAGLayer body
local function assemble(settings)
    local sets, options = {}, { from_audio = settings.features ~= nil, allow_pipes = settings.allow_pipes }
    for i, name in ipairs({ "train", "valid", settings.test and "test" or nil }) do
        sets[i] = Dataset(settings[name], name, options)
        if sets[i].words and not sets[1].words then
            check.fail("%s has no alignments or posteriors; it needs them, since train has", name)
        end
    end
    local frontend = Frontend({
        features = settings.features,
        dim = not settings.features and sets[1]:feature_dim() or nil,
        deltas = settings.deltas,
        cmvn = settings.cmvn,
        norm_vars = settings.norm_vars,
        context = settings.context,
    })
    local tokens = sets[1].words and sets[1]:tokens()
    check.that(not tokens or #tokens > 0, 0, "the number of labels in train", "at least 1")
    local gconf = config.merge(settings, nil, "settings")
    gconf.cumat_type, gconf.mmat_type = matrix.class("compute", "float"), matrix.class("host", "float")
    local body = network.build(gconf, frontend:dim(), settings.network, { output_width = tokens and #tokens })
    local outputs = select(2, body:get_dim())
    check.that(#outputs == 1, #outputs, "the number of the network's outputs", "1")
    if select(2, chain.behead(body)) then
        check.fail("the network ends in a softmax; it needs to end in logits, since the loss has its own")
    end
    local survey = { frontend = frontend, tokens = tokens, classes = tokens and #tokens or outputs[1] }
    survey.buffer_size, survey.seed = settings.buffer_size, settings.seed
    return sets, survey, body
end

---`nerv check`: reads every set to its end.
---@param settings table
---@param report fun(set: string, flaw: nerv.Flaw)
function recipe.check(settings, report)
    local sets, survey = assemble(settings)
    survey.buffer_size = 0
    for _, set in ipairs(sets) do
        function survey.report(flaw)
            report(set.name, flaw)
        end
        set:survey(survey)
    end
end

---The percentage of a set's recordings whose word the model gives. One that was skipped counts as wrong.
---@param model nerv.Model
---@param set nerv.Dataset
---@return number
local function word_accuracy(model, set)
    local correct, count = 0, set.keys:count()
    for first = 1, count, RECORDINGS_AT_ONCE do
        local sources, words = {}, {}
        for number = first, math.min(first + RECORDINGS_AT_ONCE - 1, count) do
            if set.handle:length(number) > 0 then
                table.insert(sources, set.corpus:audio(set.keys:key(number)))
                table.insert(words, set:word(number))
            end
        end
        for i, word in ipairs(model:recognize(sources)) do
            correct = correct + (word == words[i] and 1 or 0)
        end
    end
    return 100 * correct / count
end

---@param settings table
---@return nerv.Job
function recipe.job(settings)
    local sets, survey, body = assemble(settings)
    local frontend, train, test = survey.frontend, sets[1], sets[3]
    local model = Model({ network = body, frontend = frontend, tokens = survey.tokens, logits = true })
    local loaders, loss = {}, {}
    for _, set in ipairs(sets) do -- the test set too: its faults should not wait until training has ended
        set:survey(survey).flaws:accept(settings.max_skipped)
        loaders[set.name] = Loader(set, frontend)
        loss.soft, loss.weighted = loss.soft or set.found.soft, loss.weighted or set.weights ~= nil
    end
    if frontend.cmvn ~= "none" then
        frontend:fit(train.found.stats)
    end
    model.counts = train.found.counts

    ---@type nerv.Job
    return {
        gconf = body.gconf,
        model = model,
        network = network.with_loss(body, loss),
        open = function(name, step)
            return loaders[name]:batches(step, name == "train" and random.key() or nil), loaders[name].frames
        end,
        finish = function(run, evaluate)
            if test and test.words and not test.features and frontend.cmvn ~= "speaker" then
                return { test_accuracy = word_accuracy(Model.load(run:path("final.safetensors")), test) }
            end
            return test and { test_accuracy = evaluate("test").accuracy }
        end,
    }
end

return recipe
