---The config's `losses`: builds them behind the network, on its own layers, and keeps their weights and statistics.
local Block = require("nerv.blocks.block")
local Value = require("nerv.blocks.value")
local builders = require("nerv.blocks.builder")
local check = require("nerv.check")
local class = require("nerv.class")
local config = require("nerv.train.config")
local graphs = require("nerv.plan.graph")

local nn = Block.makers

---What a loss may read that the graph does not compute.
---@class nerv.Supply
---@field width integer
---@field rows nerv.Rows
---@field stride? number where its rows are not those of whatever it meets
---@field classes? integer

---Each reading of one is an input of its own, which can so have the type and the rows that its reader needs.
---@class nerv.LossFeed
---@field name string of the supply
---@field value nerv.Value
---@field term nerv.LossTerm
---@field port? integer
---@field stride? number

---@class nerv.LossTerm
---@field name string
---@field layers nerv.LossLayer[] whose means add up to it
---@field counter? nerv.LossLayer that of its accuracy

---@class nerv.Losses
---@field input nerv.Value
---@field output nerv.Value
---@field inputs nerv.Value[] the features, the set's own targets and weights, and the feeds
---@field own_ports integer those ahead of the feeds
---@field supplies table<string, nerv.Supply>
---@field feeds nerv.LossFeed[]
---@field terms nerv.LossTerm[] the main one first
---@field network nerv.DAGLayer
---@field flat nerv.Graph
---@field factors table<nerv.LossLayer, number> on top of the weights
---@overload fun(input: nerv.Value, output: nerv.Value, supplies: table<string, nerv.Supply>): nerv.Losses
local Losses = class("nerv.train.Losses")

---@param input nerv.Value
---@param output nerv.Value
---@param supplies table<string, nerv.Supply>
function Losses:__init(input, output, supplies)
    self.input, self.output, self.supplies = input, output, supplies
    self.inputs, self.feeds, self.terms, self.factors = { input }, {}, {}, {}
    for _, name in ipairs(check.sorted_keys(input.builder.taps)) do
        if supplies[name] or name == "input" or name == "output" then
            check.fail('the tap "%s" has the name of something else that losses can read; it needs another', name)
        end
    end
    if input.builder.losses[1] then
        check.fail('the network holds the loss "%s"; that needs to be in losses', input.builder.losses[1].id)
    end
end

---@param name string
---@return nerv.Value
function Losses:new_input(name)
    local supply = self.supplies[name]
    local value = builders.input(self.input.builder, supply.width, config.merge(supply.rows, nil, name))
    value.classes = supply.classes
    return value
end

---The argument of a loss's function.
---@param term nerv.LossTerm
---@return table<string, nerv.Value>
function Losses:readable(term)
    local values = config.merge(self.input.builder.taps, { input = self.input, output = self.output }, "values")
    local function read(_, name)
        if not self.supplies[name] then
            local known = config.merge(values, self.supplies, "values")
            local advice = name == "teacher" and "the config needs teacher = MODEL" or check.suggest(name, known)
            check.fail("there is no value %s; %s", check.describe(name), advice)
        end
        table.insert(self.feeds, { name = name, value = self:new_input(name), term = term })
        return self.feeds[#self.feeds].value
    end
    return setmetatable(values, { __index = read })
end

---@param definition function
---@param ... any
---@return nerv.LossLayer[] layers that it has added
function Losses:define(definition, ...)
    local builder = self.input.builder
    builder.losses = {}
    builders.define(builder, definition, ...)
    return builder.losses
end

---@param name string
---@param definition fun(values: table<string, nerv.Value>): any, any, any
---@return nerv.LossTerm
function Losses:add(name, definition)
    local term, scores, labels = { name = name }, nil, nil
    term.layers = self:define(function()
        local losses
        losses, scores, labels = definition(self:readable(term))
        if losses ~= nil then
            nn.loss()(check.that(Value.is(losses), losses, "its result", "a value, with the loss of each row"))
        end
    end)
    if not term.layers[1] then
        check.fail("it gives no loss; it needs to return a value, or to call a block such as nn.ctc()")
    end
    for _, layer in ipairs(scores and self:define(nn.softmax_ce({ weight = 0 }), scores, labels) or term.layers) do
        term.counter = term.counter or class.is_type(layer, "nerv.SoftmaxCELayer") and layer or nil
    end
    table.insert(self.terms, term)
    return term
end

---Builds the graph. The standard loss is the main one unless there is another, and then it only counts.
---@param definitions table<string, function>
---@param standard? function takes the output, the set's labels and any weights
function Losses:build(definitions, standard)
    self.inputs[2] = self.supplies.labels and self:new_input("labels")
    self.inputs[3] = self.supplies.weights and self:new_input("weights")
    self.own_ports = #self.inputs
    local layers = standard and self:define(standard, self.output, unpack(self.inputs, 2)) or {}
    local main = definitions.main and check.context("losses.main", self.add, self, "main", definitions.main)
        or { name = "main", layers = layers }
    for _, layer in ipairs(layers) do
        layer.weight = definitions.main and 0 or 1
        main.counter = class.is_type(layer, "nerv.SoftmaxCELayer") and layer or main.counter
    end
    self.terms[1], main.layers[1].leads = main, true
    for _, name in ipairs(check.sorted_keys(definitions)) do
        if name ~= "main" then
            check.context("losses." .. name, self.add, self, name, definitions[name])
        end
    end
    local feeds = {}
    for _, feed in ipairs(self.feeds) do
        if feed.value.readers[1] then
            table.insert(self.inputs, feed.value)
            feeds[#feeds + 1], feed.port = feed, #self.inputs
        end
    end
    self.feeds = feeds
    self.network = self:graph()
    self.flat = graphs.flatten(self.network)
    for _, feed in ipairs(feeds) do
        feed.stride = self.flat.inputs[feed.port].stride
    end
end

---@param with_output? boolean the network's
---@return nerv.DAGLayer
function Losses:graph(with_output)
    local graph = builders.graph(self.input.builder, "training", self.inputs, { with_output and self.output or nil })
    graph.input_strides = {}
    for _, feed in ipairs(self.feeds) do
        graph.input_strides[feed.port] = self.supplies[feed.name].stride
    end
    return graph
end

---An update divides all gradients by the rows of the main loss. One with other rows makes up for that by their ratio
---over the whole set, which unlike that of a batch is the same however the batch is divided.
---@param frames integer
---@param utterances integer
function Losses:balance(frames, utterances)
    local rows = {}
    for _, node in ipairs(self.flat.nodes) do
        rows[node.layer] = node.stride == math.huge and utterances or frames / node.stride
    end
    for _, term in ipairs(self.terms) do
        for _, layer in ipairs(term.layers) do
            self.factors[layer] = layer.weight * rows[self.terms[1].layers[1]] / rows[layer]
        end
    end
end

---@param weights table<string, any> by name
function Losses:set_weights(weights)
    for _, term in ipairs(self.terms) do
        local given = check.number(weights[term.name], "loss_weights." .. term.name)
        for _, layer in ipairs(term.layers) do
            layer.weight = given * self.factors[layer]
        end
    end
end

---@param term nerv.LossTerm
---@return nerv.LossResult result since the pass began
function Losses.result_of(term)
    local loss, counter = 0, term.counter
    for _, layer in ipairs(term.layers) do
        loss = loss + layer:total(0) / layer:total(2)
    end
    return { loss = loss, accuracy = counter and 100 * counter:total(1) / counter:total(2) }
end

return Losses
