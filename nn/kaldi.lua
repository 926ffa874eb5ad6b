---Kaldi's archives and scripts, named by its specifiers. docs/data-formats.md describes both.
local List = require("nerv.list")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local log = require("nerv.log")

local kaldi = {}

---@alias nerv.Content "matrix"|"vector"|"alignment"|"posterior"|"htk"|"wav"

---@class nerv.ReadOptions: nerv.ScriptOptions
---@field content? nerv.Content "matrix" by default
---@field type? "float"|"double"|"int" of the result; by default int for alignments and float for the rest

---@class nerv.WriteOptions
---@field content? nerv.Content "matrix" by default
---@field compress? boolean|integer true, or Kaldi's --compression-method
---@field text? boolean as ",t" in a specifier
---@field kind? integer of HTK files; USER by default
---@field period? integer of HTK files, in units of 100 ns; 10 ms by default

local READ_OPTIONS = { content = true, type = true, allow_pipes = true, root = true }
local WRITE_OPTIONS = { content = true, compress = true, text = true, kind = true, period = true }
local HTK_USER, HTK_10_MS = 9, 100000

---Most of Kaldi's reading flags promise an order, which an index does not need.
local FLAGS = {
    read = { known = "ark scp htk b t p np o no s ns cs ncs bg", example = "ark:FILE, scp:FILE or htk:FILE" },
    write = { known = "ark scp b t p f nf", example = "ark:FILE, ark,t:FILE or ark,scp:FILE,FILE" },
}

---@class nerv.Specifier
---@field name string what follows the colon
---@field flags table<string, boolean>

---Tells a specifier, even a faulty one, from a plain name.
---@param text string
---@return boolean
function kaldi.is_specifier(text)
    local prefix = text:match("^[%l, ]+:") or ""
    return (prefix:find("%f[%l]ark[,:]") or prefix:find("%f[%l]scp[,:]") or prefix:find("%f[%l]htk[,:]")) ~= nil
end

---@param specifier string
---@param direction "read"|"write"
---@return nerv.Specifier
function kaldi.parse_specifier(specifier, direction)
    local prefix, name = tostring(specifier):match("^([%l, ]+):(.*)$")
    name = name and List.trim(name)
    local flags, valid = {}, name ~= nil and name ~= ""
    for flag in (prefix or ""):gmatch("%l+") do
        flags[flag] = true
        valid = valid and (" " .. FLAGS[direction].known .. " "):find(" " .. flag .. " ", 1, true) ~= nil
    end
    local sources = (flags.ark and 1 or 0) + (flags.scp and 1 or 0) + (flags.htk and 1 or 0)
    if direction == "read" then
        valid = valid and sources == 1
    else
        valid = valid and flags.ark and not prefix:find("scp.*ark") and (not flags.scp or name:find(".,.") ~= nil)
    end
    if not valid then
        local format = 'cannot %s "%s"; a specifier such as %s is needed'
        check.fail(format, direction, tostring(specifier), FLAGS[direction].example)
    end
    return { name = name, flags = flags }
end

---@param options? nerv.ReadOptions
---@param where string
---@return nerv.ReadOptions
local function read_options(options, where)
    check.known_keys(options or {}, READ_OPTIONS, where)
    return options or {}
end

-- ---- By key ----

---Objects by key or number, from an archive or a script.
---@class nerv.Archive: nerv.Keyed
---@field content nerv.Content
---@field private type? string
---@field private cursor any
---@overload fun(rspecifier: string, options?: nerv.ReadOptions): nerv.Archive
local Archive = class("nerv.Archive", "nerv.Keyed")
kaldi.Archive = Archive

---@param rspecifier string
---@param options? nerv.ReadOptions
function Archive:__init(rspecifier, options)
    options = read_options(options, "Archive")
    local specifier = kaldi.parse_specifier(rspecifier, "read")
    local flags = specifier.flags
    self.name, self.type = specifier.name, options.type
    self.content = flags.htk and "htk" or options.content or "matrix"
    self.cursor = core.open_cursor(self.content)
    self.index = flags.ark and core.read_archive(self.name, self.content)
        or List(self.name, flags.htk and "htk_script" or "kaldi_script", options).index
end

---For binary data this reads only a header.
---@param key string
---@return integer nrow
---@return integer ncol
function Archive:shape(key)
    local nrow, ncol = self.cursor:seek(self.index, self:locate(key))
    return nrow, ncol
end

---@param number integer
---@return nerv.Matrix value
---@return integer? kind of an HTK file
---@return integer? period likewise, in units of 100 ns
function Archive:at(number)
    local _, _, rows_cut = self.cursor:seek(self.index, number)
    if rows_cut > 0 then
        log.warning('%s: the range of "%s" ends %d row(s) past the last', self.name, self:key(number), rows_cut)
    end
    return self.cursor:read(self.type)
end

---Closes the file last read; reading again reopens it.
function Archive:close()
    self.cursor:close()
end

-- ---- In order ----

---@param archive nerv.Archive
---@param permissive boolean whether to pass over entries that cannot be read
---@return fun(): string?, nerv.Matrix?, integer?, integer?
local function each_in_script(archive, permissive)
    local number = 0
    return function()
        while number < archive:count() do
            number = number + 1
            local ok, value, kind, period = pcall(archive.at, archive, number)
            if ok then
                return archive:key(number), value, kind, period
            elseif not permissive then
                error(value, 0)
            end
            log.warning("skipped: %s", value)
        end
        archive:close()
    end
end

---Iterates over keys and values. An archive is read as a stream, and its keys may repeat.
---@param rspecifier string
---@param options? nerv.ReadOptions
---@return fun(): string?, any
function kaldi.each(rspecifier, options)
    options = read_options(options, "kaldi.each")
    local specifier = kaldi.parse_specifier(rspecifier, "read")
    if not specifier.flags.ark then
        return each_in_script(Archive(rspecifier, options), specifier.flags.p)
    end

    local cursor = core.open_cursor(options.content or "matrix", specifier.name)
    local function read()
        local key = cursor:next()
        if not key then
            return cursor:close()
        end
        return key, cursor:read(options.type)
    end
    return not specifier.flags.p and read
        or function()
            local ok, key, value = pcall(read)
            if ok then
                return key, value
            end
            log.warning("stopped early: %s", key)
        end
end

---Reads one object that has no key.
---@param location string a path with an optional offset and range, "-" or "command |"
---@param options? nerv.ReadOptions
---@return nerv.Matrix value
---@return integer? kind of an HTK file
---@return integer? period
function kaldi.read(location, options)
    options = read_options(options, "kaldi.read")
    local cursor = core.open_cursor(options.content or "matrix")
    cursor:seek(core.read_location(location), 1)
    local value, kind, period = cursor:read(options.type)
    cursor:close()
    return value, kind, period
end

-- ---- Writing ----

---@param name string
---@param options? nerv.WriteOptions
---@param text? boolean
---@return any sink
local function open_sink(name, options, text)
    options = options or {}
    check.known_keys(options, WRITE_OPTIONS, "writing " .. tostring(name))
    return core.open_sink(name, {
        content = options.content,
        compress = options.compress == true and 1 or options.compress or nil,
        text = text or options.text,
        kind = options.kind or HTK_USER,
        period = options.period or HTK_10_MS,
    })
end

---Files appear when the writer is closed, whole; until then they hold what they held before.
---@class nerv.ArchiveWriter
---@field private name string the archive's
---@field private archive any
---@field private script any
---@field private flushes boolean
---@overload fun(wspecifier: string, options?: nerv.WriteOptions): nerv.ArchiveWriter
local Writer = class("nerv.ArchiveWriter")
kaldi.Writer = Writer

---@param wspecifier string
---@param options? nerv.WriteOptions
function Writer:__init(wspecifier, options)
    local specifier = kaldi.parse_specifier(wspecifier, "write")
    local name, script_name = specifier.name, nil
    if specifier.flags.scp then
        name, script_name = name:match("^(.-),(.*)$")
        if name == "-" or name:find("^|") then
            check.fail('cannot write "%s"; a script needs its archive to be a file', wspecifier)
        end
    end
    self.name, self.flushes = name, specifier.flags.f
    self.archive = open_sink(name, options, specifier.flags.t)
    self.script = script_name and open_sink(script_name)
end

---@param key string
---@param value nerv.Matrix on any device
function Writer:write(key, value)
    if type(key) ~= "string" or not key:find("^[!-\255]+$") then
        check.fail("%s: the key is %q; it needs to be a string without spaces", self.name, tostring(key))
    end
    local offset = self.archive:write(key .. " ", value or false)
    if self.script then
        self.script:write(("%s %s:%d\n"):format(key, self.name, offset))
    end
    if self.flushes then
        self.archive:flush()
    end
end

function Writer:close()
    self.archive:close()
    if self.script then
        self.script:close()
    end
end

function Writer:discard()
    self.archive:discard()
    if self.script then
        self.script:discard()
    end
end

---@param output any a sink or a writer
---@param produce fun(output: any)
local function close_after(output, produce)
    local ok, message = pcall(function()
        produce(output)
        output:close()
    end)
    if not ok then
        output:discard()
        error(message, 0)
    end
end

---Writes through `produce` and closes. If that raises, files are left as they were.
---@param wspecifier string
---@param options? nerv.WriteOptions
---@param produce fun(writer: nerv.ArchiveWriter)
function kaldi.write_with(wspecifier, options, produce)
    check.that(type(produce) == "function", produce, "write_with: the third argument", "a function")
    close_after(Writer(wspecifier, options), produce)
end

---Writes one object with no key.
---@param name string a path, "-" or "| command"
---@param value nerv.Matrix
---@param options? nerv.WriteOptions
function kaldi.write(name, value, options)
    close_after(open_sink(name, options), function(sink)
        sink:write("", value or false)
    end)
end

---@param name string a path, "-" or "| command"
---@param text string
function kaldi.write_text(name, text)
    close_after(open_sink(name), function(sink)
        sink:write(text)
    end)
end

return kaldi
