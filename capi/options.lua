---The options of nerv_recognizer_open (docs/embedding.md), and what they do to a model.
local Model = require("nerv.model")
local check = require("nerv.check")
local device = require("nerv.device")
local overrides = require("nerv.decoder.overrides")
local posteriors = require("nerv.posteriors")
local precision = require("nerv.precision")

local options = {}

local OUTPUTS = { "posteriors", "log_posteriors", "log_likelihoods", "raw" }
local FLAGS = { ["true"] = true, ["false"] = false }

---What each takes, as in `overrides`; a flag takes false.
---@type table<string, string|false>
local TAKES = { whole = false, require = "FILE", device = "NAME", precision = "NAME", outputs = "NAME" }
for _, name in ipairs({ "threads", "sample_rate", "delay", "prior_scale" }) do
    TAKES[name] = "N"
end
for _, option in ipairs(overrides.OPTIONS) do
    TAKES[option.name] = option.takes or false
end

---The commands would read standard input for "-", and run "command |".
---@param path string
---@param name string
---@return string
local function file(path, name)
    return check.that(path ~= "-" and not path:find("|%s*$"), path, name, "a file's path")
end

---Adds one to a table of them, which lists `require`'s files in order.
---@param given table
---@param text string NAME=VALUE, or a flag's NAME
function options.add(given, text)
    local name, equals, value = text:match("^([^=]*)(=?)(.*)$")
    local takes = TAKES[name]
    if takes == nil then
        check.fail('unknown option "%s"; %s', name, check.suggest(name, TAKES))
    elseif not takes then
        given[name] = equals == "" or FLAGS[check.choice(value, name, { "true", "false" })]
    elseif value == "" then
        check.fail("the option %s has no value; it needs to be %s=%s", name, name, takes)
    elseif name == "require" then
        given[#given + 1] = value
    elseif takes == "FILE" then
        given[name] = file(value, name)
    else
        given[name] = takes == "N" and check.number(tonumber(value) or value, name) or value
    end
end

---A program's cores are its own, and a GPU takes long to start, so both are used only when asked for.
---@param given table
function options.set_up(given)
    device.select(given.device or "cpu")
    device.set_threads(check.integer(given.threads or 1, "threads", 1))
    check.choice(given.precision or "fp32", "precision", precision.NAMES)
    check.choice(given.outputs or OUTPUTS[1], "outputs", OUTPUTS)
    if given.prior_scale and given.outputs ~= "log_likelihoods" then
        check.fail("prior_scale needs outputs=log_likelihoods")
    end
end

---@param path string
---@param given table
---@return nerv.Model
function options.load(path, given)
    for _, script in ipairs(given) do
        dofile(script)
    end
    local model = Model.load(file(path, "the model"))
    model.network.gconf.precision = given.precision
    overrides.apply(model, given, tostring)
    return model
end

---@param model nerv.Model
---@param given table
---@return nerv.Finisher? finish nil if no outputs are to be kept
function options.finisher(model, given)
    local kind, offsets = given.outputs or not model.tokens and OUTPUTS[1], nil
    if kind == "log_likelihoods" then
        local counts = model.counts
            or check.fail("outputs=log_likelihoods needs class counts, and the model holds none")
        offsets = posteriors.log_priors(counts, posteriors.PRIOR_FLOOR) * -(given.prior_scale or 1)
    end
    local logits = model:inference().logits
    local takes_log = kind == "log_posteriors" or offsets and logits
    return kind and posteriors.finisher(logits and kind ~= "raw", takes_log, offsets) or nil
end

return options
