-- A layer of your own, with a trained parameter: y = x sigmoid(slope x), with a slope per column.
--   nerv examples/custom_layer.lua                             checks its gradients
--   nerv --require examples/custom_layer.lua train CONFIG.lua  lets a config use nerv.nn.layer("my.SwishLayer")
local Swish, Layer = nerv.class("my.SwishLayer", "nerv.Layer")

-- Its methods only call matrix ops, the same ones at every step, so a GPU may replay them without Lua.
Swish.capturable = true

function Swish:__init(id, gconf, conf)
    Layer.__init(self, id, gconf, conf)
    self:check_dim_len(1, 1)
    self:check_same_width()
    self.slope = nerv.BiasParam(id .. ".slope", gconf) -- as a field, it is found, saved and loaded
    self.slope.trans = gconf.cumat_type(1, self.dim_in[1])
    self.slope.trans:fill(conf.slope or 1)
end

-- Buffers as high as the batch are shortened for a short one.
function Swish:init(batch_size)
    self.gate = self.gconf.cumat_type(batch_size, self.dim_in[1])
    self.inner = self.gate:create()
end

function Swish:propagate(input, output)
    self.gate:copy_from(input[1])
    self.gate:scale_rows_by_row(self.slope.trans)
    self.gate:sigmoid(self.gate)
    output[1]:mul_elem(input[1], self.gate)
end

function Swish:back_propagate(bp_err, next_bp_err, input)
    local dy, dx, inner = bp_err[1], next_bp_err[1], self.inner
    inner:mul_elem(dy, input[1])
    inner:sigmoid_grad(inner, self.gate) -- the gradient at slope x
    inner:scale_rows_by_row(self.slope.trans)
    dx:mul_elem(dy, self.gate)
    dx:add(dx, inner)
end

-- The layer finds the gradient, summed over the batch, and the optimizer applies it.
function Swish:update(bp_err, input)
    local inner = self.inner
    inner:mul_elem(bp_err[1], input[1])
    inner:sigmoid_grad(inner, self.gate)
    inner:mul_elem(inner, input[1])
    self.slope:update(inner:colsum())
end

if arg and arg[0] and arg[0]:match("custom_layer%.lua$") then
    local layer = Swish("swish", { cumat_type = nerv.CuMatrixFloat }, { dim_in = { 8 }, dim_out = { 8 }, slope = 1.5 })
    nerv.printf("the gradients agree with finite differences to %.1e\n", nerv.gradcheck(layer))
end
