local Layer = require("nerv.layer")
local Norm = require("nerv.layers.norm")
local class = require("nerv.class")
local core = require("nerv.core")

---A row for each utterance: the mean of its frames, and then sqrt(variance + epsilon).
---@class nerv.StatsPoolLayer: nerv.Layer
---@field epsilon number
local StatsPool = class("nerv.StatsPoolLayer", "nerv.Layer")
StatsPool.stride, StatsPool.left_context, StatsPool.right_context = math.huge, math.huge, math.huge

---@param id string
---@param gconf table
---@param conf table
function StatsPool:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    local width = 2 * self.dim_in[1]
    self:check(self.dim_out[1] == width, self.dim_out[1], "dim_out[1]", width .. ", twice dim_in[1]")
    self.epsilon = Norm.epsilon_of(self, conf)
end

---@param x nerv.Matrix
---@param pooled nerv.Matrix the output or, given dx, its gradient
---@param dx nerv.Matrix?
---@param batch nerv.Batch
function StatsPool:pool(x, pooled, dx, batch)
    core.pool_frames({
        layout = batch.layout.handle,
        output_layout = batch.output_layout.handle,
        x = x,
        pooled = pooled,
        dx = dx,
        epsilon = self.epsilon,
    })
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function StatsPool:propagate(input, output, batch)
    self:pool(input[1], output[1], nil, batch)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param batch nerv.Batch
function StatsPool:back_propagate(bp_err, next_bp_err, input, _, batch)
    if next_bp_err[1] then
        self:pool(input[1], bp_err[1], next_bp_err[1], batch)
    end
end

Layer.declare(StatsPool, { sequence = true, bf16 = true, backward_reads = "input" })

return StatsPool
