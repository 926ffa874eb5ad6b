-- Holds every op of op_cases.lua against its oracle, on each device and type.
local cases = require("tests.matrix.op_cases")
local check = require("nerv.check")
local core = require("nerv.core")
local operands = require("tests.matrix.operands")
local support = require("tests.support")

-- Globals are slow to read inside busted.
local abs, floor, huge, max = math.abs, math.floor, math.huge, math.max

-- Around the widths at which vector loops, warps, blocks and threads take over, and beyond a grid's 65,535 rows.
local TRIALS = {
    { 0, 0, "dense" },
    { 0, 5, "unaligned" },
    { 5, 0, "unaligned" },
    { 1, 1, "dense" },
    { 1, 33, "unaligned" },
    { 37, 1, "unaligned" },
    { 7, 5, "dense" },
    { 7, 5, "unaligned", in_place = true },
    { 16, 64, "dense", in_place = true },
    { 16, 64, "aligned" },
    { 16, 64, "unaligned" },
    { 33, 129, "aligned" },
    { 5, 1027, "dense" },
    { 3, 3001, "aligned", in_place = true },
    { 2, 9000, "unaligned" },
    { 70000, 2, "dense" },
    { 1, 70000, "unaligned" },
}

local SPECIAL = { 0, -1 / huge, 1, -1, 1024, -1024, huge, -huge, 0 / 0 }

local function real_type(type)
    return type == "bf16" and "float" or type
end

-- `ulps` applies to the arithmetic; a bf16 result is then rounded once more.
local function compare(expected, actual, type, ulps)
    local nrow, ncol, at = unpack(expected)
    local result_type = expected.type == "real" and real_type(type) or expected.type or type
    if result_type == "number" then
        actual = nerv.MMatrixDouble.from_table({ actual })
    else
        assert.equal(result_type, actual.element_type)
    end
    assert.same({ nrow, ncol }, { actual:nrow(), actual:ncol() })

    local found = operands.snapshot(actual)
    local tolerance = expected.exact and 0 or ulps * support.epsilon[real_type(type)]
    local rounding = result_type == "bf16" and ulps > 0 and support.epsilon.bf16 / 2 or 0
    for k = 0, nrow * ncol - 1 do
        local i = floor(k / ncol)
        local j = k - i * ncol
        local got, want, magnitude = found(i, j), at(i, j)
        local allowed = tolerance * max(abs(want), magnitude or 0) + rounding * abs(want)
        local close = abs(got - want) <= allowed and allowed < huge
        if not (close or got == want or (got ~= got and want ~= want)) then
            error(("element [%d][%d] is %.17g; it needs to be %.17g, within %g"):format(i, j, got, want, allowed), 0)
        end
    end
end

local function try(case, device, type, trial)
    local n, m, layout = unpack(trial)
    local random = support.random(n + m)
    local specs = case.inputs and case.inputs(n, m) or {}
    local in_place = trial.in_place and case.in_place
    if case.output and not in_place then
        table.insert(specs, 1, case.output(n, m))
    end

    local made, matrices, values = {}, {}, {}
    for number, spec in ipairs(specs) do
        local value = spec.value
        made[number] = operands.new({
            device = spec.device or device,
            type = spec.type or type,
            nrow = spec[1],
            ncol = spec[2],
            layout = layout,
            number = number,
            value = function(i, j)
                return value(random, i, j)
            end,
        })
        matrices[number], values[number] = made[number].matrix, made[number].at
    end
    if in_place then
        table.insert(matrices, 1, matrices[1])
        table.insert(values, 1, values[1])
    end

    local results = { case.run(unpack(matrices)) }
    if case.output then
        table.insert(results, 1, matrices[1])
    end
    local expected = { case.expect(n, m, unpack(values)) }
    assert.is_true(#expected > 0 and #expected == #results)
    for k, result in ipairs(results) do
        compare(expected[k], result, type, case.ulps or 0)
    end
    for number, operand in ipairs(made) do
        operand:assert_intact(case.output and number == 1)
    end
end

-- Every pair of zeros, infinities, NaN and numbers beyond the range of exp.
local function try_special_values(case, device, type)
    local count = #SPECIAL
    local a = support.matrix(device, type, count, count, function(i)
        return SPECIAL[i + 1]
    end)
    local b = case.inputs(1, 1)[2] and a:trans()
    local c = a:create()
    case.run(c, a, b)
    compare(case.expect(count, count, nil, operands.snapshot(a), b and operands.snapshot(b)), c, type, case.ulps or 0)
end

describe("ops", function()
    it("each have a case, if map_ops.def lists them", function()
        for name in pairs(core.map_ops) do
            assert(cases[name], name .. " needs a case in op_cases.lua")
        end
    end)

    support.each_device(function(device)
        for _, name in ipairs(check.sorted_keys(cases)) do
            local case = cases[name]
            for _, type in ipairs(case.types or support.real_types) do
                it(("%s in %s"):format(name, type), function()
                    jit.flush() -- traces made for other cases' closures would only get in the way
                    for _, trial in ipairs(TRIALS) do
                        local ok, message = pcall(try, case, device, type, trial)
                        assert(ok, ("%dx%d, %s: %s"):format(trial[1], trial[2], trial[3], tostring(message)))
                    end
                    if case.formula then
                        try_special_values(case, device, type)
                    end
                end)
            end
        end
    end)
end)
