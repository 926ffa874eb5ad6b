---The ways to put blocks together. Each gives a function from values to values.
local Block = require("nerv.blocks.block")
local Value = require("nerv.blocks.value")
local check = require("nerv.check")

local compose = {}

---@class nerv.nn
local nn = Block.makers

---A list of blocks, functions of values, or such lists, as one function that applies them in turn.
---@param parts any
---@return fun(...: nerv.Value): nerv.Value, ...
function nn.chain(parts)
    for name, maker in pairs(nn) do
        if parts == maker and name ~= "concat" and name ~= "where" then -- those two take values
            check.fail("nerv.nn.%s is not called; it needs to be nerv.nn.%s(), with any arguments", name, name)
        end
    end
    if type(parts) == "function" or getmetatable(parts) == Block then
        return parts
    end
    local is_list = type(parts) == "table" and not getmetatable(parts) and #check.sorted_keys(parts) == #parts
    check.that(
        is_list,
        parts,
        "a part of the network",
        "a block such as nerv.nn.affine(512), a function, or a list of them"
    )
    return function(...)
        local values, open = { ... }, Block.builder and Block.builder.open_lists or {}
        if open[parts] then
            check.fail("a list of the network's parts contains itself; to repeat or wrap it, put it in a new list")
        end
        open[parts] = true
        for _, part in ipairs(parts) do
            values = { nn.chain(part)(unpack(values)) }
        end
        open[parts] = nil
        return unpack(values)
    end
end

---Passes a value on, and lets a config's `losses` read it under this name.
---@param name string
---@return fun(x: nerv.Value): nerv.Value
function nn.tap(name)
    check.that(type(name) == "string", name, "tap: the name", "a string")
    return function(x)
        check.that(Value.is(x), x, "tap: its input", "a network's input or a block's output")
        if x.builder.taps[name] then
            check.fail('there are two taps called "%s"; each needs its own name', name)
        end
        x.builder.taps[name] = x
        return x
    end
end

---As nn.chain, but a training step does not keep the values inside for its backward pass: it computes them again.
---@param parts any
---@return fun(...: nerv.Value): nerv.Value, ...
function nn.recompute(parts)
    local apply = nn.chain(parts)
    local function checked(name, ...)
        for port = 1, select("#", ...) do
            Block.check_value(select(port, ...), ("recompute: %s %d"):format(name, port))
        end
        return ...
    end
    return function(x, ...)
        local builder = checked("input", x, ...).builder
        local outer = builder.region
        builder.region = outer or Block.new_id(builder, "recompute")
        local outputs = { checked("output", apply(x, ...)) }
        builder.region = outer
        return unpack(outputs)
    end
end

---As nn.residual.
---@param name string of the block that the user wrote
---@param parts any
---@param bypass any
---@return fun(x: nerv.Value): nerv.Value
function compose.with_bypass(name, parts, bypass)
    local branch, sum = nn.chain(parts), nn.sum({ 1, check.number(bypass, name .. ": bypass") })
    return function(x)
        local y = Block.check_value(branch(Block.check_value(x, name .. ": the input")), name .. ": the output")
        check.that(y.width == x.width, y.width, name .. ": the width", x.width .. ", like the input that it adds")
        return (sum(y, x))
    end
end

---parts(x) + bypass x
---@param parts any what nn.chain takes
---@param options? {bypass?: number} 1 by default
---@return fun(x: nerv.Value): nerv.Value
function nn.residual(parts, options)
    return compose.with_bypass("residual", parts, Block.options(options, "residual", "bypass").bypass or 1)
end

---A block whose parts follow from the width of its input. Using it again in a network shares them.
---@param name string
---@param parts_for fun(width: integer): any
---@return fun(x: nerv.Value): nerv.Value
function compose.for_width(name, parts_for)
    local chains = setmetatable({}, { __mode = "k" })
    return function(x)
        local builder = Block.check_value(x, name .. ": the input").builder
        chains[builder] = chains[builder] or nn.chain(parts_for(x.width))
        return (chains[builder](x))
    end
end

return compose
