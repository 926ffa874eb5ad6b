-- The examples, run as a user would.
local helpers = require("tests.train.helpers")
local support = require("tests.support")

describe("the example", function()
    support.each_device(function(device)
        local function output(name)
            local run = support.nerv("--device", device, "examples/" .. name)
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

        it("of digits reaches 97% on the Free Spoken Digit Dataset #slow", function()
            local archive, data = support.data("fsdd.tar.xz"), support.temp_dir()
            local unpacked = support.shell(("tar -xf %s -C %s"):format(support.quote(archive), support.quote(data)))
            assert.equal(0, unpacked.status, unpacked.stderr)
            local run = helpers.trained(device, "examples/digits/dnn.lua", "data=" .. data)
            assert.is_true(run.metrics[#run.metrics].test_accuracy >= 97, run.stdout)
            local model, audio = run.out .. "/final.safetensors", data .. "/recordings/7_theo_20.wav"
            assert.equal("7_theo_20 7\n", support.nerv("--device", device, "decode", model, audio).stdout)
        end)
    end)
end)
