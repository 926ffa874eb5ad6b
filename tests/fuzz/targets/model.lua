-- Safetensors files, and the graph, frontend and decoder of a model in one.
local check = require("nerv.check")
local class = require("nerv.class")
local inputs = require("tests.fuzz.inputs")
local json = require("nerv.json")
local models = require("tests.fuzz.models")
local mutate = require("tests.fuzz.mutate")

local PARTS = { "graph", "graph", "graph", "graph", "graph", "frontend", "decoder", "tokens", "htk", "detector" }

-- Classes, and the keys and values that layers' constructors look for.
local words = { "$param", "$layer", "$repo", "$matrix", "F32", "F64", "F16", "BF16", "I64", "nerv.model.Splice" }
for _, name in ipairs(check.sorted_keys(class.namespace)) do
    local is_part = class.derives(class.namespace[name], "nerv.Layer") or name:find("Param$")
    words[#words + 1] = is_part and "nerv." .. name or nil
end
for word in ("seed epsilon momentum reverse compressed frames offsets transform precision batch_size"):gmatch("%S+") do
    words[#words + 1] = word
end

local function seeds()
    local files = {}
    for i, model in ipairs(models.all()) do
        files[i] = inputs.written("seed.safetensors", function(path)
            model:save(path)
        end)
    end
    return files
end

-- Changes the header, or more often the JSON inside one of its strings.
local function mutate_header(input)
    local length = input:byte(1) + 256 * input:byte(2)
    local text = input:sub(9, 8 + length)
    local header, part = json.decode(text), PARTS[math.random(#PARTS + 1)]
    local metadata = header.__metadata__
    metadata.crc32 = nil
    if metadata[part] then
        metadata[part] = assert(mutate.json(metadata[part], words))
        text = json.encode(header)
    else
        text = mutate.json(text, words)
    end
    return inputs.little_endian(#text, 8) .. text .. input:sub(9 + length)
end

return {
    {
        seeds = seeds,
        read = function(input)
            return models.open_and_run("input.safetensors", input)
        end,
        mutate = function(input)
            local ok, changed = pcall(mutate_header, input)
            return ok and math.random(5) > 1 and changed or nil
        end,
    },
}
