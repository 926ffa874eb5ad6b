---What layers keep from step to step besides their parameters: counters of noise, running totals, and what
---the streams carry. Each rank has its own.
local Layer = require("nerv.layer")
local check = require("nerv.check")
local class = require("nerv.class")
local graphs = require("nerv.plan.graph")
local matrix = require("nerv.matrix")

local layer_state = {}

---A built-in layer has nothing else that lasts. Of a user's layer, any field may.
local BUILT_IN_FIELDS = { draws = true, tally = true }
local TOTALS = 3

---@class nerv.LayerRecord
---@field values table<string, number|boolean>
---@field places table<string, nerv.Place> of its matrices
---@field settled? number[] as in nerv.LossLayer

---@param network nerv.Layer
---@return table<string, any> layers by their names in the flat graph, each once
local function layers_of(network)
    local layers, seen = {}, {}
    for _, node in ipairs(graphs.flatten(network).nodes) do
        layers[node.name] = not seen[node.layer] and node.layer or layers[node.name]
        seen[node.layer] = true
    end
    return layers
end

---@param name string the layer's
---@param field string
---@return string
local function tensor_name(name, field)
    return ("$layer.%s.%s"):format(name, field)
end

---@param layer any
---@param name string
---@param tensors table<string, nerv.Matrix> is added to
---@return nerv.LayerRecord
local function save_layer(layer, name, tensors)
    local record, is_built_in = { values = {}, places = {} }, Layer.traits_of(layer) ~= nil
    for field, value in next, layer do
        local lasts = BUILT_IN_FIELDS[field] or not is_built_in and type(field) == "string" and not field:find("^__")
        if lasts and class.is_type(value, "nerv.Matrix") then
            tensors[tensor_name(name, field)], record.places[field] = value, value.place
        elseif lasts and (type(value) == "number" or type(value) == "boolean") then
            record.values[field] = value
        end
    end
    for column = 1, class.is_type(layer, "nerv.LossLayer") and layer.settled and TOTALS or 0 do
        record.settled = record.settled or {}
        record.settled[column] = layer.settled[column] or 0
    end
    return record
end

---@param step nerv.Step
---@param tensors table<string, nerv.Matrix> is added to
---@return table<string, nerv.LayerRecord>
function layer_state.save(step, tensors)
    step.plan:restore_layers()
    local records = {}
    tensors["$carried"] = step.state and step.state.matrix
    for name, layer in pairs(layers_of(step.network)) do
        local record = save_layer(layer, name, tensors)
        records[name] = (next(record.values) or next(record.places) or record.settled) and record or nil
    end
    return records
end

---A matrix that fits is written in place, since views may share it.
---@param own any
---@param saved nerv.Matrix
---@param place nerv.Place
---@return nerv.Matrix
local function restored(own, saved, place)
    local Class = matrix.class(place, saved.element_type)
    if not (getmetatable(own) == Class and own:nrow() == saved:nrow() and own:ncol() == saved:ncol()) then
        own = Class(saved:nrow(), saved:ncol())
    end
    own:convert(saved)
    return own
end

---@param step nerv.Step
---@param tensors table<string, nerv.Matrix>
---@param records table<string, nerv.LayerRecord>
function layer_state.restore(step, tensors, records)
    step.plan:restore_layers()
    local layers = layers_of(step.network)
    if tensors["$carried"] then
        step.state.matrix:convert(tensors["$carried"])
    end
    for name, record in pairs(records) do
        local layer = layers[name] or check.fail('it has the layer "%s", which the network lacks', name)
        for field, value in pairs(record.values) do
            layer[field] = value
        end
        for field, place in pairs(record.places) do
            local key = tensor_name(name, field)
            layer[field] = restored(layer[field], matrix.check(tensors[key], "its tensor " .. key), place)
        end
        layer.settled = record.settled and { unpack(record.settled) } or layer.settled
    end
end

return layer_state
