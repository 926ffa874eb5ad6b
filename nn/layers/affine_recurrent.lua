local Layer = require("nerv.layer")
local class = require("nerv.class")
local core = require("nerv.core")

---y = x1 + x2 ltp_hh + bp, where x2 is the state of the step before. `clip` bounds the error sent to x2.
---@class nerv.AffineRecurrentLayer: nerv.Layer
---@field ltp_hh nerv.MatrixParam
---@field bp nerv.MatrixParam
---@field clip? number
local Recurrent = class("nerv.AffineRecurrentLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Recurrent:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(2, 1)
    local width = self.dim_out[1]
    self:check(self.dim_in[1] == width, self.dim_in[1], "dim_in[1]", width .. ", like the output")
    self:take_param(conf, "ltp_hh", self.dim_in[2], width)
    self:take_param(conf, "bp", 1, width)
    self:take_bound(conf, "clip")
end

function Recurrent:init()
    self.ltp_hh:train_init()
    self.bp:train_init()
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function Recurrent:propagate(input, output)
    local tf32 = self.gconf.precision == "tf32"
    output[1]:identity(input[1])
    core.mul({ c = output[1], a = input[2], b = self.ltp_hh.trans, beta = 1, bias = self.bp.trans, tf32 = tf32 })
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
function Recurrent:back_propagate(bp_err, next_bp_err)
    local direct, recurrent, tf32 = next_bp_err[1], next_bp_err[2], self.gconf.precision == "tf32"
    if direct then
        direct:identity(bp_err[1])
    end
    if recurrent then
        core.mul({ c = recurrent, a = bp_err[1], b = self.ltp_hh.trans, transpose_b = true, tf32 = tf32 })
        if self.clip then
            recurrent:clip(-self.clip, self.clip)
        end
    end
end

Layer.declare(Recurrent, { trains = { ltp_hh = 2, bp = false } })

return Recurrent
