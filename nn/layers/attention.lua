local Dropout = require("nerv.layers.dropout")
local Layer = require("nerv.layer")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local limits = require("nerv.limits")
local random = require("nerv.random")

local MAX_REACH, MAX_CONTEXT = 10000, 2 ^ 30

---Multi-head self-attention within each utterance. The input holds the queries, keys and values side by side, each head
---after head; the output is a third as wide.
---@class nerv.AttentionLayer: nerv.Layer
---@field heads integer
---@field head_width integer
---@field chunk? integer a frame sees its own chunk of so many frames ...
---@field left_chunks? integer ... and so many before it, by default all
---@field positions? "rotary"|"relative"
---@field reach? integer the furthest distance that relative positions tell apart
---@field distances? nerv.MatrixParam what they add to a key, for each distance from -reach to reach
---@field dropout number
---@field key integer
---@field draws? nerv.Matrix as a dropout layer's
local Attention = class("nerv.AttentionLayer", "nerv.Layer")

Attention.OPTIONS = { "chunk", "left_chunks", "positions", "reach", "dropout" }

---@param options table
---@param where string
---@return integer? reach if the positions are relative
function Attention.check_options(options, where)
    local function count(name, least, most, allowed, condition)
        local value, label = options[name], where .. ": " .. name
        if value ~= nil then
            check.that(allowed, value, label, "left out unless " .. condition)
            limits.check(check.integer(value, label, least), label, most)
        end
    end
    local relative, rate = options.positions == "relative", options.dropout
    if options.positions ~= nil then
        check.choice(options.positions, where .. ": positions", { "rotary", "relative" })
    end
    count("chunk", 1, MAX_CONTEXT, true, "")
    count("left_chunks", 0, MAX_CONTEXT, options.chunk, "there is a chunk")
    count("reach", 1, MAX_REACH, relative, 'positions is "relative"')
    check.share(rate == nil and 0 or rate, where .. ": dropout")
    return relative and (options.reach or 64) or nil
end

---@param id string
---@param gconf table
---@param conf table
function Attention:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    local where, inputs = ('layer "%s"'):format(id), self.dim_in[1]
    local heads, width = check.integer(conf.heads, where .. ": heads", 1), inputs / 3
    local needed = ("a multiple of %d: a query, a key and a value for each of %d heads"):format(3 * heads, heads)
    self:check(width % heads == 0, inputs, "the input's width", needed)
    self:check(self.dim_out[1] == width, self.dim_out[1], "dim_out[1]", width .. ", a third of dim_in[1]")
    self.heads, self.head_width, self.reach = heads, width / heads, Attention.check_options(conf, where)
    self.chunk, self.left_chunks, self.positions = conf.chunk, conf.left_chunks, conf.positions
    self.left_context = self.left_chunks and self.left_chunks * self.chunk or math.huge
    self.right_context = self.chunk and 0 or math.huge
    self.dropout = conf.dropout or 0
    self.remembers_pass = self.dropout > 0 -- the way back draws its mask again
    self.key = self.dropout > 0 and random.noise_key(conf.seed) or 0

    self.keeps = { log_sums = { width = heads, real = true } }
    if self.positions == "rotary" then
        self:check(self.head_width % 2 == 0, self.head_width, "a head's width", "even, for rotary positions")
        self.keeps.rotated = { width = 2 * width }
    elseif self.reach then
        local distances = 2 * self.reach + 1
        local terms = heads * 8 * math.ceil(distances / 8) -- so that each head's share is aligned
        self:take_param(conf, "distances", distances, width)
        self.keeps.relative, self.keeps.d_relative = { width = terms }, { width = terms, backward = true }
        self.keeps.d_distances = { rows = distances, width = width, backward = true }
        self.keeps.unread_dx = { width = inputs, backward = true } -- for when nothing before it is trained
    end
end

---@param m nerv.Matrix
---@param count integer
---@return nerv.Matrix[] shares of its columns
local function split(m, count)
    local shares, width = {}, m:ncol() / count
    for i = 1, count do
        shares[i] = m:cols((i - 1) * width, i * width)
    end
    return shares
end

---Turns the queries and keys at the start of x.
---@param y nerv.Matrix
---@param x nerv.Matrix
---@param code "rotate"|"rotate_back"
---@param batch nerv.Batch
function Attention:rotate(y, x, code, batch)
    local width = 2 * self.dim_out[1]
    y, x = y:cols(0, width), x:cols(0, width)
    core.mark_positions({ layout = batch.layout.handle, y = y, x = x, code = code, width = self.head_width })
end

---c = a b for each head's share of the three.
---@param c nerv.Matrix
---@param a nerv.Matrix
---@param b nerv.Matrix
---@param options {terms: "a"|"c", transpose_a?: boolean, transpose_b?: boolean, beta?: number} which has terms
function Attention:multiply_heads(c, a, b, options)
    local shares = { c = split(c, self.heads), a = split(a, self.heads), b = split(b, self.heads) }
    for head = 1, self.heads do
        shares[options.terms][head] = shares[options.terms][head]:cols(0, 2 * self.reach + 1)
        core.mul({
            c = shares.c[head],
            a = shares.a[head],
            b = shares.b[head],
            transpose_a = options.transpose_a,
            transpose_b = options.transpose_b,
            beta = options.beta,
            tf32 = self.gconf.precision == "tf32",
        })
    end
end

---What both passes give to the op.
---@param x nerv.Matrix
---@param y nerv.Matrix
---@param batch nerv.Batch
---@return nerv.AttentionArgs
function Attention:arguments(x, y, batch)
    local q, k, v = unpack(split(x, 3))
    if batch.kept.rotated then
        q, k = unpack(split(batch.kept.rotated, 2))
    end
    local drops = self.dropout > 0 and batch.training ~= false
    return {
        layout = batch.layout.handle,
        q = q,
        k = k,
        v = v,
        y = y,
        log_sums = batch.kept.log_sums,
        heads = self.heads,
        chunk = self.chunk,
        left_chunks = self.left_chunks,
        skipped = batch.skipped_outputs,
        tf32 = self.gconf.precision == "tf32",
        relative = batch.kept.relative,
        reach = self.reach,
        rate = drops and self.dropout or 0,
        key = self.key,
        counter = drops and self.draws or nil,
    }
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function Attention:propagate(input, output, batch)
    if self.dropout > 0 and batch.training ~= false then
        Dropout.draw(self, input[1].place, batch)
    end
    local args = self:arguments(input[1], output[1], batch)
    if self.positions == "rotary" then
        self:rotate(batch.kept.rotated, input[1], "rotate", batch)
    elseif self.distances then
        local distances = self.distances:weights_as(args.q.element_type)
        self:multiply_heads(args.relative, args.q, distances, { terms = "c", transpose_b = true })
    end
    core.attend(args)
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch nerv.Batch
function Attention:back_propagate(bp_err, next_bp_err, input, output, batch)
    local dx = next_bp_err[1] or batch.kept.unread_dx
    if not dx then
        return
    end
    local args = self:arguments(input[1], output[1], batch)
    args.dy, args.d_relative, args.dq, args.dk, args.dv = bp_err[1], batch.kept.d_relative, unpack(split(dx, 3))
    core.attend(args)
    if self.positions == "rotary" then
        self:rotate(dx, dx, "rotate_back", batch)
    elseif self.distances then
        local distances = self.distances:weights_as(dx.element_type)
        self:multiply_heads(args.dq, args.d_relative, distances, { terms = "a", beta = 1 })
        self:multiply_heads(batch.kept.d_distances, args.d_relative, args.q, { terms = "a", transpose_a = true })
    end
end

Layer.declare(Attention, {
    sequence = true,
    bf16 = true,
    multiplies = true,
    masks = true,
    backward_reads = "both",
    trains = { distances = Layer.lesson_in("d_distances") },
})

return Attention
