-- SGDBuffer, on readers whose frames hold their own numbers.
local helpers = require("tests.nn.helpers")
local support = require("tests.support")

local Reader = nerv.class("spec.CountingReader", "nerv.DataReader")

-- Frame n is {n, -n} under `id`, and n under `id`_label. One matrix is reused for all utterances.
function Reader:__init(id, lengths, keys)
    self.id, self.lengths, self.keys, self.utterance, self.frame = id, lengths, keys or {}, 0, 0
    self.storage = nerv.MMatrixFloat(100, 2)
end

function Reader:get_data()
    self.utterance = self.utterance + 1
    if not self.lengths[self.utterance] then
        return nil
    end
    local frames = self.storage:rows(0, self.lengths[self.utterance])
    frames:generate(function(i, j)
        return (self.frame + i) * (1 - 2 * j)
    end)
    self.frame = self.frame + frames:nrow()
    return { [self.id] = frames, [self.id .. "_label"] = frames:cols(0, 1) }, self.keys[self.utterance]
end

local function buffer(gconf, size, randomize, ...)
    local readers = {}
    for i, reader in ipairs({ ... }) do
        readers[i] = { reader = reader, data = { [reader.id] = 2, [reader.id .. "_label"] = 1 } }
    end
    return nerv.SGDBuffer(gconf, { buffer_size = size, randomize = randomize, readers = readers })
end

-- The frames' numbers and the batches' sizes, once all ids are seen to agree.
local function drain(source, method)
    local numbers, sizes = {}, {}
    for data in source[method], source do
        local column = data.a_label:trans():to_table()[1]
        for _, m in pairs(data) do
            assert.equal(source.gconf.cumat_type, getmetatable(m))
            assert.same(column, m:trans():to_table()[1])
        end
        for _, number in ipairs(column) do
            numbers[#numbers + 1] = number
        end
        sizes[#sizes + 1] = #column
    end
    return numbers, sizes
end

local function count_to(count)
    return support.rows(1, count, function(_, j)
        return j
    end)[1]
end

describe("SGDBuffer", function()
    support.each_device_and_type({ "float", "double" }, function(device, type)
        local function gconf()
            return helpers.gconf(device, { type = type, batch_size = 4 })
        end

        for _, size in ipairs({ 1, 8, 10, 1000 }) do
            it(("of %d frames keeps their order, over empty and very long utterances"):format(size), function()
                local lengths = { 3, 0, 41, 1, 2 }
                local whole = buffer(gconf(), size, false, Reader("a", lengths), Reader("b", lengths))
                assert.same(count_to(44), (drain(whole, "get_data")))
                assert.same({ { 44, 45, 46 }, { 3 } }, { drain(whole, "get_remainder") })
                assert.is_nil(whole:get_data())
            end)
        end

        it("shuffles every frame once, the same way for the same seed", function()
            local function shuffled(seed)
                nerv.seed(seed)
                return drain(buffer(gconf(), 12, true, Reader("a", { 9, 21 }), Reader("b", { 9, 21 })), "get_remainder")
            end
            local numbers, sizes = shuffled(1)
            assert.same({ 4, 4, 4, 4, 4, 4, 4, 2 }, sizes)
            assert.same(numbers, (shuffled(1)))
            assert.are_not.same(numbers, (shuffled(2)))
            table.sort(numbers)
            assert.same(count_to(30), numbers)
        end)

        it("gives nothing for a reader that has nothing", function()
            assert.is_nil(buffer(gconf(), 8, true, Reader("a", {})):get_remainder())
        end)
    end)

    it("refuses readers that disagree, and a wrong width", function()
        local gconf = helpers.gconf("cpu", { batch_size = 4 })
        local function refuses(source, message)
            support.assert_error(function()
                drain(source, "get_remainder")
            end, message)
        end
        refuses(buffer(gconf, 8, false, Reader("a", { 9 }), Reader("b", { 11 })), "reader 1 has ended before reader 2")
        local swapped = { Reader("a", { 2, 2 }, { "u1", "u2" }), Reader("b", { 2, 2 }, { "u2", "u1" }) }
        refuses(buffer(gconf, 8, false, unpack(swapped)), 'utterance u2: another reader\'s key at that place is "u1"')
        local narrow = { buffer_size = 8, readers = { { reader = Reader("a", { 5 }), data = { a = 3 } } } }
        refuses(nerv.SGDBuffer(gconf, narrow), 'utterance 1: "a" is 5x2; it needs to be 5x3')
    end)
end)
