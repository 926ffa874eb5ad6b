---A network's weights to and from a safetensors file of PyTorch's state dict (docs/pytorch.md).
local Gated = require("nerv.layers.gated")
local chain = require("nerv.model.chain")
local check = require("nerv.check")
local class = require("nerv.class")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local safetensors = require("nerv.safetensors")
local weights = require("nerv.model.weights")

---PyTorch's name for each of our layers or parameters: a module, a pattern in which "*" stands for a tensor's own name,
---a list of those that share out a layer's outputs, or false for none.
---@alias nerv.TorchNames table<string, string|string[]|false>

---One of PyTorch's tensors. As a matrix, it has a row for each place in its first dimension, or is a row.
---@class nerv.TorchTensor
---@field name string
---@field shape integer[]
---@field get fun(): nerv.Matrix
---@field set fun(values: nerv.Matrix) is called in the order of the list
---@field is_bias? boolean it is zero where a module has none
---@field suffix? string follows the pattern

local pytorch = {}

---@param name string
---@param row nerv.Matrix
---@return nerv.TorchTensor
local function vector(name, row)
    local tensor = { name = name, shape = { row:ncol() }, is_bias = name:find("^bias") ~= nil }
    function tensor.get()
        return row
    end
    function tensor.set(values)
        row:convert(values)
    end
    return tensor
end

---@param name string
---@param m nerv.Matrix with a row for each tap and input
---@param ... integer the sides of the kernel, if it has one
---@return nerv.TorchTensor
local function product(name, m, ...)
    local taps = (select(1, ...) or 1) * (select(2, ...) or 1)
    local tensor = { name = name, shape = { m:ncol(), m:nrow() / taps, ... } }
    function tensor.get()
        return weights.by_filter(m, taps)
    end
    function tensor.set(values)
        m:convert(weights.interleaved(values, m:nrow() / taps):trans())
    end
    return tensor
end

---@param name string
---@param m nerv.Matrix
---@return nerv.TorchTensor
local function unchanged(name, m)
    local tensor = vector(name, m)
    tensor.shape = m:nrow() > 1 and { m:nrow(), m:ncol() } or tensor.shape
    return tensor
end

---PyTorch's second bias is added to ours, except for the part that a GRU's reset gate multiplies.
---@param own table<string, nerv.Matrix>
---@return nerv.TorchTensor
local function second_bias(own)
    local tensor = vector("bias_hh", weights.second_bias(own))
    function tensor.set(values)
        local added = own.bp:cols(0, own.bp:ncol() - (own.inner_bias and own.inner_bias:ncol() or 0))
        added:add(added, matrix.as(values:cols(0, added:ncol()), getmetatable(added)))
        if own.inner_bias then
            own.inner_bias:convert(values:cols(added:ncol()))
        end
    end
    return tensor
end

---@param layer nerv.GatedLayer
---@return nerv.TorchTensor[]
local function recurrent(layer)
    local tensors = {}
    for direction = 1, layer.directions do
        local own = weights.of_direction(layer, direction)
        for _, tensor in ipairs({
            product("weight_ih", own.ltp),
            product("weight_hh", own.recurrent),
            vector("bias_ih", own.bp),
            second_bias(own),
            own.projection and product("weight_hr", own.projection),
        }) do
            tensors[#tensors + 1], tensor.suffix = tensor, Gated.SUFFIXES[direction]
        end
    end
    return tensors
end

---@param layer any
---@param ... integer the sides of its kernel
---@return nerv.TorchTensor[]
local function linear(layer, ...)
    return { product("weight", layer.ltp.trans, ...), layer.bp and vector("bias", layer.bp.trans) }
end

---@param layer any
---@return nerv.TorchTensor[]? tensors nil if PyTorch has no such module
local function tensors_of(layer)
    local function is(name)
        return class.is_type(layer, "nerv." .. name .. "Layer")
    end
    if is("Affine") then
        return linear(layer)
    elseif is("TDNN") then
        return linear(layer, layer.taps.count)
    elseif is("Depthwise") then
        return linear(layer, layer.ltp.trans:nrow())
    elseif is("Conv2D") then
        return linear(layer, layer.time.size, layer.frequency.size)
    elseif is("Gated") then
        return recurrent(layer)
    elseif is("Embedding") then
        return { unchanged("weight", layer.ltp.trans) }
    elseif is("Norm") then
        local tensors = { vector("weight", layer.gain.trans), vector("bias", layer.bias.trans) }
        tensors[3] = layer.running_mean and vector("running_mean", layer.running_mean.trans)
        tensors[4] = layer.running_variance and vector("running_var", layer.running_variance.trans)
        return tensors
    end
end

---What has a name of its own: a layer that PyTorch has a module for, or else a parameter.
---@alias nerv.TorchPart {id: string, tensors: nerv.TorchTensor[], pattern: string}

---A layer that shares only some of its parameters is a whole module, as in a state dict with tied weights.
---@param params nerv.Param[] a layer's
---@param taken table<nerv.Param, true>
---@return boolean
local function has_own_param(params, taken)
    for _, param in ipairs(params) do
        if not taken[param] then
            return true
        end
    end
    return false
end

---@param network nerv.Layer
---@param parts nerv.TorchPart[] is added to
---@param taken table<nerv.Param, true> the parameters of those
---@return nerv.TorchPart[]
local function gather_parts(network, parts, taken)
    for _, layer in ipairs(chain.layers(network)) do
        ---@cast layer any
        local params, tensors = layer:get_params():sorted(), tensors_of(layer)
        if class.is_type(layer, "nerv.RecurrentLayer") then
            gather_parts(layer.cell, parts, taken)
        elseif tensors and has_own_param(params, taken) then
            local pattern = layer.gate_count and "%s.*_l0" or "%s.*"
            parts[#parts + 1] = { id = layer.id, tensors = tensors, pattern = pattern }
        end
        for _, param in ipairs(params) do
            local is_extra = param == layer.peepholes or param == layer.peepholes_reverse
            if not taken[param] and (is_extra or not tensors) then
                parts[#parts + 1] = { id = param.id, tensors = { unchanged("", param.trans) }, pattern = "%s" }
            end
            taken[param] = true
        end
    end
    return parts
end

---Each of a network's tensors, with its names in the file and the shape that it has under each.
---@param network nerv.Layer
---@param names? nerv.TorchNames
---@return {id: string, tensor: nerv.TorchTensor, names: string[], shape: integer[]}[]
local function entries_of(network, names)
    check.that(class.is_type(network, "nerv.Layer"), network, "the network", "a layer")
    local parts, ids, owners, entries = gather_parts(network, {}, {}), {}, {}, {}
    for _, part in ipairs(parts) do
        ids[part.id] = true
    end
    check.known_keys(names or {}, ids, "the names")
    for _, part in ipairs(parts) do
        local given = (names or {})[part.id]
        local modules = given == nil and { part.id } or type(given) == "table" and given or { given }
        for _, tensor in ipairs(given ~= false and part.tensors or {}) do
            local entry = { id = part.id, tensor = tensor, names = {}, shape = { unpack(tensor.shape) } }
            entry.shape[1] = entry.shape[1] / #modules
            local where = ('the name of "%s"'):format(part.id)
            check.that(entry.shape[1] % 1 == 0, #modules, where .. ": its length", "a divisor of " .. tensor.shape[1])
            for i, module in ipairs(modules) do
                check.that(type(module) == "string", module, where, "a string, a list of those, or false")
                ---@cast module string
                local pattern = module:find("*", 1, true) and module or part.pattern:format(module)
                local name = pattern:gsub("%*", tensor.name) .. (tensor.suffix or "")
                if owners[name] then
                    check.fail('"%s" and "%s" would both be "%s"; each needs its own name', owners[name], part.id, name)
                end
                entry.names[i], owners[name] = name, part.id
            end
            entries[#entries + 1] = entry
        end
    end
    return entries
end

---Writes a file for `load_state_dict`, atomically.
---@param network nerv.Layer
---@param path string
---@param names? nerv.TorchNames by default, the ids
function pytorch.save(network, path, names)
    local tensors, shapes = {}, {}
    for _, entry in ipairs(entries_of(network, names)) do
        local whole, size = entry.tensor.get(), entry.shape[1]
        for i, name in ipairs(entry.names) do
            local cut = #entry.shape == 1 and whole.cols or whole.rows
            tensors[name], shapes[name] = cut(whole, (i - 1) * size, i * size), entry.shape
        end
    end
    safetensors.save(path, tensors, { format = "pt" }, shapes)
end

---@param shape integer[]
---@return string the same without its sizes of 1, so that a pointwise convolution is a linear layer
local function squeezed(shape)
    return (("x%sx"):format(table.concat(shape, "x")):gsub("x1%f[x]", ""))
end

---@param stored? nerv.Matrix as safetensors.load gives it; nil for zeros
---@param shape integer[] with as many elements
---@return nerv.Matrix doubles in the rows that a nerv.TorchTensor of that shape has
local function reshaped(stored, shape)
    local nrow, count = #shape == 1 and 1 or shape[1], stored and stored:nrow() * stored:ncol() or shape[1]
    local result = matrix.class("host", "double")(nrow, count / nrow)
    if stored and stored:nrow() == nrow then
        result:convert(stored)
    elseif stored then
        result:generate(function(i, j)
            return stored:get_elem(i * result:ncol() + j)
        end)
    end
    return result
end

---Replaces a network's weights, or none of them if the file does not fit.
---@param network nerv.Layer
---@param path string
---@param names? nerv.TorchNames by default, the ids
---@return string[] unused the file's other tensors
function pytorch.load(network, path, names)
    local entries, values, unused = entries_of(network, names), {}, {}
    local tensors, _, shapes = safetensors.load(path)
    for i, entry in ipairs(entries) do
        local pieces = {}
        for j, name in ipairs(entry.names) do
            if not (tensors[name] or entry.tensor.is_bias) then
                check.fail('%s has no "%s" for "%s"; %s', path, name, entry.id, check.suggest(name, shapes))
            elseif tensors[name] and squeezed(shapes[name]) ~= squeezed(entry.shape) then
                local found, needed = table.concat(shapes[name], ", "), table.concat(entry.shape, ", ")
                check.fail('%s: "%s" has the shape [%s]; "%s" needs [%s]', path, name, found, entry.id, needed)
            end
            pieces[j], tensors[name] = reshaped(tensors[name], entry.shape), nil
        end
        values[i] = matrix.concat(pieces, #entry.shape == 1 and "cols" or "rows")
    end
    for i, entry in ipairs(entries) do
        entry.tensor.set(values[i])
    end
    for _, name in ipairs(check.sorted_keys(tensors)) do
        unused[#unused + 1] = not name:find("num_batches_tracked$") and name or nil
    end
    if unused[1] then
        log.warning('%s: %d of its tensors are not used, such as "%s"', path, #unused, unused[1])
    end
    return unused
end

return pytorch
