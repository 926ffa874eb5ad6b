-- Networks and batches on which several ranks have to do what one process does. A batch lists the lengths of its
-- utterances, or for a network of frames those of its pieces; they are dealt to the ranks as nerv.parallel.share does.
local nn = nerv.nn

-- y = x scaled by a row. `how` says who trains that: the optimizer, a parameter's own method, or the layer itself.
local Gain, Layer = nerv.class("spec.RanksGain", "nerv.Layer")
local SignParam = nerv.class("spec.SignParam", "nerv.BiasParam")

function SignParam:update(gradient)
    gradient:tanh(gradient)
    self.trans:add(self.trans, gradient, 1, -0.01)
end

function Gain:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self.how, self.capturable = conf.how, conf.capturable
    self.gain = (conf.how == "method" and SignParam or nerv.BiasParam)(id .. ".gain", gconf)
    self.gain.trans = gconf.cumat_type(1, self.dim_in[1])
    self.gain.trans:fill_uniform(0.5, 1.5)
    self.gain.decays = true
end

function Gain:propagate(input, output)
    output[1]:copy_from(input[1])
    output[1]:scale_rows_by_row(self.gain.trans)
end

function Gain:back_propagate(bp_err, next_bp_err)
    self:propagate(bp_err, next_bp_err)
end

function Gain:update(bp_err, input)
    local terms, ones, sum = input[1]:create(), self.gconf.cumat_type(1, input[1]:nrow()), self.gain.trans:create()
    terms:mul_elem(bp_err[1], input[1])
    ones:fill(1)
    sum:mul(ones, terms, 1, 0)
    if self.how == "layer" then
        self.gain.trans:add(self.gain.trans, sum, 1, -0.1 / terms:nrow())
    elseif self.how ~= "nobody" then
        self.gain:update(sum)
    end
end

local function gain(how, capturable)
    return nn.layer("spec.RanksGain", { how = how, capturable = capturable })
end

local function frames()
    return { nn.affine(9), nn.tanh(), nn.affine(5) }
end

local function tdnn()
    local layer = { nn.tdnn(8, { -1, 0, 1 }), nn.relu(), nn.batch_norm() }
    return { nn.batch_norm(), layer, nn.subsample(2), nn.affine(7), nn.batch_norm(), nn.affine(5) }
end

local function between(make)
    return function()
        return { nn.affine(9), make(), nn.tanh(), nn.affine(5) }
    end
end

local FULL, UNEVEN, SHORT, SINGLE = { 9, 8, 7 }, { 30, 4, 5, 6, 4 }, { 6, 9 }, { 11 }
local BATCHES = { SINGLE, FULL, FULL, FULL, UNEVEN, FULL, SHORT, FULL, SINGLE, UNEVEN, UNEVEN, UNEVEN, FULL }

-- `poisoned` is a batch whose last frame is NaN. A step that `has_lua` is not one capture.
return {
    batches = BATCHES,
    { name = "frames", blocks = frames },
    { name = "frames in float", blocks = frames, type = "float" },
    { name = "frames without the planner", blocks = frames, plain = true, has_lua = true },
    { name = "AdamW and clipping", blocks = frames, gconf = { optimizer = "adamw", lrate = 0.01, clip_norm = 0.2 } },
    { name = "accumulation", blocks = frames, gconf = { accumulate = 3 } },
    { name = "a loss that is not finite on one rank", blocks = tdnn, sequence = true, poisoned = 4 },
    { name = "batch norm", blocks = tdnn, sequence = true },
    { name = "batch norm far from zero, in float", blocks = tdnn, sequence = true, type = "float", offset = 100 },
    { name = "batch norm with accumulation", blocks = tdnn, sequence = true, gconf = { accumulate = 2 } },
    { name = "CTC with batch norm", blocks = tdnn, sequence = true, ctc = true, gconf = { clip_norm = 1 } },
    {
        name = "CTC with an LSTM",
        sequence = true,
        ctc = true,
        blocks = function()
            return { nn.lstm(8, { bidirectional = true }), nn.affine(5) }
        end,
    },
    {
        name = "Conformer blocks, whose updates a GPU bundles",
        sequence = true,
        ctc = true,
        batches = { SINGLE, FULL, FULL, FULL },
        blocks = function()
            local function block()
                return nn.conformer({ heads = 2, kernel = 3, norm = "batch" })
            end
            return { nn.affine(8), block(), block(), nn.affine(5) }
        end,
    },
    {
        name = "recomputation, and a parameter in an expression",
        sequence = true,
        blocks = function()
            local part = nn.recompute({ nn.tdnn(8, { -1, 0, 1 }), nn.batch_norm(), nn.tanh() })
            return function(x)
                return nn.affine(5)(nn.subsample(2)(part(x) + nn.parameter(1, 8)))
            end
        end,
    },
    {
        name = "several buckets",
        gconf = { lrate = 0.01 },
        batches = { SINGLE, FULL, FULL, FULL },
        blocks = function()
            return { nn.affine(512), nn.tanh(), nn.affine(512), nn.tanh(), nn.affine(512), nn.tanh(), nn.affine(5) }
        end,
    },
    {
        name = "a shared and a frozen parameter",
        blocks = function()
            local twice = nn.affine(6)
            return function(x)
                return nn.affine(5)(twice(nn.tanh()(twice(x))))
            end
        end,
        frozen = 1,
    },
    {
        name = "a user's layer",
        has_lua = true,
        blocks = between(function()
            return { gain("optimizer"), gain("nobody") }
        end),
    },
    {
        name = "a user's captured layer",
        has_lua = true,
        blocks = between(function()
            return gain("optimizer", true)
        end),
    },
    {
        name = "a user's layer beside batch norm",
        has_lua = true,
        sequence = true,
        blocks = function()
            return { nn.affine(9), gain("optimizer"), nn.batch_norm(), nn.subsample(2), nn.affine(5) }
        end,
    },
    {
        name = "a parameter's own update",
        has_lua = true,
        blocks = between(function()
            return gain("method")
        end),
    },
    {
        name = "a layer that writes its weights",
        has_lua = true,
        blocks = between(function()
            return gain("layer")
        end),
    },
}
