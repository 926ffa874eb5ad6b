local Layer = require("nerv.layer")
local LayerRepo = require("nerv.layer_repo")
local ParamRepo = require("nerv.param_repo")
local Plan = require("nerv.plan")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local wiring = require("nerv.plan.wiring")

---A graph of layers. Graphs nest, and the outermost one plans and runs the whole.
---@class nerv.DAGLayer: nerv.Layer
---@field wiring nerv.Wiring
---@field batch_size? integer
---@field plan? nerv.Plan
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
    self.batch_size, self.plan = batch_size, nil
    for _, member in ipairs(self.wiring.members) do
        check.context(('layer "%s"'):format(member.id), Layer.prepare, member.layer, batch_size)
    end
end

---One of the graph's own layers; those of a nested graph are reached through that one.
---@param id string
---@return nerv.Layer
function DAG:get_layer(id)
    local members = LayerRepo()
    for _, member in ipairs(self.wiring.members) do
        members:add(member.id, member.layer)
    end
    return members:get_layer(id)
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

---@param input nerv.Matrix[]
---@return nerv.Plan
function DAG:planned_for(input)
    self:check(type(input) == "table", input, "input", "a list of matrices")
    local first = matrix.check(input[1], ('layer "%s": input[1]'):format(self.id))
    local real = matrix.class(first.place, first.element_type == "double" and "double" or "float")
    if not (self.plan and self.plan:suits(real, first:nrow())) then
        self.plan = Plan(self, "script", real, math.max(first:nrow(), self.batch_size or 0))
    end
    return self.plan
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function DAG:propagate(input, output, batch)
    self:planned_for(input):call("propagate", { input = input, output = output }, batch)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function DAG:back_propagate(bp_err, next_bp_err, input, output, batch)
    local lists = { bp_err = bp_err, next_bp_err = next_bp_err, input = input, output = output }
    self:planned_for(input):call("back_propagate", lists, batch)
end

---@param bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function DAG:update(bp_err, input, output, batch)
    self:planned_for(input):call("update", { bp_err = bp_err, input = input, output = output }, batch)
end

Layer.declare(DAG, { graph = true })

return DAG
