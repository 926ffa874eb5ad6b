---Refuses a model's graph whose layers would cost far more than its file's length suggests, before any is built.
local check = require("nerv.check")
local limits = require("nerv.limits")

---@param conf table
local function check_widths(conf)
    for _, side in ipairs({ "dim_in", "dim_out" }) do
        for port, width in ipairs(type(conf[side]) == "table" and conf[side] or {}) do
            if type(width) == "number" then
                limits.check(width, ("%s[%d]"):format(side, port), limits.WIDTH)
            end
        end
    end
end

---@param graph table as decoded from JSON; what is of the wrong type is left for the constructors to refuse
return function(graph)
    local extents, uses, total = {}, {}, 0

    ---Adds the layers that a part of a `conf` refers to.
    local function measure(extent, value)
        local inner, tensor = extents[value["$layer"]], value["$matrix"]
        if inner then
            extent.size, extent.depth = extent.size + inner.size, math.max(extent.depth, inner.depth + 1)
        elseif type(tensor) == "string" then
            uses[tensor] = limits.check((uses[tensor] or 0) + 1, "the number of uses of " .. tensor, limits.MATRIX_USES)
        end
        check.that(type(value["$repo"] or {}) == "table", value["$repo"], "a $repo", "an object")
        for _, item in pairs(value) do
            if type(item) == "table" then
                measure(extent, item)
            end
        end
    end

    local function check_layer(place, conf)
        local extent = { size = 1, depth = 1 }
        check_widths(conf)
        measure(extent, conf)
        limits.check(extent.depth, "the depth of its nested layers", limits.LAYER_DEPTH)
        limits.check(extent.size, "the number of its layers", limits.LAYERS)
        total = limits.check(total + extent.size, "the number of layers in all graphs so far", limits.ALL_LAYERS)
        extents[place] = extent
    end

    for place, entry in ipairs(type(graph.layers) == "table" and graph.layers or {}) do
        local conf = type(entry) == "table" and entry.conf
        check.context("layer " .. place, check_layer, place, type(conf) == "table" and conf or {})
    end
end
