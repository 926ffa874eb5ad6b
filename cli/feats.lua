---`nerv feats`: Kaldi's compute-fbank-feats and compute-mfcc-feats.
local Corpus = require("nerv.corpus")
local Features = require("nerv.features")
local List = require("nerv.list")
local check = require("nerv.check")
local core = require("nerv.core")
local device = require("nerv.device")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local parse = require("nerv.cli.kaldi_options")
local transforms = require("nerv.transforms")

local USAGE = [[nerv feats fbank|mfcc [options] WAV_RSPEC WSPEC

WAV_RSPEC is scp:FILE, ark:FILE, a data directory or a manifest. --device cuda computes on the GPU.
Options without a description are those of Kaldi's compute-fbank-feats and compute-mfcc-feats.]]

---Enough work for each thread between two writes, in little memory.
local FRAMES_PER_THREAD, MOST_UTTERANCES = 10000, 1024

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

---@param from string
---@param allow_pipes boolean
---@return fun(): string?, nerv.AudioSegment? recordings
---@return boolean? permissive whether one that cannot be read is passed over
local function each_recording(from, allow_pipes)
    if not kaldi.is_specifier(from) then
        return Corpus(from, { allow_pipes = allow_pipes, ignore_features = true }):each()
    end
    local specifier = kaldi.parse_specifier(from, "read")
    if specifier.flags.ark then
        local entries = kaldi.each(from, { content = "wav" })
        return function()
            local key, bytes = entries()
            return key, { name = specifier.name, bytes = bytes }
        end,
            specifier.flags.p
    end
    local script =
        List(specifier.name, specifier.flags.htk and "htk_script" or "kaldi_script", { allow_pipes = allow_pipes })
    script.at = script.audio
    return script:each(), specifier.flags.p
end

---Computes the recordings in batches, and passes each result on in order.
---@param features nerv.Features
---@param recordings fun(): string?, nerv.AudioSegment?
---@param seed integer
---@param take fun(key: string, frames: nerv.Matrix, seconds: number, failure: string?)
local function compute_all(features, recordings, seed, take)
    local threads = device.info("host").threads
    local where = core.compute_is_open() and "cuda" or "cpu" -- only --device cuda has opened it by now
    local done, wanted = 0, threads
    repeat
        local keys, sources = {}, {}
        for key, source in recordings do
            keys[#keys + 1], sources[#sources + 1] = key, source
            if #keys == wanted then
                break
            end
        end
        local packed, offsets, seconds, failures = features:try_files(sources, seed, done, where)
        packed = matrix.as(packed, matrix.class("host", "float"))
        for i, key in ipairs(keys) do
            take(key, packed:rows(offsets[i], offsets[i + 1]), seconds[i], failures[i])
        end
        local finished, fitting = #keys < wanted, math.floor(#keys * FRAMES_PER_THREAD / (packed:nrow() + 1))
        done, wanted = done + #keys, math.min(threads * math.max(1, fitting), 2 * wanted, MOST_UTTERANCES)
    until finished
end

---@param arguments string[]
return function(arguments)
    local feature_type = arguments[1] == "mfcc" and "mfcc" or "fbank"
    local options, given_type, from, to = parse(arguments, USAGE, options_of(feature_type), 3)
    check.that(given_type == feature_type, given_type, "the first argument", "fbank or mfcc, before any option")
    local settings = { type = feature_type }
    for name in pairs(Features.defaults(feature_type)) do
        settings[name] = options[name]
    end
    local features, durations = Features(settings), {}
    local recordings, permissive = each_recording(from, options.allow_pipes)
    local durations_to = options.write_utt2dur ~= "" and kaldi.parse_specifier(options.write_utt2dur, "write").name

    local written, skipped = 0, 0
    kaldi.write_with(to, { compress = options.compress }, function(writer)
        compute_all(features, recordings, options.seed, function(key, frames, seconds, failure)
            if failure and not permissive then
                check.fail('utterance "%s": %s', key, failure)
            elseif failure or seconds < options.min_duration then
                log.warning('skipped "%s": %s', key, failure or ("it lasts only %g s"):format(seconds))
                skipped = skipped + 1
                return
            end
            writer:write(key, options.subtract_mean and transforms.apply_cmvn(frames) or frames)
            written = written + 1
            durations[written] = durations_to and ("%s %.7g\n"):format(key, seconds) or nil
        end)
        if written == 0 then
            check.fail("%s gave no utterances", from)
        end
    end)
    if durations_to then
        kaldi.write_text(durations_to, table.concat(durations))
    end
    log.info("wrote %d utterances; skipped %d", written, skipped)
end
