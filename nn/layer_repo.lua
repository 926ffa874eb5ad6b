---Sets of layers by id, built from specs.
local check = require("nerv.check")
local class = require("nerv.class")

---@alias nerv.LayerSpec table<string, table<string, table[]>> class name -> id -> {parameter ids by name, conf}

---@class nerv.LayerRepo
---@field layers table<string, nerv.Layer>
---@overload fun(spec?: nerv.LayerSpec, params?: nerv.ParamRepo, gconf?: table): nerv.LayerRepo
local LayerRepo = class("nerv.LayerRepo")

---@param spec? nerv.LayerSpec
---@param params? nerv.ParamRepo
---@param gconf? table
function LayerRepo:__init(spec, params, gconf)
    self.layers = {}
    self:add_layers(spec or {}, params, gconf)
end

---@param id string
---@param layer nerv.Layer
function LayerRepo:add(id, layer)
    if self.layers[check.that(type(id) == "string", id, "a layer's id", "a string")] then
        check.fail('two layers have the id "%s"; each needs its own', id)
    end
    self.layers[id] = check.that(class.is_type(layer, "nerv.Layer"), layer, ('layer "%s"'):format(id), "a nerv.Layer")
end

---@param spec nerv.LayerSpec
---@param params? nerv.ParamRepo
---@param gconf? table
function LayerRepo:add_layers(spec, params, gconf)
    check.that(type(spec) == "table", spec, "the layer spec", "a table of classes")
    for _, name in ipairs(check.sorted_keys(spec)) do
        local cls = class.descendant(name, "nerv.Layer")
        for _, id in ipairs(check.sorted_keys(check.that(type(spec[name]) == "table", spec[name], name, "a table"))) do
            local entry, where = spec[name][id], ('layer "%s"'):format(id)
            local valid = type(entry) == "table" and type(entry[1]) == "table" and type(entry[2]) == "table"
            check.that(valid, entry, where, "a pair of tables: its parameters' ids, and its configuration")
            local conf = {}
            for key, value in pairs(entry[2]) do
                conf[key] = value
            end
            for field, param_id in pairs(entry[1]) do
                check.that(class.is_type(params, "nerv.ParamRepo"), params, where .. ": the repo", "a nerv.ParamRepo")
                conf[field] = check.context(where, assert(params).get_param, params, param_id)
            end
            self:add(id, cls(id, gconf, conf))
        end
    end
end

---@param id string
---@return nerv.Layer
function LayerRepo:get_layer(id)
    return self.layers[id] or check.fail("there is no layer %s; %s", check.describe(id), check.suggest(id, self.layers))
end

return LayerRepo
