local Layer = require("nerv.layer")
local check = require("nerv.check")
local class = require("nerv.class")

---Every output is the sum of lambda[i] x[i]. With one input, this is how a graph forks.
---@class nerv.CombinerLayer: nerv.Layer
---@field lambda number[]
local Combiner = class("nerv.CombinerLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Combiner:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self.lambda = self:check(type(conf.lambda) == "table", conf.lambda, "lambda", "a list with a weight per input")
    self:check(#self.lambda > 0, #self.lambda, "the number of weights in lambda", "at least 1")
    self:check(#self.dim_out > 0, #self.dim_out, "the number of outputs", "at least 1")
    for i, weight in ipairs(self.lambda) do
        check.number(weight, ('layer "%s": lambda[%d]'):format(id, i))
    end
    self:check_dim_len(#self.lambda, -1)
    self:check_same_width()
end

---@param sum nerv.Matrix
---@param terms nerv.Matrix[]
---@param count integer
---@param weight fun(i: integer): number
local function weighted_sum(sum, terms, count, weight)
    if count == 1 then
        return sum:scale(terms[1], weight(1))
    end
    sum:add(terms[1], terms[2], weight(1), weight(2))
    for i = 3, count do
        sum:add(sum, terms[i], 1, weight(i))
    end
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
function Combiner:propagate(input, output)
    weighted_sum(output[1], input, #self.dim_in, function(i)
        return self.lambda[i]
    end)
    for port = 2, #self.dim_out do
        output[port]:identity(output[1])
    end
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
function Combiner:back_propagate(bp_err, next_bp_err)
    for port, lambda in ipairs(self.lambda) do
        if next_bp_err[port] then
            weighted_sum(next_bp_err[port], bp_err, #self.dim_out, function()
                return lambda
            end)
        end
    end
end

---@param layer nerv.CombinerLayer
---@return boolean
local function copies(layer)
    return #layer.lambda == 1 and layer.lambda[1] == 1 and #layer.dim_out > 1
end

Layer.declare(Combiner, { bf16 = true, copies = copies })

return Combiner
