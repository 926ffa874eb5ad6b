local Layer = require("nerv.layer")
local class = require("nerv.class")

---y = x1 x2, element by element, as a gate needs it.
---@class nerv.ProductLayer: nerv.Layer
local Product = class("nerv.ProductLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Product:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(2, 1)
    self:check_same_width()
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function Product.propagate(_, input, output)
    output[1]:mul_elem(input[1], input[2])
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
function Product.back_propagate(_, bp_err, next_bp_err, input)
    for port = 1, 2 do
        if next_bp_err[port] then
            next_bp_err[port]:mul_elem(bp_err[1], input[3 - port])
        end
    end
end

Layer.declare(Product, { bf16 = true, backward_reads = "input" })

return Product
