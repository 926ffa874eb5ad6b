-- What fuzz targets share: files for their inputs, and the test of a refusal.
local ffi = require("ffi")
local fs = require("nerv.fs")

ffi.cdef("unsigned long crc32(unsigned long crc, const char *bytes, unsigned size);")
local zlib = ffi.load("libz.so.1")

local inputs = {}

-- Where the files go; whoever runs a target sets it.
inputs.folder = nil

function inputs.path(name)
    return inputs.folder .. "/" .. name
end

function inputs.file(name, bytes)
    local file = assert(io.open(inputs.path(name), "wb"))
    assert(file:write(bytes))
    assert(file:close())
    return inputs.path(name)
end

-- The bytes of the file that `write(path)` makes.
function inputs.written(name, write)
    write(inputs.path(name))
    return fs.read(inputs.path(name))
end

function inputs.little_endian(number, size)
    return ffi.string(ffi.new("uint64_t[1]", number), size)
end

-- As gzip without compression, which takes a reader down the path that it has for streams. For under 64 kB.
function inputs.gzipped(bytes)
    local number = inputs.little_endian
    local block = "\1" .. number(#bytes, 2) .. number(0xffff - #bytes, 2) .. bytes
    return "\31\139\8\0\0\0\0\0\0\3" .. block .. number(zlib.crc32(0, bytes, #bytes), 4) .. number(#bytes, 4)
end

function inputs.matrix(nrow, ncol, class)
    local matrix = (class or nerv.MMatrixFloat)(nrow, ncol)
    for i = 0, nrow * ncol - 1 do
        matrix:set_elem(i, i * i % 7)
    end
    return matrix
end

local FAULTS = { "attempt%sto", "bad%sargument", "stack%soverflow", "assertion%sfailed", "not%senough%smemory" }

local function is_fault(message)
    local place = message:match("^(%S+)%.lua:%d+: ") -- ours are placed at the caller
    if place and not place:find("tests/") then
        return true
    end
    for _, pattern in ipairs(FAULTS) do
        if message:find(pattern) then
            return true
        end
    end
    return false
end

-- As pcall. A refusal has to be a message of ours that holds `named`; an error of Lua's own is a finding.
function inputs.try(named, action, ...)
    local ok, result = pcall(action, ...)
    if not ok and (type(result) ~= "string" or is_fault(result) or not result:find(named, 1, true)) then
        error("an unclear refusal: " .. tostring(result), 0)
    end
    return ok, result
end

-- Calls `read(path)` on the input as a plain file and as gzip, which have to give equal strings or both fail.
function inputs.both_ways(name, input, read)
    local ok, plain = inputs.try(name, read, inputs.file(name, input))
    if not input:find("^\31\139") then
        local ok_too, packed = inputs.try(name, read, inputs.file(name .. ".gz", inputs.gzipped(input)))
        if ok ~= ok_too or ok and plain ~= packed then
            error(("the plain file gives %q, and gzip %q"):format(tostring(plain), tostring(packed)), 0)
        end
    end
    return ok
end

-- A matrix's shape and bytes.
function inputs.digest(matrix)
    local size = matrix:nrow() * matrix:ncol() * ({ float = 4, double = 8, int = 8, bf16 = 2 })[matrix.element_type]
    return matrix:nrow() .. "x" .. matrix:ncol() .. (size > 0 and ffi.string(matrix:pointer(), size) or "")
end

return inputs
