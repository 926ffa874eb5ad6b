---`nerv check`: reads all the data that a config names, and prints each utterance that training would skip.
local check = require("nerv.check")
local config = require("nerv.train.config")
local recipe = require("nerv.train.recipe")

---@param arguments string[]
---@return integer status 1 if there is any
return function(arguments)
    local parser = require("argparse")("nerv check", "Read a config's data and list its faults, without training.")
    parser:argument("config", "a Lua file, as nerv train takes it")
    parser:argument("settings", "any key of the config"):args("*"):argname("key=value")
    parser:flag("--allow-pipes", "run the commands that data files hold")
    local options = parser:parse(arguments)
    options.settings[#options.settings + 1] = options.allow_pipes and "allow_pipes=true" or nil

    local given, overrides, own = config.read(options.config, options.settings)
    if type(given) ~= "table" or given == _G.gconf then
        check.fail("%s does not return a table of settings; NERV's configs read their own data", options.config)
    end
    local settings = recipe.settings(given, options.config, overrides, own)
    check.context(options.config, config.validate, settings)
    local flaws = recipe.check(settings, function(set, flaw)
        print(("%s\t%s\t%s"):format(set, flaw.key, flaw.message))
    end)
    return flaws > 0 and 1 or 0
end
