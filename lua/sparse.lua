---Sparse matrices in compressed sparse row form; docs/matrices.md describes them.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")

---It has the device and element type of the dense matrix that it came from, and never changes.
---@class nerv.SparseMatrix
---@field __typename string
local Sparse = class("nerv.SparseMatrix")

-- The userdata's own metatable carries the finalizer, and stands in for the class in all else.
for key, value in pairs(Sparse) do
    core.sparse_metatable[key] = value
end

---@type fun(dense: nerv.Matrix): nerv.SparseMatrix
Sparse.__new = core.to_sparse

---@type fun(self: nerv.SparseMatrix): nerv.Matrix
Sparse.to_dense = core.to_dense

---@type fun(self: nerv.SparseMatrix): nerv.SparseMatrix
Sparse.trans = core.sparse_trans

---@return integer
function Sparse:nrow()
    return (core.sparse_info(self))
end

---@return integer
function Sparse:ncol()
    return (select(2, core.sparse_info(self)))
end

---@return integer count of the stored entries
function Sparse:nnz()
    return (select(3, core.sparse_info(self)))
end

---@return string name "cpu" or, say, "cuda:0"
function Sparse:device()
    return core.device_info((select(4, core.sparse_info(self)))).name
end

---@param a nerv.SparseMatrix
---@param b nerv.SparseMatrix|nerv.Matrix
---@return nerv.SparseMatrix|nerv.Matrix product of b's kind
function Sparse.__mul__(a, b)
    check.that(class.is_type(a, Sparse.__typename), a, "the left operand", "a sparse matrix")
    if class.is_type(b, Sparse.__typename) then
        return core.sparse_product(a, b --[[@as nerv.SparseMatrix]])
    end
    local dense = matrix.check(b, "the right operand")
    local product = matrix.blank(dense, a:nrow())
    core.mul_sparse(product, a, dense)
    return product
end

---@return string
function Sparse:__tostring__()
    local nrow, ncol, count, _, element_type = core.sparse_info(self)
    return ("[%s %d x %d, %d of %s on %s]"):format(self.__typename, nrow, ncol, count, element_type, self:device())
end

---@class nerv.Matrix
local Matrix = class.get("nerv.Matrix")

---@type fun(self: nerv.Matrix): nerv.SparseMatrix
Matrix.to_sparse = core.to_sparse

---self = alpha op(a) op(b) + beta self, as in `mul`.
---@type fun(self: nerv.Matrix, a: nerv.SparseMatrix, b: nerv.Matrix, alpha?: number, beta?: number, ...: "N"|"T")
Matrix.mul_sparse = core.mul_sparse

return Sparse
