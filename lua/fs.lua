---Files and directories. A write replaces its file whole or not at all, and every failure raises with the path.
local check = require("nerv.check")
local core = require("nerv.core")

local fs = {}

---A file on its way to disk. Until `commit`, the path holds what it held before.
---@class nerv.Output
---@field write fun(self: nerv.Output, text: string)
---@field write_elements fun(self: nerv.Output, matrix: nerv.Matrix) its bytes, packed by row
---@field commit fun(self: nerv.Output)
---@field discard fun(self: nerv.Output) also done by the collector

---@type fun(path: string): nerv.Output
fs.open_output = core.open_output

---Creates a directory and its missing parents.
---@type fun(path: string)
fs.make_dirs = core.make_directories

---@type fun(descriptor: integer): boolean
fs.is_terminal = core.is_terminal

---The same for every name of a file or a directory; nil if there is none.
---@type fun(path: string): string?
fs.identity = core.file_identity

---@param path string
---@return boolean
function fs.exists(path)
    return core.file_kind(path) ~= nil
end

---@param path string
---@return boolean
function fs.is_directory(path)
    return core.file_kind(path) == "directory"
end

---Whether it is one that can be read twice, unlike a pipe or a device.
---@param path string
---@return boolean
function fs.is_regular(path)
    return select(2, core.file_kind(path)) == true
end

---Where a list's relative paths start, if not in the current directory: a corpus that can be moved as a whole has them
---from its own top.
---@param first string the first of them
---@param folder string that holds the list, and is tried first
---@param ancestors integer how many folders above it are tried then
---@return string? root
function fs.root_of(first, folder, ancestors)
    for _ = 0, (first:find("^/") or fs.exists(first)) and -1 or ancestors do
        if fs.is_regular(folder .. "/" .. first) then
            return folder
        end
        folder = folder .. "/.."
    end
end

---@param directory string
---@return string[] names sorted, without "." and ".."
function fs.list(directory)
    local names = core.list_directory(directory)
    table.sort(names)
    return names
end

---A path as one word of a shell's command.
---@param path string
---@return string
function fs.quote(path)
    return path:find("^[%w_./-]+$") and path or "'" .. path:gsub("'", "'\\''") .. "'"
end

---Writes a file through `produce`. If that raises, the path is left as it was.
---@param path string
---@param produce fun(output: nerv.Output)
function fs.write_with(path, produce)
    local output = fs.open_output(path)
    local ok, message = pcall(produce, output)
    if not ok then
        output:discard()
        error(message, 0)
    end
    output:commit()
end

---@param path string
---@param text string
function fs.write(path, text)
    fs.write_with(path, function(output)
        output:write(text)
    end)
end

---@param path string
---@return file*
function fs.open_input(path)
    if fs.is_directory(path) then
        check.fail("cannot read %s: it is a directory", path)
    end
    local file, message = io.open(path, "rb")
    return file or check.fail("cannot read %s", message)
end

---The length of an open file, which is left at its start.
---@param file file*
---@param path string for the message
---@return integer bytes
function fs.rewind(file, path)
    local size = file:seek("end")
    if not (size and file:seek("set")) then
        check.fail("cannot read %s: it is a stream; it needs to be a regular file", path)
    end
    return size
end

---@param path string
---@return string
function fs.read(path)
    local file = fs.open_input(path)
    local text, message = file:read("*a")
    file:close()
    return text or check.fail("cannot read %s: %s", path, message)
end

return fs
