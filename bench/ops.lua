-- Times every matrix op as a script calls it, beside a copy of as many bytes and PyTorch's op, worst gap first.
--   nerv [--device D] [--threads N] bench/ops.lua [--python PYTHON] [--help]
local core = require("nerv.core")
local fs = require("nerv.fs")
local json = require("nerv.json")
local matrix = require("nerv.matrix")
local ops = nerv.include("op_list.lua")

local BATCH_SECONDS, BATCHES = 0.004, 4
local TYPE_SIZES = { float = 4, double = 8, bf16 = 2 }

local function parse_options()
    local parser = require("argparse")("ops.lua", "Times every matrix op on the chosen device.")
    parser:option("--python", "an interpreter that has PyTorch; without it there is no peer")
    parser:option("--only", "a Lua pattern for the ops to time", "")
    parser:option("--except", "a Lua pattern for those to leave out", "^$")
    parser:option("--types", "element types", "float,bf16")
    parser:option("--shapes", "small, a minibatch, large and aligned, large and odd", "4x4,256x512,4096x4096,4099x3001")
    parser:option("--size", "the side of the sparse matrices", "5000"):convert(tonumber)
    parser:option("--density", "their shares of nonzero elements", "0.2,0.001")
    parser:option("--seed", "for all operands", "1"):convert(tonumber)
    return parser:parse()
end

-- Cases come grouped by operands, so that each side makes those once.
local function list_cases(options)
    local cases = {}
    local function add(list, type, nrow, ncol, density)
        for _, op in ipairs(list) do
            if op.name == "copy_from" or op.name:find(options.only) and not op.name:find(options.except) then
                cases[#cases + 1] = { op = op.name, type = type, nrow = nrow, ncol = ncol, density = density }
            end
        end
    end
    for type in options.types:gmatch("[^,]+") do
        for nrow, ncol in options.shapes:gmatch("(%d+)x(%d+)") do
            add(ops.dense, type, tonumber(nrow), tonumber(ncol))
        end
    end
    for type in options.types:gmatch("[^,]+") do
        for density in (type == "bf16" and "" or options.density):gmatch("[^,]+") do
            add(ops.sparse, type, options.size, options.size, tonumber(density))
        end
    end
    return cases
end

-- The best of a few batches, each ended by a wait for the device. torch_ops.py does the same.
local function seconds_per_call(call)
    local function run(count)
        local start = nerv.now()
        for _ = 1, count do
            call()
        end
        nerv.synchronize()
        return (nerv.now() - start) / count
    end
    local best, count = run(1), 1
    if best > 100 * BATCH_SECONDS then
        return math.min(best, run(1))
    end
    for _ = 1, BATCHES do
        best = math.min(best, run(count))
        count = math.max(1, math.floor(BATCH_SECONDS / best))
    end
    return best
end

-- An op that makes matrices reaches its steady cost once the pool has stopped growing.
local function fill_pool(call)
    for _ = 1, 1000 do
        local before = nerv.device_info().pool_bytes
        call()
        if nerv.device_info().pool_bytes <= before then
            return
        end
    end
end

local function time_op(op, operands)
    local call = op.prepare(operands)
    collectgarbage()
    fill_pool(call)
    jit.flush() -- as in a script's own loop, the call is the only one that the trace has seen
    return seconds_per_call(call)
end

local function shape_of(case)
    return ("%dx%d%s"):format(case.nrow, case.ncol, case.density and " at " .. case.density or "")
end

local function time_ours(cases, seed)
    local results, group, operands, copy_rate = {}, nil, nil, nil
    for i, case in ipairs(cases) do
        if group ~= case.type .. shape_of(case) then
            nerv.seed(seed)
            group, operands = case.type .. shape_of(case), ops.operands(matrix.class("compute", case.type), case)
        end
        local op = ops.by_name[case.op]
        local ok, seconds = pcall(time_op, op, operands)
        if not ok then -- the other ops are still worth having
            io.stderr:write(("%s in %s, %s: %s\n"):format(case.op, case.type, shape_of(case), seconds))
            seconds = math.huge
        end
        local rate = op.passes and op.passes * case.nrow * case.ncol * TYPE_SIZES[case.type] / seconds
        copy_rate = case.op == "copy_from" and rate or copy_rate
        results[i] = { case = case, seconds = seconds, rate = rate, of_copy = rate and rate / copy_rate }
    end
    return results
end

local function time_peer(cases, options)
    local device, path = nerv.device_info(), os.tmpname()
    local request = { device = device.name, threads = device.threads, seed = options.seed, cases = cases }
    request.batch_seconds, request.batches = BATCH_SECONDS, BATCHES
    fs.write(path, json.encode(request))
    -- nerv keeps OpenBLAS to one thread, which the peer must not inherit.
    local command = "env -u OPENBLAS_NUM_THREADS %s '%storch_ops.py' %s"
    local pipe = assert(io.popen(command:format(options.python, nerv.dirname(arg[0]), path)))
    local answer = pipe:read("*a")
    pipe:close()
    os.remove(path)
    return json.decode(answer, "what torch_ops.py printed")
end

-- By time against PyTorch, or else by the share of the copy's bandwidth.
local function worse(a, b)
    local gap_a, gap_b = a.gap or 0, b.gap or 0
    if gap_a ~= gap_b then
        return gap_a > gap_b
    end
    return (a.of_copy or math.huge) < (b.of_copy or math.huge)
end

local function report(results)
    local function cell(format, value, scale)
        return value and format:format(value * scale) or "-"
    end
    local line = "%-18s %-6s %-19s %12s %12s %7s %8s %8s\n"
    nerv.printf(line, "op", "type", "shape", "nerv us", "PyTorch us", "ratio", "GB/s", "of copy")
    table.sort(results, worse)
    for _, r in ipairs(results) do
        local times = { cell("%.3f", r.seconds, 1e6), cell("%.3f", r.peer, 1e6), cell("%.2f", r.gap, 1) }
        local rates = { cell("%.1f", r.rate, 1e-9), cell("%.0f%%", r.of_copy, 100) }
        nerv.printf(line, r.case.op, r.case.type, shape_of(r.case), times[1], times[2], times[3], rates[1], rates[2])
    end
end

local options = parse_options()
for name in pairs(core.map_ops) do
    assert(ops.by_name[name], name .. " needs an entry in op_list.lua")
end
local cases = list_cases(options)
local results = time_ours(cases, options.seed)
local device = nerv.device_info()
nerv.printf("%s (%s), %d threads, %s\n", device.name, device.hardware, device.threads, device.libraries)
if options.python then
    local peer = time_peer(cases, options)
    for i, result in ipairs(results) do
        result.peer = tonumber(peer.seconds[i])
        result.gap = result.peer and result.seconds / result.peer
    end
    nerv.printf("PyTorch %s; a ratio above 1 means that it is faster\n", peer.version)
end
report(results)
for _, result in ipairs(results) do
    assert(result.seconds < math.huge, "some ops failed")
end
