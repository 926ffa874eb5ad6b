local Formula = require("nerv.formula")
local Layer = require("nerv.layer")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")

---A chain of element-wise ops, which takes one kernel each way. An input may be one column, and `conf.rows` says for
---each whether it has the output's rows ("same"), one row ("one"), or one for each utterance ("utterance").
---@class nerv.ExpressionLayer: nerv.Layer
---@field formula nerv.Formula
local Expression = class("nerv.ExpressionLayer", "nerv.Layer")

---@param id string
---@param gconf table
---@param conf table
function Expression:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(-1, 1)
    self.formula = check.context(('layer "%s"'):format(id), Formula --[[@as function]], #self.dim_in, conf.formula)
    self:check(type(conf.rows) == "table", conf.rows, "rows", "a list with an entry for each input")
    self.fixed_ports, self.utterance_ports, self.keeps = {}, {}, {}
    local width, leader = self.dim_out[1], nil
    for port, own in ipairs(self.dim_in) do
        local rows =
            check.choice(conf.rows[port], ('layer "%s": rows[%d]'):format(id, port), { "same", "one", "utterance" })
        self:check(own == width or own == 1, own, ("dim_in[%d]"):format(port), width .. ", like the output, or 1")
        self.fixed_ports[port], self.utterance_ports[port] = rows == "one" or nil, rows == "utterance" or nil
        self.sequence, leader = self.sequence or self.utterance_ports[port], leader or rows == "same"
        if own ~= width or rows ~= "same" then
            self.keeps["terms" .. port] = { width = width, real = true, backward = true }
        end
        if own ~= width and rows ~= "same" then
            self.keeps["sums" .. port] = { width = 1, real = true, backward = true }
        end
    end
    self:check(leader, conf.rows, "rows", 'a list in which some entry is "same"')
end

---Whether an input has the output's shape, rather than being repeated.
---@param port integer
---@return boolean
function Expression:is_whole(port)
    return not self.keeps["terms" .. port]
end

---@param expression userdata
---@param operands nerv.Matrix[]
---@param batch? nerv.Batch
function Expression:evaluate(expression, operands, batch)
    local layout = batch and batch.layout or nil
    local args = { expression = expression, operands = operands, layout = layout and layout.handle }
    if self.sequence then
        self:check(layout, nil, "the graph around it", "there, since it repeats a row for each utterance")
        args.by_utterance, args.utterance_layout = self.utterance_ports, assert(batch).layouts[math.huge].handle
    end
    core.evaluate(args)
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function Expression:propagate(input, output, batch)
    local operands = { unpack(input, 1, #self.dim_in) }
    operands[#self.dim_in + 1] = output[1]
    self:evaluate(self.formula:forward(), operands, batch)
end

---A repeated input's gradient, from its terms at every place of the output.
---@param port integer
---@param dx nerv.Matrix
---@param terms nerv.Matrix
---@param batch nerv.Batch
function Expression:add_up(port, dx, terms, batch)
    if dx:ncol() ~= terms:ncol() then
        local sums = self.keeps["sums" .. port] and self:kept_buffer("sums" .. port, terms, batch) or dx
        core.row_sum(sums, terms)
        terms = sums
    end
    if self.fixed_ports[port] then
        core.column_sum(dx, terms)
    elseif self.utterance_ports[port] then
        local layout, output_layout = batch.layout.handle, batch.layouts[math.huge].handle
        core.reduce_utterances({
            layout = layout,
            output_layout = output_layout,
            x = terms,
            reduced = dx,
            reduction = "sum",
        })
    end
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param batch nerv.Batch
function Expression:back_propagate(bp_err, next_bp_err, input, _, batch)
    local count, dy = #self.dim_in, bp_err[1]
    local operands, expression, reached = { unpack(input, 1, count) }, self.formula:backward(next_bp_err)
    operands[count + 1] = dy
    for port in pairs(reached) do
        operands[count + 1 + port] = self:is_whole(port) and next_bp_err[port]
            or self:kept_buffer("terms" .. port, dy, batch)
    end
    if expression then
        self:evaluate(expression, operands, batch)
    end
    for port = 1, count do
        if reached[port] then
            self:add_up(port, next_bp_err[port], operands[count + 1 + port], batch)
        elseif next_bp_err[port] then
            next_bp_err[port]:fill(0)
        end
    end
end

Layer.declare(Expression, { bf16 = true, mixes = Expression.is_whole, masks = true, backward_reads = "input" })

return Expression
