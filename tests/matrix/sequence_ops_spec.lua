-- What the ops behind the sequence layers refuse, and what they make of empty batches. Their other values are checked
-- through the layers, in tests/nn.
local Layout = require("nerv.layout")
local core = require("nerv.core")
local support = require("tests.support")

local function with(args, changes)
    local copy = {}
    for _, source in ipairs({ args, changes }) do
        for key, value in pairs(source) do
            copy[key] = value
        end
    end
    return copy
end

-- `op` must take `args`, and refuse each change to them with its message.
local function assert_refuses(op, args, refusals)
    core[op](args)
    for message, changes in pairs(refusals) do
        support.assert_error(function()
            core[op](with(args, changes))
        end, message)
    end
end

support.each_device(function(device)
    local Float = support.class(device, "float")

    local function layout_of(lengths, longest, gap)
        local layout = Layout(Float.place, #lengths * longest, #lengths, longest, gap)
        layout:set(lengths)
        return layout.handle, layout.rows
    end

    it("a product checks its taps", function()
        local args = { c = Float(4, 3), a = Float(4, 2), b = Float(6, 3), taps = { count = 3, first = -1, step = 1 } }
        assert_refuses("mul", args, {
            ["b needs 4 rows"] = { taps = { count = 2, first = 0, step = 1 } },
            ["equally many for each of 4 taps"] = { taps = { count = 4, first = 0, step = 1 } },
            ["a positive count"] = { taps = { count = -1, first = 0, step = 1 } },
            ["within 16384 of 0"] = { taps = { count = 3, first = 2 ^ 40, step = 1 } },
            ["the step between taps is missing"] = { taps = { count = 3, first = 0 } },
            ["cannot both be transposed"] = { transpose_a = true, transpose_b = true },
            ["it needs to be 6x3"] = { transpose_a = true, b = Float(4, 3) },
        })
    end)

    it("the depthwise convolution and the gated linear unit check their operands", function()
        local layout, rows = layout_of({ 2, 3 }, 3, 0)
        local args = { layout = layout, x = Float(rows, 2), result = Float(rows, 2), weight = Float(3, 2), left = 1 }
        assert_refuses("depthwise", args, {
            ["3 of 3 taps are to the left"] = { left = 3 },
            ["the input is 6x2; it needs to be 6x4"] = { gated = true },
            ["the bias is 1x3; it needs to be 1x2"] = { bias = Float(1, 3) },
            ["gives no gradient"] = { weight_gradient = Float(3, 2) },
            ["overlaps"] = { result = args.x },
        })
        assert_refuses("glu", { x = Float(3, 4), result = Float(3, 2) }, {
            ["an even width"] = { x = Float(3, 5) },
            ["the result is 3x2; it needs to be 3x4"] = { dy = Float(3, 2) },
        })
    end)

    it("the norms check their operands", function()
        local layout, rows = layout_of({ 2, 3 }, 3, 1)
        local args =
            { x = Float(rows, 2), result = Float(rows, 2), gain = Float(1, 2), bias = Float(1, 2), epsilon = 1 }
        local refusals = {
            ["the gain is 1x3; it needs to be 1x2"] = { gain = Float(1, 3) },
            ["overlaps"] = { result = args.x },
            ["or dy and room for"] = { dy = Float(rows, 2) },
        }
        assert_refuses("layer_norm", args, refusals)
        assert_refuses("layer_norm", args, {
            ["room for the sum"] = { bypass = Float(rows, 2) },
            ["the rate is 1"] = { rate = 1, sum = Float(rows, 2) },
        })
        args = with(args, { layout = layout, mean = Float(1, 2), variance = Float(1, 2), of_batch = true })
        assert_refuses("batch_norm", args, with(refusals, { ["to fit the layout"] = { x = Float(5, 2) } }))
        args = with(args, { running_mean = Float(1, 2), running_variance = Float(1, 2), momentum = 0.1 })
        assert_refuses("track_moments", args, { ["the running mean is 1x1"] = { running_mean = Float(1, 1) } })
        support.assert_error(function()
            core.orthogonal_step(Float(2, 3))
        end, "it needs to be 2x2")
    end)

    it("stacking and pooling check their layouts", function()
        local layout, rows = layout_of({ 2, 3 }, 3, 1)
        local single, other = layout_of({ 1, 1 }, 1, 0), layout_of({ 1, 1, 1 }, 1, 0)
        local args = { layout = layout, output_layout = single, stride = 3, epsilon = 1 }
        args.frames, args.x, args.stacked, args.pooled = Float(rows, 2), Float(rows, 2), Float(2, 6), Float(2, 4)
        assert_refuses("stack", args, {
            ["has 3 slots; it needs 2"] = { output_layout = other },
            ["the stride is 0"] = { stride = 0 },
            ["it needs to be 2x4"] = { stride = 2 },
        })
        assert_refuses("pool_frames", args, {
            ["has 3 slots; it needs 2"] = { output_layout = other },
            ["it needs to be 2x4"] = { pooled = Float(2, 2) },
            ["it needs to take 1"] = { output_layout = layout, pooled = Float(rows, 4) },
        })
    end)

    it("stacking stays inside layouts whose lengths do not match", function()
        local short, long = layout_of({ 1, 0 }, 1, 0), layout_of({ 2, 2 }, 2, 0)
        local frames, stacked = Float.from_table({ { 5 }, { 7 } }), Float(4, 1)
        core.stack({ layout = short, output_layout = long, frames = frames, stacked = stacked, stride = 1 })
        assert.same({ { 5 }, { 0 }, { 0 }, { 0 } }, stacked:to_table())
        stacked:fill(1)
        core.stack({
            layout = long,
            output_layout = short,
            frames = stacked,
            stacked = frames,
            stride = 1,
            backward = true,
        })
        assert.same({ { 5 }, { 0 }, { 0 }, { 0 } }, stacked:to_table())
    end)

    it("attention and positions check their operands", function()
        local layout, rows = layout_of({ 2, 3 }, 3, 1)
        local function frames()
            return Float(rows, 6)
        end
        local args = { layout = layout, q = frames(), k = frames(), v = frames(), y = frames(), heads = 2 }
        args.log_sums = Float(rows, 2)
        assert_refuses("attend", args, {
            ["heads is 0"] = { heads = 0 },
            ["a multiple of the 4 heads"] = { heads = 4 },
            ["chunk is 0"] = { chunk = 0 },
            ["the rate is 1"] = { rate = 1 },
            ["v is 8x6; it needs to be 9x6"] = { v = Float(8, 6) },
            ["log_sums is 9x2; it needs to be 9x3"] = { heads = 3 },
            ["relative is 9x6; it needs to be 9x10"] = { relative = frames(), reach = 2 },
            ["reach is 0"] = { relative = frames() },
            ["overlaps"] = { y = args.k },
            ["need to come together"] = { dy = frames() },
            ["a gradient needs all"] = { dy = frames(), dq = frames(), dk = frames(), dv = frames(), skipped = 1 },
        })
        assert_refuses("mark_positions", { layout = layout, x = args.y, y = args.y, code = "rotate", width = 2 }, {
            ["the width is 3; it needs to be even"] = { width = 3 },
            ["the width is 4; it needs to divide the 6 columns"] = { width = 4, code = "add_sinusoids" },
            ["to fit the layout"] = { y = Float(5, 6) },
        })
    end)

    for _, type in ipairs({ "float", "bf16" }) do
        local function ones(nrow, ncol)
            local m = support.class(device, type)(nrow, ncol)
            m:fill(1)
            return m
        end

        it("attention gives zeros for a batch without utterances, in " .. type, function()
            local layout, rows = layout_of({}, 3, 2)
            local x = ones(rows, 16)
            local args = { layout = layout, q = x, k = x, v = x, y = x:clone(), heads = 2, log_sums = Float(rows, 2) }
            core.attend(args)
            args.dy, args.dq, args.dk, args.dv = x, x:clone(), x:clone(), x:clone()
            core.attend(args)
            assert.same({ 2, 0, 0, 0, 0 }, { rows, args.y:norm(), args.dq:norm(), args.dk:norm(), args.dv:norm() })
        end)

        it("a recurrence gives zeros for a batch without utterances, and keeps its state, in " .. type, function()
            local layout, rows = layout_of({}, 3, 2)
            local args = { layout = layout, cell = "lstm", directions = 1, cells = 8, outputs = 8, tf32 = true }
            args.weights, args.gates, args.memory = { ones(8, 32) }, ones(rows, 32), Float(rows, 8)
            args.previous, args.output, args.state = ones(rows, 8), ones(rows, 8), ones(1, 16):to(nil, "float")
            core.recur_forward(args)
            assert.same({ 0, 16 }, { args.output:norm(), args.state:sum() })
            args.state, args.errors = nil, ones(rows, 32)
            core.recur_backward(args)
            assert.equal(0, args.errors:norm())
        end)
    end

    it("batch norm takes part in a spread batch with no rows of its own", function()
        local args = { layout = layout_of({}, 0, 0), x = Float(0, 1), epsilon = 1, of_batch = true }
        for _, name in ipairs({ "gain", "bias", "mean", "variance" }) do
            args[name] = Float.from_table({ 7 })
        end
        args.sums = support.class(device, "double").from_table({ 7, 7, 7 })
        core.batch_norm(args)
        assert.same({ { 0, 0, 0 } }, args.sums:to_table())

        args.sums:convert(Float.from_table({ 2, 1 + 5, 1 + 25 }))
        core.batch_norm(with(args, { result = Float(0, 1) }))
        assert.same({ 3, 4 }, { args.mean:sum(), args.variance:sum() })

        args.dy, args.gain_gradient, args.bias_gradient = Float(0, 1), args.gain:clone(), args.bias:clone()
        core.batch_norm(args)
        assert.same({ 0, 0, 0 }, { args.gain_gradient:sum(), args.bias_gradient:sum(), args.sums:norm() })
    end)

    it("a sum by index passes over entries that name no row", function()
        local sums, index = Float(2, 1), Float.from_table({ { 1 }, { -1 }, { 0.5 }, { 2 }, { 0 / 0 }, { 1 } })
        sums:fill(9)
        core.sum_by_index(sums, Float.from_table({ { 1 }, { 2 }, { 4 }, { 8 }, { 16 }, { 32 } }), index)
        assert.same({ { 0 }, { 33 } }, sums:to_table())
    end)
end)
