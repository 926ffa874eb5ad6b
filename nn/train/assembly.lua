---What follows from the settings of one of our configs before any utterance is read: its sets, frontend and network,
---and what the outputs of that are trained against.
local Dataset = require("nerv.dataset")
local Detection = require("nerv.train.detection")
local Frontend = require("nerv.frontend")
local Layer = require("nerv.layer")
local Model = require("nerv.model")
local Objective = require("nerv.train.objective")
local Recognizer = require("nerv.train.recognizer")
local builders = require("nerv.blocks.builder")
local chain = require("nerv.model.chain")
local check = require("nerv.check")
local config = require("nerv.train.config")
local graphs = require("nerv.plan.graph")
local hold_out = require("nerv.train.held_out")
local keys = require("nerv.train.keys")
local matrix = require("nerv.matrix")

local assembly = {}

local FRAME_BATCH, UTTERANCE_BATCH = 256, 4000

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
    if settings.bptt == 0 and settings.streams ~= keys.SEQUENCE_DEFAULTS.streams then
        check.fail("streams is for truncated back-propagation through time; it needs bptt, the frames in a chunk")
    elseif survey.targets and settings.bptt % survey.stride > 0 then
        check.that(false, settings.bptt, "bptt", "a multiple of the network's stride, " .. survey.stride)
    end
    for _, key in ipairs(survey.targets and {} or check.sorted_keys(keys.SEQUENCE_DEFAULTS)) do
        if settings[key] ~= keys.SEQUENCE_DEFAULTS[key] then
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
function assembly.model_of(parts)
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
    local objective = Objective(settings, parts, assembly.model_of(parts))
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
function assembly.build(settings)
    local sets = open_sets(settings)
    local train = sets[1]
    local frontend = Frontend({
        features = settings.features,
        dim = not settings.features and train:feature_dim() or nil,
        deltas = settings.deltas,
        cmvn = settings.cmvn,
        norm_vars = settings.norm_vars,
        context = settings.context,
    })
    local recognizer = keys.spells(settings.tokens) and Recognizer(settings, train) or nil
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

return assembly
