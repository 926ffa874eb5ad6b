-- Batch norm's running averages, where an update has several batches.
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local nn = nerv.nn

describe("batch norm with accumulate", function()
    helpers.each_device(function(device)
        -- Batch number `spoils` holds NaN. The layer comes first, so no weight affects its averages.
        local function averages(accumulate, numbers, spoils)
            local gconf = helpers.gconf(device, { type = "double", accumulate = accumulate })
            local body = nerv.network(gconf, 5, { nn.batch_norm(), nn.affine(3) })
            local step = nerv.Step(nerv.with_loss(body), "train", 16)
            for _, i in ipairs(numbers) do
                local batch = helpers.batch(gconf, i, 15 + i % 2, 5, 3)
                batch[1]:scale(batch[1], spoils == i and 0 / 0 or i)
                helpers.run_step(step, batch, { batch[1]:nrow() })
            end
            step:apply()
            local layer = body:get_layer("batch_norm1")
            return { layer.running_mean.trans:to_table()[1], layer.running_variance.trans:to_table()[1] }
        end

        it("takes in every batch, as it does without", function()
            local numbers = { 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11 }
            support.assert_close(averages(1, numbers), averages(3, numbers), 1e-12)
        end)

        it("takes in no batch of an update that is skipped", function()
            support.assert_close(averages(1, { 1, 2, 3, 7, 8 }), averages(3, { 1, 2, 3, 4, 5, 6, 7, 8 }, 5), 1e-12)
        end)
    end)
end)
