-- The ops that ops.lua times, and their operands. torch_ops.py has the same names.
local check = require("nerv.check")
local core = require("nerv.core")

local CONTEXT = 2

local ops = { dense = {}, sparse = {}, by_name = {} }

-- The matrices for one type and shape, each made when first used.
function ops.operands(class, case)
    local nrow, ncol = case.nrow, case.ncol
    local function random(rows, columns)
        local m = class(rows or nrow, columns or ncol)
        m:fill_uniform(0.1, 0.9)
        return m
    end
    -- stylua: ignore
    local makers = {
        a = function() return random() end,
        b = function() return random() end,
        c = function() return random() end,
        square = function() return random(ncol, ncol) end,
        square_out = function() return random(ncol, ncol) end,
        row = function() return class(1, ncol) + 1 end,
        column = function() return class(nrow, 1) + 1 end,
        wide = function() return class(nrow, (2 * CONTEXT + 1) * ncol) end,
        order = function() return nerv.MMatrixInt.perm_gen(nrow):to("cuda") end,
        host = function(x) return x.a:new_to_host() end,
        sparse = function(x) return x.thin:to_sparse() end,
        labels = function()
            local labels = class(nrow, 1)
            labels:generate(function(i) return i % math.min(ncol, 256) end)
            return labels
        end,
        thin = function(x)
            local m = class(nrow, ncol)
            m:dropout(x.b, 1 - case.density)
            return m
        end,
    }
    return setmetatable({ ncol = ncol }, {
        __index = function(x, name)
            x[name] = makers[name](x)
            return x[name]
        end,
    })
end

-- `passes` counts the matrices of the case's shape that the op must read or write, if it is bound by memory.
-- `source` is the call, in terms of the operands.
local function define(list, name, passes, source)
    local op = { name = name, passes = passes }
    function op.prepare(operands)
        local names, values = {}, {}
        for operand in source:gmatch("%$([%a_]+)") do
            names[#names + 1], values[#values + 1] = operand, operands[operand]
        end
        local chunk = ("local %s = ... return function() %s end"):format(
            table.concat(names, ","),
            source:gsub("%$", "")
        )
        return assert(loadstring(chunk, name))(unpack(values))
    end
    list[#list + 1], ops.by_name[name] = op, op
end

-- The first sets the bandwidth that the others are measured against.
for _, op in ipairs({
    { "copy_from", 2, "$c:copy_from($a)" },
    { "copy_fromh", nil, "$c:copy_fromh($host)" },
    { "copy_toh", nil, "$a:copy_toh($host)" },
    { "to", nil, '$a:to(nil, $a.element_type == "bf16" and "float" or "bf16")' },
    { "create", 1, "$a:create()" },
    { "fill", 1, "$c:fill(0.5)" },
    { "trans", 2, "$a:trans()" },
    { "gather_rows", 2, "$c:gather_rows($a, $order)" },
    { "scatter_rows", 2, "$c:scatter_rows($a, $order)" },
    { "expand_frm", 2 * CONTEXT + 2, "$wide:expand_frm($a, " .. CONTEXT .. ")" },
    { "rearrange_frm", 2, "$c:rearrange_frm($a, $ncol % 4 == 0 and 4 or $ncol % 3 == 0 and 3 or 1)" },
    { "decompress", 1, "$labels:decompress($ncol)" },
    { "concat rows", 4, 'nerv.concat({ $a, $b }, "rows")' },
    { "concat cols", 4, 'nerv.concat({ $a, $b }, "cols")' },
    { "clip", 2, "$c:clip(0.2, 0.8)" },
    { "add_row", 2, "$c:add_row($row, 0.5)" },
    { "add_col", 2, "$c:add_col($column, 0.5)" },
    { "scale_rows_by_row", 2, "$c:scale_rows_by_row($row)" },
    { "scale_rows_by_col", 2, "$c:scale_rows_by_col($column)" },
    { "a + b", 3, "local _ = $a + $b" },
    { "fill_uniform", 1, "$c:fill_uniform()" },
    { "fill_normal", 1, "$c:fill_normal()" },
    { "dropout", 2, "$c:dropout($a, 0.2)" },
    { "rowsum", 1, "$a:rowsum()" },
    { "colsum", 1, "$a:colsum()" },
    { "rowmax", 1, "$a:rowmax()" },
    { "rowmax_idx", 1, "$a:rowmax_idx()" },
    { "colsame", 2, "$a:colsame($b)" },
    { "sum", 1, "$a:sum()" },
    { "mean", 1, "$a:mean()" },
    { "norm", 1, "$a:norm()" },
    { "softmax", 2, "$c:softmax($a)" },
    { "log_softmax", 2, "$c:log_softmax($a)" },
    { "softmax_grad", 3, "$c:softmax_grad($a, $b)" },
    { "mul", nil, "$c:mul($a, $square, 1, 0)" },
    { "mul NT", nil, '$c:mul($a, $square, 1, 0, "N", "T")' },
    { "mul TN", nil, '$square_out:mul($a, $b, 1, 0, "T", "N")' },
}) do
    define(ops.dense, op[1], op[2], op[3])
end

for _, name in ipairs(check.sorted_keys(core.map_ops)) do
    local inputs = core.map_ops[name].inputs
    define(ops.dense, name, 1 + inputs, ("$c:%s($a, %s0.5, 1)"):format(name, inputs == 2 and "$b, " or ""))
end

for _, op in ipairs({
    { "to_sparse", "$thin:to_sparse()" },
    { "to_dense", "$sparse:to_dense()" },
    { "sparse trans", "$sparse:trans()" },
    { "mul_sparse", "$c:mul_sparse($sparse, $a)" },
    { "mul_sparse TN", '$c:mul_sparse($sparse, $a, 1, 0, "T", "N")' },
    { "sparse * sparse", "local _ = $sparse * $sparse" },
}) do
    define(ops.sparse, op[1], nil, op[2])
end

return ops
