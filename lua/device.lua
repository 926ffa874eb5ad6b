---The choice of the device that the CuMatrix classes compute on. It is opened on first use, so a run that keeps
---to host matrices never starts CUDA.
local check = require("nerv.check")
local core = require("nerv.core")
local launcher = require("nerv.launcher")
local log = require("nerv.log")

local device = {}

local choice = "auto"

core.on_first_compute(function()
    if choice == "cpu" then
        core.open_compute()
        return
    end
    local index = tonumber(choice:match(":(%d+)"))
    local opened, reason = core.open_compute(index or launcher.local_rank(), not index)
    if opened then
        return
    elseif choice ~= "auto" then
        check.fail("the device %s was asked for, but %s", choice, reason)
    end
    log.info("no GPU (%s): computing on the CPU", reason)
    core.open_compute()
end)

---Chooses the device, before the first CuMatrix is made.
---@param name string "auto", "cpu", "cuda" or "cuda:N"
function device.select(name)
    local valid = name == "auto" or name == "cpu" or name == "cuda" or tostring(name):match("^cuda:%d+$")
    check.that(valid, name, "the device", '"auto", "cpu", "cuda" or "cuda:N"')
    if core.compute_is_open() and name ~= choice then
        check.fail("the device %s is already in use; choose it before making a CuMatrix", device.info().name)
    end
    choice = name
end

---Settles "auto" on the CPU, for a job that takes less time than a GPU needs to start.
function device.prefer_cpu()
    choice = choice == "auto" and not core.compute_is_open() and "cpu" or choice
end

---Whether the user has asked for a number of threads.
device.threads_chosen = os.getenv("OMP_NUM_THREADS") ~= nil

---@param threads integer for work on the CPU
function device.set_threads(threads)
    core.set_threads(threads)
    device.threads_chosen = true
end

---@param place? nerv.Place the compute device by default
---@return nerv.DeviceInfo
function device.info(place)
    return core.device_info(place or "compute")
end

---Waits for all queued work and raises any fault that it met.
function device.synchronize()
    if core.compute_is_open() then
        core.wait("compute")
    end
end

return device
