---Checks a layer's back_propagate and update against finite differences of its propagate, in double.
local Layer = require("nerv.layer")
local Shape = require("nerv.plan.shape")
local check = require("nerv.check")
local class = require("nerv.class")
local graphs = require("nerv.plan.graph")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local optimizer = require("nerv.optimizer")
local precision = require("nerv.precision")

local STEP, TOLERANCE, MAX_PROBES, ROWS = 1e-6, 1e-6, 64, 5

---@class nerv.GradcheckOptions
---@field rows? integer 5 by default
---@field lengths? integer[] of utterances, in place of `rows`
---@field input? table<integer, nerv.Matrix> by port; random by default, with valid labels and targets for losses
---@field constant? table<integer, boolean> ports that have no gradient, besides labels and cross-entropy targets
---@field tolerance? number 1e-6 by default, relative to the largest gradient in a matrix

---Where a wire ends, perhaps through forks, as labels, tokens, or a cross-entropy's targets or weights: those have no
---gradient.
---@param wire nerv.Wire
---@return nerv.Wire?
local function constant_use(wire)
    local node = wire.to
    if not node then
        return nil
    end
    for _, branch in ipairs(graphs.is_fork(node) and node.outputs or {}) do
        local use = constant_use(branch)
        if use then
            return use
        end
    end
    local layer = node.layer
    local looks_up = class.is_type(layer, "nerv.OneHotLayer") or class.is_type(layer, "nerv.EmbeddingLayer")
    local is_target = graphs.carries_labels(wire) or class.is_type(layer, "nerv.SoftmaxCELayer")
    return (looks_up or is_target and node.inputs[1] ~= wire) and wire or nil
end

---@param use nerv.Wire that `constant_use` has given
---@return integer? count of the labels or tokens, if it carries such
local function classes_at(use)
    local node = assert(use.to)
    if class.is_type(node.layer, "nerv.EmbeddingLayer") then
        local layer = node.layer --[[@as nerv.EmbeddingLayer]]
        return layer.ltp.trans:nrow()
    end
    return node.inputs[1] == use and node.outputs[1].width or graphs.carries_labels(use) and node.inputs[1].width or nil
end

---@param wire nerv.Wire
---@param double nerv.MatrixClass
---@param rows integer
---@param seed integer
---@return nerv.Matrix
local function sample(wire, double, rows, seed)
    local m, use = double(rows, wire.width), constant_use(wire)
    local node, classes = use and use.to, use and classes_at(use)
    m:fill_normal(0, 1, seed)
    if node and classes then
        m:fill_uniform(class.is_type(node.layer, "nerv.CTCLayer") and 1 or 0, classes, seed)
        return m:to(nil, "int"):to(nil, "double")
    elseif node and node.inputs[2] == use then
        m:softmax(m)
    elseif node then
        m:abs(m)
    end
    return m
end

---What a layer's output, or a loss's total, is multiplied by in the objective whose gradient it sends back.
---@param layer nerv.Layer?
---@return number
local function weight_of(layer)
    return class.is_type(layer, "nerv.LossLayer") and layer --[[@as nerv.LossLayer]].weight or 1
end

---@param name string
---@param values nerv.Matrix
---@param gradient nerv.Matrix
---@param objective fun(): number
---@param tolerance number
---@return number error
local function compare(name, values, gradient, objective, tolerance)
    local size, worst = values:nrow() * values:ncol(), 0
    local order, scale = matrix.class("host", "int").perm_gen(size, 1), 1e-3
    for _, row in ipairs(gradient:rows():to_table()) do
        for _, value in ipairs(row) do
            scale = math.max(scale, math.abs(value))
        end
    end
    for probe = 0, math.min(size, MAX_PROBES) - 1 do
        local k = order:get_elem(probe)
        local value, found = values:get_elem(k), gradient:get_elem(k)
        values:set_elem(k, value + STEP)
        local above = objective()
        values:set_elem(k, value - STEP)
        local expected = (above - objective()) / (2 * STEP)
        values:set_elem(k, value)
        local deviation = math.abs(found - expected) / scale
        if deviation > tolerance or deviation ~= deviation then
            local row, col = math.floor(k / values:ncol()), k % values:ncol()
            local format = "the gradient of %s at [%d][%d] is %.9g; finite differences give %.9g"
            check.fail(format, name, row, col, found, expected)
        end
        worst = math.max(worst, deviation)
    end
    return worst
end

---A user's layer may hold a parameter that it does not train, but may as well have forgotten it.
---@param graph nerv.Graph
---@param gathered table<nerv.Param, true>
local function warn_of_unchecked(graph, gathered)
    for _, node in ipairs(graph.nodes) do
        for _, param in ipairs(not node.traits and node.layer:get_params():sorted() or {}) do
            if not (gathered[param] or param.frozen or param.statistic) then
                local format = 'gradcheck: layer "%s" gives "%s" no gradient; call its update, or mark it frozen'
                log.warning(format, node.name, param.id)
            end
        end
    end
end

---@param layer nerv.Layer
---@param double nerv.MatrixClass
---@param options nerv.GradcheckOptions
---@return number
local function run(layer, double, options)
    local given, graph = options.input or {}, graphs.flatten(layer)
    local lengths = options.lengths or { given[1] and given[1]:nrow() or options.rows or ROWS }
    local rows = check.integer(Shape.check_lengths(lengths), "the number of rows", 1)
    local input, output, bp_err, next_bp_err = {}, {}, {}, {}
    for port, wire in ipairs(graph.inputs) do
        local height = Shape.measure(lengths, wire.stride or 1)
        input[port] = given[port] and matrix.copy_as(given[port], double) or sample(wire, double, height, port)
        next_bp_err[port] = double(height, wire.width)
    end
    for port, wire in ipairs(graph.outputs) do
        local height = Shape.measure(lengths, wire.stride or 1)
        output[port], bp_err[port] = double(height, wire.width), sample(wire, double, height, 1000 + port)
    end
    local batch = { rows = rows, lengths = lengths, training = true, same_noise = true }

    ---The outputs weighted by bp_err, and the losses that have no output.
    local function objective()
        for _, node in ipairs(graph.nodes) do -- these alone can remember a pass; the graph keeps its plan
            if not node.traits or node.traits.loss then
                Layer.prepare(node.layer, rows)
            end
        end
        layer:propagate(input, output, batch)
        local sum = 0
        for port, wire in ipairs(graph.outputs) do
            local terms, source = output[port]:create(), wire.from and wire.from.layer
            terms:mul_elem(output[port], bp_err[port])
            sum = sum + (source and source.negates_output and -1 or 1) * weight_of(source) * terms:sum()
        end
        local counted = {}
        for _, node in ipairs(graph.nodes) do
            if #node.outputs == 0 and class.is_type(node.layer, "nerv.LossLayer") and not counted[node.layer] then
                local loss = node.layer --[[@as nerv.LossLayer]]
                sum, counted[loss] = sum + loss.weight * loss:total(0), true
            end
        end
        return sum
    end

    Layer.prepare(layer, rows)
    objective()
    layer:back_propagate(bp_err, next_bp_err, input, output, batch)
    local scope, subjects = { rows = rows, direct = {}, gathered = {} }, {}
    optimizer.within(scope, function()
        layer:update(bp_err, input, output, batch)
        for _, param in ipairs(scope.gathered) do
            subjects[#subjects + 1] = { ('parameter "%s"'):format(param.id), param.trans, param.gradient }
        end
    end)
    warn_of_unchecked(graph, scope.gathered)
    for port, wire in ipairs(graph.inputs) do
        if not (constant_use(wire) or options.constant and options.constant[port]) then
            subjects[#subjects + 1] = { "input " .. port, input[port], next_bp_err[port] }
        end
    end
    local worst = 0
    for _, subject in ipairs(subjects) do
        worst = math.max(worst, compare(subject[1], subject[2], subject[3], objective, options.tolerance or TOLERANCE))
    end
    return worst
end

---@param options nerv.GradcheckOptions
local function check_options(options)
    check.known_keys(options, { rows = 1, lengths = 1, input = 1, constant = 1, tolerance = 1 }, "gradcheck")
    check.integer(options.rows or ROWS, "gradcheck: rows", 1)
    check.within(options.tolerance or TOLERANCE, "gradcheck: tolerance", 0, 1e30)
    for _, name in ipairs({ "input", "constant" }) do
        check.that(type(options[name] or {}) == "table", options[name], "gradcheck: " .. name, "a table by port")
    end
    for port, m in pairs(options.input or {}) do
        matrix.check(m, ("gradcheck: input[%s]"):format(port))
    end
end

---Raises an error that names the first wrong gradient. A float layer is checked on double copies of its weights,
---which are left as they were.
---@param layer nerv.Layer
---@param options? nerv.GradcheckOptions
---@return number error the largest, relative
return function(layer, options)
    check.that(class.is_type(layer, "nerv.Layer"), layer, "gradcheck: the argument", "a layer")
    check_options(options or {})
    local gconf, originals = layer.gconf or {}, {}
    local own_class, batch_size = gconf.cumat_type, layer.__batch_size or gconf.batch_size or ROWS
    local double = matrix.class(precision.real_class(gconf).place, "double")
    for _, param in pairs(layer:get_params().params) do
        if class.is_type(param, "nerv.MatrixParam") then
            ---@cast param nerv.MatrixParam
            originals[param] = { trans = param.trans, update = rawget(param, "update") }
            param.trans = matrix.copy_as(param:checked_trans(), double)
            param.update = class.get("nerv.MatrixParam").update -- one of its own would apply the gradient unseen
        end
    end
    gconf.cumat_type = double
    local ok, result = pcall(run, layer, double, options or {})
    gconf.cumat_type = own_class
    for param, original in pairs(originals) do
        param.trans, param.update = original.trans, original.update
    end
    if not ok then
        check.rethrow(result, ('gradcheck of "%s"'):format(tostring(layer.id)))
    end
    if own_class then
        Layer.prepare(layer, batch_size) -- with buffers of its own type again
    end
    return result
end
