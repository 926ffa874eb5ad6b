---Errors that say where, what was found and what was needed.
local core = require("nerv.core")

local check = {}

---Raises a message, placed at the line of the user's code that led here.
---@param format string
---@param ... any
---@return any never so that a call can end an `or` or a function
function check.fail(format, ...)
    error(core.where() .. format:format(...), 0)
end

---A value as a message shows it.
---@param value any
---@return string
function check.describe(value)
    local kind = type(value)
    if kind == "string" then
        return ('"%s"'):format(value)
    elseif kind == "nil" then
        return "missing"
    elseif kind == "number" or kind == "boolean" then
        return tostring(value)
    end
    local cls = getmetatable(value)
    return "a " .. (type(cls) == "table" and rawget(cls, "__typename") or kind)
end

---Raises "NAME is FOUND; it needs to be NEEDED" unless `ok`. Returns the value.
---@generic T
---@param ok any
---@param value T
---@param name string
---@param needed string
---@return T
function check.that(ok, value, name, needed)
    if not ok then
        check.fail("%s is %s; it needs to be %s", name, check.describe(value), needed)
    end
    return value
end

---@param value any
---@param name string
---@param least number
---@return integer
function check.integer(value, name, least)
    if not (type(value) == "number" and value % 1 == 0 and value >= least) then
        check.that(false, value, name, ("a whole number from %d"):format(least))
    end
    return value
end

---@param value any
---@param name string
---@return number
function check.number(value, name)
    return check.that(type(value) == "number" and value - value == 0, value, name, "a finite number")
end

---@param value any
---@param name string
---@param least number
---@param most number
---@return number
function check.within(value, name, least, most)
    if not (type(value) == "number" and value >= least and value <= most) then
        check.that(false, value, name, ("a number from %g to %g"):format(least, most))
    end
    return value
end

---@param value any
---@param name string
---@return number
function check.share(value, name)
    return check.that(type(value) == "number" and value >= 0 and value < 1, value, name, "at least 0 and below 1")
end

---@param value any
---@param name string
---@return boolean value false for nil
function check.flag(value, name)
    return check.that(value == nil or type(value) == "boolean", value, name, "true or false") == true
end

---@param value any
---@param name string
---@param choices string[]
---@return string
function check.choice(value, name, choices)
    for _, choice in ipairs(choices) do
        if value == choice then
            return value
        end
    end
    local needed = '"' .. table.concat(choices, '", "') .. '"'
    return check.that(false, value, name, (needed:gsub(', ("[^"]*")$', " or %1")))
end

local ORDERED = { number = true, string = true }

---@param a any
---@param b any
---@return boolean
local function by_type_and_value(a, b)
    if type(a) ~= type(b) then
        return type(a) < type(b)
    end
    return ORDERED[type(a)] and a < b or not ORDERED[type(a)] and tostring(a) < tostring(b)
end

---A table's keys in an order that is the same in every run, unlike that of `pairs`.
---@generic K
---@param map table<K, any>
---@return K[]
function check.sorted_keys(map)
    local keys, alike = {}, true
    for key in pairs(map) do
        keys[#keys + 1] = key
        alike = alike and type(key) == type(keys[1]) and ORDERED[type(key)]
    end
    table.sort(keys, not alike and by_type_and_value or nil)
    return keys
end

---@param a string
---@param b string
---@return integer
local function edit_distance(a, b)
    local row = {}
    for j = 0, #b do
        row[j] = j
    end
    for i = 1, #a do
        local diagonal = row[0]
        row[0] = i
        for j = 1, #b do
            local substitution = diagonal + (a:byte(i) == b:byte(j) and 0 or 1)
            diagonal, row[j] = row[j], math.min(substitution, row[j] + 1, row[j - 1] + 1)
        end
    end
    return row[#b]
end

local MOST_LISTED = 40

---The end of a message about an unknown name: the nearest known one, or all of them if none is near.
---@param name any
---@param known table<string, any>
---@return string
function check.suggest(name, known)
    local text, names = tostring(name):sub(1, 100), check.sorted_keys(known)
    local best, least = nil, math.max(2, #text / 2) + 1
    for _, candidate in ipairs(names) do
        local distance = edit_distance(text, tostring(candidate))
        if distance < least then
            best, least = candidate, distance
        end
    end
    if best then
        return ('did you mean "%s"?'):format(best)
    end
    local rest = #names > MOST_LISTED and (" and %d more"):format(#names - MOST_LISTED) or ""
    return #names == 0 and "there are none"
        or "the known ones are " .. table.concat(names, ", ", 1, math.min(#names, MOST_LISTED)) .. rest
end

---Refuses any key of `map` that `known` lacks.
---@param map table
---@param known table<string, any>
---@param where string
function check.known_keys(map, known, where)
    check.that(type(map) == "table", map, where .. ": the options", "a table")
    for _, key in ipairs(check.sorted_keys(map)) do
        if known[key] == nil then
            check.fail("%s: unknown key %s; %s", where, check.describe(key), check.suggest(key, known))
        end
    end
end

---Raises an error that pcall caught again, with `context` after its place.
---@param message any
---@param context string
function check.rethrow(message, context)
    if type(message) == "string" then
        local place, rest = message:match("^([^\n]-:%d+: )(.*)$")
        message = (place or "") .. context .. ": " .. (rest or message)
    end
    error(message, 0)
end

---Calls `action`, and puts `context` into any error that it raises.
---@param context string
---@param action function
---@param ... any
---@return any result
function check.context(context, action, ...)
    local ok, result = pcall(action, ...)
    if not ok then
        check.rethrow(result, context)
    end
    return result
end

return check
