---Our weights in the arrangements of other toolkits, and fixed stages as weights.
local Gated = require("nerv.layers.gated")
local matrix = require("nerv.matrix")
local transforms = require("nerv.transforms")

local weights = {}

---@param size integer
---@return nerv.Matrix
function weights.identity(size)
    local result = matrix.class("host", "float")(size, size)
    for i = 0, size - 1 do
        result[i][i] = 1
    end
    return result
end

---@param first integer
---@param last integer
---@param step? integer
---@return integer[]
function weights.offsets(first, last, step)
    local offsets = {}
    for offset = first, last, step or 1 do
        offsets[#offsets + 1] = offset
    end
    return offsets
end

---Deltas are linear in a window of frames, so the deltas of an identity matrix's middle row are their weights.
---@param frontend nerv.Frontend
---@return nerv.Matrix filters one row, with the weights of a window for each order from 0
function weights.delta_filters(frontend)
    local reach = frontend:delta_reach()
    return transforms.add_deltas(weights.identity(2 * reach + 1), frontend.deltas):rows(reach, reach + 1)
end

---@param m nerv.Matrix whose rows hold so many groups side by side
---@param groups integer
---@return nerv.Matrix the same with the groups' first elements side by side, then their second, and so on
function weights.interleaved(m, groups)
    local result = matrix.blank(m)
    result:rearrange_frm(m, groups)
    return result
end

---@param m nerv.Matrix a convolution's, with a row for each tap and channel
---@param taps integer
---@return nerv.Matrix filters a row for each output, with a column for each channel and tap
function weights.by_filter(m, taps)
    return weights.interleaved(m:trans(), taps)
end

---@param m nerv.Matrix with equally wide gates side by side
---@param order integer[] the gate that comes first in the result, and so on, counted from 0
---@return nerv.Matrix
function weights.reordered(m, order)
    local gates, width = {}, m:ncol() / #order
    for i, gate in ipairs(order) do
        gates[i] = m:cols(gate * width, (gate + 1) * width)
    end
    return matrix.concat(gates, "cols")
end

---@param layer nerv.GatedLayer
---@param direction integer
---@return table<string, nerv.Matrix> views of that direction's share of each parameter, by its field
function weights.of_direction(layer, direction)
    local width, shares = layer.gate_count * layer.cells, {}
    for _, name in ipairs({ "ltp", "bp" }) do
        shares[name] = layer[name].trans:cols((direction - 1) * width, direction * width)
    end
    for _, name in ipairs({ "recurrent", "projection", "peepholes", "inner_bias" }) do
        shares[name] = layer[name] and layer[name .. Gated.SUFFIXES[direction]].trans
    end
    return shares
end

---@param own table<string, nerv.Matrix> one direction's
---@return nerv.Matrix bias of the recurrent product, which toolkits with two biases add to `bp`
function weights.second_bias(own)
    local bias = own.bp:create()
    if own.inner_bias then
        bias:cols(bias:ncol() - own.inner_bias:ncol()):convert(own.inner_bias)
    end
    return bias
end

return weights
