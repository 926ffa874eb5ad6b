---Writes the wire format of Protocol Buffers. Fields come out in the order of the calls, and a repeated field is a call
---for each of its values.
local ffi = require("ffi")
local pack = require("nerv.pack")

local protobuf = {}

local VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

---Every method that adds a field returns the message.
---@class nerv.protobuf.Message
---@field size integer in bytes
---@field private [integer] string|nerv.Matrix|nerv.protobuf.Message its parts
local Message = {}
Message.__index = Message

---@return nerv.protobuf.Message
function protobuf.message()
    return setmetatable({ size = 0 }, Message)
end

---@param value integer a negative one takes the ten bytes of its two's complement
---@return string
local function varint(value)
    local bytes, rest = {}, value < 0 and ffi.cast("uint64_t", ffi.new("int64_t", value)) or value
    while rest >= 128 do
        local low = rest % 128
        bytes[#bytes + 1], rest = 128 + tonumber(low), (rest - low) / 128
    end
    bytes[#bytes + 1] = tonumber(rest)
    return string.char(unpack(bytes))
end

---@private
---@param field integer
---@param wire_type integer
---@param bytes string
---@return nerv.protobuf.Message
function Message:add(field, wire_type, bytes)
    bytes = varint(8 * field + wire_type) .. bytes
    self[#self + 1], self.size = bytes, self.size + #bytes
    return self
end

---@private
---@param field integer
---@param part string|nerv.Matrix|nerv.protobuf.Message
---@param size integer
---@return nerv.protobuf.Message
function Message:add_delimited(field, part, size)
    self:add(field, DELIMITED, varint(size))
    self[#self + 1], self.size = part, self.size + size
    return self
end

---For int32, int64, enum and bool.
---@param field integer
---@param value integer
---@return nerv.protobuf.Message
function Message:integer(field, value)
    return self:add(field, VARINT, varint(value))
end

---@param field integer
---@param value number
---@return nerv.protobuf.Message
function Message:float(field, value)
    return self:add(field, FIXED32, pack("float", { value }))
end

---@param field integer
---@param value number
---@return nerv.protobuf.Message
function Message:double(field, value)
    return self:add(field, FIXED64, pack("double", { value }))
end

---For string and bytes.
---@param field integer
---@param value string
---@return nerv.protobuf.Message
function Message:string(field, value)
    return self:add_delimited(field, value, #value)
end

---@param field integer
---@param message nerv.protobuf.Message which must not grow after this
---@return nerv.protobuf.Message
function Message:message(field, message)
    return self:add_delimited(field, message, message.size)
end

---Bytes that are not copied before `write`; a message with these has no `encode`.
---@param field integer
---@param matrix nerv.Matrix of floats
---@return nerv.protobuf.Message
function Message:floats(field, matrix)
    return self:add_delimited(field, matrix, 4 * matrix:nrow() * matrix:ncol())
end

---@param output {write: function, write_elements?: function} such as a nerv.Output
function Message:write(output)
    for _, part in ipairs(self) do
        if type(part) == "string" then
            output:write(part)
        elseif getmetatable(part) == Message then
            part:write(output)
        else
            output:write_elements(part)
        end
    end
end

---@return string
function Message:encode()
    local parts = {}
    self:write({
        write = function(_, bytes)
            parts[#parts + 1] = bytes
        end,
    })
    return table.concat(parts)
end

return protobuf
