local Layer = require("nerv.layer")
local Pointwise = require("nerv.layers.pointwise")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local limits = require("nerv.limits")

local MAX_KERNEL = 2001

---A filter for each column: y[t] = bp + the sum over k of ltp[k] x[t + k - left_context], where x is zero outside its
---utterance. It needs no guard rows. In a plan it takes on a GLU before it, and its input is then twice as wide.
---@class nerv.DepthwiseLayer: nerv.PointwiseLayer
---@field ltp nerv.MatrixParam kernel x width
---@field bp nerv.MatrixParam
local Depthwise = class("nerv.DepthwiseLayer", "nerv.PointwiseLayer")

---@param kernel any
---@param causal any
---@param where string
function Depthwise.check_kernel(kernel, causal, where)
    check.flag(causal, where .. ": causal")
    check.integer(kernel, where .. ": the kernel", 1)
    limits.check(kernel, where .. ": the kernel", MAX_KERNEL)
    check.that(causal or kernel % 2 == 1, kernel, where .. ": the kernel", "odd, unless the convolution is causal")
end

---@param id string
---@param gconf table
---@param conf table
function Depthwise:__init(id, gconf, conf)
    Pointwise.__init(self, id, gconf, conf)
    local kernel, width = conf.kernel, self.dim_in[1]
    Depthwise.check_kernel(kernel, conf.causal, ('layer "%s"'):format(id))
    self.right_context = conf.causal and 0 or (kernel - 1) / 2
    self.left_context = kernel - 1 - self.right_context
    self:take_param(conf, "ltp", kernel, width)
    self:take_param(conf, "bp", 1, width)
    self.keeps = { weight_gradient = { rows = kernel, width = width, backward = true } }
end

---@param args {x: nerv.Matrix, result?: nerv.Matrix, dy?: nerv.Matrix, weight_gradient?: nerv.Matrix}
---@param batch nerv.Batch
function Depthwise:filter(args, batch)
    ---@cast args nerv.DepthwiseArgs
    args.layout, args.left, args.gated = batch.layout.handle, self.left_context, args.x:ncol() > self.dim_in[1]
    args.weight, args.bias = self.ltp.trans, self.bp.trans
    core.depthwise(args)
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function Depthwise:propagate(input, output, batch)
    self:filter({ x = input[1], result = output[1] }, batch)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param batch nerv.Batch
function Depthwise:back_propagate(bp_err, next_bp_err, input, _, batch)
    if next_bp_err[1] then
        self:filter({ x = input[1], dy = bp_err[1], result = next_bp_err[1] }, batch)
    end
end

---@type nerv.Lesson
local function weight_lesson(self, bp_err, input, batch)
    self:filter({ x = input[1], dy = bp_err[1], weight_gradient = batch.kept.weight_gradient }, batch)
    return batch.kept.weight_gradient
end

Layer.declare(Depthwise, {
    sequence = true,
    bf16 = true,
    backward_reads = "input",
    trains = { ltp = weight_lesson, bp = false },
})

return Depthwise
