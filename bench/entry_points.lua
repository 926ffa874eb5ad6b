-- Times every command and every Lua entry point on a small input and on one 20 times as large, worst gap first.
--   nerv bench/entry_points.lua [--device cuda] [--kaldi DIR] [--only PATTERN...] [--help]
--
-- entry_points/cases.lua has the cases, and the files beside it make what they read. A time is the least of up to three
-- runs: processor time, user plus system, or wall time on a GPU. Files are in the page cache. Waits for the disk are
-- not in processor time.
--   growth  the large time over the small one: 20 is linear, less is a fixed cost, and 400 is quadratic
--   MB      resident memory at its peak: all of a command's, or what a Lua call adds, in a process of its own
--   gap     the large time over that of the case's floor: Kaldi's program, or the least that must be done to the same
--           data, such as reading it. Without --kaldi, a case with one of Kaldi's programs gets no gap
-- An entry point is a function of `nerv`, of its tables or of one of its classes. It counts as timed if a case, or one
-- of ops.lua, calls it at any depth. The last lines name those that none does, and the commands without a case.
local fs = require("nerv.fs")
local json = require("nerv.json")
local cases = nerv.include("entry_points/cases.lua")
local coverage = nerv.include("entry_points/coverage.lua")
local open_inputs = nerv.include("entry_points/inputs.lua")
local measure = nerv.include("entry_points/measure.lua")

local SMALL, LARGE = 1, 20
-- Those would hold Kaldi's products to older instructions.
local KALDI_PREFIX = "env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE "

local parser = require("argparse")("bench/entry_points.lua")
parser:option("--device", "that of the cases", "cpu")
parser:option("--threads", "theirs likewise", "1")
parser:option("--only", "Lua patterns for the names of the cases to time"):args("+")
parser:option("--kaldi", "the folder of Kaldi's programs")
parser:option("--keep", "a folder in which the inputs stay from run to run")
parser:option("--job", "what this script hands to the processes that it starts"):hidden(true)
local options = parser:parse()

local function is_command(source)
    return source:find("^! ") ~= nil
end

-- The other cases are still worth having if one fails.
local function attempt(action, ...)
    local ok, result = pcall(action, ...)
    return ok and result or { failure = tostring(result) }
end

-- ---- Jobs, which have processes of their own so that this one stays small ----

local jobs = {}

-- Makes the files, and spells out the commands.
function jobs.prepare(folder, sources)
    local commands = {}
    for _, scale in ipairs({ SMALL, LARGE }) do
        local inputs = open_inputs(folder, scale)
        for _, source in ipairs(sources) do
            commands[scale .. source] = inputs.with_paths(source):match("^! (.*)")
        end
    end
    return commands
end

function jobs.follow(folder, sources)
    local inputs = open_inputs(folder, SMALL)
    for _, source in ipairs(sources) do
        if not is_command(source) then
            coverage.follow(select(2, pcall(inputs.compile, source)))
        end
    end
    return coverage.result()
end

function jobs.time(folder, sources, scales)
    local results, inputs = {}, {}
    for _, source in ipairs(sources) do
        for _, scale in ipairs(scales) do
            inputs[scale] = inputs[scale] or open_inputs(folder, scale)
            results[scale .. source] = attempt(function()
                return measure.call(inputs[scale].compile(source))
            end)
        end
    end
    return results
end

if options.job then
    local job = json.decode(fs.read(options.job))
    return fs.write(options.job, json.encode(jobs[job[1]](unpack(job, 2))))
end

-- ---- The run ----

local folder = options.keep or io.popen("mktemp -d"):read()
local executable, is_gpu =
    ("%s --device %s --threads %s"):format(arg[-1], options.device, options.threads), options.device ~= "cpu"

local function run_job(...)
    local path = folder .. "/job.json"
    fs.write(path, json.encode({ ... }))
    measure.shell(("%s %s --job %s"):format(executable, arg[0], path), folder .. "/log")
    return json.decode(fs.read(path))
end

local function time_all(chosen, commands)
    local results, calls, floors = {}, {}, {}
    local function time_command(scale, source)
        local program, arguments = commands[scale .. source]:match("^(%S+)(.*)")
        local path = program == "nerv" and executable or program == "wc" and "LC_ALL=C wc"
        path = path or options.kaldi and KALDI_PREFIX .. options.kaldi .. "/" .. program
        if path and not results[scale .. source] then
            results[scale .. source] = attempt(measure.command, path .. arguments, folder .. "/log", is_gpu)
        end
    end
    local function time_calls(sources, scales)
        for key, result in pairs(sources[1] and run_job("time", folder, sources, scales) or {}) do
            results[key] = result
        end
    end
    for _, case in ipairs(chosen) do
        if is_command(case.source) then
            time_command(SMALL, case.source)
            time_command(LARGE, case.source)
        elseif is_gpu then -- starting CUDA for each would take longer than the cases
            table.insert(calls, case.source)
        else
            time_calls({ case.source }, { SMALL, LARGE })
        end
        if is_command(case.floor) then
            time_command(LARGE, case.floor)
        elseif not floors[case.floor] then
            floors[case.floor], floors[#floors + 1] = true, case.floor
        end
    end
    time_calls(calls, { SMALL, LARGE })
    time_calls({ unpack(floors) }, { LARGE })
    return results
end

-- Returns whether all cases have run.
local function report(chosen, results)
    local rows, failures = {}, {}
    for _, case in ipairs(chosen) do
        local small, large = results[SMALL .. case.source], results[LARGE .. case.source]
        local floor = results[LARGE .. case.floor] or { seconds = math.huge }
        local failure = small.failure or large.failure or floor.failure
        if failure then
            failures[#failures + 1] = ("%s failed: %s\n"):format(case.name, failure)
        else
            rows[#rows + 1] = { case = case, small = small, large = large, gap = large.seconds / floor.seconds }
        end
    end
    table.sort(rows, function(a, b)
        return a.gap > b.gap or a.gap == b.gap and a.case.name < b.case.name
    end)
    local header = { "case", "small ms", "large ms", "growth", "MB", "MB", "gap", "floor" }
    nerv.printf("%-36s %9s %9s %6s %5s %5s %7s  %s\n", unpack(header))
    for _, row in ipairs(rows) do
        local small, large, floor = row.small, row.large, row.case.floor
        nerv.printf("%-36s %9.2f %9.2f ", row.case.name, 1e3 * small.seconds, 1e3 * large.seconds)
        nerv.printf("%6.1f %5.0f %5.0f ", large.seconds / small.seconds, small.megabytes, large.megabytes)
        local gap = row.gap > 0 and ("%.2f"):format(row.gap) or "-"
        nerv.printf("%7s  %s\n", gap, floor:match("^! (%S+)") or floor:match("([%w_]+)%("))
    end
    io.write(table.concat(failures))
    return #failures == 0
end

local chosen, sources = {}, {}
for _, case in ipairs(cases) do
    for _, pattern in ipairs(options.only or { "" }) do
        if case.name:find(pattern) and chosen[#chosen] ~= case then
            chosen[#chosen + 1], sources[#sources + 1], sources[#sources + 2] = case, case.source, case.floor
        end
    end
end
assert(chosen[1], "no case has such a name")
fs.make_dirs(folder)
local all_ran = report(chosen, time_all(chosen, run_job("prepare", folder, sources)))
if not options.only then
    coverage.report(run_job("follow", folder, sources), cases)
end
if not options.keep then
    os.execute("rm -r " .. fs.quote(folder))
end
assert(all_ran, "some cases failed")
