-- Gives the CPU a GPU's manners, so that the planner's side of capture and lanes is tested on any machine. A recorded
-- op runs only when replayed, and an op on a side lane as late as it may: when the lane is joined.
local check = require("nerv.check")
local core = require("nerv.core")
local profile = require("nerv.profile")

local READS = { get_elem = 1, to_table = 1, sum = 1, norm = 1 }

-- Returns a function that undoes it.
return function()
    local restorers, lanes, lane, recording = {}, {}, 0, nil
    local function replace(holder, name, replacement)
        local original = holder[name]
        holder[name] = function(...)
            return replacement(original, ...)
        end
        restorers[#restorers + 1] = function()
            holder[name] = original
        end
    end
    local function queue(op, ...)
        local list = lane > 0 and lanes[lane] or recording
        if not list then
            return op(...)
        end
        list[#list + 1] = { op = op, count = select("#", ...), ... }
    end
    local function run(list)
        for _, call in ipairs(list) do
            local site = type(call[1]) == "table" and call[1].site
            check.context(site or "queued work", queue, call.op, unpack(call, 1, call.count))
        end
    end
    local function read(op, ...)
        assert(not recording, "a read during a capture")
        return op(...)
    end

    for name in pairs(core.matrix_methods) do
        if not profile.NOT_OPS[name] then
            replace(nerv.Matrix, name, READS[name] and read or queue)
        end
    end
    for name in profile.CORE_OPS:gmatch("%S+") do
        replace(core, name, queue)
    end
    replace(core, "new_matrix", function(original, ...)
        local m = original(...)
        m:fill(0) -- a replay repeats this too
        return m
    end)
    replace(core, "device_info", function(original, place)
        local info = original(place)
        info.is_gpu = true
        return info
    end)
    replace(core, "use_lane", function(_, _, target)
        lane, lanes[target] = target, lanes[target] or {}
    end)
    replace(core, "join_lane", function(_, _, target)
        local late = lanes[target] or {}
        lane, lanes[target] = 0, nil
        run(late)
    end)
    replace(core, "sum_ranks", function(original, m, in_background)
        for target = 1, in_background and core.lane_count - 1 or 0 do
            core.join_lane(m.place, target)
        end
        original(m, in_background)
    end)
    replace(core, "record", function(_, _, action)
        local list = {}
        recording = list
        local ok, message = pcall(action)
        recording = nil
        return ok and list or error(message, 0)
    end)
    replace(core, "replay", function(_, list)
        run(list)
    end)

    return function()
        for _, restore in ipairs(restorers) do
            restore()
        end
    end
end
