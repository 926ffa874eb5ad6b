---`nerv check`: reads all the data that a config names, and prints each utterance that training would skip.
local config = require("nerv.train.config")

---@param arguments string[]
---@return integer status 1 if there is any
return function(arguments)
    local parser = require("argparse")("nerv check", "Read a config's data and list its faults, without training.")
    parser:argument("config", "a Lua file, as nerv train takes it")
    parser:argument("settings", "any key of the config"):args("*"):argname("key=value")
    parser:flag("--allow-pipes", "run the commands that data files hold")
    parser:epilog("Example: nerv check dnn.lua data=FSDD")
    local options = parser:parse(arguments)
    options.settings[#options.settings + 1] = options.allow_pipes and "allow_pipes=true" or nil

    local kind, settings = config.load(options.config, options.settings)
    local status = 0
    kind.check(settings, function(set, flaw)
        status = 1
        print(("%s\t%s\t%s"):format(set, flaw.key, flaw.message))
    end)
    return status
end
