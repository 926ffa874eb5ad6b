---The running mean of a network's weights.
local class = require("nerv.class")

---@class nerv.Average: nerv.Part
---@field params nerv.MatrixParam[]
---@field means nerv.Matrix[] beside the weights, and of their type
---@field count integer
---@overload fun(params: nerv.MatrixParam[]): nerv.Average
local Average = class("nerv.train.Average")

---@param params nerv.MatrixParam[]
function Average:__init(params)
    self.params, self.means, self.count = params, {}, 0
end

---Takes in the weights as they are now. One that has never changed stays exact.
function Average:add()
    self.count = self.count + 1
    for i, param in ipairs(self.params) do
        local mean = self.means[i] or param.trans:clone()
        mean:add(mean, param.trans - mean, 1, 1 / self.count)
        self.means[i] = mean
    end
end

---Replaces the weights by their means.
function Average:apply()
    for i, mean in ipairs(self.means) do
        self.params[i].trans:convert(mean)
    end
end

---@param tensors table<string, nerv.Matrix> is added to
---@return {count: integer}
function Average:save(tensors)
    for i, mean in ipairs(self.means) do
        tensors["$mean." .. self.params[i].id] = mean
    end
    return { count = self.count }
end

---@param tensors table<string, nerv.Matrix>
---@param saved {count: integer}
function Average:restore(tensors, saved)
    self.count = saved.count
    for i, param in ipairs(self.count > 0 and self.params or {}) do
        self.means[i] = param.trans:create()
        self.means[i]:convert(tensors["$mean." .. param.id])
    end
end

return Average
