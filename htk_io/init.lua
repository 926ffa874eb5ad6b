---`require "htk_io"`: nerv.TNetReader, which reads HTK features and MLFs for NERV's configs (docs/nerv.md).
local nerv = require("nerv")
local Flaws = require("nerv.flaws")
local chain = require("nerv.model.chain")
local check = require("nerv.check")
local class = require("nerv.class")
local htk = require("nerv.htk")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local precision = require("nerv.precision")

---@class nerv.TNetOptions
---@field id string names the features in each utterance's table
---@field scp_file string
---@field conf_file? string
---@field frm_ext? integer
---@field mlfs? table<string, {file: string, format?: "map", format_arg: string, dir?: string, ext?: string}>
---@field global_transf? nerv.Layer

local OPTIONS = { id = true, scp_file = true, conf_file = true, frm_ext = true, mlfs = true, global_transf = true }
local MLF_OPTIONS = { file = true, format = true, format_arg = true, dir = true, ext = true }

---Lengths that differ by less than this are trimmed to the shortest.
local LENGTH_TOLERANCE = 5

---@class nerv.TNetReader: nerv.DataReader
---@field id string
---@field input nerv.HtkInput
---@field global_transf? nerv.Layer
---@field classes table<string, integer> by MLF, how many the network has, where that is known
---@field label_files string[] its MLFs and their lists of labels
---@field private gconf table
---@field private files nerv.Archive
---@field private mlfs table<string, {entries: nerv.Mlf, classes: nerv.List}>
---@field private graph? nerv.DAGLayer holds the transform
---@field private longest integer the frames that it is ready for
---@field private position integer files read
---@field private width? integer of spliced frames: what the transform takes, or else that of the first
---@field private flaws nerv.Flaws
---@field private frames integer
---@field private trimmed integer
---@overload fun(gconf: table, options: nerv.TNetOptions): nerv.TNetReader
local Reader = class("nerv.TNetReader", "nerv.DataReader")

---@param value any
---@param name string
---@return string
local function check_string(value, name)
    return check.that(type(value) == "string", value, "TNetReader: " .. name, "a string")
end

---@param gconf table
---@param options nerv.TNetOptions
function Reader:__init(gconf, options)
    self.gconf = check.that(type(gconf) == "table", gconf, "TNetReader: gconf", "a table")
    check.that(type(options) == "table", options, "TNetReader: the configuration", "a table")
    check.known_keys(options, OPTIONS, "TNetReader")
    self.id, self.mlfs, self.label_files = check_string(options.id, "id"), {}, {}
    self.files = kaldi.Archive("htk:" .. check_string(options.scp_file, "scp_file"))
    self.input = {
        config = options.conf_file and htk.read_config(options.conf_file) or {},
        frm_ext = check.integer(options.frm_ext or 0, "TNetReader: frm_ext", 0),
    }
    for _, name in ipairs(check.sorted_keys(options.mlfs or {})) do
        local mlf = options.mlfs[name]
        check.known_keys(mlf, MLF_OPTIONS, "TNetReader: mlfs." .. name)
        check.choice(mlf.format or "map", ("TNetReader: mlfs.%s.format"):format(name), { "map" })
        self.mlfs[name] = {
            entries = htk.Mlf(check_string(mlf.file, ("mlfs.%s.file"):format(name))),
            classes = htk.read_labels(check_string(mlf.format_arg, ("mlfs.%s.format_arg"):format(name))),
        }
        table.insert(self.label_files, mlf.file)
        table.insert(self.label_files, mlf.format_arg)
    end
    local transform = options.global_transf
    if transform then
        check.that(class.is_type(transform, "nerv.Layer"), transform, "TNetReader: global_transf", "a layer")
        self.global_transf, self.graph = transform, chain.join("reader", gconf, { transform })
        self.width = self.graph.dim_in[1]
    end
    self.classes, self.flaws = {}, Flaws(self.files.name, self.files:count())
    self.longest, self.position, self.frames, self.trimmed = 0, 0, 0, 0
end

---Splices and transforms, on the compute device.
---@private
---@param frames nerv.Matrix
---@return nerv.Matrix
function Reader:transform(frames)
    local real = precision.real_class(self.gconf)
    local nrow, context, graph = frames:nrow(), self.input.frm_ext, self.graph
    local spliced = matrix.blank(real, nrow, frames:ncol() * (2 * context + 1))
    local rearranged = matrix.blank(spliced)
    spliced:expand_frm(matrix.as(frames, real), context)
    rearranged:rearrange_frm(spliced, 2 * context + 1)
    if not graph then
        return rearranged
    elseif nrow > self.longest then
        self.longest = nrow
        graph:init(nrow)
    end
    local output = matrix.blank(real, nrow, graph.dim_out[1])
    graph:propagate({ rearranged }, { output }, { training = false })
    return output
end

---A message that pcall has caught, without the line of the script that led to it.
---@param message any
---@return string
local function reason(message)
    return (tostring(message):gsub("^[^\n]-%.lua:%d+: ", ""))
end

---The features of the file at `position`, as TARGETKIND wants them.
---@private
---@return nerv.Matrix? frames
---@return any period or, without frames, the kind of flaw
---@return string? message
function Reader:read_features()
    local ok, frames, kind, period = pcall(self.files.at, self.files, self.position)
    if not ok then
        return nil, "unreadable", reason(frames)
    elseif frames:nrow() == 0 then
        return nil, "without frames", "it has no frames"
    end
    local norm = frames:norm()
    if norm - norm ~= 0 then
        return nil, "with bad values", "its features are not all finite"
    end
    ok, frames = pcall(htk.to_target_kind, frames, kind --[[@as integer]], self.input.config)
    if not ok then
        return nil, "of another kind", reason(frames)
    end
    local context = self.input.frm_ext
    local width = frames:ncol() * (2 * context + 1)
    self.width = self.width or width
    if width ~= self.width then
        local other = self.graph and "global_transf takes" or "the first file makes"
        local message = "%d columns with frm_ext %d make %d; %s %d"
        return nil, "of another width", message:format(frames:ncol(), context, width, other, self.width)
    end
    return frames, period
end

---@private
---@param name string the MLF's
---@param key string
---@param frames integer of the features
---@param period integer
---@return nerv.Matrix? labels
---@return string? kind of flaw
---@return string? message
function Reader:read_labels(name, key, frames, period)
    local entries, classes = self.mlfs[name].entries, self.classes[name]
    if not entries:find(key) then
        return nil, "missing from a table", entries.name .. " has no entry for it"
    end
    local ok, labels = pcall(entries.frame_labels, entries, key, self.mlfs[name].classes, period)
    if not ok then
        return nil, "with bad labels", reason(labels)
    elseif math.abs(labels:nrow() - frames) >= LENGTH_TOLERANCE or labels:nrow() == 0 then
        return nil,
            "with unequal lengths",
            ("it has %d frames, and %d in %s"):format(frames, labels:nrow(), entries.name)
    end
    local last = labels:trans():to("cpu", "double"):rowmax():get_elem(0)
    if classes and last >= classes then
        local message = 'it has the label "%s", number %d from 0, and the network has %d outputs'
        return nil, "with labels out of range", message:format(self.mlfs[name].classes:key(last + 1), last, classes)
    end
    return labels
end

---Reads the next file and its labels, and books it as used or flawed.
---@private
---@return table<string, nerv.Matrix>? utterance its features are still to be transformed
---@return nerv.Flaw|integer outcome its flaw, or else the frames that all its parts have
function Reader:read()
    self.position = self.position + 1
    local key = self.files:key(self.position)
    local function flawed(kind, message)
        local flaw = { key = key, kind = kind, message = message }
        self.flaws:add(flaw)
        return nil, flaw
    end
    local frames, period, fault = self:read_features()
    if not frames then
        return flawed(period, fault)
    end
    local data, shortest, longest = { [self.id] = frames }, frames:nrow(), frames:nrow()
    for _, name in ipairs(check.sorted_keys(self.mlfs)) do
        local labels, kind, message = self:read_labels(name, key, frames:nrow(), period)
        if not labels then
            return flawed(kind, message)
        end
        data[name], shortest, longest = labels, math.min(shortest, labels:nrow()), math.max(longest, labels:nrow())
    end
    self.frames, self.trimmed = self.frames + shortest, self.trimmed + (longest > shortest and 1 or 0)
    return data, shortest
end

---Reads to the end, for `nerv check`.
---@param report fun(flaw: nerv.Flaw)
function Reader:survey(report)
    while self.position < self.files:count() do
        local data, flaw = self:read()
        if not data then
            report(flaw --[[@as nerv.Flaw]])
        end
    end
    log.info("%s", self.flaws:summary(self.frames, self.trimmed))
end

---@return table<string, nerv.Matrix>? utterance features under `id`, and a column of classes for each MLF
---@return string? key
function Reader:get_data()
    local max_skipped = self.gconf.max_skipped or Flaws.MAX_SKIPPED
    while self.position < self.files:count() do
        local data, rows = self:read()
        if data and not self.flaws:exceed(max_skipped) then -- past the limit, the rest is only counted
            local key, host = self.files:key(self.position), self.gconf.mmat_type or matrix.class("host", "float")
            data[self.id] =
                check.context(('%s: "%s"'):format(self.files.name, key), self.transform, self, data[self.id])
            for name, values in pairs(data) do
                data[name] = matrix.as(values:rows(0, rows --[[@as integer]]), host)
            end
            return data, key
        end
    end
    if self.position == self.files:count() then
        self.position = self.position + 1
        self.files:close()
        check.that(self.files:count() > 0, 0, "the number of files in " .. self.files.name, "at least 1")
        if self.flaws.count + self.trimmed > 0 then
            log.info("%s", self.flaws:summary(self.frames, self.trimmed))
        end
        self.flaws:accept(max_skipped)
    end
end

return nerv
