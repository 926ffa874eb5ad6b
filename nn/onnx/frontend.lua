---The stages of a nerv.Frontend that follow the features.
local weights = require("nerv.model.weights")

local LEAST_VARIANCE = 1e-20 -- as in nerv_norm_of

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

---@param frontend nerv.Frontend
---@param x nerv.onnx.Signal
---@return nerv.onnx.Signal
local function add_deltas(frontend, x)
    local op, reach = x.timeline.op, frontend:delta_reach()
    local taps, spliced = 2 * reach + 1, x:spliced(weights.offsets(-reach, reach), "edge")
    local filters = { weights.delta_filters(frontend), shape = { frontend.deltas.order + 1, taps } }
    local deltas = op.MatMul({ filters, op.Reshape({ spliced:as("rows"), { -1, taps, x.width } }) })
    return spliced:with(op.Reshape({ deltas, { -1, frontend.frame_dim } }), "rows", frontend.frame_dim)
end

---@param model nerv.Model
---@param x nerv.onnx.Signal its features
---@return nerv.onnx.Signal input of `model:chain()`
return function(model, x)
    local frontend, op = model.frontend, x.timeline.op
    if frontend then
        x = frontend:needs_stats() and apply_cmvn(frontend, x) or x
        x = frontend:delta_reach() > 0 and add_deltas(frontend, x) or x
        x = frontend.shift:norm() == 0 and x or x:with(op.Add({ x:as("rows"), frontend.shift }), "rows")
        x = (frontend.scale - 1):norm() == 0 and x or x:with(op.Mul({ x:as("rows"), frontend.scale }), "rows")
    end
    return x:spliced(weights.offsets(-model:context(), model:context()), "edge")
end
