---`nerv convert`: models between safetensors, NERV's chunk files and Kaldi's nnet1.
local Model = require("nerv.model")
local check = require("nerv.check")
local chunks = require("nerv.model.chunks")
local config = require("nerv.train.config")
local core = require("nerv.core")
local device = require("nerv.device")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local nerv_config = require("nerv.train.nerv_config")
local nnet1 = require("nerv.model.nnet1")
local nnet1_file = require("nerv.model.nnet1_file")
local parse = require("nerv.cli.kaldi_options")
local refuse_overwrite = require("nerv.cli.overwrite")
local safetensors = require("nerv.safetensors")

local USAGE = [[nerv convert [options] IN OUT

OUT ends in .safetensors, .nerv (NERV's chunk file) or .nnet (Kaldi's nnet1). An IN with any other name is nnet1.
Example: nerv convert --feature-transform=final.feature_transform final.nnet final.safetensors]]

---@type nerv.KaldiOptions
local OPTIONS = {
    feature_transform = { default = "", help = "joins this to the front of an nnet1 IN" },
    class_frame_counts = { default = "", help = "stores this Kaldi vector in the model" },
    network = { default = "", help = "the NERV config whose network takes the parameters in IN" },
    binary = { default = true, help = "false writes nnet1 as text" },
    write_feature_transform = {
        default = "",
        help = "leaves the input stages out of an nnet1 OUT, and writes them here",
    },
    write_class_frame_counts = { default = "", help = "writes the model's counts here, as a Kaldi vector" },
}

local CONTAINERS = { safetensors = safetensors, nerv = chunks }

---@param path string of a NERV config
---@param from string
---@return nerv.Model
local function configured_model(path, from)
    local _, overrides, options = config.read(path, {})
    check.that(type(_G.gconf) == "table", _G.gconf, path .. ": the global gconf", "a table, as in NERV's configs")
    local model = nerv_config.job(nerv_config.settings(_G.gconf, path, overrides, options)).model
    local tensors = CONTAINERS[Model.format_of(from)].load(from)
    for _, root in ipairs({ model.network, model.transform }) do
        for id, param in pairs(root:get_params().params) do
            if tensors[id] then
                local weights = param --[[@as nerv.MatrixParam]].trans
                check.context(('%s: "%s"'):format(from, id), weights.convert, weights, tensors[id])
            elseif root == model.network then
                log.warning('%s has no "%s", which keeps the value in initialized_param', from, id)
            end
        end
    end
    return model
end

---@param from string
---@param options table<string, any>
---@return nerv.Model
local function read_model(from, options)
    local is_nnet1 = Model.format_of(from) == "nnet1"
    local misplaced = is_nnet1 and options.network and "--network"
        or not is_nnet1 and options.feature_transform and "--feature-transform"
    if misplaced then
        check.fail("%s does not apply to %s, which is %san nnet1 model", misplaced, from, is_nnet1 and "" or "not ")
    end
    local model = options.network and configured_model(options.network, from)
        or Model.load(from, options.feature_transform)
    if options.class_frame_counts then
        model:read_counts(options.class_frame_counts)
    end
    return model
end

---@param to string
---@param model nerv.Model
---@param options table<string, any>
local function write_nnet1(to, model, options)
    local transform, network = nnet1.components(model)
    if options.write_feature_transform then
        nnet1_file.write(options.write_feature_transform, transform, options.binary)
    else
        for i, component in ipairs(transform) do
            table.insert(network, i, component)
        end
    end
    nnet1_file.write(to, network, options.binary)
    if model.decoder then
        log.warning("%s holds the network alone, without the tokens and the decoder", to)
    end
    local frontend = model.frontend
    if frontend and (frontend.cmvn == "speaker" or frontend.cmvn == "utterance") then
        log.info("its input needs apply-cmvn --norm-vars=%s, by %s", tostring(frontend.norm_vars), frontend.cmvn)
    end
    if frontend and frontend.deltas then
        log.info("it computes its own deltas, from %d columns", frontend.raw_dim)
    elseif model.htk and model.htk.config.TARGETKIND then
        log.info("its input needs to be %s already", model.htk.config.TARGETKIND)
    end
end

---@param arguments string[]
return function(arguments)
    local options, from, to = parse(arguments, USAGE, OPTIONS, 2)
    local named = false
    for name, option in pairs(OPTIONS) do
        if option.default == "" then
            options[name] = options[name] ~= "" and options[name] or nil
            named = named or options[name] ~= nil
        end
    end
    local source, target = CONTAINERS[Model.format_of(from)], CONTAINERS[Model.format_of(to)]
    check.that(target or to:find("%.nnet$"), to, "the output", "a name that ends in .safetensors, .nerv or .nnet")
    refuse_overwrite(
        { to, options.write_feature_transform, options.write_class_frame_counts },
        { from, options.feature_transform, options.class_frame_counts, options.network }
    )
    if target and options.write_feature_transform then
        check.fail("--write-feature-transform does not apply to %s, which is not an nnet1 model", to)
    elseif source and target and not named then -- no layer is built, so this also serves for bare parameters
        return target.save(to, source.load(from))
    elseif not core.compute_is_open() then
        device.select("cpu")
    end
    local model = read_model(from, options)
    if options.write_class_frame_counts and not model.counts then
        check.fail("--write-class-frame-counts: %s holds no class counts", from)
    end
    if target then
        model:save(to)
    else
        write_nnet1(to, model, options)
    end
    if options.write_class_frame_counts then
        kaldi.write(options.write_class_frame_counts, model.counts, { content = "vector", text = true })
    end
end
