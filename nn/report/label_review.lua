---Finds the worst utterances of a classifier of frames or of utterances. Each row's answer and reference stay on the
---device until the pass has ended, so that no batch waits.
local Shape = require("nerv.plan.shape")
local cases = require("nerv.report.cases")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local parallel = require("nerv.parallel")

---@class nerv.LabelSource
---@field set nerv.Reviewed
---@field stride number frames in a row; math.huge for a row per utterance
---@field name fun(label: integer): string?
---@field ports fun(step: nerv.Step, size: nerv.BatchSize): nerv.Matrix, nerv.Matrix a batch's logits and targets
---@field in_order? fun(): integer[], integer[] the utterances' numbers and frames, if batches are of single frames

---@class nerv.LabelReview: nerv.Review
---@field source nerv.LabelSource
---@field rows nerv.Matrix float, with the columns below
---@field filled integer of them
---@field numbers integer[] this and the next are of the utterances that they hold
---@field lengths integer[]
---@overload fun(source: nerv.LabelSource): nerv.LabelReview
local Review = class("nerv.report.LabelReview")

local SAID, HEARD, LOG_SURE, COLUMNS = 0, 1, 2, 3

---@param source nerv.LabelSource
function Review:__init(source)
    self.source, self.set, self.unit = source, source.set, source.stride == math.huge and "utterance" or "frame"
end

---@param frames integer
function Review:begin(frames)
    self.filled, self.numbers, self.lengths = 0, {}, {}
    self:reserve(math.max(1, math.ceil(frames / self.source.stride)))
    self.rows:fill(0) -- ranks that share each batch fill their own parts, and then add them up
end

---@param count integer rows in all
function Review:reserve(count)
    local old = self.rows
    if not old or old:nrow() < count then
        self.rows = matrix.class("compute", "float")(math.max(count, old and 2 * old:nrow() or 0), COLUMNS)
        if old then
            self.rows:rows(0, old:nrow()):convert(old)
        end
    end
end

---@param step nerv.Step
---@param size nerv.BatchSize
---@param info nerv.BatchInfo
function Review:see(step, size, info)
    local first, count = self.filled, size
    if type(size) == "table" then
        for slot, number in ipairs(info.numbers) do
            table.insert(self.numbers, number)
            table.insert(self.lengths, size[slot])
        end
        count = Shape.measure(size, self.source.stride)
        self.filled = first + count
    else
        first, self.filled = first + parallel.share(info.all_frames), first + info.all_frames
    end
    self:reserve(self.filled)
    if count == 0 then
        return
    end
    local rows, scores, targets = self.rows:rows(first, first + count), self.source.ports(step, size)
    if self.unit == "utterance" then
        scores = scores:clone()
        scores:log_softmax(scores)
        rows:cols(LOG_SURE, LOG_SURE + 1):convert(scores:rowmax())
    end
    rows:cols(HEARD, HEARD + 1):convert((select(2, scores:rowmax_idx())))
    rows:cols(SAID, SAID + 1):convert(targets:ncol() > 1 and select(2, targets:rowmax_idx()) or targets)
end

---The runs of one column's labels; those that are heard also end where they turn right or wrong.
---@param rows nerv.Matrix an utterance's, on the host
---@param column integer
---@param frames integer
---@return nerv.Span[]
function Review:spans(rows, column, frames)
    local values, pitch = rows:pointer()
    local stride, spans, last = math.min(self.source.stride, frames), {}, nil
    for row = 0, rows:nrow() - 1 do
        local label = values[row * pitch + column]
        local wrong = label ~= values[row * pitch + SAID] or nil
        if label ~= last or wrong ~= spans[#spans].wrong then
            local text = self.source.name(label) or ("%d"):format(label)
            spans[#spans + 1], last = { text = text, start = row * stride, wrong = wrong }, label
        end
        spans[#spans].stop = math.min(frames, (row + 1) * stride)
    end
    return spans
end

---@param rows nerv.Matrix on the host
---@param numbers integer[]
---@param lengths integer[]
---@return table[] worst cases with their first `row`, and no spans yet
function Review:rank(rows, numbers, lengths)
    local values, pitch = rows:pointer()
    local worst, first = {}, 0
    for i, number in ipairs(numbers) do
        local total, errors = Shape.length_at(lengths[i], self.source.stride), 0
        for at = first * pitch, (first + total - 1) * pitch, pitch do
            errors = errors + (values[at + SAID] ~= values[at + HEARD] and 1 or 0)
        end
        local case = { number = number, frames = lengths[i], errors = errors, total = total, row = first }
        case.sure = self.unit == "utterance" and math.exp(values[first * pitch + LOG_SURE]) or nil
        case.badness = case.sure and (errors > 0 and 1 + case.sure or 1 - case.sure) or errors / total
        if total > 0 and case.badness > 0 then
            cases.offer(worst, case)
        end
        first = first + total
    end
    return worst
end

---@return nerv.Findings
function Review:conclude()
    local rows, numbers, lengths = self.rows:rows(0, self.filled):to("cpu"), self.numbers, self.lengths
    local in_order = self.source.in_order
    if in_order then
        parallel.sum(rows)
        numbers, lengths = in_order()
    end
    return function()
        if in_order and (parallel.rank > 0 or Shape.measure(lengths, 1) ~= rows:nrow()) then
            return nil
        end
        local worst = self:rank(rows, numbers, lengths)
        for _, case in ipairs(worst) do
            local own = rows:rows(case.row, case.row + case.total)
            case.key, case.row = self.set.key(case.number), nil
            case.said, case.heard = self:spans(own, SAID, case.frames), self:spans(own, HEARD, case.frames)
            cases.crop(case)
        end
        return worst
    end
end

return Review
