---Applying gradients: momentum SGD by NERV's rule, and AdamW. A parameter's `gconf` chooses the rule and holds its
---settings, which are read at every step.
local check = require("nerv.check")
local core = require("nerv.core")
local guards = require("nerv.guard")
local matrix = require("nerv.matrix")

local optimizer = {}

optimizer.RULES = { "sgd", "adamw" }

---@class nerv.Setting
---@field key string in gconf
---@field default? number
---@field below? number its bound; all are at least 0

---By rule, in the order of NERV_LRATE and the others in ops.h.
---@type table<string, nerv.Setting[]>
local SETTINGS = {
    sgd = { { key = "lrate" }, { key = "momentum", default = 0, below = 1 }, { key = "wcost", default = 0 } },
    adamw = {
        { key = "lrate" },
        { key = "beta1", default = 0.9, below = 1 },
        { key = "wcost", default = 0 },
        { key = "beta2", default = 0.999, below = 1 },
        { key = "epsilon", default = 1e-8 },
    },
}

---@param param nerv.Param
---@return table gconf which it needs once it is trained
function optimizer.gconf_of(param)
    local gconf = param.gconf
    return type(gconf) == "table" and gconf
        or check.that(false, gconf, ('parameter "%s": gconf'):format(param.id), "a table")
end

---Each gconf's settings as the devices have them.
---@type table<table, table<nerv.Place, {matrix: nerv.Matrix, values: number[]}>>
local uploaded = setmetatable({}, { __mode = "k" })

---Brings a device's copy of the settings up to date.
---@param gconf table
---@param place nerv.Place
---@return nerv.Matrix
function optimizer.settings(gconf, place)
    local rule = gconf.optimizer or "sgd"
    local settings = SETTINGS[rule] or check.choice(rule, "optimizer", optimizer.RULES)
    uploaded[gconf] = uploaded[gconf] or {}
    local copy = uploaded[gconf][place] or { matrix = matrix.class(place, "double")(1, #SETTINGS.adamw), values = {} }
    uploaded[gconf][place] = copy
    for i, setting in ipairs(settings) do
        local value = gconf[setting.key] or setting.default
        if value == nil or value ~= copy.values[i] then
            local fits = type(value) == "number" and value >= 0 and value < (setting.below or math.huge)
            check.that(fits, value, setting.key, setting.below and "at least 0 and below 1" or "a number from 0")
            copy.matrix:set_elem(i - 1, value --[[@as number]])
            copy.values[i] = value
        end
    end
    return copy.matrix
end

---@param gconf table
---@return number? limit on the norm of all gradients together, if there is one
function optimizer.clip_norm(gconf)
    local limit = gconf.clip_norm or 0
    check.that(type(limit) == "number" and limit >= 0, limit, "clip_norm", "a number from 0, which turns clipping off")
    return limit > 0 and limit or nil
end

---The update of an outermost graph, during which parameters gather their gradients.
---@class nerv.UpdateScope
---@field owner? table who will apply them
---@field rows integer by which gradients are divided
---@field factor? nerv.Matrix double 1 x 1, by which they are multiplied too
---@field guard? nerv.Matrix
---@field direct table<nerv.Param, true> those with a single gradient, which need not be summed
---@field clip? {limit: number, clipped: nerv.Matrix} the second is a double 1 x 1 to work in; it takes a guard
---@field accumulates? boolean the sums outlast the scope, and grow with the next one's
---@field sums? nerv.GradientSums see optimizer.summing_together
---@field gradient_of? fun(param: nerv.MatrixParam): nerv.Matrix where each is gathered, for a sum over ranks
---@field gathered table the parameters that have gradients to apply, as a list and a set

---@type nerv.UpdateScope?
optimizer.scope = nil

---Calls `action` inside a scope. Gradients that it has gathered and not applied are then discarded, unless it
---accumulates them and has succeeded.
---@param scope nerv.UpdateScope
---@param action fun()
function optimizer.within(scope, action)
    local outer = optimizer.scope
    optimizer.scope = scope
    local ok, message = pcall(action)
    optimizer.scope = outer
    for _, param in ipairs(ok and scope.accumulates and {} or scope.gathered) do
        param.gradient = nil
    end
    if not ok then
        error(message, 0)
    end
end

---@param param nerv.MatrixParam
---@param field string
---@return nerv.Matrix state shaped like the weights, and at first zero
local function state_of(param, field)
    local state, weight = param[field], param.trans
    if
        getmetatable(state) ~= getmetatable(weight)
        or state:nrow() ~= weight:nrow()
        or state:ncol() ~= weight:ncol()
    then
        state = weight:create()
        param[field] = state
    end
    return state
end
optimizer.state_of = state_of

---Creates what the rule keeps for a parameter, unless it is there.
---@param param nerv.MatrixParam
---@return nerv.Matrix first
---@return nerv.Matrix? second
function optimizer.moments(param)
    local first = state_of(param, "first_moment")
    return first, optimizer.gconf_of(param).optimizer == "adamw" and state_of(param, "second_moment") or nil
end

---@param scope nerv.UpdateScope
---@return boolean
local function waits_for_all(scope)
    return not not (scope.clip or scope.accumulates or scope.gradient_of)
end

---Whether a parameter's gradient may be applied as it is made, and never be stored.
---@param param nerv.MatrixParam
---@return boolean
function optimizer.steps_at_once(param)
    local scope = optimizer.scope
    return not scope or scope.direct[param] and not waits_for_all(scope)
end

---Where a parameter's gradient waits for the end of the current scope.
---@param param nerv.MatrixParam
---@return nerv.Matrix
---@return boolean is_sum whether it is to be added to, and is zero at first; otherwise it is to be overwritten
function optimizer.gathered(param)
    local scope = assert(optimizer.scope)
    local gathered, is_sum = scope.gathered, scope.accumulates or not scope.direct[param]
    if not gathered[param] then
        gathered[param], gathered[#gathered + 1] = true, param
    end
    return scope.gradient_of and scope.gradient_of(param) or state_of(param, is_sum and "gradient" or "partial"), is_sum
end

---Calls `action`, and returns the parameters whose gradients it has added to and not applied.
---@param action fun()
---@return nerv.MatrixParam[]
function optimizer.gathered_during(action)
    local scope = optimizer.scope or {}
    local before = scope.gathered
    scope.gathered = {}
    local ok, message = pcall(action)
    local during = scope.gathered
    scope.gathered = before
    if not ok then
        error(message, 0)
    end
    return during
end

---Calls `action`, and then sums the gradients that it has deferred. They are applied too, unless they have to wait for
---the others.
---@param direct table<nerv.Param, true> the caller's; in an outer graph's scope, more gradients may come for those
---@param action fun()
function optimizer.summing_together(direct, action)
    local scope = assert(optimizer.scope)
    if scope.direct ~= direct then
        return action()
    end
    local function sum()
        scope.sums = { list = {}, adds = scope.accumulates, tf32 = true }
        action()
        core.sum_gradients(scope.sums)
        scope.sums = nil
    end
    if waits_for_all(scope) then
        return sum()
    end
    optimizer.gathered_during(function()
        sum()
        optimizer.apply_gathered()
    end)
end

---Leaves the gradient input' error, or a bias's without an input, to optimizer.summing_together, if that can take it.
---@param param nerv.MatrixParam
---@param error nerv.Matrix
---@param input? nerv.Matrix
---@return boolean deferred
function optimizer.defer(param, error, input)
    local scope = optimizer.scope
    local sums = scope and scope.direct[param] and scope.sums
    if not sums then
        return false
    end
    local field, terms = input and "weight" or "bias", sums.list[#sums.list]
    if not (terms and rawequal(terms.error, error) and not terms[field]) then -- a layer's two go together
        terms = { error = error }
        table.insert(sums.list, terms)
    end
    terms[field], terms.input = optimizer.gathered(param), input or terms.input
    sums.tf32 = sums.tf32 and param.gconf.precision == "tf32"
    return true
end

---AdamW's count of steps is `param.steps` plus that of the guard in use, so a change of guards has to carry it over.
---@param param nerv.MatrixParam
---@param guard? nerv.Matrix
local function change_guard(param, guard)
    param.steps = param.steps and param.steps + guards.steps(param.guard) - guards.steps(guard) or 0
    param.guard = guard
end

---Describes a parameter's next step, for core.
---@param param nerv.MatrixParam
---@param rows integer
---@return nerv.UpdateArgs
local function begin_step(param, rows)
    local scope, weight = optimizer.scope or {}, param.trans
    local first, second = optimizer.moments(param)
    if second and not rawequal(param.guard, scope.guard) then
        change_guard(param, scope.guard)
    end
    return {
        weight = weight,
        first = first,
        second = second,
        rounded = param.rounded and param:weights_as("bf16"),
        settings = optimizer.settings(param.gconf, weight.place),
        guard = scope.guard,
        factor = scope.clip and scope.clip.clipped or scope.factor,
        scale = 1 / rows,
        steps = param.steps,
        decays = param.decays,
    }
end

---@param param nerv.MatrixParam
---@param update nerv.UpdateArgs
local function end_step(param, update)
    param:mark_rounded()
    if update.second and not update.guard then -- a guard counts the steps itself, on the device
        param.steps = (param.steps or 0) + 1
    end
end

---Takes one step, with a gradient summed over `rows` frames: a matrix, or the product a' b.
---@param param nerv.MatrixParam
---@param rows integer
---@param a nerv.Matrix
---@param b? nerv.Matrix
---@param taps? nerv.Taps
function optimizer.step(param, rows, a, b, taps)
    if rows == 0 then
        return
    end
    local update = begin_step(param, rows)
    if b then
        local tf32 = param.gconf.precision == "tf32"
        core.mul({ a = a, b = b, transpose_a = true, taps = taps, update = update, tf32 = tf32 })
    else
        core.apply_gradient(update, a)
    end
    end_step(param, update)
end

---Clips, applies and clears all that the current scope has gathered.
function optimizer.apply_gathered()
    local scope, updates, gradients = assert(optimizer.scope), {}, {}
    if scope.rows == 0 or #scope.gathered == 0 then
        return
    end
    for i, param in ipairs(scope.gathered) do
        updates[i] = begin_step(param, scope.rows)
        updates[i].gradient, updates[i].clears = optimizer.gathered(param)
        gradients[i] = updates[i].gradient
    end
    if scope.clip then
        core.clip_gradients({
            clipped = scope.clip.clipped,
            gradients = gradients,
            factor = scope.factor,
            guard = scope.guard,
            scale = 1 / scope.rows,
            limit = scope.clip.limit,
        })
    end
    core.apply_gradients(updates)
    for i, param in ipairs(scope.gathered) do
        end_step(param, updates[i])
    end
    scope.gathered = {}
end

return optimizer
