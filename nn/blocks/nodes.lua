---The nodes that are not element-wise, as methods of values and makers in `nerv.nn`; see docs/expressions.md.
local Block = require("nerv.blocks.block")
---@class nerv.Value
local Value = require("nerv.blocks.value")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
for name in ("columns expression log_softmax matmul reductions shift sources"):gmatch("%S+") do
    require("nerv.layers." .. name)
end
require("nerv.model.reorder")

---@class nerv.nn
local nn = Block.makers

---Adds a layer with one output.
---@param name string of its class, between "nerv." and "Layer"
---@param width integer
---@param options table
---@param ... nerv.Value
---@return nerv.Value
local function node(name, width, options, ...)
    options.dim_out = { width }
    return (nn.layer("nerv." .. name .. "Layer", options)(...))
end

---@param ok any
---@param x nerv.Value
---@param name string
---@param needed string
local function check_shape(ok, x, name, needed)
    if not ok then
        check.fail("%s is %s; it needs %s", name, tostring(x), needed)
    end
end

---@param x any
---@param name string
---@return integer height
local function check_fixed(x, name)
    local height = Block.check_value(x, name).shape.height
    check_shape(height, x, name, "a fixed height, as a function of parameters and constants has")
    return height --[[@as integer]]
end

-- ---- Sources ----

---@param rows integer|nerv.MatrixParam or a parameter that exists already
---@param cols? integer
---@param options? {name?: string, fill?: number, deviation?: number, decays?: boolean}
---@return nerv.Value
function nn.parameter(rows, cols, options)
    local own = class.is_type(rows, "nerv.MatrixParam") and rows --[[@as nerv.MatrixParam]] or nil
    local height = own and own:checked_trans():nrow() or check.integer(rows, "parameter: the number of rows", 1)
    local width = own and own.trans:ncol() or check.integer(cols, "parameter: the number of columns", 1)
    options = Block.options(options, "parameter", "name", "fill", "deviation", "decays")
    check.that(type(options.name or "") == "string", options.name, "parameter: name", "a string")
    local mean = check.number(options.fill or 0, "parameter: fill")
    local deviation = options.deviation or (options.fill or height == 1) and 0 or height ^ -0.5
    local spec = { nrow = height, ncol = width }
    spec.decays = options.decays == nil and height > 1 or check.flag(options.decays, "parameter: decays")
    function spec.initialize(weights)
        if deviation > 0 then
            return weights:fill_normal(mean, deviation)
        end
        weights:fill(mean)
    end
    return Block.new("parameter", "nerv.ParameterLayer", function(self, builder, id, conf)
        conf.dim_out, conf.height, conf.param = { width }, height, own
        spec.id = options.name and builder.prefix .. options.name or id
        if not own then
            self:add_param(builder, conf, "param", spec)
        end
    end):start()
end

---@param values nerv.Matrix|table which is copied; a list of rows, or one row
---@return nerv.Value
function nn.constant(values)
    local is_list = type(values) == "table" and not getmetatable(values)
    local m = is_list and matrix.class("host", "double").from_table(values)
        or matrix.check(values, "constant: the matrix")
    return Block.new("constant", "nerv.ConstantLayer", function(_, _, _, conf)
        conf.matrix, conf.dim_out = m:to("cpu"), { m:ncol() }
    end):start()
end

for _, per in ipairs({ "frame", "utterance" }) do
    ---Says what the rows of one of the network's later inputs stand for.
    Value["per_" .. per] = function(x)
        local fits = not x.shape.height and (x.shape.per or per) == per
        check_shape(fits, x, "per_" .. per .. ": the value", "a row per " .. per)
        x.shape.per = per
        return x
    end
end

-- ---- Moving elements ----

---@param name string
---@param from any
---@param to any
---@param x nerv.Value
---@param size integer
---@return integer from
---@return integer count
local function range(name, from, to, x, size)
    from, to = check.integer(from or 0, name .. ": from", 0), check.integer(to or size, name .. ": to", 0)
    if from >= to or to > size then
        local format = "%s: the range is [%d, %d) of %s; it needs to hold some of [0, %d)"
        check.fail(format, name, from, to, tostring(x), size)
    end
    return from, to - from
end

---@param from? integer
---@param to? integer
---@return nerv.Value
function Value:cols(from, to)
    local first, width = range("cols", from, to, self, self.width)
    return width == self.width and self or node("Slice", width, { first = first }, self)
end

---@return nerv.Value
function Value:trans()
    return node("Transpose", check_fixed(self, "trans: the value"), {}, self)
end

---@param from? integer
---@param to? integer
---@return nerv.Value
function Value:rows(from, to)
    local first, count = range("rows", from, to, self, check_fixed(self, "rows: the value"))
    return self:trans():cols(first, first + count):trans()
end

---@param step integer
---@return nerv.Value
function Value:rearrange_frm(step)
    local divides = self.width % check.integer(step, "rearrange_frm: the step", 1) == 0
    check_shape(divides, self, "rearrange_frm: the value", "a width that " .. step .. " divides")
    return (nn.layer("nerv.model.Rearrange", { frames = step })(self))
end

---A column of this number with the rows of x.
---@param x nerv.Value
---@param number number
---@return nerv.Value
local function column_like(x, number)
    return x:cols(0, 1):mask(0) + number
end

---The values side by side. One row, or a row per utterance, is repeated to fit the others.
---@param ... nerv.Value
---@return nerv.Value
function nn.concat(...)
    local parts, shapes, width = { ... }, {}, 0
    for i = 1, math.max(1, select("#", ...)) do
        width, shapes[i] = width + Block.check_value(parts[i], "concat: value " .. i).width, tostring(parts[i])
    end
    local rows = Value.common_rows(parts)
        or check.fail("concat: the values are %s; they need the same rows", table.concat(shapes, ", "))
    local leader, zeros
    for _, part in ipairs(parts) do
        leader = leader or Value.fit(part.shape, rows) == "same" and part
    end
    for i, part in ipairs(parts) do
        if Value.fit(part.shape, rows) ~= "same" then
            zeros = zeros or column_like(leader, 0)
            parts[i] = zeros + part
        end
    end
    return node("Concat", width, {}, unpack(parts))
end

---@param x nerv.Value
---@param name string
local function check_frames(x, name)
    check_shape(not x.shape.height and x.shape.per ~= "utterance", x, name .. ": the value", "a row per frame")
    x:per_frame()
end

---@param offset integer
---@return nerv.Value
function Value:shift(offset)
    check_frames(self, "shift")
    return node("Shift", self.width, { offset = offset }, self)
end

---@param context integer
---@return nerv.Value
function Value:expand_frm(context)
    check_frames(self, "expand_frm")
    local frames = { self }
    for side = -1, check.integer(context, "expand_frm: the context", 0) > 0 and 1 or -2, 2 do
        local inside, x = column_like(self, 1):shift(side), self
        for _ = 1, context do
            x = nn.where(inside, x:shift(side), x)
            table.insert(frames, side < 0 and 1 or #frames + 1, x)
        end
    end
    return nn.concat(unpack(frames))
end

---@param condition nerv.Value
---@param a nerv.Operand where that is not 0
---@param b nerv.Operand elsewhere
---@return nerv.Value
function nn.where(condition, a, b)
    check.that(Value.is(condition), condition, "where: the condition", "a value, such as x:greater(0)")
    return Value.mask(a, condition) + Value.mask(b, condition:equal(0))
end

-- ---- Labels ----

---@param classes integer
---@return nerv.Value
function Value:one_hot(classes)
    check_shape(self.width == 1, self, "one_hot: the value", "to be a column of labels")
    return node("OneHot", check.integer(classes, "one_hot: the number of classes", 1), {}, self)
end

---@param labels nerv.Value
---@return nerv.Value
function Value:pick(labels)
    Block.check_value(labels, "pick: the labels")
    local fits = labels.width == 1 and Value.common_rows({ self, labels })
    check_shape(fits, labels, "pick: the column of labels", "a label for each row of " .. tostring(self))
    return self:mask(labels:one_hot(self.width)):rowsum()
end

---@param index nerv.Value
---@return nerv.Value
function Value:gather_rows(index)
    local height = check_fixed(self, "gather_rows: the value")
    return Block.check_value(index, "gather_rows: the index"):one_hot(height):matmul(self)
end

---The transpose of gather_rows. Frames cannot be scattered, since an utterance would then depend on its neighbours.
---@param index nerv.Value
---@param height integer
---@return nerv.Value
function Value:scatter_rows(index, height)
    local rows = check_fixed(self, "scatter_rows: the value")
    local fits = Block.check_value(index, "scatter_rows: the index").shape.height == rows and index.width == 1
    check_shape(fits, index, "scatter_rows: the index", "a label for each row of " .. tostring(self))
    return index:one_hot(check.integer(height, "scatter_rows: the height", 1)):trans():matmul(self)
end

-- ---- Products, softmax and reductions ----

---@param weights nerv.Value
---@return nerv.Value
function Value:matmul(weights)
    if check_fixed(weights, "matmul: the second factor") ~= self.width then
        local format = "matmul: the factors are %s and %s; the second needs %d rows, one per column of the first"
        check.fail(format, tostring(self), tostring(weights), self.width)
    end
    return node("MatMul", weights.width, {}, self, weights)
end

---@return nerv.Value
function Value:softmax()
    return node("Softmax", self.width, {}, self)
end

---@return nerv.Value
function Value:log_softmax()
    return node("LogSoftmax", self.width, {}, self)
end

---The maxima as the mean of the elements that reach them, which shares the gradient among those.
---@param x nerv.Value
---@param peaks nerv.Value
---@param sum fun(x: nerv.Value): nerv.Value
---@return nerv.Value
local function with_gradient(x, peaks, sum)
    local reaches = peaks:greater(x):equal(0)
    local count = sum(reaches)
    return sum(x:mask(reaches)) / count:max(1)
end

---@return nerv.Value
function Value:rowsum()
    return self.width == 1 and self or node("RowReduce", 1, { reduction = "sum" }, self)
end

---@return nerv.Value
function Value:rowmean()
    return self:rowsum() / self.width
end

---@return nerv.Value
function Value:rowmax()
    return with_gradient(self, node("RowReduce", 1, { reduction = "max" }, self), Value.rowsum)
end

for _, reduction in ipairs({ "sum", "mean", "max" }) do
    ---Over each utterance's frames, or over all rows of a fixed height.
    Value["col" .. reduction] = function(x)
        if x.shape.height then
            return Value["row" .. reduction](x:trans()):trans()
        end
        check_frames(x, "col" .. reduction)
        local reduced = node("UtteranceReduce", x.width, { reduction = reduction }, x)
        return reduction == "max" and with_gradient(x, reduced, Value.colsum) or reduced
    end
end

-- ---- Mistaken calls ----

local WITH_ARGUMENTS = "cols rows rearrange_frm shift expand_frm one_hot pick gather_rows scatter_rows matmul"
local WITHOUT = "per_frame per_utterance trans softmax log_softmax rowsum rowmean rowmax colsum colmean colmax"

for names, is_bare in pairs({ [WITH_ARGUMENTS] = false, [WITHOUT] = true }) do
    for name in names:gmatch("%S+") do
        local method = Value[name]
        Value[name] = function(x, ...)
            Value.check_self(x, name)
            if is_bare then -- other libraries take an axis, which must not pass unnoticed
                check.that(... == nil, ..., name .. ": the axis", "left out, since the method has a fixed one")
            end
            return method(x, ...)
        end
    end
end
