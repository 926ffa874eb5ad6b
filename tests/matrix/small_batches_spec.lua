-- Runs the ops behind the sequence layers on the smallest batches: with no slots, rows or columns, with empty
-- utterances, and on views that start anywhere. Each device and type has to agree with double on the host.
local check = require("nerv.check")
local core = require("nerv.core")
local operands = require("tests.matrix.operands")
local support = require("tests.support")

-- Lengths, and then the spare slots, spare frames and guard rows of their layout.
local BATCHES = {
    { {}, 0, 0, 0 },
    { {}, 0, 3, 2 },
    { {}, 2, 0, 0 },
    { { 0 }, 0, 0, 1 },
    { { 1 }, 0, 0, 0 },
    { { 0, 3, 0, 1 }, 1, 2, 0 },
    { { 5, 2 }, 0, 0, 2 },
}
local WIDTHS = { 0, 1, 3, 8 }
local TOLERANCES = { double = 1e-12, float = 1e-5, bf16 = 0.04 }

-- Makes the operands of one run, with the same values on any device and in any type.
local Run = {}
Run.__index = Run

function Run.new(device, type, batch, layout)
    local run = { device = device, type = type, batch = batch, view = layout, made = {}, results = {} }
    run.real, run.random = type == "bf16" and "float" or type, support.random(1)
    run = setmetatable(run, Run)
    run.slots = #batch[1] + batch[2]
    run.layout, run.rows = run:layout_at(1)
    return run
end

-- The layout that has a frame for every `stride` of the batch's.
function Run:layout_at(stride)
    local lengths, frames, longest = {}, self.batch[3], 0
    for i, length in ipairs(self.batch[1]) do
        lengths[i] = stride == math.huge and 1 or math.ceil(length / stride)
        frames, longest = frames + lengths[i], math.max(longest, lengths[i])
    end
    local place = support.class(self.device, self.type).place
    local layout, rows = core.new_layout(place, frames, self.slots, longest, self.batch[4])
    core.set_layout(layout, lengths)
    return layout, rows
end

-- A matrix that is not compared. Its values are exact in bf16.
function Run:matrix(nrow, ncol, type, value)
    local spec = { device = self.device, type = type or self.type, nrow = nrow, ncol = ncol, layout = self.view }
    spec.number = #self.made + 1
    spec.value = value or function()
        return math.floor(self.random(-8, 8)) / 8
    end
    self.made[spec.number] = operands.new(spec)
    return self.made[spec.number].matrix
end

function Run:result(...)
    self.results[#self.results + 1] = self:matrix(...)
    return self.results[#self.results]
end

local function constant(value)
    return function()
        return value
    end
end

local cases = {}

function cases.attend(run, width)
    local n, rows = 2 * width, run.rows
    local args = { layout = run.layout, heads = 2, reach = 1, log_sums = run:matrix(rows, 2, run.real) }
    args.q, args.k, args.v = run:matrix(rows, n), run:matrix(rows, n), run:matrix(rows, n)
    args.relative, args.y = run:matrix(rows, 6), run:result(rows, n)
    core.attend(args)
    args.dy, args.d_relative = run:matrix(rows, n), run:result(rows, 6)
    args.dq, args.dk, args.dv = run:result(rows, n), run:result(rows, n), run:result(rows, n)
    core.attend(args)
end

function cases.batch_norm(run, width)
    local args = { layout = run.layout, x = run:matrix(run.rows, width), epsilon = 0.5, of_batch = true }
    args.gain, args.bias = run:matrix(1, width, run.real), run:matrix(1, width, run.real)
    args.mean, args.variance = run:matrix(1, width, run.real), run:result(1, width, run.real)
    args.result = run:result(run.rows, width)
    core.batch_norm(args)
    args.dy, args.result = run:matrix(run.rows, width), run:result(run.rows, width)
    args.gain_gradient, args.bias_gradient = run:result(1, width, run.real), run:result(1, width, run.real)
    core.batch_norm(args)
end

function cases.ctc(run, width)
    core.ctc({
        layout = run.layout,
        utterances = run:layout_at(math.huge),
        logits = run:matrix(run.rows, 3),
        targets = run:matrix(run.slots, width, "int", constant(2)),
        log_likelihood = run:result(run.slots, 1, run.real),
        gradient = run:result(run.rows, 3),
    })
end

function cases.depthwise(run, width)
    local args = { layout = run.layout, x = run:matrix(run.rows, 2 * width), left = 1, gated = true }
    args.weight, args.result = run:matrix(4, width, run.real), run:result(run.rows, width)
    core.depthwise(args)
    args.dy, args.result = run:matrix(run.rows, width), run:result(run.rows, 2 * width)
    args.weight_gradient = run:result(4, width, run.real)
    core.depthwise(args)
end

function cases.layer_norm(run, width)
    local args = { x = run:matrix(run.rows, width), epsilon = 0.5, result = run:result(run.rows, width) }
    args.gain, args.bias = run:matrix(1, width, run.real), run:matrix(1, width, run.real)
    core.layer_norm(args)
    args.dy, args.result = run:matrix(run.rows, width), run:result(run.rows, width)
    args.gain_terms, args.bias_terms = run:result(3, width, run.real), run:result(3, width, run.real)
    core.layer_norm(args)
end

function cases.look_up(run, width)
    local tokens = run:matrix(run.rows, 1, "int", constant(1))
    local y = run:result(run.rows, width)
    core.look_up({ layout = run.layout, table = run:matrix(2, width), tokens = tokens, y = y })
    core.sum_by_index(run:result(2, width, run.real), run:matrix(run.rows, width), tokens)
end

function cases.mark_positions(run, width)
    for _, code in ipairs({ "add_sinusoids", "rotate" }) do
        local x, y = run:matrix(run.rows, 2 * width), run:result(run.rows, 2 * width)
        core.mark_positions({ layout = run.layout, x = x, y = y, code = code, width = 2 })
    end
end

function cases.pool_frames(run, width)
    local layout, rows = run:layout_at(math.huge)
    local args = { layout = run.layout, output_layout = layout, x = run:matrix(run.rows, width), epsilon = 0.5 }
    args.pooled, args.reduced, args.reduction = run:result(rows, 2 * width), run:result(rows, width, run.real), "mean"
    core.pool_frames(args)
    core.reduce_utterances(args)
    args.dx = run:result(run.rows, width)
    core.pool_frames(args)
    args.x, args.backward = run:result(run.rows, width), true
    core.reduce_utterances(args)
end

function cases.recur(run, width)
    local n, rows = width + 2, run.rows
    local aligned = core.aligned_outputs(n)
    local args = { layout = run.layout, cell = "lstm", directions = 2, cells = n, outputs = n }
    args.weights = { run:matrix(n, 4 * n), run:matrix(n, 4 * n) }
    args.gates, args.memory = run:matrix(rows, 8 * n), run:matrix(rows, 2 * n, run.real)
    args.previous, args.output = run:matrix(rows, 2 * aligned), run:result(rows, 2 * n)
    args.state = run:result(1, 2 * n, run.real)
    core.recur_forward(args)
    args.state, args.output, args.errors = nil, run:matrix(rows, 2 * n), run:result(rows, 8 * n)
    core.recur_backward(args)
end

function cases.stack(run, width)
    local layout, rows = run:layout_at(2)
    local args = { layout = run.layout, output_layout = layout, stride = 2 }
    args.frames, args.stacked = run:matrix(run.rows, width), run:result(rows, 2 * width)
    core.stack(args)
    args.frames, args.backward = run:result(run.rows, width), true
    core.stack(args)
end

function cases.unfold(run, width)
    local layout, rows = run:layout_at(2)
    local axis, channels = { size = 3, stride = 2 }, math.max(width, 1)
    local args = { layout = run.layout, output_layout = layout, time = axis, frequency = axis, channels = channels }
    args.frames, args.patches = run:matrix(run.rows, 3 * channels), run:result(2 * rows, 9 * channels)
    core.unfold(args)
    args.frames, args.backward = run:result(run.rows, 3 * channels), true
    core.unfold(args)
end

local function try(case, device, type, batch, width, layout)
    local expected, actual = Run.new("cpu", "double", batch, "dense"), Run.new(device, type, batch, layout)
    case(expected, width)
    case(actual, width)
    for i, result in ipairs(actual.results) do
        support.assert_close(expected.results[i], result, TOLERANCES[type])
    end
    for _, operand in ipairs(actual.made) do
        operand:assert_intact(true)
    end
end

describe("on the smallest batches", function()
    support.each_device_and_type(support.real_types, function(device, type)
        for _, name in ipairs(check.sorted_keys(cases)) do
            it(name .. " agrees with double on the host", function()
                for number, batch in ipairs(BATCHES) do
                    for _, width in ipairs(WIDTHS) do
                        local layout = width == 8 and "aligned" or "unaligned"
                        local ok, message = pcall(try, cases[name], device, type, batch, width, layout)
                        assert(ok, ("batch %d, width %d: %s"):format(number, width, tostring(message)))
                    end
                end
            end)
        end
    end)
end)
