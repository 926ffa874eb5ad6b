---Cuts batches from a surveyed data set. C threads fill and upload the next buffer of frames while this one is in
---use; the device normalises each buffer, and splices each batch. A set that fits one buffer stays there,
---unless each shuffled pass needs a new dither.
local StagedTargets = require("nerv.staged_targets")
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")
local parallel = require("nerv.parallel")

---speech/loader/loader.h describes them.
---@class nerv.FrameBuffer
---@field extras? nerv.StagedTargets
---@field [string] nerv.Matrix features, labels, shares, weights, bounds, order and picks

---@class nerv.Loader
---@field set nerv.Dataset
---@field handle any the set's
---@field frontend nerv.Frontend
---@field frames integer in the set
---@field batch_size? integer on all ranks together, if that is less than their steps can hold
---@field dithers boolean or adds noise
---@field redrawn? boolean a pass has had a dither of its own
---@field batching table how the set is cut; see speech/loader/schedule.h
---@field capacity? table<string, integer> rows of a buffer's matrices, once the set has been opened
---@field storage table<string, nerv.Matrix> the working copy of a buffer, at full capacity
---@field resident? nerv.FrameBuffer the whole set
---@field batch table<string, nerv.Matrix> a batch's labels and shares, on their way to distributions
---@field ports? integer how many of a step's inputs are for the set's features, targets and weights; by default all
---@field extras? nerv.ExtraPort[] among the others
---@overload fun(set: nerv.Dataset, frontend: nerv.Frontend): nerv.Loader
local Loader = class("nerv.Loader")

---The step keeps the host's cores busy, and reading is far quicker than training there.
local CORES_PER_READER = 4

---@param set nerv.Dataset
---@param frontend nerv.Frontend
function Loader:__init(set, frontend)
    self.handle, self.frames, self.frontend, self.storage, self.batch = set.handle, set.found.frames, frontend, {}, {}
    self.set, self.dithers = set, not set.features and (frontend.features.options.dither ~= 0 or set.varies)
    self.batching = { cutting = "frames", buffer_frames = set.buffer_size }
end

---The first rows of a matrix that `cache` keeps.
---@param cache table<string, nerv.Matrix>
---@param name string
---@param Class nerv.MatrixClass
---@param rows integer
---@param capacity integer
---@param ncol integer
---@return nerv.Matrix
local function reuse(cache, name, Class, rows, capacity, ncol)
    local kept = cache[name]
    if not (kept and getmetatable(kept) == Class and kept:nrow() >= rows) then
        cache[name] = Class(capacity, ncol)
    end
    return cache[name]:rows(0, rows)
end

---Takes a working copy of the buffer that has arrived, and so frees its place for the next.
---@param Input nerv.MatrixClass
---@return nerv.FrameBuffer?
---@return nerv.BatchInfo[]? batches unless they are of single frames
function Loader:next_buffer(Input)
    local buffer, arrived, batches = {}, self.handle:receive()
    if not arrived then
        return nil
    end
    self.frontend:normalize(arrived.features)
    for name, part in pairs(arrived) do
        local Class = name == "features" and Input or getmetatable(part)
        buffer[name] = reuse(self.storage, name, Class, part:nrow(), self.capacity[name], part:ncol())
        buffer[name]:convert(part)
    end
    local numbers, lengths
    if self.extras then
        numbers, lengths = self.handle:contents()
    end
    self.handle:advance()
    buffer.extras = numbers and StagedTargets(self.extras, numbers, lengths, batches[1] and batches or nil)
    return buffer, batches
end

---Has the C threads begin on a pass.
---@param place string
---@param key? integer
---@param masking? nerv.SpecAugment
---@param skipped? integer batches, or else single frames, whose buffers need not be read
---@return integer frames
---@return integer batches of whole utterances
---@return integer skipped those of them that the first buffer holds
function Loader:rewind(place, key, masking, skipped)
    if key and self.dithers and not self.redrawn then
        self.handle:close() -- the utterances that the survey has kept have its dither
        self.set.opened_by, self.redrawn = nil, true
    end
    if self.set.opened_by ~= self then
        self.set.opened_by = nil
        self.capacity = self.handle:open(place, self.batching)
        self.set.opened_by = self
    end
    local cores = core.device_info("host").threads
    local threads = core.device_info(place).is_gpu and cores - 1 or math.floor(cores / CORES_PER_READER)
    return self.handle:rewind(math.max(1, threads), key, masking, skipped)
end

---Starts a pass.
---@param Input nerv.MatrixClass that of the network's input
---@param key? integer
---@param skipped integer frames
---@return fun(): nerv.FrameBuffer?
---@return integer skipped those of them that the first buffer holds
function Loader:buffers(Input, key, skipped)
    local redraws = key and self.dithers
    if redraws or not (self.resident and getmetatable(self.resident.features) == Input) then
        local streams = redraws or self.frames > self.batching.buffer_frames
        local _, _, in_first = self:rewind(Input.place, streams and key or nil, nil, streams and skipped or 0)
        if streams then
            local function next_buffer()
                return self:next_buffer(Input)
            end
            return next_buffer, in_first
        end
        self.resident = self:next_buffer(Input)
        self.handle:close()
        self.set.opened_by = nil
    end
    local unseen = setmetatable({}, { __index = self.resident }) ---@type nerv.FrameBuffer?
    if key then
        local order = matrix.class("host", "int").perm_gen(self.frames, key):trans()
        unseen.order = matrix.as(order, getmetatable(self.resident.order))
    end
    local function only_buffer()
        local buffer = unseen
        unseen = nil
        return buffer
    end
    return only_buffer, skipped
end

---@param inputs nerv.Matrix[] a step's
---@return nerv.Matrix? targets
---@return nerv.Matrix? weights
function Loader:target_ports(inputs)
    local last = self.ports or #inputs
    return last >= 2 and inputs[2] or nil, last >= 3 and inputs[3] or nil
end

---@param targets nerv.Matrix labels or distributions
---@param weights? nerv.Matrix
---@param buffer nerv.FrameBuffer
---@param index nerv.Matrix
function Loader:gather_targets(targets, weights, buffer, index)
    if targets.element_type == "int" then
        targets:gather_rows(buffer.labels, index)
    else
        local picked, rows = {}, index:nrow()
        for name, part in pairs({ labels = buffer.labels, shares = buffer.shares }) do
            picked[name] = reuse(self.batch, name, getmetatable(part), rows, rows, part:ncol())
            picked[name]:gather_rows(part, index)
        end
        core.spread_labels(targets, picked.labels, picked.shares)
    end
    if weights and buffer.weights then
        weights:gather_rows(buffer.weights, index)
    elseif weights then
        weights:fill(1)
    end
end

---@param inputs nerv.Matrix[] a step's
---@param row integer the first to write
---@param buffer nerv.FrameBuffer
---@param index nerv.Matrix
function Loader:gather_frames(inputs, row, buffer, index)
    local parts = {}
    for port, input in ipairs(inputs) do
        parts[port] = index:nrow() == input:nrow() and input or input:rows(row, row + index:nrow())
    end
    parts[1]:gather_rows(buffer.features, index, self.frontend.context, buffer.bounds)
    local targets, weights = self:target_ports(parts)
    if targets then
        self:gather_targets(targets, weights, buffer, index)
    end
    if buffer.extras then
        buffer.extras:write_frames(parts, index)
    end
end

---An iterator that writes each batch into the step's inputs and gives its rows. Only the last may be short.
---Several ranks each read all frames, and take a part of every batch.
---@param step nerv.Step
---@param key? integer shuffles by it
---@param skipped? integer batches to leave out at the start
---@return fun(): integer?, {all_frames: integer}?
function Loader:batches(step, key, skipped)
    local capacity = step.plan.capacity
    local size, full = math.min(self.batch_size or math.huge, capacity * parallel.size), step:inputs(capacity)
    local done = math.min((skipped or 0) * size, self.frames)
    local next_buffer, first = self:buffers(getmetatable(full[1]), key, done)
    local buffer, used, left = {}, 0, 0
    return function()
        local total, seen = math.min(size, self.frames - done), 0
        local own_first, own_last = parallel.share(total)
        while seen < total do
            if left == 0 then
                buffer = assert(next_buffer())
                used, left, first = first, buffer.order:nrow() - first, 0
            end
            ---@cast buffer -nil
            local count = math.min(total - seen, left)
            local from, to = math.max(seen, own_first), math.min(seen + count, own_last)
            if from < to then
                self:gather_frames(
                    full,
                    from - own_first,
                    buffer,
                    buffer.order:rows(used + from - seen, used + to - seen)
                )
            end
            seen, used, left = seen + count, used + count, left - count
        end
        if self.set.opened_by == self then
            self.handle:poll()
        end
        done = done + total
        if total > 0 then
            return own_last - own_first, { all_frames = total }
        end
    end
end

return Loader
