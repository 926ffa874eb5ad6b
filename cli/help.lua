---Reads what `--help` prints. Completion and the man page come from that, and so follow both kinds of parser.
local fs = require("nerv.fs")

local help = {}

---@class nerv.HelpOption
---@field name string with its dashes
---@field description string
---@field takes_value boolean whether the next word is its value
---@field choices string[] the values, where they are few

---@param executable string
---@param words string[] a command's name, and any of its subcommands; none for the executable's own help
---@return string
function help.text(executable, words)
    local pipe = assert(io.popen(("%s %s --help"):format(fs.quote(executable), table.concat(words, " "))))
    local text = pipe:read("*a")
    pipe:close()
    return text
end

---@param list string?
---@return string[]
local function words_of(list)
    local words = {}
    for word in (list or ""):gmatch("[%w_.-]+") do
        words[#words + 1] = word
    end
    return words
end

---The words of which one has to follow the command's name, as in "Usage: nerv feats fbank|mfcc".
---@param text string
---@return string[]
function help.subcommands(text)
    return words_of(text:match("^Usage: nerv %l+ %[?(%l[%w_|.-]*|[%w_.-]+)"))
end

---Takes argparse's "--name", "--name VALUE" and "--name {a,b}", and Kaldi's "--name=DEFAULT".
---@param text string
---@return nerv.HelpOption[]
function help.options(text)
    local options = {}
    -- argparse puts the description of a long option on the next line.
    for line in text:gsub("\n     +", "  "):gsub("%-h, ", ""):gmatch("[^\n]+") do
        local name, value, description = line:match("^   (%-%-[%w-]+)([= ]?%S*) *(.*)$")
        if name then
            local is_boolean = value == "=true" or value == "=false"
            options[#options + 1] = {
                name = name,
                description = description,
                takes_value = value:find("%S") ~= nil and not is_boolean,
                choices = words_of(is_boolean and "false true" or value:match("^ {(.*)}$")),
            }
        end
    end
    return options
end

return help
