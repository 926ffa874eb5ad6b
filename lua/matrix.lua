---The matrix classes, and those of their methods that are composed of the C ones.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local ffi = require("ffi")
local random = require("nerv.random")
require("nerv.device")

---@class nerv.Matrix
local Matrix = class("nerv.Matrix")
for name, method in pairs(core.matrix_methods) do
    Matrix[name] = method
end

local FAMILIES = { host = "nerv.MMatrix", compute = "nerv.CuMatrix" }
local TYPE_NAMES = { "float", "double", "bf16", "int" }
local TYPES = {
    float = { suffix = "Float", pointer = "float *" },
    double = { suffix = "Double", pointer = "double *" },
    bf16 = { suffix = "BF16", pointer = "uint16_t *" },
    int = { suffix = "Int", pointer = "int64_t *" },
}

---@type table<nerv.Place, table<nerv.ElementType, nerv.MatrixClass>>
local classes = {}

---@type table<table, true> the same classes, as a set
local concrete = {}

local matrix = {}

---@param place nerv.Place
---@param element_type nerv.ElementType
---@return nerv.MatrixClass
function matrix.class(place, element_type)
    return classes[place][element_type]
end

---The class in which a matrix's sums and weights are kept: double for double, and otherwise float.
---@param m nerv.Matrix
---@return nerv.MatrixClass
function matrix.real_class(m)
    return matrix.class(m.place, m.element_type == "double" and "double" or "float")
end

---@param value any
---@param name string
---@return nerv.Matrix
function matrix.check(value, name)
    return check.that(type(value) == "userdata" and concrete[getmetatable(value)], value, name, "a matrix")
end

---A matrix of `like`'s class whose elements the caller must set. Its shape defaults to that of a matrix `like`.
---@param like nerv.Matrix|nerv.MatrixClass
---@param nrow? integer
---@param ncol? integer
---@return nerv.Matrix
local function blank(like, nrow, ncol)
    if type(like) == "userdata" then
        return core.allocate_like(like --[[@as nerv.Matrix]], nrow, ncol)
    end
    return core.allocate(like.place, like.element_type, nrow --[[@as integer]], ncol --[[@as integer]])
end
matrix.blank = blank

---@param source nerv.Matrix
---@param target nerv.MatrixClass
---@return nerv.Matrix
local function copy_as(source, target)
    local copy = blank(target, source:nrow(), source:ncol())
    copy:convert(source)
    return copy
end
matrix.copy_as = copy_as

---`source` itself if it is of that class already, or else a converted copy.
---@param source nerv.Matrix
---@param target nerv.MatrixClass
---@return nerv.Matrix
function matrix.as(source, target)
    return getmetatable(source) == target and source or copy_as(source, target)
end

---False if any element is NaN or infinite. This waits for the GPU.
---@param m nerv.Matrix
---@return boolean
function matrix.has_finite_sum(m)
    local total = m:sum()
    return total - total == 0
end

function Matrix.__new()
    check.fail("this class is abstract; a matrix needs one such as nerv.CuMatrixFloat or nerv.MMatrixDouble")
end

for place, family in pairs(FAMILIES) do
    class(family, "nerv.Matrix")
    classes[place] = {}
    for element_type, traits in pairs(TYPES) do
        local cls = class(family .. traits.suffix, family)
        cls.place, cls.element_type = place, element_type
        classes[place][element_type], concrete[cls] = cls, true
        core.bind_class(place, element_type, cls)

        -- In Lua, so that the compiler can fold the look-up of a method away.
        function cls.__index(self, key)
            if type(key) == "number" then
                return core.__index(self, key)
            end
            return cls[key]
        end

        function cls.__new(nrow, ncol)
            return core.new_matrix(place, element_type, nrow, ncol)
        end

        function cls.from_table(rows)
            return matrix.as(core.from_table(element_type, rows), cls)
        end

        function cls.new_from_host(source)
            return copy_as(matrix.check(source, "new_from_host: the source"), cls)
        end
    end
end

---@param n integer
---@param seed? integer
---@return nerv.Matrix
function classes.host.int.perm_gen(n, seed)
    return core.perm_gen(n, random.key(seed))
end

---Whether the matrix is on "cpu" or, say, "cuda:0".
---@return string
function Matrix:device()
    return core.device_info(self.place).name
end

---@return nerv.Matrix zeros of the same class and shape
function Matrix:create()
    local zeros = core.allocate_like(self)
    zeros:fill(0)
    return zeros
end

---A copy, by default on the same device and of the same type.
---@param device? "cpu"|"cuda" gives an MMatrix or a CuMatrix
---@param element_type? nerv.ElementType
---@return nerv.Matrix
function Matrix:to(device, element_type)
    local place = self.place
    if device == "cpu" then
        place = "host"
    elseif device ~= nil then
        local current = tostring(device):match("^cuda:") and core.device_info("compute").name
        check.that(device == "cuda" or device == current, device, "to: the device", '"cpu" or "cuda"')
        place = "compute"
    end
    element_type = check.choice(element_type or self.element_type, "to: the type", TYPE_NAMES)
    return copy_as(self, classes[place][element_type])
end

---@return nerv.Matrix
function Matrix:clone()
    return copy_as(self, getmetatable(self))
end

---@return nerv.Matrix
function Matrix:new_to_host()
    return copy_as(self, classes.host[self.element_type])
end

---For FFI loops on a host matrix, which the caller must keep alive: element (i, j) is pointer[i * stride + j].
---@return ffi.cdata* pointer
---@return integer stride
function Matrix:pointer()
    local address, stride = core.pointer(self)
    return ffi.cast(TYPES[self.element_type].pointer, address), stride
end

---@param f fun(i: integer, j?: integer): number called as f(i, j), or f(j) on a row view
function Matrix:generate(f)
    check.that(type(f) == "function", f, "generate: the argument", "a function")
    local nrow, ncol, is_row = self:nrow(), self:ncol(), self:dim() == 1
    local staged = blank(classes.host.double, nrow, ncol)
    local values = staged:pointer()
    for i = 0, ncol > 0 and nrow - 1 or -1 do
        for j = 0, ncol - 1 do
            local value
            if is_row then
                value = f(j)
            else
                value = f(i, j)
            end
            if type(value) ~= "number" then
                check.that(false, value, ("generate: the value for [%d][%d]"):format(i, j), "a number")
            end
            values[i * ncol + j] = value
        end
    end
    self:convert(staged)
end

---@param low? number 0 by default
---@param high? number 1 by default
---@param seed? integer
function Matrix:fill_uniform(low, high, seed)
    low, high = check.number(low or 0, "fill_uniform: low"), check.number(high or 1, "fill_uniform: high")
    check.that(high >= low, high, "fill_uniform: high", "at least low")
    core.random(self, "uniform", low, high - low, random.key(seed))
end

---@param mean? number 0 by default
---@param deviation? number 1 by default
---@param seed? integer
function Matrix:fill_normal(mean, deviation, seed)
    mean, deviation = check.number(mean or 0, "fill_normal: the mean"), deviation or 1
    check.that(type(deviation) == "number" and deviation >= 0, deviation, "fill_normal: the deviation", "at least 0")
    core.random(self, "normal", mean, deviation, random.key(seed))
end

---@param a nerv.Matrix
---@param rate number
---@param seed? integer
function Matrix:dropout(a, rate, seed)
    core.dropout(self, a, rate, random.key(seed))
end

---@param low number
---@param high number
function Matrix:clip(low, high)
    self:clamp(self, low, high)
end

---@return number
function Matrix:mean()
    return self:sum() / (self:nrow() * self:ncol())
end

---@param other nerv.Matrix
---@return nerv.Matrix counts 1 x ncol
function Matrix:colsame(other)
    if self.element_type == "int" then
        local double = classes[self.place].double
        check.that(getmetatable(other) == getmetatable(self), other, "colsame: b", "a " .. self.__typename)
        return copy_as(copy_as(self, double):colsame(copy_as(other, double)), getmetatable(self))
    end
    local equal = blank(self)
    equal:equal_elem(self, other)
    return equal:colsum()
end

---@param source nerv.Matrix
---@param index nerv.Matrix 1 x n
---@param start? integer
function Matrix:copy_rows_fromh_by_idx(source, index, start)
    local name, nrow = "copy_rows_fromh_by_idx", self:nrow()
    matrix.check(source, name .. ": the source")
    matrix.check(index, name .. ": the index")
    start = check.integer(start or 0, name .. ": the start", 0)
    if index:nrow() ~= 1 or start + nrow > index:ncol() then
        local shape = ("%dx%d"):format(index:nrow(), index:ncol())
        check.fail("%s: the index is %s; it needs to be one row of at least %d", name, shape, start + nrow)
    end
    local rows = source.place == self.place and self or blank(source, nrow, source:ncol())
    rows:gather_rows(source, index:cols(start, start + nrow))
    self:copy_from(rows)
end

---Joins matrices of one class into a new one.
---@param parts nerv.Matrix[]
---@param along? "rows"|"cols" "rows", the default, stacks them; "cols" puts them side by side
---@return nerv.Matrix
function matrix.concat(parts, along)
    check.that(type(parts) == "table" and #parts > 0, parts, "concat: the argument", "a list of matrices, not empty")
    local stacked = check.choice(along or "rows", "concat: the direction", { "rows", "cols" }) == "rows"
    local length, breadth = stacked and "nrow" or "ncol", stacked and "ncol" or "nrow"
    local first, total = matrix.check(parts[1], "concat: part 1"), 0
    local size = first[breadth](first)
    for i = 1, #parts do
        local part = parts[i]
        if getmetatable(part) ~= getmetatable(first) then
            check.that(false, part, "concat: part " .. i, "a " .. first.__typename)
        end
        if part[breadth](part) ~= size then
            local unit = stacked and "columns" or "rows"
            check.fail("concat: part %d has %d %s; it needs %d, like the first", i, part[breadth](part), unit, size)
        end
        total = total + part[length](part)
    end
    local joined, at = stacked and blank(first, total, size) or blank(first, size, total), 0
    for _, part in ipairs(parts) do
        local from = at
        at = at + part[length](part)
        joined[stacked and "rows" or "cols"](joined, from, at):convert(part)
    end
    return joined
end

---@param method string
---@param a nerv.Matrix
---@param ... any
---@return nerv.Matrix
local function mapped(method, a, ...)
    local result = blank(a)
    result[method](result, a, ...)
    return result
end

---@param a nerv.Matrix|number
---@param b nerv.Matrix|number
---@param sign number
---@return nerv.Matrix
local function signed_sum(a, b, sign)
    if type(b) == "number" then
        return mapped("add_scalar", a --[[@as nerv.Matrix]], sign * b)
    elseif type(a) == "number" then
        local result = mapped("scale", b, sign)
        result:add_scalar(result, a)
        return result
    end
    return mapped("add", matrix.check(a, "the left operand"), b, 1, sign)
end

---@param a nerv.Matrix|number
---@param b nerv.Matrix|number
---@return nerv.Matrix
function Matrix.__add__(a, b)
    return signed_sum(a, b, 1)
end

---@param a nerv.Matrix|number
---@param b nerv.Matrix|number
---@return nerv.Matrix
function Matrix.__sub__(a, b)
    return signed_sum(a, b, -1)
end

---The matrix product, or scaling by a number.
---@param a nerv.Matrix|number
---@param b nerv.Matrix|number
---@return nerv.Matrix
function Matrix.__mul__(a, b)
    if type(a) == "number" then
        a, b = b, a
    end
    a = matrix.check(a, "the left operand")
    if type(b) == "number" then
        return mapped("scale", a, b)
    end
    local product = blank(a, a:nrow(), matrix.check(b, "the right operand"):ncol())
    product:mul(a, b)
    return product
end

---@param a nerv.Matrix
---@param b number
---@return nerv.Matrix
function Matrix.__div__(a, b)
    check.that(type(b) == "number", b, "the divisor", "a number (div_elem divides by a matrix)")
    return mapped("div_scalar", a, b)
end

---@return nerv.Matrix
function Matrix:__unm__()
    return mapped("scale", self, -1)
end

---@return string
function Matrix:__tostring__()
    local format, lines = self.element_type == "int" and "%d " or "%.8f ", {}
    for i, row in ipairs(self:rows():to_table()) do
        for j, value in ipairs(row) do
            row[j] = format:format(value)
        end
        lines[i] = table.concat(row)
    end
    lines[#lines + 1] = ("[%s %d x %d]"):format(self.__typename, self:nrow(), self:ncol())
    return table.concat(lines, "\n")
end

return matrix
