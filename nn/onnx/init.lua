---Writes a model as an ONNX file, from its features to its outputs (docs/onnx.md).
local Frontend = require("nerv.frontend")
local Graph = require("nerv.onnx.graph")
local Signal = require("nerv.onnx.signal")
local Stream = require("nerv.onnx.stream")
local Timeline = require("nerv.onnx.timeline")
local check = require("nerv.check")
local export_frontend = require("nerv.onnx.frontend")
local fs = require("nerv.fs")
local graphs = require("nerv.plan.graph")
local json = require("nerv.json")
local limits = require("nerv.limits")
local network = require("nerv.onnx.network")
local proto = require("nerv.onnx.proto")
local stray_bytes = require("nerv.stray_bytes")
local streaming = require("nerv.stream.network")

---@class nerv.OnnxOptions
---@field batch? boolean false makes a graph for one utterance, without lengths and masks
---@field stream? boolean makes one that takes an utterance in chunks, with its state as inputs and outputs
---@field output? "posteriors"|"log"|"logits" the first by default, if the model ends in a softmax
---@field opset? 17|23

local onnx = {}

local OPTIONS = { batch = true, stream = true, output = true, opset = true }

---@param options nerv.OnnxOptions
---@param logits boolean
---@return nerv.OnnxOptions
local function settle(options, logits)
    check.known_keys(options, OPTIONS, "ONNX")
    local stream, opset = check.flag(options.stream, "stream"), options.opset or 17
    local batch = options.batch == nil and not stream or check.flag(options.batch, "batch")
    check.that(not (stream and batch), batch, "batch", "false for a stream, which takes one utterance")
    check.that(proto.IR_VERSIONS[opset], opset, "opset", "17 or 23")
    local output = options.output or logits and "posteriors" or "logits"
    check.choice(output, "output", { "posteriors", "log", "logits" })
    check.that(logits or output == "logits", output, "output", '"logits", since the model does not end in a softmax')
    return { batch = batch, stream = stream, output = output, opset = opset }
end

---@param graph nerv.onnx.Graph
---@param width integer
---@param options nerv.OnnxOptions
---@return nerv.onnx.Signal
local function add_inputs(graph, width, options)
    local op, features = graph.op, graph:input("features", "float", { options.batch and "batch" or 1, "frames", width })
    local frames = op.Shape({ features, start = 1, ["end"] = 2 })
    local timeline = options.stream and Stream.start(graph, frames) or Timeline(graph, frames)
    if options.batch then
        timeline.batch = op.Shape({ features, ["end"] = 1 })
        timeline.lengths = graph:input("lengths", "int64", { "batch" })
    end
    return Signal(timeline, features, "batch", width):wiped()
end

---@param y nerv.onnx.Signal
---@param options nerv.OnnxOptions
local function add_outputs(y, options)
    local timeline, graph, op = y.timeline, y.timeline.graph, y.timeline.op
    local softmax = ({ posteriors = op.Softmax, log = op.LogSoftmax })[options.output]
    local outputs = softmax and softmax({ y:as("batch") }) or y:as("batch")
    graph:output("outputs", "float", { options.batch and "batch" or 1, "rows", y.width }, outputs, 1)
    if options.batch then
        graph:output("output_lengths", "int64", { "batch" }, timeline.lengths, 2)
    end
end

---What a product needs besides the graph.
---@param model nerv.Model
---@param layers nerv.Layer
---@param options nerv.OnnxOptions
---@return table<string, string>
local function metadata_of(model, layers, options)
    local frontend, decoder, counts = model.frontend, model.decoder, model.counts
    local stride, values = graphs.flatten(layers).outputs[1].stride, {}
    if stride < math.huge then
        values.stride, values.period = stride, stride * (frontend and frontend:period() or Frontend.USUAL_PERIOD)
    end
    values.features = frontend and frontend.features and frontend.features.options
    values.htk = model.htk and model.htk.config
    values.tokens, values.blank = model.tokens, decoder and 0
    values.priors = counts and counts:sum() > 0 and (counts / counts:sum()):to_table()[1] or nil
    values.detector = model.detector and model.detector:describe()
    values.lexicon = decoder and decoder.lexicon and decoder.lexicon:serialize()
    values.output, values.cmvn, values.unit =
        options.output, frontend and frontend.cmvn, decoder and decoder.tokens.unit
    for key, value in pairs(values) do
        values[key] = stray_bytes.escape(json.encode(value))
    end
    return values
end

---Writes atomically; the same model gives the same bytes.
---@param path string
---@param model nerv.Model
---@param options? nerv.OnnxOptions
function onnx.save(path, model, options)
    local layers, logits = model:chain()
    options = settle(options or {}, logits)
    local obstacle = options.stream and select(2, streaming.reach(layers))
    if obstacle then
        check.fail("the model cannot stream: %s", obstacle)
    end
    local graph = Graph(options.opset)
    graph:label("input")
    local features = add_inputs(graph, model.frontend and model.frontend.raw_dim or model:frame_dim(), options)
    local y = network.export(graph, layers, { export_frontend(model, features) })[1]
    graph:label("output")
    add_outputs(y, options)
    local file = graph:finish(metadata_of(model, layers, options))
    if file.size > limits.ONNX_BYTES then
        check.fail("%s would have %.0f bytes; an ONNX file can have at most %.0f", path, file.size, limits.ONNX_BYTES)
    end
    fs.write_with(path, function(output)
        file:write(output)
    end)
end

return onnx
