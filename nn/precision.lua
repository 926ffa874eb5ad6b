---What `gconf.precision` comes to on a device. Anything but true float is announced, once.
local check = require("nerv.check")
local core = require("nerv.core")
local log = require("nerv.log")

local precision = {}

precision.NAMES = { "fp32", "tf32", "bf16" }

---Takes the precision asked for even where the hardware would gain nothing, so that specs can run it anywhere.
precision.emulate = false

local announced = {}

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
