local Layer = require("nerv.layer")
local class = require("nerv.class")
local core = require("nerv.core")

---The matrix product of its inputs. The second has a fixed height, as a function of parameters does.
---@class nerv.MatMulLayer: nerv.Layer
local MatMul = class("nerv.MatMulLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function MatMul:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(2, 1)
    self:check(self.dim_out[1] == self.dim_in[2], self.dim_out[1], "dim_out[1]", self.dim_in[2] .. ", like dim_in[2]")
    self.fixed_ports = { [2] = true }
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function MatMul:propagate(input, output)
    core.mul({ c = output[1], a = input[1], b = input[2], tf32 = self.gconf.precision == "tf32" })
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
function MatMul:back_propagate(bp_err, next_bp_err, input)
    local tf32 = self.gconf.precision == "tf32"
    if next_bp_err[1] then
        core.mul({ c = next_bp_err[1], a = bp_err[1], b = input[2], transpose_b = true, tf32 = tf32 })
    end
    if next_bp_err[2] then
        core.mul({ c = next_bp_err[2], a = input[1], b = bp_err[1], transpose_a = true, tf32 = tf32 })
    end
end

Layer.declare(MatMul, { bf16 = true, multiplies = true, backward_reads = "input" })

return MatMul
