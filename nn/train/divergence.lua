---Noticing that training has diverged, and telling that from other failures.
local check = require("nerv.check")

local divergence = {}

local MAX_SKIPPED_IN_A_ROW, MAX_NAMED = 10, 4

local last_message

---As check.fail.
---@param format string
---@param ... any
function divergence.fail(format, ...)
    last_message = select(2, pcall(check.fail, format, ...))
    error(last_message, 0)
end

---@param failure any
---@return boolean
function divergence.is_cause(failure)
    return failure ~= nil and failure == last_message
end

---@param job nerv.Job
---@param numbers? integer[] of a batch's utterances
---@return string
local function naming(job, numbers)
    if not (numbers and job.key_of) then
        return ""
    end
    local keys = {}
    for i = 1, math.min(#numbers, MAX_NAMED) do
        keys[i] = check.describe(job.key_of(numbers[i]))
    end
    return (" (%s%s)"):format(
        table.concat(keys, ", "),
        #numbers > #keys and (" and %d more"):format(#numbers - #keys) or ""
    )
end

---Fails if too many of the last updates have been skipped. This waits for the GPU.
---@param job nerv.Job
---@param step nerv.Step
---@param plan nerv.Pass
---@param batches integer so far
---@param recent table<integer, integer[]> the utterances of batches, by number; it loses all good ones but the last
---@param ended? boolean
function divergence.check(job, step, plan, batches, recent, ended)
    local _, in_a_row = step:skipped()
    local updates = (ended and math.ceil or math.floor)(batches / step.accumulates)
    local first = math.max(0, updates - in_a_row) * step.accumulates + 1
    if in_a_row >= MAX_SKIPPED_IN_A_ROW or ended and in_a_row >= updates then
        local last_applied = ("%s, by batch %d%s"):format(plan.title, first - 1, naming(job, recent[first - 1]))
        local format = "%s: the loss%s has not been finite since batch %d%s; lower lrate, or check the data for NaN"
        local gradient = step:checks_gradients() and " or its gradient" or ""
        local cause = first > 1 and plan.explain and plan.explain(last_applied)
        divergence.fail("%s", cause or format:format(plan.title, gradient, first, naming(job, recent[first])))
    end
    for number in pairs(recent) do
        recent[number] = number >= first - 1 and recent[number] or nil
    end
end

return divergence
