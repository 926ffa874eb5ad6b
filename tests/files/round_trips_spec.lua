-- Whatever we write reads back, over values that are drawn from a seed.
local check = require("nerv.check")
local core = require("nerv.core")
local ffi = require("ffi")
local fs = require("nerv.fs")
local inputs = require("tests.fuzz.inputs")
local json = require("nerv.json")
local literal = require("nerv.literal")
local nnet1 = require("nerv.model.nnet1")
local nnet1_file = require("nerv.model.nnet1_file")
local safetensors = require("nerv.safetensors")
local support = require("tests.support")
local kaldi, nn = nerv.kaldi, nerv.nn

local random, folder

local function integer(least, most)
    return math.floor(random(least, most + 1))
end

local function pick(list)
    return list[integer(1, #list)]
end

local function list_of(count, make)
    local list = {}
    for i = 1, count do
        list[i] = make(i)
    end
    return list
end

local function bytes(least, most, first)
    return table.concat(list_of(integer(least, most), function()
        return string.char(integer(first or 0, 255))
    end))
end

local function finite()
    return pick({ random(-1, 1), integer(-9, 9), random(-1, 1) * 2 ^ integer(-149, 127), 2 ^ integer(-1074, 127) })
end

local function any_number()
    return random() < 0.9 and finite() or pick({ math.huge, -math.huge, -1 / math.huge })
end

-- A view of a wider matrix, so that writers meet a stride.
local function matrix(type, nrow, ncol, value)
    return support
        .matrix("cpu", type, nrow, ncol + 1, function(_, j)
            return j == 0 and 0 or (value or any_number)(j - 1)
        end)
        :cols(1)
end

local function label()
    return integer(-2 ^ 31, 2 ^ 31 - 1)
end

local function assert_identical(expected, actual)
    assert.equal(expected.element_type, actual.element_type)
    assert.is_true(inputs.digest(expected:clone()) == inputs.digest(actual:to("cpu")), "the bits differ")
end

local function property(name, trials, test)
    it(name, function()
        folder = support.temp_dir()
        for seed = 1, trials do
            random = support.random(seed)
            check.context("with the seed " .. seed, test)
        end
    end)
end

-- Writes values to an archive, and compares what comes back in order and through its script.
local function through_archive(values, options, compare)
    local path, script = folder .. pick({ "/a.ark", "/a b.ark.gz" }), folder .. "/a.scp"
    local keys = list_of(#values, function(i)
        return i .. bytes(0, 9, 33)
    end)
    kaldi.write_with(("ark,scp:%s,%s"):format(path, script), options, function(writer)
        for i, value in ipairs(values) do
            writer:write(keys[i], value)
        end
    end)
    local reading = { content = options.content, type = values[1].element_type }
    local indexed, count = kaldi.Archive("scp:" .. script, reading), 0
    for key, value in kaldi.each("ark:" .. path, reading) do
        count = count + 1
        assert.equal(keys[count], key)
        compare(values[count], value)
        compare(values[#values + 1 - count], indexed:get(keys[#values + 1 - count]))
    end
    assert.equal(#values, count)
end

local function data(depth, keys)
    local kind = integer(1, depth > 0 and 5 or 3)
    if kind <= 3 then
        return ({ finite(), bytes(0, 9), random() < 0.5 })[kind]
    end
    local result = {}
    for i = 1, integer(0, 4) do
        result[kind == 4 and i or keys()] = data(depth - 1, keys)
    end
    return result
end

local function name()
    return bytes(0, 5, 1)
end

local function kaldi_text(m)
    kaldi.write(folder .. "/m", m, { text = true })
    return fs.read(folder .. "/m")
end

ffi.cdef("int snprintf(char *, size_t, const char *, ...)")

-- LuaJIT's own format rounds ties upwards.
local function printed(value, digits)
    local text = ffi.new("char[32]")
    return ffi.string(text, ffi.C.snprintf(text, 32, "%." .. digits .. "g", value))
end

describe("a round trip", function()
    property("keeps the bits of Kaldi's binary matrices and vectors, and of doubles as text", 30, function()
        local type, content = pick({ "float", "double" }), pick({ "matrix", "vector" })
        local values = list_of(3, function()
            return matrix(type, content == "vector" and 1 or integer(1, 9), integer(1, 9))
        end)
        through_archive(values, { content = content, text = type == "double" and random() < 0.5 }, assert_identical)
    end)

    property("keeps seven digits of floats as Kaldi's text", 10, function()
        through_archive({ matrix("float", integer(1, 9), integer(1, 9)) }, { text = true }, function(expected, actual)
            support.assert_close(expected, actual, 6e-7)
        end)
    end)

    property("prints the digits that printf does, and reads those that strtod does", 20, function()
        local floats = matrix("float", 1, 300, function()
            local tie = integer(-2 ^ 24, 2 ^ 24) / 2 ^ integer(0, 8)
            local power = 10 ^ integer(-5, 10)
            return pick({ any_number(), tie, random(-1, 1) * power, (1 - 2 ^ -24) * power })
        end)
        for digits, text in pairs({ [7] = kaldi_text(floats), [9] = core.format_elements(floats) }) do
            local words = nerv.List.words(text:match("^[%s[]*(.-)[%s%]]*$"))
            fs.write(folder .. "/m", ("[ %s ]"):format(table.concat(words, " ")))
            local read = kaldi.read(folder .. "/m", { type = "double" })
            for j, word in ipairs(words) do
                assert(word == printed(floats[0][j - 1], digits) and read[0][j - 1] == tonumber(word), word)
            end
            assert.equal(300, #words)
        end
    end)

    property("keeps a compressed matrix within a step of its range", 30, function()
        local method, centre, spread = pick({ 1, 2, 3, 5 }), random(-50, 50), random(1, 50)
        local value = matrix("float", integer(1, 40), integer(2, 140), function()
            return centre + random(-spread, spread)
        end)
        local step = 2 * spread / (method == 3 and 65535 or method == 5 and 255 or 63)
        through_archive({ value }, { compress = method }, function(expected, actual)
            for _, row in ipairs((expected - actual):to_table()) do
                assert.near(0, math.max(math.max(unpack(row)), -math.min(unpack(row))), step / 2 + spread / 65535)
            end
        end)
    end)

    property("keeps alignments and posteriors", 20, function()
        local text, frames, width = random() < 0.5, integer(0, 30), integer(1, 4)
        through_archive({ matrix("int", frames, 1, label) }, { content = "alignment", text = text }, assert_identical)
        local posterior = matrix("double", frames + 1, 2 * width, function(j)
            return j % 2 == 0 and integer(0, 2 ^ 31 - 1) or integer(0, 64) / 64
        end)
        posterior:rows(1):cols(2 * width - 2):cols(0, 1):fill(-1)
        posterior:rows(1):cols(2 * width - 1):fill(0)
        through_archive({ posterior }, { content = "posterior", text = text }, assert_identical)
    end)

    property("keeps an HTK file's frames, kind and period", 20, function()
        local frames, period = matrix("float", integer(0, 20), integer(1, 40)), integer(1, 2 ^ 31 - 1)
        local kind = nerv.htk.parse_kind(pick({ "MFCC", "FBANK", "PLP", "USER" }) .. pick({ "", "_0_D_A", "_E_Z" }))
        nerv.htk.write(folder .. "/a.fea", frames, kind, period)
        local read, read_kind, read_period = nerv.htk.read(folder .. "/a.fea")
        assert_identical(frames, read)
        assert.same({ kind, period }, { read_kind, read_period })
    end)

    property("keeps safetensors of every type, with their names and metadata", 20, function()
        local tensors, metadata = {}, { [name()] = bytes(0, 40) }
        for _ = 1, integer(0, 5) do
            local type = pick(support.types)
            tensors[name()] = matrix(type, integer(0, 5), integer(0, 5), type == "int" and label or nil)
        end
        safetensors.save(folder .. "/a.safetensors", tensors, metadata)
        local read, read_metadata = safetensors.load(folder .. "/a.safetensors")
        assert.same({ check.sorted_keys(tensors), metadata }, { check.sorted_keys(read), read_metadata })
        for key, tensor in pairs(tensors) do
            assert_identical(tensor, read[key])
        end
    end)

    property("keeps a chunk file's parameters and their info", 20, function()
        local type, repo, read = pick({ "float", "double" }), nerv.ParamRepo(), nerv.ParamRepo()
        for i = 1, 3 do
            local param = nerv.MatrixParam(i .. bytes(0, 9), {})
            param.trans, param.info = matrix(type, integer(0, 9), integer(0, 9)), data(3, finite)
            repo:add(param.id, param)
        end
        repo:export(folder .. "/a.nerv")
        read:import({ folder .. "/a.nerv" }, nil, { cumat_type = support.class("cpu", type) })
        for id, param in pairs(repo.params) do
            assert_identical(param.trans, read:get_param(id).trans)
            assert.same(param.info, read:get_param(id).info)
        end
    end)

    property("keeps JSON and Lua literals", 100, function()
        local value = data(4, name)
        assert.same(value, json.decode(json.encode(value)))
        value = data(4, function()
            return pick({ bytes(0, 3), any_number(), "end", true })
        end)
        assert.same(value, literal.parse(literal.format(value)))
    end)

    property("keeps a model's outputs, as safetensors, a chunk file and nnet1", 6, function()
        local width = integer(1, 5)
        local blocks = list_of(integer(1, 5), function()
            local lstm = nn.lstm(integer(1, 4), { projection = 2, peepholes = true, bidirectional = random() < 0.5 })
            return pick({ nn.affine(integer(1, 6)), nn.sigmoid(), nn.tanh(), nn.relu(), lstm })
        end)
        local model = nerv.Model({ network = nerv.network({}, width, blocks) })
        local frames = matrix("float", 7, width, function()
            return random(-1, 1)
        end):clone()
        local function outputs(of)
            local keys = { "a" }
            return select(
                2,
                of:inference():each(of:prepare(function()
                    return table.remove(keys), frames
                end))()
            ):to("cpu")
        end
        for _, file in ipairs({ "a.safetensors", "a.nerv", "binary.nnet", "text.nnet" }) do
            if file:find("nnet$") then
                nnet1_file.write(folder .. "/" .. file, select(2, nnet1.components(model)), file == "binary.nnet")
            else
                model:save(folder .. "/" .. file)
            end
            assert_identical(outputs(model), outputs(nerv.Model.load(folder .. "/" .. file)))
        end
    end)
end)
