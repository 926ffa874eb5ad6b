---Starting from another model's weights, and freezing some.
local Model = require("nerv.model")
local check = require("nerv.check")
local frontend_difference = require("nerv.train.frontend_difference")
local graphs = require("nerv.plan.graph")
local log = require("nerv.log")

local transfer = {}

---@param model nerv.Model
---@return string labels what its outputs stand for, if it knows
local function labels_of(model)
    return table.concat(model.tokens or {}, "\n")
end

---@param network nerv.Layer
---@return table<string, nerv.Param> params of the last layer that has any
local function output_params(network)
    local nodes = graphs.flatten(network).nodes
    for i = #nodes, 1, -1 do
        local params = nodes[i].layer:get_params().params
        if next(params) then
            return params
        end
    end
    return {}
end

---The weights expect the normalisation that they were trained with.
---@param frontend nerv.Frontend
---@param source nerv.Frontend
---@param path string
local function adopt_normalization(frontend, source, path)
    local difference = frontend_difference(source, frontend)
    if difference then
        return log.warning("%s was trained on other features, so its normalisation is not taken: %s", path, difference)
    end
    for name, tensor in pairs(frontend:tensors()) do
        tensor:convert(source:tensors()[name])
    end
end

---Copies each parameter that the model at `path` has under the same id and in the same shape. The output layer is left
---out where the labels differ.
---@param job nerv.Job
---@param path string
function transfer.initialize(job, path)
    local source, taken, left = Model.load(path), 0, {}
    local theirs, relabelled = source.network:get_params().params, {}
    if labels_of(source) ~= labels_of(job.model) and labels_of(source) ~= "" and labels_of(job.model) ~= "" then
        relabelled = output_params(job.model.network)
    end
    for _, param in ipairs(job.network:get_params():sorted()) do
        local other = theirs[param.id] --[[@as nerv.MatrixParam?]]
        local to, from = param --[[@as nerv.MatrixParam]].trans, other and other.trans
        if to and from and to:nrow() == from:nrow() and to:ncol() == from:ncol() and not relabelled[param.id] then
            to:convert(from)
            taken = taken + 1
        else
            local why = not from and "not there" or relabelled[param.id] and "other labels" or "another shape"
            left[#left + 1] = ("%s (%s)"):format(param.id, why)
        end
    end
    if taken == 0 then
        check.fail("init: no parameter of %s fits the network: %s", path, table.concat(left, ", "))
    end
    log.info("init: %d parameters from %s%s", taken, path, left[1] and "; new: " .. table.concat(left, ", ") or "")
    if source.frontend and job.model.frontend then
        adopt_normalization(job.model.frontend, source.frontend, path)
    end
end

---@param network nerv.Layer
---@param names string[] ids of layers or parameters, or their starts up to a dot; `*` stands for any text
function transfer.freeze(network, names)
    local named, frozen, all = {}, {}, network:get_params():sorted()
    local function add(name, param)
        named[name] = named[name] or {}
        table.insert(named[name], param)
    end
    for _, node in ipairs(graphs.flatten(network).nodes) do
        for id, param in pairs(node.layer:get_params().params) do
            add(node.name, param)
            for stop in (id .. "."):gmatch("()%.") do
                add(id:sub(1, stop - 1), param)
            end
        end
    end
    for _, name in ipairs(names) do
        local pattern, found = "^" .. name:gsub("%p", "%%%0"):gsub("%%%*", ".*") .. "$", false
        for known, params in pairs(named) do
            for _, param in ipairs(known:find(pattern) and params or {}) do
                param.frozen, found = true, true
            end
        end
        if not found then
            check.fail('freeze: no layer or parameter is called "%s"; %s', name, check.suggest(name, named))
        end
    end
    for _, param in ipairs(all) do
        frozen[#frozen + 1] = param.frozen and param.id or nil
    end
    if #frozen == #all then
        check.fail("freeze: all %d parameters are frozen; training needs at least one that is not", #all)
    end
    log.info("frozen: %s", table.concat(frozen, ", "))
end

return transfer
