---`nerv forward`: Kaldi's nnet-forward.
local Inference = require("nerv.inference")
local Model = require("nerv.model")
local audio_options = require("nerv.cli.audio_options")
local check = require("nerv.check")
local core = require("nerv.core")
local device = require("nerv.device")
local fs = require("nerv.fs")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local parse = require("nerv.cli.kaldi_options")
local refuse_overwrite = require("nerv.cli.overwrite")
local posteriors = require("nerv.posteriors")
local precision = require("nerv.precision")
local utterances = require("nerv.utterances")

local USAGE = [[nerv forward [options] MODEL RSPEC WSPEC

Writes each frame's posteriors or, with priors, the log-likelihoods that a decoder takes.
MODEL is a .safetensors or .nerv file, or a Kaldi nnet1 model. RSPEC may also be a data directory or a manifest.
Example: nerv forward --use-priors final.safetensors data/test ark:- | latgen-faster-mapped ...]]

---@type nerv.KaldiOptions
local OPTIONS = {
    feature_transform = { default = "", help = "an nnet1 model that comes first" },
    no_softmax = { default = false, help = "write the activations before the last softmax" },
    apply_log = { default = false, help = "write logarithms; priors imply it without --no-softmax" },
    use_priors = { default = false, help = "subtract log-priors, from the counts stored in the model" },
    class_frame_counts = { default = "", help = "the same, from this Kaldi vector" },
    prior_scale = { default = 1, help = "multiplies the log-priors" },
    prior_floor = { default = posteriors.PRIOR_FLOOR, help = "a class with a lower prior is ruled out" },
    use_gpu = { default = "", help = "yes, no or optional, in place of --device" },
    precision = { default = "fp32", help = "or tf32, bf16" },
    audio = { default = false, help = "RSPEC gives recordings, as one that ends in wav.scp does anyway" },
    utt2spk = { default = "", help = "for a model that normalises by speaker" },
    allow_pipes = { default = false, help = "run the commands that a script holds" },
}
for name, option in pairs(audio_options.OPTIONS) do
    OPTIONS[name] = option
end

local DEVICES = { yes = "cuda", wait = "cuda", no = "cpu", optional = "auto" }

---@param model nerv.Model
---@param inference nerv.Inference
---@param options table<string, any>
---@return fun(y: nerv.Matrix)
local function finisher(model, inference, options)
    local priors
    if options.class_frame_counts then
        model:read_counts(options.class_frame_counts)
    elseif options.use_priors and not model.counts then
        check.fail("--use-priors: the model holds no class counts; name a file of them with --class-frame-counts")
    end
    if options.class_frame_counts or options.use_priors then
        priors = posteriors.log_priors(model.counts, options.prior_floor) * -options.prior_scale
    elseif options.prior_scale ~= 1 then
        log.warning("--prior-scale does nothing without --use-priors or --class-frame-counts")
    elseif model.counts and (options.no_softmax or options.apply_log) then
        log.info("no priors are subtracted; for a decoder, --use-priors takes those in the model")
    end
    if options.no_softmax and not inference.logits then
        log.warning("--no-softmax does nothing: the model does not end in a softmax")
    end
    local softmax = inference.logits and not options.no_softmax
    return posteriors.finisher(softmax, options.apply_log or priors and softmax, priors)
end

---@param path string
---@param from string
---@param options table<string, any>
---@return nerv.Model
---@return nerv.Utterances input
local function open(path, from, options)
    local is_nnet1 = Model.format_of(path) == "nnet1"
    local model = Model.load(path, options.feature_transform)
    model.network.gconf.precision = check.choice(options.precision, "--precision", precision.NAMES)
    audio_options.apply(model, options)
    local reading = { audio = options.audio, utt2spk = options.utt2spk, allow_pipes = options.allow_pipes }
    if is_nnet1 or not options.feature_transform then
        return model, utterances.open(model, from, reading)
    elseif model:normalizes_by_speaker() then
        check.fail("the model normalises by speaker, so --feature-transform needs a nerv forward of its own first")
    end
    local first = Model.load(options.feature_transform)
    local inference = Inference(first)
    local transformed = inference:each(utterances.open(first, from, reading), posteriors.finisher(inference.logits))
    return model, model:prepare(transformed)
end

---@param arguments string[]
return function(arguments)
    local options, path, from, to = parse(arguments, USAGE, OPTIONS, 3)
    for name, value in pairs(options) do
        options[name] = value ~= "" and value or nil
    end
    if options.apply_log and options.no_softmax then
        check.fail("--apply-log and --no-softmax are both set; only one of them can be")
    elseif options.use_gpu then
        device.select(DEVICES[check.choice(options.use_gpu, "--use-gpu", check.sorted_keys(DEVICES))])
    end
    local archives = fs.is_directory(from) and ("scp:%s/feats.scp"):format(from) or nil
    refuse_overwrite(
        { to },
        { path, from, archives, options.feature_transform, options.class_frame_counts, options.utt2spk },
        from
    )
    local started = core.now()
    local model, input = open(path, from, options)
    local inference, count, frames = Inference(model), 0, 0
    local finish = finisher(model, inference, options)
    kaldi.write_with(to, nil, function(writer)
        for key, output in inference:each(input, finish, true) do
            if not matrix.has_finite_sum(output) then
                check.fail('utterance "%s": the output is not finite; check its features and the weights', key)
            end
            writer:write(key, output)
            count, frames = count + 1, frames + output:nrow()
        end
        if count == 0 then
            check.fail("%s gave no utterances", from)
        end
    end)
    log.info("wrote %d utterances, %d frames; %.0f frames/s", count, frames, frames / (core.now() - started))
end
