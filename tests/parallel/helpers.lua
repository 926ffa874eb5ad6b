-- Launching nerv on several ranks.
local fs = require("nerv.fs")
local support = require("tests.support")
local train = require("tests.train.helpers")

local helpers = {}

-- Open MPI leaves memory behind, and by default spends a while looking for network cards.
local PREAMBLE = 'env -u OMP_NUM_THREADS ASAN_OPTIONS="$ASAN_OPTIONS:detect_leaks=0" OMPI_MCA_pml=ob1 timeout 120 '
local MPIRUN = "mpirun --allow-run-as-root --oversubscribe --bind-to none -n %d"

function helpers.need_mpi()
    local plugin = support.executable:gsub("bin/nerv$", "lib/lua/5.1/nerv/libnerv-mpi.so")
    if not (fs.exists(plugin) and support.shell("command -v mpirun").status == 0) then
        support.skip("needs MPI")
    end
end

-- As support.nerv. `ranks` is their number, or else a launcher's command.
function helpers.mpirun(ranks, ...)
    helpers.need_mpi()
    local words = { PREAMBLE .. (tonumber(ranks) and MPIRUN:format(ranks) or ranks), support.quote(support.executable) }
    for _, argument in ipairs({ ... }) do
        words[#words + 1] = support.quote(tostring(argument))
    end
    return support.shell(table.concat(words, " "))
end

-- As train.train, on so many ranks.
function helpers.train(ranks, ...)
    return train.train_through(function(...)
        return helpers.mpirun(ranks, ...)
    end, ...)
end

return helpers
