---Audio, and Kaldi's filterbank and MFCC features. docs/config.md lists the options.
local Window = require("nerv.stream.window")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")

---A path, "-" or "command |"; or a table with that as `name`.
---@alias nerv.AudioSource string|nerv.AudioSegment

---@class nerv.AudioSegment
---@field name string
---@field start? number seconds
---@field stop? number seconds; the end if absent or not positive
---@field offset? integer where a WAV file starts inside an archive
---@field copy? string a file that is read in place of `name`, ...
---@field keeper? any ... and lasts as long as this
---@field bytes? string the file's contents; `name` then serves only in messages

---@class nerv.AudioOptions
---@field sample_frequency? number the rate needed; by default the file's own
---@field channel? integer from 0; by default the file must have only one
---@field allow_downsample? boolean
---@field allow_upsample? boolean

---@class nerv.Features
---@field options table<string, any> all of them, from which an equal Features can be made
---@field tables any the C struct, which a loader's threads may share
---@field length integer a frame's samples
---@field shift integer those from one frame to the next
---@field first_start integer the one at which frame 0 starts
---@field private ncol integer
---@overload fun(options?: nerv.FeatureKeys): nerv.Features
local Features = class("nerv.Features")

local AUDIO_OPTIONS = { sample_frequency = true, channel = true, allow_downsample = true, allow_upsample = true }

---@param source nerv.AudioSource
---@param options? nerv.AudioOptions
---@return nerv.Matrix samples 1 x n, on the 16-bit scale
---@return number rate
function Features.read_audio(source, options)
    check.known_keys(options or {}, AUDIO_OPTIONS, "read_audio")
    return core.read_audio(source, options)
end

---A stage from rows of samples at one rate to those at another.
---@param from number
---@param to number
---@return nerv.Stage
function Features.resampler(from, to)
    local resampler = core.resampler(from, to)
    return function(samples, last)
        return resampler:convert(samples, last)
    end
end

---Every option of a type of features, at its default.
---@param feature_type "fbank"|"mfcc"
---@return table<string, any>
function Features.defaults(feature_type)
    return core.feature_defaults(feature_type)
end

---@param options? table<string, any> `type` ("fbank" or "mfcc") and Kaldi's options, with underscores
function Features:__init(options)
    options = options or {}
    check.that(type(options) == "table", options, "Features: the argument", "a table of options")
    local feature_type = check.choice(options.type or "fbank", "Features: type", { "fbank", "mfcc" })
    self.options = Features.defaults(feature_type)
    self.options.type = feature_type
    check.known_keys(options, self.options, feature_type .. " features")
    for name, value in pairs(options) do
        self.options[name] = value
    end
    self.tables, self.ncol, self.length, self.shift, self.first_start = core.Features(self.options)
end

---@return integer
function Features:dim()
    return self.ncol
end

---@param samples nerv.Matrix 1 x n floats at `sample_frequency`, on any device
---@param seed? integer of the dither
---@return nerv.Matrix frames on the same device
function Features:compute(samples, seed)
    return (self.tables:compute(samples, nil, seed))
end

---A stage that takes an utterance's samples in pieces, each a host row, and gives the frames of the whole.
---@param number? integer the utterance's place in its list, from 0, on which its dither depends
---@return nerv.Stage
function Features:stage(number)
    -- Mirroring at the end may reach a little further back than a frame does.
    local reach = { left = self.shift - self.first_start, right = self.first_start + self.length - 1 }
    reach.stride, reach.along = self.shift, "cols"
    return Window(reach, self.ncol, function(samples, skipped)
        return self.tables:compute_part(samples, skipped, nil, number)
    end)
end

---Computes utterances that lie end to end; on a GPU, all in one kernel.
---@param samples nerv.Matrix|string 1 x n floats, or the bytes of 16-bit samples, which give a CuMatrixFloat
---@param offsets integer[] utterance i has samples [offsets[i], offsets[i + 1])
---@param seed? integer
---@return nerv.Matrix packed all frames, end to end
---@return integer[] offsets of their rows
function Features:compute_packed(samples, offsets, seed)
    return self.tables:compute(samples, offsets, seed)
end

---Reads and computes in parallel. Each source's dither follows from the seed and its place in the list.
---@param sources nerv.AudioSource[]
---@param seed? integer
---@return nerv.Matrix packed all frames, end to end
---@return integer[] offsets source i has rows [offsets[i], offsets[i + 1])
function Features:compute_files(sources, seed)
    local packed, offsets, _, failures = self:try_files(sources, seed)
    if next(failures) then
        check.fail("%s", failures[check.sorted_keys(failures)[1]])
    end
    return packed, offsets
end

---The same, except that a source that cannot be read gets no rows and a message.
---@param sources nerv.AudioSource[]
---@param seed? integer
---@param skipped? integer how many sources came before, where a long list goes through in parts
---@param device? "cpu"|"cuda" where to compute and to leave the frames; "cpu" by default
---@return nerv.Matrix packed
---@return integer[] offsets
---@return number[] seconds
---@return table<integer, string> failures
function Features:try_files(sources, seed, skipped, device)
    if check.choice(device or "cpu", "try_files: the device", { "cpu", "cuda" }) == "cpu" then
        return self.tables:compute_files(sources, seed, skipped)
    end
    local samples, starts, seconds, failures = self.tables:compute_files(sources, seed, skipped, true)
    local packed, offsets = self.tables:compute(samples:to("cuda"), starts, seed, skipped)
    return packed, offsets, seconds, failures
end

return Features
