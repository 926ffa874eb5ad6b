-- Our ONNX files in onnxruntime.
local cases = require("tests.onnx.cases")
local check = require("nerv.check")
local helpers = require("tests.onnx.helpers")
local json = require("nerv.json")
local stray_bytes = require("nerv.stray_bytes")
local support = require("tests.support")
local train = require("tests.train.helpers")

local LENGTHS, TOLERANCE = { 1, 2, 7, 50 }, 1e-4

-- The frames that a stream gives as it takes each frame, and at its end.
local function rows_by_frame(model, x)
    local stream, counts = model:stream({ stats = nerv.cmvn_stats(x) }), {}
    for i = 1, x:nrow() do
        counts[i] = stream:accept(x:rows(i - 1, i)):nrow()
    end
    counts[#counts + 1] = select(2, stream:finish()):nrow()
    return counts
end

-- Adds a job for each way to export a case.
local function add_jobs(jobs, name)
    local case, model, utterances = cases[name], helpers.model(cases[name]), {}
    for i, frames in ipairs(LENGTHS) do
        utterances[i] = helpers.features(case, frames)
    end
    local data, streams = helpers.expect(model, utterances), not (model:inference().obstacle or case.offline)
    for _, opset in ipairs({ 17, case.newer_ops and 23 or nil }) do
        for _, options in ipairs({ {}, { batch = false }, streams and { stream = true } or nil }) do
            options.opset = opset
            local job = helpers.export(model, options, data)
            job.case, job.label = name, json.encode(options)
            job.rows_by_frame = options.stream and rows_by_frame(model, utterances[#utterances])
            jobs[#jobs + 1] = job
        end
    end
end

describe("onnxruntime", function()
    it("gives our outputs for every layer: alone, in a batch, and in chunks as soon as a stream does", function()
        helpers.need_readers()
        local jobs, faults = {}, {}
        for _, name in ipairs(check.sorted_keys(cases)) do
            local ok, message = pcall(add_jobs, jobs, name)
            faults[#faults + 1] = not ok and name .. ": " .. message or nil
        end
        for i, result in ipairs(helpers.python("tests/onnx/run.py", jobs)) do
            local fault = result.failure
                or result.error > TOLERANCE and "the error is " .. result.error
                or json.encode(result.rows_by_frame) ~= json.encode(jobs[i].rows_by_frame)
                    and "rows come at other times"
            faults[#faults + 1] = fault and ("%s, %s: %s"):format(jobs[i].case, jobs[i].label, fault) or nil
        end
        assert(#faults == 0, table.concat(faults, "\n"))
    end)

    it("runs a trained model, an imported one and a recognizer, and finds their metadata", function()
        helpers.need_readers()
        local trained = nerv.Model.load(train.trained("cpu", train.config(), "epochs=1").out)
        local kaldi =
            "<Nnet> <Splice> 4 2 [ -1 2 ] <AffineTransform> 2 4 [ 1 2 3 4 -1 0 1 0 ] [ 1 0 ] <Softmax> 2 2 </Nnet>"
        local imported = nerv.Model.load(support.temp_file("a.nnet", kaldi))
        imported:set_counts(nerv.MMatrixDouble.from_table({ { 1, 3 } }))
        local tokens = nerv.Tokens({ unit = "phones", lexicon = support.temp_file("lexicon", 'caf\233 x "y\n') })
        local network = nerv.network({}, 2, { nerv.nn.stack(3), nerv.nn.affine(3) })
        local recognizer = nerv.Model({ network = network, decoder = nerv.Decoder({ tokens = tokens }) })
        local jobs = {}
        for i, model in ipairs({ trained, imported, recognizer }) do
            local output, case = ({ "posteriors", "log", "logits" })[i], { dim = i == 1 and 12 or 2 }
            local data = helpers.expect(model, { helpers.features(case, 1), helpers.features(case, 30) }, output)
            jobs[i] = helpers.export(model, { output = output }, data)
        end
        local metadata = {}
        for i, result in ipairs(helpers.python("tests/onnx/run.py", jobs)) do
            assert(not result.failure and result.error <= TOLERANCE, result.failure or result.error)
            metadata[i] = {}
            for key, text in pairs(result.metadata) do
                metadata[i][key] = json.decode(stray_bytes.restore(text))
            end
        end
        assert.same({ trained.tokens, trained.frontend.features.options }, { metadata[1].tokens, metadata[1].features })
        assert.same({ output = "log", cmvn = "none", priors = { 0.25, 0.75 }, stride = 1, period = 0.01 }, metadata[2])
        local expected = { output = "logits", stride = 3, period = 0.03, blank = 0, unit = "phones" }
        expected.tokens, expected.lexicon = tokens.symbols, 'caf\233 x "y\n'
        assert.same(expected, metadata[3])
    end)
end)
