---Time per layer and per op. While this is on, every op is waited for and nothing is captured or overlapped, so
---the parts add up to more than a real step. Each part is also an NVTX range.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local log = require("nerv.log")
require("nerv.matrix")

local profile = { enabled = false }

---@alias nerv.Timings table<string, {calls: integer, seconds: number}>

---@type table<string, nerv.Timings>
local timings = { layer = {}, op = {} }

---The methods of a matrix that queue none.
profile.NOT_OPS = { nrow = 1, ncol = 1, dim = 1, rows = 1, cols = 1, get_dataref_value = 1 }

---The functions of nerv.core that queue work on a device.
profile.CORE_OPS = [[
    mul apply_gradient apply_gradients clip_gradients sum_gradients guard_advance sum_ranks await_sums
    cross_entropy ctc tally row_sum row_max column_sum softmax one_hot transpose repack random dropout
    evaluate reduce_utterances stack unfold pool_frames look_up sum_by_index orthogonal_step
    batch_norm track_moments layer_norm glu depthwise attend mark_positions recur_forward recur_backward
]]

---@param record table
---@param place nerv.Place
---@param start number
---@param ok boolean
---@param ... any
---@return any ...
local function stop(record, place, start, ok, ...)
    core.mark_range(place)
    if not ok then
        error((...), 0)
    end
    core.wait(place)
    record.calls, record.seconds = record.calls + 1, record.seconds + core.now() - start
    return ...
end

---@param kind string
---@param name string
---@param place nerv.Place
---@param action function
---@param ... any
---@return any ...
local function time(kind, name, place, action, ...)
    local record = timings[kind][name] or { calls = 0, seconds = 0 }
    timings[kind][name] = record
    core.wait(place)
    core.mark_range(place, name)
    return stop(record, place, core.now(), pcall(action, ...))
end

---@param name string
---@param place nerv.Place
---@param action function
---@param ... any
function profile.time_layer(name, place, action, ...)
    time("layer", name, place, action, ...)
end

---@param holder table
---@param name string
local function instrument(holder, name)
    local op = holder[name]
    holder[name] = function(...)
        local args = ...
        local label = type(args) == "table" and args.update and "mul + update" or name
        return time("op", label, core.compute_is_open() and "compute" or "host", op, ...)
    end
end

function profile.start()
    if profile.enabled then
        return
    end
    profile.enabled = true
    for name in pairs(core.matrix_methods) do
        if not profile.NOT_OPS[name] then
            instrument(class.get("nerv.Matrix"), name)
        end
    end
    for name in profile.CORE_OPS:gmatch("%S+") do
        instrument(core, name)
    end
end

function profile.clear()
    timings = { layer = {}, op = {} }
end

function profile.print()
    for _, kind in ipairs({ "layer", "op" }) do
        local records, total = timings[kind], 0
        local names = check.sorted_keys(records)
        for _, name in ipairs(names) do
            total = total + records[name].seconds
        end
        table.sort(names, function(a, b)
            return records[a].seconds > records[b].seconds
        end)
        if #names > 0 then
            log.info("%10s %6s %9s %11s  %s", "seconds", "share", "calls", "us per call", kind)
        end
        for _, name in ipairs(names) do
            local seconds, calls = records[name].seconds, records[name].calls
            log.info(
                "%10.4f %5.1f%% %9d %11.1f  %s",
                seconds,
                100 * seconds / total,
                calls,
                1e6 * seconds / calls,
                name
            )
        end
    end
end

local Matrix = class.get("nerv.Matrix")
Matrix.print_profile, Matrix.clear_profile = profile.print, profile.clear

return profile
