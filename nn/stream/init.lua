---A model at work on live audio: it takes chunks as they come, and gives what it would for the whole recording.
local Features = require("nerv.features")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local wav = require("nerv.wav")

---@class nerv.StreamOptions
---@field stats? nerv.Matrix nerv.cmvn_stats to normalise by, for a model that needs a speaker's or an utterance's
---@field delay? number seconds that an output of audio may wait, so that the network runs less often
---@field whole? boolean all waits for the end, which any model can do
---@field sample_rate? number of the chunks, if it is not the model's
---@field features? boolean the chunks are features, though the model could take audio

---@class nerv.Stream
---@field private takes_audio boolean
---@field private nothing nerv.Matrix an empty chunk
---@field private no_outputs nerv.Matrix
---@field private held any[] matrices and bytes that wait until an output is due
---@field private samples integer that have come
---@field private rows integer that have been given
---@field private due number the samples at which the next run is due
---@field private due_for fun(rows: integer): number the same for any count of rows
---@field private stages nerv.Stage[]
---@field private search? nerv.WordSearch
---@field private ended? boolean
---@overload fun(model: nerv.Model, options?: nerv.StreamOptions): nerv.Stream
local Stream = class("nerv.Stream")

local Float = matrix.class("host", "float")

local OPTIONS = { stats = true, delay = true, whole = true, sample_rate = true, features = true }

---A detector is always on, and each run of its network costs far more than a further row does.
local DETECTOR_DELAY = 0.1

---Held bytes are joined up to this size, since each part costs a matrix later.
local JOINED_BYTES = 8192

---@param model nerv.Model
---@param options? nerv.StreamOptions
---@return string? why the model cannot stream; nil if it can
function Stream.obstacle(model, options)
    check.that(class.is_type(model, "nerv.Model"), model, "Stream: the argument", "a nerv.Model")
    check.known_keys(options or {}, OPTIONS, "Stream")
    local frontend, why = model.frontend, model:inference().obstacle
    if not why and frontend and frontend:needs_stats() and not (options and options.stats) then
        local format =
            'it normalises by %s, which takes all of the audio; it needs stats, or training with cmvn = "global"'
        return format:format(frontend.cmvn)
    end
    return why
end

---A stage that is given one piece, and runs it as `nerv decode` does an utterance.
---@param inference nerv.Inference
---@return nerv.Stage
local function at_once(inference)
    return function(frames)
        local keys = { "stream" }
        return select(
            2,
            inference:each(function()
                return table.remove(keys), frames
            end)()
        )
    end
end

---@param model nerv.Model with feature options
---@param rate number of the chunks
---@param delay number
---@return fun(rows: integer): number samples after which so many rows have been certain for the delay, in whole rows
local function schedule(model, rate, delay)
    local frontend, inference = assert(model.frontend), model:inference()
    local features = assert(frontend.features)
    local later = frontend:delta_reach() + math.floor(delay / model:period() + 1e-9) * inference.stride
    return function(rows)
        local last_start = features.first_start + (inference:frames_for(rows) + later - 1) * features.shift
        return (last_start + features.length) * rate / features.options.sample_frequency
    end
end

---@param model nerv.Model
---@param options? nerv.StreamOptions
function Stream:__init(model, options)
    local why, frontend, inference = Stream.obstacle(model, options), model.frontend, model:inference()
    options = options or {}
    local whole = check.flag(options.whole, "whole")
    if why and not whole then
        check.fail("the model cannot stream: %s", why)
    end
    local delay = check.within(options.delay or model.detector and DETECTOR_DELAY or 0, "delay", 0, 60)
    local features = not check.flag(options.features, "features") and frontend and frontend.features or nil
    if options.sample_rate and not features then
        check.fail("sample_rate is for audio, but the model is given features")
    end
    self.takes_audio, self.held, self.stages = features ~= nil, {}, {}
    self.nothing = features and Float(1, 0) or Float(0, frontend and frontend.raw_dim or model:frame_dim())
    self.no_outputs, self.samples, self.rows = Float(0, inference.outputs), 0, 0
    function self.due_for()
        return whole and math.huge or 0
    end
    if features then
        local needed = features.options.sample_frequency
        local rate = options.sample_rate or needed
        self.stages[1] = rate ~= needed and Features.resampler(rate, needed) or nil
        self.stages[#self.stages + 1] = features:stage()
        self.due_for = whole and self.due_for or schedule(model, rate, delay)
    end
    self.stages[#self.stages + 1] = frontend and frontend:stage(options.stats)
    self.stages[#self.stages + 1] = whole and at_once(inference) or inference:stage()
    self.search, self.due = model:search(), self.due_for(1)
end

---@private
---@param chunk any
function Stream:hold(chunk)
    local held, before = self.held, self.held[#self.held]
    if self.takes_audio and type(chunk) == "string" then
        self.samples = self.samples + wav.count(chunk)
        local joins = type(before) == "string" and #before < JOINED_BYTES
        held[joins and #held or #held + 1] = joins and before .. chunk or chunk
        return
    end
    local rows, columns = matrix.check(chunk, "the chunk"):nrow(), chunk:ncol()
    if self.takes_audio then
        check.that(rows == 1, rows, "the number of the chunk's rows", "1, a row of samples")
        self.samples = self.samples + columns
    elseif columns ~= self.nothing:ncol() then
        check.that(false, columns, "the chunk's width", tostring(self.nothing:ncol()))
    end
    held[#held + 1] = rows * columns > 0 and matrix.copy_as(chunk, Float) or nil -- the caller may reuse it
end

---@private
---@return nerv.Matrix piece all that has been held
function Stream:release()
    local parts = self.held
    for i, part in ipairs(parts) do
        parts[i] = type(part) == "string" and wav.from_pcm(part) or part
    end
    self.held = {}
    return #parts > 1 and matrix.concat(parts, self.takes_audio and "cols" or "rows") or parts[1] or self.nothing
end

---@private
---@param last boolean
---@return nerv.Matrix outputs
function Stream:run(last)
    if self.ended then
        check.fail("the stream has ended or failed; a new one is needed")
    end
    self.ended = true
    local piece = self:release()
    for _, stage in ipairs(self.stages) do
        piece = stage(piece, last)
    end
    if self.search then
        self.search:feed(piece)
    end
    self.ended, self.rows = last, self.rows + piece:nrow()
    self.due = self.due_for(self.rows + 1)
    return piece
end

---@param chunk nerv.Matrix|string a row of samples on the 16-bit scale, or their bytes as 16-bit integers; or rows of
---features, for a stream of those
---@return nerv.Matrix outputs the network's, for the frames that are now certain
function Stream:accept(chunk)
    self:hold(chunk)
    return self.samples < self.due and not self.ended and self.no_outputs or self:run(false)
end

---@private
---@return nerv.WordSearch
function Stream:searching()
    return self.search or check.fail("the model has no tokens, so its stream gives outputs but no words")
end

---@return nerv.Hypothesis best so far
function Stream:partial()
    return self:searching():partial()
end

---Removes the words that can no longer change, so that an endless stream needs no more and more memory.
---@return nerv.Word[]
function Stream:take()
    return self:searching():take()
end

---Ends the audio.
---@return nerv.Hypothesis[]? hypotheses if the model has tokens
---@return nerv.Matrix outputs the last ones
function Stream:finish()
    local outputs = self:run(true)
    return self.search and (self.search:finish()), outputs
end

return Stream
