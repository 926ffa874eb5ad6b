---A chain of element-wise ops as data, and the steps by which matrix/generic/expression.h computes it or its gradients.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")

---An operand is "alpha", or the number of a value: the inputs come first, and then the terms.
---@class nerv.Term
---@field op string of map_ops.def, or "stop_gradient"
---@field a integer|"alpha"
---@field b? integer|"alpha"
---@field alpha? number
---@field beta? number

---@class nerv.LinkedStep
---@field kind "apply"|"gradient_a"|"gradient_b"|"constant"|"load"|"store"
---@field [string] any as in lua/expression.c

---@class nerv.Formula
---@field inputs integer
---@field terms nerv.Term[] the last is the result
---@field private linked table<string, {expression?: userdata, reached?: table<integer, true>}>
---@overload fun(inputs: integer, terms: nerv.Term[]): nerv.Formula
local Formula = class("nerv.expression.Formula")

---With these, the gradients of any formula keep within the limits of expression.h.
Formula.MAX_TERMS, Formula.MAX_INPUTS = 16, 6

local SIDES, SOURCES = { "a", "b" }, { "main", "a", "b", "y" }
local FOLDED = { scale = "scale", add_scalar = "shift" }

---@param op any
---@return {inputs: integer, [integer]: string}? signature if it has gradients, with their text
local function signature_of(op)
    local signature = op == "stop_gradient" and { "0", inputs = 1 } or core.map_ops[op]
    return signature and signature[1] and signature
end

---@param term any
---@param name string
---@param values integer those before it
local function check_term(term, name, values)
    check.known_keys(term, { op = true, a = true, b = true, alpha = true, beta = true }, name)
    local signature = signature_of(term.op) or check.that(false, term.op, name .. ": op", "one that has a gradient")
    for i, side in ipairs(SIDES) do
        local operand, taken = term[side], i <= signature.inputs
        local is_value = type(operand) == "number" and operand % 1 == 0 and operand >= 1 and operand <= values
        local fits = is_value or operand == "alpha" and signature.inputs == 2
        check.that(
            taken and fits or not taken and operand == nil,
            operand,
            name .. ": " .. side,
            taken and "a value from 1 to " .. values or "absent"
        )
    end
    for _, scalar in ipairs({ "alpha", "beta" }) do
        check.number(term[scalar] == nil and 0 or term[scalar], name .. ": " .. scalar)
    end
end

---@param inputs integer
---@param terms any
function Formula:__init(inputs, terms)
    check.that(
        inputs >= 1 and inputs <= Formula.MAX_INPUTS,
        inputs,
        "the number of inputs",
        "from 1 to " .. Formula.MAX_INPUTS
    )
    local fits = type(terms) == "table" and #terms >= 1 and #terms <= Formula.MAX_TERMS
    check.that(fits, terms, "the formula", ("a list of 1 to %d terms"):format(Formula.MAX_TERMS))
    for i = 1, #terms do
        check_term(terms[i], "term " .. i, inputs + i - 1)
    end
    self.inputs, self.terms, self.linked = inputs, terms, {}
end

---Any step can scale and shift its result, which saves a step of `scale` or `add_scalar` that alone reads it.
---@param steps nerv.LinkedStep[]
---@return userdata
local function link(steps)
    local readers, kept, places = {}, {}, {}
    for _, step in ipairs(steps) do
        for _, source in ipairs(SOURCES) do
            readers[step[source] or 0] = (readers[step[source] or 0] or 0) + 1
        end
    end
    for i, step in ipairs(steps) do
        local field, earlier = FOLDED[step.op], readers[step.main] == 1 and kept[places[step.main]]
        if field and earlier and not (earlier[field] or earlier.shift) then
            earlier[field], places[i] = step.alpha, places[step.main]
        else
            for _, source in ipairs(SOURCES) do
                step[source] = places[step[source]]
            end
            kept[#kept + 1], places[i] = step, #kept + 1
        end
    end
    return core.link_expression(kept)
end

---A new list of steps, with a function that adds one and a function that adds those which a value still needs. Each
---returns the number of the step that has the result.
---@private
---@return nerv.LinkedStep[]
---@return fun(step: nerv.LinkedStep): integer
---@return fun(value: any, reader?: nerv.Term): integer?
function Formula:start_steps()
    local steps, known = {}, {}
    local function add(step)
        steps[#steps + 1] = step
        return #steps
    end
    local function compute(value, reader)
        if value == "alpha" then
            return add({ kind = "constant", alpha = reader.alpha })
        elseif value and not known[value] then
            local term = self.terms[value - self.inputs]
            if not term then
                known[value] = add({ kind = "load", operand = value })
            elseif term.op == "stop_gradient" then
                known[value] = compute(term.a)
            else
                local b, a = compute(term.b, term), compute(term.a, term) -- the last result needs no slot
                known[value] =
                    add({ kind = "apply", op = term.op, main = a, b = b, alpha = term.alpha, beta = term.beta })
            end
        end
        return known[value]
    end
    return steps, add, compute
end

---The expression whose operands are the inputs and then the output.
---@return userdata
function Formula:forward()
    if not self.linked.forward then
        local steps, add, compute = self:start_steps()
        add({ kind = "store", operand = self.inputs + 1, main = compute(self.inputs + #self.terms) })
        self.linked.forward = { expression = link(steps) }
    end
    return self.linked.forward.expression
end

---The values through which a gradient can reach one of the wanted inputs.
---@private
---@param wanted table<integer, any>
---@return table<any, true>
function Formula:paths_to(wanted)
    local on_path = {}
    for port = 1, self.inputs do
        on_path[port] = wanted[port] and true or nil
    end
    for i, term in ipairs(self.terms) do
        local gradients = assert(signature_of(term.op))
        for k = 1, gradients.inputs do
            on_path[self.inputs + i] = on_path[self.inputs + i]
                or gradients[k] ~= "0" and on_path[term[SIDES[k]]]
                or nil
        end
    end
    return on_path
end

---@private
---@param wanted table<integer, any>
---@return {expression?: userdata, reached: table<integer, true>}
function Formula:differentiate(wanted)
    local steps, add, compute = self:start_steps()
    local on_path, result, sums, reached = self:paths_to(wanted), self.inputs + #self.terms, {}, {}
    local function gradient_of(value)
        sums[value] = sums[value] or add({ kind = "load", operand = self.inputs + 1 })
        return sums[value]
    end
    local function pass_back(value, term, side, text)
        if text == "dy" then
            return gradient_of(value)
        end
        local step = { kind = "gradient_" .. side, op = term.op, alpha = term.alpha, beta = term.beta }
        for _, source in ipairs({ { "a", term.a }, { "b", term.b }, { "y", value } }) do
            step[source[1]] = text:find("%f[%w_]" .. source[1] .. "%f[^%w_]") and compute(source[2], term) or nil
        end
        step.main = gradient_of(value)
        return add(step)
    end
    for value = result, self.inputs + 1, -1 do
        local term = self.terms[value - self.inputs]
        for k, text in ipairs((sums[value] or value == result) and assert(signature_of(term.op)) or {}) do
            local operand = term[SIDES[k]]
            if text ~= "0" and on_path[operand] then
                local part, before = pass_back(value, term, SIDES[k], text), sums[operand]
                sums[operand] = before
                        and add({ kind = "apply", op = "add", main = part, b = before, alpha = 1, beta = 1 })
                    or part
            end
        end
    end
    for port = 1, self.inputs do
        reached[port] = sums[port]
            and add({ kind = "store", operand = self.inputs + 1 + port, main = sums[port] })
            and true
    end
    return { expression = steps[1] and link(steps), reached = reached }
end

---The expression whose operands are the inputs, the output's gradient, and then the inputs' gradients. It computes
---again whatever values it needs.
---@param wanted table<integer, any> the inputs whose gradients are asked for
---@return userdata? expression
---@return table<integer, true> reached those that it writes; the others' gradients are zero
function Formula:backward(wanted)
    local key = ""
    for port = 1, self.inputs do
        key = key .. (wanted[port] and "1" or "0")
    end
    self.linked[key] = self.linked[key] or self:differentiate(wanted)
    return self.linked[key].expression, self.linked[key].reached
end

return Formula
