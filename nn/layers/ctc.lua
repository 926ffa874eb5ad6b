local Layer = require("nerv.layer")
local Loss = require("nerv.layers.loss")
local class = require("nerv.class")
local core = require("nerv.core")

---Log-softmax of port 1, whose class 0 is the blank, and its CTC loss against port 2, which has a row of labels for
---each utterance, filled up with -1. The output is each utterance's log-likelihood. One with too few frames for its
---labels gives -inf there, gets no gradient, and adds only to `total_too_short`.
---@class nerv.CTCLayer: nerv.LossLayer
---@field total_ctc number
---@field total_too_short integer utterances
local CTC = class("nerv.CTCLayer", "nerv.LossLayer")
CTC.negates_output, CTC.stride, CTC.utterance_ports = true, math.huge, { [2] = true }
Loss.expose_totals(CTC, { total_ctc = 0, total_too_short = 1, total_frames = 2 })

---@param id string
---@param gconf table
---@param conf table
function CTC:__init(id, gconf, conf)
    Loss.__init(self, id, gconf, conf)
    self:check(self.dim_in[1] >= 2, self.dim_in[1], "dim_in[1]", "at least 2, for the blank and a label")
    self:take_smoothing(conf)
end

---Runs the fused op, for the results that `args` asks for.
---@param input nerv.Matrix[]
---@param args table
---@param batch nerv.Batch
function CTC:compute(input, args, batch)
    args.layout, args.utterances = batch.layout.handle, batch.output_layout.handle
    args.logits, args.targets, args.site = input[1], input[2], ('layer "%s"'):format(self.id)
    args.smoothing = self:smoothing_for(batch)
    core.ctc(args)
    self:weigh(args.gradient)
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
---@param gradient? nerv.Matrix the planner asks for this in the same pass
function CTC:propagate(input, output, batch, gradient)
    local tally = self:tally_for(input[2])
    self:compute(input, { log_likelihood = output[1], gradient = gradient, tally = tally, guard = batch.guard }, batch)
end

---@param bp_err nerv.Matrix[] a weight per utterance, if given
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param batch nerv.Batch
function CTC:back_propagate(bp_err, next_bp_err, input, _, batch)
    if next_bp_err[1] then
        self:compute(input, { gradient = next_bp_err[1], weights = bp_err[1] }, batch)
    end
    if next_bp_err[2] then
        next_bp_err[2]:fill(0) -- the targets are constants
    end
end

Layer.declare(CTC, { bf16 = true, loss = true, sequence = true, fuses_gradient = true, backward_reads = "input" })

return CTC
