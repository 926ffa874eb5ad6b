---The class system. A class is one table: its objects' metatable, its methods, and (called) its constructor.
local check = require("nerv.check")

---@class nerv.class
---@overload fun(name: string, parent_name?: string): any, any
local class = {}

---Every class by full name. Files name classes through this, so reading one never runs code.
---@type table<string, table>
local registry = {}

---Where "nerv.Name" appears as `Name`: the table that becomes `nerv`.
---@type table<string, any>
class.namespace = {}

local SYMBOLS = { add = "+", sub = "-", mul = "*", div = "/", unm = "-" }

---Metamethods that forward to `__add__` and its like, looked up at each use so that they can be added later.
---@type table<string, function>
local OPERATORS = {
    __tostring = function(self)
        local method = self.__tostring__
        return method and method(self) or ("%s: %p"):format(self.__typename, self)
    end,
}
for name, symbol in pairs(SYMBOLS) do
    local key = "__" .. name .. "__"
    OPERATORS["__" .. name] = function(a, b)
        local object = class.typename(a) and a or b
        local method = object[key]
        if not method then
            error(("%s has no %s; define %s"):format(object.__typename, symbol, key), 2)
        end
        return method(a, b)
    end
end

---@param cls table
---@param ... any arguments of `__init`
---@return any
local function construct(cls, ...)
    if cls.__new then
        return cls.__new(...)
    end
    local object = setmetatable({}, cls)
    if cls.__created then
        cls.__created(object, ...)
    end
    if cls.__init then
        cls.__init(object, ...)
    end
    return object
end

---Gives a class, and those derived from it afterwards, fields that are computed when read.
---@param cls table
---@param properties table<string, {get: (fun(self: any): any), set: fun(self: any, value: any)}>
function class.set_properties(cls, properties)
    cls.__properties = properties
    function cls.__index(self, key)
        local property = properties[key]
        if property then
            return property.get(self)
        end
        return cls[key]
    end
    function cls.__newindex(self, key, value)
        if properties[key] then
            properties[key].set(self, value)
        else
            rawset(self, key, value)
        end
    end
end

---@param name string
---@return any class nil if there is none
function class.find(name)
    return registry[name]
end

---@param name string
---@return any
function class.get(name)
    return registry[name] or error(("there is no class %q"):format(tostring(name)), 0)
end

---@param value any
---@return string? name nil unless the value is an object
function class.typename(value)
    local cls = getmetatable(value)
    return type(cls) == "table" and rawget(cls, "__typename") or nil
end

---Whether a class is `name` or derives from it.
---@param cls any
---@param name string
---@return boolean
function class.derives(cls, name)
    while type(cls) == "table" do
        if rawget(cls, "__typename") == name then
            return true
        end
        cls = rawget(cls, "__parent")
    end
    return false
end

---The class of that name, which has to derive from `base`.
---@param name any
---@param base string
---@return any
function class.descendant(name, base)
    if not class.derives(registry[name], base) then
        local known = {}
        for other, cls in pairs(registry) do
            known[other] = class.derives(cls, base) or nil
        end
        check.fail("%s is not a class derived from %s; %s", check.describe(name), base, check.suggest(name, known))
    end
    return registry[name]
end

---@param value any
---@param name string
---@return boolean
function class.is_type(value, name)
    return class.derives(getmetatable(value), name)
end

---Registers a class. A second one of the same name replaces the first, so that a script's own
---nerv.TanhLayer, say, wins over ours.
---@param name string
---@param parent_name? string
---@return any class
---@return any parent
function class.define(name, parent_name)
    if type(name) ~= "string" then
        error(('class: the name is %s; it needs to be a string such as "nerv.MyLayer"'):format(type(name)), 2)
    end
    local parent = parent_name and registry[parent_name]
    if parent_name and not parent then
        error(("class %s: its parent %q is not a class"):format(name, tostring(parent_name)), 2)
    end
    ---@type table<string, any>
    local cls = { __typename = name, __parent = parent }
    cls.__index = cls
    for key, operator in pairs(OPERATORS) do
        cls[key] = operator
    end
    setmetatable(cls, { __index = parent, __call = construct })
    if cls.__properties then
        class.set_properties(cls, cls.__properties)
    end
    registry[name] = cls
    local short = name:match("^nerv%.([%w_]+)$")
    if short then
        class.namespace[short] = cls
    end
    return cls, parent
end

setmetatable(class --[[@as table]], {
    __call = function(_, name, parent_name)
        return class.define(name, parent_name)
    end,
})

return class
