---Layers as plain data, and back. A layer is its class's name and the configuration that it was built from, in
---which parameters, matrices and other layers are references. Rebuilding runs only registered constructors.
local LayerRepo = require("nerv.layer_repo")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")

---@class nerv.Blueprint
---@field layers {class: string, id: string, conf: table}[] each after those that it refers to
---@field params table<string, {class: string, info?: table}> by id, which also names the tensor
---@field roots table<string, integer> places in `layers`
---@field gconf table<string, number|boolean> for users' layers that read keys of their own

local blueprint = {}

---@param roots table<string, nerv.Layer>
---@param gconf table
---@return nerv.Blueprint
---@return table<string, nerv.Matrix> tensors
function blueprint.describe(roots, gconf)
    local result, tensors, places, owners = { layers = {}, params = {}, roots = {}, gconf = {} }, {}, {}, {}
    local open = {} -- the tables that are being encoded
    local add_layer

    local function add_param(param)
        local where = ('parameter "%s"'):format(tostring(param.id))
        check.that(class.is_type(param, "nerv.MatrixParam"), param, where, "a nerv.MatrixParam, to be saved")
        if (owners[param.id] or param) ~= param then
            check.fail('two different parameters have the id "%s"; each needs its own', param.id)
        end
        owners[param.id], tensors[param.id] = param, param.trans
        result.params[param.id] = { class = param.__typename, info = param:get_info() }
        return param.id
    end

    local function encode(value, where)
        if class.is_type(value, "nerv.Param") then
            return { ["$param"] = add_param(value) }
        elseif class.is_type(value, "nerv.Layer") then
            return { ["$layer"] = add_layer(value) }
        elseif class.is_type(value, "nerv.LayerRepo") then
            return { ["$repo"] = encode(value.layers, where) }
        elseif class.is_type(value, "nerv.Matrix") then
            local name = "$" .. where
            name = tensors[name] and name .. "#" .. #result.layers or name -- layers of nested graphs may share an id
            tensors[name] = value
            return { ["$matrix"] = name, place = value.place }
        elseif type(value) == "table" and not getmetatable(value) then
            if open[value] then
                check.fail("the option %s contains itself, so it cannot be saved", where)
            end
            local copy = {}
            open[value] = true
            for _, key in ipairs(check.sorted_keys(value)) do
                copy[key] = encode(value[key], where .. "." .. tostring(key))
            end
            open[value] = nil
            return copy
        end
        local plain = type(value) == "number" or type(value) == "string" or type(value) == "boolean"
        return check.that(plain, value, "the option " .. where, "data, a matrix, a parameter or a layer, to be saved")
    end

    function add_layer(layer)
        if places[layer] == nil then
            places[layer] = false
            local conf = {}
            for key, value in pairs(layer.__conf) do -- a script may have replaced a parameter since
                local current = class.is_type(value, "nerv.Param") and layer[key]
                conf[key] = class.is_type(current, "nerv.Param") and current or value
            end
            if class.is_type(layer, "nerv.DAGLayer") and conf.sub_layers then
                conf.sub_layers = layer:own_layers()
            end
            local entry = { class = layer.__typename, id = layer.id, conf = encode(conf, tostring(layer.id)) }
            for _, param in ipairs(layer:get_params():sorted()) do
                add_param(param)
            end
            table.insert(result.layers, entry)
            places[layer] = #result.layers
        end
        return places[layer] or check.fail('layer "%s" contains itself, so it cannot be saved', tostring(layer.id))
    end

    for _, name in ipairs(check.sorted_keys(roots)) do
        result.roots[name] = add_layer(roots[name])
    end
    for key, value in pairs(gconf) do
        local plain = type(value) == "boolean" or type(value) == "number" and value - value == 0
        if plain and type(key) == "string" then
            result.gconf[key] = value
        end
    end
    return result, tensors
end

---@param name any
---@param base string
---@return any
local function find_class(name, base)
    if type(name) == "string" and not class.find(name) then
        check.fail("it uses the class %s, which is not defined; name the file that defines it with --require", name)
    end
    return class.descendant(name, base)
end

---@param description nerv.Blueprint
---@param tensors table<string, nerv.Matrix> weights that are on the compute device are taken as they are
---@return table<string, nerv.Layer> roots on the compute device
function blueprint.build(description, tensors)
    for _, field in ipairs({ "layers", "params", "roots", "gconf" }) do
        check.that(type(description[field]) == "table", description[field], "the graph's " .. field, "a table")
    end
    local gconf, params, layers, element_type = {}, {}, {}, "float"
    for key, value in pairs(description.gconf) do
        gconf[key] = value
    end

    ---@param list table
    ---@param key any
    ---@param kind string
    ---@return any
    local function fetch(list, key, kind)
        return list[key] or check.fail("it refers to the %s %s, which it does not hold", kind, check.describe(key))
    end

    for id, entry in pairs(description.params) do
        check.that(type(entry) == "table", entry, ('parameter "%s"'):format(id), "a table")
        params[id] = find_class(entry.class, "nerv.MatrixParam")(id, gconf)
        params[id]:set_info(entry.info)
        local weights = fetch(tensors, id, "tensor")
        params[id].trans = weights.place == "compute" and weights or weights:to("cuda")
        element_type = params[id].trans.element_type == "double" and "double" or element_type
    end
    gconf.cumat_type, gconf.mmat_type = matrix.class("compute", element_type), matrix.class("host", element_type)

    local function decode(value)
        if type(value) ~= "table" then
            return value
        elseif value["$param"] then
            return fetch(params, value["$param"], "parameter")
        elseif value["$layer"] then
            return fetch(layers, value["$layer"], "layer")
        elseif value["$matrix"] then
            return fetch(tensors, value["$matrix"], "tensor"):to(value.place == "host" and "cpu" or "cuda")
        end
        local repo, copy = value["$repo"] and LayerRepo(), {}
        for key, item in pairs(repo and value["$repo"] or value) do
            copy[key] = decode(item)
            if repo then
                repo:add(key, copy[key])
            end
        end
        return repo or copy
    end

    for i, entry in ipairs(description.layers) do
        check.that(type(entry) == "table", entry, "layer " .. i, "a table")
        layers[i] = find_class(entry.class, "nerv.Layer")(entry.id, gconf, decode(entry.conf))
        for id, param in pairs(layers[i]:get_params().params) do
            param.trans = fetch(params, id, "parameter").trans -- also for one that the layer has made itself
        end
    end
    local roots = {}
    for name, place in pairs(description.roots) do
        roots[name] = fetch(layers, place, "layer")
    end
    return roots
end

return blueprint
