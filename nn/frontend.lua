---What lies between audio and a network's input, in the order of Kaldi's recipes: features, CMVN by speaker or
---utterance, deltas, a global shift and scale, and frames of context.
local Features = require("nerv.features")
local Window = require("nerv.stream.window")
local check = require("nerv.check")
local class = require("nerv.class")
local limits = require("nerv.limits")
local matrix = require("nerv.matrix")
local transforms = require("nerv.transforms")

---@class nerv.FrontendOptions
---@field features? table options of nerv.Features; without them, features come from archives
---@field dim? integer the width of those
---@field deltas? nerv.DeltaOptions
---@field cmvn? "global"|"speaker"|"utterance"|"none" all but "none" end with the global shift and scale
---@field norm_vars? boolean whether CMVN by speaker or utterance also scales to unit variance
---@field context? integer frames to each side

---@class nerv.Frontend
---@field features? nerv.Features
---@field raw_dim integer width of the features, before deltas
---@field frame_dim integer and after them
---@field deltas? {order: integer, window: integer}
---@field cmvn "global"|"speaker"|"utterance"|"none"
---@field norm_vars boolean
---@field context integer
---@field shift nerv.Matrix host 1 x frame_dim; added first
---@field scale nerv.Matrix host 1 x frame_dim
---@overload fun(options: nerv.FrontendOptions): nerv.Frontend
local Frontend = class("nerv.Frontend")

Frontend.USUAL_PERIOD = 0.01

local OPTIONS = { features = true, dim = true, deltas = true, cmvn = true, norm_vars = true, context = true }
local MAX_DELTA_ORDER, MAX_DELTA_WINDOW, VARIANCE_FLOOR = 4, 100, 1e-10

---@param value any
---@param name string
---@param least integer
---@param most integer
---@return integer
local function integer_in(value, name, least, most)
    return limits.check(check.integer(value, name, least), name, most)
end

---@param options nerv.FrontendOptions
function Frontend:__init(options)
    check.that(type(options) == "table", options, "Frontend: the argument", "a table")
    check.known_keys(options, OPTIONS, "Frontend")
    self.features = options.features and Features(options.features) or nil
    self.raw_dim = self.features and self.features:dim() or integer_in(options.dim, "dim", 1, limits.WIDTH)
    local deltas, norm_vars = options.deltas, options.norm_vars or false
    if deltas then
        check.that(type(deltas) == "table", deltas, "deltas", "a table such as {order = 2, window = 2}")
        check.known_keys(deltas, { order = true, window = true }, "deltas")
        self.deltas = {
            order = integer_in(deltas.order or 2, "deltas.order", 0, MAX_DELTA_ORDER),
            window = integer_in(deltas.window or 2, "deltas.window", 1, MAX_DELTA_WINDOW),
        }
    end
    self.cmvn = check.choice(options.cmvn or "global", "cmvn", { "global", "speaker", "utterance", "none" })
    self.norm_vars = check.that(type(norm_vars) == "boolean", norm_vars, "norm_vars", "true or false")
    self.context = integer_in(options.context or 0, "context", 0, limits.OFFSET)
    self.frame_dim = self.raw_dim * (self.deltas and self.deltas.order + 1 or 1)
    self.shift = matrix.class("host", "float")(1, self.frame_dim)
    self.scale = self.shift + 1
end

---@return nerv.FrontendOptions options from which an equal one can be made, apart from its `tensors`
function Frontend:describe()
    return {
        features = self.features and self.features.options,
        dim = not self.features and self.raw_dim or nil,
        deltas = self.deltas,
        cmvn = self.cmvn,
        norm_vars = self.norm_vars,
        context = self.context,
    }
end

---@return table<string, nerv.Matrix>
function Frontend:tensors()
    return { shift = self.shift, scale = self.scale }
end

---Takes the normalisation that a model file holds.
---@param tensors table<string, nerv.Matrix> all of the file's
function Frontend:restore(tensors)
    for name, tensor in pairs(self:tensors()) do
        check.context("the frontend's " .. name, tensor.convert, tensor, tensors["$frontend." .. name])
    end
end

---@return integer width of the network's input
function Frontend:dim()
    return self.frame_dim * (2 * self.context + 1)
end

---Chooses the global shift and scale that give each column mean 0 and variance 1.
---@param stats nerv.Matrix from nerv.cmvn_stats, over frames with their deltas
function Frontend:fit(stats)
    local sums, squares = unpack(stats:to_table())
    local count = table.remove(sums)
    for j, sum in ipairs(sums) do
        local mean = sum / count
        self.shift:set_elem(j - 1, -mean)
        self.scale:set_elem(j - 1, 1 / math.sqrt(math.max(squares[j] / count - mean * mean, VARIANCE_FLOOR)))
    end
end

---Applies the global shift and scale, in place.
---@param frames nerv.Matrix on any device
function Frontend:normalize(frames)
    frames:add_row(matrix.as(self.shift, getmetatable(frames)))
    frames:scale_rows_by_row(matrix.as(self.scale, getmetatable(frames)))
end

---@private
---@param frames nerv.Matrix
---@param stats? nerv.Matrix by default those of `frames`
---@return nerv.Matrix
function Frontend:apply(frames, stats)
    if matrix.check(frames, "the features"):nrow() == 0 then
        return matrix.class("host", "float")(0, self.frame_dim)
    end
    check.that(frames:ncol() == self.raw_dim, frames:ncol(), "the width of the features", tostring(self.raw_dim))
    local prepared = frames:clone()
    if self:needs_stats() then
        transforms.apply_cmvn(prepared, stats, self.norm_vars)
    end
    prepared = self.deltas and transforms.add_deltas(prepared, self.deltas) or prepared
    self:normalize(prepared)
    return prepared
end

---Takes one utterance through every stage but the context.
---@param frames nerv.Matrix its features, an MMatrixFloat, which is left as it is
---@param speaker_stats? nerv.Matrix nerv.cmvn_stats of its speaker's features; by default it is the speaker's only one
---@return nerv.Matrix prepared host, frames x frame_dim
function Frontend:prepare(frames, speaker_stats)
    return self:apply(frames, self.cmvn == "speaker" and speaker_stats or nil)
end

---@return boolean
function Frontend:needs_stats()
    return self.cmvn == "speaker" or self.cmvn == "utterance"
end

---@return integer frames to each side that the deltas read
function Frontend:delta_reach()
    return self.deltas and self.deltas.order * self.deltas.window or 0
end

---`prepare` for an utterance that comes in pieces.
---@param stats? nerv.Matrix for CMVN by speaker or utterance
---@return nerv.Stage
function Frontend:stage(stats)
    local reach = self:delta_reach()
    return Window({ left = reach, right = reach, stride = 1 }, self.frame_dim, function(frames)
        return self:apply(frames, stats)
    end)
end

---@return number seconds from one frame to the next; Kaldi's default for features from archives
function Frontend:period()
    return self.features and self.features.shift / self.features.options.sample_frequency or Frontend.USUAL_PERIOD
end

return Frontend
