local Layer = require("nerv.layer")
local Loss = require("nerv.layers.loss")
local class = require("nerv.class")
local core = require("nerv.core")

---Softmax of port 1 and its cross-entropy against port 2: a column of labels if `compressed`, else distributions.
---The output is each frame's log-likelihood. An optional port 3 weighs the frames, in that and in the totals.
---@class nerv.SoftmaxCELayer: nerv.LossLayer
---@field compressed boolean
---@field total_ce number
---@field total_correct integer
local SoftmaxCE = class("nerv.SoftmaxCELayer", "nerv.LossLayer")
SoftmaxCE.negates_output, SoftmaxCE.takes_weights = true, true
Loss.expose_totals(SoftmaxCE, { total_ce = 0, total_correct = 1, total_frames = 2 })

---@param id string
---@param gconf table
---@param conf table
function SoftmaxCE:__init(id, gconf, conf)
    Loss.__init(self, id, gconf, conf)
    self.compressed = not not conf.compressed
    local width = self.compressed and 1 or self.dim_in[1]
    local reason = self.compressed and ", a column of labels" or ", like dim_in[1], unless `compressed` is set"
    self:check(self.dim_in[2] == width, self.dim_in[2], "dim_in[2]", width .. reason)
    self:take_smoothing(conf)
end

---Runs the fused op, for the results that `args` asks for.
---@param input nerv.Matrix[]
---@param args table
---@param batch? nerv.Batch
function SoftmaxCE:compute(input, args, batch)
    args.logits, args.site = input[1], ('layer "%s"'):format(self.id)
    args[self.compressed and "labels" or "targets"] = input[2]
    args.weights = self.dim_in[3] and input[3] or args.weights or Loss.mask(input[1], batch)
    args.weighs_tally, args.smoothing = args.weights ~= nil, self:smoothing_for(batch)
    if self.dim_in[3] and batch and batch.layout then
        batch.layout:clear_padding(input[3])
    end
    core.cross_entropy(args)
    self:weigh(args.gradient)
    if self.dim_in[3] and args.log_likelihood then
        args.log_likelihood:scale_rows_by_col(input[3])
    end
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
---@param gradient? nerv.Matrix the planner asks for this in the same pass
function SoftmaxCE:propagate(input, output, batch, gradient)
    local tally, guard = self:tally_for(input[1]), batch and batch.guard
    self:compute(input, { log_likelihood = output[1], gradient = gradient, tally = tally, guard = guard }, batch)
end

---@param bp_err nerv.Matrix[] a weight per frame, if given
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param batch? nerv.Batch
function SoftmaxCE:back_propagate(bp_err, next_bp_err, input, _, batch)
    if next_bp_err[1] then
        self:compute(input, { gradient = next_bp_err[1], weights = bp_err[1] }, batch)
        if self.dim_in[3] and bp_err[1] then
            next_bp_err[1]:scale_rows_by_col(bp_err[1])
        end
    end
    for port = 2, #self.dim_in do
        if next_bp_err[port] then
            next_bp_err[port]:fill(0) -- targets and weights are constants
        end
    end
end

Layer.declare(SoftmaxCE, { bf16 = true, loss = true, fuses_gradient = true, backward_reads = "input" })

return SoftmaxCE
