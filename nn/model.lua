---A trained model, with all that turns audio into words, and its safetensors file (docs/models.md).
local Frames = require("nerv.frames")
local Frontend = require("nerv.frontend")
local Step = require("nerv.step")
local blueprint = require("nerv.blueprint")
local check = require("nerv.check")
local class = require("nerv.class")
local json = require("nerv.json")
local matrix = require("nerv.matrix")
local safetensors = require("nerv.safetensors")

local FORMAT_VERSION = 1
local BATCH_ROWS, FILES_AT_ONCE = 1024, 512
local PARTS = { network = true, transform = true, frontend = true, tokens = true, counts = true }

---@class nerv.ModelParts
---@field network nerv.Layer
---@field transform? nerv.Layer a NERV config's global transform, which comes before the network
---@field frontend? nerv.Frontend
---@field tokens? string[] the word that each output stands for
---@field counts? nerv.Matrix host double 1 x outputs: each class's frames in training, from which priors come

---@class nerv.Model: nerv.ModelParts
---@field step? nerv.Step
---@overload fun(parts: nerv.ModelParts): nerv.Model
local Model = class("nerv.Model")

---@param parts nerv.ModelParts
function Model:__init(parts)
    check.that(type(parts) == "table", parts, "Model: the argument", "a table")
    check.known_keys(parts, PARTS, "Model")
    check.that(class.is_type(parts.network, "nerv.Layer"), parts.network, "Model: network", "a layer")
    self.network, self.transform, self.frontend, self.tokens =
        parts.network, parts.transform, parts.frontend, parts.tokens
    local outputs = select(2, self.network:get_dim())[1]
    if self.tokens and #self.tokens ~= outputs then
        check.fail("the network has %s outputs; it needs %d, one per label", tostring(outputs or "no"), #self.tokens)
    end
    self.counts = parts.counts and matrix.check(parts.counts, "Model: counts"):to("cpu", "double")
    if self.counts and (self.counts:nrow() ~= 1 or self.counts:ncol() ~= outputs) then
        local format = "the class counts are %dx%d; they need to be 1x%s, one per output of the network"
        check.fail(format, self.counts:nrow(), self.counts:ncol(), tostring(outputs))
    end
end

---@return table<string, nerv.Matrix> tensors
---@return table<string, string> metadata
function Model:serialize()
    local graph, tensors =
        blueprint.describe({ network = self.network, transform = self.transform }, self.network.gconf or {})
    for name, tensor in pairs(self.frontend and self.frontend:tensors() or {}) do
        tensors["$frontend." .. name] = tensor
    end
    tensors["$counts"] = self.counts
    return tensors,
        {
            format = "nerv",
            version = tostring(FORMAT_VERSION),
            graph = json.encode(graph),
            frontend = self.frontend and json.encode(self.frontend:describe()),
            tokens = self.tokens and json.encode(self.tokens),
        }
end

---@param path string written atomically
function Model:save(path)
    safetensors.save(path, self:serialize())
end

---@param metadata table<string, string>
---@param key string
---@return table?
local function decode(metadata, key)
    local value = metadata[key] and json.decode(metadata[key], "its " .. key)
    return check.that(value == nil or type(value) == "table", value, "its " .. key, "a JSON object or list")
end

---@param tensors table<string, nerv.Matrix>
---@param metadata table<string, string>
---@return nerv.Model
local function deserialize(tensors, metadata)
    check.that(metadata.format == "nerv", metadata.format, "its format", '"nerv"')
    local version = tonumber(metadata.version)
    check.that(version == FORMAT_VERSION, version, "its format version", FORMAT_VERSION .. "; a later nerv may open it")
    local roots = blueprint.build(decode(metadata, "graph") or {}, tensors)
    local options = decode(metadata, "frontend")
    local frontend = options and Frontend(options)
    for name, tensor in pairs(frontend and frontend:tensors() or {}) do
        check.context("the frontend's " .. name, tensor.convert, tensor, tensors["$frontend." .. name])
    end
    local tokens = decode(metadata, "tokens")
    for i, token in ipairs(tokens or {}) do
        check.that(type(token) == "string", token, "token " .. i, "a string")
    end
    return Model({
        network = roots.network,
        transform = roots.transform,
        frontend = frontend,
        tokens = tokens,
        counts = tensors["$counts"],
    })
end

---Opens a model or a checkpoint on the compute device. Nothing in the file is run.
---@param path string
---@return nerv.Model
function Model.load(path)
    return check.context(path, deserialize, safetensors.load(path))
end

---Each utterance's log-posteriors, summed over its frames.
---@param features nerv.Matrix normalised
---@param offsets integer[]
---@return nerv.Matrix scores host, utterances x outputs
function Model:score(features, offsets)
    self.step = self.step or Step(self.network, "evaluate", BATCH_ROWS)
    local step, scores = self.step, matrix.class("host", "double")(#offsets - 1, #self.tokens)
    local done, utterance = 0, 1
    for rows in Frames(features, offsets, self.frontend.context):batches(step) do
        step:run(rows)
        local logits = step:outputs(rows)[1]
        logits:log_softmax(logits)
        local posteriors, stop = logits:to("cpu", "double"), done + rows
        while offsets[utterance + 1] and offsets[utterance] < stop do
            local from, to = math.max(offsets[utterance], done), math.min(offsets[utterance + 1], stop)
            scores[utterance - 1]:add_row(posteriors:rows(from - done, to - done):colsum())
            if offsets[utterance + 1] > stop then
                break
            end
            utterance = utterance + 1
        end
        done = stop
    end
    return scores
end

---The word in each recording: that with the highest log-posterior over all frames, or "" if there is no frame.
---@param sources nerv.AudioSource[]
---@return string[]
function Model:recognize(sources)
    if not (self.frontend and self.tokens) then
        check.fail("the model has no feature options or no tokens, so it cannot turn audio into words")
    end
    local words = {}
    for first = 1, #sources, FILES_AT_ONCE do
        local part = { unpack(sources, first, math.min(first + FILES_AT_ONCE - 1, #sources)) }
        local features, offsets = self.frontend.features:compute_files(part)
        self.frontend:normalize(features)
        local _, best = self:score(features, offsets):rowmax_idx()
        for i = 1, #part do
            words[#words + 1] = offsets[i + 1] > offsets[i] and self.tokens[best:get_elem(i - 1) + 1] or ""
        end
    end
    return words
end

return Model
