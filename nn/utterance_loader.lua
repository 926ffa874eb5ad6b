---Cuts batches of whole utterances, or of chunks of parallel streams, from a surveyed data set. Buffers arrive as they
---do for single frames, but already cut into batches and augmented. Several ranks each read only their own
---part of every batch, which may be empty.
local Loader = require("nerv.loader")
local Shape = require("nerv.plan.shape")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local parallel = require("nerv.parallel")

---@class nerv.SpecAugment
---@field freq_masks? integer
---@field freq_width? integer the most columns in one
---@field time_masks? integer
---@field time_width? integer the most frames in one
---@field time_share? number and the most as a part of the utterance

---@class nerv.BatchOptions
---@field batch_frames? integer the budget; a longer utterance is a batch by itself
---@field batch_utterances? integer the most in a batch
---@field length_jitter? number training sorts by log(length) plus a draw from 0 to this
---@field streams? integer with `chunk`, in place of those three
---@field chunk? integer frames
---@field spec_augment? boolean|nerv.SpecAugment

---Its lists are by slot.
---@class nerv.BatchInfo
---@field lengths integer[]
---@field numbers integer[] of the utterances, in the set
---@field resets boolean[] whether an utterance starts here
---@field frames integer
---@field all_frames integer on all ranks together

---@class nerv.UtteranceLoader: nerv.Loader
---@field most_frames integer in any batch
---@field most_utterances integer
---@field longest integer
---@field whole? {size: integer, ranks: integer} a batch as it was asked for
---@field masking? nerv.SpecAugment
---@overload fun(set: nerv.Dataset, frontend: nerv.Frontend, options?: nerv.BatchOptions): nerv.UtteranceLoader
local UtteranceLoader = class("nerv.UtteranceLoader", "nerv.Loader")

---The defaults of SpecAugment, but that `freq_width` is a fifth of the features.
UtteranceLoader.MASKING = { freq_masks = 2, freq_width = 0, time_masks = 2, time_width = 20, time_share = 0.2 }

local OPTIONS = {
    batch_frames = true,
    batch_utterances = true,
    length_jitter = true,
    streams = true,
    chunk = true,
    spec_augment = true,
}
local MAX_FRAMES, MAX_SLOTS, MAX_MASKS, MAX_JITTER = 2 ^ 30, 2 ^ 16, 1000, 100

---@param value any
---@param name string
---@param most number
---@param least? integer asks for a whole number, from this
---@return any value
local function at_most(value, name, most, least)
    local number = least and check.integer(value, name, least) or check.number(value, name)
    return check.that(number >= 0 and number <= most, number, name, ("from %d to %d"):format(least or 0, most))
end

---@param given true|nerv.SpecAugment
---@param raw_dim integer
---@return nerv.SpecAugment
local function read_masking(given, raw_dim)
    local masking = { freq_width = math.floor(raw_dim / 5) }
    for key, default in pairs(UtteranceLoader.MASKING) do
        masking[key] = masking[key] or default
    end
    local fields = given == true and {} or given --[[@as table]]
    check.that(type(fields) == "table", given, "spec_augment", "true, false or a table such as {time_masks = 2}")
    check.known_keys(fields, masking, "spec_augment")
    for _, key in ipairs(check.sorted_keys(fields)) do
        local most = key == "time_share" and 1 or key:find("masks") and MAX_MASKS or MAX_FRAMES
        masking[key] = at_most(fields[key], "spec_augment." .. key, most, key ~= "time_share" and 0 or nil)
    end
    return masking
end

---@param set nerv.Dataset
---@param options nerv.BatchOptions
---@return table batching
local function read_batching(set, options)
    local batching = { buffer_frames = set.buffer_size, rank = parallel.rank, ranks = parallel.size }
    batching.jitter = at_most(options.length_jitter or 0.2, "length_jitter", MAX_JITTER)
    if not (options.streams or options.chunk) then
        batching.cutting = "utterances"
        batching.batch_frames = at_most(options.batch_frames or 4000, "the batch size", MAX_FRAMES, 1)
        batching.batch_utterances = at_most(options.batch_utterances or 256, "batch_utterances", MAX_SLOTS, 1)
        return batching
    elseif set.targeting ~= "frames" then
        check.fail("%s has targets for whole utterances; streams of chunks need a target for each frame", set.name)
    end
    local chunk = at_most(options.chunk, "chunk", MAX_FRAMES, 1)
    check.that(chunk % set.stride == 0, chunk, "chunk", "a multiple of the network's stride, " .. set.stride)
    batching.cutting, batching.batch_frames = "chunks", chunk
    batching.batch_utterances = at_most(options.streams, "streams", MAX_SLOTS, 1)
    return batching
end

---@param set nerv.Dataset surveyed with `targets`
---@param frontend nerv.Frontend
---@param options? nerv.BatchOptions
function UtteranceLoader:__init(set, frontend, options)
    options = options or {}
    check.known_keys(options, OPTIONS, "UtteranceLoader")
    Loader.__init(self, set, frontend)
    self.batching = read_batching(set, options)
    self.masking = options.spec_augment and read_masking(options.spec_augment --[[@as true]], frontend.raw_dim) or nil
    self.most_frames, self.most_utterances, self.longest = self.handle:measure(self.batching)
end

---A rank that works alone takes all batches whole, and so has them cut to the size of its parts.
function UtteranceLoader:follow_ranks()
    local batching = self.batching
    if parallel.size ~= batching.ranks then
        local size = batching.cutting == "chunks" and "batch_utterances" or "batch_frames"
        self.whole = self.whole or { size = batching[size], ranks = batching.ranks }
        batching[size] = math.ceil(self.whole.size * parallel.size / self.whole.ranks)
        batching.ranks, self.set.opened_by = parallel.size, nil
    end
end

---@param batch nerv.BatchInfo gains its `frames`
---@return integer rows of its targets
function UtteranceLoader:count_rows(batch)
    batch.frames = Shape.measure(batch.lengths, 1)
    return self.set.targeting == "frames" and Shape.measure(batch.lengths, self.set.stride) or #batch.lengths
end

---A port for sequences may be wider than this set needs.
---@param port nerv.Matrix
---@param width integer
---@return nerv.Matrix
local function fit_sequences(port, width)
    check.that(port:ncol() >= width, port:ncol(), "the width of the targets", width .. " or more, for the longest")
    if port:ncol() > width then
        port:cols(width, port:ncol()):fill(-1)
    end
    return port:cols(0, width)
end

---An iterator that writes each batch into the step's inputs: its features and, where the step takes them, its targets
---and their weights.
---@param step nerv.Step
---@param key? integer shuffles and augments by it
---@param skipped? integer batches to leave out at the start
---@return fun(): integer[]?, nerv.BatchInfo?
---@return integer frames in the pass
---@return integer? batches in the pass, unless they are of chunks
function UtteranceLoader:batches(step, key, skipped)
    local Input = getmetatable(step:inputs({ 1 })[1])
    self:follow_ranks()
    local frames, count, first = self:rewind(Input.place, key, self.masking, skipped)
    local is_gpu = core.device_info(Input.place).is_gpu
    local buffer, batches, done, row, pick = {}, {}, 0, 0, 0
    local function next_batch()
        if done == #batches then
            local arrived, cut = self:next_buffer(Input)
            if not (arrived and cut) then
                return nil
            end
            buffer, batches, done, row, pick = arrived, cut, first, 0, 0
            for i = 1, first do
                pick = pick + self:count_rows(batches[i])
                row = row + batches[i].frames
            end
            first = 0
        end
        -- An upload follows the steps that have been queued, so it must not be left until all of these are.
        self.handle:poll(is_gpu and done > 0 and done >= math.floor(0.75 * #batches))
        done = done + 1
        local batch = batches[done]
        if not batch.lengths[1] then
            batch.frames = 0
            return batch.lengths, batch
        end
        local picks, inputs = self:count_rows(batch), step:inputs(batch.lengths)
        local order, targets, weights = buffer.order:rows(row, row + batch.frames), self:target_ports(inputs)
        inputs[1]:gather_rows(buffer.features, order, self.frontend.context, buffer.bounds)
        if targets then
            targets = self.set.targeting == "sequence" and fit_sequences(targets, buffer.labels:ncol()) or targets
            self:gather_targets(targets, weights, buffer, buffer.picks:rows(pick, pick + picks))
        end
        if buffer.extras then
            buffer.extras:write_batch(inputs, done)
        end
        row, pick = row + batch.frames, pick + picks
        return batch.lengths, batch
    end
    return next_batch, frames, count > 0 and count or nil
end

return UtteranceLoader
