-- The layers of docs/layers.md in whole steps, and what they refuse.
local Shape = require("nerv.plan.shape")
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local nn = nerv.nn

local WIDTH, CLASSES = 6, 4
local BATCHES = { { 9, 1, 14, 7, 0, 3, 5, 2, 8 }, { 37 }, { 8, 2, 13, 7, 1, 3, 5, 2, 8 }, { 20, 15 } }

-- Features and labels, with a label for each row at `stride`.
local function batch_of(gconf, index, lengths, stride)
    local batch = helpers.batch(gconf, index, Shape.measure(lengths, 1), WIDTH, CLASSES)
    return { batch[1], batch[2]:rows(0, (Shape.measure(lengths, stride))) }
end

local NETWORKS = {
    ["a TDNN"] = function()
        local shared = nn.batch_norm({ momentum = 0.3 })
        local first, second = { nn.tdnn(8, { -2, 0, 2 }), nn.relu(), shared }, { nn.tdnn(8), nn.tanh(), nn.tdnn(8) }
        return { first, second, shared, nn.stack(2), nn.tdnn(8), nn.tdnnf(8, 3), nn.residual(nn.layer_norm()) }, 2
    end,
    ["a classifier that pools"] = function()
        return { nn.tdnn(8), nn.sigmoid(), nn.subsample(3), nn.stats_pool(), nn.affine(8), nn.relu(), nn.layer_norm() },
            math.huge
    end,
}

local function build(gconf, definition)
    nerv.seed(3)
    local blocks, stride = definition()
    return nerv.with_loss(nerv.network(gconf, WIDTH, { blocks, nn.affine(CLASSES) })), stride
end

local function train(gconf, definition, planned, capacity)
    return helpers.with_planning(planned, function()
        local network, stride = build(gconf, definition)
        local step = planned and nerv.Step(network, "train", capacity or 64)
        for i = 1, 16 do
            local lengths = BATCHES[i % #BATCHES + 1]
            local batch = batch_of(gconf, i, lengths, stride)
            if step then
                helpers.run_step(step, batch, lengths)
            else
                helpers.run_calls(network, batch, lengths)
            end
        end
        return helpers.weights(network)
    end)
end

-- How far W' W, or W W' if that is smaller, is from a multiple of the identity.
local function distance_from_orthogonal(weights)
    local w = weights:to("cpu", "double")
    local square = w:nrow() >= w:ncol() and w:trans() * w or w * w:trans()
    local size, trace = square:nrow(), w:norm() ^ 2
    return math.sqrt(math.max(0, square:norm() ^ 2 * size / trace ^ 2 - 1))
end

helpers.each_device(function(device)
    for name, definition in pairs(NETWORKS) do
        it("a planned step trains " .. name .. " as plain calls do", function()
            for _, rule in ipairs({ { optimizer = "sgd" }, { optimizer = "adamw", lrate = 1e-3, epsilon = 1e-4 } }) do
                rule.type = "double"
                local expected = train(helpers.gconf(device, rule), definition, false)
                for _, capacity in ipairs({ 64, 2000 }) do -- a large step orders its updates in another way
                    local found = train(helpers.gconf(device, rule), definition, true, capacity)
                    helpers.assert_same_weights(expected, found, 1e-9)
                end
            end
        end)

        it("a seed fixes the bits of " .. name .. ", and each precision stays near float", function()
            local function trained(settings)
                settings.lrate = 0.02
                return train(helpers.gconf(device, settings), definition, true)
            end
            local start = helpers.weights((build(helpers.gconf(device), definition)))
            local expected = trained({})
            for _, precision in ipairs({ "tf32", "bf16" }) do
                local found = trained({ precision = precision })
                assert.same(found, trained({ precision = precision }))
                assert.is_true(helpers.distance(expected, found) < 0.1 * helpers.distance(expected, start))
            end
        end)
    end

    it("conv2d works in buffers that are wider than its output and its error", function()
        local function definition()
            return { nn.affine(20), nn.affine(WIDTH), nn.conv2d(1, 2), nn.affine(WIDTH), nn.affine(20) }, 1
        end
        local function results(planned)
            return helpers.with_planning(planned, function()
                local network = build(helpers.gconf(device, { type = "double" }), definition)
                local batch, lengths = batch_of(network.gconf, 1, BATCHES[1], 1), BATCHES[1]
                helpers.run_step(nerv.Step(network, "train", 64), batch, lengths)
                helpers.run_step(nerv.Step(network, "evaluate", 64), batch, lengths)
                local found = helpers.weights(network)
                found.loss = { { network:get_layer("loss").total_ce } }
                return found
            end)
        end
        helpers.assert_same_weights(results(false), results(true), 1e-12)
    end)

    it("a loss that is not finite leaves weights and running statistics alone", function()
        local gconf = helpers.gconf(device)
        local network, stride = build(gconf, NETWORKS["a TDNN"])
        local step, lengths = nerv.Step(network, "train", 64), BATCHES[1]
        for i = 1, 5 do
            local batch, before = batch_of(gconf, i, lengths, stride), helpers.weights(network)
            batch[1]:set_elem(3, i == 4 and 0 / 0 or 1)
            helpers.run_step(step, batch, lengths)
            local moved = helpers.distance(before, helpers.weights(network))
            assert.is_true(i == 4 and moved == 0 or i ~= 4 and moved > 0)
        end
        assert.equal(1, (step:skipped()))
    end)

    it("batch norm averages the moments of real frames, and evaluates with them", function()
        local network =
            nerv.network(helpers.gconf(device, { lrate = 0 }), 1, { nn.sigmoid(), nn.batch_norm({ momentum = 0.5 }) })
        local step, lengths = nerv.Step(network, "train", 64), { 1, 0, 2 }
        local x = network.gconf.cumat_type.from_table({ { math.log(3) }, { math.log(3) }, { -100 } }) -- 3/4, 3/4 and 0
        for _ = 1, 4 do
            helpers.run_step(step, { x }, lengths)
        end
        local mean, variance, weights = 15 / 16 * 0.5, 1 / 16 + 15 / 16 * 3 / 16, helpers.weights(network)
        support.assert_close({ { mean } }, weights["batch_norm1.running_mean"], 1e-6)
        support.assert_close({ { variance } }, weights["batch_norm1.running_variance"], 1e-6)

        local evaluation = nerv.Step(network, "evaluate", 64)
        helpers.run_step(evaluation, { x }, lengths)
        local high, low = (0.75 - mean) / math.sqrt(variance + 1e-5), -mean / math.sqrt(variance + 1e-5)
        support.assert_close({ { high }, { high }, { low } }, evaluation:outputs(lengths)[1], 1e-6)
        assert.same(weights, helpers.weights(network))
    end)

    it("the constraint makes a factor semi-orthogonal at about its own scale", function()
        for _, width in ipairs({ 40, 7, 130 }) do
            local gconf = helpers.gconf(device, { lrate = 0 })
            local network = nerv.network(gconf, 35, nn.tdnn(width, { -1, 0 }, { orthogonal = true, deviation = 3 }))
            local step, weights = nerv.Step(network, "train", 4), network:get_layer("tdnn1").ltp.trans
            local norm = weights:norm()
            assert.is_true(distance_from_orthogonal(weights) > 0.1)
            for _ = 1, 40 do
                step:run({ 4 })
            end
            assert.is_true(distance_from_orthogonal(weights) < 1e-4)
            assert.near(1, weights:norm() / norm, 0.25)
        end
    end)

    it("the constraint leaves a frozen factor alone while its bias trains", function()
        local network = nerv.network(helpers.gconf(device), 5, nn.tdnn(3, { -1, 0 }, { orthogonal = true }))
        network:get_layer("tdnn1").ltp.frozen = true
        local before = helpers.weights(network)
        nerv.Step(network, "train", 4):run({ 4 })
        assert.same(before["tdnn1.weight"], helpers.weights(network)["tdnn1.weight"])
        assert.are_not.same(before["tdnn1.bias"], helpers.weights(network)["tdnn1.bias"])
    end)

    it("an embedding learns only the rows that were looked up", function()
        local gconf = helpers.gconf(device, { lrate = 1, momentum = 0, wcost = 0 })
        local network = nerv.network(gconf, 1, nn.embedding(4, 2))
        local step, weights = nerv.Step(network, "train", 16), network:get_layer("embedding1").ltp.trans
        weights:fill(0)
        for _ = 1, 3 do
            helpers.run_step(step, { gconf.cumat_type.from_table({ { 3 }, { 1 }, { 3 }, { 3 } }) }, { 1, 3 })
        end
        assert.same({ { 0, 0 }, { -0.75, -0.75 }, { 0, 0 }, { -2.25, -2.25 } }, weights:to_table())
    end)
end)

support.each_device(function(device)
    it("the norms keep their digits far from zero, and in long rows", function()
        for name, shape in pairs({ batch_norm = { 20000, 3 }, layer_norm = { 3, 20000 } }) do
            local gconf = helpers.gconf(device)
            local x, y = gconf.cumat_type(shape[1], shape[2]), gconf.cumat_type(shape[1], shape[2])
            x:fill_normal(3000, 1, 1)
            nerv.network(gconf, shape[2], nn[name]()):propagate({ x }, { y })
            assert.near(0, y:sum() / 60000, 1e-2)
            assert.near(1, y:norm() ^ 2 / 60000, 1e-3)
        end
    end)

    it("batch norm has a gradient under its running statistics too", function()
        local gconf = helpers.gconf(device, { type = "double" })
        local network = nerv.network(gconf, 1, nn.batch_norm({ epsilon = 3 }))
        local x, y, dx = gconf.cumat_type.from_table({ { 2 }, { 6 } }), gconf.cumat_type(2, 1), gconf.cumat_type(2, 1)
        network:propagate({ x }, { y }, { training = false })
        network:back_propagate({ x }, { dx }, { x }, { y }, { training = false })
        network:update({ x }, { x }, { y }, { training = false })
        assert.same({ { 1 }, { 3 } }, dx:to_table())
        assert.same({ { 0 } }, helpers.weights(network)["batch_norm1.running_mean"])
    end)

    it("an embedding refuses a token that it lacks", function()
        local gconf = helpers.gconf(device)
        support.assert_error(function()
            local y = gconf.cumat_type(2, 3)
            nerv.network(gconf, 1, { nn.embedding(4, 3), nn.tdnn(3) })
                :propagate({ gconf.cumat_type.from_table({ { 0 }, { 4 } }) }, { y }, { lengths = { 1, 1 } })
            y:to_table()
        end, "the token of row 1 is 4; it needs to be a whole number from 0 to 3")
    end)
end)

describe("the sequence layers", function()
    local function network(blocks)
        return nerv.network(helpers.gconf("cpu"), WIDTH, blocks)
    end

    it("say how far they see", function()
        local layers = network({
            nn.tdnn(4, { -4, -2, 0 }),
            nn.tdnn(4, { 1, 2 }),
            nn.batch_norm(),
            nn.stack(3),
            nn.subsample(2),
            nn.stats_pool(),
        })
        for id, context in pairs({
            tdnn1 = { 4, 0 },
            tdnn2 = { 0, 2 },
            batch_norm1 = { 0, 0 },
            stack1 = { 0, 2 },
            subsample1 = { 0, 0 },
            stats_pool1 = { math.huge, math.huge },
        }) do
            assert.same(context, { layers:get_layer(id).left_context, layers:get_layer(id).right_context })
        end
    end)

    it("refuse settings that make no sense", function()
        for _, refusal in ipairs({
            { "the offsets are {-2, 0, 1}; they need to be evenly spaced", nn.tdnn, 4, { -2, 0, 1 } },
            { "evenly spaced", nn.tdnn, 4, { 1, 0, -1 } },
            { "evenly spaced", nn.tdnn, 4, { 0.5 } },
            { "evenly spaced", nn.tdnn, 4, 3 },
            { "evenly spaced", nn.tdnn, 4, {} },
            { "tdnn: the width is 0", nn.tdnn, 0 },
            { "momentum is 2; it needs to be from 0 to 1", nn.batch_norm, { momentum = 2 } },
            { "epsilon is 0", nn.layer_norm, { epsilon = 0 } },
            { "epsilon", nn.stats_pool, { epsilom = 1 } },
            { "batch_norm: the table of options is 256", nn.batch_norm, 256 },
            { "subsample: the stride is 0", nn.subsample, 0 },
            { "tdnnf: the width is 8; it needs to be 6, like the input", nn.tdnnf, 8, 2 },
            { "residual: the width is 3; it needs to be 6", nn.residual, nn.affine(3) },
            { "the input's width is 6; it needs to be 1", nn.embedding, 10, 4 },
        }) do
            support.assert_error(function()
                network(refusal[2](unpack(refusal, 3)))
            end, refusal[1])
        end
    end)
end)
