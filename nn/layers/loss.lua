local Layer = require("nerv.layer")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")

---The base of losses, which take a prediction and a target and may output a value per frame. Their totals build up
---on the device, a row per position in the batch, and are summed only when a script reads them.
---@class nerv.LossLayer: nerv.Layer
---@field tally? nerv.Matrix double rows x 3: loss, frames correct, frames
---@field settled number[] the part of each total that is not in the tally
---@field total_frames integer
---@field smoothing? number the share of the targets that training spreads evenly over the classes
---@field weight number multiplies its gradient, and leaves its totals alone
---@field leads? boolean an update divides by its rows, even if it is not the first loss
---@field takes_weights? boolean whether a third port may give each frame a weight
local Loss = class("nerv.LossLayer", "nerv.Layer")
Loss.weight = 1

---@param id string
---@param gconf table
---@param conf table
function Loss:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(self.takes_weights and #self.dim_in == 3 and 3 or 2, -1)
    self:check((self.dim_in[3] or 1) == 1, self.dim_in[3], "dim_in[3]", "1, a column of weights")
    self:check(#self.dim_out <= 1, #self.dim_out, "the number of outputs", "0 or 1")
    self:check((self.dim_out[1] or 1) == 1, self.dim_out[1], "dim_out[1]", "1")
    self:take_weight(conf)
end

---@param conf table
function Loss:take_weight(conf)
    self.weight = check.number(conf.weight or 1, ('layer "%s": weight'):format(self.id))
end

---@param gradient? nerv.Matrix at an input
function Loss:weigh(gradient)
    if gradient and self.weight ~= 1 then
        gradient:scale(gradient, self.weight)
    end
end

---Reads the option of label smoothing.
---@param conf table
function Loss:take_smoothing(conf)
    self.smoothing = check.share(conf.smoothing or 0, ('layer "%s": smoothing'):format(self.id))
end

---Evaluation measures the plain loss.
---@param batch? nerv.Batch
---@return number
function Loss:smoothing_for(batch)
    return batch and batch.training == false and 0 or self.smoothing or 0
end

function Loss:init()
    for column in pairs(self.settled or {}) do
        self.settled[column] = 0
    end
    if self.tally then
        self.tally:fill(0)
    end
end

---@param column integer from 0
---@return number
function Loss:total(column)
    return (self.settled and self.settled[column + 1] or 0)
        + (self.tally and self.tally:cols(column, column + 1):sum() or 0)
end

---The rows of the tally for a batch.
---@param batch nerv.Matrix
---@return nerv.Matrix
function Loss:tally_for(batch)
    local rows, tally = batch:nrow(), self.tally
    if not (tally and tally.place == batch.place and tally:nrow() >= rows) then
        self.settled = { self:total(0), self:total(1), self:total(2) }
        tally = matrix.class(batch.place, "double")(rows, 3)
        self.tally = tally
    end
    return tally:nrow() == rows and tally or tally:rows(0, rows)
end

---A column that is 1 on frames and 0 on padding, if the batch has any.
---@param prediction nerv.Matrix
---@param batch? nerv.Batch
---@return nerv.Matrix?
function Loss.mask(prediction, batch)
    return batch and batch.layout and batch.layout:mask(matrix.real_class(prediction)) or nil
end

---Makes columns of the tally readable and writable as fields.
---@param cls any
---@param columns table<string, integer>
function Loss.expose_totals(cls, columns)
    local properties = {}
    for name, column in pairs(columns) do
        properties[name] = {
            get = function(self)
                return self:total(column)
            end,
            set = function(self, value)
                self:check(type(value) == "number", value, name, "a number")
                if self.tally then
                    self.tally:cols(column, column + 1):fill(0)
                end
                self.settled = self.settled or {}
                self.settled[column + 1] = value
            end,
        }
    end
    class.set_properties(cls, properties)
end

return Loss
