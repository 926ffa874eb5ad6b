---A model's forward pass over a stream of utterances, in batches that run across them and in bounded memory.
local Frames = require("nerv.frames")
local Shape = require("nerv.plan.shape")
local Step = require("nerv.step")
local Window = require("nerv.stream.window")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local graphs = require("nerv.plan.graph")
local matrix = require("nerv.matrix")
local pieces = require("nerv.stream.pieces")
local streaming = require("nerv.stream.network")

---Keys, each with an MMatrixFloat or a nerv.LongUtterance.
---@alias nerv.Utterances fun(): string?, any

---Changes some rows of outputs in place, on the device.
---@alias nerv.Finisher fun(y: nerv.Matrix)

---The frames in a batch: of separate frames, and of whole utterances, for which there is room for `first` at first.
---A host takes `frames` for each of up to four threads, so that their activations stay in the cache.
---Outputs are `finished` so many elements at a time, which a host then copies from its cache.
local BATCH = {
    host = { frames = 144, packed = 4096, first = 512, finished = 2 ^ 16 },
    gpu = { frames = 4096, packed = 16384, first = 16384, finished = 2 ^ 40 },
}

---Utterances are gathered until they fill this many batches, or their outputs this many elements.
local BATCHES_PER_GROUP, ELEMENTS_PER_GROUP = 16, 2 ^ 23

local Float = matrix.class("host", "float")

---@class nerv.Inference
---@field logits boolean whether the output still lacks its softmax
---@field outputs integer its width
---@field stride number input frames for each of its rows; math.huge if it has one for each utterance
---@field obstacle? string why the network has to see utterances whole
---@field private reach? nerv.NetworkReach
---@field private context integer
---@field private frame_dim integer
---@field private packed boolean whether batches hold whole utterances
---@field private batch_size integer
---@field private network nerv.Layer
---@field private sizes table<string, integer> of BATCH
---@field private step nerv.Step
---@field private spare? nerv.Matrix in which outputs have been lent
---@overload fun(model: nerv.Model): nerv.Inference
local Inference = class("nerv.Inference")

---@param model nerv.Model
function Inference:__init(model)
    check.that(class.is_type(model, "nerv.Model"), model, "Inference: the argument", "a nerv.Model")
    self.network, self.logits = model:chain()
    self.outputs = self.network.dim_out[1]
    self.context, self.frame_dim = model:context(), model:frame_dim()
    self.stride = graphs.flatten(self.network).outputs[1].stride or 1
    self.reach, self.obstacle = streaming.reach(self.network)
    local reach = self.reach
    self.packed = not reach or reach.carries or reach.left + reach.right > 0 or reach.stride > 1
    local device = core.device_info("compute")
    local sizes = device.is_gpu and BATCH.gpu or BATCH.host
    local frames = device.is_gpu and sizes.frames or sizes.frames * math.min(4, device.threads)
    self.sizes, self.batch_size = sizes, self.packed and sizes.packed or frames
    self.step = Step(self.network, "evaluate", self.packed and sizes.first or self.batch_size)
end

-- ---- Batches ----

---The step, with room for a packed batch. It starts small on a host, where clearing buffers delays the first result.
---@private
---@param frames integer
---@return nerv.Step
function Inference:step_for(frames)
    local capacity = self.step.plan.capacity
    if self.packed and frames > capacity then
        self.step =
            Step(self.network, "evaluate", math.max(math.ceil(1.25 * frames), math.min(3 * capacity, self.batch_size)))
    end
    return self.step
end

---@private
---@param parts nerv.Matrix[] none of them empty
---@param outputs nerv.Matrix on the host, which receives theirs end to end
---@param finish? nerv.Finisher
function Inference:run_together(parts, outputs, finish)
    local frames, done = Frames(parts, self.context), 0
    local step, span = self:step_for(frames.count), math.ceil(self.sizes.finished / self.outputs)
    for size in frames:batches(step, self.packed) do
        step:run(size)
        for y in pieces.of(step:outputs(size)[1], span) do
            if finish then
                finish(y)
            end
            outputs:rows(done, done + y:nrow()):convert(y)
            done = done + y:nrow()
        end
    end
end

---Packed batches take utterances of like length, since the longest sets a recurrent layer's pace.
---@private
---@param group {frames: nerv.Matrix, place: integer, output?: nerv.Matrix}[] each of them gets its output
---@param finish? nerv.Finisher
---@param spare? nerv.Matrix to hold the outputs, if it is large enough
---@return nerv.Matrix holder of the outputs
function Inference:run_group(group, finish, spare)
    local order, rows = {}, 0
    for _, entry in ipairs(group) do
        if entry.frames:nrow() == 0 then
            entry.output = Float(0, self.outputs)
        else
            order[#order + 1], rows = entry, rows + Shape.length_at(entry.frames:nrow(), self.stride)
        end
    end
    table.sort(order, function(a, b)
        local longer = self.packed and a.frames:nrow() - b.frames:nrow() or 0
        return longer > 0 or longer == 0 and a.place < b.place
    end)
    local holder = spare and spare:nrow() >= rows and spare
        or matrix.blank(Float, math.ceil((spare and 1.25 or 1) * rows), self.outputs)
    local room, first, done = self.packed and self.batch_size or math.huge, 1, 0
    while order[first] do
        local parts, total, start = {}, 0, done
        repeat
            local entry = order[first]
            parts[#parts + 1], total, first = entry.frames, total + entry.frames:nrow(), first + 1
            entry.output = holder:rows(done, done + Shape.length_at(entry.frames:nrow(), self.stride))
            done = done + entry.output:nrow()
        until not order[first] or total + order[first].frames:nrow() > room
        self:run_together(parts, holder:rows(start, done), finish)
    end
    return holder
end

-- ---- Pieces ----

---A network that carries state or attends goes over no frame twice, so its layers each keep their own context.
---@private
---@param finish? nerv.Finisher
---@return nerv.Stage
function Inference:carrying_stage(finish)
    local real, width = self.step.plan.real, self.network.dim_in[1]
    local layers = streaming.layer_by_layer(self.network, real)
    local splice = Window({ left = self.context, right = self.context, stride = 1 }, width, function(frames)
        local spliced = matrix.blank(real, frames:nrow(), width)
        spliced:expand_frm(frames, self.context)
        return spliced
    end)
    return function(piece, last)
        local y = layers(splice(matrix.as(piece, real), last), last)
        if finish and y:nrow() > 0 then
            finish(y)
        end
        return matrix.as(y, Float)
    end
end

---@param rows integer
---@return integer frames that a stage needs before it has given so many rows
function Inference:frames_for(rows)
    return assert(self.reach).inputs_for(rows) + self.context
end

---A stage from one utterance's prepared frames to its outputs. Any number of them may be in use at once.
---@param finish? nerv.Finisher
---@return nerv.Stage
function Inference:stage(finish)
    local reach = self.reach or check.fail("the network cannot stream: %s", self.obstacle)
    local spliced = { left = reach.left + self.context, right = reach.right + self.context, stride = reach.stride }
    local stage = reach.carries and self:carrying_stage(finish)
        or Window(spliced, self.outputs, function(frames)
            local outputs = matrix.blank(Float, Shape.length_at(frames:nrow(), self.stride), self.outputs)
            self:run_together({ frames }, outputs, finish)
            return outputs
        end)
    return function(piece, last)
        local results = {}
        for part, ends in pieces.of(piece, self.packed and self.batch_size / 2 or nil) do -- leaves room for context
            results[#results + 1] = stage(part, last and ends)
        end
        return matrix.concat(results)
    end
end

-- ---- Streams of utterances ----

---@private
---@param key string
---@param frames any
---@return nerv.Matrix? frames nil if the utterance is to go through in pieces
function Inference:admit(key, frames)
    if type(frames) == "function" then
        return not self.reach and pieces.join(frames()) or nil
    elseif matrix.check(frames, "an utterance"):nrow() > 0 and frames:ncol() ~= self.frame_dim then
        check.fail('utterance "%s" has %d columns; the model needs %d', key, frames:ncol(), self.frame_dim)
    end
    return not (self.packed and self.reach and frames:nrow() > self.batch_size) and frames or nil
end

---As `each`, but a long utterance's outputs are not held whole. They have to be read before the next key.
---@param utterances nerv.Utterances
---@param finish? nerv.Finisher
---@param lends? boolean
---@return fun(): string?, any # with nerv.Pieces
function Inference:each_in_pieces(utterances, finish, lends)
    check.that(type(utterances) == "function", utterances, "the input", "an iterator over keys and frames")
    local size = self.batch_size
    local enough = math.max(size, math.min(size * BATCHES_PER_GROUP, ELEMENTS_PER_GROUP / self.outputs))
    local group, given, long, ended, holder = {}, 0, nil, false, nil
    if lends then -- no other iterator may write to it meanwhile
        holder, self.spare = self.spare, nil
    end
    local function refill()
        local total = 0
        group, given = {}, 0
        while not (ended or long) and total < enough and #group < enough do
            local key, utterance = utterances()
            local frames = key and self:admit(key, utterance)
            if frames then
                group[#group + 1], total = { key = key, frames = frames, place = #group }, total + frames:nrow()
            end
            ended, long = not key, key and not frames and { key = key, utterance = utterance } or nil
        end
        holder = self:run_group(group, finish, lends and holder or nil)
    end
    return function()
        if given == #group and not long then
            refill()
        end
        if given < #group then
            given = given + 1
            return group[given].key, pieces.of(group[given].output)
        end
        local entry = long
        long = nil
        if lends and not entry then
            holder, self.spare = nil, holder
        end
        return entry and entry.key, entry and pieces.through(pieces.of(entry.utterance, size), self:stage(finish))
    end
end

---@param utterances nerv.Utterances as `Model:prepare` leaves them
---@param finish? nerv.Finisher
---@param lends? boolean lets an output's memory serve again once the next key is asked for, which spares the collector
---@return nerv.Utterances outputs each an MMatrixFloat
function Inference:each(utterances, finish, lends)
    local source = self:each_in_pieces(utterances, finish, lends)
    return function()
        local key, outputs = source()
        return key, key and pieces.join(outputs)
    end
end

return Inference
