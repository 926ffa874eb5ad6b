---Between LSTM layers and Kaldi's LstmProjected and BlstmProjected. For each direction these hold the weights of the
---inputs and of the outputs before, the bias, three peepholes and the projection. Their matrices are the transposes of
---ours, and their candidate comes before their other gates.
local Gated = require("nerv.layers.gated")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local params = require("nerv.param")

local lstm = {}

---By the number of directions.
local KINDS = { "LstmProjected", "BlstmProjected" }

local DATA_PER_DIRECTION, DEFAULT_CLIP = 7, 50

---@param m nerv.Matrix with the gates side by side
---@param order integer[] the gate that comes first in the result, and so on, counted from 0
---@return nerv.Matrix
local function reordered(m, order)
    local cells, gates = m:ncol() / 4, {}
    for i, gate in ipairs(order) do
        gates[i] = m:cols(gate * cells, (gate + 1) * cells)
    end
    return matrix.concat(gates, "cols")
end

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
    local weights, biases = {}, {}
    for direction = 1, directions do
        local data, suffix = { unpack(component, (direction - 1) * DATA_PER_DIRECTION + 1) }, Gated.SUFFIXES[direction]
        weights[direction], biases[direction] = reordered(data[1]:trans(), FROM_KALDI), reordered(data[3], FROM_KALDI)
        add("recurrent" .. suffix, "recurrent" .. suffix, params.LinearTrans, reordered(data[2]:trans(), FROM_KALDI))
        add("peepholes" .. suffix, "peepholes" .. suffix, params.Bias, matrix.concat({ unpack(data, 4, 6) }, "cols"))
        add("projection" .. suffix, "projection" .. suffix, params.LinearTrans, data[7]:trans())
    end
    add("ltp", "weight", params.LinearTrans, matrix.concat(weights, "cols"))
    add("bp", "bias", params.Bias, matrix.concat(biases, "cols"))
    conf.ltp.info = { nnet1 = component.options }
    return class.get("nerv.LSTMLayer")(id, gconf, conf)
end

---A layer without peepholes gets zeros for them, and one without a projection the identity.
---@param layer nerv.LSTMLayer
---@param identity fun(size: integer): nerv.Matrix
---@return nerv.Component
function lstm.to_component(layer, identity)
    local cells, info, options = layer.cells, layer.ltp.info, {}
    for name, value in pairs(type(info) == "table" and info.nnet1 or {}) do
        options[name] = value
    end
    options.CellDim, options.CellClip = cells, layer.clip or 0
    local component = { kind = KINDS[layer.directions], inputs = layer.dim_in[1], outputs = layer.dim_out[1] }
    component.options = options
    for direction = 1, layer.directions do
        local function own(name)
            return (layer:weights_of(name, "float") or {})[direction]
        end
        local function gates(m)
            return reordered(m:cols((direction - 1) * 4 * cells, direction * 4 * cells), TO_KALDI)
        end
        local peepholes = own("peepholes") or matrix.class("host", "float")(1, 3 * cells)
        for _, values in ipairs({
            gates(layer.ltp.trans):trans(),
            reordered(own("recurrent"), TO_KALDI):trans(),
            gates(layer.bp.trans),
            peepholes:cols(0, cells),
            peepholes:cols(cells, 2 * cells),
            peepholes:cols(2 * cells),
            (own("projection") or identity(cells)):trans(),
        }) do
            table.insert(component, values)
        end
    end
    return component
end

return lstm
