-- Parameters, their optimizers and their repos.
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

-- Each takes one weight's state {w, m, v} through step t, with the gradient g summed over the batch.
local RULES = {
    sgd = function(s, g, _, gconf, decays)
        s.m = gconf.momentum * s.m + g
        s.w = s.w - gconf.lrate * (1 - gconf.momentum) / gconf.batch_size * s.m
        s.w = s.w * (decays and 1 - gconf.lrate * gconf.wcost or 1)
    end,
    adamw = function(s, g, t, gconf, decays)
        local beta1, beta2, mean = gconf.beta1 or 0.9, gconf.beta2 or 0.999, g / gconf.batch_size
        s.m, s.v = beta1 * s.m + (1 - beta1) * mean, beta2 * s.v + (1 - beta2) * mean ^ 2
        s.w = s.w * (decays and 1 - gconf.lrate * gconf.wcost or 1)
        s.w = s.w - gconf.lrate * s.m / (1 - beta1 ^ t) / (math.sqrt(s.v / (1 - beta2 ^ t)) + (gconf.epsilon or 1e-8))
    end,
}

local function param(gconf, id, rows, class)
    local p = (class or nerv.LinearTransParam)(id, gconf)
    p.trans = gconf.cumat_type.from_table(rows)
    return p
end

describe("Param:update", function()
    support.each_device_and_type({ "float", "double" }, function(device, type)
        local variants = {
            ["NERV's rule by default"] = {},
            ["AdamW"] = { optimizer = "adamw" },
            ["AdamW with its own constants"] = { optimizer = "adamw", beta1 = 0.5, beta2 = 0.9, epsilon = 0.01 },
        }
        for name, settings in pairs(variants) do
            for _, class in ipairs({ "LinearTransParam", "BiasParam" }) do
                it(("follows %s for a %s, as the rate changes"):format(name, class), function()
                    settings.type = type
                    local gconf, random, states = helpers.gconf(device, settings), support.random(1), {}
                    local p = param(
                        gconf,
                        "p",
                        support.rows(1, 9, function(_, j)
                            states[j] = { w = j / 4 - 1, m = 0, v = 0 }
                            return states[j].w
                        end),
                        nerv[class]
                    )
                    for t = 1, 20 do
                        gconf.lrate = 0.2 / t
                        p:train_init() -- as before each pass, which must not clear the momentum
                        p:update(support.matrix(device, type, 1, 9, function(_, j)
                            local g = random(-8, 8)
                            RULES[gconf.optimizer or "sgd"](states[j], g, t, gconf, class == "LinearTransParam")
                            return g
                        end))
                    end
                    support.assert_close(
                        support.rows(1, 9, function(_, j)
                            return states[j].w
                        end),
                        p.trans,
                        100 * support.epsilon[type]
                    )
                end)
            end
        end

        it("inside a graph sums a shared parameter's gradients, and applies them once over the real rows", function()
            local gconf = helpers.gconf(device, { type = type, lrate = 0.5, momentum = 0.5, wcost = 0.2 })
            local shared = nerv.nn.affine(1)
            local network = nerv.network(gconf, 1, { shared, shared })
            local layer, M = network:get_layer("affine1"), gconf.cumat_type
            layer.ltp.trans:fill(2)
            local input, output, errors = { M.from_table({ { 1 }, { 3 } }) }, { M(2, 1) }, { M(2, 1) + 1 }
            network:init(gconf.batch_size)
            network:propagate(input, output)
            network:back_propagate(errors, {}, input, output)
            network:update(errors, input, output)
            -- y = w (w x + b) + b, so the gradients are 2 w (1 + 3) and 2 (w + 1).
            support.assert_close({ { (2 - 0.25 * 16 / 2) * 0.9 } }, layer.ltp.trans, 1e-6)
            support.assert_close({ { -0.25 * 6 / 2 } }, layer.bp.trans, 1e-6)
            assert.same(
                { "affine1.bias", "affine1.weight" },
                require("nerv.check").sorted_keys(network:get_params().params)
            )
        end)

        it("is called where a script has overridden it", function()
            local gconf, seen = helpers.gconf(device, { type = type }), {}
            local network = nerv.network(gconf, 2, { nerv.nn.affine(1) })
            network:get_layer("affine1").ltp.update = function(_, gradient)
                seen[#seen + 1] = gradient:to_table()
            end
            local step = nerv.Step(network, "train", 2)
            for i = 1, 4 do
                helpers.run_step(step, { gconf.cumat_type.from_table({ { 1, 2 }, { i, 0 } }) })
                assert.same({ { 1 + i }, { 2 } }, seen[i])
            end
        end)
    end)

    it("says what is wrong with a setting or a gradient", function()
        local faults = {
            ["lrate is -1; it needs to be a number from 0"] = { lrate = -1 },
            ["momentum is 1; it needs to be at least 0 and below 1"] = { momentum = 1 },
            ['optimizer is "adam"; it needs to be "sgd" or "adamw"'] = { optimizer = "adam" },
            ["gconf.batch_size is 0"] = { batch_size = 0 },
            ['parameter "p": the gradient is 1x3; it needs to be 1x2'] = { width = 3 },
        }
        for message, settings in pairs(faults) do
            support.assert_error(function()
                param(helpers.gconf("cpu", settings), "p", { 1, 2 }):update(nerv.MMatrixFloat(1, settings.width or 2))
            end, message)
        end
    end)
end)

describe("ParamRepo", function()
    local gconf = helpers.gconf("cpu")

    it("adds, finds, removes and merges", function()
        local a, b = param(gconf, "first", { 1 }), param(gconf, "second", { 2 })
        local repo = nerv.ParamRepo({ a })
        repo:add("second", b)
        assert.equal(b, repo:get_param("second"))
        repo:remove("first")
        assert.same({ "second" }, { next(repo.params), (next(repo.params, "second")) })
        local merged = nerv.ParamRepo.merge({ repo, nerv.ParamRepo({ a, b }) })
        assert.same({ a, b }, merged:sorted())
        support.assert_error(function()
            merged:get_param("frist")
        end, 'there is no parameter "frist"; did you mean "first"?')
        support.assert_error(function()
            merged:add("first", b)
        end, 'two different parameters have the id "first"')
    end)

    support.each_device_and_type({ "float", "double" }, function(device, type)
        it("exports and imports all or some parameters, bit for bit", function()
            local own, path = helpers.gconf(device, { type = type }), support.temp_dir() .. "/params.nerv"
            local weight = param(own, "w", { { 1e-9, 1 / 3 }, { -1e30, 0.1 } })
            weight:set_info({ note = "kept" })
            local repo = nerv.ParamRepo({ weight, param(own, "b", { 7 }, nerv.BiasParam), param(own, "c", { 8 }) })
            repo:export(path, { "w", "b" })
            local all, some = nerv.ParamRepo(), nerv.ParamRepo()
            all:import({ path }, nil, own)
            some:import({ path }, { b = true }, own)
            assert.same({ 2, 1 }, { #all:sorted(), #some:sorted() })
            assert.same(weight.trans:to_table(), all:get_param("w").trans:to_table())
            assert.equal(own.cumat_type, getmetatable(all:get_param("w").trans))
            assert.same({ note = "kept" }, all:get_param("w"):get_info())
            assert.equal("nerv.BiasParam", nerv.typename(some:get_param("b")))
            support.assert_error(function()
                all:import({ path }, nil, own)
            end, 'the parameter "b" has been loaded already')
        end)
    end)
end)
