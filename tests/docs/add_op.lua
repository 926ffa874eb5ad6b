-- Puts the pieces of docs/adding-an-op.md into the source in the current folder: nerv add_op.lua SAMPLE...
-- A piece follows a comment that names its file. A function goes before a like op's first line, a line before its last.
local fs = require("nerv.fs")

for _, sample in ipairs(arg) do
    for path, piece in (fs.read(sample) .. "\n"):gmatch("/%* (%S+) %*/\n(.-\n)\n") do
        local source, like = fs.read(path), path:find("map_ops") and "softplus" or "rearrange"
        local before, rest = source:match(("^(.%s\n)([^\n]*%s.*)$"):format(piece:find("\n.") and "-" or "*", like))
        fs.write(path, assert(before, path .. " has no " .. like) .. piece .. rest)
    end
end
