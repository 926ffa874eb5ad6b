---The learning rate over a run, and which epochs are kept. `gconf.lrate` is the rate between epochs, which newbob
---shrinks; within one, warm-up and the cosine scale it.
local Newbob = require("nerv.train.newbob")
local class = require("nerv.class")
local divergence = require("nerv.train.divergence")

---@class nerv.Schedule: nerv.Part
---@field gconf table
---@field newbob? nerv.Newbob
---@field updates integer so far, in all epochs
---@field full_rate? number during an epoch
---@field last_rate number that of the last batch
---@overload fun(gconf: table, initial: nerv.PassResult): nerv.Schedule
local Schedule = class("nerv.train.Schedule")

Schedule.NAMES = { "newbob", "cosine", "constant" }

---@param gconf table
---@param initial nerv.PassResult of validation before training
function Schedule:__init(gconf, initial)
    self.gconf, self.updates, self.last_rate = gconf, 0, gconf.lrate
    self.newbob = gconf.schedule == "newbob" and Newbob(gconf.newbob, initial) or nil
end

---Is called before each batch of an epoch, and sets the rate at the first of each update.
---@param batch integer from 0, in the epoch
---@param epochs_done number with the share of the present one
function Schedule:next_batch(batch, epochs_done)
    local gconf = self.gconf
    if batch % gconf.accumulate > 0 then
        return
    end
    self.full_rate, self.updates = self.full_rate or gconf.lrate, self.updates + 1
    local scale = self.updates < gconf.warmup and self.updates / gconf.warmup or 1
    if gconf.schedule == "cosine" then
        scale = scale * (1 + math.cos(math.pi * epochs_done / gconf.epochs)) / 2
    end
    self.last_rate = self.full_rate * scale
    gconf.lrate = self.last_rate
end

function Schedule:end_epoch()
    self.gconf.lrate, self.full_rate = self.full_rate, nil
end

---@param epoch integer
---@param result nerv.PassResult? of validation; nil, for newbob, if the weights are not finite
---@return boolean accepted
---@return boolean goes_on
function Schedule:judge(epoch, result)
    if not self.newbob then
        local loss = assert(result).loss or 0
        if loss - loss ~= 0 then
            divergence.fail("epoch %d has left a validation loss that is not finite; lower lrate", epoch)
        end
        return true, true
    end
    local accepted, factor = self.newbob:judge(epoch, result)
    self.gconf.lrate = self.gconf.lrate * (factor or 1)
    return accepted, factor ~= nil
end

---@return table
function Schedule:save()
    local saved = { lrate = self.gconf.lrate, updates = self.updates, full_rate = self.full_rate }
    saved.last_rate, saved.newbob = self.last_rate, self.newbob and { self.newbob.best, self.newbob.shrinking }
    return saved
end

---@param saved table
function Schedule:restore(_, saved)
    self.gconf.lrate, self.updates = saved.lrate, saved.updates
    self.full_rate, self.last_rate = saved.full_rate, saved.last_rate
    if self.newbob then
        self.newbob.best, self.newbob.shrinking = unpack(saved.newbob)
    end
end

return Schedule
