---nerv.BiasLayer (y = x + bias) and nerv.WindowLayer (y = x scaled by column), whose rows are not trained.
local Layer = require("nerv.layer")
local Pointwise = require("nerv.layers.pointwise")
local class = require("nerv.class")

---@param name string
---@param field string
---@param method string applies the row in place
---@param scales_error boolean
local function define(name, field, method, scales_error)
    local Fixed = class(name, "nerv.PointwiseLayer")

    ---@param id string
    ---@param gconf table
    ---@param conf table
    function Fixed:__init(id, gconf, conf)
        Pointwise.__init(self, id, gconf, conf)
        self:take_param(conf, field, 1, self.dim_in[1])
    end

    ---@param input nerv.Matrix[]
    ---@param output nerv.Matrix[]
    function Fixed:propagate(input, output)
        output[1]:identity(input[1])
        output[1][method](output[1], self[field].trans)
    end

    ---@param bp_err nerv.Matrix[]
    ---@param next_bp_err nerv.Matrix[]
    function Fixed:back_propagate(bp_err, next_bp_err)
        local dx = next_bp_err[1]
        if dx then
            dx:identity(bp_err[1])
            if scales_error then
                dx[method](dx, self[field].trans)
            end
        end
    end

    Layer.declare(Fixed, {})
end

define("nerv.BiasLayer", "bias", "add_row", false)
define("nerv.WindowLayer", "window", "scale_rows_by_row", true)
