local Layer = require("nerv.layer")
local class = require("nerv.class")
local core = require("nerv.core")

---The gated linear unit: the left half of the input times the sigmoid of its right half.
---@class nerv.GLULayer: nerv.Layer
local GLU = class("nerv.GLULayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function GLU:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    local inputs, outputs = self.dim_in[1], self.dim_out[1]
    self:check(inputs == 2 * outputs, inputs, "the input's width", "even, and twice the output's")
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function GLU.propagate(_, input, output)
    core.glu({ x = input[1], result = output[1] })
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
function GLU.back_propagate(_, bp_err, next_bp_err, input)
    if next_bp_err[1] then
        core.glu({ x = input[1], result = next_bp_err[1], dy = bp_err[1] })
    end
end

Layer.declare(GLU, { bf16 = true, backward_reads = "input" })

return GLU
