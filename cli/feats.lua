---`nerv feats`: Kaldi's compute-fbank-feats and compute-mfcc-feats.
local Features = require("nerv.features")
local check = require("nerv.check")
local core = require("nerv.core")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local parse = require("nerv.cli.kaldi_options")
local refuse_overwrite = require("nerv.cli.overwrite")
local transforms = require("nerv.transforms")
local utterances = require("nerv.utterances")

local USAGE = [[nerv feats fbank|mfcc [options] WAV_RSPEC WSPEC

WAV_RSPEC is scp:FILE, ark:FILE, a data directory or a manifest. --device cuda computes on the GPU.
Options without a description are those of Kaldi's compute-fbank-feats and compute-mfcc-feats.
Example: nerv feats fbank --num-mel-bins=40 scp:data/train/wav.scp ark,scp:feats.ark,feats.scp]]

---@param feature_type "fbank"|"mfcc"
---@return nerv.KaldiOptions
local function options_of(feature_type)
    local options = {
        dither = { default = 1 },
        min_duration = { default = 0 },
        subtract_mean = { default = false },
        write_utt2dur = { default = "" },
        seed = { default = 0, help = "of the dither" },
        compress = { default = false, help = "write compressed matrices" },
        allow_pipes = { default = false, help = "run the commands that wav.scp holds" },
    }
    for name, default in pairs(Features.defaults(feature_type)) do
        options[name] = options[name] or { default = default }
    end
    return options
end

---@param arguments string[]
return function(arguments)
    local feature_type = arguments[1] == "mfcc" and "mfcc" or "fbank"
    local options, given_type, from, to = parse(arguments, USAGE, options_of(feature_type), 3)
    check.that(given_type == feature_type, given_type, "the first argument", "fbank or mfcc, before any option")
    refuse_overwrite({ to, options.write_utt2dur }, { from }, from)
    local settings = { type = feature_type }
    for name in pairs(Features.defaults(feature_type)) do
        settings[name] = options[name]
    end
    local features, durations = Features(settings), {}
    local recordings, permissive = utterances.recordings(from, options.allow_pipes)
    local durations_to = options.write_utt2dur ~= "" and kaldi.parse_specifier(options.write_utt2dur, "write").name

    local written, skipped = 0, 0
    local function skip(key, reason)
        utterances.warn_skipped(key, reason)
        skipped = skipped + 1
    end
    local computed = utterances.compute(features, recordings, {
        seed = options.seed,
        device = core.compute_is_open() and "cuda" or "cpu", -- only --device cuda has opened it by now
        skip = permissive and skip or nil,
    })
    kaldi.write_with(to, { compress = options.compress }, function(writer)
        for key, frames, seconds in computed do
            if seconds < options.min_duration then
                skip(key, ("it lasts only %g s"):format(seconds))
            else
                writer:write(key, options.subtract_mean and transforms.apply_cmvn(frames) or frames)
                written = written + 1
                durations[written] = durations_to and ("%s %.7g\n"):format(key, seconds) or nil
            end
        end
        if written == 0 then
            check.fail("%s gave no utterances", from)
        end
    end)
    if durations_to then
        kaldi.write_text(durations_to, table.concat(durations))
    end
    log.info("wrote %d utterances; skipped %d", written, skipped)
end
