local support = require("tests.support")

local NROW, NCOL = 200, 301

-- The share of elements for which test(x) holds.
local function share(m, test)
    local count = 0
    for _, row in ipairs(m:to_table()) do
        for _, x in ipairs(row) do
            count = count + (test(x) and 1 or 0)
        end
    end
    return count / (m:nrow() * m:ncol())
end

-- Five standard errors of a share, plus what rounding moves across a threshold.
local function slack(type)
    return 2.5 / math.sqrt(NROW * NCOL) + support.epsilon[type]
end

describe("random numbers", function()
    support.each_device_and_type(support.real_types, function(device, type)
        local class = support.class(device, type)

        -- `cdf` maps x to the share of draws that should lie below it.
        local function assert_distribution(m, cdf)
            for x, expected in pairs(cdf) do
                local below = share(m, function(value)
                    return value < x
                end)
                assert.near(expected, below, expected % 1 == 0 and 0 or slack(type))
            end
        end

        it("are uniform within their range", function()
            local m = class(NROW, NCOL)
            m:fill_uniform(-1, 3, 1)
            assert_distribution(m, { [-1] = 0, [-0.5] = 0.125, [0] = 0.25, [1] = 0.5, [2] = 0.75, [3.001] = 1 })
        end)

        it("are normal, with neighbours uncorrelated", function()
            local m, products = class(NROW, NCOL), class(NROW, NCOL - 1)
            m:fill_normal(1, 2, 1)
            assert_distribution(m, { [-20] = 0, [-3] = 0.02275, [-1] = 0.15866, [1] = 0.5, [3] = 0.84134, [20] = 1 })
            products:mul_elem(m:cols(1, NCOL) - 1, m:cols(0, NCOL - 1) - 1)
            assert.near(0, products:mean() / 4, 2 * slack(type))
        end)

        it("depend on the seed and position alone, not on the device or stride", function()
            for _, fill in ipairs({ "fill_uniform", "fill_normal" }) do
                local host, whole, other = support.class("cpu", type)(37, 29), class(37, 32), class(37, 29)
                host[fill](host, 0, 1, 7)
                whole[fill](whole:cols(1, 30), 0, 1, 7)
                other[fill](other, 0, 1, 8)
                support.assert_close(host, whole:cols(1, 30), type == "bf16" and 2 ^ -7 or 64 * support.epsilon[type])
                assert.equal(0, whole:cols(0, 1):norm() + whole:cols(30, 32):norm())
                assert.is_true(other:colsame(whole:cols(1, 30)):sum() < 30)
            end
        end)

        it("drop their share of elements, scale the rest, and drop the same gradients", function()
            local x, y, dx = class(NROW, NCOL), class(NROW, NCOL), class(NROW, NCOL)
            x:fill(3)
            y:dropout(x, 0.25, 1)
            local kept = share(y, function(value)
                assert(value == 0 or value == 4)
                return value == 4
            end)
            assert.near(0.75, kept, slack("double"))

            local zeros = x:create() -- a kept zero still passes its gradient
            zeros:dropout(zeros, 0.25, 1)
            dx:dropout_grad(x, zeros, 4 / 3)
            support.assert_close(y, dx)
        end)
    end)

    it("follow nerv.seed, and differ from call to call", function()
        local function draw()
            local m = nerv.MMatrixDouble(1, 4)
            m:fill_uniform()
            return m:to_table()
        end
        nerv.seed(3)
        local first, second = draw(), draw()
        nerv.seed(3)
        assert.same({ first, second }, { draw(), draw() })
        assert.are_not.same(first, second)
    end)

    it("give each permutation equally often", function()
        local counts = {}
        for seed = 1, 6000 do
            local order = table.concat(nerv.MMatrixInt.perm_gen(3, seed):to_table()[1])
            counts[order] = (counts[order] or 0) + 1
        end
        local total = 0
        for _, order in ipairs({ "012", "021", "102", "120", "201", "210" }) do
            assert.near(1000, counts[order], 150)
            total = total + counts[order]
        end
        assert.equal(6000, total)
    end)
end)
