---An ONNX graph under construction. Equal nodes and constants are made once, and those that no output needs are left
---out, so a caller may ask for anything again, or in case it is needed.
local check = require("nerv.check")
local class = require("nerv.class")
local proto = require("nerv.onnx.proto")

---A value's name; a float; a matrix or a parameter; or a list, of int64 unless it has a `type`. A list may have a
---`shape`, and hold a matrix in place of the numbers.
---@alias nerv.onnx.Operand string|number|table

---`op.Gemm({ a, b, transB = 1 })` adds a node and returns its output's name, or as many as `outputs` asks for.
---@alias nerv.onnx.Ops table<string, fun(operands: table): string, ...>

---@class nerv.onnx.Scope
---@field nodes {message: nerv.protobuf.Message, reads: string[], outputs: string[]}[]
---@field known table<string, string[]> their outputs, by all that defines them
---@field inputs nerv.onnx.Port[]
---@field outputs nerv.onnx.Port[]

---@class nerv.onnx.Graph
---@field op nerv.onnx.Ops
---@field opset integer
---@field private prefix string of the names
---@field private names table<string, true>
---@field private count integer of the names
---@field private scope nerv.onnx.Scope the main graph or, while one is built, the body of a loop
---@field private tensors {name: string, message: nerv.protobuf.Message, held?: nerv.Matrix}[] of all scopes
---@field private constants table<string, string> their names
---@overload fun(opset: integer): nerv.onnx.Graph
local Graph = class("nerv.onnx.Graph")

---@return nerv.onnx.Scope
local function new_scope()
    return { nodes = {}, known = {}, inputs = {}, outputs = {} }
end

---@param opset integer
function Graph:__init(opset)
    self.opset, self.prefix, self.count, self.names = opset, "", 0, {}
    self.scope, self.tensors, self.constants = new_scope(), {}, {}
    self.op = setmetatable({}, {
        __index = function(_, name)
            return function(operands)
                return unpack(check.context(name, self.add, self, name, operands))
            end
        end,
    })
end

---Starts the names that follow with this text, as far as it is plain.
---@param text string
function Graph:label(text)
    self.prefix = text:sub(1, 64):gsub("[^A-Za-z0-9_.]", "_") .. "/"
end

---@param stem string
---@return string
function Graph:new_name(stem)
    self.count = self.count + 1
    local name = ("%s%s_%d"):format(self.prefix, stem, self.count)
    self.names[name] = true
    return name
end

---@param name any
---@return boolean whether it is that of a value
function Graph:has(name)
    return self.names[name] == true
end

---@param shape any
---@param elements integer
local function check_shape(shape, elements)
    local product = 1
    for _, size in ipairs(check.that(type(shape) == "table", shape, "an operand's shape", "a list of sizes")) do
        product = product * check.integer(size, "a size in an operand's shape", 0)
    end
    check.that(product == elements, product, "the product of an operand's shape", elements .. ", like its elements")
end

---@private
---@param operand any
---@return string
function Graph:name_of(operand)
    if operand == "" or self:has(operand) then
        return operand
    elseif type(operand) == "number" then
        operand = { operand, type = "float", shape = {} }
    elseif class.is_type(operand, "nerv.MatrixParam") then
        operand = { operand.trans }
    elseif class.is_type(operand, "nerv.Matrix") then
        operand = { operand }
    end
    local needed = "a value, a number, a list of numbers, a matrix or a parameter"
    check.that(type(operand) == "table", operand, "an operand", needed)
    local held = class.is_type(operand[1], "nerv.Matrix") and operand[1] or nil
    local kind, shape = held and "float" or operand.type or "int64", operand.shape
    shape = shape or held and { held:nrow(), held:ncol() } or { #operand }
    check_shape(shape, held and held:nrow() * held:ncol() or #operand)
    local key = { kind, table.concat(shape, "x"), held and ("%p"):format(held) }
    for _, number in ipairs(held and {} or operand) do
        local fits = type(number) == "number" and (kind ~= "int64" or number % 1 == 0)
        check.that(fits, number, "an operand's element", "a whole number; floats go in a matrix")
        key[#key + 1] = ("%a"):format(number)
    end
    local text = table.concat(key, " ")
    if not self.constants[text] then -- `held` is kept, so that no other matrix gets its address
        local name = self:new_name(held and "weight" or "constant")
        table.insert(
            self.tensors,
            { name = name, message = proto.tensor(name, kind, shape, held or operand), held = held }
        )
        self.constants[text] = name
    end
    return self.constants[text]
end

---@private
---@param op string
---@param operands table
---@param outputs? string[] their names, if they are not to be made up
---@return string[] outputs
function Graph:add(op, operands, outputs)
    check.that(type(operands) == "table", operands, "the argument", "a table of operands and attributes")
    local inputs, attributes, reads, key = {}, {}, {}, { op, outputs and outputs[1] }
    for _, field in ipairs(check.sorted_keys(operands)) do
        local value = operands[field]
        if type(field) == "number" then
            check.that(field == #inputs + 1, nil, "operand " .. #inputs + 1, 'given, or ""')
            inputs[field] = self:name_of(value)
            reads[#reads + 1], key[#key + 1] = inputs[field], inputs[field]
        elseif field == "outputs" then
            key[#key + 1] = value
        else
            attributes[#attributes + 1] = proto.attribute(field, value)
            key[#key + 1] = attributes[#attributes]:encode()
            for _, name in ipairs(type(value) == "table" and value.reads or {}) do
                reads[#reads + 1] = name
            end
        end
    end
    local scope, text = self.scope, table.concat(key, " ")
    if not scope.known[text] then
        outputs = outputs or {}
        for i = #outputs + 1, operands.outputs or 1 do
            outputs[i] = self:new_name(op)
        end
        local node = proto.node(op, inputs, outputs, attributes)
        table.insert(scope.nodes, { message = node, reads = reads, outputs = outputs })
        scope.known[text] = outputs
    end
    return scope.known[text]
end

---@param value nerv.onnx.Operand
---@param type nerv.onnx.Type
---@return string
function Graph:cast(value, type)
    return (self.op.Cast({ value, to = proto.TYPES[type] }))
end

---@param reduction "sum"|"max"
---@param value string
---@param axis integer which keeps a size of 1
---@return string
function Graph:reduce(reduction, value, axis)
    if reduction == "max" and self.opset < 18 then
        return (self.op.ReduceMax({ value, axes = { axis } }))
    end
    return (self.op[reduction == "max" and "ReduceMax" or "ReduceSum"]({ value, { axis } }))
end

---@param name string
---@param type nerv.onnx.Type
---@param shape (integer|string)[]
---@return string name
function Graph:input(name, type, shape)
    self.names[name] = true
    table.insert(self.scope.inputs, { name = name, type = type, shape = shape })
    return name
end

---@param name string
---@param type nerv.onnx.Type
---@param shape (integer|string)[]
---@param value nerv.onnx.Operand
---@param place? integer among the outputs; by default the last
function Graph:output(name, type, shape, value, place)
    self:add("Identity", { value }, { name })
    table.insert(self.scope.outputs, place or #self.scope.outputs + 1, { name = name, type = type, shape = shape })
end

---@param scope nerv.onnx.Scope
---@return nerv.protobuf.Message[] nodes that its outputs need
---@return table<string, true> needed the values that those read
local function prune(scope)
    local needed, kept, nodes = {}, {}, {}
    for _, port in ipairs(scope.outputs) do
        needed[port.name] = true
    end
    for i = #scope.nodes, 1, -1 do
        local node = scope.nodes[i]
        for _, name in ipairs(node.outputs) do
            kept[node] = kept[node] or needed[name]
        end
        for _, name in ipairs(kept[node] and node.reads or {}) do
            needed[name] = true
        end
    end
    for _, node in ipairs(scope.nodes) do
        nodes[#nodes + 1] = kept[node] and node.message or nil
    end
    return nodes, needed
end

---@param build fun() adds the inputs, nodes and outputs of a loop's body
---@return table attribute
function Graph:body(build)
    local outer, scope = self.scope, new_scope()
    self.scope = scope
    build()
    self.scope = outer
    local nodes, needed = prune(scope)
    local graph = proto.graph(self:new_name("body"), nodes, {}, scope.inputs, scope.outputs)
    return { graph = graph, reads = check.sorted_keys(needed) }
end

---@param metadata table<string, string>
---@return nerv.protobuf.Message model
function Graph:finish(metadata)
    local scope, tensors = self.scope, {}
    local nodes, needed = prune(scope)
    for _, tensor in ipairs(self.tensors) do
        tensors[#tensors + 1] = needed[tensor.name] and tensor.message or nil
    end
    return proto.model(proto.graph("nerv", nodes, tensors, scope.inputs, scope.outputs), self.opset, metadata)
end

return Graph
