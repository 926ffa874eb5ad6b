local support = require("tests.support")

local nn = nerv.nn

-- Utterances of these lengths, each filled with its place in the list, times `sign`.
local function utterances(lengths, sign)
    local i = 0
    return function()
        i = i + 1
        if lengths[i] then
            return tostring(i), nerv.MMatrixFloat(lengths[i], 300) + sign * i
        end
    end
end

support.each_device(function(device)
    for name, blocks in pairs({ frames = { nn.tanh() }, utterances = { nn.tanh(), nn.stack(1) } }) do
        describe("inference on " .. name, function()
            local lengths = { 3, 0, 700, 1, 4000, 4000, 4000, 4000, 4000, 4000, 4000, 4000, 2, 250 }
            local function new_inference()
                local gconf = { cumat_type = support.class(device, "float") }
                return nerv.Model({ network = nerv.network(gconf, 300, blocks) }):inference()
            end
            local function double(y)
                y:scale(y, 2)
            end
            local function check(key, y, sign)
                local length = lengths[tonumber(key)]
                assert.equal(length, y:nrow())
                assert.is_true((y - 2 * math.tanh(sign * key / 8)):norm() <= 1e-3, key)
            end

            it("finishes each row once, and leaves outputs to the caller unless it lends them", function()
                local inference, kept = new_inference(), {}
                for _, lends in ipairs({ true, false, true }) do
                    local sign = lends and 1 or -1
                    for key, y in inference:each(utterances(lengths, sign / 8), double, lends) do
                        check(key, y, sign)
                        kept[key] = not lends and y or kept[key]
                    end
                end
                for key = 1, #lengths do
                    check(key, kept[tostring(key)], -1)
                end
            end)

            it("lends to iterators that take turns", function()
                local inference = new_inference()
                for _ in inference:each(utterances(lengths, 1), nil, true) do
                end
                local other = inference:each(utterances(lengths, -1 / 8), double, true)
                for key, y in inference:each(utterances(lengths, 1 / 8), double, true) do
                    check(key, select(2, other()), -1)
                    check(key, y, 1)
                end
            end)
        end)
    end
end)
