---`nerv train`: trains a model, and prints its score on the test set.
local check = require("nerv.check")
local train = require("nerv.train")

---@param arguments string[]
return function(arguments)
    local parser = require("argparse")("nerv train", "Train the model that a config file describes.")
    parser:argument("config", "a Lua file: one of our configs, or one of NERV's")
    parser
        :argument("settings", "out=DIR, seed=, epochs=, precision=, or any other key of the config")
        :args("*")
        :argname("key=value")
    parser:epilog("Example: nerv train examples/digits/dnn.lua data=fsdd out=runs/digits")
    local options = parser:parse(arguments)
    local results = train(options.config, options.settings) or {}
    for _, key in ipairs(check.sorted_keys(results)) do
        print(("%s %.2f"):format(key, results[key]))
    end
end
