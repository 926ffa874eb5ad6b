local Pointwise = require("nerv.layers.pointwise")
local class = require("nerv.class")

---The base of batch norm and layer norm: y = gain (x - mean) / sqrt(variance + epsilon) + bias.
---@class nerv.NormLayer: nerv.PointwiseLayer
---@field gain nerv.MatrixParam
---@field bias nerv.MatrixParam
---@field epsilon number
local Norm = class("nerv.NormLayer", "nerv.PointwiseLayer")
Norm.left_context, Norm.right_context = 0, 0

---@param layer nerv.Layer
---@param conf table
---@return number epsilon what the layer adds to a variance
function Norm.epsilon_of(layer, conf)
    local epsilon = conf.epsilon == nil and 1e-5 or conf.epsilon
    return layer:check(
        type(epsilon) == "number" and epsilon >= 1e-30 and epsilon < math.huge,
        epsilon,
        "epsilon",
        "a number from 1e-30"
    )
end

---@param id string
---@param gconf table
---@param conf table
function Norm:__init(id, gconf, conf)
    Pointwise.__init(self, id, gconf, conf)
    self.epsilon = Norm.epsilon_of(self, conf)
    self:take_param(conf, "gain", 1, self.dim_in[1])
    self:take_param(conf, "bias", 1, self.dim_in[1])
end

return Norm
