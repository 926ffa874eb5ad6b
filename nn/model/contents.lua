---A model as the tensors and metadata of its file, and back (docs/model-format.md).
local Detector = require("nerv.detector")
local Frontend = require("nerv.frontend")
local blueprint = require("nerv.blueprint")
local check = require("nerv.check")
local check_bounds = require("nerv.model.bounds")
local chunks = require("nerv.model.chunks")
local json = require("nerv.json")
local storage = require("nerv.decoder.storage")

local contents = {}

---A file has a later version only if it holds what an older reader would misread: a decoder, whose blank it would take
---for a word, or a detector.
local PLAIN_VERSION, DECODER_VERSION, LATEST_VERSION = 1, 2, 3

---@param model nerv.Model
---@param without_lm? boolean
---@return table<string, nerv.Matrix> tensors
---@return table<string, string> metadata
function contents.of(model, without_lm)
    local graph, tensors =
        blueprint.describe({ network = model.network, transform = model.transform }, model.network.gconf or {})
    for name, tensor in pairs(model.frontend and model.frontend:tensors() or {}) do
        tensors["$frontend." .. name] = tensor
    end
    tensors["$counts"] = model.counts
    return tensors,
        {
            format = "nerv",
            version = tostring(model.detector and LATEST_VERSION or model.decoder and DECODER_VERSION or PLAIN_VERSION),
            graph = json.encode(graph),
            frontend = model.frontend and json.encode(model.frontend:describe()),
            htk = model.htk and json.encode(model.htk),
            logits = tostring(model.logits),
            tokens = model.tokens and json.encode(model.tokens),
            decoder = model.decoder and json.encode(storage.save(model.decoder, tensors, without_lm)),
            detector = model.detector and json.encode(model.detector:describe()),
        }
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
---@return nerv.ModelParts
function contents.parts(tensors, metadata)
    if metadata.format == chunks.BARE_FORMAT then
        check.fail("it holds parameters but no network; join them with nerv convert --network=CONFIG.lua")
    end
    check.that(metadata.format == "nerv", metadata.format, "its format", '"nerv"')
    local version = tonumber(metadata.version)
    local known = version == PLAIN_VERSION or version == DECODER_VERSION or version == LATEST_VERSION
    check.that(known, version, "its format version", "1, 2 or 3; a later nerv may open it")
    local graph = decode(metadata, "graph") or {}
    check_bounds(graph)
    local roots = blueprint.build(graph, tensors)
    local options = decode(metadata, "frontend")
    local frontend = options and Frontend(options)
    if frontend then
        frontend:restore(tensors)
    end
    local tokens = decode(metadata, "tokens")
    for i, token in ipairs(tokens or {}) do
        check.that(type(token) == "string", token, "token " .. i, "a string")
    end
    local decoder, detector = decode(metadata, "decoder"), decode(metadata, "detector")
    return {
        network = roots.network,
        transform = roots.transform,
        frontend = frontend,
        htk = decode(metadata, "htk"),
        logits = metadata.logits and metadata.logits == "true",
        tokens = tokens,
        decoder = decoder and check.context("its decoder", storage.load, decoder, tokens, tensors),
        detector = detector and check.context("its detector", Detector --[[@as function]], detector),
        counts = tensors["$counts"],
    }
end

---@param name string of a tensor
---@return boolean
function contents.is_weight(name)
    return name:sub(1, 1) ~= "$"
end

return contents
