---The base of all layers. It supplies everything that a layer leaves out.
local ParamRepo = require("nerv.param_repo")
local check = require("nerv.check")
local class = require("nerv.class")
local layer_calls = require("nerv.layer_calls")
local matrix = require("nerv.matrix")

---What a layer's methods may take last. Without it, a layer behaves as in training.
---@class nerv.Batch
---@field rows? integer
---@field lengths? integer[] the frames of each utterance, which lie end to end; by default all rows are one utterance
---@field training? boolean
---@field guard? nerv.Matrix tripped by a loss that is not finite; see ops.h
---@field state? nerv.State what recurrent layers start from, and leave for the next batch
---@field same_noise? boolean asks random layers to draw what they drew last
---@field layout? nerv.Layout for built-in layers of a plan whose matrices are padded: that of the first input ...
---@field output_layout? nerv.Layout ... and that of the outputs
---@field kept? table<string, nerv.Matrix> the buffers that the layer's `keeps` asks for
---@field masked? boolean its first input comes from a layer that `masks`
---@field first_frame? integer in streaming, the frames of the utterance that came before the first row ...
---@field skipped_outputs? integer ... and how many of the first output rows nobody reads
---@field neighbours? nerv.NormNeighbours
---@field layouts? table<number, nerv.Layout> the plan's own, by stride
---@field shared? table<nerv.Layer, true> the layers that sum their statistics over all ranks
---@field idle? boolean this rank has no part of the batch, and only runs those layers, on matrices that mean nothing

---Gives the operands of a parameter's `learn`: the error, and unless it is a bias the input and any taps.
---@alias nerv.Lesson fun(layer: any, bp_err: nerv.Matrix[], input: nerv.Matrix[], batch: nerv.Batch): any, any, any

---A buffer that the plan keeps for a built-in layer until the end of its update.
---@class nerv.Kept
---@field width integer
---@field rows? integer a fixed height, which also makes it real; by default it has a row for each of the input's
---@field output? boolean it has a row for each of the output's instead
---@field one_in? integer that height need not be more than a row for so many of the plan's; it is shared
---@field real? boolean even where the input is bf16
---@field backward? boolean propagate does not use it

---What the planner may assume of a built-in layer. All of them are safe to capture, keep no reference to their
---arguments, write all that they should, and skip an absent entry of `next_bp_err`.
---@class nerv.Traits
---@field backward_reads? "input"|"output"|"both" besides `bp_err`
---@field bf16? boolean its first input, and unless it is a loss all of its ports, may be bf16
---@field mixes? fun(layer: any, port: integer): boolean whether an input may be of either type, where the others are
---real; with `bf16`, the outputs are bf16 if all of those are
---@field activation? string the element-wise op that it is
---@field affine? boolean its `forward` and `backward` take on an activation that is next to it ...
---@field gives_sums? boolean ... even one whose gradient reads its input
---@field absorbs? string an activation before it, whose gradient its `backward` takes on
---@field masks? boolean the padding of its output is zero, and it ignores that of the output's gradient
---@field copies? fun(layer: any): boolean whether, outside training, each output is its only input as it stands
---@field multiplies? boolean it is built on products, so like an affine layer it starts bf16
---@field fuses_gradient? boolean a loss whose propagate takes, after `batch`, a matrix for its first input's gradient
---@field loss? boolean its output is optional, and an absent `bp_err[1]` stands for ones
---@field trains? table<string, integer|false|nerv.Lesson> parameter fields, each with the input that `learn` takes
---@field learns_from_kept? boolean its lessons read no more than the `backward` buffers of its `keeps`
---@field sequence? boolean it needs `batch.layout`. Padding holds finite values, and its gradient must stay zero
---@field shares? boolean under nerv.parallel, its passes forward and back take sums over all ranks
---@field paced? boolean its time follows the layout's `slots` and `longest`, rather than the frames
---@field graph? boolean
---@field own_update? function as the class defined it
---@field methods? table<string, function>

---@class nerv.Layer
---@field id string
---@field gconf table
---@field dim_in integer[]
---@field dim_out integer[]
---@field capturable? boolean set by a layer whose methods only queue the same matrix ops at every step
---@field sequence? boolean set by a user's layer that needs `batch.lengths`, and may then set the next two
---@field stride? number it gives ceil(n / stride) rows for an utterance of n, or one for math.huge
---@field utterance_ports? table<integer, true> inputs that have a row per utterance
---@field input_strides? table<integer, number> those of an outermost graph's later inputs that need not be inferred
---@field fixed_ports? table<integer, true> a built-in layer's inputs that have a fixed height of their own
---@field output_height? integer its outputs' fixed height; by default they have that of its other inputs, if any
---@field context? integer the guard rows that a built-in sequence layer needs on each side
---@field keeps? table<string, nerv.Kept>
---@field left_context? number the input rows that an output reads before row i * stride, in evaluation ...
---@field right_context? number ... and after it
---@field chunk? integer those two count from the ends of the chunk of so many rows that holds row i
---@field positional? boolean its output depends on `batch.first_frame`
---@field remembers_pass? boolean its back_propagate relies on what its last propagate has left in the layer
---@field state_width? integer its columns in a nerv.State
---@field settle? fun(self: any, batch: nerv.Batch) a built-in layer's work after all gradients are applied
---@field plan? nerv.Plan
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

---Moves an optional bound from `conf` to the layer. An infinite one becomes none, since a model file cannot hold it.
---@param conf table
---@param name string
function Layer:take_bound(conf, name)
    local bound = conf[name] ~= math.huge and conf[name] or nil
    self[name] = self:check(not bound or type(bound) == "number" and bound > 0, bound, name, "a number above 0")
    self.__conf[name] = bound
end

---One of the buffers that `keeps` asks for: the plan's or, outside one, a real matrix as high as `like`.
---@param name string
---@param like nerv.Matrix
---@param batch? nerv.Batch
---@return nerv.Matrix
function Layer:kept_buffer(name, like, batch)
    local kept = batch and batch.kept and batch.kept[name]
    return kept or matrix.blank(matrix.real_class(like), like:nrow(), self.keeps[name].width)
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

---Hands the gradients of the layer's parameters to them. Lessons are left to the plan that their layers always run in.
---@param bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param _output? nerv.Matrix[]
---@param _batch? nerv.Batch
function Layer:update(bp_err, input, _output, _batch)
    local trains = self.__traits and self.__traits.trains
    for _, field in ipairs(trains and check.sorted_keys(trains) or {}) do
        local source = assert(trains)[field] --[[@as integer|false]]
        if self[field] then
            local dy = layer_calls.check_list(self, bp_err, "bp_err", 1)[1]
            self[field]:learn(dy, source and layer_calls.check_list(self, input, "input", source)[source])
        end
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

---`get_dim`, for a layer whose own `__init` may have left the widths out.
---@param layer nerv.Layer
---@return integer[] dim_in
---@return integer[] dim_out
function Layer.ports_of(layer)
    local dim_in, dim_out = layer:get_dim()
    layer:check(type(dim_in) == "table", dim_in, "dim_in", "a list of widths, which nerv.Layer.__init sets")
    return dim_in, layer:check(type(dim_out) == "table", dim_out, "dim_out", "a list of widths")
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

---@param name string of a kept buffer, which is a parameter's gradient or, for a single row, sums up to it
---@return nerv.Lesson
function Layer.lesson_in(name)
    return function(_, _, _, batch)
        return batch.kept[name]
    end
end

---Declares a built-in class's traits, once its methods are defined.
---@param cls any
---@param traits nerv.Traits
function Layer.declare(cls, traits)
    traits.methods, traits.own_update, cls.__traits = {}, cls.update, traits
    for phase in pairs(layer_calls.PHASES) do
        if traits.graph or traits.sequence then
            cls[phase] = layer_calls.planned(phase, traits.sequence and cls[phase] or nil)
        elseif phase ~= "update" then
            cls[phase] = layer_calls.checked(phase, traits, cls[phase])
        end
        traits.methods[phase] = cls[phase]
    end
    if traits.sequence then
        local init = cls.init
        function cls.init(self, batch_size)
            self.plan = nil
            init(self, batch_size)
        end
    end
end

---A layer's traits, unless a script has replaced or overridden the methods that they describe.
---@param layer nerv.Layer
---@return nerv.Traits?
function Layer.traits_of(layer)
    local traits = layer.__traits
    for phase, method in pairs(traits and traits.methods or {}) do
        traits = layer[phase] == method and traits or nil
    end
    return traits
end

---Whether a layer has to know where utterances begin.
---@param layer nerv.Layer
---@return boolean
function Layer.is_sequential(layer)
    return layer.sequence == true or layer.__traits ~= nil and layer.__traits.sequence == true
end

return Layer
