---Keeps a command from replacing a file that it reads, or from writing two things to one file.
local List = require("nerv.list")
local bit = require("bit")
local check = require("nerv.check")
local ffi = require("ffi")
local fs = require("nerv.fs")
local kaldi = require("nerv.kaldi")

-- Unlike struct stat, this has the same layout on every processor.
ffi.cdef([[
struct nerv_statx { char a[28]; uint16_t mode; uint64_t inode; char b[96]; uint64_t device; char c[112]; };
int statx(int directory, const char *path, int flags, unsigned mask, struct nerv_statx *status);
]])
local AT_FDCWD, STATX_TYPE_AND_INODE, S_IFMT, S_IFREG = -100, 0x101, 0xf000, 0x8000

local DATA_DIRECTORY = { "scp:%s/wav.scp", "%s/segments", "%s/text", "%s/utt2spk" }

---@param path string
---@return string? identity the same for every name of a regular file; nil for anything else
local function identify(path)
    local status = ffi.new("struct nerv_statx") --[[@as any]]
    local found = ffi.C.statx(AT_FDCWD, path, 0, STATX_TYPE_AND_INODE, status) == 0
    return found and bit.band(status.mode, S_IFMT) == S_IFREG and ("%s %s"):format(status.device, status.inode) or nil
end

---@param output string a path, a wspecifier, or htk:FOLDER
---@return string[] paths
local function files_of(output)
    local folder, paths = output:match("^htk:(.+)"), {}
    if folder then
        for _, name in ipairs(fs.is_directory(folder) and fs.list(folder) or {}) do
            paths[#paths + 1] = name:find("%.fea$") and folder .. "/" .. name or nil
        end
        return paths
    elseif not kaldi.is_specifier(output) then
        return { output }
    end
    local specifier = kaldi.parse_specifier(output, "write")
    return specifier.flags.scp and { specifier.name:match("^(.-),(.*)$") } or { specifier.name }
end

---Visits an input's own file and those that it lists. A stream cannot be read twice, so its entries are not seen.
---@param input string a path, an rspecifier, or a data directory apart from its feats.scp, which may be made anew
---@param visit fun(path: string)
local function each_file(input, visit)
    if fs.is_directory(input) then
        for _, format in ipairs(DATA_DIRECTORY) do
            each_file(format:format(input), visit)
        end
        return
    end
    local specifier = kaldi.is_specifier(input) and kaldi.parse_specifier(input, "read")
    local name = specifier and specifier.name or input
    visit(name == "-" and "/dev/stdin" or name)
    if specifier and not specifier.flags.ark and identify(name) then
        local format = specifier.flags.htk and "htk_script" or "kaldi_script"
        local script, last = List(name, format, { allow_pipes = true }), nil -- listing runs none of them
        for _, path in script:each() do
            if path ~= last then
                visit(path)
            end
            last = path
        end
    end
end

---Fails if an output is one of the inputs or another output. Either list may have holes and empty strings.
---@param outputs table<integer, string?>
---@param inputs table<integer, string?>
return function(outputs, inputs)
    local written, replaces = {}, false
    for _, output in pairs(outputs) do
        for _, path in ipairs(files_of(output)) do
            local identity = identify(path)
            local key = identity or not fs.exists(path) and path ~= "" and (path:gsub("^%./", ""))
            if written[key] then
                check.fail("%s is named for two outputs; each needs a file of its own", path)
            elseif key then
                written[key], replaces = path, replaces or identity ~= nil
            end
        end
    end
    for _, input in pairs(replaces and inputs or {}) do
        each_file(input, function(path)
            local output = written[identify(path)]
            if output then
                check.fail("the output %s would replace a file that %s reads; it needs another name", output, input)
            end
        end)
    end
end
