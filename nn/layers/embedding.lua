local Layer = require("nerv.layer")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")

---Looks up a column of token numbers, from 0, in the rows of `ltp`.
---@class nerv.EmbeddingLayer: nerv.Layer
---@field ltp nerv.MatrixParam
local Embedding = class("nerv.EmbeddingLayer", "nerv.Layer")
Embedding.left_context, Embedding.right_context = 0, 0

---@param id string
---@param gconf table
---@param conf table
function Embedding:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    self:check(self.dim_in[1] == 1, self.dim_in[1], "the input's width", "1, for a token's number")
    local tokens = check.integer(conf.tokens, ('layer "%s": tokens'):format(id), 1)
    self:take_param(conf, "ltp", tokens, self.dim_out[1])
    self.keeps = { gradient = { rows = tokens, width = self.dim_out[1], backward = true } }
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function Embedding:propagate(input, output, batch)
    local layout, site = batch.layout.handle, ('layer "%s"'):format(self.id)
    core.look_up({ layout = layout, y = output[1], table = self.ltp.trans, tokens = input[1], site = site })
end

---@param next_bp_err nerv.Matrix[]
function Embedding.back_propagate(_, _, next_bp_err)
    if next_bp_err[1] then
        next_bp_err[1]:fill(0)
    end
end

---@type nerv.Lesson
local function lesson(_, bp_err, input, batch)
    core.sum_by_index(batch.kept.gradient, bp_err[1], input[1])
    return batch.kept.gradient
end

Layer.declare(Embedding, { sequence = true, trains = { ltp = lesson } })

return Embedding
