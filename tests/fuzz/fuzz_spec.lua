local fs = require("nerv.fs")
local fuzz = require("tests.fuzz")
local inputs = require("tests.fuzz.inputs")
local support = require("tests.support")

describe("the fuzz target", function()
    local log, warning = require("nerv.log"), nil
    setup(function()
        warning, log.warning = log.warning, function() end
    end)
    teardown(function()
        log.warning = warning
    end)

    for _, file in ipairs(fs.list("tests/fuzz/targets")) do
        local name = file:gsub("%.lua$", "")
        it(name .. " accepts its seeds, and finds nothing in them cut or changed", function()
            inputs.folder = support.temp_dir()
            local target = fuzz.load(name)
            for number, seed in ipairs(target.seeds()) do
                assert.is_true(target.run(seed), "seed " .. number .. " is refused")
                target.run(seed:sub(1, -3))
                target.run(target.mutate(seed, number) or seed:sub(1, #seed / 2))
            end
        end)
    end
end)
