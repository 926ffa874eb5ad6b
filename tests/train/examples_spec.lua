-- The examples, run as a user would.
local support = require("tests.support")

describe("the example", function()
    support.each_device(function(device)
        local function output(name, ...)
            local run = support.nerv("--device", device, "examples/" .. name, ...)
            assert.equal(0, run.status, run.stderr)
            return run.stdout
        end

        it("of matrices gives its answers", function()
            local printed = output("matrices.lua")
            assert.matches("gram[1][0] is 32\n", printed, 1, true)
            assert.matches("a now sums to 5\nw is 2.000 -1.000 0.500\n", printed, 1, true)
            assert.matches("the norm of x is (2%d%.%d+) by hand and %1 by", printed)
        end)

        it("of a custom layer passes its gradient check", function()
            assert.is_true(tonumber(output("custom_layer.lua"):match("differences to (%S+)")) < 1e-6)
        end)

        it("of a training loop learns its spirals", function()
            assert.is_true(tonumber(output("training_loop.lua"):match("accuracy ([%d.]+)%%")) >= 98)
        end)

        it("of a language model learns a text that repeats, and goes on with it", function()
            local text = support.temp_file("text", ("un été, deux étés, trois. "):rep(300))
            local options = { "--cells=24", "--epochs=8", "--prompt=deux", "--length=20", "--temperature=0.1" }
            local printed = output("char_lm.lua", text, unpack(options))
            assert.is_true(tonumber(printed:match("^perplexity ([%d.]+) over 14 characters")) < 1.2, printed)
            assert.matches("\ndeux étés, trois. un été\n$", printed)
        end)
    end)
end)
