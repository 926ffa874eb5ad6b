---What stands between NERV's three calls and the methods of a built-in layer: a check of the lists, or a whole plan.
local check = require("nerv.check")
local matrix = require("nerv.matrix")

local layer_calls = {}

---Each call, with the names of the lists that it takes before `batch`.
layer_calls.PHASES = {
    propagate = { "input", "output" },
    back_propagate = { "bp_err", "next_bp_err", "input", "output" },
    update = { "bp_err", "input", "output" },
}

---A matrix would pass for a list, of its rows.
---@param layer nerv.Layer
---@param list any may be left out where it would be empty
---@param name string
---@param ports integer how many matrices it has to hold
---@return nerv.Matrix[]
function layer_calls.check_list(layer, list, name, ports)
    list = list == nil and {} or layer:check(type(list) == "table", list, name, "a list of matrices")
    for port = 1, ports do
        if type(list[port]) ~= "userdata" then
            matrix.check(list[port], ('layer "%s": %s[%d]'):format(layer.id, name, port))
        end
    end
    return list
end

---A method that is sure of its lists, and of the matrices in them that the traits say it uses.
---@param phase "propagate"|"back_propagate"
---@param traits nerv.Traits
---@param method function
---@return function
function layer_calls.checked(phase, traits, method)
    local check_list, reads = layer_calls.check_list, traits.backward_reads
    local reads_input, reads_output = reads == "input" or reads == "both", reads == "output" or reads == "both"
    ---A subclass that calls on the method may have more ports than it passes on.
    local function count_ports(layer)
        local own = layer[phase] == traits.methods[phase]
        return own and #layer.dim_in or 0, own and not traits.loss and #layer.dim_out or 0
    end
    if phase == "propagate" then
        return function(self, input, output, ...)
            local inputs, outputs = count_ports(self)
            input, output = check_list(self, input, "input", inputs), check_list(self, output, "output", outputs)
            return method(self, input, output, ...)
        end
    end
    return function(self, bp_err, next_bp_err, input, output, ...)
        local inputs, outputs = count_ports(self)
        bp_err = check_list(self, bp_err, "bp_err", outputs)
        next_bp_err = check_list(self, next_bp_err, "next_bp_err", 0)
        input = check_list(self, input, "input", reads_input and inputs or 0)
        output = check_list(self, output, "output", reads_output and outputs or 0)
        return method(self, bp_err, next_bp_err, input, output, ...)
    end
end

---A method that runs through a plan of the layer's own, unless a plan is calling it.
---@param phase string
---@param in_plan? function
---@return function
function layer_calls.planned(phase, in_plan)
    local names = layer_calls.PHASES[phase]
    return function(self, ...)
        local batch = select(#names + 1, ...)
        check.that(not batch or type(batch) == "table", batch, "the batch", "a table such as {lengths = ...}")
        if in_plan and batch and batch.layout then
            return in_plan(self, ...)
        end
        local lists = {}
        for i, name in ipairs(names) do
            lists[name] = layer_calls.check_list(self, (select(i, ...)), name, 0)
        end
        require("nerv.plan.calls")(self, phase, lists, batch)
    end
end

return layer_calls
