---Safetensors files: the header's length in 8 bytes, a JSON header, then every tensor's bytes, little-endian.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local fs = require("nerv.fs")
local json = require("nerv.json")
local limits = require("nerv.limits")
local matrix = require("nerv.matrix")
local pack = require("nerv.pack")
local stray_bytes = require("nerv.stray_bytes")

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
    { name = "F16", size = 2 }, -- which is only read, as floats
}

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
---@return any never
local function refuse(path, format, ...)
    error(("%s: %s"):format(path, format:format(...)), 0)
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

---@param sizes integer[]
---@param first integer
---@return number product of those from `first` on
local function product(sizes, first)
    local result = 1
    for i = first, #sizes do
        result = math.min(result * sizes[i], 2 ^ 63)
    end
    return result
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

---@param metadata table<string, string>
---@param recode fun(text: string): string is applied to the values if they are a model's, which are JSON
---@return table<string, string>
local function recoded(metadata, recode)
    local result = {}
    for key, text in pairs(metadata) do
        result[key] = (metadata.format or ""):find("^nerv") and recode(text) or text
    end
    return result
end

---A tensor's name that is not UTF-8 is stored as "$" and a JSON string of it; so is one that could pass for that.
local QUOTED_NAME = '^%$(".*")$'

---@param name string
---@return string
local function stored_name(name)
    local is_plain = stray_bytes.escape(name) == name and not name:find(QUOTED_NAME)
    return is_plain and name or "$" .. stray_bytes.escape(json.encode(name))
end

---@param stored string
---@param path string
---@return string
local function true_name(stored, path)
    local quoted = stored:match(QUOTED_NAME)
    return quoted and json.decode(stray_bytes.restore(quoted), path .. ": a tensor's quoted name") or stored
end

---@param path string
---@param tensors table<string, nerv.Matrix>
---@param metadata? table<string, string>
---@param shapes? table<string, integer[]>
---@return string header with its length before it
---@return nerv.Matrix[] stored the tensors in the order of their bytes
local function lay_out(path, tensors, metadata, shapes)
    check.that(type(path) == "string", path, "the path", "a string")
    check.that(type(tensors) == "table", tensors, path .. ": the tensors", "a table of matrices")
    check.that(type(shapes or {}) == "table", shapes, path .. ": the shapes", "a table of lists")
    check_metadata(path, metadata or {})
    local names = check.sorted_keys(tensors)
    for _, name in ipairs(names) do
        if type(name) ~= "string" or name == METADATA then
            refuse(path, "a tensor is named %s; it needs a string other than %s", tostring(name), METADATA)
        elseif not class.is_type(tensors[name], "nerv.Matrix") then
            refuse(path, "tensor %q is a %s; it needs to be a matrix", name, type(tensors[name]))
        end
        local shape, count = shapes and shapes[name], tensors[name]:nrow() * tensors[name]:ncol()
        if shape and not (is_size_list(shape) and product(shape, 1) == count) then
            refuse(
                path,
                "tensor %q has %.0f elements; its shape needs to be a list of sizes with that product",
                name,
                count
            )
        end
    end

    ---@type table<string, any>
    local header = {}
    local stored, offset = {}, 0
    for _, dtype in ipairs(DTYPES) do
        for _, name in ipairs(names) do
            local tensor = tensors[name]
            if tensor.element_type == dtype.type then
                local shape = shapes and shapes[name] or { tensor:nrow(), tensor:ncol() }
                local stop = offset + product(shape, 1) * dtype.size
                header[stored_name(name)] = { dtype = dtype.name, shape = shape, data_offsets = { offset, stop } }
                stored[#stored + 1], offset = tensor, stop
            end
        end
    end
    header[METADATA] = metadata and recoded(metadata, stray_bytes.escape)
    local text = json.encode(header):gsub('"shape":{}', '"shape":[]') -- a scalar's
    text = text .. (" "):rep(-#text % LENGTH_SIZE)
    return pack("uint64_t", { #text }) .. text, stored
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
---@param shapes? table<string, integer[]> of tensors that are not to have their matrices' two dimensions
function safetensors.save(path, tensors, metadata, shapes)
    if type(metadata) == "table" and is_checksummed(metadata) then
        local writer = core.new_writer()
        safetensors.save_in_background(writer, { path }, {}, tensors, metadata)
        return writer:finish()
    end
    local header, stored = lay_out(path, tensors, metadata, shapes)
    fs.write_with(path, function(output)
        output:write(header)
        for _, tensor in ipairs(stored) do
            output:write_elements(tensor)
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

---@class nerv.safetensors.Entry
---@field name string
---@field type? nerv.ElementType none for F16
---@field shape integer[]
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
    if #offsets ~= 2 then
        refuse(path, "tensor %q has %d offsets; it needs 2", name, #offsets)
    end
    local nrow, ncol, start, stop = shape[2] and shape[1] or 1, product(shape, shape[2] and 2 or 1), unpack(offsets)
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
            return {
                name = name,
                type = dtype.type,
                shape = shape,
                nrow = nrow,
                ncol = ncol,
                start = start,
                stop = stop,
            }
        end
    end
    return refuse(path, "tensor %q is %s; it needs to be F32, F64, F16, BF16 or I64", name, tostring(fields.dtype))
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
            entries[#entries + 1] = parse_entry(path, true_name(name, path), header[name])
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

---@param halves nerv.Matrix the bits of IEEE's 16-bit numbers, held as bf16
---@return nerv.Matrix floats
local function widen(halves)
    local floats = matrix.blank(matrix.class("host", "float"), halves:nrow(), halves:ncol())
    local from, to = halves:pointer(), floats:pointer()
    for i = 0, halves:nrow() * halves:ncol() - 1 do
        local exponent, fraction = math.floor(from[i] / 1024) % 32, from[i] % 1024
        local size = exponent == 0 and fraction * 2 ^ -24 or math.ldexp(1024 + fraction, exponent - 25)
        size = exponent < 31 and size or fraction == 0 and math.huge or 0 / 0
        to[i] = from[i] < 32768 and size or -size
    end
    return floats
end

---@param file file*
---@param path string
---@param is_weight? fun(name: string): boolean
---@return table<string, nerv.Matrix> tensors
---@return table<string, string> metadata
---@return table<string, integer[]> shapes
local function read(file, path, is_weight)
    local rest = fs.rewind(file, path) - LENGTH_SIZE
    local prefix = file:read(LENGTH_SIZE) or ""
    local length = unpack_length(prefix)
    local text = length <= math.min(rest, limits.SAFETENSORS_HEADER_BYTES) and file:read(length) or ""
    if not text:find("^%s*{") then
        refuse(path, "this is not a whole safetensors file: it needs to start with a length and that much JSON")
    end
    local header = json.decode(text, path .. ": the header")
    local metadata = header[METADATA] ~= json.null and header[METADATA] or {}
    check_metadata(path, metadata)

    local tensors, shapes, at = {}, {}, is_checksummed(metadata) and checksum_offset(text)
    local checksum = at and core.crc32(prefix .. text:sub(1, at) .. text:sub(at + CHECKSUM_DIGITS + 1))
    for _, entry in ipairs(parse_entries(path, header, rest - length)) do
        local computes = is_weight and is_weight(entry.name)
        local stored = core.read_elements(file, entry.type or "bf16", entry.nrow, entry.ncol, computes)
            or refuse(path, "tensor %q could not be read to its end", entry.name)
        tensors[entry.name], shapes[entry.name] = entry.type and stored or widen(stored), entry.shape
        checksum = checksum and core.crc32(stored, checksum)
    end
    if checksum and ("%08x"):format(checksum) ~= metadata.crc32 then
        refuse(
            path,
            "the file is damaged: its checksum is %08x, and was %s when it was written",
            checksum,
            metadata.crc32
        )
    end
    return tensors, recoded(metadata, stray_bytes.restore), shapes
end

---@param path string
---@param is_weight? fun(name: string): boolean where the CPU computes, these are read as CuMatrix, which saves a copy
---@return table<string, nerv.Matrix> tensors on the host; each row holds all dimensions after the first, a vector is
---1 x n and a scalar 1 x 1
---@return table<string, string> metadata
---@return table<string, integer[]> shapes
function safetensors.load(path, is_weight)
    local file = fs.open_input(check.that(type(path) == "string", path, "the path", "a string"))
    local ok, tensors, metadata, shapes = pcall(read, file, path, is_weight)
    file:close()
    if not ok then
        error(tensors, 0)
    end
    return tensors, metadata, shapes
end

return safetensors
