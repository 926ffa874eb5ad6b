local Layer = require("nerv.layer")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")

---Keeps frames 0, stride, 2 stride and so on of each utterance. An output n times as wide as the input holds n frames
---from each of those side by side, with zeros past the utterance's end.
---@class nerv.SubsampleLayer: nerv.Layer
local Subsample = class("nerv.SubsampleLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Subsample:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    local stride = check.integer(conf.stride, ('layer "%s": stride'):format(id), 1)
    local stacked = self.dim_out[1] / self.dim_in[1]
    local needed = ("%d, the input's width, times a number from 1 to %d"):format(self.dim_in[1], stride)
    self:check(stacked % 1 == 0 and stacked <= stride, self.dim_out[1], "dim_out[1]", needed)
    self.stride, self.left_context, self.right_context = stride, 0, stacked - 1
end

---@param frames nerv.Matrix
---@param stacked nerv.Matrix
---@param backward boolean
---@param batch nerv.Batch
function Subsample:copy(frames, stacked, backward, batch)
    core.stack({
        layout = batch.layout.handle,
        output_layout = batch.output_layout.handle,
        frames = frames,
        stacked = stacked,
        stride = self.stride,
        backward = backward,
    })
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function Subsample:propagate(input, output, batch)
    self:copy(input[1], output[1], false, batch)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param batch nerv.Batch
function Subsample:back_propagate(bp_err, next_bp_err, _, _, batch)
    if next_bp_err[1] then
        self:copy(next_bp_err[1], bp_err[1], true, batch)
    end
end

Layer.declare(Subsample, { sequence = true, bf16 = true, masks = true })

return Subsample
