-- Writes the man page from what --help prints:  nerv packaging/man.lua > nerv.1
local grammar = require("nerv.cli.grammar")
local help = require("nerv.cli.help")

local HEAD = [[
.TH NERV 1 "" "nerv %s"
.ad l
.nh
.SH NAME
nerv \- Lua-scriptable toolkit for training speech models
.SH DESCRIPTION]]

local TAIL = [[
.SH SEE ALSO
The manual and the examples are in share/nerv, under the prefix that holds bin/nerv.]]

local ESCAPES = { ["\\"] = "\\e", ["-"] = "\\-", ["'"] = "\\(aq", ["`"] = "\\(ga", ["|"] = "|\\:" }

local function escape(text)
    return (text:gsub(".", ESCAPES):gsub("^%.", "\\&."))
end

-- An indented line is a term and its description; any other is a line of prose.
local function print_help(words)
    local text = help.text(arg[-1], words)
    assert(text:find("^Usage: "), "found no help for nerv " .. table.concat(words))
    for line in text:gsub("\n     +", "  "):gmatch("([^\n]*)\n") do
        local entry = line:match("^   (.*)")
        if entry then
            local term, description = entry:match("^(%-%-%S+=%S*) +(.*)")
            if not term then
                term, description = (entry .. "  "):match("^(.-)  +(.-) *$")
            end
            print((".TP\n\\fB%s\\fR\n\\&%s"):format(escape(term), escape(description)))
        elseif line ~= "" then
            print(".PP\n" .. escape(line))
        end
    end
end

print(HEAD:format(require("nerv").version))
print_help({})
for _, command in ipairs(grammar.COMMANDS) do
    print(".SH NERV " .. command[1]:upper())
    print_help({ command[1] })
end
print(TAIL)
