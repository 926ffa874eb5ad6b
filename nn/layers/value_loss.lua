local Layer = require("nerv.layer")
local Loss = require("nerv.layers.loss")
local class = require("nerv.class")
local core = require("nerv.core")

---Takes each row's loss as its input, keeps the totals, and starts the gradient.
---@class nerv.ValueLossLayer: nerv.LossLayer
---@field total_loss number
local ValueLoss = class("nerv.ValueLossLayer", "nerv.LossLayer")
Loss.expose_totals(ValueLoss, { total_loss = 0, total_frames = 2 })

---@param id string
---@param gconf table
---@param conf table
function ValueLoss:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, #self.dim_out == 0 and 0 or 1)
    self:check(self.dim_in[1] == 1, self.dim_in[1], "dim_in[1]", "1, a loss for each row")
    self:check_same_width()
    self:take_weight(conf)
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function ValueLoss:propagate(input, output, batch)
    local losses = input[1]
    core.tally(self:tally_for(losses), losses, batch and batch.guard, Loss.mask(losses, batch))
    if output[1] then
        output[1]:identity(losses)
    end
end

---@param bp_err nerv.Matrix[] a weight per row, if given
---@param next_bp_err nerv.Matrix[]
---@param batch? nerv.Batch
function ValueLoss:back_propagate(bp_err, next_bp_err, _, _, batch)
    local dx = next_bp_err[1]
    local weights = dx and (bp_err[1] or Loss.mask(dx, batch))
    if weights then
        dx:scale(weights, self.weight)
    elseif dx then
        dx:fill(self.weight)
    end
end

Layer.declare(ValueLoss, { loss = true })

return ValueLoss
