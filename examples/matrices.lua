-- A tour of matrices:  nerv examples/matrices.lua
local Matrix = nerv.CuMatrixFloat -- on the GPU if there is one; nerv.MMatrixFloat is always on the host

-- Operators make new matrices. Indices count from 0.
local a = Matrix.from_table({ { 1, 2, 3 }, { 4, 5, 6 } })
local gram = a * a:trans()
print(gram)
print("gram[1][0] is " .. gram[1][0])

-- Methods write into the matrix that they are called on, so a loop need not allocate.
local probabilities = a:create()
probabilities:softmax(a)
print(probabilities:rowsum())

-- Rows and ranges are views of the same memory.
a:cols(1, 3):fill(0)
print("a now sums to " .. a:sum())

-- Least squares by gradient descent: find w such that x w = y.
nerv.seed(1)
local x, w = Matrix(200, 3), Matrix(3, 1)
x:fill_normal()
local y = x * Matrix.from_table({ { 2 }, { -1 }, { 0.5 } })
for _ = 1, 100 do
    w:mul(x, x * w - y, -0.5 / x:nrow(), 1, "T") -- w = w - rate x' (x w - y)
end
nerv.printf("w is %.3f %.3f %.3f\n", unpack(w:trans():to_table()[1]))

-- A host matrix gives its memory to a LuaJIT loop, which runs as fast as C.
local host = x:to("cpu", "double")
local values, stride = host:pointer()
local squares = 0
for i = 0, host:nrow() - 1 do
    for j = 0, host:ncol() - 1 do
        squares = squares + values[i * stride + j] ^ 2
    end
end
nerv.printf("the norm of x is %.3f by hand and %.3f by x:norm()\n", math.sqrt(squares), x:norm())
