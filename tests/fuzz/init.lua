-- Runs the fuzz targets, for harness.c and for fuzz_spec.lua. A target is a list of readers, each with
--   seeds()          inputs that it accepts, made by our own writers where we have one
--   read(input)      which raises on a finding, and otherwise returns whether the input was accepted
--   mutate(input)    optionally, a changed input or nil
-- Where there are several, an input's first byte chooses among them.
local fs = require("nerv.fs")
local inputs = require("tests.fuzz.inputs")

local MOST_SECONDS = 5 -- of CPU time for one input, which sanitizers and the line hook slow some thirty times

local fuzz = {}

function fuzz.load(name)
    local readers, target = require("tests.fuzz.targets." .. name), {}
    local function split(input)
        local skipped = math.min(#readers - 1, 1)
        return readers[(input:byte() or 0) % #readers + 1], input:sub(skipped + 1), input:sub(1, skipped)
    end

    function target.seeds()
        local seeds = {}
        for number, reader in ipairs(readers) do
            for _, seed in ipairs(reader.seeds()) do
                seeds[#seeds + 1] = (#readers > 1 and string.char(number - 1) or "") .. seed
            end
        end
        return seeds
    end

    function target.run(input)
        local start, reader, rest = os.clock(), split(input)
        local accepted = reader.read(rest)
        assert(os.clock() - start < MOST_SECONDS, "the input takes too long")
        return accepted
    end

    function target.mutate(input, seed)
        local reader, rest, choice = split(input)
        math.randomseed(seed)
        local changed = reader.mutate and reader.mutate(rest)
        return changed and choice .. changed
    end

    return target
end

function fuzz.start(name)
    require("jit").off() -- compiled code calls no hook
    require("nerv").select_device("cpu")
    require("nerv.log").warning = function() end
    inputs.folder = os.getenv("TMPDIR")
    local target = fuzz.load(name)
    for number, seed in ipairs(target.seeds()) do
        fs.write(("%s/seed-%d"):format(os.getenv("NERV_FUZZ_CORPUS"), number), seed)
    end
    return target.run, target.mutate
end

return fuzz
