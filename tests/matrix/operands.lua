-- Matrices for the op spec, each with a copy of its values that the oracles read. Values cross to and from a device
-- in one transfer, and a view lies in a larger matrix whose other elements must not change.
local support = require("tests.support")

local operands = {}

local BORDER = 24576 -- exact in every type, and far from any result
local SIGNIFICANT_BITS = { float = 24, double = 53, bf16 = 8 }

-- The nearest number that the type holds, ties to even; integers truncate.
function operands.round(x, type)
    if type == "int" then
        return x < 0 and math.ceil(x) or math.floor(x)
    elseif type == "double" or x - x ~= 0 or x == 0 then
        return x
    end
    local split = x * (2 ^ (53 - SIGNIFICANT_BITS[type]) + 1) -- Veltkamp's splitting
    return split - (split - x)
end

-- The margins around operand number n: rows above and below, columns to the left and to the right.
operands.layouts = {
    dense = function()
        return 0, 0, 0
    end,
    -- Rows start on 32-byte boundaries, so vector paths run, but each operand has a stride of its own.
    aligned = function(n, ncol)
        return 1, 16, 16 * n + -ncol % 16
    end,
    unaligned = function(n)
        return 1, 1 + n % 3, n
    end,
}

-- Returns at(i, j), which reads the matrix as it is now.
function operands.snapshot(matrix)
    local host = matrix:to("cpu", "double")
    local values, stride = host:pointer()
    local sum = host:sum()
    return function(i, j) -- LuaJIT takes the payload of a NaN behind a pointer for a type
        return sum ~= sum and host:get_elem(i * host:ncol() + j) or values[i * stride + j]
    end
end

local Operand = {}
Operand.__index = Operand

-- spec: {device, type, nrow, ncol, value = function(i, j), layout, number}.
-- The result has `matrix`, and `at(i, j)` for the values that it started with.
function operands.new(spec)
    local nrow, ncol, type, value, round = spec.nrow, spec.ncol, spec.type, spec.value, operands.round
    local top, left, right = operands.layouts[spec.layout](spec.number, ncol)
    local host = support.class("cpu", "double")(nrow + 2 * top, left + ncol + right)
    host:fill(BORDER)
    local values, stride = host:pointer()
    local origin = top * stride + left
    for k = 0, nrow * ncol - 1 do
        local i = math.floor(k / ncol)
        local j = k - i * ncol
        values[origin + i * stride + j] = round(value(i, j), type)
    end
    local whole = host:to(spec.device, type)
    return setmetatable({
        whole = whole,
        top = top,
        left = left,
        matrix = whole:rows(top, top + nrow):cols(left, left + ncol),
        at = function(i, j)
            return host and values[origin + i * stride + j]
        end,
        initial = host,
    }, Operand)
end

-- Raises if any element has changed, apart from those of the view if it was `written`.
function Operand:assert_intact(written)
    local now = self.whole:to("cpu", "double")
    local found, needed, stride = now:pointer(), self.initial:pointer()
    local bottom, right = self.top + self.matrix:nrow(), self.left + self.matrix:ncol()
    if written then
        self.initial
            :rows(self.top, bottom)
            :cols(self.left, right)
            :copy_from(now:rows(self.top, bottom):cols(self.left, right))
    end
    for k = 0, now:nrow() * stride - 1 do
        if found[k] ~= needed[k] and (found[k] == found[k] or needed[k] == needed[k]) then
            local i, j = math.floor(k / stride) - self.top, k % stride - self.left
            error(
                ("element [%d][%d] of %s was overwritten"):format(i, j, written and "the output's border" or "an input")
            )
        end
    end
    return now -- alive until here
end

return operands
