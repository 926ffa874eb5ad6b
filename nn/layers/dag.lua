local Layer = require("nerv.layer")
local LayerRepo = require("nerv.layer_repo")
local ParamRepo = require("nerv.param_repo")
local check = require("nerv.check")
local class = require("nerv.class")
local wiring = require("nerv.plan.wiring")

---A graph of layers. Graphs nest, and the outermost one plans and runs the whole.
---@class nerv.DAGLayer: nerv.Layer
---@field wiring nerv.Wiring
---@field batch_size? integer
---@overload fun(id: string, gconf: table, conf: table): nerv.DAGLayer
local DAG = class("nerv.DAGLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function DAG:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check(class.is_type(conf.sub_layers, "nerv.LayerRepo"), conf.sub_layers, "sub_layers", "a nerv.LayerRepo")
    self:check(type(conf.connections) == "table", conf.connections, "connections", "a table")
    self.wiring = check.context(('layer "%s"'):format(id), wiring, self, conf.sub_layers, conf.connections)
end

---@param batch_size? integer
function DAG:init(batch_size)
    self.batch_size, self.plan = batch_size and check.integer(batch_size, "init: the batch size", 0), nil
    for _, member in ipairs(self.wiring.members) do
        check.context(('layer "%s"'):format(member.id), Layer.prepare, member.layer, batch_size)
    end
end

---The layers that its connections name, where the repo that it was given may hold others too.
---@return nerv.LayerRepo
function DAG:own_layers()
    local members = LayerRepo()
    for _, member in ipairs(self.wiring.members) do
        members:add(member.id, member.layer)
    end
    return members
end

---One of the graph's own layers; those of a nested graph are reached through that one.
---@param id string
---@return nerv.Layer
function DAG:get_layer(id)
    return self:own_layers():get_layer(id)
end

---A graph's own plan fits its layers to each batch.
function DAG:resize() end

---@return nerv.ParamRepo
function DAG:get_params()
    local repos = {}
    for i, member in ipairs(self.wiring.members) do
        repos[i] = member.layer:get_params()
    end
    return ParamRepo.merge(repos)
end

Layer.declare(DAG, { graph = true })

return DAG
