---The element-wise ops of matrix/generic/map_ops.def. SiLU and GELU are spelled as runtimes recognise them.

---@alias nerv.onnx.Map fun(op: nerv.onnx.Ops, a: any, b?: any, alpha?: number, beta?: number): any

local FLT_MIN = 2 ^ -126

---@type table<string, nerv.onnx.Map>
local maps = {}

for name, unary in pairs({
    abs = "Abs",
    exp = "Exp",
    relu = "Relu",
    sigmoid = "Sigmoid",
    softplus = "Softplus",
    sqrt = "Sqrt",
    tanh = "Tanh",
}) do
    maps[name] = function(op, a)
        return op[unary]({ a })
    end
end

for _, binary in ipairs({ "Mul", "Div", "Pow", "Max", "Min" }) do
    maps[binary:lower() .. "_elem"] = function(op, a, b)
        return op[binary]({ a, b })
    end
end

for name, comparison in pairs({ equal_elem = "Equal", greater_elem = "Greater" }) do
    maps[name] = function(op, a, b)
        return op.Where({ op[comparison]({ a, b }), 1, 0 })
    end
end

function maps.identity(op, a)
    return op.Identity({ a })
end

maps.stop_gradient = maps.identity

function maps.scale(op, a, _, alpha)
    return alpha == 1 and a or op.Mul({ a, alpha })
end

function maps.add_scalar(op, a, _, alpha)
    return op.Add({ a, alpha })
end

function maps.div_scalar(op, a, _, alpha)
    return op.Div({ a, alpha })
end

function maps.clamp(op, a, _, low, high)
    return op.Clip({ a, low, high })
end

function maps.log_elem(op, a)
    return op.Log({ op.Max({ a, FLT_MIN }) })
end

function maps.add(op, a, b, alpha, beta)
    a = maps.scale(op, a, nil, alpha)
    return beta == -1 and op.Sub({ a, b }) or op.Add({ a, maps.scale(op, b, nil, beta) })
end

function maps.mask_elem(op, a, b)
    return op.Where({ op.Equal({ b, 0 }), 0, a })
end

function maps.silu(op, a)
    return op.Mul({ a, op.Sigmoid({ a }) })
end

function maps.gelu(op, a)
    return op.Mul({ op.Mul({ a, op.Add({ op.Erf({ op.Div({ a, math.sqrt(2) }) }), 1 }) }), 0.5 })
end

return maps
