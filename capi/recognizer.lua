---The functions of nerv.h, on a nerv.Stream for each utterance. Each method takes a pointer and a count, and may return
---a struct. An error is a refusal until the method has set `working`, and from then on a failure.
local Frontend = require("nerv.frontend")
local Search = require("nerv.decoder.search")
local Stream = require("nerv.stream")
local bit = require("bit")
local check = require("nerv.check")
local class = require("nerv.class")
local ffi = require("ffi")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local options = require("nerv.capi.options")
local structs = require("nerv.capi.structs")

---@class nerv.PushedUtterance
---@field input? "audio"|"features" this and `stream` come with the first push
---@field stream? nerv.Stream
---@field seconds number pushed so far
---@field outputs nerv.Matrix[] that have not been taken
---@field hypotheses? nerv.Hypothesis[] at the end
---@field ended? boolean

---@class nerv.capi.Recognizer
---@field working boolean
---@field private given table the options
---@field private model nerv.Model
---@field private whole boolean
---@field private finish_outputs? nerv.Finisher
---@field private utterance nerv.PushedUtterance
---@field private lent table<string, nerv.Lent> the last result of each function
---@overload fun(): nerv.capi.Recognizer
local Recognizer = class("nerv.capi.Recognizer")

local Float = matrix.class("host", "float")

---A larger push goes through in parts of about so many values, so that it takes no more memory than a stream does.
local PART_VALUES = 2 ^ 18

---Floats may overshoot their full scale of 1, but those that pass this are on the scale of integers.
local MOST_AMPLITUDE, FULL_SCALE = 32, 32768

local Bits, INFINITY_BITS = ffi.typeof("union { float value; int32_t bits; }"), 0x7f800000

function Recognizer:__init()
    self.given, self.lent = {}, {}
    self:reset()
end

---@private
---@param name string
---@param lent nerv.Lent
---@return any struct
function Recognizer:lend(name, lent)
    self.lent[name] = lent
    return lent.struct
end

-- ---- Opening ----

---@param text lightuserdata
function Recognizer:option(text)
    options.add(self.given, ffi.string(text))
end

---@private
---@param input "audio"|"features"
---@return nerv.Stream
function Recognizer:new_stream(input)
    local rate = input == "audio" and self.given.sample_rate or nil
    return Stream(self.model, {
        whole = self.whole,
        delay = self.given.delay,
        features = input == "features",
        sample_rate = rate,
    })
end

---@param path lightuserdata
---@return any info
function Recognizer:open(path)
    local given, warnings = self.given, {}
    log.sink = function(line)
        warnings[#warnings + 1] = not self.lent.info and line .. "\n" or nil -- later ones have no reader
    end
    options.set_up(given)
    self.working = true
    local model = options.load(ffi.string(path), given)
    self.model, self.whole = model, given.whole or Stream.obstacle(model) ~= nil
    self.finish_outputs = options.finisher(model, given)
    self:new_stream("audio") -- which checks its options
    if model:normalizes_by_speaker() then
        log.warning("the model normalises by speaker; each utterance is normalised alone")
    end
    return self:lend("info", structs.info(model, given, table.concat(warnings)))
end

-- ---- Input ----

function Recognizer:reset()
    self.utterance = { seconds = 0, outputs = {} }
end

---Starts on a push that has been checked, and on an utterance if none is under way.
---@private
---@param input "audio"|"features"
---@param seconds number
function Recognizer:begin(input, seconds)
    if self.utterance.ended then
        self:reset()
    end
    local utterance = self.utterance
    if (utterance.input or input) ~= input then
        check.fail("the utterance began with %s, so it cannot go on with %s", utterance.input, input)
    end
    self.working = true
    utterance.stream = utterance.stream or self:new_stream(input)
    utterance.input, utterance.seconds = input, utterance.seconds + seconds
end

---@private
---@param outputs nerv.Matrix
function Recognizer:keep(outputs)
    if self.finish_outputs and outputs:nrow() > 0 then
        self.finish_outputs(outputs)
        if not matrix.has_finite_sum(outputs) then
            check.fail("the output is not finite; check the input and the weights")
        end
        table.insert(self.utterance.outputs, outputs)
    end
end

---@private
---@param chunk nerv.Matrix|string
function Recognizer:accept(chunk)
    self:keep(self.utterance.stream:accept(chunk))
end

---@private
---@param count integer
function Recognizer:begin_audio(count)
    local rate = self.lent.info.struct.sample_rate
    if rate == 0 then
        check.fail("the model has no feature options, so it cannot take audio")
    end
    self:begin("audio", count / rate)
end

---@param data lightuserdata
---@param count integer
function Recognizer:push_pcm16(data, count)
    local samples = ffi.cast("const int16_t *", data)
    self:begin_audio(count)
    for done = 0, count - 1, PART_VALUES do
        self:accept(ffi.string(samples + done, 2 * math.min(PART_VALUES, count - done)))
    end
end

---Floats are compared by their bits, since LuaJIT takes some NaNs for values of other types.
---@param values any const float *
---@param count integer
---@param most number
---@return integer? place of the first value that is not within `most` of 0
---@return number? value
local function find_outlier(values, count, most)
    local bits, limit = ffi.cast("const int32_t *", values), ffi
        .new(Bits, most) --[[@as any]]
        .bits
    for i = 0, count - 1 do
        local size = bit.band(bits[i], 0x7fffffff)
        if size >= limit then
            return i, size > INFINITY_BITS and 0 / 0 or values[i]
        end
    end
end

---@param values any const float *
---@param nrow integer
---@param ncol integer
---@return nerv.Matrix
local function copy_of(values, nrow, ncol)
    local copy = matrix.blank(Float, nrow, ncol)
    ffi.copy(copy:pointer(), values, nrow * ncol * ffi.sizeof("float"))
    return copy
end

---@param data lightuserdata
---@param count integer
function Recognizer:push_float(data, count)
    local samples = ffi.cast("const float *", data)
    local bad, value = find_outlier(samples, count, MOST_AMPLITUDE)
    if bad then
        check.fail("sample %d is %g; samples need to be on a scale of -1 to 1", bad, value)
    end
    self:begin_audio(count)
    for done = 0, count - 1, PART_VALUES do
        self:accept(copy_of(samples + done, 1, math.min(PART_VALUES, count - done)) * FULL_SCALE)
    end
end

---@param data lightuserdata
---@param count integer
function Recognizer:push_features(data, count)
    local values, width = ffi.cast("const float *", data), tonumber(self.lent.info.struct.feature_dim) --[[@as integer]]
    local bad, value = find_outlier(values, count * width, math.huge)
    if bad then
        local format = "frame %d has %g in column %d; features need to be finite"
        check.fail(format, math.floor(bad / width), value, bad % width)
    end
    local frontend, most = self.model.frontend, math.ceil(PART_VALUES / width)
    self:begin("features", count * (frontend and frontend:period() or Frontend.USUAL_PERIOD))
    for done = 0, count - 1, most do
        self:accept(copy_of(values + done * width, math.min(most, count - done), width))
    end
end

function Recognizer:finish()
    self:begin(self.utterance.input or "features", 0)
    local utterance = self.utterance
    local hypotheses, outputs = assert(utterance.stream):finish()
    self:keep(outputs)
    utterance.hypotheses, utterance.stream, utterance.ended = hypotheses, nil, true
end

-- ---- Results ----

---@private
---@return nerv.PushedUtterance
function Recognizer:searching()
    if not self.model.tokens then
        check.fail("the model has no tokens, so it gives outputs but no words")
    end
    self.working = true
    return self.utterance
end

---@return any transcript
function Recognizer:words()
    local utterance = self:searching()
    local hypotheses = utterance.hypotheses
        or { utterance.stream and utterance.stream:partial() or Search.sentence({}) }
    return self:lend("words", structs.transcript(hypotheses, utterance.seconds))
end

---@return any transcript
function Recognizer:take_words()
    local utterance = self:searching()
    local words = utterance.stream and utterance.stream:take() or {}
    if utterance.hypotheses then
        words, utterance.hypotheses = utterance.hypotheses[1].words, nil
    end
    return self:lend("take_words", structs.transcript({ Search.sentence(words) }, utterance.seconds))
end

---@return any outputs
function Recognizer:take_outputs()
    if not self.finish_outputs then
        check.fail("no outputs are kept; open the model with an option such as outputs=posteriors")
    end
    self.working = true
    local parts = self.utterance.outputs
    self.utterance.outputs = {}
    local rows = parts[1] and matrix.concat(parts) or Float(0, self.model:inference().outputs)
    return self:lend("take_outputs", structs.outputs(rows))
end

return Recognizer
