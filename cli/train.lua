---`nerv train`: trains a model, and prints its score on the test set.
local check = require("nerv.check")
local log = require("nerv.log")
local parallel = require("nerv.parallel")
local stop = require("nerv.train.stop")
local train = require("nerv.train")

---@param arguments string[]
---@return integer? status
return function(arguments)
    local parser = require("argparse")("nerv train", "Train the model that a config file describes.")
    parser:argument("config", "a Lua file: one of our configs, or one of NERV's")
    parser
        :argument("settings", "out=DIR, seed=, epochs=, precision=, or any other key of the config")
        :args("*")
        :argname("key=value")
    parser:flag("--allow-pipes", "run the commands that data files hold")
    parser:epilog("Example: nerv train examples/digits/dnn.lua data=fsdd out=runs/digits")
    local options = parser:parse(arguments)
    options.settings[#options.settings + 1] = options.allow_pipes and "allow_pipes=true" or nil
    parallel.start()
    if parallel.rank > 0 then
        io.output("/dev/null")
    end
    local ok, results = pcall(train, options.config, options.settings)
    if not ok and stop.is_cause(results) then
        log.muted = parallel.rank > 0
        log.info("nerv: %s", results)
        return assert(results).status
    elseif not ok then
        error(results, 0)
    end
    results = results or {}
    for _, key in ipairs(check.sorted_keys(results)) do
        local is_exact = key == "threshold" or key:find("_misses$") or key:find("_false_accepts$")
        io.write((is_exact and "%s %g\n" or "%s %.2f\n"):format(key, results[key]))
    end
end
