local fs = require("nerv.fs")
local support = require("tests.support")

-- Each call, with the words that its message needs. F, D and I are the float, double and integer classes, and m is
-- a 4 x 6 float matrix of ones, which a refused call must leave as it was.
local MISTAKES = {
    { "F(-1, 2)", "the shape is -1x2" },
    { "F(2.5, 2)", "the number of rows is 2.5; it needs to be a whole number" },
    { "F(2)", "the number of columns is missing" },
    { "F(2 ^ 40, 2 ^ 40)", "at most 2^48 elements" },
    { "F(2 ^ 22, 2 ^ 22)", "out of memory on" },
    { "nerv.CuMatrix(1, 1)", "abstract" },
    { "F.from_table({ { 1, 2 }, { 3 } })", "entry [2] has 1 numbers; it needs 2" },
    { "F.from_table({ { 1, 'x' } })", 'entry [1][2] is "x"; it needs to be a number' },
    { "m.nrow()", "call methods with a colon" },
    { "local _ = m[4]", "the row is 4 in a 4x6 matrix; it needs to be from 0 to 3" },
    { "local _ = m[-1]", "the row is -1" },
    { "m[0][6] = 0", "the column is 6" },
    { "m[0] = 0", "a whole row is assigned to" },
    { "m:set_elem(24, 0)", "set_elem: the position is 24" },
    { "m:rows(3, 5)", "the range is [3, 5); it needs to lie within the 4 rows" },
    { "m:cols(2, 1)", "the range is [2, 1)" },
    { "m:fill()", "fill: the value is missing" },
    { "m:generate(function() end)", "the value for [0][0] is missing" },
    { "m:to('tpu')", 'the device is "tpu"' },
    { "m:to(nil, 'half')", 'the type is "half"' },
    { "m:add(m, F(4, 5), 1, 1)", "add: b is 4x5; it needs to be 4x6" },
    { "m:add(m, D(4, 6), 1, 1)", "b holds double; it needs to hold float" },
    { "m:add(m, elsewhere(4, 6), 1, 1)", "they need to be on one device" },
    { "m:sigmoid(3)", "sigmoid: a is 3; it needs to be a matrix" },
    { "I(1, 1):exp(I(1, 1))", "holds int; it needs to hold float or double or bf16" },
    { "m:rows(0, 3):exp(m:rows(1, 4))", "a overlaps the output" },
    { "m:add_row(m[0], 1)", "the vector overlaps the output" },
    { "m:add_row(F(1, 5), 1)", "the vector is 1x5; it needs to be 1x6" },
    { "m:scale_rows_by_col(F(1, 4))", "it needs to be 4x1" },
    { "m:clip(1, 0)", "the range is [1, 0]" },
    { "m:dropout(m, 1)", "the rate is 1" },
    { "m:mul(F(4, 3), F(2, 6), 1, 0)", "mul: a is 4x3 and b is 2x6; b needs 3 rows" },
    { "m:mul(F(4, 3), F(3, 7), 1, 0)", "the output is 4x6; it needs to be 4x7" },
    { "m:mul(m, F(6, 6), 1, 0)", "a overlaps the output" },
    { "m:mul(F(4, 3), F(3, 6), 1, 0, 'C')", 'ta is "C"; it needs to be "N" or "T"' },
    { "local _ = m + F(6, 4)", "6x4; it needs to be 4x6" },
    { "m:softmax(F(4, 7))", "a is 4x7" },
    { "m:copy_from(F(2, 6), 0, 2, -1)", "2 rows go to row -1" },
    { "m:copy_from(F(2, 6), 0, 2, 3)", "the destination's 4 rows" },
    { "m:copy_from(F(2, 6), 0, 3)", "within the 2 rows of the source" },
    { "m:copy_from(D(4, 6))", "the source holds double" },
    { "F(4, 5):copy_tod(m)", "it needs to be 4x5" },
    { "m:rearrange_frm(F(4, 6), 0)", "the step is 0" },
    { "m:rearrange_frm(F(4, 6), 4)", "divisor of the 6 columns" },
    { "m:rearrange_frm(m, 2)", "overlaps" },
    { "m:expand_frm(F(4, 2), -1)", "the context is -1" },
    { "m:expand_frm(F(4, 2), 2)", "it needs to be 4x10" },
    { "m:gather_rows(F(2, 6), nerv.MMatrixInt.from_table({ 0, 1, 2, 0 }))", "index 2 is 2; it needs to be a whole" },
    { "m:scatter_rows(F(1, 6), nerv.MMatrixInt.from_table({ -1 }))", "index 0 is -1" },
    { "m:copy_rows_fromh_by_idx(nerv.MMatrixFloat(2, 6), nerv.MMatrixInt(1, 4), 1)", "one row of at least 5" },
    { "nerv.concat({ m, F(1, 5) })", "part 2 has 5 columns; it needs 6" },
}

describe("a mistaken call", function()
    support.each_device(function(device)
        local names = {
            nerv = nerv,
            F = support.class(device, "float"),
            D = support.class(device, "double"),
            I = support.class(device, "int"),
            elsewhere = support.class(device == "cpu" and "cuda" or "cpu", "float"),
        }

        for _, mistake in ipairs(MISTAKES) do
            it("is explained, at the caller's line: " .. mistake[1], function()
                names.m = names.F(4, 6)
                names.m:fill(1)
                local call = setfenv(assert(loadstring(mistake[1], "=script")), names)
                support.assert_error(call, "script:1: ", mistake[2])
                assert.equal(24, names.m:sum())
            end)
        end

        -- A GPU meets these in a kernel, and reports them by the next wait.
        for _, label in ipairs({ 3, -1, 0.5, 2 ^ 40 }) do
            it("is explained for the label or index " .. label, function()
                local bad, m = names.F.from_table({ { 0 }, { label } }), names.F(3, 2)
                -- stylua: ignore
                for _, call in ipairs({
                    function() bad:decompress(3) end,
                    function() names.F(2, 2):gather_rows(m, bad) end,
                    function() m:scatter_rows(names.F(2, 2), bad) end,
                }) do
                    support.assert_error(function()
                        call()
                        nerv.synchronize()
                    end, (" 1 is %.15g; it needs to be a whole number from 0 to 2"):format(label))
                    assert.equal(0, m:sum())
                end
            end)
        end
    end)

    it("ends a script with one line and a failing status", function()
        local result = support.script("local m = nerv.MMatrixFloat(2, 2)\nm:sigmoid(m[0])")
        assert.equal(1, result.status)
        assert.matches("^[^\n]*script.lua:2: sigmoid: a is 1x2; it needs to be 2x2[^\n]*\n$", result.stderr)
    end)

    for seed = 1, 2 do
        it("never crashes the process, with seed " .. seed, function()
            local script = support.temp_file("calls.lua", fs.read("tests/matrix/arbitrary_calls.lua"))
            local device = support.has_gpu and seed == 1 and "cuda" or "cpu"
            local command = "cd %s && timeout 300 %s --device %s %s %d"
            local result = support.shell(command:format(support.temp_dir(), support.executable, device, script, seed))
            assert.equal(0, result.status, result.stderr:sub(-3000))
            local accepted, refused = result.stdout:match("(%d+) accepted, (%d+) refused\n$")
            assert.is_true(tonumber(accepted) > 1000 and tonumber(refused) > 1000)
        end)
    end
end)
