---What the batches of an accumulated update add to batch norm's running averages. It is held back until the update is
---known to be good, and all of it lies on the device, so that a replayed step adds to it too.
local class = require("nerv.class")
local guards = require("nerv.guard")

---After k batches, an average is to become `decay` = (1 - momentum)^k times itself, plus what one that began at zero
---has become.
---@class nerv.PendingMoments
---@field mean nerv.Matrix
---@field variance nerv.Matrix
---@field decay nerv.Matrix 1 x 1, as is the next
---@field applied nerv.Matrix
---@overload fun(like: nerv.Matrix): nerv.PendingMoments
local Pending = class("nerv.PendingMoments")

---@param like nerv.Matrix a running average
function Pending:__init(like)
    self.mean, self.variance = like:create(), like:create()
    self.decay, self.applied = like:cols(0, 1):create(), like:cols(0, 1):create()
    self.decay:fill(1)
end

---Counts a batch whose moments have been tracked into `mean` and `variance`.
---@param momentum number
function Pending:count(momentum)
    self.decay:scale(self.decay, 1 - momentum)
end

---Moves the averages, unless the guard has been tripped, and starts anew.
---@param mean nerv.Matrix
---@param variance nerv.Matrix
---@param guard nerv.Matrix
function Pending:apply(mean, variance, guard)
    local decay, applied = self.decay, self.applied
    applied:convert(guards.tripped(guard))
    decay:max_elem(decay, applied)
    applied:scale(applied, -1)
    applied:add_scalar(applied, 1)
    for average, own in pairs({ [mean] = self.mean, [variance] = self.variance }) do
        average:scale_rows_by_col(decay)
        own:scale_rows_by_col(applied)
        average:add(average, own)
        own:fill(0)
    end
    decay:fill(1)
end

return Pending
