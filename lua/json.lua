---JSON whose bytes depend only on the value: keys are sorted, and numbers read back exactly.
local check = require("nerv.check")
local core = require("nerv.core")
local limits = require("nerv.limits")
local literal = require("nerv.literal")

local json = {}

---What `null` decodes to.
json.null = core.json_null

local codec = core.json_codec(limits.JSON_DEPTH)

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
    elseif kind == "string" then
        return codec:quote(value)
    elseif kind == "boolean" then
        return tostring(value)
    elseif value == nil or value == json.null then
        return "null"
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
            items[i] = codec:quote(key) .. ":" .. encode(value[key], where .. "." .. key, enclosing)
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
    source = source or "the text"
    if #text > limits.JSON_OBJECTS then -- each takes json-c nearly a kilobyte
        limits.check(select(2, text:gsub("{", "{")), source .. ": the number of objects", limits.JSON_OBJECTS)
    end
    local ok, value = pcall(codec.decode, codec, text)
    if not ok then
        error(("%s is not JSON: %s"):format(source, value), 0)
    end
    return value
end

return json
