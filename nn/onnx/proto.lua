---ONNX's messages. The numbers of their fields are those of onnx.proto.
local check = require("nerv.check")
local core = require("nerv.core")
local matrix = require("nerv.matrix")
local pack = require("nerv.pack")
local protobuf = require("nerv.protobuf")

local message = protobuf.message

---@alias nerv.onnx.Type "float"|"double"|"int32"|"int64"|"bool"

---An input or output of a graph.
---@class nerv.onnx.Port
---@field name string
---@field type nerv.onnx.Type
---@field shape (integer|string)[] a name stands for a size that may vary

local proto = {}

---@type table<nerv.onnx.Type, integer>
proto.TYPES = { float = 1, int32 = 6, int64 = 7, bool = 9, double = 11 }

---The oldest version of the format that has each opset.
proto.IR_VERSIONS = { [17] = 8, [23] = 11 }

local FLOAT, INT, STRING, GRAPH, INTS = 1, 2, 3, 5, 7

---@param name string
---@param type nerv.onnx.Type
---@param shape integer[]
---@param elements nerv.Matrix|number[]
---@return nerv.protobuf.Message
function proto.tensor(name, type, shape, elements)
    local tensor = message()
    for _, size in ipairs(shape) do
        tensor:integer(1, size)
    end
    tensor:integer(2, proto.TYPES[type]):string(8, name)
    if getmetatable(elements) then
        return tensor:floats(9, matrix.as(elements --[[@as nerv.Matrix]], matrix.class("host", "float")))
    end
    return tensor:string(9, pack(type == "int64" and "int64_t" or type, elements))
end

---@param value any
---@param name string
---@return integer
local function whole(value, name)
    local needed = "a whole number, a list of those, a string, or {float = NUMBER}"
    return check.that(type(value) == "number" and value % 1 == 0, value, "the attribute " .. name, needed)
end

---@param name string
---@param value integer|integer[]|string|{float: number}|{graph: nerv.protobuf.Message}
---@return nerv.protobuf.Message
function proto.attribute(name, value)
    local attribute = message():string(1, name)
    if type(value) == "string" then
        return attribute:string(4, value):integer(20, STRING)
    elseif type(value) ~= "table" then
        return attribute:integer(3, whole(value, name)):integer(20, INT)
    elseif value.float then
        return attribute:float(2, value.float):integer(20, FLOAT)
    elseif value.graph then
        return attribute:message(6, value.graph):integer(20, GRAPH)
    end
    for _, item in ipairs(value) do
        attribute:integer(8, whole(item, name))
    end
    return attribute:integer(20, INTS)
end

---@param op string
---@param inputs string[]
---@param outputs string[] the first also names the node
---@param attributes nerv.protobuf.Message[]
---@return nerv.protobuf.Message
function proto.node(op, inputs, outputs, attributes)
    local node = message()
    for field, names in ipairs({ inputs, outputs }) do
        for _, name in ipairs(names) do
            node:string(field, name)
        end
    end
    node:string(3, outputs[1]):string(4, op)
    for _, attribute in ipairs(attributes) do
        node:message(5, attribute)
    end
    return node
end

---@param port nerv.onnx.Port
---@return nerv.protobuf.Message
local function value_info(port)
    local shape = message()
    for _, size in ipairs(port.shape) do
        local dimension = type(size) == "number" and message():integer(1, size)
        shape:message(1, dimension or message():string(2, tostring(size)))
    end
    local tensor = message():integer(1, proto.TYPES[port.type]):message(2, shape)
    return message():string(1, port.name):message(2, message():message(1, tensor))
end

---@param name string
---@param nodes nerv.protobuf.Message[]
---@param tensors nerv.protobuf.Message[]
---@param inputs nerv.onnx.Port[]
---@param outputs nerv.onnx.Port[]
---@return nerv.protobuf.Message
function proto.graph(name, nodes, tensors, inputs, outputs)
    local graph = message()
    for _, node in ipairs(nodes) do
        graph:message(1, node)
    end
    graph:string(2, name)
    for _, tensor in ipairs(tensors) do
        graph:message(5, tensor)
    end
    for _, port in ipairs(inputs) do
        graph:message(11, value_info(port))
    end
    for _, port in ipairs(outputs) do
        graph:message(12, value_info(port))
    end
    return graph
end

---@param graph nerv.protobuf.Message
---@param opset integer
---@param metadata table<string, string>
---@return nerv.protobuf.Message
function proto.model(graph, opset, metadata)
    local model = message():integer(1, proto.IR_VERSIONS[opset]):string(2, "nerv"):string(3, core.version)
    model:message(7, graph):message(8, message():string(1, ""):integer(2, opset))
    for _, key in ipairs(check.sorted_keys(metadata)) do
        model:message(14, message():string(1, key):string(2, metadata[key]))
    end
    return model
end

return proto
