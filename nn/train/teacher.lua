---The config's `teacher`: a saved model that is run on each batch in a step of its own. So it is always in evaluation,
---and no gradient, optimizer or checkpoint knows of its weights.
local Model = require("nerv.model")
local Step = require("nerv.step")
local check = require("nerv.check")
local class = require("nerv.class")
local frontend_difference = require("nerv.train.frontend_difference")
local graphs = require("nerv.plan.graph")
local matrix = require("nerv.matrix")

---@class nerv.Teacher
---@field body nerv.Layer
---@field frontend nerv.Frontend
---@field student nerv.Frontend
---@field step? nerv.Step
---@field renormal? false|table<"scale"|"shift"|"work", nerv.Matrix> from the student's input to its own, unless equal
---@overload fun(path: string, student: nerv.Model): nerv.Teacher
local Teacher = class("nerv.train.Teacher")

---@param body nerv.Layer
---@return string
local function rate_of(body)
    local stride = graphs.flatten(body).outputs[1].stride or 1
    return stride == math.huge and "each utterance"
        or stride == 1 and "each frame"
        or ("every %d frames"):format(stride)
end

---@param path string
---@param student nerv.Model
function Teacher:__init(path, student)
    local model = Model.load(path)
    self.body, self.frontend, self.student = model:body(), model.frontend, student.frontend
    if not model.frontend or model.transform then
        check.fail("%s does not say what its features are; it needs to come from one of nerv train's own configs", path)
    end
    check.context(path, self.check_fit, self, model, student)
    self.body.gconf.precision = student.network.gconf.precision
end

---@param model nerv.Model
---@param student nerv.Model
function Teacher:check_fit(model, student)
    local difference = frontend_difference(self.frontend, self.student)
    if difference then
        check.fail("%s; they need to be equal, since both get the same frames", difference)
    end
    local rate, needed = rate_of(self.body), rate_of(student.network)
    if rate ~= needed then
        check.fail("it gives a row for %s and the network one for %s; they need the same rate", rate, needed)
    end
    local own, theirs = model.tokens, student.tokens
    for i = 1, own and theirs and math.max(#own, #theirs) or 0 do
        if own and theirs and own[i] ~= theirs[i] then
            local format = "its token %d is %s and the network's is %s; they need the same tokens"
            check.fail(format, i - 1, check.describe(own[i]), check.describe(theirs[i]))
        end
    end
    local outputs = student.network.dim_out[1]
    if self.body.dim_out[1] ~= outputs then
        check.fail("it has %d outputs; it needs %d, like the network", self.body.dim_out[1], outputs)
    end
end

---Each model has the global shift and scale of the set that it was trained on.
---@param real nerv.MatrixClass
---@param capacity integer
---@return false|table<string, nerv.Matrix>
function Teacher:renormalization(real, capacity)
    local own, other, scale, shift, differs = self.frontend, self.student, {}, {}, false
    for column = 1, own:dim() do
        local j = (column - 1) % own.frame_dim
        scale[column] = own.scale:get_elem(j) / other.scale:get_elem(j)
        shift[column] = (own.shift:get_elem(j) - other.shift:get_elem(j)) * own.scale:get_elem(j)
        differs = differs or scale[column] ~= 1 or shift[column] ~= 0
    end
    return differs
        and { scale = real.from_table(scale), shift = real.from_table(shift), work = real(capacity, own:dim()) }
end

---@param input nerv.Matrix the student's
---@param size nerv.BatchSize
---@param capacity integer the most frames that a batch of this pass may have
---@return nerv.Matrix logits good until the next call
function Teacher:run(input, size, capacity)
    if not (self.step and self.step.plan.capacity >= capacity) then
        self.step = Step(self.body, "evaluate", capacity)
        self.renormal = self:renormalization(matrix.real_class(input), capacity)
    end
    local renormal = self.renormal
    if renormal then
        local work = renormal.work:rows(0, input:nrow())
        work:convert(input)
        work:scale_rows_by_row(renormal.scale)
        work:add_row(renormal.shift)
        input = work
    end
    self.step:inputs(size)[1]:convert(input)
    self.step:run(size)
    return self.step:outputs(size)[1]
end

return Teacher
