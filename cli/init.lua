---`nerv init`: copies a recipe from the installed examples. A recipe is a folder with a README.md, or one Lua file.
local check = require("nerv.check")
local core = require("nerv.core")
local fs = require("nerv.fs")
local log = require("nerv.log")

local MODULES = debug.getinfo(1, "S").source:match("^@(.*)/nerv/cli/init%.lua$")

---Points lua-language-server at our annotations.
local LUARC = [[
{
    "runtime.version": "LuaJIT",
    "workspace.library": [%q],
    "workspace.checkThirdParty": false
}
]]

---@class nerv.Recipe
---@field folder string
---@field files string[] the names of those in the folder
---@field title string
---@field steps string shell commands that use it

---The folder of examples/ and docs/. A rock can install files only among its modules.
---@return string
local function shared_folder()
    local in_rock = MODULES .. "/nerv/share"
    return fs.is_directory(in_rock) and in_rock or MODULES:gsub("lua/5%.1$", "nerv")
end

---Its README's heading is the title, and the first block of shell there gives the steps.
---@param folder string
---@return nerv.Recipe
local function folder_recipe(folder)
    local readme = fs.read(folder .. "/README.md")
    local title, steps = readme:match("^# ([^\n]*)"), readme:match("\n```sh[^\n]*\n(.-)```")
    return { folder = folder, files = fs.list(folder), title = title, steps = steps or "" }
end

---Its first sentence is the title, and the commands in its opening comment are the steps.
---@param folder string
---@param name string
---@return nerv.Recipe
local function file_recipe(folder, name)
    local comment, steps = fs.read(folder .. "/" .. name):match("^(.-\n)[^-]"), {}
    for command in comment:gmatch("  (nerv [^\n]*\n)") do
        steps[#steps + 1] = command:gsub("examples/", ""):gsub("  +(%l)", "  # %1")
    end
    local title = comment:gsub("\n%-%-", ""):match("^%-%- (.-)[.:]%s")
    return { folder = folder, files = { name }, title = title, steps = table.concat(steps) }
end

---@param examples string
---@return table<string, nerv.Recipe>
local function find_recipes(examples)
    local recipes = {}
    for _, name in ipairs(fs.list(examples)) do
        if name:find("%.lua$") then
            recipes[name:sub(1, -5)] = file_recipe(examples, name)
        elseif fs.exists(examples .. "/" .. name .. "/README.md") then
            recipes[name] = folder_recipe(examples .. "/" .. name)
        end
    end
    return recipes
end

---Writes nothing if any of the recipe's files is there already.
---@param recipe nerv.Recipe
---@param destination string
local function copy(recipe, destination)
    for _, name in ipairs(recipe.files) do
        if fs.exists(destination .. "/" .. name) then
            check.fail("%s/%s is there already, and init replaces nothing; name another folder", destination, name)
        end
    end
    fs.make_dirs(destination)
    for _, name in ipairs(recipe.files) do
        local path, text = destination .. "/" .. name, fs.read(recipe.folder .. "/" .. name)
        if name == "README.md" then -- keep its links to the manual
            text = text:gsub("%]%(%.%./([^)]*)%)", function(link)
                return ("](<%s/examples/%s>)"):format(shared_folder(), link)
            end)
        end
        fs.write(path, text)
        if text:find("^#!") then
            core.make_executable(path)
        end
    end
end

---@param destination string
local function configure_editor(destination)
    local path = destination .. "/.luarc.json"
    if not fs.exists(path) then
        fs.write(path, LUARC:format(MODULES))
    elseif not fs.read(path):find(MODULES, 1, true) then
        log.info("%s is kept; for editors to complete nerv's names, add %s to its workspace.library", path, MODULES)
    end
end

---@param arguments string[]
return function(arguments)
    local recipes = find_recipes(shared_folder() .. "/examples")
    local names = check.sorted_keys(recipes)
    local parser = require("argparse")("nerv init", "Copy a recipe to start from, or list the recipes.")
    parser:usage(("Usage: nerv init [%s [DIR]]"):format(table.concat(names, "|")))
    parser:argument("recipe", "without one, the recipes are listed"):args("?")
    parser:argument("dir", "where it goes, by default a folder of its name; no file there is replaced"):args("?")
    parser:epilog("Example: nerv init digits my-digits")
    local options = parser:parse(arguments)
    if not options.recipe then
        for _, name in ipairs(names) do
            print(("%-14s %s"):format(name, recipes[name].title))
        end
        return log.info("`nerv init RECIPE DIR` copies one of these.")
    end

    local recipe, destination = recipes[options.recipe], options.dir or options.recipe
    if not recipe then
        check.fail('there is no recipe "%s"; %s', options.recipe, check.suggest(options.recipe, recipes))
    end
    check.that(destination ~= "", destination, "DIR", "a folder's name")
    copy(recipe, destination)
    configure_editor(destination)
    log.info("Copied %s. To go on:\n", table.concat(recipe.files, ", "))
    io.write(destination == "." and "" or ("cd %s\n"):format(fs.quote(destination)), recipe.steps)
end
