---Whether a model that was trained elsewhere expects the frames that a config's network gets.
local check = require("nerv.check")
local config = require("nerv.train.config")

---These say which audio is taken and how, and not what the frames mean.
local MAY_DIFFER = {}
for name in ("dither channel allow_downsample allow_upsample"):gmatch("%S+") do
    MAY_DIFFER["features." .. name] = true
end

---@param name string
---@param theirs any
---@param own any
---@return string?
local function difference(name, theirs, own)
    if type(theirs) ~= "table" or type(own) ~= "table" then
        local format, differs = "its %s is %s and the config's is %s", theirs ~= own and not MAY_DIFFER[name]
        return differs and format:format(name, check.describe(theirs), check.describe(own)) or nil
    end
    for _, key in ipairs(check.sorted_keys(config.merge(theirs, own, name))) do
        local found = difference(name == "" and key or name .. "." .. key, theirs[key], own[key])
        if found then
            return found
        end
    end
end

---@param theirs nerv.Frontend
---@param own nerv.Frontend
---@return string? difference the first, if there is any
return function(theirs, own)
    return difference("", theirs:describe(), own:describe())
end
