---The short way to define a network, from the blocks of `blocks/`. The result is an ordinary nerv.DAGLayer.
local Block = require("nerv.blocks.block")
local DAG = require("nerv.layers.dag")
local LayerRepo = require("nerv.layer_repo")
local builders = require("nerv.blocks.builder")
local check = require("nerv.check")
local class = require("nerv.class")

local nn = Block.makers
require("nerv.blocks.attention")
require("nerv.blocks.compose")
require("nerv.blocks.conformer")
require("nerv.blocks.conv2d")
require("nerv.blocks.frames")
require("nerv.blocks.losses")
require("nerv.blocks.nodes")
require("nerv.blocks.sequence")
require("nerv.blocks.recurrent")

---@param gconf nerv.Gconf
---@param dim_in integer|integer[] the width of each input
---@param definition any a list of blocks, or a function from the inputs to the outputs
---@param options? {id?: string, output_width?: integer} an id also prefixes those of the layers and parameters
---@return nerv.DAGLayer
local function network(gconf, dim_in, definition, options)
    return (builders.network(gconf, dim_in, definition, options))
end

---A graph that takes `body`'s input and a column of labels, and ends in softmax and cross-entropy, or else in CTC.
---@param body nerv.Layer
---@param options? {soft?: boolean, weighted?: boolean, ctc?: integer, smoothing?: number} distributions in place of
---labels; a third input of weights; CTC, with room for so many labels; label smoothing
---@return nerv.DAGLayer
local function with_loss(body, options)
    options = options or {}
    check.that(class.is_type(body, "nerv.Layer"), body, "with_loss: the body", "a layer")
    check.known_keys(options, { soft = true, weighted = true, ctc = true, smoothing = true }, "with_loss")
    if options.ctc and (options.soft or options.weighted) then
        check.fail("with_loss: ctc takes neither soft targets nor weights")
    end
    local gconf, layers, dim_in, dim_out = body.gconf, LayerRepo(), body:get_dim()
    if #dim_in ~= 1 or #dim_out ~= 1 then
        check.fail("with_loss: the body has %d inputs and %d outputs; it needs one of each", #dim_in, #dim_out)
    end
    check.integer(options.ctc or 1, "with_loss: ctc, the most labels in an utterance,", 1)
    local targets, weights = options.ctc or options.soft and dim_out[1] or 1, options.weighted and 1 or nil
    local loss = { dim_in = { dim_out[1], targets, weights }, dim_out = {}, compressed = not options.soft }
    loss.smoothing = options.smoothing
    layers:add("body", body)
    layers:add("loss", class.get(options.ctc and "nerv.CTCLayer" or "nerv.SoftmaxCELayer")("loss", gconf, loss))
    local connections = { ["<input>[1]"] = "body[1]", ["body[1]"] = "loss[1]", ["<input>[2]"] = "loss[2]" }
    connections["<input>[3]"] = weights and "loss[3]"
    return DAG(
        "training",
        gconf,
        { dim_in = { dim_in[1], targets, weights }, dim_out = {}, sub_layers = layers, connections = connections }
    )
end

return { nn = nn, build = network, with_loss = with_loss }
