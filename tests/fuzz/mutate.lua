-- Changes JSON by its structure, since few changes of its bytes leave it JSON.
local check = require("nerv.check")
local json = require("nerv.json")

local mutate = {}

local VALUES = { 0, 1, 2, 3, -1, 0.5, 1000, 2 ^ 20, 2 ^ 31, 2 ^ 53, 1e300, -1e300, "", "1", "x |", true, false }
VALUES[#VALUES + 1] = json.null

local function pick(list)
    return list[math.random(#list)]
end

-- Every {holder, key} at any depth.
local function gather(places, holder)
    for _, key in ipairs(check.sorted_keys(holder)) do
        places[#places + 1] = { holder, key }
        if type(holder[key]) == "table" then
            gather(places, holder[key])
        end
    end
    return places
end

-- Replaces, drops or adds one value. `words` are further strings that may serve as keys and values.
local function change(root, words)
    local places = gather({}, root)
    local holder, key = unpack(pick(places))
    local other_holder, other_key = unpack(pick(places))
    local old, other, way = holder[key], json.decode(json.encode(other_holder[other_key])), math.random(9)
    if way == 1 and type(key) == "number" then
        table.remove(holder, key)
    elseif way == 1 then
        holder[key] = nil
    elseif way <= 3 then
        local new_key = type(key) == "number" and #holder + 1 or way == 2 and pick(words) or tostring(other_key)
        holder[new_key] = math.random(2) == 1 and other or pick(VALUES)
    elseif way == 4 then
        holder[key] = pick({ {}, { old }, other, other })
    elseif way <= 6 and type(old) ~= "table" then
        holder[key] = type(old) == "number" and old + pick({ -1, 1, old }) or pick(words)
    else
        holder[key] = pick(VALUES)
    end
end

-- Returns nil for text that is not JSON.
function mutate.json(text, words)
    local ok, changed = pcall(function()
        local root = { json.decode(text) }
        change(root, words or { "id" })
        return json.encode(root[1])
    end)
    return ok and changed or nil
end

return mutate
