-- The formulas of docs/layers.md in plain Lua, for one utterance: a list of rows.
local oracle = {}

local function angle(t, pair, width)
    return t / 10000 ^ (2 * pair / width)
end

function oracle.positions(frames, scale, first_frame)
    local result = {}
    for t, frame in ipairs(frames) do
        result[t] = {}
        for j, value in ipairs(frame) do
            local wave = j % 2 == 1 and math.sin or math.cos
            result[t][j] = scale * value + wave(angle(first_frame + t - 1, math.floor((j - 1) / 2), #frame))
        end
    end
    return result
end

local function rotated(vector, t)
    local result, half = {}, #vector / 2
    for i = 1, half do
        local sine, cosine = math.sin(angle(t, i - 1, #vector)), math.cos(angle(t, i - 1, #vector))
        result[i] = vector[i] * cosine - vector[half + i] * sine
        result[half + i] = vector[i] * sine + vector[half + i] * cosine
    end
    return result
end

local function sees(options, t, s)
    local behind = options.chunk and math.floor((t - 1) / options.chunk) - math.floor((s - 1) / options.chunk) or 0
    return behind >= 0 and behind <= (options.left_chunks or math.huge)
end

-- `distances` has the rows of that parameter.
function oracle.attention(frames, heads, options, distances)
    local result, width = {}, #(frames[1] or {}) / 3 / heads
    for head = 0, heads - 1 do
        local q, k, v = {}, {}, {}
        for t, frame in ipairs(frames) do
            for part, list in ipairs({ q, k, v }) do
                local first = ((part - 1) * heads + head) * width
                list[t] = { unpack(frame, first + 1, first + width) }
                list[t] = part < 3 and options.positions == "rotary" and rotated(list[t], t - 1) or list[t]
            end
        end
        for t = 1, #frames do
            local weights, total = {}, 0
            for s = 1, #frames do
                local score, reach = 0, distances and (#distances - 1) / 2
                local added = reach and distances[reach + 1 + math.max(-reach, math.min(reach, s - t))]
                for j = 1, width do
                    score = score + q[t][j] * (k[s][j] + (added and added[head * width + j] or 0))
                end
                weights[s] = sees(options, t, s) and math.exp(score / math.sqrt(width)) or 0
                total = total + weights[s]
            end
            result[t] = result[t] or {}
            for j = 1, width do
                local sum = 0
                for s = 1, #frames do
                    sum = sum + weights[s] / total * v[s][j]
                end
                result[t][head * width + j] = sum
            end
        end
    end
    return result
end

return oracle
