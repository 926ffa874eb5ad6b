-- libnerv through the FFI, with results as Lua's tables.
local assert = require("luassert")
local ffi = require("ffi")
local fs = require("nerv.fs")
local support = require("tests.support")

local helpers = {}

helpers.build = support.executable:match("^(.*)/bin/")

ffi.cdef((fs.read(helpers.build .. "/share/lua/5.1/nerv/capi/nerv.h"):gsub("#ifdef.-#endif", ""):gsub("\n#[^\n]*", "")))
local library = ffi.load(helpers.build .. "/lib/libnerv.so.0")
helpers.library = library

local STATUSES = { [0] = "ok", "refused", "failed" }

local Recognizer = {}
Recognizer.__index = Recognizer

-- Gives the status and the error.
function Recognizer:try(name, ...)
    local status = library["nerv_recognizer_" .. name](self.handle, ...)
    return STATUSES[tonumber(status)], ffi.string(library.nerv_recognizer_error(self.handle))
end

function Recognizer:call(name, ...)
    local status, message = self:try(name, ...)
    assert(status == "ok" and message == "", message)
end

function Recognizer:info()
    return library.nerv_recognizer_info(self.handle)
end

-- Pushes a list of samples in pieces of random sizes, and calls `after` with each piece.
function Recognizer:push(samples, largest, kind, after)
    local values, random, done = ffi.new(kind == "float" and "float[?]" or "int16_t[?]", #samples), support.random(7), 0
    for i, sample in ipairs(samples) do
        values[i - 1] = kind == "float" and sample / 32768 or sample
    end
    while done < #samples do
        local count = math.min(#samples - done, math.floor(random(0, largest + 1)))
        self:call("push_" .. (kind or "pcm16"), values + done, count)
        done = done + count
        if after then
            after()
        end
    end
end

-- Hypotheses, in the form of `nerv decode --format json`.
function Recognizer:words(name)
    local place, hypotheses = ffi.new("const nerv_transcript *[1]"), {}
    self:call(name or "words", place)
    local transcript = place[0]
    while transcript ~= nil do
        local words = {}
        for i = 1, tonumber(transcript.word_count) do
            local word = transcript.words[i - 1]
            words[i] = { word = ffi.string(word.text), start = word.start, confidence = word.confidence }
            words[i]["end"] = word["end"]
        end
        table.insert(hypotheses, { text = ffi.string(transcript.text), words = words, score = transcript.score })
        transcript = transcript.next
    end
    return hypotheses
end

function Recognizer:take_outputs()
    local place = ffi.new("const nerv_outputs *[1]")
    self:call("take_outputs", place)
    local rows = nerv.MMatrixFloat(tonumber(place[0].rows), tonumber(place[0].columns))
    ffi.copy(rows:pointer(), place[0].values, 4 * rows:nrow() * rows:ncol())
    return rows
end

-- Gives a recognizer, the status and the error.
function helpers.try_open(path, options)
    local place = ffi.new("nerv_recognizer *[1]")
    local list = options and ffi.new("const char *[?]", #options + 1)
    for i, option in ipairs(options or {}) do
        list[i - 1] = option
    end
    local status = library.nerv_recognizer_open(place, path, list)
    local recognizer = setmetatable({ handle = ffi.gc(place[0], library.nerv_recognizer_close), options }, Recognizer)
    return recognizer, STATUSES[tonumber(status)], ffi.string(library.nerv_recognizer_error(recognizer.handle))
end

function helpers.open(path, options)
    local recognizer, status, message = helpers.try_open(path, options)
    assert(status == "ok", message)
    return recognizer
end

return helpers
