---NERV's chunk files as containers of what a safetensors file holds: tensors and metadata. Each tensor is a parameter.
---A model's metadata travels as the bytes of one more, which NERV itself loads and leaves unused.
local ParamRepo = require("nerv.param_repo")
local check = require("nerv.check")
local class = require("nerv.class")
local json = require("nerv.json")
local matrix = require("nerv.matrix")

local METADATA_ID = "$metadata"

local chunks = {}

---The `format` in the metadata of parameters that come without a network.
chunks.BARE_FORMAT = "nerv-parameters"

---@param row nerv.Matrix
---@return {metadata: table<string, string>, types: table<string, nerv.ElementType>}
local function unpack_metadata(row)
    local characters = {}
    for i, byte in ipairs(row:to_table()[1] or {}) do
        characters[i] = string.char(byte % 1 == 0 and byte % 256 or 0)
    end
    local packed = json.decode(table.concat(characters), "its metadata")
    local valid = type(packed) == "table" and type(packed.metadata) == "table" and type(packed.types) == "table"
    check.that(valid, packed, "its metadata", "an object with metadata and types")
    for key, text in pairs(packed.metadata) do
        check.that(type(text) == "string", text, "its metadata's " .. key, "a string")
    end
    for id, element_type in pairs(packed.types) do
        check.choice(element_type, "the type of " .. id, { "float", "double", "bf16", "int" })
    end
    return packed
end

---@param params table<string, table>
---@return table packed as unpack_metadata gives it
local function describe_bare(params)
    return { metadata = { format = chunks.BARE_FORMAT, graph = json.encode({ params = params }) }, types = {} }
end

---@param path string
---@return table<string, nerv.Matrix> tensors on the host
---@return table<string, string> metadata
function chunks.load(path)
    local repo, tensors, params = ParamRepo(), {}, {}
    repo:import({ path }, nil, { cumat_type = matrix.class("host", "double") })
    for id, param in pairs(repo.params) do
        local where = ('%s: chunk "%s"'):format(path, id)
        check.that(class.is_type(param, "nerv.MatrixParam"), param, where, "a nerv.MatrixParam")
        tensors[id], params[id] =
            param --[[@as nerv.MatrixParam]].trans, { class = param.__typename, info = param:get_info() }
    end
    check.that(next(tensors), 0, path .. ": the number of chunks", "at least 1")
    local packed = tensors[METADATA_ID] and check.context(path, unpack_metadata, tensors[METADATA_ID])
        or check.context(path, describe_bare, params)
    tensors[METADATA_ID] = nil
    for id, tensor in pairs(tensors) do
        tensors[id] = tensor:to("cpu", packed.types[id] or "float")
    end
    return tensors, packed.metadata
end

---@param path string written atomically
---@param tensors table<string, nerv.Matrix>
---@param metadata table<string, string>
function chunks.save(path, tensors, metadata)
    local graph, repo, types = json.decode(metadata.graph or "{}", "the graph"), ParamRepo(), {}
    local function add(id, tensor)
        local entry = type(graph) == "table" and type(graph.params) == "table" and graph.params[id] or {}
        local param = class.descendant(entry.class or "nerv.MatrixParam", "nerv.MatrixParam")(id, {})
        param:set_info(entry.info)
        param.trans = tensor
        repo:add(id, param)
    end
    for id, tensor in pairs(tensors) do
        if id:find("^%$decoder%.") then
            check.fail("%s cannot hold a decoder's lexicon or language model; a .safetensors file is needed", path)
        end
        add(id, tensor)
        types[id] = tensor.element_type ~= "float" and tensor.element_type or nil
    end
    if metadata.format ~= chunks.BARE_FORMAT then
        local text = json.encode({ metadata = metadata, types = types })
        local row = matrix.class("host", "float")(1, #text)
        row[0]:generate(function(i)
            return text:byte(i + 1)
        end)
        add(METADATA_ID, row)
    end
    repo:export(path)
end

return chunks
