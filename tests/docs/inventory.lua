-- Prints, as JSON, the names and the config keys that the product offers. It runs in a folder of workspace.lua.
local check = require("nerv.check")
local config = require("nerv.train.config")
local fs = require("nerv.fs")

local inventory = { names = {}, methods = {}, matrix_methods = {}, value_methods = {}, keys = {}, defaults = {} }

-- ---- Names ----

local function add_public(set, holder, prefix)
    for name in pairs(holder) do
        set[(prefix or "") .. name] = not name:find("^__") or nil
    end
end

add_public(inventory.names, nerv)
for name, value in pairs(nerv) do
    if type(value) == "table" then
        local is_class = rawget(value, "__typename")
        add_public(is_class and inventory.methods or inventory.names, value, not is_class and name .. "." or nil)
    end
end
add_public(inventory.methods, require("nerv.blocks.value"))
add_public(inventory.value_methods, require("nerv.blocks.value"))
add_public(inventory.matrix_methods, nerv.Matrix)
add_public(inventory.matrix_methods, nerv.SparseMatrix)

-- ---- Keys: those that training checks each table of a config against ----

-- How the reference names the tables, by the name that messages give them.
local PREFIXES = {
    ["keys.lua"] = "",
    ["fbank features"] = "features.",
    ["mfcc features"] = "features.",
    ["targets.extra"] = "targets.NAME.",
    ["detector.noise"] = "noise.",
}
local OF_THE_USER = { network = true, losses = true, loss_weights = true }

local known_keys, checked = check.known_keys, {}
function check.known_keys(map, known, where)
    table.insert(checked, { where = where, known = config.merge(known, nil, where) })
    return known_keys(map, known, where)
end

local function write_config(keys)
    local format = "local nn = nerv.nn\nreturn { train = { data = 'data/digits' }, valid = { held_out = 20 },"
        .. " network = { nn.tdnn(2), nn.affine() }, %s }"
    fs.write("keys.lua", format:format(keys))
    return "keys.lua"
end

local TABLES = "deltas = {}, spec_augment = {}, noise = {}, rooms = { files = 'speech.wav' }, hooks = {}, "
for _, keys in ipairs({
    "",
    TABLES .. "tokens = 'characters', newbob = {}",
    "targets = { extra = { labels = 'utt2spk' } }, losses = { own = function(v) return v.output * v.extra end }",
    "features = { type = 'mfcc' }, detector = { words = { 'one' } }",
}) do
    for key, value in pairs(select(2, config.load(write_config(keys), {}))) do
        for field, default in pairs(key ~= "valid" and type(value) == "table" and value or {}) do
            local name = key .. "." .. field
            if inventory.defaults[name] == nil and not OF_THE_USER[key] then
                inventory.defaults[name] = default
            end
        end
        if keys == "" and not OF_THE_USER[key] then
            inventory.defaults[key] = value
        end
    end
    local brief = { "epochs=1", "schedule=constant", "features.allow_upsample=true", "out=run" .. #checked }
    nerv.train("keys.lua", brief)
end

for _, call in ipairs(checked) do
    local is_table = inventory.keys[call.where] and not OF_THE_USER[call.where]
    local prefix = call.known.utt2spk and "SET." or PREFIXES[call.where] or is_table and call.where .. "."
    for key, default in pairs(prefix and call.known or {}) do
        inventory.keys[prefix .. key] = true
        if prefix == "spec_augment." then -- the settings leave these to the loader
            inventory.defaults[prefix .. key] = default
        end
    end
end

print(require("nerv.json").encode(inventory))
