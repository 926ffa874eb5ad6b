---Sums and maxima, of each row and of each utterance's columns. Their outputs are never bf16. A maximum is a constant
---here; `rowmax` and `colmax` build its gradient from sums.
local Formula = require("nerv.formula")
local Layer = require("nerv.layer")
local Pointwise = require("nerv.layers.pointwise")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")

local COPY = Formula(1, { { op = "identity", a = 1 } })

local function any_storage()
    return true
end

---@class nerv.RowReduceLayer: nerv.Layer
---@field reduction "sum"|"max"
local RowReduce = class("nerv.RowReduceLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function RowReduce:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    self:check(self.dim_out[1] == 1, self.dim_out[1], "dim_out[1]", "1")
    self.reduction = check.choice(conf.reduction, ('layer "%s": reduction'):format(id), { "sum", "max" })
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function RowReduce:propagate(input, output)
    core["row_" .. self.reduction](output[1], input[1])
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
function RowReduce:back_propagate(bp_err, next_bp_err)
    if next_bp_err[1] and self.reduction == "max" then
        next_bp_err[1]:fill(0)
    elseif next_bp_err[1] then
        core.evaluate({ expression = COPY:forward(), operands = { bp_err[1], next_bp_err[1] } })
    end
end

Layer.declare(RowReduce, { mixes = any_storage })

---@class nerv.UtteranceReduceLayer: nerv.PointwiseLayer
---@field reduction "sum"|"mean"|"max"
local UtteranceReduce = class("nerv.UtteranceReduceLayer", "nerv.PointwiseLayer")
UtteranceReduce.stride, UtteranceReduce.left_context, UtteranceReduce.right_context = math.huge, math.huge, math.huge

---@param id string
---@param gconf table
---@param conf table
function UtteranceReduce:__init(id, gconf, conf)
    Pointwise.__init(self, id, gconf, conf)
    self.reduction = check.choice(conf.reduction, ('layer "%s": reduction'):format(id), { "sum", "mean", "max" })
end

---@param x nerv.Matrix
---@param reduced nerv.Matrix
---@param backward boolean
---@param batch nerv.Batch
function UtteranceReduce:reduce(x, reduced, backward, batch)
    core.reduce_utterances({
        layout = batch.layout.handle,
        output_layout = batch.output_layout.handle,
        x = x,
        reduced = reduced,
        reduction = self.reduction,
        backward = backward,
    })
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function UtteranceReduce:propagate(input, output, batch)
    self:reduce(input[1], output[1], false, batch)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param batch nerv.Batch
function UtteranceReduce:back_propagate(bp_err, next_bp_err, _, _, batch)
    if next_bp_err[1] and self.reduction == "max" then
        next_bp_err[1]:fill(0)
    elseif next_bp_err[1] then
        self:reduce(next_bp_err[1], bp_err[1], true, batch)
    end
end

Layer.declare(UtteranceReduce, { sequence = true, mixes = any_storage, masks = true })
