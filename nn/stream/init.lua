---A model at work on live audio: it takes chunks as they come, and gives what it would for the whole recording.
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local wav = require("nerv.wav")

---@class nerv.StreamOptions
---@field stats? nerv.Matrix nerv.cmvn_stats to normalise by, for a model that needs a speaker's or an utterance's

---@class nerv.Stream
---@field private features? nerv.Features
---@field private nothing nerv.Matrix an empty chunk
---@field private no_outputs nerv.Matrix
---@field private held string 16-bit samples that wait until an output can come of them
---@field private lacking number samples until then; it may be less, but is never more
---@field private samples_per_row integer
---@field private stages nerv.Stage[]
---@field private search? nerv.Search|nerv.Peaks
---@field private ended? boolean
---@overload fun(model: nerv.Model, options?: nerv.StreamOptions): nerv.Stream
local Stream = class("nerv.Stream")

local Float = matrix.class("host", "float")

---@param model nerv.Model
---@param options? nerv.StreamOptions
---@return string? why the model cannot stream; nil if it can
function Stream.obstacle(model, options)
    check.that(class.is_type(model, "nerv.Model"), model, "Stream: the argument", "a nerv.Model")
    check.known_keys(options or {}, { stats = true }, "Stream")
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
    self.no_outputs, self.held, self.lacking, self.samples_per_row = Float(0, inference.outputs), "", 0, 0
    if features and frontend then
        local lookahead = inference.lookahead + frontend:delta_reach()
        self.lacking = lookahead * features.shift + features.first_start + features.length
        self.samples_per_row = inference.stride * features.shift
    end
end

---@private
---@param piece nerv.Matrix
---@param last boolean
---@return nerv.Matrix outputs
function Stream:push(piece, last)
    if self.ended then
        check.fail("the stream has ended or failed; a new one is needed")
    end
    self.ended = true
    if self.held ~= "" then
        piece, self.held = matrix.concat({ wav.from_pcm(self.held), piece }, "cols"), ""
    end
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
    if self.features and type(chunk) == "string" then
        self.lacking = self.lacking - wav.count(chunk)
        if self.lacking > 0 and not self.ended then -- most chunks of live audio end here
            self.held = self.held .. chunk
            return self.no_outputs
        end
        chunk, self.held = self.held .. chunk, ""
        return self:push(wav.from_pcm(chunk), false)
    end
    chunk = matrix.as(matrix.check(chunk, "the chunk"), Float)
    if self.features then
        check.that(chunk:nrow() == 1, chunk:nrow(), "the number of the chunk's rows", "1, a row of samples")
        self.lacking = self.lacking - chunk:ncol()
    else
        check.that(
            chunk:ncol() == self.nothing:ncol(),
            chunk:ncol(),
            "the chunk's width",
            tostring(self.nothing:ncol())
        )
    end
    return self:push(chunk, false)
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
