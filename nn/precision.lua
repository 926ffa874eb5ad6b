---The numbers that a gconf asks for: the class of its matrices, and what its `precision` comes to on their device.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local log = require("nerv.log")
local matrix = require("nerv.matrix")

local precision = {}

precision.NAMES = { "fp32", "tf32", "bf16" }

---Takes the precision asked for even where the hardware would gain nothing, so that specs can run it anywhere.
precision.emulate = false

local announced = {}

---@param gconf? table
---@return nerv.MatrixClass real that of weights, and of all that users' layers see
function precision.real_class(gconf)
    local real = gconf and gconf.cumat_type or matrix.class("compute", "float")
    local element_type = class.derives(real, "nerv.Matrix") and real.element_type
    if element_type ~= "float" and element_type ~= "double" then
        local found = element_type and real.__typename or check.describe(real)
        check.fail(
            "gconf.cumat_type is %s; it needs to be a class of floats or doubles, as is nerv.CuMatrixFloat",
            found
        )
    end
    return real
end

---Anything but true float is announced, once.
---@param asked string?
---@param real nerv.MatrixClass
---@return string precision
function precision.resolve(asked, real)
    if check.choice(asked or "fp32", "precision", precision.NAMES) == "fp32" or real.element_type == "double" then
        return "fp32"
    end
    local device = core.device_info(real.place)
    local available = device["fast_" .. asked] or precision.emulate
    local message = available and "precision: %s on %s" or "precision: no %s on %s, so computing in fp32"
    message = message:format(asked, device.is_gpu and device.hardware or "this CPU")
    if not announced[message] then
        announced[message] = true
        log.info("%s", message)
    end
    return available and asked --[[@as string]] or "fp32"
end

return precision
