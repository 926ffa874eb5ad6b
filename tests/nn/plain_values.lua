-- The values of docs/expressions.md in plain Lua, as an oracle: the same methods, on lists of rows.
local support = require("tests.support")

local plain = {}

local Plain = {}
Plain.__index = Plain

-- `per` is "frame", "utterance" or "fixed"; `lengths` are the batch's.
function plain.new(rows, per, lengths)
    return setmetatable({ data = rows, per = per, lengths = lengths, width = #rows[1] }, Plain)
end

local function made(like, nrow, ncol, value, per)
    return plain.new(support.rows(nrow, ncol, value), per or like.per, like.lengths)
end

-- The utterance of a frame, from 0, and the range of its frames.
local function utterance_of(lengths, frame)
    local first = 0
    for u, length in ipairs(lengths) do
        if frame < first + length then
            return u - 1, first, first + length
        end
        first = first + length
    end
end

-- Element (i, j) of a result whose rows are `per`, to which x is repeated.
local function at(x, i, j, per)
    if type(x) == "number" then
        return x
    elseif x.per == "utterance" and per == "frame" then
        i = utterance_of(x.lengths, i)
    end
    return x.data[#x.data == 1 and 1 or i + 1][x.width == 1 and 1 or j + 1]
end

local RANKS = { fixed = 0, utterance = 1e6, frame = 2e6 }

local function tallest(operands)
    local best, width = nil, 1
    for _, x in ipairs(operands) do
        if type(x) == "table" then
            best = best and RANKS[best.per] + #best.data >= RANKS[x.per] + #x.data and best or x
            width = math.max(width, x.width)
        end
    end
    return best, width
end

local function elementwise(formula)
    return function(...)
        local operands = { ... }
        local leader, width = tallest(operands)
        return made(leader, #leader.data, width, function(i, j)
            local numbers = {}
            for k, x in ipairs(operands) do
                numbers[k] = at(x, i, j, leader.per)
            end
            return formula(unpack(numbers))
        end)
    end
end

-- By Simpson's rule.
local function normal_below(x)
    local sum, steps = 0, 2000
    for k = 0, steps do
        sum = sum + (k % steps == 0 and 1 or 2 + 2 * (k % 2)) * math.exp(-(x * k / steps) ^ 2 / 2)
    end
    return 0.5 + sum * x / steps / 3 / math.sqrt(2 * math.pi)
end

-- stylua: ignore
for name, formula in pairs({
    __add = function(a, b) return a + b end,
    __sub = function(a, b) return a - b end,
    __mul = function(a, b) return a * b end,
    __div = function(a, b) return a / b end,
    __pow = function(a, b) return a ^ b end,
    __unm = function(a) return -a end,
    abs = math.abs, sqrt = math.sqrt, exp = math.exp, log = math.log, tanh = math.tanh, max = math.max, min = math.min,
    softplus = function(a) return math.log(1 + math.exp(a)) end,
    sigmoid = function(a) return (1 + math.tanh(a / 2)) / 2 end,
    relu = function(a) return math.max(a, 0) end,
    silu = function(a) return a * (1 + math.tanh(a / 2)) / 2 end,
    gelu = function(a) return a * normal_below(a) end,
    stop_gradient = function(a) return a end,
    clamp = function(a, low, high) return math.max(low, math.min(a, high)) end,
    equal = function(a, b) return a == b and 1 or 0 end,
    greater = function(a, b) return a > b and 1 or 0 end,
    less = function(a, b) return a < b and 1 or 0 end,
    mask = function(a, b) return b ~= 0 and a or 0 end,
}) do
    Plain[name] = elementwise(formula)
end

plain.where = elementwise(function(condition, a, b)
    return condition ~= 0 and a or b
end)

local function reduce(how, from, to, element)
    local result = element(from)
    for k = from + 1, to - 1 do
        result = how == "max" and math.max(result, element(k)) or result + element(k)
    end
    return how == "mean" and result / (to - from) or result
end

for _, how in ipairs({ "sum", "mean", "max" }) do
    Plain["row" .. how] = function(x)
        return made(x, #x.data, 1, function(i)
            return reduce(how, 0, x.width, function(j)
                return at(x, i, j)
            end)
        end)
    end
    Plain["col" .. how] = function(x)
        local ends = { [0] = 0 }
        for u, length in ipairs(x.per == "fixed" and { #x.data } or x.lengths) do
            ends[u] = ends[u - 1] + length
        end
        local function reduced(u, j)
            return reduce(how, ends[u], ends[u + 1], function(i)
                return at(x, i, j)
            end)
        end
        return made(x, #ends, x.width, reduced, x.per == "frame" and "utterance" or nil)
    end
end

function Plain:softmax()
    return self:exp() / self:exp():rowsum()
end

function Plain:log_softmax()
    return self:softmax():log()
end

function Plain:cols(from, to)
    return made(self, #self.data, to - from, function(i, j)
        return at(self, i, from + j)
    end)
end

function Plain:rows(from, to)
    return plain.new({ unpack(self.data, from + 1, to) }, "fixed", self.lengths)
end

function Plain:trans()
    return made(self, self.width, #self.data, function(i, j)
        return at(self, j, i)
    end)
end

function Plain:matmul(w)
    return made(self, #self.data, w.width, function(i, j)
        return reduce("sum", 0, self.width, function(k)
            return at(self, i, k) * at(w, k, j)
        end)
    end)
end

function Plain:one_hot(classes)
    return made(self, #self.data, classes, function(i, j)
        return at(self, i, 0) == j and 1 or 0
    end)
end

function Plain:pick(labels)
    return made(self, #self.data, 1, function(i)
        return at(self, i, at(labels, i, 0))
    end)
end

function Plain:gather_rows(index)
    return made(index, #index.data, self.width, function(i, j)
        return at(self, at(index, i, 0), j)
    end)
end

function Plain:shift(offset)
    return made(self, #self.data, self.width, function(i, j)
        local _, first, last = utterance_of(self.lengths, i)
        return i + offset >= first and i + offset < last and at(self, i + offset, j) or 0
    end)
end

function Plain:expand_frm(context)
    return made(self, #self.data, (2 * context + 1) * self.width, function(i, j)
        local _, first, last = utterance_of(self.lengths, i)
        return at(self, math.max(first, math.min(i + math.floor(j / self.width) - context, last - 1)), j % self.width)
    end)
end

function Plain:rearrange_frm(step)
    return made(self, #self.data, self.width, function(i, j)
        return at(self, i, math.floor(j / step) + j % step * self.width / step)
    end)
end

function plain.concat(...)
    local leader, columns = tallest({ ... }), {}
    for _, x in ipairs({ ... }) do
        for j = 0, x.width - 1 do
            columns[#columns + 1] = { x, j }
        end
    end
    return made(leader, #leader.data, #columns, function(i, j)
        return at(columns[j + 1][1], i, columns[j + 1][2], leader.per)
    end)
end

return plain
