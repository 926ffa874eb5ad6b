---The graph with which a job is evaluated where its logits are wanted as well as its losses.
local DAG = require("nerv.layers.dag")
local LayerRepo = require("nerv.layer_repo")
local class = require("nerv.class")

---@param parts nerv.RecipeParts
---@param training nerv.DAGLayer the job's network, whose layers and inputs it has too
---@return nerv.DAGLayer
return function(parts, training)
    if parts.objective then
        return parts.objective.losses:graph(true)
    end
    local body, layers, classes = parts.body, LayerRepo(), parts.body.dim_out[1]
    local fork = { dim_in = { classes }, dim_out = { classes, classes }, lambda = { 1 } }
    layers:add("body", body)
    layers:add("fork", class.get("nerv.CombinerLayer")("fork", body.gconf, fork))
    layers:add("loss", training:get_layer("loss"))
    local connections = {
        ["<input>[1]"] = "body[1]",
        ["body[1]"] = "fork[1]",
        ["fork[1]"] = "loss[1]",
        ["fork[2]"] = "<output>[1]",
    }
    for port = 2, #training.dim_in do
        connections[("<input>[%d]"):format(port)] = ("loss[%d]"):format(port)
    end
    local conf = { dim_in = training.dim_in, dim_out = { classes }, sub_layers = layers, connections = connections }
    return DAG("validation", body.gconf, conf)
end
