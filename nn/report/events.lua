---TensorBoard's event file of a run. Each process writes a new one with all epochs so far, and removes the older ones,
---so an epoch that a kill has undone is never there twice. The messages are those of TensorFlow's event.proto.
local bit = require("bit")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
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
local WALL_TIME, STEP, FILE_VERSION, SUMMARY, SESSION_LOG = 1, 2, 3, 5, 7
local VALUE, TAG, SIMPLE_VALUE = 1, 1, 2
local STATUS, STARTED = 1, 1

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

---@param folder string
---@param time number at which the run began
function Events:__init(folder, time)
    fs.make_dirs(folder)
    local older = fs.list(folder)
    -- A TensorBoard that is watching goes on to the file whose name sorts next, and there drops the steps that it has.
    self.path, self.count = ("%s/events.out.tfevents.%d.nerv.%015.0f"):format(folder, os.time(), 1e6 * core.now()), 0
    local restart = event_at(time):message(SESSION_LOG, protobuf.message():integer(STATUS, STARTED))
    fs.write(self.path, record(event_at(time):string(FILE_VERSION, "brain.Event:2")) .. record(restart))
    for _, name in ipairs(older) do
        if name:find("^events%.out%.tfevents%.%d+%.nerv%.%d+$") then
            os.remove(folder .. "/" .. name)
        end
    end
end

---Appends, since TensorBoard keeps the file open.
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
    local file, message = io.open(self.path, "ab")
    if not file then
        return check.fail("cannot write %s", message)
    end
    file:write(record(event_at(time):integer(STEP, step):message(SUMMARY, summary)))
    local closed, reason = file:close()
    if not closed then
        check.fail("cannot write %s: %s", self.path, reason)
    end
    self.count = step + 1
end

return Events
