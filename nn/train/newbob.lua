---The newbob schedule: keep the rate while validation improves quickly, then shrink it after every epoch, and stop
---once that no longer helps.
local check = require("nerv.check")
local class = require("nerv.class")

---@class nerv.NewbobOptions
---@field criterion "loss"|"accuracy"|"wer" a gain is a fraction of the best loss, or else points
---@field start number the gain below which the rate starts to shrink
---@field stop number the gain below which training ends, once it does
---@field factor number
---@field hold integer the first epoch after which it may shrink

---@class nerv.Newbob
---@field options nerv.NewbobOptions
---@field best number
---@field shrinking boolean
---@overload fun(options: nerv.NewbobOptions, initial: nerv.PassResult): nerv.Newbob
local Newbob = class("nerv.train.Newbob")

Newbob.DEFAULTS = { criterion = "loss", start = 0.01, stop = 0.001, factor = 0.5, hold = 1 }
Newbob.NERV_DEFAULTS = { criterion = "accuracy", start = 0.5, stop = 0.1, factor = 0.6, hold = 5 }

---@param options nerv.NewbobOptions
function Newbob.validate(options)
    check.choice(options.criterion, "newbob.criterion", { "loss", "accuracy", "wer" })
    check.number(options.start, "newbob.start")
    check.number(options.stop, "newbob.stop")
    check.integer(options.hold, "newbob.hold", 1)
    local factor = check.number(options.factor, "newbob.factor")
    check.that(factor > 0 and factor <= 1, factor, "newbob.factor", "above 0 and at most 1")
end

---@param options nerv.NewbobOptions
---@param initial nerv.PassResult
function Newbob:__init(options, initial)
    self.options, self.shrinking = options, false
    self.best = check.number(initial[options.criterion], "the validation " .. options.criterion .. " before training")
end

---@param epoch integer
---@param result nerv.PassResult? nil if the epoch has left weights that are not finite
---@return boolean accepted whether the epoch is the best so far
---@return number? factor for the next epoch's rate; nil ends training
function Newbob:judge(epoch, result)
    local options, gain = self.options, -math.huge
    local value = result and result[options.criterion]
    if value and value - value == 0 then
        gain = options.criterion == "accuracy" and value - self.best
            or options.criterion == "wer" and self.best - value
            or (self.best - value) / math.max(math.abs(self.best), 1e-30)
    end
    local accepted = gain >= 0
    self.best = accepted and value or self.best
    if self.shrinking and gain < options.stop then
        return accepted, nil
    end
    self.shrinking = self.shrinking or gain < options.start and epoch >= options.hold
    return accepted, self.shrinking and options.factor or 1
end

return Newbob
