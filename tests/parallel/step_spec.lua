local helpers = require("tests.parallel.helpers")
local json = require("nerv.json")
local support = require("tests.support")

-- Runs train_cases.lua, and checks all that holds however the sums travel.
local function compare(ranks, device, pose)
    local result = helpers.mpirun(ranks, "--device", device, "--threads", 1, "tests/parallel/train_cases.lua", pose)
    assert.equal(0, result.status, result.stderr)
    local reports = {}
    for line in result.stdout:gmatch("[^\n]+") do
        local report = json.decode(line)
        assert.is_true(tonumber(report.from_alone) < report.bound, line)
        assert.equal("0", report.between_ranks, line)
        assert.equal(report.frames[1], report.frames[2], line)
        assert.equal(report.skipped[1], report.skipped[2], line)
        reports[#reports + 1], reports[report.name] = report, report
    end
    assert.equal(1, reports["a loss that is not finite on one rank"].skipped[2])
    assert.equal(3, reports["several buckets"].buckets)
    assert.matches('"ranksgain1.gain" is changed by its layer, so it is averaged', result.stderr, 1, true)
    return reports
end

local function assert_captured_whole(reports)
    for _, report in ipairs(reports) do
        assert.equal(not report.has_lua, report.whole, report.name)
    end
end

describe("a step on several ranks, with unequal and empty parts,", function()
    support.each_device(function(device)
        if device == "cuda" then
            it("gives one process's weights through NCCL, inside the capture", function()
                local reports = compare(1, device)
                assert.equal("NCCL", reports[1].link)
                assert_captured_whole(reports)
            end)

            it("gives them on two ranks", function()
                compare(2, device)
            end)
            return
        end

        it("gives one process's weights on three", function()
            assert.equal("MPI", compare(3, device)[1].link)
        end)

        it("gives them when the sums are captured, as NCCL's are", function()
            assert_captured_whole(compare(3, device, "captured"))
        end)

        it("gives them when the sums come between captures, as on a shared GPU", function()
            assert.equal("MPI, through the host (ranks share a GPU)", compare(2, device, "staged")[1].link)
        end)
    end)
end)
