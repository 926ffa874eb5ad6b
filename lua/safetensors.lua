---Safetensors files: the header's length in 8 bytes, a JSON header, then every tensor's bytes, little-endian.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local fs = require("nerv.fs")
local json = require("nerv.json")
local limits = require("nerv.limits")
require("nerv.matrix")

local safetensors = {}

local METADATA = "__metadata__"
local LENGTH_SIZE = 8
local CHECKSUM_KEY, CHECKSUM_DIGITS = '"crc32":"', 8

---Widest first, the order in which tensors are stored, so that each is aligned.
local DTYPES = {
    { name = "F64", type = "double", size = 8 },
    { name = "I64", type = "int", size = 8 },
    { name = "F32", type = "float", size = 4 },
    { name = "BF16", type = "bf16", size = 2 },
}

---@param length integer
---@return string
local function pack_length(length)
    local bytes = {}
    for i = 1, LENGTH_SIZE do
        bytes[i], length = length % 256, math.floor(length / 256)
    end
    return string.char(unpack(bytes))
end

---@param bytes string
---@return integer
local function unpack_length(bytes)
    local length = 0
    for i = #bytes, 1, -1 do
        length = length * 256 + bytes:byte(i)
    end
    return length
end

---@param path string
---@param format string
---@param ... any
local function refuse(path, format, ...)
    error(("%s: %s"):format(path, format:format(...)), 0)
end

---@param path string
---@param metadata any
local function check_metadata(path, metadata)
    if type(metadata) ~= "table" then
        refuse(path, "the metadata is a %s; it needs to be a table", type(metadata))
    end
    for key, value in pairs(metadata) do
        if type(key) ~= "string" or type(value) ~= "string" then
            refuse(
                path,
                "metadata %s maps a %s to a %s; both need to be strings",
                tostring(key),
                type(key),
                type(value)
            )
        end
    end
end

---@param path string
---@param tensors table<string, nerv.Matrix>
---@param metadata? table<string, string>
---@return string header with its length before it
---@return nerv.Matrix[] stored the tensors in the order of their bytes
local function lay_out(path, tensors, metadata)
    check_metadata(path, metadata or {})
    local names = check.sorted_keys(tensors)
    for _, name in ipairs(names) do
        if type(name) ~= "string" or name == METADATA then
            refuse(path, "a tensor is named %s; it needs a string other than %s", tostring(name), METADATA)
        elseif not class.is_type(tensors[name], "nerv.Matrix") then
            refuse(path, "tensor %q is a %s; it needs to be a matrix", name, type(tensors[name]))
        end
    end

    ---@type table<string, any>
    local header = {}
    local stored, offset = {}, 0
    for _, dtype in ipairs(DTYPES) do
        for _, name in ipairs(names) do
            local matrix = tensors[name]
            if matrix.element_type == dtype.type then
                local shape = { matrix:nrow(), matrix:ncol() }
                local stop = offset + shape[1] * shape[2] * dtype.size
                header[name] = { dtype = dtype.name, shape = shape, data_offsets = { offset, stop } }
                stored[#stored + 1], offset = matrix, stop
            end
        end
    end
    header[METADATA] = metadata
    local text = json.encode(header)
    text = text .. (" "):rep(-#text % LENGTH_SIZE)
    return pack_length(#text) .. text, stored
end

---@param metadata table<string, string>
---@return boolean
local function is_checksummed(metadata)
    return metadata.format == "nerv" and metadata.crc32 ~= nil
end

---Writes atomically; equal contents give equal bytes. A checksum that came with the metadata is made anew.
---@param path string
---@param tensors table<string, nerv.Matrix> on any device
---@param metadata? table<string, string>
function safetensors.save(path, tensors, metadata)
    if type(metadata) == "table" and is_checksummed(metadata) then
        local writer = core.new_writer()
        safetensors.save_in_background(writer, { path }, {}, tensors, metadata)
        return writer:finish()
    end
    local header, stored = lay_out(path, tensors, metadata)
    fs.write_with(path, function(output)
        output:write(header)
        for _, matrix in ipairs(stored) do
            output:write_elements(matrix)
        end
    end)
end

---@param header string
---@return integer? bytes before the digits of its checksum, which covers all the others of the file
local function checksum_offset(header)
    return (select(2, header:find(CHECKSUM_KEY, 1, true)))
end

---Writes one file at a time, on a thread of its own; see speech/writer.h.
---@class nerv.Writer
---@field start fun(self: nerv.Writer, header: string, tensors: nerv.Matrix[], at: integer, ...: string[])
---@field is_busy fun(self: nerv.Writer): boolean
---@field finish fun(self: nerv.Writer) waits for the file, and raises if it could not be written

---As `save`, but it returns once the tensors have been copied, and `load` verifies the file by a checksum.
---@param writer nerv.Writer
---@param paths string[] the file gets all these names
---@param obsolete string[] files to remove after that
---@param tensors table<string, nerv.Matrix>
---@param metadata table<string, string> gains `crc32`
function safetensors.save_in_background(writer, paths, obsolete, tensors, metadata)
    metadata.crc32 = ("0"):rep(CHECKSUM_DIGITS)
    local header, stored = lay_out(paths[1], tensors, metadata)
    writer:start(header, stored, assert(checksum_offset(header)), paths, obsolete)
end

---@param list any
---@return boolean
local function is_size_list(list)
    if type(list) ~= "table" then
        return false
    end
    for key, size in pairs(list) do
        if type(key) ~= "number" or type(size) ~= "number" or size < 0 or size >= 2 ^ 53 or size % 1 ~= 0 then
            return false
        end
    end
    return true
end

---@class nerv.safetensors.Entry
---@field name string
---@field type string
---@field nrow integer
---@field ncol integer
---@field start integer the offset of its bytes in the data
---@field stop integer

---@param path string
---@param name string
---@param fields any what the header says of the tensor
---@return nerv.safetensors.Entry
local function parse_entry(path, name, fields)
    if type(fields) ~= "table" or not is_size_list(fields.shape) or not is_size_list(fields.data_offsets) then
        refuse(path, "tensor %q needs a shape and data_offsets that are lists of sizes", name)
    end
    local shape, offsets = fields.shape, fields.data_offsets
    if #shape > 2 or #offsets ~= 2 then
        refuse(path, "tensor %q has %d dimensions and %d offsets; it needs at most 2, and 2", name, #shape, #offsets)
    end
    local nrow, ncol, start, stop = shape[#shape - 1] or 1, shape[#shape] or 1, offsets[1], offsets[2]
    if not limits.allows_shape(nrow, ncol) then
        refuse(path, "tensor %q is %.0fx%.0f; an empty one needs sides of at most %d", name, nrow, ncol, limits.WIDTH)
    end
    for _, dtype in ipairs(DTYPES) do
        if dtype.name == fields.dtype then
            local needed = nrow * ncol * dtype.size
            if stop - start ~= needed then
                local format = "tensor %q has %.0f bytes; %.0fx%.0f of %s needs %.0f"
                refuse(path, format, name, stop - start, nrow, ncol, dtype.name, needed)
            end
            return { name = name, type = dtype.type, nrow = nrow, ncol = ncol, start = start, stop = stop }
        end
    end
    error(("%s: tensor %q is %s; it needs to be F32, F64, BF16 or I64"):format(path, name, tostring(fields.dtype)), 0)
end

---The tensors in the order of their bytes, which must cover the data exactly.
---@param path string
---@param header table<string, any>
---@param data_size integer
---@return nerv.safetensors.Entry[]
local function parse_entries(path, header, data_size)
    local entries = {}
    for _, name in ipairs(check.sorted_keys(header)) do
        if name ~= METADATA then
            entries[#entries + 1] = parse_entry(path, name, header[name])
        end
    end
    table.sort(entries, function(a, b)
        return a.start < b.start or a.start == b.start and a.stop < b.stop
    end)
    local offset = 0
    for _, entry in ipairs(entries) do
        if entry.start ~= offset then
            refuse(
                path,
                "tensor %q starts at %.0f; it needs to follow the last, at %.0f",
                entry.name,
                entry.start,
                offset
            )
        end
        offset = entry.stop
    end
    if offset ~= data_size then
        refuse(path, "the file has %.0f bytes of data; its tensors need %.0f", data_size, offset)
    end
    return entries
end

---@param file file*
---@param path string
---@return table<string, nerv.Matrix> tensors
---@return table<string, string> metadata
local function read(file, path)
    local rest = fs.rewind(file, path) - LENGTH_SIZE
    local length = unpack_length(file:read(LENGTH_SIZE) or "")
    local text = length <= math.min(rest, limits.SAFETENSORS_HEADER_BYTES) and file:read(length) or ""
    if not text:find("^%s*{") then
        refuse(path, "this is not a whole safetensors file: it needs to start with a length and that much JSON")
    end
    local header = json.decode(text, path .. ": the header")
    local metadata = header[METADATA] ~= json.null and header[METADATA] or {}
    check_metadata(path, metadata)

    local tensors, at = {}, is_checksummed(metadata) and checksum_offset(text)
    local checksum = at and core.crc32(pack_length(length) .. text:sub(1, at) .. text:sub(at + CHECKSUM_DIGITS + 1))
    for _, entry in ipairs(parse_entries(path, header, rest - length)) do
        tensors[entry.name] = core.read_elements(file, entry.type, entry.nrow, entry.ncol)
            or refuse(path, "tensor %q could not be read to its end", entry.name)
        checksum = checksum and core.crc32(tensors[entry.name], checksum)
    end
    if checksum and ("%08x"):format(checksum) ~= metadata.crc32 then
        refuse(
            path,
            "the file is damaged: its checksum is %08x, and was %s when it was written",
            checksum,
            metadata.crc32
        )
    end
    return tensors, metadata
end

---@param path string
---@return table<string, nerv.Matrix> tensors on the host; a vector is 1 x n and a scalar 1 x 1
---@return table<string, string> metadata
function safetensors.load(path)
    local file = fs.open_input(path)
    local ok, tensors, metadata = pcall(read, file, path)
    file:close()
    if not ok then
        error(tensors, 0)
    end
    return tensors, metadata
end

return safetensors
