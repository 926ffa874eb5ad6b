-- Exports models, and has one Python process hold all of the files against our own outputs.
local assert = require("luassert")
local json = require("nerv.json")
local safetensors = require("nerv.safetensors")
local support = require("tests.support")

local helpers = {}

-- The Python that has the outside readers; skips the spec without it.
function helpers.need_readers()
    return os.getenv("NERV_TEST_READERS") or support.skip("needs NERV_TEST_READERS")
end

-- Runs a file in that Python on some JSON, and returns the JSON that it prints.
function helpers.python(script, argument)
    local python = helpers.need_readers()
    local path = support.temp_file("argument.json", json.encode(argument))
    local run = support.shell(table.concat({ support.quote(python), script, support.quote(path) }, " "))
    assert.equal(0, run.status, run.stderr)
    return json.decode(run.stdout)
end

-- A case of cases.lua as a model, with no parameter left at 0 or 1.
function helpers.model(case)
    nerv.seed(1)
    local dim, parts = case.dim or 6, { tokens = case.tokens, htk = case.htk }
    if case.frontend then
        case.frontend.dim = dim
        parts.frontend = nerv.Frontend(case.frontend)
        parts.frontend.shift:fill_normal()
        parts.frontend.scale:fill_uniform(0.5, 1)
    end
    local width = parts.frontend and parts.frontend:dim() or case.htk and (2 * case.htk.frm_ext + 1) * dim or dim
    parts.network = nerv.network({}, width, case[1], { id = case.id })
    for _, param in ipairs(parts.network:get_params():sorted()) do
        local noise = param.trans:create()
        noise:fill_uniform(-0.5, 0.5)
        param.trans:add(param.trans, noise, 1, 1 / math.sqrt(noise:nrow()))
    end
    return nerv.Model(parts)
end

function helpers.features(case, frames)
    local random = support.random(frames)
    return support.matrix("cpu", "float", frames, case.dim or 6, function()
        return case.integers and math.floor(random(0, case.integers)) or random(-2, 2)
    end)
end

-- Writes the `data` of run.py, with what the model gives for each utterance, and returns its path.
function helpers.expect(model, utterances, output)
    local tensors, path = {}, support.temp_dir() .. "/data.safetensors"
    for i, x in ipairs(utterances) do
        local keys, stats = { "a" }, nerv.cmvn_stats(x):cols(0, x:ncol()) / x:nrow()
        local prepared = model:prepare(function()
            return table.remove(keys), x
        end)
        local y, mean, variance = select(2, model:inference():each(prepared)()), stats:rows(0, 1), stats:rows(1, 2)
        if model:inference().logits and output ~= "logits" then
            y[output == "log" and "log_softmax" or "softmax"](y, y)
        end
        local squares = mean:create()
        squares:mul_elem(mean, mean)
        tensors["x" .. i], tensors["y" .. i] = x, y
        tensors["mean" .. i], tensors["variance" .. i] =
            mean:to("cpu", "float"), (variance - squares):to("cpu", "float")
    end
    safetensors.save(path, tensors)
    return path
end

-- Returns a job for run.py.
function helpers.export(model, options, data)
    local path = support.temp_dir() .. "/model.onnx"
    model:save(path, options)
    return { path = path, data = data }
end

return helpers
