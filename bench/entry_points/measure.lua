-- The time and peak memory of a Lua call or a command, as { seconds, megabytes }.
local ffi = require("ffi")
local fs = require("nerv.fs")
local peak_megabytes = nerv.include("../peak_megabytes.lua")

ffi.cdef([[
    struct usage { long user[2], system[2], peak_kilobytes, others[13]; };
    int posix_spawnp(int *pid, const char *file, void *actions, void *attributes, const char **argv, char **envp);
    int wait4(int pid, int *status, int options, struct usage *usage);
    int malloc_trim(size_t pad);
    extern char **environ;
]])

local RUN_SECONDS, BATCH_SECONDS = { 5, 0.1, 0 }, 0.002

local measure = {}

-- The first run pays for fresh pages and for compiling. Each further one is made unless the time is long already.
local function least_of_runs(run)
    local least = math.huge
    for _, enough in ipairs(RUN_SECONDS) do
        least = math.min(least, run())
        if least > enough then
            break
        end
    end
    return least
end

-- Runs a line of the shell, which has to succeed, and returns its processor time and peak memory.
function measure.shell(line, log)
    local words = { "sh", "-c", ("{ %s; } >/dev/null 2>%s"):format(line, log) }
    local pid, status, usage = ffi.new("int[1]"), ffi.new("int[1]"), ffi.new("struct usage")
    assert(ffi.C.posix_spawnp(pid, "sh", nil, nil, ffi.new("const char *[4]", words), ffi.C.environ) == 0)
    if ffi.C.wait4(pid[0], status, 0, usage) < 0 or status[0] ~= 0 then
        error(("%s failed:\n%s"):format(line, fs.read(log):sub(-500)), 0)
    end
    local seconds = tonumber(usage.user[0] + usage.system[0]) + tonumber(usage.user[1] + usage.system[1]) / 1e6
    return seconds, tonumber(usage.peak_kilobytes) / 1024
end

function measure.command(line, log, by_wall)
    local result = {}
    result.seconds = least_of_runs(function()
        local start = nerv.now()
        local seconds, megabytes = measure.shell(line, log)
        result.megabytes = megabytes
        return by_wall and nerv.now() - start or seconds
    end)
    return result
end

local function forget_peak()
    collectgarbage()
    ffi.C.malloc_trim(0)
    local file = io.open("/proc/self/clear_refs", "w")
    if file then
        file:write("5")
        file:close()
    end
end

function measure.call(call)
    local clock, count, result = nerv.device_info().is_gpu and nerv.now or os.clock, 1, {}
    forget_peak()
    local before = peak_megabytes()
    result.seconds = least_of_runs(function()
        local start = clock()
        for _ = 1, count do
            call()
        end
        nerv.synchronize()
        local seconds = math.max(clock() - start, 1e-6) / count
        result.megabytes = result.megabytes or math.max(0, peak_megabytes() - before)
        count = math.ceil(BATCH_SECONDS / seconds)
        return seconds
    end)
    return result
end

return measure
