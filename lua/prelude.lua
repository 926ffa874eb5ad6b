---What comes before nerv.core loads: the check of the interpreter, and defaults for OpenBLAS and OpenMP, which read the
---environment once, as they load with it.
if not jit then
    error(("nerv needs LuaJIT, and this is %s; run the script with luajit or nerv"):format(_VERSION), 0)
elseif package.loaded["nerv.core"] then
    return -- too late, and a program that embeds us may have threads, which make setenv unsafe
end

local ffi = require("ffi")
ffi.cdef("int setenv(const char *name, const char *value, int overwrite);")

-- Our own threads split the products, so OpenBLAS need not start a pool.
ffi.C.setenv("OPENBLAS_NUM_THREADS", "1", 0)
-- An idle OpenMP thread spins for milliseconds by default. On a busy machine it then holds the core that its team mate
-- needs, and training runs tens of times slower. This is tens of microseconds.
if not os.getenv("OMP_WAIT_POLICY") then
    ffi.C.setenv("GOMP_SPINCOUNT", "3000", 0)
end
