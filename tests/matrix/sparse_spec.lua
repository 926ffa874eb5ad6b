local operands = require("tests.matrix.operands")
local support = require("tests.support")

local floor = math.floor

-- Small whole numbers, so that every product is exact whatever the order of its sums. Every seventh row is empty.
local function operand(device, type, nrow, ncol, density, layout, seed)
    local random = support.random(seed)
    local function value(i)
        return i % 7 ~= 3 and random() < density and floor(random(1, 5)) * (random() < 0.5 and -1 or 1) or 0
    end
    local spec =
        { device = device, type = type, nrow = nrow, ncol = ncol, value = value, layout = layout, number = seed }
    return operands.new(spec)
end

local function transposed(at)
    return function(i, j)
        return at(j, i)
    end
end

-- The rows of alpha a b + beta c.
local function product(nrow, inner, ncol, a, b, alpha, beta, c)
    local rows = support.rows(nrow, ncol, function(i, j)
        return beta and beta * c(i, j) or 0
    end)
    for i = 0, nrow - 1 do
        for k = 0, inner - 1 do
            local factor, row = alpha * a(i, k), rows[i + 1]
            for j = 0, factor ~= 0 and ncol - 1 or -1 do
                row[j + 1] = row[j + 1] + factor * b(k, j)
            end
        end
    end
    return rows
end

-- Rows, inner length, columns and density: empty, a vector, wide panels, and beyond 65,535 each way.
local TRIALS = {
    { 0, 3, 2, 1 },
    { 3, 0, 2, 1 },
    { 3, 2, 0, 1 },
    { 5, 4, 3, 0 },
    { 1, 1, 1, 1 },
    { 37, 129, 1, 0.3 },
    { 67, 45, 150, 0.6 },
    { 150, 300, 131, 0.03 },
    { 40, 90, 5000, 0.02 },
    { 70000, 3, 2, 0.05 },
    { 2, 70000, 3, 0.05 },
    { 2, 3, 70000, 0.2 },
}

describe("a sparse matrix", function()
    support.each_device_and_type({ "float", "double" }, function(device, type)
        local class = support.class(device, type)

        it("keeps exactly the nonzero elements of a view, and transposes", function()
            for _, trial in ipairs(TRIALS) do
                local nrow, ncol, _, density = unpack(trial)
                local dense, count = operand(device, type, nrow, ncol, density, "unaligned", 1), 0
                local rows = support.rows(nrow, ncol, function(i, j)
                    count = count + (dense.at(i, j) ~= 0 and 1 or 0)
                    return dense.at(i, j)
                end)
                local sparse = dense.matrix:to_sparse()
                assert.same({ nrow, ncol, count }, { sparse:nrow(), sparse:ncol(), sparse:nnz() })
                assert.equal(class, getmetatable(sparse:to_dense()))
                support.assert_close(rows, sparse:to_dense())
                support.assert_close(support.rows(ncol, nrow, transposed(dense.at)), sparse:trans():to_dense())
            end
        end)

        for _, flags in ipairs({ "NN", "NT", "TN", "TT" }) do
            it("multiplies a dense view, as " .. flags, function()
                local ta, tb = flags:sub(1, 1), flags:sub(2, 2)
                for number, trial in ipairs(TRIALS) do
                    local n, k, m, density = unpack(trial)
                    local layout = number % 2 == 0 and "dense" or "unaligned"
                    local a = operand(device, type, ta == "T" and k or n, ta == "T" and n or k, density, "dense", 1)
                    local b = operand(device, type, tb == "T" and m or k, tb == "T" and k or m, 1, layout, 2)
                    local c = operand(device, type, n, m, 1, layout, 3)
                    c.matrix:mul_sparse(a.matrix:to_sparse(), b.matrix, 2, -0.5, ta, tb)
                    local left, right = ta == "T" and transposed(a.at) or a.at, tb == "T" and transposed(b.at) or b.at
                    support.assert_close(product(n, k, m, left, right, 2, -0.5, c.at), c.matrix)
                    c:assert_intact(true)
                end
            end)
        end

        it("multiplies a sparse matrix, and the result is fit to be transposed", function()
            for _, trial in ipairs(TRIALS) do
                local n, k, m, density = unpack(trial)
                local a = operand(device, type, n, k, density, "dense", 1)
                local b = operand(device, type, k, m, density, "dense", 2)
                local expected, result = product(n, k, m, a.at, b.at, 1), a.matrix:to_sparse() * b.matrix:to_sparse()
                support.assert_close(expected, result:to_dense())
                support.assert_close(expected, result:trans():to_dense():trans())
            end
        end)

        it("has a product without entries where none meet", function()
            local m = class(30, 30)
            m[0][1] = 1
            local square = m:to_sparse() * m:to_sparse()
            assert.same({ 0, 0 }, { square:nnz(), square:to_dense():norm() })
        end)

        it("never reads an absent entry, nor the output where beta is 0", function()
            local a, c = class.from_table({ { math.huge, 0 }, { 0, 2 } }):to_sparse(), class(2, 1)
            assert.same({ { math.huge, 0 }, { 0, 4 } }, (a * a):to_dense():to_table())
            c:fill(0 / 0)
            c:mul_sparse(a, class.from_table({ { 1 }, { 3 } }))
            assert.same({ { math.huge }, { 6 } }, c:to_table())
            assert.equal(1, class.from_table({ 0 / 0, 0, -1 / math.huge }):to_sparse():nnz())
        end)

        it("gives the same bits each time, close to the dense product", function()
            local a, mask, b = class(300, 2000), operand(device, type, 300, 2000, 0.3, "dense", 1), class(2000, 70)
            a:fill_normal(0, 0.01, 1)
            b:fill_normal(0, 1, 2)
            a:mul_elem(a, mask.matrix)
            local first = a:to_sparse() * b
            support.assert_close(first, a:to_sparse() * b)
            support.assert_close(a * b, first, 100 * support.epsilon[type])
        end)
    end)

    support.each_device(function(device)
        local Float = support.class(device, "float")

        it("describes itself", function()
            local sparse = nerv.SparseMatrix(Float.from_table({ 0, 5, 0 }))
            assert.is_true(nerv.is_type(sparse, "nerv.SparseMatrix"))
            assert.matches("[nerv.SparseMatrix 1 x 3, 1 of float on " .. device, tostring(sparse), 1, true)
        end)

        it("explains mistakes", function()
            local m = Float(2, 3)
            local s, elsewhere = m:to_sparse(), m:to(device == "cpu" and "cuda" or "cpu"):trans()
            -- stylua: ignore
            for needed, call in pairs({
                ["holds bf16; it needs to hold float or double"] = function() m:to(nil, "bf16"):to_sparse() end,
                ["needs sides below 2^31"] = function() Float(0, 2 ^ 31):to_sparse() end,
                ["b has 2 rows; it needs 3"] = function() return s * s end,
                ["b holds double"] = function() return s * m:trans():to(nil, "double") end,
                ["they need to be on one device"] = function() return s * elsewhere:to_sparse() end,
                ["the output is 2x3; it needs to be 2x2"] = function() m:mul_sparse(s, Float(3, 2)) end,
                ["b overlaps the output"] = function() m:mul_sparse(Float(2, 2):to_sparse(), m) end,
                ["a is a 2x3 matrix; it needs to be a sparse matrix"] = function() m:mul_sparse(m, m) end,
                ["the right operand is 2"] = function() return s * 2 end,
            }) do
                support.assert_error(call, needed)
            end
        end)

        it("is collected in time without collectgarbage", function()
            local m = Float(1024, 1024)
            m:fill(1)
            collectgarbage()
            local before = nerv.device_info(m.place).live_bytes
            for _ = 1, 150 do -- 8 MB each
                m:to_sparse()
                assert.is_true(nerv.device_info(m.place).live_bytes - before < 5e8)
            end
        end)
    end)

    it("leaves cuSPARSE unloaded until a product needs it", function()
        support.need_gpu()
        local result = support.script([[
            local function report() print(io.open("/proc/self/maps"):read("*a"):match("libcusparse")) end
            local m = nerv.CuMatrixFloat.from_table({ { 1 } })
            report(m * m)
            report(m:to_sparse() * m)
        ]])
        assert.equal("nil\nlibcusparse\n", result.stdout)
    end)
end)
