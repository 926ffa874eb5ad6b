---The extra targets of one of a loader's buffers, read in one go and gathered from there into each batch.
local class = require("nerv.class")
local matrix = require("nerv.matrix")

---An input of a step that takes extra targets.
---@class nerv.ExtraPort
---@field port integer
---@field stride number of its rows; a target for the utterance is repeated for each
---@field source nerv.TargetSource

---@class nerv.StagedPort
---@field port integer
---@field values nerv.Matrix those of the buffer's frames, or of its utterances
---@field picks nerv.Matrix the row of those for each of the buffer's frames, or else for each row of each batch
---@field ends integer[] of the batches there, from that of batch 0
---@field picked? nerv.Matrix

---@class nerv.StagedTargets
---@field ports nerv.StagedPort[]
---@overload fun(ports: nerv.ExtraPort[], numbers: integer[], lengths: integer[], batches?: table): nerv.StagedTargets
local Staged = class("nerv.StagedTargets")

---@param source nerv.TargetSource
---@param numbers integer[]
---@param lengths integer[]
---@return nerv.Matrix values
---@return table<integer, integer> starts each utterance's first row, by its number
local function read(source, numbers, lengths)
    local starts, rows = {}, 0
    for i, number in ipairs(numbers) do
        starts[number], rows = rows, rows + (source.per == "frame" and lengths[i] or 1)
    end
    local values = matrix.class("host", "float")(rows, source.width)
    for i, number in ipairs(numbers) do
        source:read(values:rows(starts[number], starts[numbers[i + 1]] or rows), number)
    end
    return values, starts
end

---@param extra nerv.ExtraPort
---@param starts table<integer, integer> is used up
---@param batches nerv.BatchInfo[] their pieces of an utterance come in order
---@return nerv.Matrix picks
---@return integer[] ends
local function list_picks(extra, starts, batches)
    local picks, ends, step = {}, { [0] = 0 }, extra.source.per == "frame" and 1 or 0
    for b, batch in ipairs(batches) do
        for slot, number in ipairs(batch.numbers) do
            for frame = 0, batch.lengths[slot] - 1, extra.stride do
                picks[#picks + 1] = starts[number] + step * frame
            end
            starts[number] = starts[number] + step * batch.lengths[slot]
        end
        ends[b] = #picks
    end
    return matrix.class("host", "int").from_table({ picks }):trans(), ends
end

---@param ports nerv.ExtraPort[]
---@param numbers integer[] of the buffer's utterances
---@param lengths integer[]
---@param batches? nerv.BatchInfo[] unless they are of single frames
function Staged:__init(ports, numbers, lengths, batches)
    self.ports = {}
    for i, extra in ipairs(numbers[1] and ports or {}) do
        local values, starts = read(extra.source, numbers, lengths)
        local picks, ends = list_picks(extra, starts, batches or { { numbers = numbers, lengths = lengths } })
        self.ports[i] = { port = extra.port, values = values, picks = picks, ends = ends }
    end
end

---Moves a port's matrices to where its input lies, unless they are there.
---@param staged nerv.StagedPort
---@param inputs nerv.Matrix[]
---@return nerv.Matrix input
local function meet(staged, inputs)
    local input = inputs[staged.port]
    staged.values = matrix.as(staged.values, getmetatable(input))
    staged.picks = matrix.as(staged.picks, matrix.class(input.place, "int"))
    return input
end

---@param inputs nerv.Matrix[] a step's
---@param batch integer from 1, in the buffer
function Staged:write_batch(inputs, batch)
    for _, staged in ipairs(self.ports) do
        local input = meet(staged, inputs)
        input:gather_rows(staged.values, staged.picks:rows(staged.ends[batch - 1], staged.ends[batch]))
    end
end

---@param inputs nerv.Matrix[] as high as the index
---@param index nerv.Matrix rows of the buffer
function Staged:write_frames(inputs, index)
    for _, staged in ipairs(self.ports) do
        local input = meet(staged, inputs)
        if not (staged.picked and staged.picked:nrow() >= index:nrow()) then
            staged.picked = index:create()
        end
        local picked = staged.picked:rows(0, index:nrow())
        picked:gather_rows(staged.picks, index)
        input:gather_rows(staged.values, picked)
    end
end

return Staged
