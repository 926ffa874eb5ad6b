-- DAGLayer and LayerRepo, and the short form that builds them.
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local nn = nerv.nn

local function dims(inputs, outputs, conf)
    conf = conf or {}
    conf.dim_in, conf.dim_out = inputs, outputs
    return { {}, conf }
end

local function repo(gconf)
    return nerv.LayerRepo({
        ["nerv.CombinerLayer"] = {
            ["enc.l1"] = dims({ 2 }, { 2 }, { lambda = { 2 } }),
            l1 = dims({ 2 }, { 2 }, { lambda = { 3 } }),
            l2 = dims({ 2 }, { 2 }, { lambda = { 5 } }),
            wide = dims({ 3 }, { 3 }, { lambda = { 1 } }),
            sum = dims({ 2, 2 }, { 2 }, { lambda = { 1, 1 } }),
        },
    }, nerv.ParamRepo(), gconf)
end

-- Adds a graph from 2 columns to 2, whose connections are written "from>to from>to".
local function graph(layers, gconf, id, text)
    local connections = {}
    for from, to in text:gsub("IN", "<input>"):gsub("OUT", "<output>"):gmatch("(%S-%])>(%S+)") do
        connections[from] = to
    end
    local spec = dims({ 2 }, { 2 }, { sub_layers = layers, connections = connections })
    layers:add_layers({ ["nerv.DAGLayer"] = { [id] = spec } }, nerv.ParamRepo(), gconf)
    return layers:get_layer(id)
end

describe("DAGLayer", function()
    support.each_device(function(device)
        local M = support.class(device, "float")

        it("nests, shares sub-layers, reads dotted ids, and takes new matrices of any height", function()
            local gconf = helpers.gconf(device)
            local layers = repo(gconf)
            local inner = graph(layers, gconf, "inner", "IN[1]>enc.l1[1] enc.l1[1]>l2[1] l2[1]>OUT[1]")
            local outer = graph(layers, gconf, "outer", "IN[1]>inner[1] inner[1]>l2[1] l2[1]>OUT[1]")
            local wire = graph(layers, gconf, "wire", "IN[1]>OUT[1]")
            for network, factor in pairs({ [inner] = 10, [outer] = 50, [wire] = 1 }) do
                network:init(4)
                assert.same({ { 2 }, { 2 } }, { network:get_dim() })
                for _, rows in ipairs({ 4, 1, 9, 0 }) do
                    local x, y, dx = M(rows, 2) + rows, M(rows, 2), M(rows, 2)
                    network:propagate({ x }, { y })
                    network:back_propagate({ x }, { dx }, { x }, { y })
                    network:update({ x }, { x }, { y })
                    support.assert_close(x * factor, y)
                    support.assert_close(x * factor, dx)
                end
            end
        end)

        it("shortens the buffers that a user's layer has made in init, for a short batch", function()
            local function train(batch_size)
                local gconf = helpers.gconf(device)
                nerv.seed(1)
                local network = nerv.with_loss(nerv.network(gconf, 4, { nn.affine(5), helpers.gain(), nn.affine(3) }))
                for i, rows in ipairs({ 8, 3, 8, 2, 3 }) do
                    if i == 1 or not batch_size then
                        network:init(batch_size or rows)
                    end
                    helpers.run_calls(network, helpers.batch(gconf, i, rows, 4, 3))
                end
                return helpers.weights(network)
            end
            helpers.assert_same_weights(train(nil), train(8), 1e-6)
        end)

        it("runs inside a user's layer, and leaves the update to the outermost graph", function()
            local Wrapper = nerv.class("spec.WrapperLayer", "nerv.Layer")
            function Wrapper:__init(_, _, conf)
                self.dim_in, self.dim_out, self.inner = conf.dim_in, conf.dim_out, conf.inner
            end
            for _, method in ipairs({ "init", "propagate", "back_propagate", "update", "get_params" }) do
                Wrapper[method] = function(self, ...)
                    return self.inner[method](self.inner, ...)
                end
            end
            local function train(wrapped)
                local gconf, shared = helpers.gconf(device), nn.affine(4)
                nerv.seed(1)
                local inner = nerv.network(gconf, 4, { shared, nn.tanh(), shared }, { id = "inner" })
                local body = nerv.network(gconf, 4, { nn.layer("spec.WrapperLayer", { inner = inner }) })
                local step = nerv.Step(nerv.with_loss(wrapped and body or inner), "train", 8)
                for i, rows in ipairs({ 8, 8, 8, 8, 3, 8 }) do
                    helpers.run_step(step, helpers.batch(gconf, i, rows, 4, 4))
                end
                return helpers.weights(inner)
            end
            helpers.assert_same_weights(train(false), train(true), 1e-6)
        end)
    end)

    it("goes forward through a shared layer that remembers its pass, and refuses to go back", function()
        local cell = nn.recurrent(2, function(x, h)
            return x + h
        end)
        for _, block in ipairs({ cell, nn.self_attention(1, { dropout = 0.5 }) }) do
            local gconf, layers = helpers.gconf("cpu"), nerv.LayerRepo()
            layers:add("a", nerv.network(gconf, 2, block))
            layers:add("b", layers:get_layer("a"))
            local twice = graph(layers, gconf, "twice", "IN[1]>a[1] a[1]>b[1] b[1]>OUT[1]")
            local x = helpers.random(gconf.cumat_type, 3, 2, 1)
            local y = helpers.forward(twice, x)
            support.assert_error(function()
                twice:back_propagate({ y }, { x:create() }, { x }, { y })
            end, "it is in the network twice, and remembers only its last pass")
        end
    end)

    it("sorts a chain that is longer than Lua's stack", function()
        local layers, connections, count = nerv.LayerRepo(), { ["<input>[1]"] = "1[1]" }, 12000
        local tanh = nerv.TanhLayer("tanh", {}, { dim_in = { 1 }, dim_out = { 1 } })
        for i = 1, count do
            layers:add(tostring(i), tanh)
            connections[i .. "[1]"] = (i + 1) .. "[1]"
        end
        layers:add("0", tanh) -- which the sort starts from
        connections[count .. "[1]"], connections["0[1]"] = "0[1]", "<output>[1]"
        local conf = { dim_in = { 1 }, dim_out = { 1 }, sub_layers = layers, connections = connections }
        assert.equal("0", nerv.DAGLayer("chain", {}, conf).wiring.members[count + 1].id)
    end)

    it("refuses faulty connections, and names them", function()
        local faults = {
            ["IN[1]>OUT[1] l1[1]>l2[1] l2[1]>l1[1]"] = "the connections form a cycle: l1 <- l2 <- l1",
            ["IN[1]>l3[1] l3[1]>OUT[1]"] = 'there is no layer "l3"; did you mean "l1"?',
            ["IN[1]>l1[2] l1[1]>OUT[1]"] = "there is no destination l1[2]; l1 has 1 of them",
            ["IN[1]>sum[1] sum[1]>OUT[1]"] = "the destination sum[2] is not connected",
            ["IN[1]>l1[1]"] = "the destination <output>[1] is not connected",
            ["IN[1]>l1[1] l1[1]>OUT[1] l2[1]>l1[1]"] = "the destination l1[1] is connected twice",
            ["IN[1]>wide[1] wide[1]>OUT[1]"] = "<input>[1] is 2 wide and wide[1] is 3",
            ["IN[1]>l1 l1[1]>OUT[1]"] = 'a connection\'s destination is "l1"; it needs to be a layer and a port',
            ["OUT[1]>IN[1]"] = 'a connection\'s source is "<output>[1]"; it needs to be at its other end',
        }
        for text, message in pairs(faults) do
            local gconf = helpers.gconf("cpu")
            support.assert_error(function()
                graph(repo(gconf), gconf, "net", text)
            end, 'layer "net": ' .. message)
        end
    end)

    it("refuses wrong arguments and calls out of order, and names the layer that fails", function()
        local M, network = nerv.MMatrixFloat, nerv.network(helpers.gconf("cpu"), 2, { nn.affine(3) })
        local x, y = M(4, 2), M(4, 3)
        local faults = {
            ['layer "network": input[1] is 4x3; it needs to be 4x2'] = { "propagate", { y }, { y } },
            ['layer "network": output[1] is 5x3; it needs to be 4x3'] = { "propagate", { x }, { M(5, 3) } },
            ['layer "network": output[1] is missing; it needs to be a matrix'] = { "propagate", { x }, {} },
            ["input is a nerv.MMatrixFloat; it needs to be a list of matrices"] = { "propagate", x, y },
            ["back_propagate needs to follow propagate"] = { "back_propagate", { y }, { x }, { x }, { y } },
            ["update needs to follow back_propagate"] = { "update", { y }, { x }, { y } },
            ['layer "affine1": mul: '] = { "propagate", { x:to(nil, "double") }, { y } },
        }
        for message, call in pairs(faults) do
            network:init(4)
            support.assert_error(function()
                network[call[1]](network, unpack(call, 2))
            end, message)
        end
    end)
end)

describe("LayerRepo", function()
    it("names an unknown class or parameter, and an id used twice", function()
        local gconf = helpers.gconf("cpu")
        local faults = {
            ['did you mean "nerv.SigmoidLayer"?'] = { ["nerv.SigmodLayer"] = {} },
            ['layer "a": there is no parameter "w"'] = { ["nerv.AffineLayer"] = { a = { { ltp = "w" }, {} } } },
            ['two layers have the id "l1"'] = { ["nerv.TanhLayer"] = { l1 = dims({ 2 }, { 2 }) } },
            ['layer "a" is a table; it needs to be a pair of tables'] = { ["nerv.TanhLayer"] = { a = {} } },
        }
        for message, spec in pairs(faults) do
            support.assert_error(function()
                repo(gconf):add_layers(spec, nerv.ParamRepo(), gconf)
            end, message)
        end
    end)
end)

describe("the short form", function()
    support.each_device(function(device)
        local function build(seed, ...)
            nerv.seed(seed)
            return nerv.network(helpers.gconf(device), ...)
        end

        it("infers widths, and initialises from the seed to suit each activation", function()
            local function layers()
                local given = nn.affine(150, { deviation = 0.5 })
                return { nn.affine(200), nn.relu(), { nn.affine(100), nn.sigmoid() }, given, nn.affine() }
            end
            local network = build(1, 120, layers(), { output_width = 50 })
            assert.same({ { 120 }, { 50 } }, { network:get_dim() })
            for i, deviation in ipairs({ math.sqrt(2 / 120), 4 * math.sqrt(2 / 300), 0.5, math.sqrt(2 / 200) }) do
                local layer = network:get_layer("affine" .. i)
                local weights = layer.ltp.trans
                assert.near(deviation, weights:norm() / math.sqrt(weights:nrow() * weights:ncol()), deviation / 20)
                assert.equal(0, layer.bp.trans:norm())
            end
            local function small(seed)
                return helpers.weights(build(seed, 3, { nn.affine(2) }))
            end
            assert.same(small(1), small(1))
            assert.are_not.same(small(1), small(2))
        end)

        it("forks a value that is read twice, and has several inputs and outputs", function()
            local network = build(1, { 2, 2 }, function(a, b)
                return nn.sum({ 1, -2 })(nn.relu()(a), b), a
            end)
            local M = network.gconf.cumat_type
            local output = { M(1, 2), M(1, 2) }
            network:propagate({ M.from_table({ -1, 5 }), M.from_table({ 1, 2 }) }, output)
            assert.same({ { { -2, 1 } }, { { -1, 5 } } }, { output[1]:to_table(), output[2]:to_table() })
        end)
    end)

    it("gives a gconf the classes that users' layers make their matrices with", function()
        local gconf = nerv.network({}, 2, helpers.gain()).gconf
        assert.equal(nerv.CuMatrixFloat, gconf.cumat_type)
        assert.equal(nerv.MMatrixFloat, gconf.mmat_type)
    end)

    it("takes an empty list for the identity, in inference too", function()
        local x = helpers.random(nerv.MMatrixFloat, 3, 2, 1)
        local pending = { "key" }
        local _, y = nerv.Model({ network = nerv.network({}, 2, {}) })
            :inference()
            :each(function()
                return table.remove(pending), x
            end)()
        support.assert_close(x, y)
    end)

    it("says what is wrong with a definition", function()
        local shared, endless = nn.affine(3), { nn.relu() }
        table.insert(endless, nn.residual(endless))
        local faults = {
            ["a list of the network's parts contains itself"] = endless,
            ["affine1: the width is missing"] = { nn.affine() },
            ["a part of the network is 512"] = { 512 },
            ['layer "affine2": ltp ("affine1.weight") is 2x3; it needs to be 3x3'] = { shared, shared },
            ["relu: input 1 is missing"] = { function() end, nn.relu() },
            ["nerv.nn.relu is not called; it needs to be nerv.nn.relu()"] = { nn.affine(3), nn.relu },
            ["nerv.nn.affine is not called"] = { nn.affine },
            ["the source relu1[1] is not connected"] = function(x)
                nn.relu()(x)
                return x
            end,
        }
        for message, definition in pairs(faults) do
            support.assert_error(function()
                nerv.network(helpers.gconf("cpu"), 2, definition)
            end, message)
        end
    end)
end)
