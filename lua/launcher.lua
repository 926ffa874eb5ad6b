---What mpirun or srun has told this process through its environment, which is known before MPI starts.
local launcher = {}

---@param names string[]
---@return integer? value that of the first to be set
local function first_of(names)
    for _, name in ipairs(names) do
        local value = (os.getenv(name) or ""):match("^%d+$")
        if value then
            return tonumber(value)
        end
    end
end

---The processes that were launched together; nil without a launcher, and for srun's single task, which may be a shell.
---@return integer?
function launcher.size()
    local by_srun = first_of({ "SLURM_STEP_NUM_TASKS", "PMI_SIZE" })
    return first_of({ "OMPI_COMM_WORLD_SIZE" }) or by_srun ~= 1 and by_srun or nil
end

---This process's place among those on its machine, from 0.
---@return integer
function launcher.local_rank()
    return first_of({ "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID" }) or 0
end

return launcher
