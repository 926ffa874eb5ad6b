-- Calls every matrix method and every function of nerv.core with arbitrary arguments, and then what those calls
-- returned. Errors are welcome; a crash or a hang is not. Run it in an empty directory: nerv arbitrary_calls.lua SEED
local check = require("nerv.check")
local core = require("nerv.core")
local matrix = require("nerv.matrix")

local CALLS_PER_FUNCTION = 400
math.randomseed(assert(tonumber(arg[1]), "usage: nerv arbitrary_calls.lua SEED"))

local function pick(list)
    return list[math.random(#list)]
end

-- Sizes are small or else beyond any memory, so that no call is merely slow.
local NUMBERS = { 0, 0, 1, 1, 2, 3, 3, 4, -1, 0.5, 2 ^ 40, -2 ^ 40, 2 ^ 53, 2 ^ 63, 1e300, math.huge, 0 / 0 }
-- stylua: ignore
local STRINGS = {
    "", "N", "T", "host", "compute", "cpu", "cuda", "float", "double", "bf16", "int", "rows", "cols", "uniform",
    "relu", "add", "1 2 3", "a\0b", "%s%n", ("x"):rep(5000),
}
-- stylua: ignore
local FIELDS = {
    "a", "b", "c", "bias", "aux", "weight", "first", "second", "rounded", "settings", "guard", "logits", "labels",
    "targets", "weights", "gradient", "tally", "log_likelihood",
}
-- stylua: ignore
local SHAPES = {
    { 3, 3 }, { 3, 3 }, { 3, 3 }, { 1, 3 }, { 3, 1 }, { 1, 1 }, { 0, 3 }, { 3, 0 }, { 0, 0 },
    { 2 ^ 40, 0 }, { 0, 2 ^ 40 },
}
local OTHERS = { true, false, {}, { {} }, { 1, 2 }, { { 1 }, { 2, 3 } }, io.tmpfile(), newproxy(), error, tostring }
OTHERS[#OTHERS + 1] = require("ffi").new("int[1]")

-- The matrices of each class, with views that overlap them.
local families = {}
for _, place in ipairs({ "host", "compute" }) do
    for _, type in ipairs({ "float", "double", "bf16", "int" }) do
        local class = matrix.class(place, type)
        local whole = class(4, 4)
        local block = whole:rows(1, 4):cols(1, 4)
        families[#families + 1] = { whole, block, whole[1], whole:cols(2, 3), whole:rows(0, 3):cols(0, 3) }
        for _, shape in ipairs(SHAPES) do
            table.insert(families[#families], class(unpack(shape)))
        end
    end
end

local handles = {} -- the latest result of each function that makes something other than a matrix

local function arbitrary(family, matrix_share)
    if math.random() < matrix_share then
        return pick(math.random() < 0.9 and family or pick(families))
    end
    local kind = math.random(10)
    if kind == 1 then
        local fields = { scale = pick(NUMBERS), activation = math.random() < 0.3 and pick(STRINGS) or nil }
        for _, name in ipairs(FIELDS) do
            fields[name] = math.random() < 0.5 and pick(family) or nil
        end
        return fields
    end
    return kind <= 6 and pick(NUMBERS)
        or kind <= 8 and pick(STRINGS)
        or pick(kind == 9 and #handles > 0 and handles or OTHERS)
end

local accepted, refused = 0, 0

local function exercise(name, callable, self)
    io.stderr:write(name, "\n") -- so that the last line names the culprit
    local handle
    for _ = 1, CALLS_PER_FUNCTION do
        local family, arguments, count, matrices = pick(families), {}, math.random(0, 7), math.random(0, 3)
        for i = 1, count do
            arguments[i] = arbitrary(family, i <= matrices and 0.95 or 0.1)
        end
        arguments[1] = self or arguments[1]
        local ok, result = pcall(callable, unpack(arguments, 1, count))
        accepted, refused = accepted + (ok and 1 or 0), refused + (ok and 0 or 1)
        if ok and type(result) == "userdata" and not nerv.is_type(result, "nerv.Matrix") then
            handle = result
        end
    end
    handles[#handles + 1] = not self and handle or nil
end

local function exercise_all(owner, functions, self)
    for _, name in ipairs(check.sorted_keys(functions)) do
        if type(functions[name]) == "function" and name ~= "__gc" and name ~= "bind_class" and name ~= "open_ranks" then
            exercise(owner .. "." .. name, functions[name], self)
        end
    end
end

exercise_all("Matrix", nerv.Matrix)
for _, name in ipairs({ "MMatrixInt", "CuMatrixFloat" }) do
    exercise_all(name, nerv[name])
    exercise(name, nerv[name])
end
exercise("concat", nerv.concat)
exercise_all("core", core)
exercise_all("SparseMatrix", nerv.SparseMatrix, nerv.CuMatrixFloat.from_table({ { 1, 0, 2 } }):to_sparse())
for _, handle in ipairs({ unpack(handles) }) do
    local methods = debug.getmetatable(handle) and debug.getmetatable(handle).__index
    exercise_all("handle", type(methods) == "table" and methods or {}, handle)
end

-- These two spoil the matrices, so they come last.
exercise("__gc", nerv.MMatrixFloat.__gc)
exercise("core.bind_class", core.bind_class)
exercise_all("spoilt Matrix", core.matrix_methods)

pcall(nerv.synchronize) -- a GPU may still have a bad index to report
print(("%d accepted, %d refused"):format(accepted, refused))
