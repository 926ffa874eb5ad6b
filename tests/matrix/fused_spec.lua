-- The fused ops of training, against the plain ops in double on the host (which ops_spec holds to its oracles)
-- and against the optimizers' formulas written out.
local core = require("nerv.core")
local support = require("tests.support")

local Double = nerv.MMatrixDouble

local KINDS = {
    { name = "double", type = "double", tolerance = 1e-12 },
    { name = "float", type = "float", tolerance = 2e-5 },
    { name = "tf32", type = "float", tf32 = true, tolerance = 3e-3 },
    { name = "bf16", type = "bf16", tolerance = 1e-2 },
}

-- Rows, inputs and outputs: single elements, ragged edges, and enough for each size of tile and for split sums.
local SHAPES = {
    { 1, 1, 1 },
    { 7, 5, 3 },
    { 100, 120, 12 },
    { 65, 429, 131 },
    { 256, 512, 256 },
    { 250, 1100, 1001 },
}
local GPU_SHAPES = { { 256, 2048, 3001 }, { 384, 1536, 1536 }, { 2100, 1030, 2050 } }

-- Shapes with a count of taps, the first and the step. Some reach past the matrix.
local TAPPED = {
    { 1, 1, 1, 3, -1, 1 },
    { 7, 5, 3, 2, -9, 11 },
    { 300, 40, 136, 5, -2, 1 },
    { 261, 131, 70, 3, 4, -3 },
    { 1100, 256, 264, 3, -3, 3 },
}
local GPU_TAPPED = { { 9795, 72, 500, 3, -3, 3 }, { 9795, 500, 72, 2, 0, 1 } }

local seed = 0

-- Returns the matrix, and what it holds in double on the host.
local function sample(class, nrow, ncol, deviation, mean)
    local m = class(nrow, ncol)
    seed = seed + 1
    m:fill_normal(mean, deviation, seed)
    return m, m:to("cpu", "double")
end

-- The largest difference, as a share of the largest expected value.
local function assert_near(expected, actual, tolerance, what)
    local function largest(m)
        m:abs(m)
        return m:rowmax():trans():rowmax()[0][0]
    end
    local deviation = largest(actual:to("cpu", "double") - expected) / math.max(largest(expected:clone()), 1e-30)
    assert(deviation <= tolerance, ("%s is off by %g, beyond %g"):format(what, deviation, tolerance))
end

-- Large references are computed on the device under test, by its plain double product.
local function product(device, a, b)
    return (a:to(device) * b:to(device)):to("cpu")
end

local function each_shape(device, check)
    for _, shapes in ipairs({ SHAPES, device == "cuda" and GPU_SHAPES or nil }) do
        for _, shape in ipairs(shapes) do
            check(shape[1], shape[2], shape[3], table.concat(shape, "x"))
        end
    end
end

local function each_tapped(device, check)
    for _, shapes in ipairs({ TAPPED, device == "cuda" and GPU_TAPPED or nil }) do
        for _, s in ipairs(shapes) do
            check(s[1], s[2], s[3], { count = s[4], first = s[5], step = s[6] }, table.concat(s, " "))
        end
    end
end

-- The shifted copies of x that taps stand for, side by side.
local function spliced(x, taps)
    local rows, width = x:nrow(), x:ncol()
    local result = getmetatable(x)(rows, taps.count * width)
    for tap = 0, taps.count - 1 do
        local shift = taps.first + tap * taps.step
        local top, bottom = math.max(0, -shift), math.min(rows, rows - shift)
        if top < bottom then
            result:rows(top, bottom):cols(tap * width, (tap + 1) * width):convert(x:rows(top + shift, bottom + shift))
        end
    end
    return result
end

local function elementwise(op, a, b)
    local result = a:create()
    result[op](result, a, b)
    return result
end

-- The weight and moments after step number t.
local function expected_step(rule, w, m, v, g, t)
    local lrate, momentum, wcost, beta2, epsilon = unpack(rule)
    if not v then
        m = momentum * m + g
        return (w - lrate * (1 - momentum) * m) * (1 - lrate * wcost), m
    end
    m, v = momentum * m + (1 - momentum) * g, beta2 * v + (1 - beta2) * elementwise("mul_elem", g, g)
    local step = elementwise("div_elem", m / (1 - momentum ^ t), elementwise("sqrt", v / (1 - beta2 ^ t)) + epsilon)
    return w * (1 - lrate * wcost) - lrate * step, m, v
end

support.each_device(function(device)
    local double = support.class(device, "double")

    for _, kind in ipairs(KINDS) do
        local class = support.class(device, kind.type)
        local real = support.class(device, kind.type == "double" and "double" or "float")
        local real_tolerance = kind.type == "bf16" and 2e-5 or kind.tolerance -- inputs are exact, and sums are float

        -- Applies `gradient` through `apply`, and checks all that the update writes.
        local function check_update(adamw, gradient, apply, what)
            local rule, nrow, ncol = { 0.3, 0.8, 0.1, 0.9, 1e-3 }, gradient:nrow(), gradient:ncol()
            local weight, w = sample(real, nrow, ncol, 0.1)
            local first, m = sample(real, nrow, ncol, 0.1)
            local second, v
            if adamw then
                second, v = sample(real, nrow, ncol, 0.01, 1)
            end
            local update = { weight = weight, first = first, second = second, scale = 0.5, steps = 2, decays = true }
            update.settings, update.guard = double.from_table(rule), double.from_table({ 1, 3, 0, 0 })
            update.rounded = kind.type == "bf16" and class(nrow, ncol) or nil
            apply(update)
            assert_near(w, weight, 0, what .. " behind a tripped guard")
            update.guard:set_elem(0, 0)
            apply(update)
            w, m, v = expected_step(rule, w, m, v, 0.5 * gradient, 6)
            assert_near(w, weight, real_tolerance, what .. " weight")
            assert_near(m, first, real_tolerance, what .. " first moment")
            if adamw then
                assert_near(v, second, real_tolerance, what .. " second moment")
            end
            if update.rounded then
                assert_near(weight:to(nil, "bf16"):to("cpu", "double"), update.rounded, 0, what .. " rounded weight")
            end
        end

        describe("in " .. kind.name, function()
            it("adds a bias and an activation to a product", function()
                each_shape(device, function(rows, inputs, outputs, shape)
                    local a, x = sample(class, rows, inputs)
                    local b, w = sample(class, inputs, outputs, inputs ^ -0.5)
                    local bias, shift = sample(real, 1, outputs)
                    local sums, around = product(device, x, w), class(rows + 1, outputs + 8)
                    sums:add_row(shift)
                    for _, op in ipairs({ "identity", "sigmoid", "tanh", "relu", "abs", "silu", "gelu" }) do
                        local c, kept =
                            around:rows(0, rows):cols(0, outputs), op == "silu" and class(rows, outputs) or nil
                        core.mul({ c = c, a = a, b = b, bias = bias, activation = op, sums = kept, tf32 = kind.tf32 })
                        if kept then
                            assert_near(sums, kept, 2 * kind.tolerance, shape .. " sums")
                        end
                        assert_near(elementwise(op, sums), c, 2 * kind.tolerance, shape .. " " .. op)
                    end
                    assert.equal(0, around:rows(rows):norm() + around:cols(outputs):norm())
                end)
            end)

            it("multiplies by steady weights, and touches nothing around its operands", function()
                local function check(rows, inputs, outputs, taps, shape)
                    local wide, x = sample(class, rows, inputs + 3)
                    local b, w = sample(class, (taps and taps.count or 1) * inputs, outputs, inputs ^ -0.5)
                    local bias, shift = sample(real, 1, outputs)
                    local around = class(rows + 1, outputs + 8)
                    local a, c = wide:cols(0, inputs), around:rows(0, rows):cols(0, outputs)
                    wide:cols(inputs):fill(0 / 0)
                    x = x:cols(0, inputs):to(device)
                    local sums = product(device, taps and spliced(x, taps) or x, w)
                    local args = { c = c, a = a, b = b, taps = taps, tf32 = kind.tf32, steady = true }
                    core.mul(args)
                    assert_near(sums, c, 2 * kind.tolerance, shape)
                    args.bias, args.activation = bias, "tanh"
                    core.mul(args)
                    sums:add_row(shift)
                    assert_near(elementwise("tanh", sums), c, 2 * kind.tolerance, shape .. " tanh")
                    c:fill(0 / 0)
                    args.margin = 2
                    core.mul(args)
                    local first, stop = math.min(2, rows), math.max(math.min(2, rows), rows - 2)
                    assert_near(
                        elementwise("tanh", sums):rows(first, stop),
                        c:rows(first, stop),
                        2 * kind.tolerance,
                        shape
                    )
                    assert.is_true(c:norm() < math.huge, "the margins are finite")
                    assert.equal(0, around:rows(rows):norm() + around:cols(outputs):norm())
                end
                each_tapped(device, check)
                for i, rows in ipairs({ 1, 2, 5, 7, 13, 144, 145, 151, 301 }) do
                    local taps = { count = 3, first = i % 4 - 3, step = i % 7 + 1 }
                    check(rows, 63 + i, 17 * i, taps, ("%d rows with step %d"):format(rows, taps.step))
                end
                for rows = 1, 14 do
                    check(rows, rows % 2 == 0 and 1030 or 33, 11 * rows, nil, rows .. " rows")
                end
            end)

            it("notices each kind of write to steady weights, and frees their copies", function()
                local function live_bytes()
                    collectgarbage()
                    return core.device_info(device == "cpu" and "host" or "compute").live_bytes
                end
                local a, c = class.from_table({ { 1, 1 } }), class(1, 1)
                local weights = class.from_table({ { 1, 10 }, { 2, 20 } })
                local function sum_of(column)
                    core.mul({ c = c, a = a, b = weights:cols(column, column + 1), steady = true })
                    return c:get_elem(0)
                end
                assert.same({ 3, 30, 3 }, { sum_of(0), sum_of(1), sum_of(0) })
                weights:set_elem(0, 5)
                assert.equal(7, sum_of(0))
                weights[1]:fill(4)
                assert.same({ 9, 14 }, { sum_of(0), sum_of(1) })
                if device == "cpu" and kind.type ~= "bf16" then
                    local values = weights:pointer()
                    assert.equal(9, sum_of(0))
                    values[0] = 6
                    assert.equal(10, sum_of(0))
                    local held = live_bytes()
                    weights = nil
                    assert.is_true(held - live_bytes() >= 3 * 256, "the smallest block, and two copies")
                end
            end)

            it("applies an activation's gradient to a product", function()
                each_shape(device, function(rows, inputs, outputs, shape)
                    local a, dy = sample(class, rows, outputs)
                    local b, w = sample(class, inputs, outputs, outputs ^ -0.5)
                    local aux, y = sample(class, rows, inputs, 0.5)
                    local sums, c = product(device, dy, w:trans()), class(rows, inputs)
                    for _, op in ipairs({ "sigmoid_grad", "tanh_grad", "relu_grad", "silu_grad", "gelu_grad" }) do
                        core.mul({
                            c = c,
                            a = a,
                            b = b,
                            transpose_b = true,
                            activation = op,
                            aux = aux,
                            tf32 = kind.tf32,
                        })
                        assert_near(elementwise(op, sums, y), c, kind.tolerance, shape .. " " .. op)
                    end
                end)
            end)

            it("sums the gradients of many layers together", function()
                local shapes = { { 70, 13, 5 }, { 1, 8, 8 }, { 333, 144, 300 }, { 600, 264, 136 }, { 64, 128, 128 } }
                local list, expected = {}, {}
                for i = 1, device == "cuda" and 110 or 6 do
                    local rows, inputs, outputs = unpack(shapes[i] or { 9, 16, 24 })
                    local input, x = sample(class, rows, inputs)
                    local error, dy = sample(class, rows, outputs, rows ^ -0.5)
                    local weight, bias = i ~= 5 and real(inputs, outputs) or nil, i ~= 2 and real(1, outputs) or nil
                    list[i] = { error = error, input = weight and input, weight = weight, bias = bias }
                    expected[i] = { weight = product(device, x:trans(), dy), bias = dy:colsum() }
                end
                for pass, times in ipairs({ 1, 2, 1 }) do
                    core.sum_gradients({ list = list, adds = pass == 2, tf32 = kind.tf32 })
                    for i, terms in ipairs(list) do
                        for name, m in pairs({ weight = terms.weight, bias = terms.bias }) do
                            local what = ("%s %d in pass %d"):format(name, i, pass)
                            assert_near(times * expected[i][name], m, kind.tolerance, what)
                        end
                    end
                end
            end)

            it("convolves through taps", function()
                each_tapped(device, function(rows, inputs, outputs, taps, shape)
                    local a, x = sample(class, rows, inputs)
                    local b, w = sample(class, taps.count * inputs, outputs, inputs ^ -0.5)
                    local bias, shift = sample(real, 1, outputs)
                    local sums, c = product(device, spliced(x:to(device), taps), w), class(rows, outputs)
                    for beta = 0, 1 do
                        core.mul({ c = c, a = a, b = b, taps = taps, beta = beta, tf32 = kind.tf32 })
                        assert_near((1 + beta) * sums, c, kind.tolerance, shape .. " with beta " .. beta)
                    end
                    sums:add_row(shift)
                    core.mul({ c = c, a = a, b = b, taps = taps, bias = bias, activation = "relu", tf32 = kind.tf32 })
                    assert_near(elementwise("relu", sums), c, 2 * kind.tolerance, shape .. " relu")
                end)
            end)

            it("convolves through taps with transposed weights", function()
                each_tapped(device, function(rows, inputs, outputs, taps, shape)
                    local a, dy = sample(class, rows, outputs)
                    local b, w = sample(class, taps.count * inputs, outputs, outputs ^ -0.5)
                    local aux, y = sample(class, rows, inputs, 0.5)
                    local turned = Double(taps.count * outputs, inputs)
                    for tap = 0, taps.count - 1 do
                        turned
                            :rows(tap * outputs, (tap + 1) * outputs)
                            :convert(w:rows(tap * inputs, (tap + 1) * inputs):trans())
                    end
                    local sums = product(device, spliced(dy:to(device), taps), turned)
                    local args =
                        { c = class(rows, inputs), a = a, b = b, transpose_b = true, taps = taps, tf32 = kind.tf32 }
                    core.mul(args)
                    assert_near(sums, args.c, kind.tolerance, shape)
                    args.activation, args.aux = "tanh_grad", aux
                    core.mul(args)
                    assert_near(elementwise("tanh_grad", sums, y), args.c, kind.tolerance, shape .. " tanh_grad")
                end)
            end)

            it("loses no term of a long sum", function()
                local a, b, c = class(10000, 496), class(10000, 72), real(496, 72)
                a:fill(1)
                b:fill(1)
                for terms = 9794, 250, device == "cuda" and -62 or -4772 do
                    local x, y = a:rows(0, terms), b:rows(0, terms)
                    core.mul({ c = c, a = x, b = y, transpose_a = true, tf32 = kind.tf32 })
                    assert.equal(terms, c:to(nil, "double"):mean())
                end
            end)

            it("gives and applies the gradient of a convolution", function()
                each_tapped(device, function(rows, inputs, outputs, taps, shape)
                    local a, x = sample(class, rows, inputs)
                    local b, dy = sample(class, rows, outputs, rows ^ -0.5)
                    local gradient = product(device, spliced(x:to(device), taps):trans(), dy)
                    local c, before = sample(real, taps.count * inputs, outputs)
                    core.mul({ c = c, a = a, b = b, transpose_a = true, taps = taps, beta = 1, tf32 = kind.tf32 })
                    assert_near(before + gradient, c, real_tolerance, shape)
                    for _, adamw in ipairs({ false, true }) do
                        check_update(adamw, gradient, function(update)
                            core.mul({
                                a = a,
                                b = b,
                                transpose_a = true,
                                taps = taps,
                                update = update,
                                tf32 = kind.tf32,
                            })
                        end, shape)
                    end
                end)
            end)

            for _, rule in ipairs({ "SGD", "AdamW" }) do
                it("applies a product as a gradient with " .. rule, function()
                    each_shape(device, function(rows, inputs, outputs, shape)
                        local a, x = sample(class, rows, inputs)
                        local b, dy = sample(class, rows, outputs, rows ^ -0.5)
                        check_update(rule == "AdamW", product(device, x:trans(), dy), function(update)
                            core.mul({ a = a, b = b, transpose_a = true, update = update, tf32 = kind.tf32 })
                        end, shape)
                    end)
                end)

                it("applies a gradient, and the column sums of one, with " .. rule, function()
                    for _, shape in ipairs({ { 1, 1 }, { 7, 5 }, { 256, 3001 }, { 5000, 70 } }) do
                        local gradient, g = sample(class, shape[1], shape[2], shape[1] ^ -0.5)
                        for _, expected in ipairs({ g, g:colsum() }) do
                            check_update(rule == "AdamW", expected, function(update)
                                core.apply_gradient(update, gradient)
                            end, table.concat(shape, "x"))
                        end
                    end
                end)
            end

            for _, truth in ipairs({ "labels", "targets" }) do
                it("gives cross-entropy, its gradient and its tally from " .. truth, function()
                    for _, shape in ipairs({ { 1, 1 }, { 9, 10 }, { 300, 3001 }, { 70000, 3 }, { 3, 70000 } }) do
                        local rows, classes, what = shape[1], shape[2], table.concat(shape, "x")
                        local logits, x = sample(class, rows, classes, 40, -300)
                        local weights, w = sample(real, rows, 1)
                        local labels = Double(rows, 1)
                        labels:fill_uniform(0, classes, rows)
                        labels = labels:to(nil, "int")
                        local t = labels:decompress(classes):to(nil, "double")
                        if truth == "targets" then
                            t = (0.75 * t + 0.25 / classes):to(nil, real.element_type):to(nil, "double")
                        end
                        local args = { logits = logits, weights = weights, tally = double(rows, 3) }
                        args[truth] = truth == "labels" and labels:to(device) or t:to(device, real.element_type)
                        args.gradient, args.log_likelihood = class(rows, classes), real(rows, 1)
                        core.cross_entropy(args)

                        local log_p = elementwise("log_softmax", x)
                        local likelihood = elementwise("mul_elem", log_p, t):rowsum()
                        local gradient = elementwise("exp", log_p) - t
                        gradient:scale_rows_by_col(w)
                        local tolerance = kind.type == "double" and 1e-11 or 2e-5
                        assert_near(likelihood, args.log_likelihood, tolerance, what .. " log-likelihood")
                        assert_near(gradient, args.gradient, math.max(tolerance, kind.tolerance), what .. " gradient")
                        assert_near(-likelihood, args.tally:cols(0, 1), tolerance, what .. " losses")
                        local correct = select(2, x:rowmax_idx()):colsame(labels:to(nil, "double"))[0][0]
                        assert.same({ { correct, rows } }, args.tally:cols(1):colsum():to_table())
                    end
                end)
            end
        end)
    end

    it("trips the guard on a loss that is not finite, and counts the steps", function()
        local Float = support.class(device, "float")
        local guard, tally, labels = double(1, 4), double(2, 3), Float(2, 1)
        for _, logit in ipairs({ 0, 0 / 0, 1 / 0, 0 }) do
            local logits = Float.from_table({ { 0, 0 }, { 0, logit } })
            core.cross_entropy({ logits = logits, labels = labels, tally = tally, guard = guard })
            assert.equal(logit == 0 and 0 or 1, guard[0][0])
            core.guard_advance(guard)
        end
        assert.same({ { 0, 2, 2, 0 } }, guard:to_table())
        support.assert_close({ { 4 * math.log(2), 4, 4 }, { 2 * math.log(2), 2, 2 } }, tally, 1e-6)
    end)
end)
