---NERV's chunk files. Each chunk is "[", its whole length as 13 digits, "]\n", a line of metadata, and then data
---that the chunk's class writes and reads.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local fs = require("nerv.fs")
local limits = require("nerv.limits")
local literal = require("nerv.literal")
require("nerv.matrix")

local HEADER_FORMAT = "[%013d]\n"
local HEADER_PATTERN = "^%[(" .. ("%d"):rep(13) .. ")%]\n$"
local HEADER_SIZE = #HEADER_FORMAT:format(0)
local LINE_STEP = 1024

---@param path string
---@param offset integer
---@param format string
---@param ... any
local function refuse(path, offset, format, ...)
    error(("%s, byte %d: %s"):format(path, offset, format:format(...)), 0)
end

---@param input file* is left anywhere after the line
---@return string? line nil if it is too long for metadata
local function read_line(input)
    local pieces = {}
    for i = 1, limits.CHUNK_METADATA_BYTES / LINE_STEP do
        pieces[i] = (input:read(LINE_STEP) or ""):match("^[^\n]*")
        if #pieces[i] < LINE_STEP then
            return table.concat(pieces)
        end
    end
end

---What a chunk's `write` receives.
---@class nerv.ChunkWriter
---@field pieces string[]
---@overload fun(): nerv.ChunkWriter
local Writer = class("nerv.ChunkWriter")

function Writer:__init()
    self.pieces = {}
end

---As a Lua file's `write`, except that numbers keep all their digits.
---@param ... string|number
---@return nerv.ChunkWriter self
function Writer:write(...)
    for i = 1, select("#", ...) do
        local piece = select(i, ...)
        if type(piece) == "number" then
            piece = piece - piece == 0 and literal.number(piece) or tostring(piece)
        elseif type(piece) ~= "string" then
            check.that(false, piece, "write: argument " .. i, "a string or a number")
        end
        self.pieces[#self.pieces + 1] = piece
    end
    return self
end

---What a chunk's `read` receives. It ends where the chunk does.
---@class nerv.ChunkReader
---@field text string
---@field offset integer bytes of the text that have been read
---@field path string
---@field start integer the text's offset in the file
---@overload fun(text: string, path: string, start: integer): nerv.ChunkReader
local Reader = class("nerv.ChunkReader")

---@param text string
---@param path string
---@param start integer
function Reader:__init(text, path, start)
    self.text, self.offset, self.path, self.start = text, 0, path, start
end

---Raises an error that names the file and the place reached.
---@param format string
---@param ... any
function Reader:fail(format, ...)
    refuse(self.path, self.start + self.offset, format, ...)
end

local READ_PATTERNS = { l = "^([^\n]*)\n?", n = "^%s*(%S*)", a = "^(.*)" }

---As a Lua file's `read`.
---@param what? "*l"|"*n"|"*a"|integer a line (the default), a number, all the rest, or so many bytes
---@return string|number|nil value nil at the end of the chunk, or where a number is wanted and none comes next
function Reader:read(what)
    local text, offset = self.text, self.offset
    if type(what) == "number" and what >= 0 then
        self.offset = math.min(offset + math.floor(what), #text)
        return offset < #text and text:sub(offset + 1, self.offset) or nil
    end
    local letter = tostring(what or "l"):match("^%*?([lna])")
    check.that(letter, what, "read: the format", '"*l", "*n", "*a" or a count')
    local _, last, value = text:find(READ_PATTERNS[letter], offset + 1)
    if letter == "n" then
        value = tonumber(value)
    elseif letter == "l" and offset == #text then
        value = nil
    end
    self.offset = value and last or offset
    return value
end

---@param matrix_class any
---@param handle nerv.ChunkReader
---@return nerv.Matrix
local function load_matrix(matrix_class, handle)
    check.that(class.is_type(handle, "nerv.ChunkReader"), handle, "load: the handle", "the one given to a chunk's read")
    local _, last, rows, columns = handle.text:find("^%s*(%d+)%s+(%d+)%f[%s%z]", handle.offset + 1)
    local nrow, ncol = tonumber(rows), tonumber(columns)
    if not (last and nrow and ncol) or math.max(nrow, ncol) >= 2 ^ 53 then
        handle:fail("a matrix needs to start with its numbers of rows and columns")
    elseif 2 * nrow * ncol > #handle.text - last then
        handle:fail("a %sx%s matrix cannot fit in the %d bytes left of its chunk", rows, columns, #handle.text - last)
    elseif not limits.allows_shape(nrow, ncol) then
        handle:fail("the matrix is %sx%s; an empty one needs sides of at most %d", rows, columns, limits.WIDTH)
    end
    local matrix = matrix_class(nrow, ncol)
    local offset, fault = core.parse_elements(matrix, handle.text, last --[[@as integer]])
    handle.offset = offset
    if fault then
        handle:fail("%s", fault)
    end
    handle.offset = handle.text:match("^[ \r]*\n?()", offset + 1) - 1
    return matrix
end

for _, candidate in pairs(class.namespace) do
    if class.derives(candidate, "nerv.Matrix") then
        ---@param handle nerv.ChunkReader
        function candidate.load(handle)
            return load_matrix(candidate, handle)
        end
    end
end

---@class nerv.Matrix
---@field load fun(handle: nerv.ChunkReader): nerv.Matrix
local Matrix = class.get("nerv.Matrix")

---@param handle nerv.ChunkWriter
function Matrix:save(handle)
    check.that(
        class.is_type(handle, "nerv.ChunkWriter"),
        handle,
        "save: the handle",
        "the one given to a chunk's write"
    )
    handle:write(("%d %d\n"):format(self:nrow(), self:ncol()), core.format_elements(self))
end

---An object of a registered class, whose constructor takes (id, gconf).
---@class nerv.Chunk
---@field id string
---@field get_info fun(self: nerv.Chunk): any
---@field set_info fun(self: nerv.Chunk, info: any)
---@field read fun(self: nerv.Chunk, handle: nerv.ChunkReader)
---@field write fun(self: nerv.Chunk, handle: nerv.ChunkWriter)

---@class nerv.ChunkFile
---@field path string
---@field metadata table<string, {id: string, type: string, info: any}>
---@field ids string[] in the file's order
---@field private extents table<string, {start: integer, size: integer}> where each chunk's data lies
---@field private input? file*
---@field private output? nerv.Output
---@overload fun(path: string, mode: "r"|"w"): nerv.ChunkFile
local ChunkFile = class("nerv.ChunkFile")

---A file opened for writing appears, whole, on `close`.
---@param path string
---@param mode "r"|"w"
function ChunkFile:__init(path, mode)
    self.path, self.metadata, self.ids, self.extents = path, {}, {}, {}
    if check.choice(mode, "ChunkFile: the mode", { "r", "w" }) == "w" then
        self.output = fs.open_output(path)
    else
        self.input = fs.open_input(path)
        local offset, size = 0, fs.rewind(self.input, path)
        while offset < size do
            offset = offset + self:index_chunk(offset, size - offset)
        end
    end
end

---Reads one chunk's header and metadata.
---@private
---@param offset integer
---@param remaining integer bytes from there to the end of the file
---@return integer length
function ChunkFile:index_chunk(offset, remaining)
    local path, input = self.path, assert(self.input)
    input:seek("set", offset)
    local header = input:read(HEADER_SIZE) or ""
    local length = tonumber(header:match(HEADER_PATTERN))
    if offset > 0 and remaining <= LINE_STEP and not length and not (header .. input:read("*a")):find("%S") then
        return remaining -- blank lines at the end
    elseif header:find("^%[%d+%]\r$") then
        refuse(
            path,
            offset,
            "its line ends were changed to CRLF or CR; chunks count their bytes, so they need LF again"
        )
    elseif not length then
        refuse(path, offset, "no chunk starts here; one needs its length as 13 digits in brackets")
    elseif length == 0 then
        refuse(path, offset, "the chunk's length is 0: its writer was stopped before it finished")
    elseif length > remaining then
        refuse(path, offset, "the chunk needs %d bytes and the file has only %d left", length, remaining)
    end

    local line = read_line(input)
        or refuse(path, offset, "the chunk's metadata needs to end within %d bytes", limits.CHUNK_METADATA_BYTES)
    local prefix = HEADER_SIZE + #line + 1
    if prefix > length then
        refuse(path, offset, "the chunk's length is %d; its metadata alone needs %d", length, prefix)
    end
    local ok, metadata = pcall(literal.parse, line)
    if not ok then
        refuse(path, offset + HEADER_SIZE, "in the chunk's metadata, %s", metadata)
    elseif type(metadata) ~= "table" or type(metadata.id) ~= "string" or type(metadata.type) ~= "string" then
        refuse(path, offset + HEADER_SIZE, "the chunk's metadata needs to be a table with the strings id and type")
    elseif self.metadata[metadata.id] then
        refuse(path, offset, "this is a second chunk with the id %q", metadata.id)
    end
    self.metadata[metadata.id], self.ids[#self.ids + 1] = metadata, metadata.id
    self.extents[metadata.id] = { start = offset + prefix, size = length - prefix }
    return length --[[@as integer]]
end

---@param candidate any an object or a class
---@param ... string methods
---@return boolean
local function has_methods(candidate, ...)
    for _, name in ipairs({ ... }) do
        if type(candidate[name]) ~= "function" then
            return false
        end
    end
    return true
end

---@param id string
---@param gconf? table passed to the chunk's constructor
---@return any chunk
function ChunkFile:read_chunk(id, gconf)
    local path, input, metadata, extent = self.path, self.input, self.metadata[id], self.extents[id]
    if not input then
        return check.fail("read_chunk: %s is not open for reading", path)
    elseif not metadata then
        check.fail("read_chunk: %s has no chunk %s; %s", path, check.describe(id), check.suggest(id, self.metadata))
    end
    local chunk_class = class.find(metadata.type)
    if not (chunk_class and has_methods(chunk_class, "read", "set_info")) then
        local format = "chunk %q is a %q; that needs to be a loaded class with read and set_info"
        refuse(path, extent.start, format, id, metadata.type)
    end
    input:seek("set", extent.start)
    local text = input:read(extent.size) or ""
    if #text < extent.size then
        refuse(path, extent.start, "chunk %q has %d of its %d bytes", id, #text, extent.size)
    end
    local ok, result = pcall(function()
        local chunk = chunk_class(id, gconf)
        chunk:set_info(metadata.info)
        chunk:read(Reader(text, path, extent.start))
        return chunk
    end)
    if not ok and tostring(result):find(path .. ", byte ", 1, true) ~= 1 then -- the class's own error names no file
        check.rethrow(result, ("%s, byte %d"):format(path, extent.start))
    end
    return ok and result or error(result, 0)
end

---A chunk whose `write` raises leaves no trace in the file.
---@param chunk nerv.Chunk
function ChunkFile:write_chunk(chunk)
    local path, output, typename = self.path, self.output, class.typename(chunk)
    if not output then
        return check.fail("write_chunk: %s is not open for writing", path)
    elseif not (typename and has_methods(chunk, "write", "get_info") and type(chunk.id) == "string") then
        check.that(false, chunk, "write_chunk: the chunk", "an object with write, get_info and a string id")
    elseif self.metadata[chunk.id] then
        check.fail("write_chunk: %s already has a chunk %q", path, chunk.id)
    end
    local metadata = { id = chunk.id, type = typename, info = chunk:get_info() }
    local ok, line = pcall(literal.format, metadata)
    if not ok then
        check.fail("write_chunk: in the info of %q, %s", chunk.id, line)
    end
    local handle = Writer():write(line, "\n")
    chunk:write(handle)

    local length = HEADER_SIZE
    for _, piece in ipairs(handle.pieces) do
        length = length + #piece
    end
    output:write(HEADER_FORMAT:format(length))
    for _, piece in ipairs(handle.pieces) do
        output:write(piece)
    end
    self.metadata[chunk.id], self.ids[#self.ids + 1] = metadata, chunk.id
end

function ChunkFile:close()
    local input, output = self.input, self.output
    self.input, self.output = nil, nil
    if input then
        input:close()
    elseif output then
        output:commit()
    end
end

return ChunkFile
