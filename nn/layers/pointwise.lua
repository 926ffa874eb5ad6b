local Layer = require("nerv.layer")
local class = require("nerv.class")

---The base of layers with one input, and one output as wide.
---@class nerv.PointwiseLayer: nerv.Layer
local Pointwise = class("nerv.PointwiseLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Pointwise:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    self:check_same_width()
end

return Pointwise
