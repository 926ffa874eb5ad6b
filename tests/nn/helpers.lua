-- What the network specs share: users' layers, repeatable data, and ways to train on it.
local Shape = require("nerv.plan.shape")
local busted = require("busted")
local mock_gpu = require("tests.nn.mock_gpu")
local optimizer = require("nerv.optimizer")
local precision = require("nerv.precision")
local support = require("tests.support")

local helpers = {}

-- y = x scaled by a trained row, as a NERV user would write it: its buffers are made in init, for the full batch.
local Gain = nerv.class("spec.GainLayer", "nerv.Layer")

function Gain:__init(id, gconf, conf)
    self.id, self.gconf, self.dim_in, self.dim_out = id, gconf, conf.dim_in, conf.dim_out
    self.capturable, self.calls = conf.capturable, { propagate = 0 }
    self.gain = nerv.BiasParam(id .. ".gain", gconf)
    self.gain.trans = gconf.cumat_type(1, self.dim_in[1])
    self.gain.trans:fill_uniform(0.5, 1.5)
end

function Gain:init(batch_size)
    local Matrix = self.gconf.cumat_type
    self.terms, self.gradient = Matrix(batch_size, self.dim_in[1]), Matrix(1, self.dim_in[1])
    self.ones = { Matrix(batch_size, 1) }
    self.ones[1]:fill(1)
    self.gain:train_init()
end

function Gain:propagate(input, output)
    self.calls.propagate = self.calls.propagate + 1
    output[1]:copy_fromd(input[1])
    output[1]:scale_rows_by_row(self.gain.trans)
end

function Gain:back_propagate(bp_err, next_bp_err)
    next_bp_err[1]:copy_fromd(bp_err[1])
    next_bp_err[1]:scale_rows_by_row(self.gain.trans)
end

function Gain:update(bp_err, input)
    self.terms:mul_elem(bp_err[1], input[1])
    self.gradient:mul(self.ones[1], self.terms, 1, 0, "T", "N")
    self.gain:update(self.gradient)
end

function helpers.gain(capturable)
    return nerv.nn.layer("spec.GainLayer", { capturable = capturable })
end

-- As support.each_device, and once more on a CPU that captures like a GPU. Calls define(device, captures).
function helpers.each_device(define)
    support.each_device(function(device)
        define(device, device == "cuda")
        if device == "cpu" then
            busted.describe("posing as a GPU", function()
                local restore
                busted.before_each(function()
                    restore = mock_gpu()
                end)
                busted.after_each(function()
                    restore()
                end)
                define(device, true)
            end)
        end
    end)
end

-- A gconf for the device, in float unless `settings.type` says otherwise.
function helpers.gconf(device, settings)
    local gconf = { lrate = 0.1, momentum = 0.9, wcost = 1e-2, batch_size = 16 }
    for key, value in pairs(settings or {}) do
        gconf[key] = value
    end
    gconf.cumat_type = support.class(device, gconf.type or "float")
    return gconf
end

-- Calls `action` with the planner on or off, and with bf16 and tf32 even where they gain nothing.
function helpers.with_planning(enabled, action)
    nerv.set_planning(enabled)
    precision.emulate = true
    local ok, result = pcall(action)
    nerv.set_planning(true)
    precision.emulate = false
    if not ok then
        error(result, 0)
    end
    return result
end

-- Normal numbers that are the same on every device and in every type.
function helpers.random(class, nrow, ncol, seed, deviation)
    local m, result = nerv.MMatrixFloat(nrow, ncol), class(nrow, ncol)
    m:fill_normal(0, deviation or 1, seed)
    result:convert(m)
    return result
end

function helpers.total(lengths)
    return (Shape.measure(lengths, 1))
end

-- Batch number `index` on the device: features, and labels that depend on them.
function helpers.batch(gconf, index, rows, width, classes)
    local x = gconf.cumat_type(rows, width)
    x:fill_normal(0, 1, index)
    return { x, (select(2, x:cols(0, math.min(width, classes)):rowmax_idx())) }
end

function helpers.run_step(step, batch, lengths)
    local size = lengths or batch[1]:nrow()
    for port, input in ipairs(step:inputs(size)) do
        input:convert(batch[port])
    end
    step:run(size)
end

-- NERV's three calls, on a network that ends in its losses.
function helpers.run_calls(network, batch, lengths)
    local about = lengths and { lengths = lengths }
    network:propagate(batch, {}, about)
    network:back_propagate({}, {}, batch, {}, about)
    network:update({}, batch, {}, about)
end

-- Makes every parameter random, and the same in each type.
function helpers.randomize(network)
    for i, param in ipairs(network:get_params():sorted()) do
        local values = nerv.MMatrixFloat(param.trans:nrow(), param.trans:ncol())
        if values:nrow() == 1 then
            values:fill_uniform(param.id:match("bias$") and -0.5 or 0.25, 0.75, i)
        else
            values:fill_normal(0, values:nrow() ^ -0.5, i)
        end
        param.trans:convert(values)
    end
    return network
end

-- The output of a network that keeps the number of rows.
function helpers.forward(network, x, batch)
    local y = network.gconf.cumat_type(x:nrow(), network.dim_out[1])
    network:propagate({ x }, { y }, batch)
    return y
end

-- Follows a propagate from x to y. Returns `output`, the gradient at the `input`, and that of each parameter by id.
function helpers.differentiate(network, x, y, dy, batch)
    local results, scope = { output = y, input = x:create() }, { rows = 1, direct = {}, gathered = {} }
    network:back_propagate({ dy }, { results.input }, { x }, { y }, batch)
    optimizer.within(scope, function()
        network:update({ dy }, { x }, { y }, batch)
        for _, param in ipairs(scope.gathered) do
            results[param.id] = param.gradient
        end
    end)
    return results
end

-- Every parameter as a list of rows, by id.
function helpers.weights(network)
    local weights = {}
    for id, param in pairs(network:get_params().params) do
        weights[id] = param.trans:to_table()
    end
    return weights
end

function helpers.assert_same_weights(expected, actual, tolerance)
    for id, rows in pairs(expected) do
        local ok, message = pcall(support.assert_close, rows, actual[id], tolerance)
        if not ok then
            error(("%s: %s"):format(id, type(message) == "table" and message.message or message), 2)
        end
    end
end

-- The distance between matrices of the same name has to be within `tolerance` times the size of the expected one.
function helpers.assert_alike(expected, actual, tolerance, label)
    for name, m in pairs(expected) do
        m = m:to("cpu", "double")
        local off = (actual[name]:to("cpu", "double") - m):norm() / math.max(m:norm(), 1e-30)
        local format = "%s %s is off by %g of its size; it needs to be within %g"
        assert(off <= tolerance, format:format(name, label or "", off, tolerance))
    end
end

-- The Euclidean distance between two results of `weights`.
function helpers.distance(a, b)
    local sum = 0
    for id, rows in pairs(a) do
        for i, row in ipairs(rows) do
            for j, value in ipairs(row) do
                sum = sum + (value - b[id][i][j]) ^ 2
            end
        end
    end
    return math.sqrt(sum)
end

return helpers
