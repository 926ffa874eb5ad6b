---Parameters: named matrices that chunk files store and optimizers change.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")
local optimizer = require("nerv.optimizer")
local precision = require("nerv.precision")

---@class nerv.Param
---@field id string
---@field gconf table
---@field info? table
---@field statistic? boolean its layer keeps it up by other means than gradients
---@field frozen? boolean it is not updated, and no gradient is computed for it
---@field __typename string
local Param = class("nerv.Param")

---@param id string
---@param gconf table
function Param:__init(id, gconf)
    self.id, self.gconf = id, gconf
end

---@return table?
function Param:get_info()
    return self.info
end

---@param info table?
function Param:set_info(info)
    self.info = info
end

for _, method in ipairs({ "read", "write", "train_init", "update" }) do
    Param[method] = function(self)
        check.fail('parameter "%s": %s does not implement %s', tostring(self.id), self.__typename, method)
    end
end

---@class nerv.MatrixParam: nerv.Param
---@field trans nerv.Matrix the master weights
---@field decays? boolean whether `wcost` applies
---@field first_moment? nerv.Matrix
---@field second_moment? nerv.Matrix
---@field steps? integer AdamW's, beyond those that `guard` has counted
---@field guard? nerv.Matrix
---@field partial? nerv.Matrix one layer's gradient, on its way to the sum or the step
---@field gradient? nerv.Matrix that sum: zero except during a graph's update, or while a step accumulates
---@field rounded? nerv.Matrix the weights as bf16 ...
---@field rounded_from? nerv.Matrix ... of this matrix ...
---@field rounded_version? number ... at this version
local MatrixParam = class("nerv.MatrixParam", "nerv.Param")

---@return nerv.Matrix trans which a script may have forgotten to set
function MatrixParam:checked_trans()
    if type(self.trans) ~= "userdata" then
        matrix.check(self.trans, ('parameter "%s": trans'):format(tostring(self.id)))
    end
    return self.trans
end

---@param handle any
function MatrixParam:read(handle)
    self.trans = precision.real_class(self.gconf).load(handle)
end

---@param handle any
function MatrixParam:write(handle)
    self:checked_trans():save(handle)
end

---Momentum lasts from one pass to the next, and is created when first needed.
function MatrixParam:train_init()
    self:checked_trans()
end

---Notes that `rounded` has been kept up with the weights.
function MatrixParam:mark_rounded()
    if self.rounded then
        self.rounded_version = core.version_of(self.trans)
    end
end

---The weights for a product with matrices of that type: the master, or its copy in bf16.
---@param element_type nerv.ElementType
---@return nerv.Matrix
function MatrixParam:weights_as(element_type)
    local weights = self:checked_trans()
    if element_type ~= "bf16" then
        return weights
    elseif not rawequal(self.rounded_from, weights) then
        self.rounded, self.rounded_from = weights:to(nil, "bf16"), weights
    elseif self.rounded_version ~= core.version_of(weights) then
        self.rounded:convert(weights)
    end
    self:mark_rounded()
    return self.rounded
end

---Takes a step or, inside a graph, adds to the gradient that the graph will apply.
---@param gradient nerv.Matrix summed over the batch
function MatrixParam:update(gradient)
    local weights = self:checked_trans()
    matrix.check(gradient, "update: the gradient")
    if gradient:nrow() ~= weights:nrow() or gradient:ncol() ~= weights:ncol() then
        local format = 'parameter "%s": the gradient is %dx%d; it needs to be %dx%d, like the weights'
        check.fail(format, tostring(self.id), gradient:nrow(), gradient:ncol(), weights:nrow(), weights:ncol())
    end
    if self.frozen then
        return
    elseif optimizer.scope then
        local sum = optimizer.gathered(self)
        sum:add(sum, gradient)
    else
        optimizer.step(self, check.integer(optimizer.gconf_of(self).batch_size, "gconf.batch_size", 1), gradient)
    end
end

local standard_update = MatrixParam.update

---Whether `update` is ours, and so may be fused with the product that makes its gradient.
---@return boolean
function MatrixParam:updates_as_standard()
    return self.update == standard_update
end

---As `update`, for the gradient input' error or, without an input, the error itself, whose rows are summed for a bias.
---The gradient is only stored where it has to be.
---@param error nerv.Matrix frames x outputs
---@param input? nerv.Matrix frames x inputs
---@param taps? nerv.Taps shifts of the input, each for a block of the weights' rows
function MatrixParam:learn(error, input, taps)
    local scope, standard = optimizer.scope, self:updates_as_standard()
    if self.frozen or standard and not taps and optimizer.defer(self, error, input) then
        return
    elseif standard and optimizer.steps_at_once(self) then
        return optimizer.step(self, scope and scope.rows or error:nrow(), input or error, input and error, taps)
    end
    local gathered, is_sum = nil, false
    if standard then
        gathered, is_sum = optimizer.gathered(self)
    end
    local in_place = gathered and (input or not is_sum)
    local gradient = in_place and gathered or optimizer.state_of(self, "partial")
    if input then
        local beta, tf32 = is_sum and 1 or 0, optimizer.gconf_of(self).precision == "tf32"
        core.mul({ c = gradient, a = input, b = error, transpose_a = true, taps = taps, beta = beta, tf32 = tf32 })
    elseif gradient:nrow() == 1 then
        core.column_sum(gradient, error)
    else
        gradient:convert(error)
    end
    if not in_place then
        self:update(gradient)
    end
end

---Inputs x outputs.
---@class nerv.LinearTransParam: nerv.MatrixParam
local LinearTransParam = class("nerv.LinearTransParam", "nerv.MatrixParam")
LinearTransParam.decays = true

---1 x outputs.
---@class nerv.BiasParam: nerv.MatrixParam
local BiasParam = class("nerv.BiasParam", "nerv.MatrixParam")

return { LinearTrans = LinearTransParam, Bias = BiasParam }
