---The command line: global options, then a command or a script.
require("nerv.prelude")

local check = require("nerv.check")
local nerv = require("nerv")

---A command is the module nerv.cli.NAME, a function of the arguments that follow its name.
---It returns an exit status, or nothing for success.
local COMMANDS = {
    { "train", "CONFIG.lua [key=value]...", "train a model" },
    { "check", "CONFIG.lua [key=value]...", "list the faults of a config's data" },
    { "decode", "MODEL DATA_DIR|AUDIO...", "print the words in recordings" },
    { "align", "MODEL DATA_DIR", "print the times of a transcript's words, as CTM" },
    { "forward", "MODEL RSPEC WSPEC", "write posteriors or log-likelihoods, with Kaldi's options" },
    { "score", "[--mode=M] REF HYP", "print the word error rate" },
    { "feats", "fbank|mfcc WAV_RSPEC WSPEC", "compute features, with Kaldi's options" },
    { "copy", "RSPEC WSPEC", "copy matrices between Kaldi's and HTK's formats" },
    { "convert", "IN OUT", "convert models: .safetensors, .nerv, .nnet" },
    { "info", "[MODEL]", "list devices and libraries, or a model's layers" },
}

---The options that may stand before a script, or anywhere on a command's line. `takes` names their value.
local OPTIONS = {
    { "--device", "auto (the default), cpu, cuda or cuda:N", takes = "NAME" },
    { "--threads", "threads for work on the CPU (default: all cores)", takes = "N" },
    { "--require", "run a Lua file or module first, to define a model's own layers", takes = "FILE" },
    { "--profile", "print the time of each layer and op at the end" },
    { "--no-plan", "run every layer plainly: no fusion, buffer reuse or CUDA graphs" },
}

---@param list table[]
---@param name string?
---@return table?
local function find(list, name)
    for _, entry in ipairs(list) do
        if entry[1] == name then
            return entry
        end
    end
end

---@return table parser
local function global_parser()
    local lines = { "Commands:", ("   %-34s %s"):format("SCRIPT.lua [args]", "run a script; without one, a prompt") }
    for _, command in ipairs(COMMANDS) do
        lines[#lines + 1] = ("   %-34s %s"):format(command[1] .. " " .. command[2], command[3])
    end
    local parser = require("argparse")("nerv", "A Lua-scriptable matrix toolkit for training speech models.")
    parser:usage("Usage: nerv [options] [COMMAND | SCRIPT.lua] [args]"):epilog(table.concat(lines, "\n"))
    for _, option in ipairs(OPTIONS) do
        local element = option.takes and parser:option(option[1]):argname(option.takes) or parser:flag(option[1])
        element:description(option[2]):count(option[1] == "--require" and "*" or "0-1")
    end
    parser:flag("--version", "print the version"):action(function()
        print("nerv " .. nerv.version)
        os.exit(0)
    end)
    return parser
end

---Separates the global options from the command or script and its own arguments.
---@param arguments string[]
---@return string[] global
---@return string[] rest
local function split(arguments)
    local global, rest, i = {}, {}, 1
    while arguments[i] do
        local word = arguments[i]
        local option = find(OPTIONS, word:match("^[^=]*"))
        local is_global = #rest == 0 and word:match("^%-.") or option and find(COMMANDS, rest[1])
        table.insert(is_global and global or rest, word)
        if is_global and option and option.takes and word == option[1] then
            i = i + 1
            global[#global + 1] = arguments[i]
        end
        i = i + 1
    end
    return global, rest
end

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
    local global, rest = split(arguments)
    local options = #global > 0 and global_parser():parse(global) or {}
    apply(options)
    local name, status = table.remove(rest, 1), nil
    if find(COMMANDS, name) then
        status = require("nerv.cli." .. name)(rest)
    elseif name and name:match("^%w+$") and not io.open(name) then
        local names = {}
        for _, command in ipairs(COMMANDS) do
            names[command[1]] = true
        end
        check.fail('"%s" is neither a file nor a command; %s', name, check.suggest(name, names))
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
