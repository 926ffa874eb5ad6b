---NERV's three calls on a graph or a sequence layer: each runs one phase of a plan, on the caller's matrices.
local Plan = require("nerv.plan")
local Shape = require("nerv.plan.shape")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")

local PORTS = {
    input = { side = "inputs" },
    output = { side = "outputs" },
    bp_err = { side = "outputs", gradient = true },
    next_bp_err = { side = "inputs", gradient = true },
}
local PREVIOUS = { back_propagate = "propagate", update = "back_propagate" }

---Whether a call cannot do without the matrix of a port. A user's layer at an output may be a loss, for all we know.
---@param phase string
---@param name string of the list
---@param wire nerv.Wire
---@return boolean
local function is_needed(phase, name, wire)
    local traits = wire.from and wire.from.traits
    if name == "output" then
        return phase == "propagate" and not (traits and traits.loss)
    elseif name == "bp_err" then
        return phase == "back_propagate" and traits ~= nil and not traits.loss
    end
    return name == "input"
end

---The "script" plan of a graph or a sequence layer, made anew unless its last one suits this input.
---@param layer nerv.Layer
---@param input nerv.Matrix[]
---@return nerv.Plan
local function plan_of(layer, input)
    local first = matrix.check(input[1], ('layer "%s": input[1]'):format(layer.id))
    local real = matrix.real_class(first)
    if not (layer.plan and layer.plan:suits(real, first:nrow())) then
        local batch_size = layer --[[@as nerv.DAGLayer]].batch_size
        layer.plan = Plan(layer, "script", real, math.max(first:nrow(), batch_size or 0))
    end
    return layer.plan
end

---@param network nerv.Layer
---@param phase string
---@param lists table<string, nerv.Matrix[]> the caller's arguments, by the names of PORTS
---@param batch? nerv.Batch
return function(network, phase, lists, batch)
    local plan, rows = plan_of(network, lists.input), lists.input[1]:nrow()
    local lengths = batch and batch.lengths
    if lengths and Shape.check_lengths(lengths) ~= rows then
        local format = 'layer "%s": the lengths add up to %d; they need to add up to %d, the rows of input[1]'
        check.fail(format, network.id, Shape.check_lengths(lengths), rows)
    end
    local shape = plan:bind(rows, lengths)
    local values = setmetatable({}, { __index = shape.values })
    for name, list in pairs(lists) do
        for port, wire in ipairs(plan.graph[PORTS[name].side]) do
            local m, gradient, height = list[port], PORTS[name].gradient, shape:rows_of(wire)
            local fits = class.is_type(m, "nerv.Matrix") and m:nrow() == height and m:ncol() == wire.width
            if not fits and (m or is_needed(phase, name, wire)) then
                local where = ('layer "%s": %s[%d]'):format(network.id, name, port)
                matrix.check(m, where)
                check.fail("%s is %dx%d; it needs to be %dx%d", where, m:nrow(), m:ncol(), height, wire.width)
            end
            if not gradient or wire.gradient then
                values[gradient and wire.gradient or wire] = m
            end
        end
    end

    plan.reached = phase ~= "propagate" and plan.reached or {}
    if PREVIOUS[phase] and plan.reached[PREVIOUS[phase]] ~= shape then
        check.fail('layer "%s": %s needs to follow %s on the same batch', network.id, phase, PREVIOUS[phase])
    end
    local own = { rows = rows, layouts = shape.layouts or false, layout = false }
    batch = setmetatable(own, { __index = batch or { training = true } })
    if phase == "update" then
        plan:updating(batch, function()
            plan:run(plan.phases.update, values, batch)
        end)
    else
        plan:run(plan.phases[phase], values, batch)
    end
    plan.reached[phase] = shape
end
