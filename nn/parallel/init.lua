---`nerv.parallel`: the processes that mpirun or srun has started together, and what they do together. Every rank has
---to make the same calls in the same order. Without a launcher there is one rank, and the calls cost nothing.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local cores = require("nerv.parallel.cores")
local device = require("nerv.device")
local launcher = require("nerv.launcher")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local random = require("nerv.random")

---@class nerv.parallel
---@field rank integer from 0
---@field size integer
---@field started boolean
---@field link? string what carries the sums
---@field staged boolean sums on the GPU go through the host
local parallel = { rank = 0, size = 1, started = false, staged = false }

---How long a failing rank leaves the first word to rank 0, which often has the same thing to say. mpirun takes a
---second to end the others.
local DEFERENCE_SECONDS = 2

---@param value any
---@return boolean
local function are_numbers(value)
    for _, item in pairs(type(value) == "table" and value or {}) do
        if type(item) ~= "number" then
            return false
        end
    end
    return type(value) == "table"
end

---@param value number[]|string lists need one length on all ranks
---@return any[] values by rank, from index 1
function parallel.gather(value)
    local kind = type(value)
    check.that(kind == "string" or are_numbers(value), value, "gather: the value", "a string or a list of numbers")
    return parallel.started and (kind == "table" and core.gather_numbers or core.gather_strings)(value) or { value }
end

function parallel.barrier()
    parallel.gather({ 0 })
end

---Whether all ranks give the same.
---@param text string
---@return boolean
function parallel.agree(text)
    for _, other in ipairs(parallel.gather(text)) do
        if other ~= text then
            return false
        end
    end
    return true
end

---@param numbers number[]
---@param combine fun(a: number, b: number): number
---@return number[]
local function reduce(numbers, combine)
    local result = {}
    for _, list in ipairs(parallel.gather(numbers)) do
        for i, number in ipairs(list) do
            result[i] = result[i] and combine(result[i], number) or number
        end
    end
    return result
end

---@param numbers number[]
---@return number[] each one's largest on any rank
function parallel.max(numbers)
    return reduce(check.that(are_numbers(numbers), numbers, "max: the value", "a list of numbers"), math.max)
end

---@param a number
---@param b number
---@return number
local function add(a, b)
    return a + b
end

---Replaces a row by its sum over the ranks, as nerv_sum_ranks does.
---@param row nerv.Matrix
function parallel.sum_row(row)
    if parallel.staged and row.place ~= "host" then
        local copy = row:to("cpu")
        core.sum_ranks(copy)
        row:convert(copy)
    else
        core.sum_ranks(row)
    end
end

---Replaces matrices by the sums over the ranks of `weight` times them.
---@param matrices nerv.Matrix[] those of one class that follow one another travel together
---@param weight number this rank's
function parallel.mix(matrices, weight)
    local run = {}
    for i, m in ipairs(matrices) do
        run[#run + 1] = m
        if getmetatable(matrices[i + 1]) ~= getmetatable(m) then
            local row, parts = core.new_bundle(run)
            for j, part in ipairs(weight ~= 0 and parts or {}) do
                part:scale(run[j], weight)
            end
            parallel.sum_row(row)
            for j, part in ipairs(parts) do
                run[j]:convert(part)
            end
            run = {}
        end
    end
end

---@generic T
---@param value T a list of numbers, or a matrix, which is changed in place
---@return T sum over the ranks
function parallel.sum(value)
    if not class.is_type(value, "nerv.Matrix") then
        return reduce(check.that(are_numbers(value), value, "sum: the value", "a matrix or a list of numbers"), add)
    elseif parallel.started then
        parallel.mix({ value }, 1)
    end
    return value
end

---@generic T
---@param value T a string, for which the other ranks may give nil, or a matrix, which is changed in place
---@param root? integer the rank whose value all get; 0 by default
---@return T
function parallel.broadcast(value, root)
    root = check.integer(root or 0, "broadcast: the root", 0)
    check.that(root < parallel.size, root, "broadcast: the root", "below " .. parallel.size)
    if not class.is_type(value, "nerv.Matrix") then
        local given = parallel.rank ~= root and "" or value
        check.that(type(given) == "string", given, "broadcast: the value", "a matrix or a string")
        return parallel.gather(given)[root + 1]
    elseif parallel.started then
        local m = value --[[@as nerv.Matrix]]
        local copy = matrix.class("host", m.element_type)(m:nrow(), m:ncol())
        copy:convert(m)
        core.broadcast_matrix(copy, root)
        m:convert(copy)
    end
    return value
end

---Calls `action` on rank 0, as if there were no others, while those wait.
---@generic T
---@param action fun(): T
---@return T? result nil on the others
function parallel.alone(action)
    check.that(type(action) == "function", action, "alone: the argument", "a function")
    local size, started, ok, result = parallel.size, parallel.started, true, nil
    if parallel.rank == 0 then
        parallel.size, parallel.started = 1, false
        ok, result = pcall(action)
        parallel.size, parallel.started = size, started
    end
    if not ok then
        error(result, 0)
    end
    parallel.barrier()
    return result
end

---This rank's part of `count` things. Parts differ by one at most, and the larger come first.
---@param count integer
---@return integer first from 0
---@return integer last one past it
function parallel.share(count)
    local each, rest = math.floor(check.integer(count, "share: the count", 0) / parallel.size), count % parallel.size
    local first = each * parallel.rank + math.min(rest, parallel.rank)
    return first, first + each + (parallel.rank < rest and 1 or 0)
end

---@param uuid string this rank's GPU's
---@return string? reason why NCCL cannot join the ranks
local function without_nccl(uuid)
    local seen = {}
    for _, other in ipairs(parallel.gather(uuid)) do
        if seen[other] then
            return "ranks share a GPU"
        end
        seen[other] = true
    end
    local loaded, reason = false, "NERV_NCCL is 0"
    if os.getenv("NERV_NCCL") ~= "0" then
        loaded, reason = core.load_links()
    end
    for _, other in ipairs(parallel.gather(loaded and "" or reason)) do
        if other ~= "" then
            return other
        end
    end
end

---@return string how the ranks' sums travel
local function join_devices()
    local info = device.info()
    if not parallel.agree(tostring(info.is_gpu)) then
        check.fail("some ranks have a GPU and some have none; they need to be alike, as with --device cpu")
    elseif not info.is_gpu then
        return "MPI"
    end
    local reason = without_nccl(info.uuid)
    parallel.staged = reason ~= nil
    if not reason then
        core.link_gpus()
    end
    return reason and ("MPI, through the host (%s)"):format(reason) or "NCCL"
end

---Joins the other ranks, if a launcher has started this process. It opens the compute device.
---@return string? link what joins them
function parallel.start()
    local launched = launcher.size()
    if parallel.link or not launched then
        return parallel.link
    end
    parallel.rank, parallel.size = core.open_ranks()
    parallel.started, random.rank = true, parallel.rank
    if parallel.size ~= launched then
        local format = "%d processes were launched, but MPI joins %d; use this MPI's own mpirun, or srun --mpi=pmix"
        check.fail(format, launched, parallel.size)
    end
    local own = cores.describe()
    local all = parallel.gather(own)
    if not device.threads_chosen then
        core.set_threads(math.min(cores.share(own, all), device.info("host").threads))
    end
    local looks = parallel.rank == 0 and not device.threads_chosen and os.getenv("OMPI_MCA_orte_bound_at_launch")
    local unused = looks and cores.unused(all) or 0
    if unused >= parallel.size then
        log.warning("mpirun's binding leaves %d of the cores idle; --bind-to none lets the ranks use them", unused)
    end
    log.muted = parallel.rank > 0
    parallel.link = join_devices()
    log.muted = false
    return parallel.link
end

---Reports an error that ends this process, and ends the other ranks, which may be waiting for it.
---@param message any
function parallel.abort(message)
    local who = parallel.rank > 0 and ("rank %d: "):format(parallel.rank) or ""
    log.status(nil)
    core.abort_ranks(("nerv: %s%s"):format(who, message), parallel.rank > 0 and DEFERENCE_SECONDS or 0)
end

return parallel
