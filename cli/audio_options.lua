---The options with which a model takes recordings unlike those that it was trained on.
local Features = require("nerv.features")
local check = require("nerv.check")

local audio_options = {}

---@type nerv.KaldiOptions
audio_options.OPTIONS = {
    allow_downsample = { default = false, help = "resample audio of a higher rate than the model's" },
    allow_upsample = { default = false, help = "resample audio of a lower rate" },
    channel = { default = "", help = "the one to read, from 0; by default the model's" },
}

---@param parser any argparse's
function audio_options.declare(parser)
    for _, name in ipairs(check.sorted_keys(audio_options.OPTIONS)) do
        local option = audio_options.OPTIONS[name]
        parser[option.default and "option" or "flag"](parser, "--" .. name:gsub("_", "-"), option.help)
    end
end

---@param model nerv.Model
---@param given table<string, any> a command's options
function audio_options.apply(model, given)
    local frontend = model.frontend
    for _, name in ipairs(check.sorted_keys(audio_options.OPTIONS)) do
        local value = given[name]
        if value and not (frontend and frontend.features) then
            check.fail("--%s is for audio, but the model has no feature options", (name:gsub("_", "-")))
        elseif value and frontend then
            local options = frontend.features.options
            options[name] = tonumber(value) or value
            frontend.features = Features(options)
        end
    end
end

return audio_options
