-- Label smoothing, in cross-entropy and in CTC: a mixture of the plain loss and that against even odds.
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local nn = nerv.nn

local SHARE, LENGTHS, ROWS = 0.25, { 6, 1, 4 }, 11

local function logits_of(device, element, classes)
    local random = support.random(classes)
    return support.matrix(device, element, ROWS, classes, function()
        return math.floor(random(-64, 64)) / 16
    end)
end

-- The output and the gradient. An identity comes first, so that the loss works in the network's precision.
local function run(loss, gconf, x, targets, training)
    local network = nerv.network(gconf, { x:ncol(), targets:ncol() }, function(logits, truth)
        return loss(nn.affine(x:ncol(), { deviation = 0 })(logits), truth)
    end)
    local weights = network:get_layer("affine1").ltp.trans
    weights:convert(support.matrix("cpu", "float", x:ncol(), x:ncol(), function(i, j)
        return i == j and 1 or 0
    end))
    local y, dx, batch = gconf.cumat_type(targets:nrow(), 1), x:create(), { lengths = LENGTHS, training = training }
    network:propagate({ x, targets }, { y }, batch)
    network:back_propagate({}, { dx }, { x, targets }, { y }, batch)
    return y, dx
end

local function loss_of(name, smoothing, compressed)
    return nn.layer(("nerv.%sLayer"):format(name), { dim_out = { 1 }, smoothing = smoothing, compressed = compressed })
end

support.each_device_and_type(support.real_types, function(device, element)
    local real = element == "double" and "double" or "float"
    local tolerance = ({ double = 1e-11, float = 2e-5, bf16 = 1e-2 })[element]

    local function assert_mixture(name, x, targets, compressed)
        local gconf = helpers.gconf(device, { type = real })
        local evenly = x:create()
        evenly:fill(1 / x:ncol())
        local even, d_even = run(loss_of("SoftmaxCE"), gconf, x, evenly)
        local plain, d_plain = run(loss_of(name, nil, compressed), gconf, x, targets)
        local first, sums = 0, {}
        for i, length in ipairs(LENGTHS) do
            sums[i], first = { even:rows(first, first + length):sum() }, first + length
        end
        even = name == "CTC" and support.class(device, real).from_table(sums) or even

        gconf.precision = element == "bf16" and "bf16" or nil
        local function smoothed(training)
            return unpack(helpers.with_planning(true, function()
                return { run(loss_of(name, SHARE, compressed), gconf, x, targets, training) }
            end))
        end
        local y, dx = smoothed(true)
        support.assert_close(plain * (1 - SHARE) + even * SHARE, y, tolerance)
        support.assert_close(d_plain * (1 - SHARE) + d_even * SHARE, dx, tolerance)
        support.assert_close(plain, (smoothed(false)), tolerance)
    end

    it("smooths labels, distributions and CTC in training, and not in evaluation", function()
        for _, classes in ipairs({ 5, 131 }) do
            local x = logits_of(device, real, classes)
            local labels = support.matrix(device, real, ROWS, 1, function(i)
                return 37 * i % classes
            end)
            local shares = x:create()
            shares:softmax(x * -1)
            assert_mixture("SoftmaxCE", x, labels, true)
            assert_mixture("SoftmaxCE", x, shares)
            assert_mixture(
                "CTC",
                x,
                support.class(device, real).from_table({ { 1, 1, 4 }, { -1, -1, -1 }, { 2, 3, -1 } })
            )
        end
    end)
end)

describe("label smoothing", function()
    it("needs a share below 1", function()
        for _, share in ipairs({ -0.1, 1, "0.1" }) do
            assert.error_matches(function()
                nerv.with_loss(nerv.network({}, 3, nn.affine(4)), { smoothing = share })
            end, 'layer "loss": smoothing is .*; it needs to be at least 0 and below 1')
        end
    end)
end)
