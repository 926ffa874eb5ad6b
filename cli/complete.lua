---`nerv complete`: the words that may stand last on a command line. The scripts of packaging/completion call it.
local grammar = require("nerv.cli.grammar")
local help = require("nerv.cli.help")

---@alias nerv.Completion {name: string, description: string?}

---@param words string[]
---@param prefix string for each of them
---@return nerv.Completion[]
local function plain(words, prefix)
    local candidates = {}
    for i, word in ipairs(words) do
        candidates[i] = { name = prefix .. word }
    end
    return candidates
end

---The options that hold after the words so far, and the command's subcommands if one of those comes next.
---@param rest string[] the command, if there is one yet, and its arguments
---@param executable string
---@return nerv.HelpOption[] options
---@return string[] subcommands
local function vocabulary(rest, executable)
    local options, subcommands = {}, {}
    if rest[1] then
        local text = help.text(executable, { rest[1], rest[2] and rest[2]:match("^%l+$") })
        options, subcommands = help.options(text), rest[2] and {} or help.subcommands(text)
    end
    for _, option in ipairs(help.options(grammar.parser():get_help())) do
        if not (rest[1] and option.name == "--version") then
            options[#options + 1] = option
        end
    end
    return options, subcommands
end

---@param before string[] the whole words
---@param word string the one that is being typed
---@param executable string
---@return nerv.Completion[] candidates not only those that match; none where a file's name is wanted
local function candidates_after(before, word, executable)
    local _, rest = grammar.split(before)
    if rest[1] and not grammar.commands[rest[1]] then
        return {} -- a script's own arguments
    end
    local options, subcommands = vocabulary(rest, executable)
    for _, option in ipairs(options) do
        if option.takes_value and option.name == before[#before] then
            return plain(option.choices, "")
        elseif option.name == word:match("^(.-)=") then
            return plain(option.choices, option.name .. "=")
        end
    end
    if word:find("^%-") then
        return options
    elseif rest[1] then
        return plain(subcommands, "")
    end
    local commands = {}
    for i, command in ipairs(grammar.COMMANDS) do
        commands[i] = { name = command[1], description = command[3] }
    end
    return commands
end

---@param arguments string[]
---@param executable string
return function(arguments, executable)
    local parser = require("argparse")("nerv complete", "List what the last word may become, each with its meaning.")
    parser:usage("Usage: nerv complete -- [WORD]...")
    parser:argument("words", "a command line without its first word; nothing is listed where a file fits"):args("*")
    parser:epilog("Example: nerv complete -- decode --le")
    local words = parser:parse(arguments).words
    local word, listed = table.remove(words) or "", {}
    for _, candidate in ipairs(candidates_after(words, word, executable)) do
        local name, description = candidate.name, candidate.description or ""
        if name:sub(1, #word) == word and not listed[name] then
            listed[name] = true
            print(description == "" and name or name .. "\t" .. description)
        end
    end
end
