---LSTM and GRU layers. Only the recurrence goes frame by frame (matrix/generic/recurrent.h); the products of the
---inputs and the gradients of all weights are made for a whole batch at once.
local Affine = require("nerv.layers.affine")
local Layer = require("nerv.layer")
local Plan = require("nerv.plan")
local State = require("nerv.state")
local class = require("nerv.class")
local core = require("nerv.core")

---What ends the name of each direction's parameters.
local SUFFIXES = { "", "_reverse" }

---@class nerv.GatedLayer: nerv.Layer
---@field cell "lstm"|"gru"
---@field gate_count integer
---@field bidirectional boolean
---@field directions integer
---@field cells integer of one direction, as are ...
---@field outputs integer
---@field clip? number
---@field ltp nerv.MatrixParam inputs x each direction's gates
---@field bp nerv.MatrixParam
local Gated = class("nerv.GatedLayer", "nerv.Layer")
Gated.SUFFIXES = SUFFIXES

---@param id string
---@param gconf table
---@param conf table
function Gated:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check(self.cell, self.__typename, "its class", "nerv.LSTMLayer or nerv.GRULayer")
    self:check_dim_len(1, 1)
    local both = conf.bidirectional or false
    self:check(type(both) == "boolean", both, "bidirectional", "true or false")
    self.bidirectional, self.directions = both, both and 2 or 1
    self.outputs = self.dim_out[1] / self.directions
    self:check(self.outputs % 1 == 0, self.dim_out[1], "dim_out[1]", "even, half for each direction")
    local cells = conf.projection and conf.cells or self.outputs
    self.cells = self:check(type(cells) == "number" and cells >= 1 and cells % 1 == 0, cells, "cells", "a count")
    self:check((conf.cells or cells) == cells, conf.cells, "cells", cells .. ", unless there is a projection")

    local gates = self.gate_count * cells
    self:take_param(conf, "ltp", self.dim_in[1], self.directions * gates)
    self:take_param(conf, "bp", 1, self.directions * gates)
    self:take_params(conf, "recurrent", self.outputs, gates)
    self.keeps = {}
    self:keep("gates", gates)
    self:keep("memory", cells).real = true
    self:keep("previous", core.aligned_outputs(self.outputs))
    self:keep("errors", gates).backward = true
    self.state_width, self.left_context, self.right_context = cells + self.outputs, math.huge, both and math.huge or 0
end

---Takes a parameter for each direction.
---@param conf table
---@param name string
---@param nrow integer
---@param ncol integer
function Gated:take_params(conf, name, nrow, ncol)
    for direction = 1, self.directions do
        self:take_param(conf, name .. SUFFIXES[direction], nrow, ncol)
    end
end

---@param name string
---@param width integer for each direction
---@return table
function Gated:keep(name, width)
    self.keeps[name] = { width = self.directions * width }
    return self.keeps[name]
end

---Each direction's matrix of a parameter, if the layer has that one.
---@param name string
---@param element_type nerv.ElementType
---@return nerv.Matrix[]?
function Gated:weights_of(name, element_type)
    local list = self[name] and {}
    for direction = 1, list and self.directions or 0 do
        list[direction] = self[name .. SUFFIXES[direction]]:weights_as(element_type)
    end
    return list
end

---The argument of either pass, less what only one of them takes.
---@param output nerv.Matrix
---@param batch nerv.Batch
---@return table
function Gated:recurrence(output, batch)
    local kept, stored = assert(batch.kept), output.element_type
    return {
        cell = self.cell,
        directions = self.directions,
        cells = self.cells,
        outputs = self.outputs,
        clip = self.clip,
        tf32 = self.gconf.precision == "tf32",
        stepwise = not Plan.enabled,
        layout = batch.layout.handle,
        weights = self:weights_of("recurrent", stored),
        projection = self:weights_of("projection", stored),
        cell_weights = self:weights_of(self.cell == "gru" and "inner_bias" or "peepholes", kept.memory.element_type),
        gates = kept.gates,
        memory = kept.memory,
        previous = kept.previous,
        inner = kept.inner,
        output = output,
    }
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function Gated:propagate(input, output, batch)
    local x, op = input[1], self:recurrence(output[1], batch)
    op.state = State.part_for(self, batch)
    Affine.forward(self --[[@as nerv.AffineLayer]], op.gates, x, nil, batch)
    core.recur_forward(op)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param batch nerv.Batch
function Gated:back_propagate(bp_err, next_bp_err, _, _, batch)
    local op, kept, dx = self:recurrence(bp_err[1], batch), assert(batch.kept), next_bp_err[1]
    op.errors, op.recurrent_errors = kept.errors, kept.recurrent_errors
    op.projection_errors, op.peephole_terms = kept.projection_errors, kept.peephole_terms
    core.recur_backward(op)
    if dx then
        local weights = self.ltp:weights_as(dx.element_type)
        core.mul({ c = dx, a = kept.errors, b = weights, transpose_b = true, tf32 = op.tf32 })
    end
end

---@type table<string, nerv.Lesson>
local lessons = {
    ltp = function(_, _, input, batch)
        return batch.kept.errors, input[1]
    end,
    bp = function(_, _, _, batch)
        return batch.kept.errors
    end,
}

for direction, suffix in ipairs(SUFFIXES) do
    ---@param layer nerv.GatedLayer
    ---@param m nerv.Matrix
    local function half(layer, m)
        local width = m:ncol() / layer.directions
        return m:cols((direction - 1) * width, direction * width)
    end
    lessons["recurrent" .. suffix] = function(layer, _, _, batch)
        return half(layer, batch.kept.recurrent_errors or batch.kept.errors),
            half(layer, batch.kept.previous):cols(0, layer.outputs)
    end
    lessons["projection" .. suffix] = function(layer, _, _, batch)
        return half(layer, batch.kept.projection_errors):cols(0, layer.outputs), half(layer, batch.kept.inner)
    end
    lessons["peepholes" .. suffix] = function(layer, _, _, batch)
        return half(layer, batch.kept.peephole_terms)
    end
    lessons["inner_bias" .. suffix] = function(layer, _, _, batch)
        return half(layer, batch.kept.recurrent_errors):cols(2 * layer.cells)
    end
end

Layer.declare(Gated, { sequence = true, bf16 = true, multiplies = true, paced = true, trains = lessons })

---With a = x ltp + bp + y' recurrent, where ' marks the frame before, cut into the gates i, f, g and o:
---  c = clip(sigmoid(f + p_f c') c' + sigmoid(i + p_i c') tanh(g))
---  y = (sigmoid(o + p_o c) tanh(c)) projection
---@class nerv.LSTMLayer: nerv.GatedLayer
local LSTM = class("nerv.LSTMLayer", "nerv.GatedLayer")
LSTM.cell, LSTM.gate_count = "lstm", 4

---@param id string
---@param gconf table
---@param conf table
function LSTM:__init(id, gconf, conf)
    Gated.__init(self, id, gconf, conf)
    self:take_bound(conf, "clip")
    if conf.projection then
        self:take_params(conf, "projection", self.cells, self.outputs)
        self:keep("inner", self.cells)
        self:keep("projection_errors", core.aligned_outputs(self.outputs)).backward = true
    end
    if conf.peepholes then
        self:take_params(conf, "peepholes", 1, 3 * self.cells)
        self:keep("peephole_terms", 3 * self.cells).backward = true
    end
end

---With a = x ltp + bp and b = y' recurrent, each cut into the gates r, z and n:
---  z = sigmoid(a_z + b_z)
---  y = z y' + (1 - z) tanh(a_n + sigmoid(a_r + b_r) (b_n + inner_bias))
---@class nerv.GRULayer: nerv.GatedLayer
local GRU = class("nerv.GRULayer", "nerv.GatedLayer")
GRU.cell, GRU.gate_count = "gru", 3

---@param id string
---@param gconf table
---@param conf table
function GRU:__init(id, gconf, conf)
    Gated.__init(self, id, gconf, conf)
    for _, option in ipairs({ "projection", "peepholes", "clip" }) do
        self:check(not conf[option], conf[option], option, "absent, since only an LSTM has that")
    end
    self:take_params(conf, "inner_bias", 1, self.cells)
    self:keep("inner", self.cells)
    self:keep("recurrent_errors", 3 * self.cells).backward = true
end

return Gated
