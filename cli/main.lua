---The command line: global options, then a command or a script.
require("nerv.prelude")

local check = require("nerv.check")
local fs = require("nerv.fs")
local grammar = require("nerv.cli.grammar")
local nerv = require("nerv")

---@param options table
local function apply(options)
    nerv.select_device(options.device or "auto")
    if options.device and options.device:match("^cuda") then
        nerv.device_info() -- asking for a GPU that is not there is an error, used or not
    end
    if options.threads then
        nerv.set_threads(options.threads)
    end
    if options.no_plan then
        nerv.set_planning(false)
    end
    if options.profile then
        nerv.start_profile()
    end
    for _, name in ipairs(options.require or {}) do
        if name:match("%.lua$") then
            dofile(name)
        else
            require(name)
        end
    end
end

---@param arguments string[]
---@param executable string
---@return integer? status
local function run(arguments, executable)
    local global, rest = grammar.split(arguments)
    local options = #global > 0 and grammar.parser():parse(global) or {}
    apply(options)
    local name, status = table.remove(rest, 1), nil
    if grammar.commands[name] then
        status = require("nerv.cli." .. name)(rest, executable)
    elseif name and name:match("^%w+$") and (fs.is_directory(name) or not fs.exists(name)) then
        local known = (name == "help" or name == "version") and { ["--" .. name] = true } or grammar.commands
        check.fail('"%s" is neither a file nor a command; %s', name, check.suggest(name, known))
    else
        require("nerv.cli.script")(name, rest, executable)
    end
    nerv.synchronize() -- a fault in queued GPU work must still fail the run
    if options.profile then
        nerv.Matrix.print_profile()
    end
    return status
end

---@param arguments string[]
---@param executable string
---@return integer status
return function(arguments, executable)
    local ok, result = xpcall(run, os.getenv("NERV_TRACEBACK") and debug.traceback or tostring, arguments, executable)
    if ok then
        return result or 0
    elseif nerv.parallel.started then
        nerv.parallel.abort(result)
    end
    require("nerv.log").info("nerv: %s", result)
    return 1
end
