-- What the specs of recurrent layers share: their variants, a plain Lua oracle, and one pass with all its results.
local helpers = require("tests.nn.helpers")

local cases = {}

-- Each has the block's name and its options.
cases.variants = {
    { name = "an LSTM", cell = "lstm", options = {} },
    { name = "a bidirectional LSTM", cell = "lstm", options = { bidirectional = true } },
    { name = "a projected LSTM", cell = "lstm", options = { projection = 3 } },
    { name = "an LSTM with peepholes and a clip", cell = "lstm", options = { peepholes = true, clip = 0.4 } },
    {
        name = "an LSTM with every option",
        cell = "lstm",
        options = { bidirectional = true, projection = 7, peepholes = true, clip = 0.5 },
    },
    { name = "a GRU", cell = "gru", options = {} },
    { name = "a bidirectional GRU", cell = "gru", options = { bidirectional = true } },
}

-- A network whose every parameter is random, and whose update subtracts the gradient's mean over the frames.
function cases.network(device, settings, inputs, blocks)
    local gconf = helpers.gconf(device, settings)
    gconf.lrate, gconf.momentum, gconf.wcost = settings.lrate or 1, 0, 0
    local network = nerv.network(gconf, inputs, blocks)
    for i, param in ipairs(network:get_params():sorted()) do
        local nrow, ncol = param.trans:nrow(), param.trans:ncol()
        param.trans = helpers.random(gconf.cumat_type, nrow, ncol, i, nrow == 1 and 0.5 or nrow ^ -0.5)
    end
    return network
end

-- Takes one step on random frames and errors. Returns the input `x`, the output `y`, the errors `dy` and `dx`, and the
-- gradient of each parameter by its id.
function cases.pass(network, batch)
    local class, frames = network.gconf.cumat_type, helpers.total(batch.lengths)
    local x, dy =
        helpers.random(class, frames, network.dim_in[1], 101), helpers.random(class, frames, network.dim_out[1], 102)
    local results, params = { x = x, dy = dy, dx = x:create() }, network:get_params().params
    for id, param in pairs(params) do
        results[id] = param.trans:to(nil, class.element_type) * 1
    end
    results.y = helpers.forward(network, x, batch)
    network:back_propagate({ dy }, { results.dx }, { x }, { results.y }, batch)
    network:update({ dy }, { x }, { results.y }, batch)
    for id, param in pairs(params) do
        results[id]:add(results[id], param.trans, frames, -frames)
    end
    return results
end

local function sigmoid(x)
    return (1 + math.tanh(x / 2)) / 2
end

local function times(row, weights)
    local result = {}
    for j = 1, #weights[1] do
        result[j] = 0
        for k, value in ipairs(row) do
            result[j] = result[j] + value * weights[k][j]
        end
    end
    return result
end

-- One direction of one utterance, whose rows in `x` are listed in the order of reading; appends to the rows of `y`.
local function read_utterance(layer, direction, rows, x, y)
    local function weights(name)
        local param = layer[name .. (direction == 2 and "_reverse" or "")]
        return param and param.trans:rows():to_table()
    end
    local n, clip, ltp = layer.cells, layer.clip or math.huge, layer.ltp.trans:to_table()
    local recurrent, projection, bias = weights("recurrent"), weights("projection"), layer.bp.trans:to_table()[1]
    local own, offset = (weights("peepholes") or weights("inner_bias") or { {} })[1], (direction - 1) * #recurrent[1]
    local h, c = {}, {}
    for _, row in ipairs(rows) do
        local from_input, b, made = times(x[row], ltp), times(h, recurrent), {}
        for j = 1, n do
            local function a(gate)
                return from_input[offset + gate * n + j] + bias[offset + gate * n + j]
            end
            local function lstm_gate(gate, peephole)
                return sigmoid(a(gate) + b[gate * n + j] + (own[peephole * n + j] or 0) * (c[j] or 0))
            end
            if layer.cell == "gru" then
                local reset, update = sigmoid(a(0) + b[j]), sigmoid(a(1) + b[n + j])
                made[j] = update * (h[j] or 0) + (1 - update) * math.tanh(a(2) + reset * (b[2 * n + j] + own[j]))
            else
                local memory = lstm_gate(1, 1) * (c[j] or 0) + lstm_gate(0, 0) * math.tanh(a(2) + b[2 * n + j])
                c[j] = math.max(-clip, math.min(clip, memory))
                made[j] = lstm_gate(3, 2) * math.tanh(c[j])
            end
        end
        h, y[row] = projection and times(made, projection) or made, y[row] or {}
        for _, value in ipairs(h) do
            table.insert(y[row], value)
        end
    end
end

-- What an LSTM or GRU layer has to give for `x`, as a list of rows.
function cases.oracle(layer, x, lengths)
    local y, first = {}, 0
    for _, length in ipairs(lengths) do
        for direction = 1, layer.directions do
            local rows = {}
            for t = 1, length do
                rows[t] = first + (direction == 1 and t or length + 1 - t)
            end
            read_utterance(layer, direction, rows, x:to_table(), y)
        end
        first = first + length
    end
    return y
end

return cases
