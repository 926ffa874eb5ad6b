local Layer = require("nerv.layer")
local Pointwise = require("nerv.layers.pointwise")
local check = require("nerv.check")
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

---Moves a layer's `draws` on to the next mask.
---@param layer {draws?: nerv.Matrix}
---@param place nerv.Place
---@param batch? nerv.Batch
function Dropout.draw(layer, place, batch)
    if not (layer.draws and layer.draws.place == place) then
        layer.draws = matrix.class(place, "double")(1, 1)
    end
    if not (batch and batch.same_noise) then
        layer.draws:add_scalar(layer.draws, 1)
    end
end

---@param id string
---@param gconf table
---@param conf table
function Dropout:__init(id, gconf, conf)
    Pointwise.__init(self, id, gconf, conf)
    self.rate = check.share(conf.rate, ('layer "%s": rate'):format(id))
    self.key = random.noise_key(conf.seed)
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function Dropout:propagate(input, output, batch)
    local y = output[1]
    if batch and batch.training == false then
        return y:identity(input[1])
    end
    self:draw(y.place, batch)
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

local function always()
    return true
end

Layer.declare(Dropout, { bf16 = true, backward_reads = "output", copies = always })

return Dropout
