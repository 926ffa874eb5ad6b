-- Finds the entry points, and those of them that the cases call.
local check = require("nerv.check")
local grammar = require("nerv.cli.grammar")
local ops = nerv.include("../op_list.lua")
require("htk_io")

-- These have nothing to time: they only fail, take a table over, stand in for a subclass's method, help to define a
-- class, or end the process. The last two need several ranks, as in bench/train.lua under mpirun.
local EXEMPT = [[ChunkReader.fail Report.fail Report.restore DataReader.get_data Keyed.at Param.read Param.train_init
    Param.update Param.write Layer.propagate Layer.back_propagate Layer.update ConstantLayer.back_propagate
    ParameterLayer.back_propagate Layer.declare Layer.lesson_in LossLayer.expose_totals parallel.abort parallel.mix
    parallel.sum_row]]

local coverage, called, names = {}, {}, {}

-- Closures of the same lines, such as each class's from_table, are one entry point.
local function identity(entry)
    local info = debug.getinfo(entry, "S")
    return info.what == "C" and entry or info.source .. info.linedefined
end

-- Gives each identity a name. Metamethods are left out: they lead to methods such as __add__.
local function note_entry_points()
    local visited = {}
    local function walk(prefix, members)
        visited[members] = true
        for _, key in ipairs(check.sorted_keys(members)) do
            local member = members[key]
            if type(member) == "function" and (not key:find("^__") or key:find("__$") or key == "__init") then
                names[identity(member)] = names[identity(member)] or prefix .. key
            elseif members == nerv and type(member) == "table" and not visited[member] then
                walk(key .. ".", member)
            end
        end
    end
    walk("", nerv)
end
note_entry_points() -- before profiling replaces some

function coverage.follow(call)
    jit.off() -- compiled code calls no hook
    jit.flush()
    debug.sethook(function()
        called[debug.getinfo(2, "f").func] = true
    end, "c")
    pcall(call)
    debug.sethook()
    jit.on()
end

function coverage.result()
    local operands = ops.operands(nerv.CuMatrixFloat, { nrow = 4, ncol = 4, density = 0.5 })
    for _, op in pairs(ops.by_name) do
        coverage.follow(op.prepare(operands))
    end
    note_entry_points() -- training has loaded more classes
    local result = { timed = 0, missed = {} }
    for entry in pairs(called) do
        result.timed = result.timed + (names[identity(entry)] and 1 or 0)
        names[identity(entry)] = nil
    end
    for _, name in pairs(names) do
        result.missed[name] = true
    end
    for name in EXEMPT:gmatch("%S+") do
        result.missed[name] = nil
    end
    return result
end

function coverage.report(result, cases)
    local missed, commands, timed = check.sorted_keys(result.missed), 0, {}
    for _, case in ipairs(cases) do
        timed[case.source:match("nerv (%l+)") or ""] = true
    end
    for _, command in ipairs(grammar.COMMANDS) do
        commands = commands + (timed[command[1]] and 1 or 0)
        missed[#missed + 1] = not timed[command[1]] and "nerv " .. command[1] or nil
    end
    nerv.printf("%d cases time %d commands and %d entry points\n", #cases, commands, result.timed)
    nerv.printf("without a case: %s\n", missed[1] and table.concat(missed, ", ") or "none")
end

return coverage
