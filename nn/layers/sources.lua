---Layers without an input, whose output has a fixed height: a parameter and a constant, as values of the graph.
local Layer = require("nerv.layer")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local precision = require("nerv.precision")

---@class nerv.ParameterLayer: nerv.Layer
---@field param nerv.MatrixParam
local Parameter = class("nerv.ParameterLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Parameter:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(0, 1)
    self.output_height = check.integer(conf.height, ('layer "%s": height'):format(id), 1)
    self:take_param(conf, "param", self.output_height, self.dim_out[1])
end

---@param output nerv.Matrix[]
function Parameter:propagate(_, output)
    output[1]:convert(self.param.trans)
end

Layer.declare(Parameter, { trains = { param = false } })

---@class nerv.ConstantLayer: nerv.Layer
---@field matrix nerv.Matrix
local Constant = class("nerv.ConstantLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Constant:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(0, 1)
    local real = precision.real_class(gconf)
    self.matrix = matrix.as(matrix.check(conf.matrix, ('layer "%s": matrix'):format(id)), real)
    self.output_height = check.integer(self.matrix:nrow(), ('layer "%s": the height of matrix'):format(id), 1)
    self:check(self.dim_out[1] == self.matrix:ncol(), self.dim_out[1], "dim_out[1]", "the width of matrix")
end

---@param output nerv.Matrix[]
function Constant:propagate(_, output)
    output[1]:convert(self.matrix)
end

Layer.declare(Constant, {})
