---Layers that move columns: a slice, a concatenation, one-hot rows and a transpose.
local Layer = require("nerv.layer")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")

---The input's columns from `first`, counted from 0.
---@class nerv.SliceLayer: nerv.Layer
---@field first integer
local Slice = class("nerv.SliceLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Slice:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    self.first = check.integer(conf.first, ('layer "%s": first'):format(id), 0)
    local last = self.first + self.dim_out[1]
    self:check(last <= self.dim_in[1], last, "the slice's end", "at most " .. self.dim_in[1] .. ", the input's width")
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function Slice:propagate(input, output)
    output[1]:identity(input[1]:cols(self.first, self.first + self.dim_out[1]))
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
function Slice:back_propagate(bp_err, next_bp_err)
    if next_bp_err[1] then
        next_bp_err[1]:fill(0)
        next_bp_err[1]:cols(self.first, self.first + self.dim_out[1]):identity(bp_err[1])
    end
end

Layer.declare(Slice, { bf16 = true })

---The inputs side by side.
---@class nerv.ConcatLayer: nerv.Layer
---@field starts integer[] the first column of each, and then the output's width
local Concat = class("nerv.ConcatLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Concat:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(-1, 1)
    self.starts = { 0 }
    for port, width in ipairs(self.dim_in) do
        self.starts[port + 1] = self.starts[port] + width
    end
    local width = self.starts[#self.starts]
    self:check(self.dim_out[1] == width, self.dim_out[1], "dim_out[1]", width .. ", the sum of dim_in")
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function Concat:propagate(input, output)
    for port = 1, #self.dim_in do
        output[1]:cols(self.starts[port], self.starts[port + 1]):identity(input[port])
    end
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
function Concat:back_propagate(bp_err, next_bp_err)
    for port = 1, #self.dim_in do
        if next_bp_err[port] then
            next_bp_err[port]:identity(bp_err[1]:cols(self.starts[port], self.starts[port + 1]))
        end
    end
end

Layer.declare(Concat, { bf16 = true })

---A row with a 1 in the column that each label names, from 0.
---@class nerv.OneHotLayer: nerv.Layer
local OneHot = class("nerv.OneHotLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function OneHot:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    self:check(self.dim_in[1] == 1, self.dim_in[1], "the input's width", "1, for a label")
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function OneHot.propagate(_, input, output, batch)
    if batch and batch.layout then
        batch.layout:clear_padding(input[1])
    end
    core.one_hot(output[1], input[1])
end

---@param next_bp_err nerv.Matrix[]
function OneHot.back_propagate(_, _, next_bp_err)
    if next_bp_err[1] then
        next_bp_err[1]:fill(0)
    end
end

Layer.declare(OneHot, {})

---For an input of a fixed height, which is the output's width.
---@class nerv.TransposeLayer: nerv.Layer
local Transpose = class("nerv.TransposeLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Transpose:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    self.fixed_ports, self.output_height = { true }, self.dim_in[1]
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function Transpose.propagate(_, input, output)
    core.transpose(output[1], input[1])
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
function Transpose.back_propagate(_, bp_err, next_bp_err)
    if next_bp_err[1] then
        core.transpose(next_bp_err[1], bp_err[1])
    end
end

Layer.declare(Transpose, {})
