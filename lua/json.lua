---JSON whose bytes depend only on the value: keys are sorted, and numbers read back exactly.
local check = require("nerv.check")
local cjson = require("cjson").new()
local limits = require("nerv.limits")
local literal = require("nerv.literal")

cjson.decode_invalid_numbers(false)
cjson.decode_max_depth(limits.JSON_DEPTH)

local json = {}

---What `null` decodes to.
json.null = cjson.null

---@param where string
---@param found string
local function refuse(where, found)
    error(("json: %s is %s, which JSON cannot hold"):format(where, found), 0)
end

---@param value any
---@param where string the way to the value, for messages
---@param enclosing table<table, true>
---@return string
local function encode(value, where, enclosing)
    local kind = type(value)
    if kind == "number" then
        if value - value ~= 0 then
            refuse(where, tostring(value))
        end
        return literal.number(value)
    elseif kind == "string" or kind == "boolean" or value == nil or value == json.null then
        return cjson.encode(value)
    elseif kind ~= "table" then
        refuse(where, "a " .. kind)
    elseif enclosing[value] then
        refuse(where, "a table that contains itself")
    end

    local keys = check.sorted_keys(value)
    local is_list = type(keys[1]) == "number"
    local items = {}
    enclosing[value] = true
    for i, key in ipairs(keys) do
        if is_list and key == i then
            items[i] = encode(value[key], ("%s[%d]"):format(where, i), enclosing)
        elseif not is_list and type(key) == "string" then
            items[i] = cjson.encode(key) .. ":" .. encode(value[key], where .. "." .. key, enclosing)
        else
            refuse(where, ("a table that is neither a list nor keyed by strings (see key %s)"):format(tostring(key)))
        end
    end
    enclosing[value] = nil
    return (is_list and "[%s]" or "{%s}"):format(table.concat(items, ","))
end

---A table must be a list or have only strings as keys; an empty one is `{}`.
---@param value any
---@return string text one line
function json.encode(value)
    return encode(value, "value", {})
end

---@param text string
---@param source? string what a message calls the text
---@return any
function json.decode(text, source)
    local ok, value = pcall(cjson.decode, text)
    if not ok then
        error(("%s is not JSON: %s"):format(source or "the text", value), 0)
    end
    return value
end

return json
