---Readers of utterances, and the buffer that turns them into shuffled batches of frames.
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local precision = require("nerv.precision")

---@class nerv.DataReader
---@field __typename string
local DataReader = class("nerv.DataReader")

---@return table<string, nerv.Matrix>? utterance host matrices with equal row counts, or nil at the end
---@return string? key lets a buffer check that its readers agree
function DataReader:get_data()
    return check.fail("%s does not implement get_data", self.__typename)
end

---@class nerv.DataBuffer
class("nerv.DataBuffer")

---One reader's frames on their way into the buffer.
---@class nerv.Feed
---@field reader nerv.DataReader
---@field widths table<string, integer>
---@field pending table<string, nerv.Matrix>[] frames that have been read but not yet buffered
---@field utterances integer read so far
---@field ended? boolean

---@class nerv.SGDBuffer: nerv.DataBuffer
---@field gconf table
---@field buffer_size integer
---@field randomize boolean
---@field feeds nerv.Feed[]
---@field keys table<integer, string> of utterances that not every reader has reached
---@field staging table<string, nerv.Matrix> on the host
---@field frames table<string, nerv.Matrix> on the device
---@field order nerv.Matrix
---@field head integer the frames handed out ...
---@field tail integer ... of those in the buffer
local SGDBuffer = class("nerv.SGDBuffer", "nerv.DataBuffer")

---@param gconf table
---@param conf {buffer_size: integer, randomize?: boolean, readers: {reader: nerv.DataReader, data: table}[]}
function SGDBuffer:__init(gconf, conf)
    self.gconf = check.that(type(gconf) == "table", gconf, "SGDBuffer: gconf", "a table")
    check.that(type(conf) == "table", conf, "SGDBuffer: the configuration", "a table")
    check.that(type(conf.readers) == "table" and #conf.readers > 0, conf.readers, "SGDBuffer: readers", "a list")
    self.buffer_size = check.integer(conf.buffer_size, "SGDBuffer: buffer_size", 1)
    self.randomize = not not conf.randomize
    self.feeds, self.keys, self.staging, self.frames, self.head, self.tail = {}, {}, {}, {}, 0, 0
    local seen = {}
    for i, spec in ipairs(conf.readers) do
        local where = ("SGDBuffer: readers[%d]"):format(i)
        check.that(type(spec) == "table", spec, where, "a table with a reader and its data")
        check.that(type(spec.reader) == "table" and spec.reader.get_data, spec.reader, where .. ".reader", "a reader")
        check.that(type(spec.data) == "table" and next(spec.data), spec.data, where .. ".data", "a table of widths")
        for id, width in pairs(spec.data) do
            check.that(not seen[id], id, where .. ": a data id", "one that no other reader has")
            seen[id] = check.integer(width, ("%s.data.%s"):format(where, id), 1)
        end
        self.feeds[i] = { reader = spec.reader, widths = spec.data, pending = {}, utterances = 0 }
    end
end

---The feed's next utterance, checked.
---@param feed nerv.Feed
---@return table<string, nerv.Matrix>?
function SGDBuffer:read(feed)
    local data, key = nil, nil
    if not feed.ended then
        data, key = feed.reader:get_data()
    end
    if not data then
        feed.ended = true
        return nil
    end
    feed.utterances = feed.utterances + 1
    local where = ("SGDBuffer: utterance %s"):format(type(key) == "string" and key or feed.utterances)
    check.that(type(data) == "table", data, where, "a table of matrices")
    if type(key) == "string" and #self.feeds > 1 then
        local other = self.keys[feed.utterances] or key
        check.that(other == key, other, where .. ": another reader's key at that place", "the same")
        self.keys[feed.utterances] = feed ~= self.feeds[#self.feeds] and key or nil
    end
    local rows
    for _, id in ipairs(check.sorted_keys(feed.widths)) do
        local m = matrix.check(data[id], ('%s: "%s"'):format(where, id))
        rows = rows or m:nrow()
        if m:nrow() ~= rows or m:ncol() ~= feed.widths[id] and rows > 0 then
            check.fail('%s: "%s" is %dx%d; it needs to be %dx%d', where, id, m:nrow(), m:ncol(), rows, feed.widths[id])
        end
    end
    return data
end

---Stages up to `capacity` of a feed's frames.
---@param feed nerv.Feed
---@param capacity integer
---@return integer rows
function SGDBuffer:stage(feed, capacity)
    local host, filled = matrix.class("host", precision.real_class(self.gconf).element_type), 0
    for id, width in pairs(feed.widths) do
        if not (self.staging[id] and self.staging[id]:nrow() == capacity) then
            self.staging[id] = matrix.blank(host, capacity, width)
        end
    end
    while filled < capacity do
        local waiting = table.remove(feed.pending)
        local data = waiting or self:read(feed)
        if not data then
            break
        end
        local rows, rest = data[next(feed.widths)]:nrow(), {}
        local taken = math.min(rows, capacity - filled)
        for id in pairs(taken > 0 and feed.widths or {}) do
            self.staging[id]:rows(filled, filled + taken):convert(data[id]:rows(0, taken))
            -- A copy, since the reader may reuse its matrices.
            rest[id] = waiting and data[id]:rows(taken) or data[id]:rows(taken):clone()
        end
        if taken < rows then
            table.insert(feed.pending, rest)
        end
        filled = filled + taken
    end
    return filled
end

---@param rows integer
---@return table<string, nerv.Matrix>
function SGDBuffer:take(rows)
    local batch, index = {}, self.order:cols(self.head, self.head + rows)
    for id, frames in pairs(self.frames) do
        batch[id] = matrix.blank(frames, rows, frames:ncol())
        batch[id]:gather_rows(frames, index)
    end
    self.head = self.head + rows
    return batch
end

---@param batch_size integer
function SGDBuffer:refill(batch_size)
    if self.head < self.tail then -- too few for a batch; they go first in the next buffer
        local left = self:take(self.tail - self.head)
        for _, feed in ipairs(self.feeds) do
            table.insert(feed.pending, left)
        end
    end
    local capacity, rows = math.max(1, math.floor(self.buffer_size / batch_size)) * batch_size, nil
    for i, feed in ipairs(self.feeds) do
        local staged = self:stage(feed, capacity)
        if rows and staged ~= rows then
            local shorter, longer = staged < rows and i or 1, staged < rows and 1 or i
            local format = "SGDBuffer: reader %d has ended before reader %d; they need equal numbers of frames"
            check.fail(format, shorter, longer)
        end
        rows = staged
    end
    local target = precision.real_class(self.gconf)
    for id, staging in pairs(self.staging) do
        self.frames[id] = matrix.as(staging:rows(0, rows), target)
    end
    local order = matrix.class("host", "int").perm_gen(self.randomize and rows or 0)
    if not self.randomize then
        order = matrix.blank(order, 1, rows)
        order[0]:generate(function(j)
            return j
        end)
    end
    self.order, self.head, self.tail = matrix.as(order, matrix.class(target.place, "int")), 0, rows
end

---@return table<string, nerv.Matrix>? batch of exactly `gconf.batch_size` frames, or nil when fewer are left
function SGDBuffer:get_data()
    local batch_size = check.integer(self.gconf.batch_size, "gconf.batch_size", 1)
    if self.tail - self.head < batch_size then
        self:refill(batch_size)
    end
    return self.tail - self.head >= batch_size and self:take(batch_size) or nil
end

---As `get_data`, but it ends with the short batch that is left.
---@return table<string, nerv.Matrix>?
function SGDBuffer:get_remainder()
    return self:get_data() or self.head < self.tail and self:take(self.tail - self.head) or nil
end

return SGDBuffer
