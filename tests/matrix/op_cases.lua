-- One case per matrix op, with an oracle in plain Lua. For an n x m trial, a case has:
--   inputs(n, m)   a list of {nrow, ncol, value = function(random, i, j), type}; `type` defaults to the trial's
--   output(n, m)   the same for the matrix that is written, if the op does not return its results
--   run(...)       calls the op with the output, if any, and the inputs
--   expect(n, m, ...)  takes those operands as at(i, j) and returns {nrow, ncol, at, type} per result. There,
--                  at(i, j) gives a value and, where terms may cancel, the magnitude that errors are measured against
--   ulps           the error allowed, in epsilons of the type computed in; exact by default
--   in_place       the output may also be the first input
--   types          if not just the floating ones
local core = require("nerv.core")
local round = require("tests.matrix.operands").round
local support = require("tests.support")

local abs, exp, floor, log, max, min = math.abs, math.exp, math.floor, math.log, math.max, math.min

local cases = {}

-- ---- Values ----

local function between(low, high)
    return function(random)
        return random(low, high)
    end
end

-- Few distinct values, so that ties, zeros and equal pairs are common.
local function coarse(low, high)
    return function(random)
        return floor(random(low, high + 1))
    end
end

local ANY = between(-100, 100)

local function not_a_number()
    return 0 / 0
end

local function alike(count, value)
    return function(n, m)
        return { { n, m, value = value }, count > 1 and { n, m, value = value } or nil }
    end
end

-- An op must not read what it only overwrites.
local function overwritten(n, m)
    return { n, m, value = not_a_number }
end

local function updated(n, m)
    return { n, m, value = ANY }
end

-- ---- Element-wise ops: formula(a, b) ----

local function pointwise(n, m, formula, a, b)
    local function at(i, j)
        return formula(a(i, j), b and b(i, j))
    end
    return { n, m, at }
end

local function elementwise(name, case)
    local signature, formula = core.map_ops[name], case.formula
    case.inputs, case.output, case.in_place = alike(signature.inputs, case.values or ANY), overwritten, true
    function case.run(c, a, b)
        if b then
            c[name](c, a, b, unpack(case.scalars or {}))
        else
            c[name](c, a, unpack(case.scalars or {}))
        end
    end
    function case.expect(n, m, _, a, b)
        return pointwise(n, m, formula, a, b)
    end
    cases[name] = case
end

local function unless_nan(pick)
    return function(a, b)
        return (a ~= a or b ~= b) and 0 / 0 or pick(a, b)
    end
end

local function normal_density(x)
    return exp(-x * x / 2) / math.sqrt(2 * math.pi)
end

-- The series x + x^3 / 3 + x^5 / 15 + ..., whose terms have one sign.
local function normal_below(x)
    if abs(x) > 10 then
        return x > 0 and 1 or 0
    end
    local sum, term, n = 0, x, 1
    while abs(term) > 1e-17 * abs(sum) do
        sum, term, n = sum + term, term * x * x / (n + 2), n + 2
    end
    return 0.5 + sum * normal_density(x)
end

-- stylua: ignore
for name, case in pairs({
    identity = { formula = function(a) return a end },
    add = {
        scalars = { 0.75, -3 }, ulps = 2,
        formula = function(a, b) return 0.75 * a - 3 * b, abs(a) + abs(3 * b) end,
    },
    mul_elem = { ulps = 1, formula = function(a, b) return a * b end },
    div_elem = { ulps = 1, formula = function(a, b) return a / b end },
    max_elem = { formula = unless_nan(max) },
    min_elem = { formula = unless_nan(min) },
    equal_elem = { values = coarse(-1, 1), formula = function(a, b) return a == b and 1 or 0 end },
    greater_elem = { values = coarse(-1, 1), formula = function(a, b) return a > b and 1 or 0 end },
    mask_elem = { values = coarse(-1, 1), formula = function(a, b) return b ~= 0 and a or 0 end },
    pow_elem = {
        values = between(0.25, 3), ulps = 12,
        formula = function(a, b) return a < 0 and b ~= 0 and 0 / 0 or abs(a) ^ b end,
    },
    softplus = {
        values = between(-20, 20), ulps = 6,
        formula = function(a) return a > 40 and a or log(1 + exp(a)), abs(a) + 1 end,
    },
    scale = { scalars = { -1.5 }, ulps = 1, formula = function(a) return -1.5 * a end },
    add_scalar = { scalars = { 2.5 }, ulps = 1, formula = function(a) return a + 2.5 end },
    div_scalar = { scalars = { 3 }, ulps = 1, formula = function(a) return a / 3 end },
    clamp = { scalars = { -20, 35 }, formula = function(a) return a ~= a and a or max(-20, min(a, 35)) end },
    abs = { formula = function(a) return abs(a) end },
    sqrt = { values = between(0, 100), ulps = 1, formula = function(a) return math.sqrt(a) end },
    exp = { values = between(-80, 80), ulps = 4, formula = function(a) return exp(a) end },
    log_elem = {
        values = between(-1, 9), ulps = 4,
        formula = function(a) return a < 2 ^ -126 and -126 * log(2) or log(a) end,
    },
    sigmoid = {
        values = between(-30, 30), ulps = 6,
        formula = function(a) return exp(min(a, 0)) / (1 + exp(-abs(a))) end,
    },
    sigmoid_grad = { values = between(0, 1), ulps = 3, formula = function(dy, y) return (1 - y) * y * dy end },
    tanh = { values = between(-10, 10), ulps = 4, formula = function(a) return math.tanh(a) end },
    tanh_grad = {
        values = between(-1, 1), ulps = 3,
        formula = function(dy, y) return dy * (1 - y) * (1 + y), abs(dy) end,
    },
    relu = { formula = function(a) return a ~= a and a or max(a, 0) end },
    relu_grad = { values = coarse(-2, 2), formula = function(dy, y) return y > 0 and dy or 0 end },
    silu = {
        values = between(-30, 30), ulps = 8,
        formula = function(a) return a * exp(min(a, 0)) / (1 + exp(-abs(a))) end,
    },
    silu_grad = {
        values = between(-8, 8), ulps = 8,
        formula = function(dy, x)
            return dy * ((1 + math.tanh(x / 2)) / 2 + x / 4 / math.cosh(x / 2) ^ 2), abs(dy) * (1 + abs(x))
        end,
    },
    gelu = { values = between(-6, 6), ulps = 8, formula = function(a) return a * normal_below(a), abs(a) end },
    gelu_grad = {
        values = between(-6, 6), ulps = 8,
        formula = function(dy, x) return dy * (normal_below(x) + x * normal_density(x)), abs(dy) end,
    },
    dropout_grad = {
        values = function(random) return floor(random(0, 3)) * (random() < 0.5 and -1 or 1) end, -- both zeros
        scalars = { 1.25 },
        formula = function(dy, y) return y == 0 and 1 / y < 0 and 0 or 1.25 * dy end,
    },
}) do
    elementwise(name, case)
end

-- ---- Ops that update a matrix: formula(c, v), where v is the element of a row or column vector ----

local function with_vector(name, along, formula)
    cases[name] = {
        ulps = 2,
        output = updated,
        inputs = function(n, m)
            return { along == "row" and { 1, m, value = ANY } or { n, 1, value = ANY } }
        end,
        run = function(c, v)
            c[name](c, v, name:match("^add") and -0.5)
        end,
        expect = function(n, m, c, v)
            local function at(i, j)
                return formula(c(i, j), along == "row" and v(0, j) or v(i, 0))
            end
            return { n, m, at }
        end,
    }
end

local function less_half(c, v)
    return c - v / 2, abs(c) + abs(v)
end

local function times(c, v)
    return c * v
end

with_vector("add_row", "row", less_half)
with_vector("add_col", "column", less_half)
with_vector("scale_rows_by_row", "row", times)
with_vector("scale_rows_by_col", "column", times)

-- A case whose result is formula(a(i, j), b(i, j)), for its first two operands.
local function simple(name, case, run, formula)
    case.run = run
    function case.expect(n, m, a, b)
        return pointwise(n, m, formula, a, b)
    end
    cases[name] = case
end

-- stylua: ignore start
simple("fill", { types = support.types, output = overwritten }, function(c) c:fill(-7) end, function() return -7 end)
simple("clip", { output = updated }, function(c) c:clip(-5, 50) end, function(c) return max(-5, min(c, 50)) end)
simple("create", { types = support.types, inputs = alike(1, ANY) }, nerv.Matrix.create, function() return 0 end)
simple("clone", { types = support.types, inputs = alike(1, ANY) }, nerv.Matrix.clone, function(a) return a end)
simple("a - b", { ulps = 1, inputs = alike(2, ANY) }, nerv.Matrix.__sub__, function(a, b) return a - b end)
-- stylua: ignore end

-- ---- Reductions and softmax ----

-- Neumaier's sum of term(k) over [0, count), and the sum of their magnitudes.
local function sum(count, term)
    local total, lost, magnitude = 0, 0, 0
    for k = 0, count - 1 do
        local x = term(k)
        local next = total + x
        lost = lost + (abs(total) >= abs(x) and total - next + x or x - next + total)
        total, magnitude = next, magnitude + abs(x)
    end
    return total + lost, magnitude
end

-- Remembers the values of compute(i) for the latest row.
local function by_row(compute)
    local row, first, second
    return function(i)
        if i ~= row then
            row, first, second = i, compute(i)
        end
        return first, second
    end
end

local function argmax(a, m, i)
    local best = m > 0 and 0 or -1
    for j = 1, m - 1 do
        best = a(i, j) > a(i, best) and j or best
    end
    return best
end

local function argmax_column(n, m, a)
    local function at(i)
        return argmax(a, m, i)
    end
    return { n, 1, at, type = "real", exact = true }
end

local function max_column(n, m, a)
    local function at(i)
        return m > 0 and a(i, argmax(a, m, i)) or -math.huge
    end
    return { n, 1, at, type = "real" }
end

local function method(name)
    return function(self, ...)
        return self[name](self, ...)
    end
end

local function reduction(name, values, ulps, expect)
    cases[name] =
        { inputs = alike(name == "colsame" and 2 or 1, values), run = method(name), ulps = ulps, expect = expect }
end

local function column_sums(n, m, term)
    local function at(_, j)
        return sum(n, function(i)
            return term(i, j)
        end)
    end
    return { 1, m, at, type = "real" }
end

local function total(n, m, term)
    return sum(n * m, function(k)
        return term(floor(k / m), k % m)
    end)
end

local function scalar(value, magnitude)
    local function at()
        return value, magnitude
    end
    return { 1, 1, at, type = "number" }
end

-- Terms of mostly one sign, whose rounding errors would pile up in a naive sum.
local SUMMED, SUM_ULPS = between(-1, 9), 16

reduction("rowsum", SUMMED, SUM_ULPS, function(n, m, a)
    local function at(i)
        return sum(m, function(j)
            return a(i, j)
        end)
    end
    return { n, 1, at, type = "real" }
end)
reduction("colsum", SUMMED, SUM_ULPS, column_sums)
reduction("colsame", coarse(0, 2), 0, function(n, m, a, b)
    return column_sums(n, m, function(i, j)
        return a(i, j) == b(i, j) and 1 or 0
    end)
end)
reduction("sum", SUMMED, SUM_ULPS, function(n, m, a)
    return scalar(total(n, m, a))
end)
reduction("mean", SUMMED, SUM_ULPS, function(n, m, a)
    local value, magnitude = total(n, m, a)
    return scalar(value / (n * m), magnitude / (n * m))
end)
reduction("norm", SUMMED, SUM_ULPS, function(n, m, a)
    return scalar(math.sqrt((total(n, m, function(i, j)
        return a(i, j) ^ 2
    end))))
end)
reduction("rowmax", between(-100, -1), 0, max_column)
reduction("rowmax_idx", coarse(-200, -1), 0, function(n, m, a)
    return max_column(n, m, a), argmax_column(n, m, a)
end)
cases.colsame.types = support.types

-- Rows far above and far below zero, where exp alone would overflow or vanish.
local function logit(random, i)
    return random(-4, 4) + (i % 3 - 1) * 1000 * (i % 2)
end

-- finish(x, s) makes an element of x, its distance from the row's maximum, and s, the row's sum of exp(x).
local function softmax(name, finish)
    local function expect(n, m, _, a)
        local statistics = by_row(function(i)
            local top = a(i, argmax(a, m, i))
            return top, sum(m, function(j)
                return exp(a(i, j) - top)
            end)
        end)
        local function at(i, j)
            local top, exp_sum = statistics(i)
            return finish(a(i, j) - top, exp_sum)
        end
        return { n, m, at }, name == "softmax" and argmax_column(n, m, a) or nil
    end
    cases[name] = {
        inputs = alike(1, logit),
        output = overwritten,
        in_place = true,
        run = method(name),
        ulps = 2 * SUM_ULPS,
        expect = expect,
    }
end

softmax("softmax", function(x, exp_sum)
    return exp(x) / exp_sum
end)
softmax("log_softmax", function(x, exp_sum)
    return x - log(exp_sum), 1
end)

cases.softmax_grad = {
    inputs = alike(2, between(0, 1)),
    output = overwritten,
    in_place = true,
    run = method("softmax_grad"),
    ulps = SUM_ULPS,
    expect = function(n, m, _, dy, y)
        local dot = by_row(function(i)
            return sum(m, function(j)
                return dy(i, j) * y(i, j)
            end)
        end)
        local function at(i, j)
            return y(i, j) * (dy(i, j) - dot(i)), y(i, j) * (dy(i, j) + dot(i))
        end
        return { n, m, at }
    end,
}

-- ---- Products ----

-- `sides` turns the trial's shape into the rows, inner length and columns of the product.
local function product(name, ta, tb, beta, sides)
    local function oriented(transpose, nrow, ncol)
        return { transpose == "T" and ncol or nrow, transpose == "T" and nrow or ncol, value = between(-1, 1) }
    end
    cases[name] = {
        ulps = SUM_ULPS,
        inputs = function(n, m)
            local rows, inner, columns = sides(n, m)
            return { oriented(ta, rows, inner), oriented(tb, inner, columns) }
        end,
        output = function(n, m)
            local rows, _, columns = sides(n, m)
            return (beta == 0 and overwritten or updated)(rows, columns)
        end,
        run = function(c, a, b)
            c:mul(a, b, -1.5, beta, ta, tb)
        end,
        expect = function(n, m, c, a, b)
            local rows, inner, columns = sides(n, m)
            local function at(i, j)
                local dot, magnitude = sum(inner, function(k)
                    return (ta == "T" and a(k, i) or a(i, k)) * (tb == "T" and b(j, k) or b(k, j))
                end)
                local kept = beta == 0 and 0 or beta * c(i, j)
                return kept - 1.5 * dot, abs(kept) + 1.5 * magnitude
            end
            return { rows, columns, at }
        end,
    }
end

local function short_side(n, m)
    return n * m > 20000 and 2 or 19
end

-- stylua: ignore start
product("mul NN", "N", "N", 0, function(n, m) return n, m, short_side(n, m) end)
product("mul NT", "N", "T", 0.5, function(n, m) return n, short_side(n, m), m end)
product("mul TN", "T", "N", 1, function(n, m) return m, n, short_side(n, m) end)
product("mul TT", "T", "T", 0, function(n, m) return short_side(n, m), n, m end)
-- stylua: ignore end

-- ---- Moving elements ----

-- shape(n, m) gives the result's shape, and source(n, m, i, j, ...) its element from the operands.
local function move(name, case)
    case.types, case.inputs = support.types, case.inputs or alike(1, ANY)
    local shape = case.shape or function(n, m)
        return n, m
    end
    if case.values then
        function case.output(n, m)
            local nrow, ncol = shape(n, m)
            return { nrow, ncol, value = case.values }
        end
    end
    function case.expect(n, m, first, second, third)
        local nrow, ncol = shape(n, m)
        local function at(i, j)
            return case.source(n, m, i, j, first, second, third)
        end
        return { nrow, ncol, at, type = case.result_type }
    end
    case.run = case.run or method(name)
    cases[name] = case
end

local function step_for(m)
    return m % 3 == 0 and 3 or m % 2 == 0 and 2 or 1
end

-- Scatters row i to row floor(i / 2) * 2 counted from the end: half of the rows are hit twice and half never.
local function scatter_target(n, i)
    return n - 1 - floor(i / 2) * 2
end

-- stylua: ignore start
for _, type in ipairs(support.types) do
    move("to " .. type, {
        result_type = type,
        run = function(a) return a:to(nil, type) end,
        source = function(_, _, i, j, a) return round(type == "bf16" and round(a(i, j), "float") or a(i, j), type) end,
    })
end
move("trans", {
    shape = function(n, m) return m, n end,
    source = function(_, _, i, j, a) return a(j, i) end,
})
move("copy_from", {
    values = ANY,
    shape = function(n, m) return n + 2, m end,
    run = function(c, a) c:copy_from(a, min(1, a:nrow()), a:nrow(), 2) end,
    source = function(n, _, i, j, c, a) return i >= 2 and i <= n and a(i - 1, j) or c(i, j) end,
})
move("copy_fromh", {
    values = ANY,
    inputs = function(n, m) return { { n, m, value = ANY, device = "cpu" } } end,
    source = function(_, _, i, j, _, a) return a(i, j) end,
})
move("copy_toh", {
    output = function(n, m) return { n, m, value = ANY, device = "cpu" } end,
    run = function(c, a) a:copy_toh(c) end,
    source = function(_, _, i, j, _, a) return a(i, j) end,
})
move("expand_frm", {
    values = ANY,
    shape = function(n, m) return n, 3 * m end,
    run = function(c, a) c:expand_frm(a, 1) end,
    source = function(n, m, i, j, _, a) return a(max(0, min(n - 1, i - 1 + floor(j / m))), j % m) end,
})
move("rearrange_frm", {
    values = ANY,
    run = function(c, a) c:rearrange_frm(a, step_for(a:ncol())) end,
    source = function(_, m, i, j, _, a) return a(i, floor(j / step_for(m)) + j % step_for(m) * m / step_for(m)) end,
})
move("gather_rows", {
    values = ANY,
    inputs = function(n, m) return { { 5, m, value = ANY }, { n, 1, value = coarse(0, 4) } } end,
    source = function(_, _, i, j, _, a, index) return a(index(i, 0), j) end,
})
move("gather_rows with context", {
    values = ANY,
    shape = function(n, m) return n, 3 * m end,
    inputs = function(n, m)
        local bounds = { 6, 2, type = "int", value = function(_, i, j) return (floor(i / 3) + j) * 3 end }
        return { { 6, m, value = ANY }, { 1, n, value = coarse(0, 5), type = "int" }, bounds }
    end,
    run = function(c, a, index, bounds) c:gather_rows(a, index, 1, bounds) end,
    source = function(_, m, i, j, _, a, index)
        local first = index(0, i) < 3 and 0 or 3
        return a(max(first, min(first + 2, index(0, i) - 1 + floor(j / m))), j % m)
    end,
})
move("scatter_rows", {
    values = ANY,
    inputs = function(n, m)
        local index = { 1, n, type = "int", value = function(_, _, i) return scatter_target(n, i) end }
        return { { n, m, value = ANY }, index }
    end,
    source = function(n, _, i, j, c, a) return (n - 1 - i) % 2 == 0 and a(min(n - 1, n - i), j) or c(i, j) end,
})
move("copy_rows_fromh_by_idx", {
    values = ANY,
    inputs = function(n, m)
        local index = { 1, n + 3, value = coarse(0, 4), type = "int", device = "cpu" }
        return { { 5, m, value = ANY, device = "cpu" }, index }
    end,
    run = function(c, a, index) c:copy_rows_fromh_by_idx(a, index, 2) end,
    source = function(_, _, i, j, _, a, index) return a(index(0, i + 2), j) end,
})
move("decompress", {
    shape = function(n, m) return n, m + 1 end,
    inputs = function(n, m) return { { n, 1, value = coarse(0, min(m, 255)) }, { 0, m + 1 } } end,
    run = function(labels, width) return labels:decompress(width:ncol()) end,
    source = function(_, _, i, j, labels) return labels(i, 0) == j and 1 or 0 end,
})
move("concat rows", {
    inputs = alike(2, ANY),
    shape = function(n, m) return 2 * n, m end,
    run = function(a, b) return nerv.concat({ a, b }, "rows") end,
    source = function(n, _, i, j, a, b) return i < n and a(i, j) or b(i - n, j) end,
})
move("concat cols", {
    inputs = alike(2, ANY),
    shape = function(n, m) return n, 2 * m end,
    run = function(a, b) return nerv.concat({ a, b }, "cols") end,
    source = function(_, m, i, j, a, b) return j < m and a(i, j) or b(i, j - m) end,
})
-- stylua: ignore end

return cases
