---Turns one of our configs into a job: data sets, a frontend, and a network that classifies frames or utterances, or
---transcribes them.
local Bmuf = require("nerv.parallel.bmuf")
local Dataset = require("nerv.dataset")
local Detection = require("nerv.train.detection")
local Features = require("nerv.features")
local Frontend = require("nerv.frontend")
local Hooks = require("nerv.train.hooks")
local Layer = require("nerv.layer")
local Loader = require("nerv.loader")
local Model = require("nerv.model")
local Newbob = require("nerv.train.newbob")
local Objective = require("nerv.train.objective")
local Recognizer = require("nerv.train.recognizer")
local Surveys = require("nerv.train.surveys")
local Step = require("nerv.step")
local UtteranceLoader = require("nerv.utterance_loader")
local acoustics = require("nerv.train.acoustics")
local add_sequences = require("nerv.train.sequences")
local builders = require("nerv.blocks.builder")
local chain = require("nerv.model.chain")
local check = require("nerv.check")
local config = require("nerv.train.config")
local graphs = require("nerv.plan.graph")
local hold_out = require("nerv.train.held_out")
local identity = require("nerv.train.identity")
local matrix = require("nerv.matrix")
local memory = require("nerv.train.memory")
local network = require("nerv.network")
local parallel = require("nerv.parallel")

local recipe = {}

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
local SEQUENCE_DEFAULTS = {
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
local FRAME_BATCH, UTTERANCE_BATCH, RECORDINGS_AT_ONCE = 256, 4000, 4096

---@param tokens any
---@return boolean
local function spells(tokens)
    return tokens ~= nil and tokens ~= "labels" and tokens ~= "none"
end

---@param settings table
local function validate(settings)
    check.that(settings.network, nil, "network", "a list of blocks such as nerv.nn.affine(512)")
    local buffer_size = check.integer(settings.buffer_size, "buffer_size", 1)
    check.that(buffer_size < 2 ^ 31, buffer_size, "buffer_size", "under 2^31")
    check.that(type(settings.allow_pipes) == "boolean", settings.allow_pipes, "allow_pipes", "true or false")
    check.that(type(settings.lexicon) == "string", settings.lexicon, "lexicon", "a file's path")
    local smoothing = check.number(settings.label_smoothing, "label_smoothing")
    check.that(smoothing >= 0 and smoothing < 1, smoothing, "label_smoothing", "from 0 to below 1")
    check.integer(settings.bptt, "bptt", 0)
    check.integer(settings.max_frames, "max_frames", 0)
    Hooks.validate(settings.hooks or {})
    if spells(check.choice(settings.tokens, "tokens", UNITS)) then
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
function recipe.settings(given, path, overrides, options)
    local transcribes = spells(overrides.tokens or given.tokens)
    local defaults = config.merge(config.defaults(path), config.merge(DEFAULTS, SEQUENCE_DEFAULTS, "keys"), "keys")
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
    acoustics.settle(settings, overrides)
    Objective.settle(settings)
    config.override(settings, overrides, options, { deltas = DELTAS, spec_augment = UtteranceLoader.MASKING })
    settings.deltas = settings.deltas
        and config.merge(DELTAS, settings.deltas ~= true and settings.deltas or nil, "deltas")
    settings.batch_size = (given.batch_size ~= nil or overrides.batch_size) and settings.batch_size or nil
    validate(settings)
    return settings
end

---@param settings table
---@return nerv.Dataset[] sets train, valid and perhaps test
local function open_sets(settings)
    local sets, options = {}, { from_audio = settings.features ~= nil, allow_pipes = settings.allow_pipes }
    options.unlabelled = settings.tokens == "none"
    local held_out = type(settings.valid) == "table" and settings.valid.held_out
    for i, name in ipairs({ "train", "valid", settings.test and "test" or nil }) do
        sets[i] = Dataset(settings[name == "valid" and held_out and "train" or name], name, options)
        if sets[i].words and sets[1].targets then
            check.fail("%s has no alignments or posteriors; it needs them, since train has", name)
        end
    end
    if held_out then
        check.known_keys(settings.valid, { held_out = true }, "valid")
        hold_out(sets[1], sets[2], held_out)
    end
    return sets
end

---@param body nerv.Layer
---@return number? stride input frames for each row of its output; nil if it takes frames one by one
local function stride_of(body)
    local flat = graphs.flatten(body)
    for _, node in ipairs(flat.nodes) do
        local layer = node.layer
        local sees_one_frame = layer.left_context == 0 and layer.right_context == 0 and (layer.stride or 1) == 1
        if Layer.is_sequential(layer) and not sees_one_frame then
            return flat.outputs[1].stride
        end
    end
end

---Settles what the network's outputs are trained against, and whether that takes whole utterances.
---@param survey nerv.SurveyOptions
---@param settings table
---@param stride? number
---@param transcribes boolean
local function choose_targets(survey, settings, stride, transcribes)
    if transcribes and stride == math.huge then
        check.fail("the network pools each utterance to one row; CTC needs a row for every few frames")
    elseif stride or transcribes then
        survey.targets = transcribes and "sequence" or stride == math.huge and "utterance" or "frames"
        survey.stride, survey.cache_size = stride ~= math.huge and stride or 1, settings.cache_size
        survey.max_frames = settings.max_frames > 0 and settings.max_frames or nil
    end
    if settings.bptt > 0 and survey.targets and survey.targets ~= "frames" then
        check.fail("bptt cuts utterances into chunks, so it needs a target for each frame; leave it out")
    end
    if settings.bptt == 0 and settings.streams ~= SEQUENCE_DEFAULTS.streams then
        check.fail("streams is for truncated back-propagation through time; it needs bptt, the frames in a chunk")
    elseif survey.targets and settings.bptt % survey.stride > 0 then
        check.that(false, settings.bptt, "bptt", "a multiple of the network's stride, " .. survey.stride)
    end
    for _, key in ipairs(survey.targets and {} or check.sorted_keys(SEQUENCE_DEFAULTS)) do
        if settings[key] ~= SEQUENCE_DEFAULTS[key] then
            check.fail("%s is for training on utterances; it needs tokens, or a layer such as a TDNN or an LSTM", key)
        end
    end
    settings.batch_size = settings.batch_size or survey.targets and UTTERANCE_BATCH or FRAME_BATCH
end

---@class nerv.RecipeParts
---@field sets nerv.Dataset[] train, valid and perhaps test
---@field frontend nerv.Frontend
---@field body nerv.DAGLayer
---@field input nerv.Value this and the next are the body's
---@field output nerv.Value
---@field objective? nerv.Objective
---@field survey nerv.SurveyOptions what all sets share
---@field recognizer? nerv.Recognizer
---@field detection? nerv.Detection
---@field acoustics? nerv.Acoustics

---@param parts nerv.RecipeParts
---@return nerv.Model
local function model_of(parts)
    return Model({
        network = parts.body,
        frontend = parts.frontend,
        tokens = parts.survey.tokens,
        decoder = parts.recognizer and parts.recognizer.decoder,
        detector = parts.detection and parts.detection.detector,
        logits = not parts.sets[1].unlabelled,
    })
end

---Adds the config's own losses. With CTC they have to wait for the longest transcript.
---@param parts nerv.RecipeParts
---@param settings table
---@param transcribes boolean
---@return number? stride as stride_of gives it, if a loss or the teacher needs whole utterances
local function add_objective(parts, settings, transcribes)
    local objective = Objective(settings, parts, model_of(parts))
    local taught = objective.teacher and stride_of(objective.teacher.body)
    if taught and settings.bptt > 0 then
        check.fail("the teacher needs whole utterances, which bptt would cut into chunks; leave that out")
    end
    parts.objective = objective
    if not transcribes then
        objective:build()
        return taught or stride_of(objective.losses:graph(true))
    end
end

---Opens the sets and builds what follows from them, without reading their utterances.
---@param settings table
---@return nerv.RecipeParts
local function assemble(settings)
    local sets = open_sets(settings)
    local train, frontend =
        sets[1], Frontend({
            features = settings.features,
            dim = not settings.features and sets[1]:feature_dim() or nil,
            deltas = settings.deltas,
            cmvn = settings.cmvn,
            norm_vars = settings.norm_vars,
            context = settings.context,
        })
    local recognizer = spells(settings.tokens) and Recognizer(settings, train) or nil
    local transcribes = recognizer ~= nil or train.labels ~= nil
    local detection = settings.detector and Detection(settings, sets)
    local labels = detection and detection.tokens or not transcribes and train.words and train:tokens() or nil
    check.that(not labels or #labels > 0, 0, "the number of labels in train", "at least 1")
    local classes = recognizer and recognizer.tokens:count() or labels and #labels

    local gconf = config.merge(settings, nil, "settings")
    gconf.cumat_type, gconf.mmat_type = matrix.class("compute", "float"), matrix.class("host", "float")
    local body, inputs, values = builders.network(gconf, frontend:dim(), settings.network, { output_width = classes })
    local outputs = select(2, body:get_dim())
    check.that(#outputs == 1, #outputs, "the number of the network's outputs", "1")
    if select(2, chain.behead(body)) then
        check.fail("the network ends in a softmax; it needs to end in logits, since the loss has its own")
    elseif recognizer and outputs[1] ~= classes then
        local format = "the network has %d outputs; it needs %d, for the %s and the blank, as nn.affine() gives"
        check.fail(format, outputs[1], classes, settings.tokens)
    end

    local survey = { frontend = frontend, tokens = labels, classes = classes or outputs[1] }
    survey.buffer_size, survey.seed = settings.buffer_size, settings.seed
    local parts = { sets = sets, frontend = frontend, body = body, input = inputs[1], output = values[1] }
    parts.survey, parts.recognizer, parts.detection = survey, recognizer, detection
    local stride = Objective.is_wanted(settings) and add_objective(parts, settings, transcribes) or stride_of(body)
    choose_targets(survey, settings, stride, transcribes)
    gconf.batch_size = settings.batch_size
    return parts
end

---@param parts nerv.RecipeParts
---@param set nerv.Dataset
---@return nerv.SurveyOptions
local function survey_options(parts, set)
    local options, speeds = config.merge(parts.survey, nil, "survey"), parts.body.gconf.speeds
    local is_plain = type(speeds) == "table" and #speeds == 1 and speeds[1] == 1
    options.speeds = set.name == "train" and not is_plain and speeds or nil
    options.acoustics = set.name == "train" and parts.acoustics or nil
    if parts.detection then
        parts.detection:prepare(options, set)
    end
    function options.encode(text)
        if set.name == "test" then -- it is only decoded, so its words may be new
            return {}
        end
        return parts.recognizer.tokens:encode(text)
    end
    return options
end

---`nerv check`: reads every set to its end.
---@param settings table
---@param report fun(set: string, flaw: nerv.Flaw)
function recipe.check(settings, report)
    local parts = assemble(settings)
    parts.acoustics = acoustics.open(settings, parts, report)
    for _, set in ipairs(parts.sets) do
        local options = survey_options(parts, set)
        options.buffer_size, options.cache_size = 0, 0
        function options.report(flaw)
            report(set.name, flaw)
        end
        set:survey(options)
        if parts.objective then
            parts.objective:verify(set, options.report)
        end
    end
    if parts.objective and not parts.objective.losses then
        parts.objective:build(1)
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
                table.insert(words, set:text(number))
            end
        end
        for i, word in ipairs(model:recognize(sources)) do
            correct = correct + (word == words[i] and 1 or 0)
        end
    end
    return 100 * correct / count
end

---Gives a job the network and batches with which it trains on shuffled frames.
---@param job nerv.Job
---@param parts nerv.RecipeParts
---@param loss table the options of with_loss
---@return table<string, nerv.Loader> loaders by set
local function add_frames(job, parts, loss)
    local loaders, size = {}, job.gconf.batch_size * Bmuf.batches_at_once(job.gconf)
    for _, set in ipairs(parts.sets) do
        loaders[set.name] = Loader(set, parts.frontend)
        loaders[set.name].batch_size = size
    end
    job.network = parts.objective and parts.objective.losses.network or network.with_loss(parts.body, loss)
    job.buffer_advice = memory.lower(job.gconf, "buffer_size")
    function job.new_step(mode)
        return Step(job.network, mode, math.ceil(size / parallel.size))
    end
    function job.open(name, step, key, skipped)
        return loaders[name]:batches(step, key, skipped), loaders[name].frames
    end
    return loaders
end

---@param parts nerv.RecipeParts
---@param run nerv.Run
---@param evaluate fun(set: string): nerv.PassResult
---@return table<string, number>?
local function test_results(parts, run, evaluate)
    local test = parts.sets[3]
    if not test then
        return nil
    elseif parts.recognizer then
        return { test_wer = evaluate("test").wer }
    elseif parts.survey.targets == "sequence" or test.unlabelled then
        return { test_loss = evaluate("test").loss }
    elseif test.words and not test.features and parts.frontend.cmvn ~= "speaker" then
        return { test_accuracy = word_accuracy(Model.load(run:path("final.safetensors")), test) }
    end
    return { test_accuracy = evaluate("test").accuracy }
end

---@param settings table
---@param checkpoint? nerv.Checkpoint from which it is to go on
---@return nerv.Job
function recipe.job(settings, checkpoint)
    local parts, loss = assemble(settings), { smoothing = settings.label_smoothing }
    local frontend, train, targets = parts.frontend, parts.sets[1], parts.survey.targets
    local model, objective = model_of(parts), parts.objective
    parts.acoustics = acoustics.open(settings, parts)
    local surveys, data = Surveys(checkpoint), {}
    local advice = targets and "lower cache_size" or memory.lower(settings, "buffer_size")
    for _, set in ipairs(parts.sets) do -- the test set too: its faults should not wait until training has ended
        memory.advising(advice, surveys.survey, surveys, set, survey_options(parts, set))
        set.found.flaws:accept(settings.max_skipped)
        if objective then
            objective:verify(set)
        end
        data[set.name] = identity.of_survey(set.found)
        loss.soft, loss.weighted = loss.soft or set.found.soft, loss.weighted or set.weights ~= nil
    end
    if frontend.cmvn ~= "none" then
        frontend:fit(train.found.stats)
    end
    if targets ~= "sequence" and not train.unlabelled then
        model.counts = train.found.counts
    end

    local job = { gconf = parts.body.gconf, model = model, data = data, seeks = true, parts = { surveys = surveys } }
    function job.finish(run, evaluate)
        return test_results(parts, run, evaluate)
    end
    local add_batches = targets and add_sequences or add_frames
    local loaders = add_batches(job, parts, loss)
    job.hooks = settings.hooks
    if objective then
        objective:join(job, loaders)
    end
    if parts.detection then
        parts.detection:join(job, parts)
    end
    return job
end

return recipe
