---The blocks of losses. None has an output, and each takes the option `weight`, which multiplies its gradient.
local Block = require("nerv.blocks.block")
local check = require("nerv.check")
for name in ("ctc mse softmax_ce value_loss"):gmatch("%S+") do
    require("nerv.layers." .. name)
end

---@class nerv.nn
local nn = Block.makers

---@param weights any
---@param name string
---@param x nerv.Value
---@return nerv.Value row with a weight for each column of x
local function column_weights(weights, name, x)
    check.that(type(weights) == "table" and not getmetatable(weights), weights, name, "a list of numbers")
    check.that(#weights == x.width, #weights, "the length of " .. name, x.width .. ", a weight for each class")
    for i, weight in ipairs(weights) do
        check.within(weight, ("%s[%d]"):format(name, i), 0, 1e30)
    end
    return nn.constant(weights)
end

---@param name string
---@param logits any
---@param targets any
local function check_alike(name, logits, targets)
    Block.check_value(logits, name .. ": input 1")
    if Block.check_value(targets, name .. ": input 2").width ~= logits.width then
        check.fail("%s: its inputs are %s and %s; they need one width", name, tostring(logits), tostring(targets))
    end
end

---A loss whose value is the sum of each row of its input or, given a function, of that function's result.
---@param definition? any what nn.chain takes
---@param options? {weight?: number}
---@return fun(...: nerv.Value)
function nn.loss(definition, options)
    local apply, weight = nn.chain(definition or {}), Block.options(options, "loss", "weight").weight
    return function(...)
        local results = { apply(...) }
        local losses = Block.check_value(results[1], "loss: the value")
        check.that(#results == 1, #results, "loss: the number of values", "1; a function can make one of several")
        if losses.shape.height then
            local needed = "a row per frame or utterance; add it to such a loss"
            check.fail("loss: the value is %s; it needs %s", tostring(losses), needed)
        end
        Block.new("loss", "nerv.ValueLossLayer", function(_, _, _, conf)
            conf.dim_out, conf.weight = {}, weight
        end)(losses:rowsum())
    end
end

---Takes logits and a column of labels, or distributions as wide as the logits, and perhaps a column of frame weights.
---@param options? {smoothing?: number, class_weights?: number[], weight?: number}
---@return fun(logits: nerv.Value, targets: nerv.Value, weights?: nerv.Value)
function nn.softmax_ce(options)
    options = Block.options(options, "softmax_ce", "weight", "smoothing", "class_weights")
    local block = Block.new("ce", "nerv.SoftmaxCELayer", function(_, _, _, conf)
        conf.compressed, conf.dim_out = conf.dim_in[2] == 1, {}
        conf.smoothing, conf.weight = options.smoothing, options.weight
    end)
    if not options.class_weights then
        return block --[[@as function]]
    end
    return function(logits, targets, weights)
        local row = column_weights(options.class_weights, "class_weights", Block.check_value(logits, "ce: input 1"))
        local shares = Block.check_value(targets, "ce: input 2").width == 1 and targets:one_hot(logits.width) or targets
        local own = (shares * row):rowsum()
        block(logits, targets, weights and weights * own or own)
    end
end

---Takes logits, and a row of labels for each utterance.
---@param options? {smoothing?: number, weight?: number}
---@return nerv.Block
function nn.ctc(options)
    options = Block.options(options, "ctc", "weight", "smoothing")
    return nn.layer("nerv.CTCLayer", { dim_out = {}, smoothing = options.smoothing, weight = options.weight })
end

---Takes a prediction and a target.
---@param options? {weight?: number}
---@return nerv.Block
function nn.mse(options)
    return nn.layer("nerv.MSELayer", { dim_out = {}, weight = Block.options(options, "mse", "weight").weight })
end

---Takes logits and targets from 0 to 1. Its two terms are kept apart, so that large logits do not cancel.
---@param options? {positive_weights?: number[], weight?: number}
---@return fun(logits: nerv.Value, targets: nerv.Value)
function nn.binary_ce(options)
    options = Block.options(options, "binary_ce", "weight", "positive_weights")
    return nn.loss(function(logits, targets)
        check_alike("binary_ce", logits, targets)
        local negated = -logits --[[@as nerv.Value]]
        local misses, given = targets * negated:softplus(), options.positive_weights
        misses = given and misses * column_weights(given, "positive_weights", logits) or misses
        return misses + (1 - targets) * logits:softplus()
    end, { weight = options.weight })
end

---Takes logits, and those of a teacher, which get no gradient. The factor T^2 keeps the gradient's size at any T.
---@param options? {temperature?: number, weight?: number}
---@return fun(logits: nerv.Value, teacher: nerv.Value)
function nn.kl_divergence(options)
    options = Block.options(options, "kl_divergence", "weight", "temperature")
    local temperature = check.within(options.temperature or 1, "kl_divergence: temperature", 1e-3, 1e3)
    return nn.loss(function(logits, teacher)
        check_alike("kl_divergence", logits, teacher)
        local log_p = (teacher:stop_gradient() / temperature):log_softmax()
        local log_q = (temperature == 1 and logits or logits / temperature):log_softmax()
        local p = log_p:exp()
        return temperature ^ 2 * p * (log_p - log_q):mask(p)
    end, { weight = options.weight })
end
