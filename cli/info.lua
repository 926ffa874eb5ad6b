---`nerv info`: the devices and libraries, or a model's layers.
local Model = require("nerv.model")
local Stream = require("nerv.stream")
local core = require("nerv.core")
local device = require("nerv.device")
local graphs = require("nerv.plan.graph")

---@param info nerv.DeviceInfo
local function describe_device(info)
    local precisions = "fp32" .. (info.fast_tf32 and " tf32" or "") .. (info.fast_bf16 and " bf16" or "")
    local threads = info.is_gpu and "" or (", %d threads"):format(info.threads)
    print(("%-7s %s%s; %s; %s"):format(info.name, info.hardware, threads, info.libraries, precisions))
end

local function describe_devices()
    print(("nerv %s, %s"):format(core.version, jit.version))
    describe_device(device.info("host")) -- first, since a GPU may fail to open
    local compute = device.info("compute")
    if compute.is_gpu then
        describe_device(compute)
    end
end

---@param model nerv.Model
---@return string
local function describe_input(model)
    local frontend, stages = model.frontend, {}
    if frontend and frontend.features then
        local options = frontend.features.options
        stages[1] = ("%d %s at %g Hz"):format(frontend.raw_dim, options.type, options.sample_frequency)
    else
        local kind = model.htk and model.htk.config.TARGETKIND
        stages[1] = ("%d %s"):format(frontend and frontend.raw_dim or model:frame_dim(), kind or "columns")
    end
    if frontend and (frontend.cmvn == "speaker" or frontend.cmvn == "utterance") then
        stages[#stages + 1] = "normalised by " .. frontend.cmvn
    end
    stages[#stages + 1] = frontend and frontend.deltas and "deltas to order " .. frontend.deltas.order or nil
    return ("features: %s, %d frames to each side"):format(table.concat(stages, ", "), model:context())
end

---@param decoder nerv.Decoder
---@return string
local function describe_decoder(decoder)
    local parts, lexicon, lm = { tostring(decoder.tokens.unit) }, decoder.lexicon, decoder.lm
    parts[#parts + 1] = lexicon and ("a lexicon of %d words"):format(#lexicon.words)
    parts[#parts + 1] = lm and ("a %d-gram model of %d words"):format(lm.order, #lm.words)
    parts[#parts + 1] = lm and "lm_weight " .. decoder.lm_weight
    parts[#parts + 1] = decoder.greedy and "greedy"
        or ("word_bonus %s, beam %d"):format(decoder.word_bonus, decoder.beam)
    return "decoder: " .. table.concat(parts, ", ")
end

---@param path string
local function describe_model(path)
    if not core.compute_is_open() then
        device.select("cpu")
    end
    local model, format = Model.load(path), "%-20s %-26s %-10s %-10s %10s"
    print(describe_input(model))
    print(format:format("layer", "class", "inputs", "outputs", "weights"))
    for _, root in ipairs(model.transform and { model.transform, model.network } or { model.network }) do
        for _, node in ipairs(graphs.flatten(root).nodes) do
            local dim_in, dim_out = node.layer:get_dim()
            local inputs, outputs = table.concat(dim_in, ","), table.concat(dim_out, ",")
            print(format:format(node.name, node.layer.__typename, inputs, outputs, node.layer:get_params():count()))
        end
    end
    print(("%d weights in the network"):format(model.network:get_params():count()))
    if model.counts then
        print(("priors from %.0f frames"):format(model.counts:sum()))
    end
    if model.tokens then
        local shown = math.min(#model.tokens, 20)
        local more = shown < #model.tokens and " ..." or ""
        print(("%d tokens: %s%s"):format(#model.tokens, table.concat(model.tokens, " ", 1, shown), more))
    end
    local detector = model.detector
    if detector then
        local line = "detector: %s; threshold %g, smoothing %g s, refractory %g s"
        print(
            line:format(table.concat(detector.words, " "), detector.threshold, detector.smoothing, detector.refractory)
        )
    end
    if model.decoder then
        print(describe_decoder(model.decoder))
    end
    if model.decoder or detector then
        local obstacle = Stream.obstacle(model)
        print(obstacle and "it cannot stream: " .. obstacle or "it can stream")
    end
end

---@param arguments string[]
return function(arguments)
    local parser = require("argparse")("nerv info", "List the devices and libraries, or a model's layers.")
    parser:argument("model", "a .safetensors or .nerv file, or a Kaldi nnet1 model"):args("?")
    parser:epilog("Example: nerv info runs/digits/final.safetensors")
    local path = parser:parse(arguments).model
    if path then
        describe_model(path)
    else
        describe_devices()
    end
end
