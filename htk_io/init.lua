---`require "htk_io"`: nerv.TNetReader, which reads HTK features and MLFs for NERV's configs (docs/nerv.md).
local nerv = require("nerv")
local chain = require("nerv.model.chain")
local check = require("nerv.check")
local class = require("nerv.class")
local htk = require("nerv.htk")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local matrix = require("nerv.matrix")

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
local MAX_SKIPPED_PERCENT, MOST_WARNINGS = 5, 10

---@class nerv.TNetReader: nerv.DataReader
---@field id string
---@field input nerv.HtkInput
---@field global_transf? nerv.Layer
---@field private gconf table
---@field private files nerv.Archive
---@field private mlfs table<string, {entries: nerv.Mlf, classes: nerv.List}>
---@field private graph? nerv.DAGLayer holds the transform
---@field private longest integer the frames that it is ready for
---@field private position integer files read
---@field private skipped integer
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
    self.id, self.mlfs = check_string(options.id, "id"), {}
    self.files = kaldi.Archive("htk:" .. check_string(options.scp_file, "scp_file"))
    self.input = {
        config = options.conf_file and htk.read_config(options.conf_file) or {},
        frm_ext = check.integer(options.frm_ext or 0, "TNetReader: frm_ext", 0),
    }
    for name, mlf in pairs(options.mlfs or {}) do
        check.known_keys(mlf, MLF_OPTIONS, "TNetReader: mlfs." .. name)
        check.choice(mlf.format or "map", ("TNetReader: mlfs.%s.format"):format(name), { "map" })
        self.mlfs[name] = {
            entries = htk.Mlf(check_string(mlf.file, ("mlfs.%s.file"):format(name))),
            classes = htk.read_labels(check_string(mlf.format_arg, ("mlfs.%s.format_arg"):format(name))),
        }
    end
    local transform = options.global_transf
    if transform then
        check.that(class.is_type(transform, "nerv.Layer"), transform, "TNetReader: global_transf", "a layer")
        self.global_transf, self.graph = transform, chain.join("reader", gconf, { transform })
    end
    self.longest, self.position, self.skipped, self.trimmed = 0, 0, 0, 0
end

---Splices and transforms, on the compute device.
---@private
---@param frames nerv.Matrix
---@return nerv.Matrix
function Reader:transform(frames)
    local real = self.gconf.cumat_type or matrix.class("compute", "float")
    local nrow, context, graph = frames:nrow(), self.input.frm_ext, self.graph
    local spliced = matrix.blank(real, nrow, frames:ncol() * (2 * context + 1))
    local rearranged = matrix.blank(spliced)
    spliced:expand_frm(matrix.as(frames, real), context)
    rearranged:rearrange_frm(spliced, 2 * context + 1)
    if not graph then
        return rearranged
    elseif rearranged:ncol() ~= graph.dim_in[1] then
        local format = "%d columns with frm_ext %d make %d; global_transf takes %d"
        check.fail(format, frames:ncol(), context, rearranged:ncol(), graph.dim_in[1])
    elseif nrow > self.longest then
        self.longest = nrow
        graph:init(nrow)
    end
    local output = matrix.blank(real, nrow, graph.dim_out[1])
    graph:propagate({ rearranged }, { output }, { training = false })
    return output
end

---@private
---@param key string
---@return table<string, nerv.Matrix>? utterance
---@return string? reason for skipping it
function Reader:read(key)
    local frames, kind, period = self.files:at(self.position)
    local data, shortest = {}, frames:nrow()
    if shortest == 0 then
        return nil, "it has no frames"
    end
    for _, name in ipairs(check.sorted_keys(self.mlfs)) do
        local entries = self.mlfs[name].entries
        if not entries:find(key) then
            return nil, entries.name .. " has no entry for it"
        end
        data[name] = entries:frame_labels(key, self.mlfs[name].classes, period)
        if math.abs(data[name]:nrow() - frames:nrow()) >= LENGTH_TOLERANCE then
            return nil, ("it has %d frames, and %d in %s"):format(frames:nrow(), data[name]:nrow(), entries.name)
        end
        shortest = math.min(shortest, data[name]:nrow())
    end
    data[self.id] = check.context(('%s: "%s"'):format(self.files.name, key), function()
        return self:transform(htk.to_target_kind(frames, kind --[[@as integer]], self.input.config))
    end)
    local host, trimmed = self.gconf.mmat_type or matrix.class("host", "float"), false
    for name, values in pairs(data) do
        trimmed, data[name] = trimmed or values:nrow() > shortest, matrix.as(values:rows(0, shortest), host)
    end
    self.trimmed = self.trimmed + (trimmed and 1 or 0)
    return data
end

---@private
function Reader:finish()
    local total, name = self.files:count(), self.files.name
    self.files:close()
    if self.skipped + self.trimmed > 0 then
        log.info("%s: skipped %d of %d utterances, and trimmed %d", name, self.skipped, total, self.trimmed)
    end
    if self.skipped == total then
        check.fail("%s has no utterance with frames and matching labels", name)
    elseif 100 * self.skipped > (self.gconf.max_skipped or MAX_SKIPPED_PERCENT) * total then
        local format = "%s: %d of %d utterances were skipped; to go on, set gconf.max_skipped to at least %d (percent)"
        check.fail(format, name, self.skipped, total, math.ceil(100 * self.skipped / total))
    end
end

---@return table<string, nerv.Matrix>? utterance features under `id`, and a column of classes for each MLF
---@return string? key
function Reader:get_data()
    while self.position < self.files:count() do
        self.position = self.position + 1
        local key = self.files:key(self.position)
        local data, reason = self:read(key)
        if data then
            return data, key
        end
        self.skipped = self.skipped + 1
        if self.skipped <= MOST_WARNINGS then
            log.warning('skipped "%s": %s', key, reason)
        end
    end
    if self.position == self.files:count() then
        self.position = self.position + 1
        self:finish()
    end
end

return nerv
