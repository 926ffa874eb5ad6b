---What a network's recurrent layers carry from one batch to the next. Utterance i of each batch continues stream i.
local check = require("nerv.check")
local class = require("nerv.class")
local graphs = require("nerv.plan.graph")
local precision = require("nerv.precision")

---@class nerv.State
---@field streams integer
---@field layers nerv.Layer[] those that carry anything
---@field matrix nerv.Matrix a row for each stream, with the layers' columns side by side
---@field parts table<nerv.Layer, nerv.Matrix> views of it
---@overload fun(network: nerv.Layer, streams: integer): nerv.State
local State = class("nerv.State")

---@param network nerv.Layer
---@param streams integer
function State:__init(network, streams)
    check.that(class.is_type(network, "nerv.Layer"), network, "State: the network", "a layer")
    self.streams, self.layers, self.parts = check.integer(streams, "State: the number of streams", 1), {}, {}
    local starts, width = {}, 0
    for _, node in ipairs(graphs.flatten(network).nodes) do
        local layer = node.layer
        if starts[layer] then
            local format = 'layer "%s" is in the network twice; each place needs a layer of its own to carry state'
            check.fail(format, layer.id)
        elseif layer.state_width then
            table.insert(self.layers, layer)
            starts[layer], width = width, width + layer.state_width
        end
    end
    self.matrix = precision.real_class(network.gconf)(streams, width)
    for layer, start in pairs(starts) do
        self.parts[layer] = self.matrix:cols(start, start + layer.state_width)
    end
end

---Lets a stream, or all of them, start anew.
---@param stream? integer from 1
function State:reset(stream)
    if stream ~= nil then
        local fits = type(stream) == "number" and stream % 1 == 0 and stream >= 1 and stream <= self.streams
        check.that(fits, stream, "reset: the stream", "from 1 to " .. self.streams)
    end
    self.matrix:rows(stream and stream - 1, stream):fill(0)
end

---@param utterances integer in a batch
function State:check_streams(utterances)
    if utterances > self.streams then
        check.fail("the batch has %d utterances; it needs at most %d, one for each stream", utterances, self.streams)
    end
end

---A layer's columns of the batch's state, if that has one.
---@param layer nerv.Layer
---@param batch nerv.Batch
---@return nerv.Matrix?
function State.part_for(layer, batch)
    local state = batch.state
    if not state then
        return nil
    end
    check.that(class.is_type(state, "nerv.State"), state, "batch.state", "a nerv.State")
    state:check_streams(batch.lengths and #batch.lengths or 1)
    return state.parts[layer] or check.fail("the state is another network's; it needs to be made for this one")
end

return State
