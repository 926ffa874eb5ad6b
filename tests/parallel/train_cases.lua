-- Run under mpirun: trains each case alone and then with the other ranks, and prints a JSON line on how they compare.
--   nerv tests/parallel/train_cases.lua [captured|staged]    either makes a CPU pose as a GPU, with or without NCCL
local cases = nerv.include("cases.lua")
local json = require("nerv.json")
local parallel = nerv.parallel

jit.off() -- each network takes a few steps, which does not repay compiling them

local WIDTH, CLASSES, LABELS, STRIDE, CAPACITY = 6, 5, 2, 2, 64

local function build(case)
    local gconf = { lrate = 0.1, momentum = 0.9, wcost = 0.01 }
    for key, value in pairs(case.gconf or {}) do
        gconf[key] = value
    end
    gconf.cumat_type = case.type == "float" and nerv.CuMatrixFloat or nerv.CuMatrixDouble
    nerv.seed(1 + parallel.rank) -- the step has to give every rank the first one's weights
    local network = nerv.with_loss(nerv.network(gconf, WIDTH, case.blocks()), case.ctc and { ctc = LABELS } or nil)
    if case.frozen then
        network:get_params():sorted()[case.frozen].frozen = true
    end
    nerv.set_planning(not case.plain)
    return nerv.Step(network, "train", CAPACITY)
end

-- An utterance's features and targets, which depend on its place in its batch alone.
local function utterance(case, batch, number, length)
    local x = nerv.MMatrixDouble(length, WIDTH)
    x:fill_normal(case.offset or 0, 1, 100 * batch + number)
    local rows = case.ctc and 1 or case.sequence and math.ceil(length / STRIDE) or length
    local labels = nerv.MMatrixDouble(rows, case.ctc and LABELS or 1)
    labels:fill_uniform(1, CLASSES, 100 * batch + number)
    return { x, labels:to(nil, "int") }
end

local function run_batch(case, step, batch, all_lengths)
    local first, last = parallel.share(#all_lengths)
    local lengths, frames, filled = { unpack(all_lengths, first + 1, last) }, 0, { 0, 0 }
    for _, length in ipairs(lengths) do
        frames = frames + length
    end
    local size = case.sequence and lengths or frames
    for i, length in ipairs(lengths) do
        local parts = utterance(case, batch, first + i, length)
        if case.poisoned == batch and first + i == #all_lengths then
            parts[1][length - 1][0] = 0 / 0
        end
        for port, part in ipairs(parts) do
            step:inputs(size)[port]:rows(filled[port], filled[port] + part:nrow()):convert(part)
            filled[port] = filled[port] + part:nrow()
        end
    end
    return step:run(size)
end

local function train(case)
    local step, result = build(case), { frames = 0, weights = {} }
    for batch, lengths in ipairs(case.batches or cases.batches) do
        result.frames = result.frames + run_batch(case, step, batch, lengths)
    end
    if parallel.started then
        assert(step:run(0) == 0)
    end
    step:flush()
    for i, param in ipairs(step.network:get_params():sorted()) do
        result.weights[i] = param.trans:to("cpu")
    end
    result.skipped, result.step = step:skipped(), step
    return result
end

local function distance(a, b)
    local sum = 0
    for i = 1, #a do
        sum = sum + (a[i] - b[i]):norm()
    end
    return sum
end

local function replays(step)
    for _, segment in ipairs(step.segments) do
        for _, capture in pairs(segment.captures) do
            if capture.recording then
                return true
            end
        end
    end
    return false
end

local alone = {} -- only the first rank reports, and the others are held to its weights
for i, case in ipairs(require("nerv.launcher").local_rank() == 0 and cases or {}) do
    alone[i] = train(case)
end
local pose = require("tests.nn.mock_gpu")
local link = (arg[1] ~= "staged" or pose()) and parallel.start()
if arg[1] == "captured" then
    pose()
end
for i, case in ipairs(cases) do
    local together, leader = train(case), {}
    for j, weights in ipairs(together.weights) do
        leader[j] = parallel.broadcast(weights:to("cpu"))
    end
    local between_ranks = parallel.sum({ distance(leader, together.weights) })[1]
    local skipped = parallel.max({ together.skipped })[1]
    if parallel.rank == 0 then
        print(json.encode({
            name = case.name,
            link = link,
            from_alone = tostring(distance(alone[i].weights, together.weights)),
            between_ranks = tostring(between_ranks),
            frames = { alone[i].frames, together.frames },
            skipped = { alone[i].skipped, skipped },
            buckets = #together.step.exchange.buckets.list,
            bound = case.type == "float" and 1e-4 or 1e-12,
            has_lua = case.has_lua or false,
            whole = #together.step.segments == 1 and replays(together.step),
        }))
    end
end
