---Sets up the Lua state of one nerv_recognizer, and gives the function through which capi/recognizer.c calls it.
local ffi = require("ffi")

---Only our own C modules load, and those in the runtime's way: any other might bind to a Lua of the program's.
---@param folder string PREFIX/lib
---@param load_module fun(path: string, opener: string): function?, string?
local function limit_c_modules(folder, load_module)
    package.cpath = ""
    for _, name in ipairs({ "core", "sentencepiece" }) do
        package.preload["nerv." .. name] = function()
            local path = ("%s/lua/5.1/nerv/%s.so"):format(folder, name)
            local opener, why = load_module(path, "luaopen_nerv_" .. name)
            return (opener or error(("error loading module nerv.%s:\n%s"):format(name, why), 0))()
        end
    end
end

---@param path string of nerv.h
local function declare_structs(path)
    local header = require("nerv.fs").read(path)
    ffi.cdef((header:gsub("#ifdef __cplusplus.-#endif", ""):gsub("\n#[^\n]*", "")))
end

---@param folder string
---@param load_module function
---@return fun(method: string, data: lightuserdata, count: integer, result: lightuserdata): integer, string?
return function(folder, load_module)
    jit.opt.start("hotloop=2000") -- compiling the loops that run only at the start would delay the first words
    local modules = folder:match("^(.*)/") .. "/share/lua/5.1/"
    package.path = modules .. "?.lua;" .. modules .. "?/init.lua;" .. package.path
    limit_c_modules(folder, load_module)
    local core = require("nerv.core") -- first, which tells the prelude to leave the environment alone
    require("nerv")
    declare_structs(modules .. "nerv/capi/nerv.h")
    local recognizer = require("nerv.capi.recognizer")()
    local C = ffi.C --[[@as any]]
    return function(method, data, count, result)
        core.make_current()
        recognizer.working = false
        local ok, value = pcall(recognizer[method], recognizer, data, count)
        if ok then
            if value then
                ffi.cast("const void **", result)[0] = value
            end
            return C.NERV_OK
        elseif recognizer.working then
            recognizer:reset()
            return C.NERV_FAILED, tostring(value)
        end
        return C.NERV_REFUSED, tostring(value)
    end
end
