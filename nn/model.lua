---A trained model, with all that turns audio into words, and its safetensors file (docs/models.md).
local Frontend = require("nerv.frontend")
local Inference = require("nerv.inference")
local blueprint = require("nerv.blueprint")
local chain = require("nerv.model.chain")
local check = require("nerv.check")
local chunks = require("nerv.model.chunks")
local class = require("nerv.class")
local htk = require("nerv.htk")
local json = require("nerv.json")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local nnet1 = require("nerv.model.nnet1")
local reorder = require("nerv.model.reorder")
local safetensors = require("nerv.safetensors")
local utterances = require("nerv.utterances")

local FORMAT_VERSION = 1
local PARTS =
    { network = true, transform = true, frontend = true, htk = true, tokens = true, counts = true, logits = true }

---What a nerv.TNetReader does to its files before the global transform.
---@class nerv.HtkInput
---@field config table<string, string>
---@field frm_ext integer

---@class nerv.ModelParts
---@field network nerv.Layer
---@field transform? nerv.Layer comes before the network: NERV's global transform, or Kaldi's feature transform
---@field frontend? nerv.Frontend
---@field htk? nerv.HtkInput in place of a frontend
---@field tokens? string[] the word that each output stands for
---@field counts? nerv.Matrix host double 1 x outputs: each class's frames in training, from which priors come
---@field logits? boolean whether the network leaves out its softmax; by default, if there are tokens or counts

---@class nerv.Model: nerv.ModelParts
---@field private inference? nerv.Inference
---@overload fun(parts: nerv.ModelParts): nerv.Model
local Model = class("nerv.Model")

---@param parts nerv.ModelParts
function Model:__init(parts)
    check.that(type(parts) == "table", parts, "Model: the argument", "a table")
    check.known_keys(parts, PARTS, "Model")
    check.that(class.is_type(parts.network, "nerv.Layer"), parts.network, "Model: network", "a layer")
    self.network, self.transform, self.frontend = parts.network, parts.transform, parts.frontend
    self.htk, self.tokens, self.logits = parts.htk, parts.tokens, parts.logits
    if self.logits == nil then
        self.logits = (parts.tokens or parts.counts) ~= nil
    end
    if self.htk then
        check.that(type(self.htk.config) == "table", self.htk.config, "Model: htk.config", "a table")
        check.integer(self.htk.frm_ext, "Model: htk.frm_ext", 0)
    end
    local outputs = select(2, self.network:get_dim())[1]
    if self.tokens and #self.tokens ~= outputs then
        check.fail("the network has %s outputs; it needs %d, one per label", tostring(outputs or "no"), #self.tokens)
    end
    if parts.counts then
        self:set_counts(parts.counts)
    end
end

---@param counts nerv.Matrix
function Model:set_counts(counts)
    local outputs = self:body().dim_out[1]
    counts = matrix.check(counts, "the class counts"):to("cpu", "double")
    if counts:nrow() ~= 1 or counts:ncol() ~= outputs then
        local format = "the class counts are %dx%d; they need to be 1x%d, one per output of the network"
        check.fail(format, counts:nrow(), counts:ncol(), outputs)
    end
    self.counts = counts
end

---@param location string of a Kaldi vector
function Model:read_counts(location)
    check.context(location, self.set_counts, self, (kaldi.read(location, { content = "vector", type = "double" })))
end

-- ---- Stages ----

---@return integer frames to each side that are spliced onto each
function Model:context()
    return self.frontend and self.frontend.context or self.htk and self.htk.frm_ext or 0
end

---@return integer width of a frame before that
function Model:frame_dim()
    local width, frames = (self.transform or self.network):get_dim()[1], 2 * self:context() + 1
    return check.that(width % frames == 0, width, "the model's input width", "a multiple of " .. frames) / frames
end

---@return boolean
function Model:normalizes_by_speaker()
    return self.frontend ~= nil and self.frontend.cmvn == "speaker"
end

---@return nerv.Layer? layer that puts the spliced frames into NERV's order, if they need to be
function Model:rearrangement()
    local frames = 2 * self:context() + 1
    local widths = { self:frame_dim() * frames }
    local conf = { dim_in = widths, dim_out = widths, frames = frames }
    return self.htk and frames > 1 and reorder.Rearrange("rearrange", {}, conf) or nil
end

---@return nerv.Layer body the network without a last softmax or loss
---@return boolean logits whether a softmax is due after it
function Model:body()
    local body, softmax = chain.behead(self.network)
    return body, softmax or self.logits == true
end

-- ---- Files ----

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
            htk = self.htk and json.encode(self.htk),
            logits = tostring(self.logits),
            tokens = self.tokens and json.encode(self.tokens),
        }
end

---@param path string
---@return "safetensors"|"nerv"|"nnet1" format by its extension; Kaldi's files have any name
function Model.format_of(path)
    check.that(type(path) == "string", path, "a model's path", "a string")
    return path:match("%.(safetensors)$") or path:match("%.(nerv)$") or "nnet1"
end

---@param path string ends in .safetensors or .nerv; written atomically
function Model:save(path)
    local format = Model.format_of(path)
    check.that(format ~= "nnet1", path, "the model's path", "one that ends in .safetensors or .nerv")
    local container = format == "nerv" and chunks or safetensors
    container.save(path, self:serialize())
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
    if metadata.format == chunks.BARE_FORMAT then
        check.fail("it holds parameters but no network; join them with nerv convert --network=CONFIG.lua")
    end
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
        htk = decode(metadata, "htk"),
        logits = metadata.logits and metadata.logits == "true",
        tokens = tokens,
        counts = tensors["$counts"],
    })
end

---Opens a model or a checkpoint on the compute device. Nothing in the file is run.
---@param path string safetensors, a chunk file from `nerv convert`, or Kaldi's nnet1
---@param feature_transform? string Kaldi's, for an nnet1 model
---@return nerv.Model
function Model.load(path, feature_transform)
    local format = Model.format_of(path)
    if format == "nnet1" then
        return Model(nnet1.read(path, feature_transform))
    end
    return check.context(path, deserialize, (format == "nerv" and chunks or safetensors).load(path))
end

-- ---- Running ----

---Takes each utterance's features through the stages that come before splicing.
---@param source fun(): string?, nerv.Matrix, integer? the last is an HTK file's kind
---@param stats_of? fun(key: string): nerv.Matrix? the CMVN statistics of its speaker
---@return nerv.Utterances
function Model:prepare(source, stats_of)
    local function prepare(key, frames, kind)
        if self.frontend then
            return self.frontend:prepare(frames, stats_of and stats_of(key))
        end
        return self.htk and kind and htk.to_target_kind(frames, kind, self.htk.config) or frames
    end
    return function()
        local key, frames, kind = source()
        return key, key and check.context(('utterance "%s"'):format(key), prepare, key, frames, kind)
    end
end

---Each utterance's word: that with the highest log-posterior over all frames, or "" if there is no frame.
---@param prepared nerv.Utterances
---@return fun(): string?, string
function Model:classify(prepared)
    if not self.tokens then
        check.fail("the model has no tokens, so it cannot give words; nerv forward writes its outputs for a decoder")
    end
    self.inference = self.inference or Inference(self)
    local outputs = self.inference:each(prepared, function(y)
        y:log_softmax(y)
    end)
    return function()
        local key, scores = outputs()
        if not key or scores:nrow() == 0 then
            return key, ""
        end
        local _, best = scores:colsum():rowmax_idx()
        return key, self.tokens[best:get_elem(0) + 1]
    end
end

---The word in each recording.
---@param sources nerv.AudioSource[]
---@return string[]
function Model:recognize(sources)
    local features = self.frontend and self.frontend.features
    if not features then
        check.fail("the model has no feature options, so it cannot take audio")
    elseif self:normalizes_by_speaker() then
        log.warning("the model normalises by speaker; without a data directory, each recording is normalised alone")
    end
    local given, words = 0, {}
    local function recordings()
        given = given + 1
        return sources[given] and tostring(given), sources[given]
    end
    for _, word in self:classify(self:prepare(utterances.compute(assert(features), recordings, {}))) do
        words[#words + 1] = word
    end
    return words
end

return Model
