---`nerv convert`: models between safetensors, NERV's chunk files and Kaldi's nnet1, and to ONNX.
local Model = require("nerv.model")
local check = require("nerv.check")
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

local USAGE = [[nerv convert [options] IN OUT

OUT ends in .safetensors, .onnx, .nerv (NERV's chunk file) or .nnet (Kaldi's nnet1). An IN with another name is nnet1.
Example: nerv convert --stream final.safetensors final.onnx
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
    batch = { default = true, help = "false makes an ONNX OUT take one utterance, without lengths" },
    stream = { default = false, help = "makes an ONNX OUT take chunks, with its state as inputs and outputs" },
    output = { default = "", help = "what an ONNX OUT gives: posteriors, log (their logarithms) or logits" },
    opset = { default = 17, help = "23 gives an ONNX OUT that version's faster ops for attention" },
}

---The options that need a format of IN or of OUT. --network needs an IN of any other format than nnet1.
local NEEDS = {
    IN = { feature_transform = "nnet1" },
    OUT = {
        binary = "nnet1",
        write_feature_transform = "nnet1",
        batch = "onnx",
        stream = "onnx",
        output = "onnx",
        opset = "onnx",
    },
}

local CONTAINERS = Model.CONTAINERS
local NAMES = { nnet1 = "nnet1", onnx = "ONNX" }

---@param path string of a NERV config
---@param from string
---@return nerv.Model
local function configured_model(path, from)
    local _, overrides, options = config.read(path, {})
    check.that(type(_G.gconf) == "table", _G.gconf, path .. ": the global gconf", "a table, as in NERV's configs")
    local model = nerv_config.job(nerv_config.settings(_G.gconf, path, overrides, options)).model
    local tensors = CONTAINERS[Model.format_of(from)].load(from)
    for _, root in ipairs({ model.network, model.transform }) do
        for _, param in ipairs(root:get_params():sorted()) do
            local id, weights = param.id, param --[[@as nerv.MatrixParam]].trans
            if tensors[id] then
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
    local model = options.network and configured_model(options.network, from)
        or Model.load(from, options.feature_transform)
    if options.class_frame_counts then
        model:read_counts(options.class_frame_counts)
    end
    return model
end

---@param model nerv.Model
local function note_target_kind(model)
    if model.htk and model.htk.config.TARGETKIND then
        log.info("its input needs to be %s already", model.htk.config.TARGETKIND)
    end
end

---@param to string
---@param model nerv.Model
---@param options table<string, any>
local function write_nnet1(to, model, options)
    local transform, network = nnet1.components(model)
    if options.write_feature_transform then
        nnet1_file.write(options.write_feature_transform, transform, options.binary ~= false)
    else
        for i, component in ipairs(transform) do
            table.insert(network, i, component)
        end
    end
    nnet1_file.write(to, network, options.binary ~= false)
    if model.decoder then
        log.warning("%s holds the network alone, without the tokens and the decoder", to)
    end
    local frontend = model.frontend
    if frontend and (frontend.cmvn == "speaker" or frontend.cmvn == "utterance") then
        log.info("its input needs apply-cmvn --norm-vars=%s, by %s", tostring(frontend.norm_vars), frontend.cmvn)
    end
    if frontend and frontend.deltas then
        log.info("it computes its own deltas, from %d columns", frontend.raw_dim)
    end
    note_target_kind(model)
end

---@param to string
---@param model nerv.Model
---@param options table<string, any>
local function write_onnx(to, model, options)
    model:save(to, { batch = options.batch, stream = options.stream, output = options.output, opset = options.opset })
    if model.decoder and model.decoder.lm then
        log.info("%s holds the tokens, but not the language model", to)
    end
    note_target_kind(model)
end

---@param options table<string, any>
---@param paths {IN: string, OUT: string}
local function refuse_misplaced(options, paths)
    for _, name in ipairs(check.sorted_keys(options)) do
        local side = NEEDS.IN[name] and "IN" or "OUT"
        local needed, path = NEEDS[side][name], paths[side]
        if needed and needed ~= Model.format_of(path) then
            check.fail("--%s does not apply to %s, which is not an %s model", name:gsub("_", "-"), path, NAMES[needed])
        end
    end
    if options.network and not CONTAINERS[Model.format_of(paths.IN)] then
        check.fail("--network does not apply to %s, which is an %s model", paths.IN, NAMES[Model.format_of(paths.IN)])
    end
end

---@param arguments string[]
return function(arguments)
    local options, from, to = parse(arguments, USAGE, OPTIONS, 2)
    for name, option in pairs(OPTIONS) do
        if options[name] == option.default then
            options[name] = nil
        end
    end
    from = Model.file_of(from)
    local format = Model.format_of(to)
    local known = to:find("%." .. (format == "nnet1" and "nnet" or format) .. "$")
    check.that(known, to, "the output", "a name that ends in .safetensors, .onnx, .nerv or .nnet")
    refuse_misplaced(options, { IN = from, OUT = to })
    refuse_overwrite(
        { to, options.write_feature_transform, options.write_class_frame_counts },
        { from, options.feature_transform, options.class_frame_counts, options.network }
    )
    local source, target = CONTAINERS[Model.format_of(from)], CONTAINERS[format]
    if source and target and not next(options) then -- no layer is built, so this also serves for bare parameters
        return target.save(to, source.load(from))
    elseif not core.compute_is_open() then
        device.select("cpu")
    end
    local model = read_model(from, options)
    if options.write_class_frame_counts and not model.counts then
        check.fail("--write-class-frame-counts: %s holds no class counts", from)
    end
    if format == "nnet1" then
        write_nnet1(to, model, options)
    elseif format == "onnx" then
        write_onnx(to, model, options)
    else
        model:save(to)
    end
    if options.write_class_frame_counts then
        kaldi.write(options.write_class_frame_counts, model.counts, { content = "vector", text = true })
    end
end
