local Layer = require("nerv.layer")
local Norm = require("nerv.layers.norm")
local class = require("nerv.class")
local core = require("nerv.core")

---Normalises each frame by its own mean and variance.
---@class nerv.LayerNormLayer: nerv.NormLayer
local LayerNorm = class("nerv.LayerNormLayer", "nerv.NormLayer")

---@param id string
---@param gconf table
---@param conf table
function LayerNorm:__init(id, gconf, conf)
    Norm.__init(self, id, gconf, conf)
    self.keeps = { gain_terms = { width = self.dim_in[1], backward = true } }
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function LayerNorm:propagate(input, output)
    local gain, bias = self.gain.trans, self.bias.trans
    core.layer_norm({ x = input[1], gain = gain, bias = bias, epsilon = self.epsilon, result = output[1] })
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param batch nerv.Batch
function LayerNorm:back_propagate(bp_err, next_bp_err, input, _, batch)
    core.layer_norm({
        x = input[1],
        gain = self.gain.trans,
        bias = self.bias.trans,
        epsilon = self.epsilon,
        result = next_bp_err[1],
        dy = bp_err[1],
        gain_terms = batch.kept.gain_terms,
    })
end

Layer.declare(LayerNorm, {
    sequence = true,
    bf16 = true,
    backward_reads = "input",
    trains = { gain = Norm.lesson_in("gain_terms"), bias = false },
})

return LayerNorm
