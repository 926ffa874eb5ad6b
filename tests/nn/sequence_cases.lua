-- The layers of docs/layers.md, each with an oracle in plain Lua and its counterpart in torch_layers.py.
-- `oracle(batch, params)` takes and gives a list of utterances, each a list of rows, as in training; `params` has each
-- parameter's rows by id.
local nn = nerv.nn

local function map(list, f)
    local result = {}
    for i, item in ipairs(list) do
        result[i] = f(item, i)
    end
    return result
end

local function each_value(batch, f)
    return map(batch, function(frames, u)
        return map(frames, function(frame, t)
            return map(frame, function(value, j)
                return f(value, j, t, u)
            end)
        end)
    end)
end

local function joined(lists)
    local all = {}
    for _, list in ipairs(lists) do
        for _, item in ipairs(list) do
            all[#all + 1] = item
        end
    end
    return all
end

local function moments(values)
    local mean, variance = 0, 0
    for _, value in ipairs(values) do
        mean = mean + value / #values
    end
    for _, value in ipairs(values) do
        variance = variance + (value - mean) ^ 2 / #values
    end
    return mean, variance
end

local function column(frames, j)
    return map(frames, function(frame)
        return frame[j]
    end)
end

-- Frames t + offsets side by side, with zeros for those outside the utterance.
local function spliced(frames, t, offsets)
    return joined(map(offsets, function(offset)
        return map(frames[1], function(_, j)
            return frames[t + offset] and frames[t + offset][j] or 0
        end)
    end))
end

local function convolved(batch, offsets, weight, bias)
    return map(batch, function(frames)
        return map(frames, function(_, t)
            local inputs = spliced(frames, t, offsets)
            return map(weight[1], function(_, j)
                local sum = bias and bias[1][j] or 0
                for i, value in ipairs(inputs) do
                    sum = sum + value * weight[i][j]
                end
                return sum
            end)
        end)
    end)
end

-- `peers(j, t, u)` gives the values whose moments count.
local function normalised(batch, params, id, epsilon, peers)
    return each_value(batch, function(value, j, t, u)
        local mean, variance = moments(peers(j, t, u))
        return params[id .. ".gain"][1][j] * (value - mean) / math.sqrt(variance + epsilon)
            + params[id .. ".bias"][1][j]
    end)
end

local function batch_normalised(batch, params)
    return normalised(batch, params, "batch_norm1", 1e-5, function(j)
        return column(joined(batch), j)
    end)
end

local function rectified(batch)
    return each_value(batch, function(value)
        return math.max(0, value)
    end)
end

local function bypassed(batch, scale, branch)
    return each_value(branch, function(value, j, t, u)
        return value + scale * batch[u][t][j]
    end)
end

local function tdnn(offsets, options)
    return {
        name = ("tdnn {%s}%s"):format(table.concat(offsets, ", "), options and " without a bias" or ""),
        block = function(width)
            return nn.tdnn(width + 2, offsets, options)
        end,
        oracle = function(batch, params)
            return convolved(batch, offsets, params["tdnn1.weight"], params["tdnn1.bias"])
        end,
        torch = { "tdnn", offsets },
    }
end

local function strided(name, stride, offsets)
    return {
        name = name,
        block = function()
            return nn[name](stride)
        end,
        oracle = function(batch)
            return map(batch, function(frames)
                local rows = {}
                for t = 1, #frames, stride do
                    rows[#rows + 1] = spliced(frames, t, offsets)
                end
                return rows
            end)
        end,
        torch = { name, stride },
    }
end

-- `size` and `stride` are pairs, for time and frequency.
local function convolved_2d(batch, params, id, channels, size, stride)
    local weight, bias = params[id .. ".weight"], params[id .. ".bias"][1]
    local function output_at(frames, t, bin, j)
        local sum, i = bias[j], 0
        for line = t - (size[1] - 1) / 2, t + (size[1] - 1) / 2 do
            for col = (bin - (size[2] - 1) / 2) * channels + 1, (bin + (size[2] + 1) / 2) * channels do
                i = i + 1
                sum = sum + (frames[line] and frames[line][col] or 0) * weight[i][j]
            end
        end
        return sum
    end
    return map(batch, function(frames)
        local rows = {}
        for t = 1, #frames, stride[1] do
            rows[#rows + 1] = {}
            for bin = 0, #frames[t] / channels - 1, stride[2] do
                for j in ipairs(bias) do
                    table.insert(rows[#rows], output_at(frames, t, bin, j))
                end
            end
        end
        return rows
    end)
end

local function conv_subsampling(channels)
    return {
        name = ("conv_subsampling with %d channels"):format(channels),
        rectifies = true,
        block = function()
            return nn.conv_subsampling(6, { channels = channels })
        end,
        oracle = function(batch, params)
            batch = rectified(convolved_2d(batch, params, "conv2d1", 1, { 3, 3 }, { 2, 2 }))
            batch = rectified(convolved_2d(batch, params, "conv2d2", channels, { 3, 3 }, { 2, 2 }))
            return convolved(batch, { 0 }, params["affine1.weight"], params["affine1.bias"])
        end,
        torch = { "conv_subsampling" },
    }
end

local function gated(batch)
    return map(batch, function(frames)
        return map(frames, function(frame)
            return map({ unpack(frame, 1, #frame / 2) }, function(value, j)
                return value / (1 + math.exp(-frame[#frame / 2 + j]))
            end)
        end)
    end)
end

local function filtered(batch, params, left)
    return each_value(batch, function(_, j, t, u)
        local sum = params["depthwise1.bias"][1][j]
        for k, weights in ipairs(params["depthwise1.weight"]) do
            local frame = batch[u][t + k - 1 - left]
            sum = sum + (frame and weights[j] * frame[j] or 0)
        end
        return sum
    end)
end

local function depthwise(kernel, causal)
    local left = causal and kernel - 1 or (kernel - 1) / 2
    return {
        name = ("%s depthwise %d"):format(causal and "causal" or "centred", kernel),
        block = function()
            return nn.depthwise(kernel, { causal = causal })
        end,
        oracle = function(batch, params)
            return filtered(batch, params, left)
        end,
        torch = { "depthwise", left },
    }
end

local TOKENS = 11

return {
    tdnn({ -1, 0, 1 }),
    tdnn({ -6, -3, 0, 3, 6 }),
    tdnn({ -4, -2, 0 }, { bias = false }),
    tdnn({ 1, 2 }),
    tdnn({ 0 }),
    {
        name = "conv2d",
        block = function()
            return nn.conv2d(1, 3, { kernel = { 5, 3 }, stride = { 3, 1 } })
        end,
        oracle = function(batch, params)
            return convolved_2d(batch, params, "conv2d1", 1, { 5, 3 }, { 3, 1 })
        end,
        torch = { "conv2d", { 5, 3 }, { 3, 1 } },
    },
    conv_subsampling(3),
    conv_subsampling(8),
    strided("subsample", 3, { 0 }),
    strided("stack", 3, { 0, 1, 2 }),
    depthwise(1),
    depthwise(31),
    depthwise(40, true),
    {
        name = "glu",
        block = function(width)
            return { nn.tdnn(2 * width, { 0 }), nn.glu() }
        end,
        oracle = function(batch, params)
            return gated(convolved(batch, { 0 }, params["tdnn1.weight"], params["tdnn1.bias"]))
        end,
        torch = { "glu" },
    },
    {
        name = "glu and depthwise, between guard rows",
        block = function(width)
            return { nn.tdnn(2 * width, { -2, 0 }), nn.glu(), nn.depthwise(5) }
        end,
        oracle = function(batch, params)
            return filtered(gated(convolved(batch, { -2, 0 }, params["tdnn1.weight"], params["tdnn1.bias"])), params, 2)
        end,
        torch = { "gated_depthwise" },
    },
    {
        name = "batch_norm",
        block = function()
            return nn.batch_norm()
        end,
        oracle = batch_normalised,
        torch = { "batch_norm" },
    },
    {
        name = "layer_norm",
        block = function()
            return nn.layer_norm({ epsilon = 0.01 })
        end,
        oracle = function(batch, params)
            return normalised(batch, params, "layer_norm1", 0.01, function(_, t, u)
                return batch[u][t]
            end)
        end,
        torch = { "layer_norm", 0.01 },
    },
    {
        name = "residual",
        rectifies = true,
        block = function(width)
            return nn.residual({ nn.relu(), nn.tdnn(width) })
        end,
        oracle = function(batch, params)
            return bypassed(
                batch,
                1,
                convolved(rectified(batch), { -1, 0, 1 }, params["tdnn1.weight"], params["tdnn1.bias"])
            )
        end,
        torch = { "residual" },
    },
    {
        name = "tdnnf",
        rectifies = true,
        block = function(width)
            return nn.tdnnf(width, math.ceil(width / 2), { dilation = 2 })
        end,
        oracle = function(batch, params)
            local narrow = convolved(batch, { -2, 0 }, params["tdnn1.weight"])
            local wide = convolved(narrow, { 0, 2 }, params["tdnn2.weight"], params["tdnn2.bias"])
            return bypassed(batch, 0.66, batch_normalised(rectified(wide), params))
        end,
        torch = { "tdnnf", 2, 0.66 },
    },
    {
        name = "stats_pool",
        block = function()
            return nn.stats_pool()
        end,
        oracle = function(batch)
            return map(batch, function(frames)
                local row, width = {}, #batch[1][1]
                for j = 1, width do
                    local mean, variance = moments(column(frames, j))
                    row[j], row[width + j] = mean, math.sqrt(variance + 1e-5)
                end
                return { row }
            end)
        end,
        torch = { "stats_pool", 1e-5 },
    },
    {
        name = "embedding",
        tokens = TOKENS,
        block = function(width)
            return nn.embedding(TOKENS, width)
        end,
        oracle = function(batch, params)
            return map(batch, function(frames)
                return map(frames, function(frame)
                    return params["embedding1.weight"][frame[1] + 1]
                end)
            end)
        end,
        torch = { "embedding" },
    },
}
