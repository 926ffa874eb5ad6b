---What lies between audio and a network's input: features, their normalisation, and frames of context.
local Features = require("nerv.features")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")

---@class nerv.Frontend
---@field features nerv.Features
---@field context integer frames to each side
---@field shift nerv.Matrix host 1 x dim; added first
---@field scale nerv.Matrix host 1 x dim
---@overload fun(options: {features: table, context: integer}): nerv.Frontend
local Frontend = class("nerv.Frontend")

local MAX_CONTEXT, VARIANCE_FLOOR = 1000, 1e-10

---@param options {features: table, context: integer}
function Frontend:__init(options)
    self.features = Features(options.features)
    self.context = check.integer(options.context, "context", 0)
    check.that(self.context <= MAX_CONTEXT, self.context, "context", "at most " .. MAX_CONTEXT)
    self.shift = matrix.class("host", "float")(1, self.features:dim())
    self.scale = self.shift + 1
end

---@return table options from which an equal one can be made, apart from its `tensors`
function Frontend:describe()
    return { features = self.features.options, context = self.context }
end

---@return table<string, nerv.Matrix>
function Frontend:tensors()
    return { shift = self.shift, scale = self.scale }
end

---@return integer width of the network's input
function Frontend:dim()
    return self.features:dim() * (2 * self.context + 1)
end

---Chooses the normalisation that gives each feature mean 0 and variance 1.
---@param stats nerv.Matrix from nerv.cmvn_stats
function Frontend:fit(stats)
    local sums, squares = unpack(stats:to_table())
    local count = table.remove(sums)
    for j, sum in ipairs(sums) do
        local mean = sum / count
        self.shift:set_elem(j - 1, -mean)
        self.scale:set_elem(j - 1, 1 / math.sqrt(math.max(squares[j] / count - mean * mean, VARIANCE_FLOOR)))
    end
end

---In place.
---@param frames nerv.Matrix host
function Frontend:normalize(frames)
    frames:add_row(self.shift)
    frames:scale_rows_by_row(self.scale)
end

return Frontend
