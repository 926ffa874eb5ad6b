---The keys `noise`, `rooms` and `volume` of a config.
local Acoustics = require("nerv.acoustics")
local check = require("nerv.check")

local acoustics = {}

---Completes those that the config or an argument names, so that arguments such as `noise.snr=5,15` find their keys. It
---takes `noise=PATH`, `rooms=PATH` and any `=false` from the overrides.
---@param settings table
---@param overrides nerv.Overrides
function acoustics.settle(settings, overrides)
    local arguments = " " .. table.concat(check.sorted_keys(overrides), " ")
    for _, kind in ipairs({ "noise", "rooms" }) do
        local given, path = settings[kind], overrides[kind]
        local several = kind == "noise" and type(given) == "table" and given[1] ~= nil
        if path == "false" then
            settings[kind] = nil
        elseif path or not several and (given or arguments:find(" " .. kind .. "%.")) then
            settings[kind] = Acoustics.complete(not several and given or {}, kind)
            overrides[kind .. ".files"] = path or overrides[kind .. ".files"]
        end
        overrides[kind] = nil
    end
    if overrides.volume == "false" then
        settings.volume, overrides.volume = nil, nil
    end
    local volume = settings.volume or overrides.volume and 0
    settings.volume = type(volume) == "number" and { volume } or volume or nil
end

---Reads the files of these, and those of a detector's noise.
---@param settings table
---@param parts nerv.RecipeParts
---@param report? fun(set: string, flaw: nerv.Flaw)
---@return nerv.Acoustics? acoustics for the train set
function acoustics.open(settings, parts, report)
    local key = settings.noise and "noise" or settings.rooms and "rooms" or settings.volume and "volume"
    if parts.detection then
        parts.detection:open(parts, report)
    end
    if not key then
        return nil
    elseif parts.sets[1].features then
        check.fail("train has features; %s needs audio, and `features`, the options to compute them with", key)
    end
    return Acoustics(parts.frontend.features.options.sample_frequency, {
        noise = settings.noise,
        rooms = settings.rooms,
        volume = settings.volume,
        allow_pipes = settings.allow_pipes,
        max_skipped = settings.max_skipped,
        report = report,
    })
end

return acoustics
