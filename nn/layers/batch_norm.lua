local Layer = require("nerv.layer")
local Norm = require("nerv.layers.norm")
local Pending = require("nerv.layers.pending_moments")
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")
local optimizer = require("nerv.optimizer")
local parallel = require("nerv.parallel")

---Normalises each column: in training over the batch's frames, and otherwise by running averages of those moments.
---Ranks that exchange gradients take the moments of their whole batch.
---@class nerv.BatchNormLayer: nerv.NormLayer
---@field momentum number the weight of each batch in the averages
---@field running_mean nerv.MatrixParam
---@field running_variance nerv.MatrixParam
---@field pending? nerv.PendingMoments
---@field sums? nerv.Matrix that the ranks add up; see matrix/generic/norm.h
local BatchNorm = class("nerv.BatchNormLayer", "nerv.NormLayer")

---@param id string
---@param gconf table
---@param conf table
function BatchNorm:__init(id, gconf, conf)
    Norm.__init(self, id, gconf, conf)
    local momentum, width = conf.momentum == nil and 0.1 or conf.momentum, self.dim_in[1]
    self.momentum =
        self:check(type(momentum) == "number" and momentum >= 0 and momentum <= 1, momentum, "momentum", "from 0 to 1")
    for _, field in ipairs({ "running_mean", "running_variance" }) do
        self:take_param(conf, field, 1, width)
        self[field].statistic = true
    end
    local row = { rows = 1, width = width }
    self.keeps = { mean = row, variance = row, gain_gradient = row, bias_gradient = row }
end

---Whether the moments are the batch's own. A frozen layer keeps to its averages.
---@param batch nerv.Batch
---@return boolean
function BatchNorm:measures(batch)
    return batch.training ~= false and not (self.gain.frozen and self.bias.frozen)
end

---The row of sums, if the batch is spread over ranks.
---@param batch nerv.Batch
---@return nerv.Matrix?
function BatchNorm:shared_sums(batch)
    if batch.shared and batch.shared[self] and self:measures(batch) then
        self.sums = self.sums or matrix.class(self.gain.trans.place, "double")(1, 1 + 2 * self.dim_in[1])
        return self.sums
    end
end

---Runs the op in either direction.
---@param result nerv.Matrix?
---@param x nerv.Matrix
---@param batch nerv.Batch
---@param dy? nerv.Matrix
---@param through_relu? boolean
function BatchNorm:compute(result, x, batch, dy, through_relu)
    local of_batch, kept, sums = self:measures(batch), assert(batch.kept), result and self:shared_sums(batch)
    local function call(into)
        core.batch_norm({
            layout = batch.layout.handle,
            x = x,
            result = into,
            gain = self.gain.trans,
            bias = self.bias.trans,
            mean = of_batch and kept.mean or self.running_mean.trans,
            variance = of_batch and kept.variance or self.running_variance.trans,
            epsilon = self.epsilon,
            of_batch = of_batch,
            dy = dy,
            through_relu = through_relu,
            gain_gradient = dy and kept.gain_gradient,
            bias_gradient = dy and kept.bias_gradient,
            sums = sums,
        })
    end
    if sums then
        if batch.idle then
            sums:fill(0)
        else
            call(nil)
        end
        parallel.sum_row(sums)
    end
    call(result)
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function BatchNorm:propagate(input, output, batch)
    self:compute(output[1], input[1], batch)
end

---@param dx nerv.Matrix?
---@param dy nerv.Matrix
---@param derivative? "relu_grad" of the activation that made x
---@param x nerv.Matrix
---@param batch nerv.Batch
function BatchNorm:backward(dx, dy, derivative, x, batch)
    self:compute(dx, x, batch, dy, derivative ~= nil)
    self:hold_moments(batch)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param batch nerv.Batch
function BatchNorm:back_propagate(bp_err, next_bp_err, input, _, batch)
    self:backward(next_bp_err[1], bp_err[1], nil, input[1], batch)
end

---Moves two averages towards the batch's moments.
---@param mean nerv.Matrix
---@param variance nerv.Matrix
---@param batch nerv.Batch
function BatchNorm:track(mean, variance, batch)
    core.track_moments({
        layout = batch.layout.handle,
        running_mean = mean,
        running_variance = variance,
        mean = batch.kept.mean,
        variance = batch.kept.variance,
        momentum = self.momentum,
        guard = batch.guard,
        sums = self:shared_sums(batch),
    })
end

---An update of several batches settles only once, so each has to leave its moments.
---@param batch nerv.Batch
function BatchNorm:hold_moments(batch)
    if optimizer.scope and optimizer.scope.accumulates and self:measures(batch) then
        self.pending = self.pending or Pending(self.running_mean.trans)
        self:track(self.pending.mean, self.pending.variance, batch)
        self.pending:count(self.momentum)
    end
end

---@param batch nerv.Batch
function BatchNorm:settle(batch)
    if self.pending and optimizer.scope.accumulates then
        self.pending:apply(self.running_mean.trans, self.running_variance.trans, batch.guard)
    elseif self:measures(batch) then
        self:track(self.running_mean.trans, self.running_variance.trans, batch)
    end
end

Layer.declare(BatchNorm, {
    sequence = true,
    bf16 = true,
    masks = true,
    shares = true,
    absorbs = "relu",
    backward_reads = "input",
    trains = { gain = Layer.lesson_in("gain_gradient"), bias = Layer.lesson_in("bias_gradient") },
})

return BatchNorm
