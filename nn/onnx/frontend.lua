---The stages of a nerv.Frontend that follow the features.
local matrix = require("nerv.matrix")
local transforms = require("nerv.transforms")

local LEAST_VARIANCE = 1e-20 -- as in nerv_norm_of

---@param x nerv.onnx.Signal
---@param reach integer
---@return nerv.onnx.Signal
local function with_context(x, reach)
    local offsets = {}
    for offset = -reach, reach do
        offsets[#offsets + 1] = offset
    end
    return x:spliced(offsets, "edge")
end

---A speaker's moments are inputs of the graph, as are an utterance's in a stream.
---@param frontend nerv.Frontend
---@param x nerv.onnx.Signal
---@return nerv.onnx.Signal
local function apply_cmvn(frontend, x)
    local timeline, op = x.timeline, x.timeline.op
    local function given(name)
        local rows = timeline.graph:input(name, "float", { timeline.batch and "batch" or 1, x.width })
        return op.Unsqueeze({ rows, { 1 } })
    end
    local mean, variance
    if frontend.cmvn == "speaker" or timeline.streams then
        mean, variance = given("mean"), frontend.norm_vars and given("variance")
    else
        mean, variance = x:moments()
    end
    local centred = op.Sub({ x:as("batch"), mean })
    if frontend.norm_vars then
        return x:with(op.Div({ centred, op.Sqrt({ op.Max({ variance, LEAST_VARIANCE }) }) }), "batch"):wiped()
    end
    return x:with(centred, "batch")
end

---The filters are the deltas of the middle one of some frames, which are the rows of an identity matrix.
---@param frontend nerv.Frontend
---@param x nerv.onnx.Signal
---@return nerv.onnx.Signal
local function add_deltas(frontend, x)
    local op, reach = x.timeline.op, frontend:delta_reach()
    local taps = 2 * reach + 1
    local impulses = matrix.class("host", "float")(taps, taps)
    for i = 0, taps - 1 do
        impulses[i][i] = 1
    end
    local middle = transforms.add_deltas(impulses, frontend.deltas):rows(reach, reach + 1)
    local filters, spliced = { middle, shape = { frontend.deltas.order + 1, taps } }, with_context(x, reach)
    local deltas = op.MatMul({ filters, op.Reshape({ spliced:as("rows"), { -1, taps, x.width } }) })
    return spliced:with(op.Reshape({ deltas, { -1, frontend.frame_dim } }), "rows", frontend.frame_dim)
end

---@param row nerv.Matrix
---@param value number
---@return boolean
local function is_all(row, value)
    local differences = row - value
    differences:abs(differences)
    return differences:sum() == 0
end

---@param model nerv.Model
---@param x nerv.onnx.Signal its features
---@return nerv.onnx.Signal input of `model:chain()`
return function(model, x)
    local frontend, op = model.frontend, x.timeline.op
    if frontend then
        x = frontend:needs_stats() and apply_cmvn(frontend, x) or x
        x = frontend:delta_reach() > 0 and add_deltas(frontend, x) or x
        x = is_all(frontend.shift, 0) and x or x:with(op.Add({ x:as("rows"), frontend.shift }), "rows")
        x = is_all(frontend.scale, 1) and x or x:with(op.Mul({ x:as("rows"), frontend.scale }), "rows")
    end
    return with_context(x, model:context())
end
