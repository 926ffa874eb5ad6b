local Layer = require("nerv.layer")
local Pointwise = require("nerv.layers.pointwise")
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")
local random = require("nerv.random")

---In training, zeroes each element with probability `rate` and scales the rest to keep the mean.
---@class nerv.DropoutLayer: nerv.PointwiseLayer
---@field rate number
---@field key integer
---@field draws? nerv.Matrix counts the masks, on the device so that a replayed step draws a new one
local Dropout = class("nerv.DropoutLayer", "nerv.PointwiseLayer")

---@param id string
---@param gconf table
---@param conf table
function Dropout:__init(id, gconf, conf)
    Pointwise.__init(self, id, gconf, conf)
    local rate = conf.rate
    self.rate = self:check(type(rate) == "number" and rate >= 0 and rate < 1, rate, "rate", "at least 0 and below 1")
    self.key = random.key(conf.seed)
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function Dropout:propagate(input, output, batch)
    local y = output[1]
    if batch and batch.training == false then
        return y:identity(input[1])
    end
    if not (self.draws and self.draws.place == y.place) then
        self.draws = matrix.class(y.place, "double")(1, 1)
    end
    if not (batch and batch.same_noise) then
        self.draws:add_scalar(self.draws, 1)
    end
    core.dropout(y, input[1], self.rate, self.key, self.draws)
end

---The output is its own mask, so nothing is kept from propagate.
---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function Dropout:back_propagate(bp_err, next_bp_err, _, output, batch)
    local dx = next_bp_err[1]
    if dx and batch and batch.training == false then
        dx:identity(bp_err[1])
    elseif dx then
        dx:dropout_grad(bp_err[1], output[1], 1 / (1 - self.rate))
    end
end

Layer.declare(Dropout, { bf16 = true, backward_reads = "output" })

return Dropout
