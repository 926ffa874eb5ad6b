---Between models and the components of Kaldi's nnet1 networks.
local Frontend = require("nerv.frontend")
local Layer = require("nerv.layer")
local chain = require("nerv.model.chain")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local nnet1_file = require("nerv.model.nnet1_file")
local nnet1_lstm = require("nerv.model.nnet1_lstm")
local params = require("nerv.param")
local weights = require("nerv.model.weights")

local nnet1 = {}

---The class that each kind of component becomes, and the parameter that takes its one vector.
---@type table<string, {[1]: string, row?: string}>
local LAYERS = {
    AffineTransform = { "nerv.AffineLayer" },
    Sigmoid = { "nerv.SigmoidLayer" },
    Tanh = { "nerv.TanhLayer" },
    Softmax = { "nerv.SoftmaxLayer" },
    ParametricRelu = { "nerv.ReLULayer" },
    Dropout = { "nerv.DropoutLayer" },
    Splice = { "nerv.model.Splice" },
    AddShift = { "nerv.BiasLayer", row = "bias" },
    Rescale = { "nerv.WindowLayer", row = "window" },
}

---@param width integer
---@return nerv.Matrix
local function zeros(width)
    return matrix.class("host", "float")(1, width)
end

-- ---- From Kaldi ----

---@param component nerv.Component
---@param id string
---@param gconf table
---@return nerv.Layer
local function to_layer(component, id, gconf)
    local kind, options = component.kind, component.options
    if options.CellDim then
        return nnet1_lstm.to_layer(component, id, gconf)
    end
    local conf = { dim_in = { component.inputs }, dim_out = { component.outputs }, offsets = component.offsets }
    local function param(cls, name, values, info)
        local made = cls(id .. "." .. name, gconf)
        made.trans, made.info = values:to("cuda"), info
        return made
    end
    if kind == "LinearTransform" then
        kind, component[2], options.BiasLearnRateCoef = "AffineTransform", zeros(component.outputs), 0
    end
    local row = LAYERS[kind].row
    if row then
        conf[row] = param(class.get("nerv.MatrixParam"), row, component[1])
    elseif kind == "AffineTransform" then
        conf.ltp = param(params.LinearTrans, "weight", component[1]:trans(), next(options) and { nnet1 = options })
        conf.bp = param(params.Bias, "bias", component[2])
    elseif kind == "Dropout" then
        conf.rate = options.DropoutRate or (1 - (options.DropoutRetention or 0.5))
    elseif kind == "ParametricRelu" and (component[1] - 1):norm() + component[2]:norm() ~= 0 then
        check.fail("its slopes are not those of a plain ReLU; they need to be 1 and 0")
    end
    return class.get(LAYERS[kind][1])(id, gconf, conf)
end

---Builds the layers of a file, after those that there are.
---@param layers nerv.Layer[]
---@param name string
---@param gconf table
local function append_layers(layers, name, gconf)
    for i, component in ipairs(nnet1_file.read(name)) do
        local where, last = ("%s: component %d, <%s>"):format(name, i, component.kind), layers[#layers]
        if last and last.dim_out[1] ~= component.inputs then
            check.fail("%s takes %d columns, but the one before it gives %d", where, component.inputs, last.dim_out[1])
        end
        local id = component.kind:gsub("Transform$", ""):gsub("Projected$", ""):lower() .. #layers + 1
        layers[#layers + 1] = check.context(where, to_layer, component, id, gconf)
    end
end

---A first Splice of the usual kind becomes the frontend's context. Any other Splice has to see whole utterances, so
---the transform reaches as far as the last one.
---@param name string a path, "-" or "command |"
---@param transform_name? string likewise, of the feature transform
---@return nerv.ModelParts
function nnet1.read(name, transform_name)
    local layers, gconf = {}, { cumat_type = matrix.class("compute", "float") }
    if transform_name then
        append_layers(layers, transform_name, gconf)
    end
    local transformed, last_splice = #layers, 0
    append_layers(layers, name, gconf)
    check.that(#layers > 0, 0, name .. ": the number of components", "at least 1")
    for i, layer in ipairs(layers) do
        last_splice = class.is_type(layer, "nerv.model.Splice") and i or last_splice
    end
    local first, frontend = 1, { dim = layers[1].dim_in[1], cmvn = "none" }
    if last_splice == 1 then
        local splice = layers[1] --[[@as nerv.model.Splice]]
        local context = splice.left_context
        if table.concat(splice.offsets, " ") == table.concat(weights.offsets(-context, context), " ") then
            first, frontend.context = 2, context
        end
    end
    transformed = math.max(transformed, last_splice)
    if transformed == #layers then -- a model needs a network, if only one that changes nothing
        local widths = layers[#layers].dim_out
        layers[#layers + 1] =
            class.get("nerv.CombinerLayer")("output", gconf, { dim_in = widths, dim_out = widths, lambda = { 1 } })
    end
    return {
        frontend = Frontend(frontend),
        transform = transformed >= first and chain.join("transform", gconf, { unpack(layers, first, transformed) })
            or nil,
        network = chain.join("network", gconf, { unpack(layers, transformed + 1) }),
        logits = false,
    }
end

-- ---- To Kaldi ----

---@param kind string
---@param inputs integer
---@param outputs integer
---@param ... nerv.Matrix
---@return nerv.Component
local function new_component(kind, inputs, outputs, ...)
    return { kind = kind, inputs = inputs, outputs = outputs, options = {}, ... }
end

---One that Kaldi's trainers leave as it is.
---@param kind string
---@param values nerv.Matrix
---@return nerv.Component
local function fixed(kind, values)
    local inputs = values:ncol()
    local component = new_component(kind, inputs, kind == "LinearTransform" and values:nrow() or inputs, values)
    component.options.LearnRateCoef = 0
    return component
end

---@param width integer
---@param offsets integer[]
---@return nerv.Component
local function splice(width, offsets)
    local component = new_component("Splice", width, width * #offsets)
    component.offsets = offsets
    return component
end

---@param param nerv.MatrixParam
---@return table<string, number> options of the component that it was imported from, if any
local function kept_options(param)
    local kept, options = type(param.info) == "table" and param.info.nnet1, {}
    for name, value in pairs(type(kept) == "table" and kept or {}) do
        options[name] = tonumber(value)
    end
    return options
end

---@param layer any
---@return nerv.Component? component nil for a layer that changes nothing
local function to_component(layer)
    local inputs, outputs = layer.dim_in[1], layer.dim_out[1]
    if layer.__typename == "nerv.model.Splice" then
        return splice(inputs, layer.offsets)
    elseif layer.__typename == "nerv.model.Rearrange" then
        return fixed("LinearTransform", weights.interleaved(weights.identity(inputs), layer.frames):trans())
    elseif layer.__typename == "nerv.LSTMLayer" then
        return nnet1_lstm.to_component(layer, kept_options(layer.ltp))
    elseif layer.__typename == "nerv.CombinerLayer" and #layer.dim_in == 1 and #layer.dim_out == 1 then
        return layer.lambda[1] ~= 1 and fixed("Rescale", zeros(inputs) + layer.lambda[1]) or nil
    end
    for kind, entry in pairs(Layer.traits_of(layer) and LAYERS or {}) do
        if class.is_type(layer, entry[1]) then
            local component = new_component(kind, inputs, outputs)
            if entry.row then
                return fixed(kind, layer[entry.row].trans)
            elseif kind == "AffineTransform" then
                component[1], component[2] = layer.ltp.trans:trans(), layer.bp.trans
                component.options = kept_options(layer.ltp)
            elseif kind == "ParametricRelu" then
                component[1], component[2] = zeros(inputs) + 1, zeros(inputs)
            end
            component.options.DropoutRate = layer.rate
            return component
        end
    end
    check.fail('layer "%s" is a %s, which nnet1 has no component for', tostring(layer.id), layer.__typename)
end

---@param frontend nerv.Frontend
---@return nerv.Component splice
---@return nerv.Component product
local function delta_components(frontend)
    local width, reach = frontend.raw_dim, frontend:delta_reach()
    local taps = 2 * reach + 1
    local product = matrix.class("host", "float")(frontend.frame_dim, width * taps)
    for i, weight in ipairs(weights.delta_filters(frontend):to_table()[1]) do
        local order, tap = math.floor((i - 1) / taps), (i - 1) % taps
        for j = 0, width - 1 do
            product[order * width + j][tap * width + j] = weight
        end
    end
    return splice(width, weights.offsets(-reach, reach)), fixed("LinearTransform", product)
end

---@param model nerv.Model
---@return nerv.Component[]
local function input_components(model)
    local frontend, context, components = model.frontend, model:context(), {}
    if frontend and frontend.deltas then
        components = { delta_components(frontend) }
    end
    if context > 0 then
        table.insert(components, splice(model:frame_dim(), weights.offsets(-context, context)))
    end
    if frontend and frontend.shift:norm() + (frontend.scale - 1):norm() ~= 0 then
        for _, step in ipairs({ { "AddShift", frontend.shift }, { "Rescale", frontend.scale } }) do
            local spliced = zeros(frontend:dim())
            spliced:expand_frm(step[2], context)
            table.insert(components, fixed(step[1], spliced))
        end
    end
    return components
end

---Everything but the making of features and CMVN by speaker or utterance, which nnet1 cannot express.
---@param model nerv.Model
---@return nerv.Component[] transform
---@return nerv.Component[] network
function nnet1.components(model)
    local transform, network = input_components(model), {}
    local body, logits = model:body()
    local rearrangement = model:rearrangement()
    transform[#transform + 1] = rearrangement and to_component(rearrangement)
    for _, layer in ipairs(chain.layers(model.transform)) do
        transform[#transform + 1] = to_component(layer)
    end
    for _, layer in ipairs(chain.layers(body)) do
        network[#network + 1] = to_component(layer)
    end
    local width = body.dim_out[1]
    network[#network + 1] = logits and new_component("Softmax", width, width) or nil
    return transform, network
end

return nnet1
