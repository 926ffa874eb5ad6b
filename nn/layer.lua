---The base of all layers. It supplies everything that a layer leaves out.
local ParamRepo = require("nerv.param_repo")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")

---What a layer's methods may take last. Without it, a layer behaves as in training.
---@class nerv.Batch
---@field rows? integer
---@field training? boolean
---@field guard? nerv.Matrix tripped by a loss that is not finite; see ops.h
---@field same_noise? boolean asks random layers to draw what they drew last

---What the planner may assume of a built-in layer. All of them are safe to capture, keep no reference to their
---arguments, write all that they should, and skip an absent entry of `next_bp_err`.
---@class nerv.Traits
---@field backward_reads? "input"|"output" besides `bp_err`
---@field bf16? boolean its first input, and unless it is a loss all of its ports, may be bf16
---@field activation? string the element-wise op that it is
---@field affine? boolean
---@field cross_entropy? boolean
---@field loss? boolean its output is optional, and an absent `bp_err[1]` stands for ones
---@field trains? table<string, integer|false> parameter fields, each with the input that `learn` takes, if any
---@field graph? boolean
---@field methods? function[]

---@class nerv.Layer
---@field id string
---@field gconf table
---@field dim_in integer[]
---@field dim_out integer[]
---@field capturable? boolean set by a layer whose methods only queue the same matrix ops at every step
---@field negates_output? boolean it sends back the gradient of minus its output
---@field __conf table what it was built from, for model files
---@field __traits? nerv.Traits
---@field __batch_size? integer what a graph last gave to `init`
---@field __rows? integer what it has been resized to since, if that differs
---@field __full_size? table<table, table> buffers that `resize` has replaced by views
---@field __typename string
local Layer = class("nerv.Layer")

---Runs before `__init`, which a user's layer replaces without calling ours.
---@param id string
---@param gconf table
---@param conf table
function Layer:__created(id, gconf, conf)
    self.id, self.gconf, self.__conf = id, gconf, {}
    for key, value in pairs(type(conf) == "table" and conf or {}) do
        self.__conf[key] = value
    end
end

---@param id string
---@param gconf table
---@param conf table
function Layer:__init(id, gconf, conf)
    self.id = check.that(type(id) == "string", id, "a layer's id", "a string")
    self.gconf = self:check(type(gconf) == "table", gconf, "gconf", "a table")
    self:check(type(conf) == "table", conf, "its configuration", "a table")
    for _, side in ipairs({ "dim_in", "dim_out" }) do
        self[side] = self:check(type(conf[side]) == "table", conf[side], side, "a list of widths")
        for port, width in ipairs(conf[side]) do
            check.integer(width, ('layer "%s": %s[%d]'):format(id, side, port), 1)
        end
    end
end

---As check.that, with the layer's name.
---@generic T
---@param ok any
---@param value T
---@param name string
---@param needed string
---@return T
function Layer:check(ok, value, name, needed)
    return ok and value or check.that(ok, value, ('layer "%s": %s'):format(tostring(self.id), name), needed)
end

---@param inputs integer -1 for any number
---@param outputs integer likewise
function Layer:check_dim_len(inputs, outputs)
    local found_inputs, found_outputs = #self.dim_in, #self.dim_out
    self:check(inputs < 0 or found_inputs == inputs, found_inputs, "the number of inputs", tostring(inputs))
    self:check(outputs < 0 or found_outputs == outputs, found_outputs, "the number of outputs", tostring(outputs))
end

---Checks that all ports are equally wide.
function Layer:check_same_width()
    for _, side in ipairs({ "dim_in", "dim_out" }) do
        for port, width in ipairs(self[side]) do
            local needed = tostring(self.dim_in[1]) .. ", like dim_in[1]"
            self:check(width == self.dim_in[1], width, ("%s[%d]"):format(side, port), needed)
        end
    end
end

---Moves a parameter from `conf` to the layer, after checking its shape.
---@param conf table
---@param name string
---@param nrow integer
---@param ncol integer
function Layer:take_param(conf, name, nrow, ncol)
    local param = self:check(class.is_type(conf[name], "nerv.MatrixParam"), conf[name], name, "a nerv.MatrixParam")
    local weights = matrix.check(param.trans, ('layer "%s": %s.trans'):format(self.id, name))
    if weights:nrow() ~= nrow or weights:ncol() ~= ncol then
        local format = 'layer "%s": %s ("%s") is %dx%d; it needs to be %dx%d, to fit the layer\'s ports'
        check.fail(format, self.id, name, tostring(param.id), weights:nrow(), weights:ncol(), nrow, ncol)
    end
    self[name] = param
end

---Prepares for a pass over the data, and resets statistics.
---@param _batch_size? integer
function Layer:init(_batch_size) end

---@param _input nerv.Matrix[]
---@param _output nerv.Matrix[] overwritten
---@param _batch? nerv.Batch
function Layer:propagate(_input, _output, _batch)
    check.fail("%s does not implement propagate", self.__typename)
end

---@param _bp_err nerv.Matrix[] gradients at the outputs
---@param _next_bp_err nerv.Matrix[] gradients at the inputs, overwritten
---@param _input nerv.Matrix[]
---@param _output nerv.Matrix[] what propagate wrote
---@param _batch? nerv.Batch
function Layer:back_propagate(_bp_err, _next_bp_err, _input, _output, _batch)
    check.fail("%s does not implement back_propagate", self.__typename)
end

---Hands the gradients of the layer's parameters to them.
---@param bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param _output? nerv.Matrix[]
---@param _batch? nerv.Batch
function Layer:update(bp_err, input, _output, _batch)
    local trains = self.__traits and self.__traits.trains
    for _, field in ipairs(trains and check.sorted_keys(trains) or {}) do
        local port = assert(trains)[field]
        self[field]:learn(
            matrix.check(bp_err[1], "update: bp_err[1]"),
            port and matrix.check(input[port], "update: input")
        )
    end
end

---By default, the parameters that are fields of the layer.
---@return nerv.ParamRepo
function Layer:get_params()
    local repo = ParamRepo()
    for _, value in next, self do
        if class.is_type(value, "nerv.Param") then
            repo:add(value.id, value)
        end
    end
    return repo
end

---@return integer[] dim_in
---@return integer[] dim_out
function Layer:get_dim()
    return self.dim_in, self.dim_out
end

---A graph calls this when a batch has other than the `batch_size` rows that `init` was given, and again when that
---size returns. By default the layer's matrices of that height, unless shaped like a parameter, are taken for its
---buffers and shown as shorter views.
---@param rows integer
---@param batch_size integer
function Layer:resize(rows, batch_size)
    for holder, originals in pairs(self.__full_size or {}) do
        for key, original in pairs(originals) do
            holder[key] = original
        end
    end
    self.__full_size = nil
    if rows >= batch_size then
        return
    end
    local taken, replaced = {}, {}
    for _, param in pairs(self:get_params().params) do
        local weights = param --[[@as nerv.MatrixParam]].trans
        if weights and weights:nrow() == batch_size then
            taken[weights:ncol()] = true
        end
    end
    local function shorten(holder)
        replaced[holder] = {}
        for key, value in pairs(holder) do
            if class.is_type(value, "nerv.Matrix") and value:nrow() == batch_size and not taken[value:ncol()] then
                replaced[holder][key], holder[key] = value, value:rows(0, rows)
            elseif key == "batch_size" and value == batch_size then
                replaced[holder][key], holder[key] = value, rows
            elseif holder == self and type(value) == "table" and value[1] and not replaced[value] then
                shorten(value)
            end
        end
    end
    shorten(self)
    self.__full_size = replaced
end

---Resizes a layer for a batch, unless it is so already. The layer keeps the record, since graphs may share it.
---@param layer nerv.Layer
---@param rows integer? by default those that `init` was given
function Layer.fit(layer, rows)
    local batch_size = layer.__batch_size
    rows = rows ~= batch_size and rows or nil
    if batch_size and rows ~= layer.__rows then
        layer.__rows = rows
        layer:resize(rows or batch_size, batch_size)
    end
end

---Calls `init`, as a graph does.
---@param layer nerv.Layer
---@param batch_size integer?
function Layer.prepare(layer, batch_size)
    Layer.fit(layer, nil)
    layer.__batch_size = batch_size
    layer:init(batch_size)
end

---Declares a built-in class's traits, once its methods are defined.
---@param cls any
---@param traits nerv.Traits
function Layer.declare(cls, traits)
    traits.methods = { cls.propagate, cls.back_propagate, cls.update }
    cls.__traits = traits
end

---A layer's traits, unless a script has replaced or overridden the methods that they describe.
---@param layer nerv.Layer
---@return nerv.Traits?
function Layer.traits_of(layer)
    local methods = layer.__traits and layer.__traits.methods
    local intact = methods and layer.propagate == methods[1] and layer.back_propagate == methods[2]
    return intact and layer.update == assert(methods)[3] and layer.__traits or nil
end

return Layer
