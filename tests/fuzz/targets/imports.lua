-- Other toolkits' models: NERV's chunk files with their Lua literals, and Kaldi's nnet1.
local inputs = require("tests.fuzz.inputs")
local literal = require("nerv.literal")
local models = require("tests.fuzz.models")
local nnet1 = require("nerv.model.nnet1")
local nnet1_file = require("nerv.model.nnet1_file")

local function parameters()
    local weights, bias = nerv.LinearTransParam("w", {}), nerv.BiasParam("b", {})
    weights.trans, bias.trans = inputs.matrix(2, 3) / 3, inputs.matrix(1, 3)
    weights:set_info({ note = "a\n", sizes = { 1.5, false } })
    return inputs.written("seed.nerv", function(path)
        nerv.ParamRepo({ weights, bias }):export(path)
    end)
end

-- Gives each chunk the length that it has, which few changes of bytes would leave right.
local function mend_lengths(input)
    local chunks = {}
    for chunk in (input:gsub("%[" .. ("%d"):rep(13) .. "%]\n", "\0")):gmatch("%Z+") do
        chunks[#chunks + 1] = ("[%013d]\n"):format(#chunk + 16) .. chunk
    end
    return table.concat(chunks)
end

local function chunk_seeds()
    local model = inputs.written("seed.nerv", function(path)
        models.plain()[2]:save(path)
    end)
    return { parameters(), model }
end

local function read_chunks(input)
    local path = inputs.file("input.nerv", input)
    local ok = inputs.try("input.nerv", require("nerv.model.chunks").load, path)
    inputs.try("input.nerv", function()
        nerv.ParamRepo():import({ path }, nil, {})
    end)
    models.open_and_run("input.nerv", input)
    return ok
end

local function nnet1_seeds()
    local seeds = {}
    for _, model in ipairs(models.plain()) do
        local components, network = nnet1.components(model)
        for _, component in ipairs(network) do
            components[#components + 1] = component
        end
        for _, binary in ipairs({ true, false }) do
            seeds[#seeds + 1] = inputs.written("seed.nnet", function(path)
                nnet1_file.write(path, components, binary)
            end)
        end
    end
    return seeds
end

return {
    { seeds = chunk_seeds, read = read_chunks },
    {
        seeds = chunk_seeds,
        read = function(input)
            return read_chunks(mend_lengths(input))
        end,
    },
    {
        seeds = function()
            local value = { "a\0\"'", -1.5e300, 1 / 0, { { x = true } }, ["end"] = false, [2.5] = {} }
            return { literal.format(value), "{ ['a'] = 'b\\n'; nil, 0x10 }" }
        end,
        read = function(input)
            local ok, value = inputs.try("is needed", literal.parse, input)
            assert(not ok or value == nil or pcall(literal.parse, literal.format(value)))
            return ok
        end,
    },
    {
        seeds = nnet1_seeds,
        read = function(input)
            return models.open_and_run("input.nnet", input)
        end,
    },
}
