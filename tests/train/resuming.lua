-- Stopping and resuming runs, for specs.
local assert = require("luassert")
local helpers = require("tests.train.helpers")
local support = require("tests.support")

local resuming = { SIGINT = 2, SIGKILL = 9, SIGTERM = 15 }

-- An option with which nerv runs `action`, Lua source, after so many steps of training or, with `in_validation`, after
-- the first step of validation that follows training, if that comes sooner.
function resuming.after(steps, action, in_validation)
    local source = [[
        local ffi = require("ffi")
        ffi.cdef("int raise(int);")
        local run, steps = nerv.Step.run, 0
        function nerv.Step:run(size)
            local rows = run(self, size)
            steps = steps + (self.training and 1 or 0)
            if self.training and steps == %d or not self.training and steps > 0 and %s then
                nerv.Step.run = run;
                %s
            end
            return rows
        end]]
    return "--require=" .. support.temp_file("hook.lua", source:format(steps, in_validation or false, action))
end

function resuming.signal_after(steps, signal, in_validation)
    return resuming.after(steps, ("ffi.C.raise(%d)"):format(signal), in_validation)
end

-- A run that has been stopped after so many steps.
function resuming.stopped(device, config, steps, ...)
    local run = helpers.train(device, config, resuming.signal_after(steps, resuming.SIGTERM), ...)
    assert.equal(128 + resuming.SIGTERM, run.status, run.stderr)
    return run
end

function resuming.assert_same_outcome(expected, actual)
    assert.equal(0, actual.status, actual.stderr)
    for _, run in ipairs({ expected, actual }) do
        for _, line in ipairs(run.metrics) do
            line.frames_per_second = nil
        end
    end
    assert.same(expected.metrics, actual.metrics)
    assert.is_true(helpers.final(expected) == helpers.final(actual), "the models differ")
end

-- Every file under a folder, with its contents' checksum.
function resuming.listing(folder)
    return support.shell(("find %s -type f -exec cksum {} + | sort"):format(support.quote(folder))).stdout
end

return resuming
