-- Our ONNX files in onnxruntime.
local cases = require("tests.onnx.cases")
local check = require("nerv.check")
local helpers = require("tests.onnx.helpers")
local json = require("nerv.json")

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
    local data, streams = helpers.expect(model, utterances), not model:inference().obstacle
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
end)
