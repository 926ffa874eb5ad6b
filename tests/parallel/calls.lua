-- Run under mpirun on three ranks: asserts what each of nerv.parallel's calls gives, and BMUF's arithmetic.
local assert = require("luassert")
local nn, parallel = nerv.nn, nerv.parallel

parallel.start()
local rank = parallel.rank
assert.equal(3, parallel.size)

assert.same({ { 0, 0.1 }, { 1, 0.1 }, { 2, 0.1 } }, parallel.gather({ rank, 0.1 }))
assert.same({ "", "a\0", "a\0a\0" }, parallel.gather(("a\0"):rep(rank)))
assert.same({ 3, 3 }, parallel.sum({ rank, 1 }))
assert.same({ 2, 0 }, parallel.max({ rank, -rank }))
assert.equal("first", parallel.broadcast(rank == 0 and "first" or nil))
assert.same({ true, false }, { parallel.agree("x"), parallel.agree(rank == 2 and "y" or "x") })
assert.same(({ { 0, 3 }, { 3, 5 }, { 5, 7 } })[rank + 1], { parallel.share(7) })
assert.same(({ { 0, 1 }, { 1, 1 }, { 1, 1 } })[rank + 1], { parallel.share(1) })

for _, Matrix in ipairs({ nerv.MMatrixFloat, nerv.CuMatrixFloat, nerv.CuMatrixDouble }) do
    local m = Matrix.from_table({ { rank, 1, 2 }, { rank, 3, 4 } })
    parallel.sum(m:cols(0, 2))
    assert.same({ { 3, 3, 2 }, { 3, 9, 4 } }, m:to_table())
    m:scale(m, rank + 1)
    parallel.broadcast(m:cols(1, 3))
    assert.same({ { 3 * rank + 3, 3, 2 }, { 3 * rank + 3, 9, 4 } }, m:to_table())
end
assert.error_matches(function()
    parallel.sum(nerv.MMatrixInt(1, 1))
end, "int")

-- Dropout drops other elements on each rank.
local dropout = nerv.DropoutLayer("dropout", {}, { dim_in = { 64 }, dim_out = { 64 }, rate = 0.5, seed = 1 })
local x = nerv.CuMatrixFloat(1, 64)
x:fill(1)
dropout:propagate({ x }, { x })
local masks = parallel.gather(table.concat(x:to_table()[1]))
assert.is_true(masks[1] ~= masks[2] and masks[2] ~= masks[3] and masks[1] ~= masks[3])

-- BMUF. Training minimises the output, w x + b, so the gradient of w is the mean of x: rank + 1. Rank 2 has no rows.
for _, accumulate in ipairs({ 1, 2 }) do
    local gconf = { lrate = 0.125, bmuf = 2, bmuf_momentum = 0.5, accumulate = accumulate }
    local network = nerv.network(gconf, 1, { nn.affine(1) })
    local step, weight = nerv.Step(network, "train", 3), network:get_layer("affine1").ltp.trans
    local rows = ({ 3, 1, 0 })[rank + 1]
    local expected, change = weight:get_elem(0), 0
    for _, updates in ipairs({ 2, 2, 1, 2 }) do
        for batch = 1, updates * accumulate do
            assert.equal(batch == 1, step:is_flushed())
            step:inputs(3)[1]:fill(rank + 1)
            step:run(rows)
        end
        assert.equal(updates == 2, step:is_flushed())
        step:flush()
        change = 0.5 * change - updates * 0.125 * (3 * 1 + 1 * 2) / 4
        expected = expected + change
        assert.near(expected, weight:get_elem(0), 1e-6)
    end
    assert.same({ 0, 0 }, { step:skipped() })
    assert.equal(7, step.guard:get_elem(1))
end

assert.error_matches(function()
    nerv.Step(nerv.network({ lrate = 1 }, 1, { nn.affine(1 + rank) }), "train", 1)
end, "the ranks' parameters, accumulate or bmuf differ")

print(nerv.device_info("host").threads)
