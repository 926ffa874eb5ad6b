local Layer = require("nerv.layer")
local Norm = require("nerv.layers.norm")
local class = require("nerv.class")
local core = require("nerv.core")

---The parameters' gradients are first summed over shares of this many rows, or more where the shares would be too many.
local SHARE_ROWS, MAX_SHARES = 16, 256

---The neighbours whose work a norm does in a plan. With a sum, its ports are the branch and the bypass; with a fork,
---its second output is the fork's other one. With either, `kept.sum` is what it normalises.
---@class nerv.NormNeighbours
---@field dropout? nerv.DropoutLayer on the branch
---@field sum? nerv.CombinerLayer
---@field branch? integer the sum's port
---@field silu? boolean

---Normalises each frame by its own mean and variance.
---@class nerv.LayerNormLayer: nerv.NormLayer
local LayerNorm = class("nerv.LayerNormLayer", "nerv.NormLayer")

---@param id string
---@param gconf table
---@param conf table
function LayerNorm:__init(id, gconf, conf)
    Norm.__init(self, id, gconf, conf)
    local terms = { rows = MAX_SHARES, one_in = SHARE_ROWS, width = self.dim_in[1], backward = true }
    self.keeps = { gain_terms = terms, bias_terms = terms }
end

---The arguments that both directions share.
---@param x nerv.Matrix
---@param result nerv.Matrix?
---@param batch nerv.Batch
---@return nerv.LayerNormArgs
function LayerNorm:arguments(x, result, batch)
    local around = batch.neighbours or {}
    local args = { x = x, result = result, gain = self.gain.trans, bias = self.bias.trans, epsilon = self.epsilon }
    args.silu = around.silu
    if around.sum then
        args.scale, args.bypass_scale = around.sum.lambda[around.branch], around.sum.lambda[3 - around.branch]
    end
    if around.dropout and batch.training ~= false then
        args.rate, args.key, args.counter = around.dropout.rate, around.dropout.key, around.dropout.draws
    end
    return args
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function LayerNorm:propagate(input, output, batch)
    local dropout = batch.neighbours and batch.neighbours.dropout
    if dropout and batch.training ~= false then
        dropout:draw(input[1].place, batch)
    end
    local args = self:arguments(input[1], output[1], batch)
    args.bypass, args.sum = input[2], batch.kept.sum
    core.layer_norm(args)
end

---The rows of a kept buffer that this batch uses.
---@param name string
---@param batch nerv.Batch
---@return nerv.Matrix
local function terms_in(name, batch)
    local terms = batch.kept[name]
    return terms:rows(0, math.max(1, math.min(terms:nrow(), math.ceil(batch.layout.rows / SHARE_ROWS))))
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param batch nerv.Batch
function LayerNorm:back_propagate(bp_err, next_bp_err, input, _, batch)
    local args = self:arguments(batch.kept.sum or input[1], next_bp_err[1], batch)
    args.dy, args.sum, args.bypass = bp_err[1], bp_err[2], next_bp_err[2]
    args.gain_terms, args.bias_terms = terms_in("gain_terms", batch), terms_in("bias_terms", batch)
    core.layer_norm(args)
end

---@param name string
---@return nerv.Lesson
local function lesson_in(name)
    return function(_, _, _, batch)
        return terms_in(name, batch)
    end
end

Layer.declare(LayerNorm, {
    sequence = true,
    bf16 = true,
    backward_reads = "input",
    trains = { gain = lesson_in("gain_terms"), bias = lesson_in("bias_terms") },
    learns_from_kept = true,
})

return LayerNorm
