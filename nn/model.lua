---A trained model, with all that turns audio into words.
local Frontend = require("nerv.frontend")
local Inference = require("nerv.inference")
local Stream = require("nerv.stream")
local Vote = require("nerv.decoder.vote")
local chain = require("nerv.model.chain")
local check = require("nerv.check")
local chunks = require("nerv.model.chunks")
local class = require("nerv.class")
local contents = require("nerv.model.contents")
local fs = require("nerv.fs")
local htk = require("nerv.htk")
local kaldi = require("nerv.kaldi")
local matrix = require("nerv.matrix")
local nnet1 = require("nerv.model.nnet1")
local pieces = require("nerv.stream.pieces")
local reorder = require("nerv.model.reorder")
local safetensors = require("nerv.safetensors")
local utterances = require("nerv.utterances")

local PARTS = {}
for name in ("network transform frontend htk tokens decoder detector counts logits"):gmatch("%S+") do
    PARTS[name] = true
end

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
---@field decoder? nerv.Decoder for a CTC network; its symbols are then the tokens
---@field detector? nerv.Detector finds some of the tokens; it comes before a decoder
---@field counts? nerv.Matrix host double 1 x outputs: each class's frames in training, from which priors come
---@field logits? boolean whether the network leaves out its softmax; by default, if there are tokens or counts

---@class nerv.Model: nerv.ModelParts
---@field private own_inference? nerv.Inference
---@overload fun(parts: nerv.ModelParts): nerv.Model
local Model = class("nerv.Model")

---@param parts nerv.ModelParts
function Model:__init(parts)
    check.that(type(parts) == "table", parts, "Model: the argument", "a table")
    check.known_keys(parts, PARTS, "Model")
    self.network, self.transform, self.frontend = parts.network, parts.transform, parts.frontend
    self.htk, self.tokens, self.decoder, self.logits = parts.htk, parts.tokens, parts.decoder, parts.logits
    self.detector = parts.detector
    self:check_parts()
    if self.logits == nil then
        self.logits = (self.tokens or parts.counts) ~= nil
    end
    if parts.counts then
        self:set_counts(parts.counts)
    end
end

---Checks that the parts fit each other, also where a script has replaced one, and takes a decoder's symbols as tokens.
---@private
function Model:check_parts()
    check.that(class.is_type(self.network, "nerv.Layer"), self.network, "Model: network", "a layer")
    for name, kind in pairs({
        transform = "nerv.Layer",
        frontend = "nerv.Frontend",
        decoder = "nerv.Decoder",
        detector = "nerv.Detector",
    }) do
        check.that(self[name] == nil or class.is_type(self[name], kind), self[name], "Model: " .. name, "a " .. kind)
    end
    if self.htk then
        check.that(type(self.htk.config) == "table", self.htk.config, "Model: htk.config", "a table")
        check.integer(self.htk.frm_ext, "Model: htk.frm_ext", 0)
    end
    self.tokens = self.decoder and self.decoder.tokens.symbols or self.tokens
    local outputs = select(2, self.network:get_dim())[1]
    if self.tokens and #self.tokens ~= outputs then
        check.fail("the network has %s outputs; it needs %d, one per label", tostring(outputs or "no"), #self.tokens)
    elseif self.detector then
        self.detector:columns(self.tokens)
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

---@return nerv.DAGLayer layers all from the spliced frames to the body's end
---@return boolean logits
function Model:chain()
    local body, logits = self:body()
    local layers = { self:rearrangement() }
    layers[#layers + 1] = self.transform
    layers[#layers + 1] = body
    return chain.join("inference", body.gconf, layers), logits
end

---Its forward pass, which is made once.
---@return nerv.Inference
function Model:inference()
    self.own_inference = self.own_inference or Inference(self)
    return self.own_inference
end

---@return number seconds from one row of the output to the next
function Model:period()
    return (self.frontend and self.frontend:period() or Frontend.USUAL_PERIOD) * self:inference().stride
end

-- ---- Files ----

---The formats that hold tensors and metadata.
Model.CONTAINERS = { safetensors = safetensors, nerv = chunks }

---@param without_lm? boolean leaves out the decoder's language model
---@return table<string, nerv.Matrix> tensors
---@return table<string, string> metadata
function Model:serialize(without_lm)
    self:check_parts()
    return contents.of(self, without_lm)
end

---@param path string
---@return "safetensors"|"nerv"|"onnx"|"nnet1" format by its extension; Kaldi's files have any name
function Model.format_of(path)
    check.that(type(path) == "string", path, "a model's path", "a string")
    if fs.is_directory(path) then
        return "safetensors"
    end
    return path:match("%.(safetensors)$") or path:match("%.(nerv)$") or path:match("%.(onnx)$") or "nnet1"
end

---@param path string of a model, or of the directory of a run that has finished
---@return string
function Model.file_of(path)
    local file = fs.is_directory(path) and path:gsub("/*$", "/final.safetensors", 1) or path
    if file ~= path and not fs.exists(file) then
        check.fail("%s is a directory without final.safetensors; a model, or a run that has finished, is needed", path)
    end
    return file
end

---@param path string ends in .safetensors, .nerv or .onnx; written atomically
---@param options? nerv.OnnxOptions
function Model:save(path, options)
    local format = Model.format_of(path)
    check.that(format ~= "nnet1", path, "the model's path", "one that ends in .safetensors, .nerv or .onnx")
    if format == "onnx" then
        self:check_parts()
        return require("nerv.onnx").save(path, self, options)
    end
    check.that(options == nil, options, "save: the table of options", "left out, unless the path ends in .onnx")
    Model.CONTAINERS[format].save(path, self:serialize())
end

---Opens a model or a checkpoint on the compute device. Nothing in the file is run.
---@param path string safetensors, a chunk file from `nerv convert`, Kaldi's nnet1, or a run directory
---@param feature_transform? string Kaldi's, for an nnet1 model
---@return nerv.Model
function Model.load(path, feature_transform)
    local format = Model.format_of(path)
    if format == "nnet1" then
        return Model(nnet1.read(path, feature_transform))
    elseif format == "onnx" then
        check.fail("%s: ONNX files are only written; the model that this was converted from is needed", path)
    end
    path = Model.file_of(path)
    local parts = check.context(path, contents.parts, Model.CONTAINERS[format].load(path, contents.is_weight))
    return check.context(path, Model --[[@as function]], parts)
end

-- ---- Running ----

---@param frontend nerv.Frontend
---@param key string
---@param utterance nerv.LongUtterance
---@param stats? nerv.Matrix
---@return nerv.LongUtterance
local function prepare_long(frontend, key, utterance, stats)
    return function()
        stats = stats or frontend:needs_stats() and utterances.add_stats(key, utterance) or nil
        return pieces.through(utterance(), frontend:stage(stats))
    end
end

---Takes each utterance's features through the stages that come before splicing.
---@param source fun(): string?, any, integer? as nerv.Utterances; the last is an HTK file's kind
---@param stats_of? fun(key: string): nerv.Matrix? the CMVN statistics of its speaker
---@return nerv.Utterances
function Model:prepare(source, stats_of)
    check.that(type(source) == "function", source, "the input", "an iterator over keys and features")
    local function prepare(key, frames, kind)
        local stats = stats_of and stats_of(key)
        if self.frontend and type(frames) == "function" then
            return prepare_long(self.frontend, key, frames, stats)
        elseif self.frontend then
            return self.frontend:prepare(frames, stats)
        end
        return self.htk and kind and htk.to_target_kind(frames, kind, self.htk.config) or frames
    end
    return function()
        local key, frames, kind = source()
        return key, key and check.context(('utterance "%s"'):format(key), prepare, key, frames, kind)
    end
end

---@return nerv.Decoder
function Model:need_decoder()
    return self.decoder or check.fail("the model has no decoder; one that was trained with CTC is needed")
end

---Starts on the words in one recording's outputs.
---@return nerv.WordSearch? search nil unless it has tokens
function Model:search()
    if self.detector then
        return self.detector:search(self.tokens, self:period())
    end
    return self.decoder and self.decoder:search(self:period()) or self.tokens and Vote(self.tokens)
end

---Each utterance's hypotheses, best first, with their times in seconds.
---@param prepared nerv.Utterances
---@param take? fun(key: string, words: nerv.Word[]) is given words as they become final, which hypotheses then lack
---@return fun(): string?, nerv.Hypothesis[]
function Model:transcribe(prepared, take)
    if not self.tokens then
        check.fail("the model has no tokens, so it cannot give words; nerv forward writes its outputs for a decoder")
    end
    local outputs = self:inference():each_in_pieces(prepared, nil, true)
    return function()
        local key, source = outputs()
        if not key then
            return nil, {}
        end
        local search = assert(self:search())
        for scores in source do
            check.context(('utterance "%s"'):format(key), search.feed, search, scores)
            if take then
                take(key, search--[[@as nerv.Search]]:take())
            end
        end
        return key, (search:finish())
    end
end

---Each utterance's best text. A classifier's is one word, or "" if there is no frame.
---@param prepared nerv.Utterances
---@return fun(): string?, string
function Model:classify(prepared)
    local results = self:transcribe(prepared)
    return function()
        local key, hypotheses = results()
        return key, key and hypotheses[1].text or ""
    end
end

---Each utterance's forced alignment, or nil and the reason why there is none.
---@param prepared nerv.Utterances
---@param text_of fun(key: string): string?
---@return fun(): string?, nerv.Hypothesis?, string?
function Model:align(prepared, text_of)
    check.that(type(text_of) == "function", text_of, "align: text_of", "a function from keys to transcripts")
    local decoder, outputs = self:need_decoder(), self:inference():each(prepared)
    return function()
        local key, scores = outputs()
        local text = key and text_of(key)
        if not text then
            return key, nil, "it has no transcript"
        end
        local aligned, alignment, why = pcall(decoder.align, decoder, scores, text, self:period())
        if not aligned then
            check.rethrow(alignment, ('utterance "%s"'):format(key))
        end
        return key, alignment, why
    end
end

---The words in each recording.
---@param sources nerv.AudioSource[]
---@return string[]
function Model:recognize(sources)
    local texts = {}
    for _, text in self:classify(utterances.of_sources(self, sources)) do
        texts[#texts + 1] = text
    end
    return texts
end

---Starts on live audio.
---@param options? nerv.StreamOptions
---@return nerv.Stream
function Model:stream(options)
    return Stream(self, options)
end

return Model
