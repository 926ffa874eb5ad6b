---What has to be the same for a run to go on: its settings, its network and its data.
local blueprint = require("nerv.blueprint")
local check = require("nerv.check")
local core = require("nerv.core")
local fs = require("nerv.fs")
local json = require("nerv.json")
local parallel = require("nerv.parallel")

local identity = {}

---@alias nerv.Identity table<string, string> values as a message shows them, by name

---These leave the result alone, or are compared by what comes of them, so that data may move.
local FREE = { out = true, checkpoints = true, cache_size = true, allow_pipes = true, max_skipped = true }
for key in ("check_gradients report tensorboard network train valid test targets teacher"):gmatch("%S+") do
    FREE[key] = true
end
identity.FREE = FREE

local MAX_DEPTH, MAX_SHOWN, CHUNK_BYTES = 4, 200, 2 ^ 20

---@param checksum integer
---@return string
function identity.spell(checksum)
    return ("checksum %08x"):format(checksum)
end

---@param found nerv.Identity is added to
---@param name string
---@param value any functions and objects are passed over
---@param depth integer
local function flatten(found, name, value, depth)
    local kind = type(value)
    if kind == "string" or kind == "boolean" then
        found[name] = check.describe(value)
    elseif kind == "number" then
        found[name] = tonumber(tostring(value)) == value and tostring(value) or ("%.17g"):format(value)
    elseif kind == "table" and not getmetatable(value) and depth < MAX_DEPTH then
        local is_list, items = #value > 0, {}
        for _, key in ipairs(check.sorted_keys(value)) do
            if type(key) == "string" or type(key) == "number" then
                flatten(is_list and items or found, name .. "." .. key, value[key], depth + 1)
            end
        end
        local shown = {}
        for i, key in ipairs(check.sorted_keys(items)) do
            shown[i] = items[key]
        end
        local text = "{" .. table.concat(shown, ", ") .. "}"
        found[name] = is_list and (#text <= MAX_SHOWN and text or "a list with " .. identity.spell(core.crc32(text)))
            or nil
    end
end

---@param settings table before a job has been made of them
---@param options table<string, any> the config's own; one that names a file counts only by what it leads to
---@return nerv.Identity
function identity.of_settings(settings, options)
    local found = { ["the number of ranks"] = tostring(parallel.size) }
    for key, value in pairs(options) do
        if not (FREE[key] or type(value) == "string" and fs.exists(value)) then
            flatten(found, key, value, 0)
        end
    end
    for key, value in pairs(settings) do
        if type(key) == "string" and not FREE[key] then
            flatten(found, key, value, 0)
        end
    end
    return found
end

---@param found nerv.Survey
---@return string
function identity.of_survey(found)
    local utterances = found.flaws.total - found.flaws.count
    return ("%d utterances of %d frames with %s"):format(utterances, found.frames, identity.spell(found.checksum))
end

---@param paths any[] all but regular files are passed over
---@param noun? string
---@return string
function identity.of_files(paths, noun)
    local checksum = 0
    for _, path in ipairs(paths) do
        if type(path) == "string" and fs.is_regular(path) then
            local file = fs.open_input(path)
            for chunk in file:lines(CHUNK_BYTES) do
                checksum = core.crc32(chunk, checksum)
            end
            file:close()
        end
    end
    return (noun or "lists") .. " with " .. identity.spell(checksum)
end

---@param layers table[] of a nerv.Blueprint
---@param tensors table<string, nerv.Matrix> those that they refer to
---@return string
local function of_layers(layers, tensors)
    local checksum = core.crc32(json.encode(layers))
    for _, layer in ipairs(layers) do
        if layer.class == "nerv.ConstantLayer" then
            checksum = core.crc32(tensors[layer.conf.matrix["$matrix"]]:to("cpu"), checksum)
        end
    end
    return ("%d layers with %s"):format(#layers, identity.spell(checksum))
end

---@param network nerv.Layer
---@return string
function identity.of_graph(network)
    local description, tensors = blueprint.describe({ network = network }, {})
    return of_layers(description.layers, tensors)
end

---This also shows at once whether the model can be saved.
---@param job nerv.Job
---@return nerv.Identity
function identity.of_job(job)
    local tensors, metadata = job.model:serialize(true)
    local found = { ["the network"] = of_layers(json.decode(metadata.graph).layers, tensors) }
    for name, value in pairs(job.identity or {}) do
        found[name] = value
    end
    for set, contents in pairs(job.data) do
        found[("the %s set"):format(set)] = contents
    end
    return found
end

---@param before nerv.Identity
---@param now nerv.Identity
---@param chosen? table<string, true> the keys that the user has set; another is new only because this nerv is
---@return string? changes
function identity.changes(before, now, chosen)
    local names, changes = {}, {}
    for name in pairs(before) do
        names[name] = true
    end
    for name in pairs(now) do
        names[name] = names[name] or not chosen or chosen[name:match("^[^.]*")]
    end
    for _, name in ipairs(check.sorted_keys(names)) do
        if before[name] ~= now[name] then
            table.insert(
                changes,
                ("%s was %s and is now %s"):format(name, before[name] or "absent", now[name] or "absent")
            )
        end
    end
    return changes[1] and table.concat(changes, "; ")
end

return identity
