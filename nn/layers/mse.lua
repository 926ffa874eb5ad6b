local Layer = require("nerv.layer")
local Loss = require("nerv.layers.loss")
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")

---The mean of (x1 - x2)^2 over each frame.
---@class nerv.MSELayer: nerv.LossLayer
---@field total_mse number the sum of those means
---@field work? nerv.Matrix the squares, and a last column for their means
local MSE = class("nerv.MSELayer", "nerv.LossLayer")
Loss.expose_totals(MSE, { total_mse = 0, total_frames = 2 })

---@param id string
---@param gconf table
---@param conf table
function MSE:__init(id, gconf, conf)
    Loss.__init(self, id, gconf, conf)
    self:check(self.dim_in[2] == self.dim_in[1], self.dim_in[2], "dim_in[2]", self.dim_in[1] .. ", like dim_in[1]")
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function MSE:propagate(input, output, batch)
    local x, width = input[1], self.dim_in[1]
    if getmetatable(self.work) ~= getmetatable(x) or self.work:nrow() < x:nrow() then
        self.work = matrix.blank(x, x:nrow(), width + 1)
    end
    local work = self.work:rows(0, x:nrow())
    local squares, means = work:cols(0, width), output[1] or work:cols(width)
    squares:add(x, input[2], 1, -1)
    squares:mul_elem(squares, squares)
    core.row_sum(means, squares)
    means:div_scalar(means, width)
    core.tally(self:tally_for(x), means, batch and batch.guard, Loss.mask(x, batch))
end

---@param bp_err nerv.Matrix[] a weight per frame, if given
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param batch? nerv.Batch
function MSE:back_propagate(bp_err, next_bp_err, input, _, batch)
    local scale, weights = 2 * self.weight / self.dim_in[1], bp_err[1] or Loss.mask(input[1], batch)
    for port = 1, 2 do
        local dx = next_bp_err[port]
        if dx then
            dx:add(input[port], input[3 - port], scale, -scale)
            if weights then
                dx:scale_rows_by_col(weights)
            end
        end
    end
end

Layer.declare(MSE, { loss = true, backward_reads = "input" })

return MSE
