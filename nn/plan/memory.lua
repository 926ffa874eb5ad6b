---A plan's matrices: its buffers, and views of them for each shape of batch.
local Shape = require("nerv.plan.shape")
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")

---Rare shapes go on turning up for hours. On the host they hold no captured step, and are cheap to make again.
local MOST_HOST_SHAPES, MOST_GPU_SHAPES = 128, 1024

---@class nerv.PlanMemory
---@field plan nerv.Plan
---@field assigned table<nerv.Wire, nerv.Buffer>
---@field exact boolean its shapes are not rounded up, which only repays a GPU's captures and a library's kernels
---@field most_shapes integer that it keeps
---@field paced boolean some layer has the trait of that name
---@field heights table<number, integer> of the buffers, by stride
---@field buffers nerv.Values
---@field shapes table<integer|string, nerv.Shape>
---@overload fun(plan: nerv.Plan, assigned: table<nerv.Wire, nerv.Buffer>, mode: nerv.PlanMode): nerv.PlanMemory
local Memory = class("nerv.plan.Memory")

---@param plan nerv.Plan
---@param assigned table<nerv.Wire, nerv.Buffer>
---@param mode nerv.PlanMode
function Memory:__init(plan, assigned, mode)
    local is_gpu = core.device_info(plan.real.place).is_gpu
    self.plan, self.assigned, self.heights, self.buffers = plan, assigned, {}, {}
    self.exact = mode == "script" or mode == "evaluate" and not is_gpu
    self.most_shapes = mode == "script" and 1 or is_gpu and MOST_GPU_SHAPES or MOST_HOST_SHAPES
    self.paced = false
    for _, node in ipairs(plan.graph.nodes) do
        self.paced = self.paced or node.traits ~= nil and node.traits.paced == true
    end
    self:reserve(1, plan.capacity)
end

---Makes the buffers of a stride at least this high. Replacing them ends all shapes.
---@param stride number
---@param rows integer
function Memory:reserve(stride, rows)
    local before, real = self.heights[stride], self.plan.real
    if before and rows <= before then
        return
    end
    local height, matrices = before and math.ceil(1.25 * rows) or rows, {}
    self.heights[stride], self.shapes = nil, {}
    for wire, buffer in pairs(self.assigned) do
        if buffer.stride == stride then
            local cls = matrix.class(real.place, buffer.storage == "real" and real.element_type or buffer.storage)
            matrices[buffer] = matrices[buffer] or cls(buffer.height or height, buffer.width)
            self.buffers[wire] = wire.width == buffer.width and matrices[buffer] or matrices[buffer]:cols(0, wire.width)
        end
    end
    for _, wire in ipairs(self.plan.graph.outputs) do
        if wire.stride == stride and self.buffers[wire.gradient] then -- training minimises the sum of the outputs
            self.buffers[wire.gradient]:fill(1)
        end
    end
    self.heights[stride] = height
end

---@param rows integer
---@return nerv.Shape
function Memory:frame_shape(rows)
    if not self.shapes[rows] then
        local full = self.plan.capacity
        self.shapes = { [full] = self.shapes[full], [rows] = Shape(rows) }
    end
    return self.shapes[rows]
end

---@return boolean
function Memory:has_room_for_shape()
    local count = 0
    for _ in pairs(self.shapes) do
        count = count + 1
    end
    return count < self.most_shapes
end

---@param lengths integer[]
---@param given? nerv.Bounds
---@return nerv.Shape
function Memory:padded_shape(lengths, given)
    local plan = self.plan
    local bounds, key = Shape.bounds(lengths, not self.exact and plan.capacity or nil, given, self.paced)
    local shape = self.shapes[key]
    if not shape then
        shape = Shape.packed(plan.real.place, bounds, assert(plan.gaps))
        for stride, layout in pairs(shape.layouts) do
            self:reserve(stride, layout.rows)
        end
        self.shapes = self:has_room_for_shape() and self.shapes or {}
        self.shapes[key] = shape
    end
    shape:set(lengths)
    return shape
end

---A batch's shape, with its values and with its layouts set.
---@param rows integer
---@param lengths? integer[]
---@param bounds? nerv.Bounds that hold the batch, in place of its own
---@return nerv.Shape
function Memory:shape_for(rows, lengths, bounds)
    local shape = self.plan.gaps and self:padded_shape(lengths or { rows }, bounds) or self:frame_shape(rows)
    if not shape.values then
        local views = {}
        shape.values = {}
        for wire, buffer in pairs(self.buffers) do
            local nrow, view = shape:rows_of(wire), views[buffer]
            views[buffer] = view and view:nrow() == nrow and view or buffer:rows(0, nrow)
            shape.values[wire] = views[buffer]
        end
    end
    return shape
end

return Memory
