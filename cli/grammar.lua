---The command line's outer form: the commands, and the options that hold for all of them and for scripts.
local core = require("nerv.core")

local grammar = {}

---A command is the module nerv.cli.NAME, a function of the arguments after its name and of the executable's path.
---It returns an exit status, or nothing for success.
grammar.COMMANDS = {
    { "init", "[RECIPE [DIR]]", "copy a recipe to start from, or list them" },
    { "train", "CONFIG.lua [key=value]...", "train a model" },
    { "check", "CONFIG.lua [key=value]...", "list the faults of a config's data" },
    { "decode", "MODEL DATA_DIR|AUDIO...", "print the words in recordings" },
    { "align", "MODEL DATA_DIR", "print the times of a transcript's words, as CTM" },
    { "forward", "MODEL RSPEC WSPEC", "write posteriors or log-likelihoods" },
    { "score", "[--mode=M] REF HYP", "print the word error rate" },
    { "feats", "fbank|mfcc WAV_RSPEC WSPEC", "compute features, with Kaldi's options" },
    { "copy", "RSPEC WSPEC", "copy matrices between Kaldi's and HTK's formats" },
    { "convert", "IN OUT", "convert a model to another format" },
    { "info", "[MODEL]", "list devices and libraries, or a model's layers" },
    { "complete", "-- [WORD]...", "list what may come next, for a shell's Tab key" },
}

---These may stand before a script, or anywhere on a command's line. `takes` names their value.
local OPTIONS = {
    { "--device", "auto, the default, takes a GPU if there is one; cuda:N names one", takes = "{auto,cpu,cuda}" },
    { "--threads", "threads for work on the CPU (default: all cores)", takes = "N" },
    { "--require", "run a Lua file or module first, to define a model's own layers", takes = "FILE" },
    { "--profile", "print the time of each layer and op at the end" },
    { "--no-plan", "run every layer plainly: no fusion, buffer reuse or CUDA graphs" },
}

local EXAMPLE = [[
Example: nerv init digits my-digits
`nerv COMMAND --help` gives a command's own options, and an example.]]

---@param list table[]
---@return table<string, table> entries by their first field
local function by_name(list)
    local entries = {}
    for _, entry in ipairs(list) do
        entries[entry[1]] = entry
    end
    return entries
end

grammar.commands = by_name(grammar.COMMANDS)
local options = by_name(OPTIONS)

---@return table parser argparse's, of the global options
function grammar.parser()
    local lines = { "Commands:" }
    for _, command in ipairs(grammar.COMMANDS) do
        lines[#lines + 1] = ("   %-34s %s"):format(command[1] .. " " .. command[2], command[3])
    end
    lines[#lines + 1] = ("   %-34s %s\n\n%s"):format(
        "SCRIPT.lua [args]",
        "run a script; without one, a prompt",
        EXAMPLE
    )
    local parser = require("argparse")("nerv", "A Lua-scriptable matrix toolkit for training speech models.")
    parser:usage("Usage: nerv [options] [COMMAND | SCRIPT.lua] [args]"):epilog(table.concat(lines, "\n"))
    for _, option in ipairs(OPTIONS) do
        local element = option.takes and parser:option(option[1]):argname(option.takes) or parser:flag(option[1])
        element:description(option[2]):count(option[1] == "--require" and "*" or "0-1")
    end
    parser:flag("--version", "print the version"):action(function()
        print("nerv " .. core.version)
        os.exit(0)
    end)
    return parser
end

---Separates the global options from the command or script and its own arguments, which are all that follow "--".
---@param arguments string[]
---@return string[] global
---@return string[] rest
function grammar.split(arguments)
    local global, rest, ended, i = {}, {}, false, 1
    while arguments[i] do
        local word = arguments[i]
        local option = options[word:match("^[^=]*")]
        local is_global = not ended and (#rest == 0 and word:match("^%-.") or option and grammar.commands[rest[1]])
        table.insert(is_global and global or rest, word)
        if is_global and option and option.takes and word == option[1] then
            i = i + 1
            global[#global + 1] = arguments[i]
        end
        ended, i = ended or word == "--", i + 1
    end
    return global, rest
end

return grammar
