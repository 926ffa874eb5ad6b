---Sets of parameters by id, and their chunk files.
local check = require("nerv.check")
local class = require("nerv.class")
require("nerv.chunk_file")

---@class nerv.ParamRepo
---@field params table<string, nerv.Param>
---@overload fun(list?: nerv.Param[]): nerv.ParamRepo
local ParamRepo = class("nerv.ParamRepo")

---@param list? nerv.Param[]
function ParamRepo:__init(list)
    self.params = {}
    check.that(list == nil or type(list) == "table", list, "ParamRepo: the argument", "a list of parameters")
    for i, param in ipairs(list or {}) do
        check.that(type(param) == "table", param, "ParamRepo: entry " .. i, "a parameter")
        self:add(param.id, param)
    end
end

---Adding a parameter that is there already, as a shared one is, changes nothing.
---@param id string
---@param param nerv.Param
function ParamRepo:add(id, param)
    check.that(type(id) == "string", id, "a parameter's id", "a string")
    check.that(type(param) == "table" and class.typename(param), param, ('parameter "%s"'):format(id), "a parameter")
    if self.params[id] and self.params[id] ~= param then
        check.fail('two different parameters have the id "%s"; each needs its own', id)
    end
    self.params[id] = param
end

---@param id string
---@return nerv.Param
function ParamRepo:get_param(id)
    return self.params[id]
        or check.fail("there is no parameter %s; %s", check.describe(id), check.suggest(id, self.params))
end

---@param id string
function ParamRepo:remove(id)
    self:get_param(id)
    self.params[id] = nil
end

---@return integer weights the elements of all its matrices
function ParamRepo:count()
    local count = 0
    for _, param in pairs(self.params) do
        local weights = param --[[@as nerv.MatrixParam]].trans
        count = count + (weights and weights:nrow() * weights:ncol() or 0)
    end
    return count
end

---@return nerv.Param[] params in the order of their ids
function ParamRepo:sorted()
    local list = {}
    for i, id in ipairs(check.sorted_keys(self.params)) do
        list[i] = self.params[id]
    end
    return list
end

---@param repos nerv.ParamRepo[]
---@return nerv.ParamRepo
function ParamRepo.merge(repos)
    local merged = ParamRepo()
    for i, repo in ipairs(check.that(type(repos) == "table", repos, "merge: the argument", "a list of repos")) do
        check.that(class.is_type(repo, "nerv.ParamRepo"), repo, "merge: entry " .. i, "a nerv.ParamRepo")
        for id, param in pairs(repo.params) do
            merged:add(id, param)
        end
    end
    return merged
end

---@param paths string[]
---@param ids? table<string, any> the set to read; all by default
---@param gconf table
function ParamRepo:import(paths, ids, gconf)
    check.that(type(paths) == "table", paths, "import: the first argument", "a list of chunk files")
    local is_set = not ids or type(ids) == "table" and ids[1] == nil
    check.that(is_set, ids, "import: the second argument", "nil, or a set of ids such as { w = true }")
    for _, path in ipairs(paths) do
        local file = class.get("nerv.ChunkFile")(path, "r")
        for _, id in ipairs(check.sorted_keys(file.metadata)) do
            if not ids or ids[id] ~= nil then
                if self.params[id] then
                    check.fail('%s: the parameter "%s" has been loaded already; each id needs one source', path, id)
                end
                local param, where = file:read_chunk(id, gconf), ('%s: chunk "%s"'):format(path, id)
                self:add(id, check.that(class.is_type(param, "nerv.Param"), param, where, "a parameter"))
            end
        end
        file:close()
    end
end

---@param path string
---@param ids? string[] all by default
function ParamRepo:export(path, ids)
    local is_list = not ids or type(ids) == "table" and #check.sorted_keys(ids) == #ids
    check.that(is_list, ids, "export: the second argument", 'nil, or a list of ids such as { "w" }')
    local params = {}
    for i, id in ipairs(ids or check.sorted_keys(self.params)) do
        params[i] = self:get_param(id)
    end
    local file = class.get("nerv.ChunkFile")(path, "w")
    for _, param in ipairs(params) do
        file:write_chunk(param)
    end
    file:close()
end

return ParamRepo
