---`nerv copy`: matrices, vectors, alignments and posteriors between formats.
local List = require("nerv.list")
local check = require("nerv.check")
local fs = require("nerv.fs")
local htk = require("nerv.htk")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local parse = require("nerv.cli.kaldi_options")
local refuse_overwrite = require("nerv.cli.overwrite")

local USAGE = [[nerv copy [options] RSPEC WSPEC

Takes Kaldi's specifiers, or two plain names for one matrix without a key.
htk:SCRIPT reads the files in an HTK script; htk:FOLDER writes FOLDER/KEY.fea.
Example: nerv copy --compress scp:feats.scp ark,scp:small.ark,small.scp]]

---@type nerv.KaldiOptions
local OPTIONS = {
    content = { default = "matrix", help = "or vector, alignment, posterior" },
    type = { default = "float", help = "or double; of the matrices and vectors written" },
    compress = { default = false },
    compression_method = { default = 1, help = "1 to 7, as in Kaldi" },
    binary = { default = true, help = "false writes text" },
    htk_in = { default = false, help = "the archive or Kaldi script holds HTK files" },
    sample_kind = { default = "USER", help = "of the HTK files written: a name such as MFCC_E, or its number" },
    sample_period = { default = 100000, help = "of the HTK files written, in units of 100 ns" },
    allow_pipes = { default = false, help = "run the commands that a script holds" },
}

---@param folder string
---@param options table<string, any>
---@return table writer
local function htk_writer(folder, options)
    local kind = tonumber(options.sample_kind) or htk.parse_kind(options.sample_kind)
    local written = List()
    fs.make_dirs(folder)
    return {
        write = function(_, key, frames)
            check.that(not key:find("/"), key, "the key", "a file's name")
            check.that(not written:find(key), key, "the key", "unique, since it names a file")
            written:add(key, "")
            if frames:ncol() == 0 then
                return log.warning('skipped "%s": it is empty, and an HTK file needs a width', key)
            end
            htk.write(("%s/%s.fea"):format(folder, key), frames, kind, options.sample_period)
        end,
    }
end

---@param arguments string[]
return function(arguments)
    local options, from, to = parse(arguments, USAGE, OPTIONS, 2)
    refuse_overwrite({ to }, { from })
    local content = check.choice(options.content, "--content", { "matrix", "vector", "alignment", "posterior" })
    check.choice(options.type, "--type", { "float", "double" })
    local reading = {
        content = options.htk_in and "htk" or content,
        type = (content == "matrix" or content == "vector") and options.type or nil,
        allow_pipes = options.allow_pipes,
    }
    local writing =
        { content = content, compress = options.compress and options.compression_method, text = not options.binary }
    if not (kaldi.is_specifier(from) or kaldi.is_specifier(to)) then
        return kaldi.write(to, kaldi.read(from, reading), writing)
    end

    local entries, count = kaldi.each(from, reading), 0
    ---@param writer nerv.ArchiveWriter
    local function copy(writer)
        for key, value in entries do
            writer:write(key, value)
            count = count + 1
        end
        if count == 0 then
            check.fail("%s has no entries", from)
        end
    end
    local folder = to:match("^htk:(.+)")
    if folder then
        copy(htk_writer(folder, options))
    else
        kaldi.write_with(to, writing, copy)
    end
    log.info("copied %d entries", count)
end
