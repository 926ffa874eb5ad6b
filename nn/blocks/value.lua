---The values of a graph that is being built, and their element-wise operators. An operator only notes its operands;
---when a block needs the result, the whole chain that led to it becomes one nerv.ExpressionLayer.
local Formula = require("nerv.formula")
local check = require("nerv.check")
local class = require("nerv.class")

---What a value's rows stand for. Values with the same rows share the table, which is empty while that is not known.
---@class nerv.Rows
---@field per? "frame"|"utterance"
---@field stride? integer input frames for each row, if that is known
---@field height? integer in place of both, for a function of parameters and constants

---@alias nerv.Operand nerv.Value|number

---An output port of the graph being built or, until a block needs it, an op on other values.
---@class nerv.Value
---@field builder nerv.Builder
---@field width integer
---@field shape nerv.Rows
---@field port? string such as "affine1[1]"
---@field readers? string[] the ports that it feeds
---@field activation? string that follows it
---@field term? {op: string, alpha?: number, beta?: number, [integer]: nerv.Operand} until it has a port
---@field [string] any its methods; see docs/expressions.md
local Value = class("nerv.network.Value")

---@param fields table
---@return nerv.Value
function Value.new(fields)
    return setmetatable(fields, Value --[[@as table]])
end

---@param x any
---@return boolean
function Value.is(x)
    return getmetatable(x) == Value
end

---@param x any what a method has got in place of `self`
---@param name string
function Value.check_self(x, name)
    check.that(Value.is(x), x, name .. ": its operand", "a value; methods are called with a colon")
end

---Such as "frames x 40".
---@return string
function Value:__tostring__()
    local rows = self.shape
    local frames = (rows.stride or 1) > 1 and "frames/" .. rows.stride or "frames"
    return ("%s x %d"):format(
        rows.height or rows.per == "utterance" and "utterances" or rows.per and frames or "rows",
        self.width
    )
end

---How the rows of `part` fill those of `whole`, in the words of nerv.ExpressionLayer.
---@param part nerv.Rows
---@param whole nerv.Rows
---@return "same"|"one"|"utterance"|nil
function Value.fit(part, whole)
    if part.height or whole.height then
        return part.height == whole.height and "same" or part.height == 1 and "one" or nil
    elseif part.per and whole.per and part.per ~= whole.per then
        return part.per == "utterance" and "utterance" or nil
    end
    return (part.stride or whole.stride) == (whole.stride or part.stride) and "same" or nil
end

---The rows of an op on several values. Those whose rows were not known learn them here.
---@param values nerv.Value[]
---@return nerv.Rows? rows nil if they do not fit together
function Value.common_rows(values)
    local whole = values[1].shape
    for _, value in ipairs(values) do
        local rows, fit = value.shape, Value.fit(value.shape, whole)
        if fit == "same" then
            whole.per, whole.stride = whole.per or rows.per, whole.stride or rows.stride
            rows.per, rows.stride = whole.per, whole.stride
        elseif not fit and not Value.fit(whole, rows) then
            return nil
        end
        whole = fit and whole or rows
    end
    return whole
end

---The chain that leads to a value, as far back as values that have a port.
---@return nerv.Value[] inputs
---@return nerv.Value[] links each after its operands
function Value:chain()
    local inputs, links, seen = {}, {}, {}
    local function visit(value)
        if Value.is(value) and not seen[value] then
            seen[value] = true
            for _, operand in ipairs(value.term or {}) do
                visit(operand)
            end
            table.insert(value.term and links or inputs, value)
        end
    end
    visit(self)
    return inputs, links
end

---Cuts the chain that leads to a value, if one layer could not hold it.
function Value:shorten()
    for _, operand in ipairs(self.term) do
        local inputs, links = self:chain()
        if Value.is(operand) and (#inputs > Formula.MAX_INPUTS or #links > Formula.MAX_TERMS) then
            operand--[[@as nerv.Value]]:materialize()
        end
    end
end

---Gives the value a port, by adding the layer that computes it.
function Value:materialize()
    if not self.term then
        return
    end
    self:shorten() -- links that have got ports since are further inputs
    local numbers, formula, rows, inputs, links = {}, {}, {}, self:chain()
    for port, input in ipairs(inputs) do
        numbers[input], rows[port] = port, Value.fit(input.shape, self.shape)
    end
    for i, link in ipairs(links) do
        local term = assert(link.term)
        local a, b = term[1], term[2]
        local number = type(a) == "number" and a or type(b) == "number" and b or term.alpha
        formula[i] = {
            op = term.op,
            a = numbers[a] or "alpha",
            b = b and (numbers[b] or "alpha"),
            alpha = number,
            beta = term.beta,
        }
        numbers[link] = #inputs + i
    end
    local options = { formula = formula, rows = rows, dim_out = { self.width } }
    local output = require("nerv.blocks.block").makers.layer("nerv.ExpressionLayer", options)(unpack(inputs))
    self.port, self.readers, self.term = output.port, output.readers, nil
end

---@param x any
---@return boolean
local function is_finite(x)
    return type(x) == "number" and x - x == 0
end

---@param name string
---@param x any
local function check_operand(name, x)
    if not Value.is(x) then
        local needed = "a value or a finite number" .. (class.is_type(x, "nerv.Matrix") and "; see nn.constant" or "")
        check.that(is_finite(x), x, name .. ": an operand", needed)
    end
end

---Notes an element-wise op.
---@param name string as the user wrote it
---@param term {op: string, alpha?: number, beta?: number, [integer]: nerv.Operand}
---@return nerv.Value
local function apply(name, term)
    local values = {}
    for i = 1, 2 do
        values[#values + 1] = Value.is(term[i]) and term[i] or nil
    end
    local a, b = values[1], values[#values]
    Value.check_self(a or term[1], name)
    local width, rows = math.max(a.width, b.width), Value.common_rows(values)
    if a.builder ~= b.builder then
        check.fail("%s: its operands are of two different graphs; a cell can use only what it is given", name)
    elseif not rows or a.width ~= b.width and math.min(a.width, b.width) > 1 then
        local format = "%s: the operands are %s and %s; they need one shape, unless one is a column or a row to repeat"
        check.fail(format, name, tostring(a), tostring(b))
    end
    local result = Value.new({ builder = a.builder, width = width, shape = rows, term = term })
    for _, value in ipairs(values) do -- what is repeated is computed only once
        if value.width ~= width or Value.fit(value.shape, result.shape) ~= "same" then
            value:materialize()
        end
    end
    result:shorten()
    return result
end

---@param name string
---@param op string
---@return fun(a: nerv.Operand, b: nerv.Operand): nerv.Value
local function binary(name, op)
    return function(a, b)
        check_operand(name, a)
        check_operand(name, b)
        return apply(name, { a, b, op = op })
    end
end

-- ---- Operators ----

---a + sign b
---@param name string
---@param sign number
---@return fun(a: nerv.Operand, b: nerv.Operand): nerv.Value
local function signed_sum(name, sign)
    return function(a, b)
        check_operand(name, a)
        check_operand(name, b)
        if type(b) == "number" then
            return apply(name, { a, op = "add_scalar", alpha = sign * b })
        elseif type(a) == "number" then
            return apply(name, { sign < 0 and -b or b, op = "add_scalar", alpha = a })
        end
        return apply(name, { a, b, op = "add", alpha = 1, beta = sign })
    end
end

Value.__add, Value.__sub = signed_sum('"+"', 1), signed_sum('"-"', -1)

local multiply, divide = binary('"*"', "mul_elem"), binary('"/"', "div_elem")

---@param a nerv.Operand
---@param b any
---@return nerv.Value
function Value.__mul(a, b)
    if type(a) == "number" then
        a, b = b, a
    end
    return is_finite(b) and apply('"*"', { a, op = "scale", alpha = b }) or multiply(a, b)
end

---@param a nerv.Operand
---@param b any
---@return nerv.Value
function Value.__div(a, b)
    return is_finite(b) and apply('"/"', { a, op = "div_scalar", alpha = b }) or divide(a, b)
end

---@return nerv.Value
function Value:__unm()
    return -1 * self
end

local power = binary('"^"', "pow_elem")

---A whole exponent is multiplied out, which also suits a base below 0.
---@param base any
---@param exponent any
---@return any
function Value.__pow(base, exponent)
    if type(exponent) ~= "number" or exponent % 1 ~= 0 or exponent == 0 then
        return power(base, exponent)
    elseif exponent < 0 then
        return 1 / base ^ -exponent
    elseif exponent == 1 then
        return base
    end
    local half = base ^ math.floor(exponent / 2)
    return exponent % 2 == 0 and half * half or half * half * base
end

-- ---- Methods ----

for name in ("abs sqrt exp log softplus sigmoid tanh relu silu gelu stop_gradient"):gmatch("%S+") do
    Value[name] = function(x, argument)
        check.that(argument == nil, argument, name .. ": the argument", "left out")
        local result = apply(name, { x, op = name == "log" and "log_elem" or name })
        x.activation = x.activation or name
        return result
    end
end

for name in ("max min equal greater mask"):gmatch("%S+") do
    Value[name] = binary(name, name .. "_elem")
end

---@param other nerv.Operand
---@return nerv.Value
function Value:less(other)
    return binary("less", "greater_elem")(other, self)
end

---@param low number
---@param high number
---@return nerv.Value
function Value:clamp(low, high)
    check.number(low, "clamp: the low end")
    check.that(check.number(high, "clamp: the high end") >= low, high, "clamp: the high end", "at least " .. low)
    return apply("clamp", { self, op = "clamp", alpha = low, beta = high })
end

return Value
