-- Runs a page's blocks of code, by the convention of docs/testing.md, and raises an error at the first that fails.
local fs = require("nerv.fs")
local support = require("tests.support")
local workspace = require("tests.docs.workspace")

local samples = {}

local quote = support.quote

-- The words that may follow each language, besides `file` and `skip`.
local WORDS = {
    sh = { fails = true, train = true },
    lua = { fails = true, continued = true, config = true },
    python = { continued = true },
    output = { stderr = true, figures = true },
}
local BETWEEN_BLOCKS = "-- the next block --"

local function fail(block, format, ...)
    error(("the block at line %d %s"):format(block.line, format:format(...)), 0)
end

-- ---- Comparing ----

local function tidy(text, any_figures)
    text = ("\n" .. text .. "\n"):gsub("[ \t]+", " "):gsub(" ?\n[ \n]*", "\n")
    return any_figures and text:gsub("%-?%d+%.?%d*e[-+]%d+", "0"):gsub("%-?%d+%.%d+", "0"):gsub("%-?%d+", "0") or text
end

-- Whether `shown` is `printed`, where "..." stands for any text, and white space counts only as such.
function samples.matches(shown, printed, any_figures)
    local pattern =
        tidy(shown, any_figures):gsub("%p", "%%%0"):gsub("%%%.%%%.%%%.", ".-"):gsub("\n%.%-\n", "%%f[\n].-\n")
    return tidy(printed, any_figures):find("^" .. pattern .. "$") ~= nil
end

local function compare(block, printed)
    local lines = {}
    for line in (block.language == "lua" and block.text or ""):gmatch("%-%-> ([^\n]*)") do
        lines[#lines + 1] = line .. "\n...\n"
    end
    if lines[1] and not samples.matches("...\n" .. table.concat(lines), printed.stdout) then
        fail(block, "does not print what its comments show, but:\n%s", printed.stdout)
    end
    for _, shown in ipairs(block.outputs) do
        local text = (shown.words.stderr or block.words.fails) and printed.stderr or printed.stdout
        if not samples.matches(shown.text, text, shown.words.figures) then
            fail(shown, "is not what was printed:\n%s", text)
        end
    end
end

-- ---- Running ----

-- Each gives the command that runs a text, or else nil and what is lacking.
local commands = {}

local SHELL = [=[
keep_folder() { printf %%s "$PWD" >%s; }
trap keep_folder EXIT
git() { [[ $* == clone*free-spoken-digit-dataset* ]] && { [[ -e ${!#} ]] || ln -s %s/FSDD "${!#}"; }; }
nerv() { if [[ $1 == train ]]; then command nerv "$@" %s; else command nerv "$@"; fi; }
%s]=]

function commands.sh(text, words, place)
    local script = SHELL:format(quote(place.file), quote(place.start), words.train or "", text)
    return "bash -e -o pipefail -c " .. quote(script)
end

function commands.lua(text, words)
    if words.config then
        local format = "local nn = nerv.nn; local keys = { %s }\nlocal config = %s\n"
            .. "for key, value in pairs(keys) do config[key] = value end\nreturn config"
        local path = support.temp_file("config.lua", format:format(text, workspace.CONFIG))
        return ("nerv train %s out=%s"):format(quote(path), quote(support.temp_dir()))
    end
    return "nerv " .. quote(support.temp_file("sample.lua", text))
end

function commands.python(text)
    local variable = text:find("import torch") and "NERV_TEST_PYTHON" or "NERV_TEST_READERS"
    local python = os.getenv(variable)
    if not python then
        return nil, "needs " .. variable
    end
    return ("PYTHONPATH=. %s %s"):format(quote(python), quote(support.temp_file("sample.py", text)))
end

-- Runs a block behind those that it continues, and compares what each prints. Returns what is lacking, if anything.
local function run(place, block)
    local chain, texts, link = {}, {}, block
    while link do
        table.insert(chain, 1, link)
        table.insert(texts, 1, link.text)
        link = link.continues
    end
    local program = table.concat(texts, ("print(%q)\n"):format(BETWEEN_BLOCKS))
    local command, lacking = commands[block.language](program, block.words, place)
    if not command then
        return lacking
    end
    local result = workspace.shell(fs.read(place.file), command)
    if (result.status ~= 0) ~= (block.words.fails or false) then
        fail(block, "exits with %d:\n%s%s", result.status, result.stdout, result.stderr)
    end
    local parts = (result.stdout .. BETWEEN_BLOCKS .. "\n"):gmatch("(.-)" .. BETWEEN_BLOCKS:gsub("%p", "%%%0") .. "\n")
    for _, part in ipairs(chain) do
        compare(part, { stdout = parts() or "", stderr = result.stderr })
    end
end

local function check_syntax(block)
    local fault
    if block.language == "lua" then
        fault = select(2, loadstring(block.words.config and "return { " .. block.text .. " }" or block.text))
    elseif block.language == "sh" then
        fault = support.shell("bash -n -c " .. quote(block.text)).stderr:match(".+")
    end
    return fault and fail(block, "has a fault of syntax: %s", fault)
end

-- ---- Pages ----

local function check_words(block, later)
    local words, known = block.words, WORDS[block.language]
    for word in pairs(words) do
        if word ~= "file" and word ~= "skip" and not (known or {})[word] then
            fail(block, 'has the unknown word "%s"', word)
        end
    end
    if words.skip and not tostring(words.skip):find("%S %S") then
        fail(block, 'needs a reason, as in skip="needs root"')
    elseif not (known or words.file or words.skip or block.language == "text") then
        fail(block, 'has the language "%s", which does not run; it needs file=NAME or skip="why"', block.language)
    elseif words.file and not later:find(words.file:match("[^/]*$"), 1, true) and words.file ~= "CMakeLists.txt" then
        fail(block, "is written to %s, which no later block uses", words.file)
    end
end

-- The blocks of code, each with its `outputs` and the block that it `continues`.
local function gather(blocks)
    local code, latest = {}, {}
    for i, block in ipairs(blocks) do
        local later = {}
        for j = i + 1, #blocks do
            later[#later + 1] = not blocks[j].words.skip and blocks[j].text or nil
        end
        check_words(block, table.concat(later))
        if block.language == "output" then
            local source = code[#code]
            if not source or source.words.file or source.words.skip then
                fail(block, "needs to follow a block that runs")
            end
            table.insert(source.outputs, block)
        elseif block.language ~= "text" or block.words.file then
            block.outputs = {}
            if block.words.continued then
                block.continues = latest[block.language] or fail(block, "has no block to continue")
            end
            code[#code + 1], latest[block.language] = block, block
        end
    end
    return code
end

-- Returns nil, or why the rest of the page cannot run on this machine.
function samples.run(page, folder)
    local code = gather(page.blocks)
    local place = { start = folder, file = support.temp_file("current folder", folder) }
    for i, block in ipairs(code) do
        local following = code[i + 1] or {}
        if block.words.skip then
            check_syntax(block)
        elseif block.words.file then
            local path = fs.read(place.file) .. "/" .. block.words.file
            fs.make_dirs(nerv.dirname(path))
            fs.write(path, block.text)
        elseif following.continues ~= block or following.words.skip or following.words.file then
            local lacking = run(place, block)
            if lacking then
                return lacking
            end
        end
    end
end

return samples
