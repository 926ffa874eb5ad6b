local cores = require("nerv.parallel.cores")
local helpers = require("tests.parallel.helpers")
local support = require("tests.support")

local function launch(ranks, source)
    return helpers.mpirun(ranks, "--device", "cpu", support.temp_file("script.lua", source))
end

describe("nerv.parallel", function()
    support.each_device(function(device)
        it("gathers, sums, broadcasts and filters blocks, on threads that the cores can hold", function()
            local result = helpers.mpirun(3, "--device", device, "tests/parallel/calls.lua")
            assert.equal(0, result.status, result.stderr)
            local threads = math.max(1, math.floor(tonumber(support.shell("env -u OMP_NUM_THREADS nproc").stdout) / 3))
            assert.equal((threads .. "\n"):rep(3), result.stdout)
        end)
    end)

    it("is one rank without a launcher, and loads no MPI", function()
        local result = support.script([[
            local parallel = nerv.parallel
            print(parallel.start(), parallel.rank, parallel.size, parallel.sum({ 2 })[1], parallel.broadcast("x"))
            print(io.open("/proc/self/maps"):read("*a"):match("libmpi"))
        ]])
        assert.equal("nil\t0\t1\t2\tx\nnil\n", result.stdout)
    end)

    it("ends all ranks when one fails, and names it", function()
        local result =
            launch(2, "nerv.parallel.start() assert(nerv.parallel.rank == 0, 'alone') nerv.parallel.barrier()")
        assert.equal(1, result.status)
        assert.matches("nerv: rank 1: .*alone", result.stderr)
    end)

    it("does not wait for a rank that has ended", function()
        local result = launch(2, "nerv.parallel.start() if nerv.parallel.rank == 0 then nerv.parallel.barrier() end")
        assert.equal(1, result.status)
        assert.matches("rank 1 has ended; all ranks need to take every step together", result.stderr, 1, true)
    end)

    it("refuses a launcher whose processes MPI does not join", function()
        helpers.need_mpi()
        local script = support.temp_file("script.lua", "nerv.parallel.start()")
        local result = support.shell(("SLURM_STEP_NUM_TASKS=2 %s %s"):format(support.executable, script))
        assert.equal(1, result.status)
        assert.matches("2 processes were launched, but MPI joins 1", result.stderr, 1, true)
    end)

    it("divides each machine's cores among the ranks that may use them", function()
        local all = { "a 0-7", "a 0-7", "a 0-7", "b 0-3,8-11", "b 0-3,8-11", "b 4-7", "c 0", "c 0" }
        local threads = {}
        for i, own in ipairs(all) do
            threads[i] = cores.share(own, all)
        end
        assert.same({ 2, 2, 2, 4, 4, 4, 1, 1 }, threads)
    end)
end)
