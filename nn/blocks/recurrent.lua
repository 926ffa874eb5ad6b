---The blocks that remember earlier frames.
local Block = require("nerv.blocks.block")
local Gated = require("nerv.layers.gated")
local builders = require("nerv.blocks.builder")
local check = require("nerv.check")

require("nerv.layers.recurrent")

---@class nerv.nn
local nn = Block.makers
local normal = Block.normal

---@class nerv.GatedOptions
---@field bidirectional? boolean
---@field projection? integer the outputs of each direction, if they are not its cells
---@field peepholes? boolean
---@field clip? number

---@param cell "lstm"|"gru"
---@param cells integer
---@param options nerv.GatedOptions
---@return nerv.Block
local function gated(cell, cells, options)
    check.integer(cells, cell .. ": the number of cells", 1)
    for _, flag in ipairs({ "bidirectional", "peepholes" }) do
        check.flag(options[flag], cell .. ": " .. flag)
    end
    local outputs = check.integer(options.projection or cells, cell .. ": the projection", 1)
    local directions, gates = options.bidirectional and 2 or 1, (cell == "lstm" and 4 or 3) * cells
    local function open_forget_gates(bias)
        for start = cells, cell == "lstm" and bias:ncol() or 0, gates do
            bias:cols(start, start + cells):fill(1)
        end
    end
    return Block.new(cell, ("nerv.%sLayer"):format(cell:upper()), function(self, builder, id, conf)
        local function add(field, name, nrow, ncol, initialize, decays)
            local spec = { id = id .. "." .. name, nrow = nrow, ncol = ncol, initialize = initialize, decays = decays }
            self:add_param(builder, conf, field, spec)
        end
        local function add_each(name, ...)
            for direction = 1, directions do
                add(name .. Gated.SUFFIXES[direction], name .. Gated.SUFFIXES[direction], ...)
            end
        end
        conf.dim_out, conf.cells = { directions * outputs }, cells
        conf.bidirectional, conf.clip = options.bidirectional, options.clip
        add("ltp", "weight", conf.dim_in[1], directions * gates, normal(conf.dim_in[1] ^ -0.5), true)
        add("bp", "bias", 1, directions * gates, open_forget_gates)
        add_each("recurrent", outputs, gates, normal((3 * outputs) ^ -0.5), true)
        if options.projection then
            add_each("projection", cells, outputs, normal(cells ^ -0.5), true)
        end
        if options.peepholes then
            add_each("peepholes", 1, 3 * cells)
        elseif cell == "gru" then
            add_each("inner_bias", 1, cells)
        end
    end)
end

---@param cells integer of each direction
---@param options? nerv.GatedOptions
---@return nerv.Block
function nn.lstm(cells, options)
    options = Block.options(options, "lstm", "bidirectional", "projection", "peepholes", "clip")
    return gated("lstm", cells, options)
end

---@param cells integer of each direction
---@param options? {bidirectional?: boolean}
---@return nerv.Block
function nn.gru(cells, options)
    options = Block.options(options, "gru", "bidirectional")
    return gated("gru", cells, options)
end

---A cell of your own. `step` takes the block's inputs and then the delayed values, which start at zero. It returns the
---block's outputs and then the next delayed values; if it returns only those, the first is also the output.
---@param widths integer|integer[] of the delayed values
---@param step fun(...: nerv.Value): nerv.Value, ...
---@param options? {reverse?: boolean}
---@return nerv.Block
function nn.recurrent(widths, step, options)
    local delayed = type(widths) == "table" and widths or { widths }
    for i = 1, math.max(1, #delayed) do
        check.integer(delayed[i], "recurrent: the width of a delayed value", 1)
    end
    check.that(type(step) == "function", step, "recurrent: the step", "a function from values to values")
    options = Block.options(options, "recurrent", "reverse")
    check.flag(options.reverse, "recurrent: reverse")
    local function definition(...)
        local results = { step(...) }
        local needed = ("at least %d, one for each delayed value"):format(#delayed)
        check.that(#results >= #delayed, #results, "recurrent: the number of the step's results", needed)
        if #results == #delayed then
            table.insert(results, 1, results[1])
        end
        return unpack(results)
    end
    return Block.new("recurrent", "nerv.RecurrentLayer", function(self, builder, id, conf)
        if not builder.weights[self] then
            local dim_in, own = { unpack(conf.dim_in) }, { id = id, output_width = builder.output_width }
            for _, width in ipairs(delayed) do
                table.insert(dim_in, width)
            end
            builder.weights[self] = { cell = builders.network(builder.gconf, dim_in, definition, own) }
        end
        conf.cell, conf.reverse = builder.weights[self].cell, options.reverse
        conf.dim_out = { unpack(conf.cell.dim_out, 1, #conf.cell.dim_out - #delayed) }
    end)
end
