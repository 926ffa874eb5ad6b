---`nerv SCRIPT.lua [args]`, and the prompt that `nerv` gives without one.
local nerv = require("nerv")

---@param ok boolean
---@param ... any
local function show(ok, ...)
    if not ok then
        io.stderr:write(tostring((...)), "\n")
    elseif select("#", ...) > 0 then
        print(...)
    end
end

---Reads statements or expressions, over several lines where they are incomplete, and prints their values.
local function prompt()
    io.stderr:write(("nerv %s on %s\n"):format(nerv.version, jit.version))
    local source = ""
    while true do
        io.stderr:write(source == "" and "> " or ">> ")
        local line = io.read()
        if not line then
            io.stderr:write("\n")
            return
        end
        source = source .. line .. "\n"
        local chunk, message = loadstring("return " .. source, "=prompt")
        if not chunk then
            chunk, message = loadstring(source, "=prompt")
        end
        if chunk then
            show(pcall(chunk))
            source = ""
        elseif not tostring(message):find("'<eof>'$") then
            show(false, message)
            source = ""
        end
    end
end

---@param path string? "-" reads the script from standard input
---@param arguments string[]
---@param executable string
return function(path, arguments, executable)
    if not path then
        return prompt()
    end
    local chunk, message = loadfile(path ~= "-" and path or nil)
    if not chunk then
        error(message, 0)
    end
    arguments[0], arguments[-1] = path, executable
    _G.arg = arguments
    package.loaded.argparse = nil -- it keeps the `arg` that it finds as it loads
    chunk(unpack(arguments))
end
