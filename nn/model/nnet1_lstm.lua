---Between LSTM layers and Kaldi's LstmProjected and BlstmProjected. For each direction these hold the weights of the
---inputs and of the outputs before, the bias, three peepholes and the projection. Their matrices are the transposes of
---ours, and their candidate comes before their other gates.
local Gated = require("nerv.layers.gated")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local params = require("nerv.param")
local weights = require("nerv.model.weights")

local reordered = weights.reordered

local lstm = {}

---By the number of directions.
local KINDS = { "LstmProjected", "BlstmProjected" }

local DATA_PER_DIRECTION, DEFAULT_CLIP = 7, 50

local FROM_KALDI, TO_KALDI = { 1, 2, 0, 3 }, { 2, 0, 1, 3 }

---@param component nerv.Component
---@param id string
---@param gconf table
---@return nerv.Layer
function lstm.to_layer(component, id, gconf)
    local directions, clip = #component / DATA_PER_DIRECTION, component.options.CellClip or DEFAULT_CLIP
    local conf = { dim_in = { component.inputs }, dim_out = { component.outputs }, cells = component.options.CellDim }
    conf.bidirectional, conf.clip = directions == 2, clip > 0 and clip or nil
    local function add(field, name, cls, values)
        conf[field] = cls(id .. "." .. name, gconf)
        conf[field].trans = values:to("cuda")
    end
    local inputs, biases = {}, {}
    for direction = 1, directions do
        local data, suffix = { unpack(component, (direction - 1) * DATA_PER_DIRECTION + 1) }, Gated.SUFFIXES[direction]
        inputs[direction], biases[direction] = reordered(data[1]:trans(), FROM_KALDI), reordered(data[3], FROM_KALDI)
        add("recurrent" .. suffix, "recurrent" .. suffix, params.LinearTrans, reordered(data[2]:trans(), FROM_KALDI))
        add("peepholes" .. suffix, "peepholes" .. suffix, params.Bias, matrix.concat({ unpack(data, 4, 6) }, "cols"))
        add("projection" .. suffix, "projection" .. suffix, params.LinearTrans, data[7]:trans())
    end
    add("ltp", "weight", params.LinearTrans, matrix.concat(inputs, "cols"))
    add("bp", "bias", params.Bias, matrix.concat(biases, "cols"))
    conf.ltp.info = { nnet1 = component.options }
    return class.get("nerv.LSTMLayer")(id, gconf, conf)
end

---A layer without peepholes gets zeros for them, and one without a projection the identity.
---@param layer nerv.LSTMLayer
---@param options table<string, number> those that it was imported with
---@return nerv.Component
function lstm.to_component(layer, options)
    local cells = layer.cells
    options.CellDim, options.CellClip = cells, layer.clip or 0
    local component = { kind = KINDS[layer.directions], inputs = layer.dim_in[1], outputs = layer.dim_out[1] }
    component.options = options
    for direction = 1, layer.directions do
        local own = weights.of_direction(layer, direction)
        local peepholes = own.peepholes or matrix.class("host", "float")(1, 3 * cells)
        for _, values in ipairs({
            reordered(own.ltp, TO_KALDI):trans(),
            reordered(own.recurrent, TO_KALDI):trans(),
            reordered(own.bp, TO_KALDI),
            peepholes:cols(0, cells),
            peepholes:cols(cells, 2 * cells),
            peepholes:cols(2 * cells),
            (own.projection or weights.identity(cells)):trans(),
        }) do
            table.insert(component, values)
        end
    end
    return component
end

return lstm
