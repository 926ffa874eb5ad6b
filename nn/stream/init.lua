---A model at work on live audio: it takes chunks as they come, and gives what it would for the whole recording.
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local wav = require("nerv.wav")

---@class nerv.StreamOptions
---@field stats? nerv.Matrix nerv.cmvn_stats to normalise by, for a model that needs a speaker's or an utterance's
---@field delay? number seconds that an output of audio may wait, so that the network runs less often

---@class nerv.Stream
---@field private features? nerv.Features
---@field private nothing nerv.Matrix an empty chunk
---@field private no_outputs nerv.Matrix
---@field private held (nerv.Matrix|string)[] samples that wait until an output is due
---@field private lacking number samples until then; it may be less, but is never more
---@field private samples_per_row integer
---@field private stages nerv.Stage[]
---@field private search? nerv.Search|nerv.Peaks
---@field private ended? boolean
---@overload fun(model: nerv.Model, options?: nerv.StreamOptions): nerv.Stream
local Stream = class("nerv.Stream")

local Float = matrix.class("host", "float")

---A detector is always on, and each run of its network costs far more than a further row does.
local DETECTOR_DELAY = 0.1

---@param model nerv.Model
---@param options? nerv.StreamOptions
---@return string? why the model cannot stream; nil if it can
function Stream.obstacle(model, options)
    check.that(class.is_type(model, "nerv.Model"), model, "Stream: the argument", "a nerv.Model")
    check.known_keys(options or {}, { stats = true, delay = true }, "Stream")
    local frontend, why = model.frontend, model:inference().obstacle
    if not why and frontend and frontend:needs_stats() and not (options and options.stats) then
        local format =
            'it normalises by %s, which takes all of the audio; it needs stats, or training with cmvn = "global"'
        return format:format(frontend.cmvn)
    end
    return why
end

---@param model nerv.Model
---@param options? nerv.StreamOptions
function Stream:__init(model, options)
    local why, frontend = Stream.obstacle(model, options), model.frontend
    if why then
        check.fail("the model cannot stream: %s", why)
    end
    self.features = frontend and frontend.features
    self.nothing = self.features and Float(1, 0) or Float(0, frontend and frontend.raw_dim or model:frame_dim())
    self.stages = { self.features and self.features:stage() }
    self.stages[#self.stages + 1] = frontend and frontend:stage(options and options.stats)
    self.stages[#self.stages + 1] = model:inference():stage()
    self.search = model:search()

    local features, inference = self.features, model:inference()
    self.no_outputs, self.held, self.lacking, self.samples_per_row = Float(0, inference.outputs), {}, 0, 0
    if features and frontend then
        local delay = check.within(options and options.delay or model.detector and DETECTOR_DELAY or 0, "delay", 0, 60)
        local waiting = math.floor(delay / model:period() + 1e-9) * inference.stride
        local lookahead = inference.lookahead + frontend:delta_reach() + waiting
        self.lacking = lookahead * features.shift + features.first_start + features.length
        self.samples_per_row = inference.stride * features.shift
    end
end

---@private
---@param chunk nerv.Matrix|string
function Stream:hold(chunk)
    local held, before = self.held, self.held[#self.held]
    if type(chunk) == "string" then
        self.lacking = self.lacking - wav.count(chunk)
        held[#held + (type(before) == "string" and 0 or 1)] = type(before) == "string" and before .. chunk or chunk
    else
        local rows = matrix.check(chunk, "the chunk"):nrow()
        check.that(rows == 1, rows, "the number of the chunk's rows", "1, a row of samples")
        self.lacking = self.lacking - chunk:ncol()
        held[#held + 1] = chunk:ncol() > 0 and matrix.copy_as(chunk, Float) or nil -- the caller may reuse it
    end
end

---@private
---@return nerv.Matrix samples all that have been held
function Stream:release()
    local parts = {}
    for i, part in ipairs(self.held) do
        parts[i] = type(part) == "string" and wav.from_pcm(part) or part
    end
    self.held = {}
    return #parts == 1 and parts[1] or matrix.concat(parts, "cols")
end

---@private
---@param piece nerv.Matrix empty where samples are held
---@param last boolean
---@return nerv.Matrix outputs
function Stream:push(piece, last)
    if self.ended then
        check.fail("the stream has ended or failed; a new one is needed")
    end
    self.ended = true
    piece = self.held[1] and self:release() or piece
    for _, stage in ipairs(self.stages) do
        piece = stage(piece, last)
    end
    if self.search then
        self.search:feed(piece)
    end
    self.ended, self.lacking = last, self.lacking + piece:nrow() * self.samples_per_row
    return piece
end

---@param chunk nerv.Matrix|string a row of samples on the 16-bit scale, or their bytes as 16-bit integers; or rows of
---features, for a model without feature options
---@return nerv.Matrix outputs the network's, for the frames that are now certain
function Stream:accept(chunk)
    if not self.features then
        local width, frames = self.nothing:ncol(), matrix.as(matrix.check(chunk, "the chunk"), Float)
        check.that(frames:ncol() == width, frames:ncol(), "the chunk's width", tostring(width))
        return self:push(frames, false)
    end
    self:hold(chunk)
    return self.lacking > 0 and not self.ended and self.no_outputs or self:push(self.nothing, false)
end

---@private
---@return nerv.Search|nerv.Peaks
function Stream:searching()
    return self.search or check.fail("the model has no decoder, so its stream gives outputs but no words")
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
---@return nerv.Hypothesis[]? hypotheses if the model has a decoder or a detector
---@return nerv.Matrix outputs the last ones
function Stream:finish()
    local outputs = self:push(self.nothing, true)
    return self.search and (self.search:finish()), outputs
end

return Stream
