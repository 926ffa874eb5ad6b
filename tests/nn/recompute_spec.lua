-- nn.recompute changes the memory that a step takes, and nothing else.
local helpers = require("tests.nn.helpers")

local nn = nerv.nn

local function conformers(count, options)
    return function(wrap)
        local blocks = { nn.affine(16) }
        for i = 1, count do
            blocks[i + 1] = wrap(nn.conformer(options))
        end
        return blocks
    end
end

local NETWORKS = {
    ["Conformer blocks with dropout"] = conformers(
        3,
        { heads = 2, kernel = 3, dropout = 0.2, attention = { dropout = 0.2 } }
    ),
    ["Conformer blocks with batch norm"] = conformers(2, { heads = 2, kernel = 3, norm = "batch", dropout = 0.1 }),
    ["factorised TDNN layers, in blocks that nest"] = function(wrap)
        return { nn.affine(8), wrap({ nn.tdnnf(8, 4, { dropout = 0.2 }), wrap(nn.tdnnf(8, 4)) }), nn.tanh() }
    end,
    ["a block that ends in a TDNN, whose input has to lose its padding again"] = function(wrap)
        return wrap({ nn.affine(8), nn.sigmoid(), nn.tdnn(8, { -1, 0, 1 }) })
    end,
    ["frames, with shared weights, a user's layer and expressions"] = function(wrap)
        local shared = nn.affine(6)
        local function gate(x)
            return x * (x - x:rowmean()):sigmoid() + nn.parameter(1, x.width, { deviation = 1 }):exp()
        end
        return {
            wrap({ nn.affine(6), nn.gelu(), shared, gate }),
            wrap({ shared, helpers.gain(), nn.dropout(0.3), nn.affine(6), gate }),
        }
    end,
    ["a block with two outputs, and one around a recurrent layer"] = function(wrap)
        local function halves(x)
            local y = nn.chain({ nn.affine(6), nn.tanh() })(x)
            return y, nn.chain({ nn.affine(6), nn.silu(), nn.affine(6) })(y)
        end
        return { wrap(halves), nn.product(), wrap({ nn.affine(5), nn.relu(), nn.lstm(4), nn.tanh(), nn.affine(4) }) }
    end,
}

local function as_it_is(parts)
    return parts
end

local function training_step(gconf, definition, wrap)
    nerv.seed(3)
    local network = nerv.with_loss(nerv.network(gconf, 5, { definition(wrap), nn.affine(4) }))
    return nerv.Step(network, "train", 2048), network
end

local function count_recomputed(step)
    local count = 0
    for _, instruction in ipairs(step.plan.phases.step) do
        count = count + (instruction.phase == "recompute" and 1 or 0)
    end
    return count
end

describe("recomputation", function()
    helpers.each_device(function(device)
        for name, definition in pairs(NETWORKS) do
            it("trains " .. name .. " to the same bits", function()
                for _, precision in ipairs({ "fp32", "bf16" }) do
                    local weights = {}
                    for i, wrap in ipairs({ as_it_is, nn.recompute }) do
                        weights[i] = helpers.with_planning(true, function()
                            local gconf = helpers.gconf(device, { precision = precision })
                            local step, network = training_step(gconf, definition, wrap)
                            assert.equal(wrap == nn.recompute, count_recomputed(step) > 0)
                            for index = 1, 4 do
                                helpers.run_step(step, helpers.batch(gconf, index, 33, 5, 4), { 17, 3, 13 })
                            end
                            assert.equal(0, (step:skipped()))
                            return helpers.weights(network)
                        end)
                    end
                    helpers.assert_same_weights(weights[1], weights[2], 0)
                end
            end)
        end

        it("takes less than half of a Conformer's activation memory", function()
            local bytes = {}
            for i, wrap in ipairs({ as_it_is, nn.recompute }) do
                local gconf = helpers.gconf(device)
                collectgarbage()
                collectgarbage()
                local place, info = gconf.cumat_type.place, require("nerv.core").device_info
                local live = info(place).live_bytes
                local step = training_step(gconf, conformers(6, { heads = 2, dropout = 0.1 }), wrap)
                step:inputs({ 1000, 1000 })
                collectgarbage()
                bytes[i] = info(place).live_bytes - live
                assert(step.plan)
            end
            assert.is_true(bytes[2] > 0 and bytes[2] < bytes[1] / 2)
        end)
    end)

    it("is saved with the model", function()
        local step, network = training_step(helpers.gconf("cpu"), conformers(2, { heads = 2 }), nn.recompute)
        local path = require("tests.support").temp_dir() .. "/m.safetensors"
        nerv.Model({ network = network }):save(path)
        assert.equal(count_recomputed(step), count_recomputed(nerv.Step(nerv.Model.load(path).network, "train", 8)))
    end)
end)
