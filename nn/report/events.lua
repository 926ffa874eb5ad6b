---TensorBoard's event file of a run; its messages are those of TensorFlow's event.proto. Each process writes all epochs
---again, so one that a kill has undone is never there twice. It does so in place and with records of the same sizes, so
---a TensorBoard that is watching reads on from where it was.
local bit = require("bit")
local check = require("nerv.check")
local class = require("nerv.class")
local fs = require("nerv.fs")
local html = require("nerv.report.html")
local pack = require("nerv.pack")
local protobuf = require("nerv.protobuf")

---@class nerv.Events
---@field path string
---@field count integer steps that have been written
---@overload fun(folder: string, time: number): nerv.Events
local Events = class("nerv.report.Events")

---The numbers of the fields.
local WALL_TIME, STEP, FILE_VERSION, SUMMARY = 1, 2, 3, 5
local VALUE, TAG, SIMPLE_VALUE = 1, 1, 2

local CASTAGNOLI, MASK = bit.tobit(0x82f63b78), 0xa282ead8

---The masked CRC-32C of TFRecord, which zlib lacks.
---@param bytes string
---@return string
local function checksum(bytes)
    local crc = -1
    for i = 1, #bytes do
        crc = bit.bxor(crc, bytes:byte(i))
        for _ = 1, 8 do
            crc = bit.bxor(bit.rshift(crc, 1), bit.band(CASTAGNOLI, -bit.band(crc, 1)))
        end
    end
    return pack("uint32_t", { (bit.ror(bit.bnot(crc), 15) + MASK) % 2 ^ 32 })
end

---@param event nerv.protobuf.Message
---@return string
local function record(event)
    local length, bytes = pack("uint64_t", { event.size }), event:encode()
    return length .. checksum(length) .. bytes .. checksum(bytes)
end

---@param time number
---@return nerv.protobuf.Message
local function event_at(time)
    return protobuf.message():double(WALL_TIME, time)
end

---@param mode "wb"|"ab"
---@param event nerv.protobuf.Message
function Events:write(mode, event)
    local file, message = io.open(self.path, mode)
    if not file then
        return check.fail("cannot write %s", message)
    end
    file:write(record(event))
    local closed, reason = file:close()
    if not closed then
        check.fail("cannot write %s: %s", self.path, reason)
    end
end

---@param folder string
---@param time number at which the run began
function Events:__init(folder, time)
    fs.make_dirs(folder)
    self.path, self.count = folder .. "/events.out.tfevents.nerv", 0
    self:write("wb", event_at(time):string(FILE_VERSION, "brain.Event:2"))
end

---@param step integer
---@param time number
---@param scalars table<string, number>
function Events:add(step, time, scalars)
    local summary = protobuf.message()
    for _, tag in ipairs(check.sorted_keys(scalars)) do
        if tag ~= "epoch" then -- a tag that is not UTF-8 would make the whole file unreadable
            summary:message(
                VALUE,
                protobuf.message():string(TAG, html.legible(tag, 200)):float(SIMPLE_VALUE, scalars[tag])
            )
        end
    end
    self:write("ab", event_at(time):integer(STEP, step):message(SUMMARY, summary))
    self.count = step + 1
end

return Events
