local Layer = require("nerv.layer")
local class = require("nerv.class")
local core = require("nerv.core")

---y = x ltp + bp, with x frames x inputs.
---@class nerv.AffineLayer: nerv.Layer
---@field ltp nerv.MatrixParam
---@field bp nerv.MatrixParam
local Affine = class("nerv.AffineLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Affine:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    self:take_param(conf, "ltp", self.dim_in[1], self.dim_out[1])
    self:take_param(conf, "bp", 1, self.dim_out[1])
end

function Affine:init()
    self.ltp:train_init()
    self.bp:train_init()
end

---y = activation(x ltp + bp)
---@param y nerv.Matrix
---@param x nerv.Matrix
---@param activation? string
---@param batch? nerv.Batch
---@param sums? nerv.Matrix receives the activation's input
---@param taps? nerv.Taps for a convolution, which borrows this method
function Affine:forward(y, x, activation, batch, sums, taps)
    core.mul({
        c = y,
        a = x,
        b = self.ltp:weights_as(x.element_type),
        taps = taps,
        bias = self.bp and self.bp.trans,
        activation = activation,
        sums = sums,
        tf32 = self.gconf.precision == "tf32",
        steady = batch and batch.training == false,
        margin = batch and batch.layout and batch.layout.gap or 0,
    })
end

---dx = derivative(dy ltp', x), for the activation before it, whose output or input x is
---@param dx nerv.Matrix?
---@param dy nerv.Matrix
---@param derivative? string
---@param x? nerv.Matrix
function Affine:backward(dx, dy, derivative, x)
    if dx then
        local weights, tf32 = self.ltp:weights_as(dy.element_type), self.gconf.precision == "tf32"
        core.mul({ c = dx, a = dy, b = weights, transpose_b = true, activation = derivative, aux = x, tf32 = tf32 })
    end
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function Affine:propagate(input, output, batch)
    self:forward(output[1], input[1], nil, batch)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
function Affine:back_propagate(bp_err, next_bp_err)
    self:backward(next_bp_err[1], bp_err[1])
end

Layer.declare(Affine, { bf16 = true, affine = true, gives_sums = true, trains = { ltp = 1, bp = false } })

return Affine
