---A user's own cell: a graph whose last outputs come back to its last inputs one frame later. It runs once for each
---time step, on the utterances that last so long. The layer keeps only the values at the cell's ports, so the way back
---runs each step forward again, and the update runs the cell on all frames at once.
local Layer = require("nerv.layer")
local Shape = require("nerv.plan.shape")
local State = require("nerv.state")
local check = require("nerv.check")
local class = require("nerv.class")
local graphs = require("nerv.plan.graph")
local matrix = require("nerv.matrix")

---A batch's frames by time and then by length, so that each step's rows lie together and continue the first rows of
---the step before.
---@class nerv.Timetable
---@field steps {first: integer, count: integer}[]
---@field rows nerv.Matrix of the caller's matrices, in this order
---@field streams nerv.Matrix the utterances that are not empty, longest first ...
---@field ends nerv.Matrix ... and the place of each one's last step

---@param lengths integer[]
---@param reverse boolean
---@param place nerv.Place
---@return nerv.Timetable
local function timetable(lengths, reverse, place)
    local order, starts, frames = {}, {}, 0
    for i, length in ipairs(lengths) do
        order[#order + 1], starts[i], frames = length > 0 and i or nil, frames, frames + length
    end
    table.sort(order, function(a, b)
        return lengths[a] > lengths[b] or lengths[a] == lengths[b] and a < b
    end)
    local steps, rows, streams, ends = {}, {}, {}, {}
    for t = 1, lengths[order[1]] or 0 do
        steps[t] = { first = #rows, count = 0 }
        for rank, i in ipairs(order) do
            if lengths[i] < t then
                break
            end
            streams[rank], ends[rank], steps[t].count = i - 1, #rows, rank
            rows[#rows + 1] = starts[i] + (reverse and lengths[i] - t or t - 1)
        end
    end
    local index = matrix.class(place, "int").from_table
    return { steps = steps, rows = index({ rows }), streams = index({ streams }), ends = index({ ends }) }
end

---@class nerv.RecurrentLayer: nerv.Layer
---@field cell nerv.DAGLayer
---@field reverse boolean it reads each utterance from its end
---@field delays {input: integer, output: integer, from: integer, to: integer}[] the cell's ports, and state's columns
---@field buffers table<string, nerv.Matrix[]> for each of the cell's ports, by the names of NERV's calls
---@field times? nerv.Timetable of the last batch
local Recurrent = class("nerv.RecurrentLayer", "nerv.Layer")
Recurrent.sequence, Recurrent.remembers_pass, Recurrent.left_context = true, true, math.huge

---@param id string
---@param gconf table
---@param conf table
function Recurrent:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self.cell = self:check(class.is_type(conf.cell, "nerv.DAGLayer"), conf.cell, "cell", "a nerv.DAGLayer")
    self.reverse, self.delays, self.buffers = conf.reverse == true, {}, {}
    local dim_in, dim_out, width = { unpack(self.dim_in) }, { unpack(self.dim_out) }, 0
    self:check(dim_in[1] and dim_out[1], 0, "the number of inputs or outputs", "at least 1")
    for port = #dim_in + 1, #self.cell.dim_in do
        local own = self.cell.dim_in[port]
        dim_in[port], dim_out[#dim_out + 1] = own, own
        table.insert(self.delays, { input = port, output = #dim_out, from = width, to = width + own })
        width = width + own
    end
    for side, widths in pairs({ dim_in = dim_in, dim_out = dim_out }) do
        local found, needed = table.concat(self.cell[side], ", "), table.concat(widths, ", ")
        self:check(
            found == needed,
            found,
            "its cell's " .. side,
            needed .. ": the layer's own, then the delayed values"
        )
    end
    for _, node in ipairs(graphs.flatten(self.cell).nodes) do
        local layer, repeats = node.layer, not class.is_type(node.layer, "nerv.DropoutLayer")
        local framewise = not Layer.is_sequential(layer) or class.is_type(layer, "nerv.LayerNormLayer")
        if not (framewise and repeats) or class.is_type(layer, "nerv.LossLayer") then
            local format = 'layer "%s": its cell holds "%s", a %s; that needs to go before or after the cell'
            check.fail(format, id, node.name, layer.__typename)
        end
    end
    self.state_width, self.right_context = not self.reverse and width or nil, self.reverse and math.huge or 0
end

---@param batch_size? integer
function Recurrent:init(batch_size)
    self.times = nil
    Layer.prepare(self.cell, batch_size)
end

function Recurrent.resize() end

---@return nerv.ParamRepo
function Recurrent:get_params()
    return self.cell:get_params()
end

---Makes buffers for the cell's inputs or outputs, with rows for all frames of a matrix like this one.
---@param name string
---@param widths integer[]
---@param like nerv.Matrix
function Recurrent:reserve(name, widths, like)
    local held, Matrix = self.buffers[name] or {}, matrix.class(like.place, like.element_type)
    for port, width in ipairs(widths) do
        local fits = held[port] and held[port]:nrow() >= like:nrow() and held[port].__typename == Matrix.__typename
        held[port] = fits and held[port] or Matrix(like:nrow(), width)
    end
    self.buffers[name] = held
end

---@param name string
---@param step? {first: integer, count: integer} by default all steps
---@return nerv.Matrix[]
function Recurrent:ports(name, step)
    local first, count, list = step and step.first or 0, step and step.count or self.times.rows:ncol(), {}
    for port, buffer in ipairs(self.buffers[name]) do
        list[port] = buffer:rows(first, first + count)
    end
    return list
end

---Moves the caller's matrices into the order of time, or back out of it.
---@param name string
---@param list nerv.Matrix[]
---@param count integer
---@param back? boolean
function Recurrent:reorder(name, list, count, back)
    local own, rows = self:ports(name), self.times.rows
    for port = 1, count do
        if not back then
            own[port]:gather_rows(matrix.check(list[port], ("%s[%d]"):format(name, port)), rows)
        elseif list[port] then
            list[port]:scatter_rows(own[port], rows)
        end
    end
end

---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param batch? nerv.Batch
function Recurrent:propagate(input, output, batch)
    local x = matrix.check(input[1], "input[1]")
    local lengths, state =
        batch and batch.lengths or { x:nrow() }, self.state_width and batch and State.part_for(self, batch)
    self:check(Shape.check_lengths(lengths) == x:nrow(), x:nrow(), "the height of input[1]", "the sum of the lengths")
    self.times = timetable(lengths, self.reverse, x.place)
    self:reserve("input", self.cell.dim_in, x)
    self:reserve("output", self.cell.dim_out, x)
    self:reorder("input", input, #self.dim_in)
    local before, cell_batch = nil, { training = not batch or batch.training ~= false }
    for _, step in ipairs(self.times.steps) do
        local inputs, outputs = self:ports("input", step), self:ports("output", step)
        for _, delay in ipairs(self.delays) do
            if before then
                inputs[delay.input]:identity(before[delay.output]:rows(0, step.count))
            elseif state then
                inputs[delay.input]:gather_rows(state:cols(delay.from, delay.to), self.times.streams)
            else
                inputs[delay.input]:fill(0)
            end
        end
        self.cell:propagate(inputs, outputs, cell_batch)
        before = outputs
    end
    self:reorder("output", output, #self.dim_out, true)
    if state and before then
        self:save_state(state)
    end
end

---@param state nerv.Matrix
function Recurrent:save_state(state)
    local outputs, times = self:ports("output"), assert(self.times)
    local last = matrix.class(state.place, state.element_type)(times.streams:ncol(), state:ncol())
    for _, delay in ipairs(self.delays) do
        last:cols(delay.from, delay.to):gather_rows(outputs[delay.output], times.ends)
    end
    state:scatter_rows(last, times.streams)
end

---Runs the cell forward and back on one step's rows, or on all, and returns the arguments for its update.
---@param step? {first: integer, count: integer}
---@return nerv.Matrix[] bp_err
---@return nerv.Matrix[] input
---@return nerv.Matrix[] output
function Recurrent:retrace(step)
    local bp_err, input, output = self:ports("bp_err", step), self:ports("input", step), self:ports("output", step)
    self.cell:propagate(input, output)
    self.cell:back_propagate(bp_err, self:ports("next_bp_err", step), input, output)
    return bp_err, input, output
end

---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
function Recurrent:back_propagate(bp_err, next_bp_err)
    local steps = (self.times or check.fail("back_propagate needs to follow propagate")).steps
    local like = self:ports("input")[1]
    self:reserve("bp_err", self.cell.dim_out, like)
    self:reserve("next_bp_err", self.cell.dim_in, like)
    self:reorder("bp_err", bp_err, #self.dim_out)
    for _, delay in ipairs(self.delays) do
        self:ports("bp_err")[delay.output]:fill(0) -- which stays at each utterance's last frame
    end
    for t = #steps, 1, -1 do
        self:retrace(steps[t])
        for _, delay in ipairs(t > 1 and self.delays or {}) do
            local earlier = self:ports("bp_err", { first = steps[t - 1].first, count = steps[t].count })
            earlier[delay.output]:identity(self:ports("next_bp_err", steps[t])[delay.input])
        end
    end
    self:reorder("next_bp_err", next_bp_err, #self.dim_in, true)
end

function Recurrent:update()
    if not (self.times and self.buffers.bp_err) then
        check.fail("update needs to follow back_propagate")
    end
    self.cell:update(self:retrace())
end

return Recurrent
