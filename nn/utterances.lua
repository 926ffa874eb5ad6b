---Streams of utterances for the commands: recordings, their features, and a model's input from any kind of source.
local Corpus = require("nerv.corpus")
local List = require("nerv.list")
local check = require("nerv.check")
local device = require("nerv.device")
local fs = require("nerv.fs")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local transforms = require("nerv.transforms")

local utterances = {}

---@alias nerv.RecordingStream fun(): string?, nerv.AudioSource?

---Enough work for each thread at a time, in little memory.
local FRAMES_PER_THREAD, MOST_UTTERANCES = 10000, 1024

---As coroutine.wrap, but an error keeps its message.
---@param produce function
---@return function
local function iterate(produce)
    local thread = coroutine.create(produce)
    local function results(ok, ...)
        if not ok then
            error(..., 0)
        end
        return ...
    end
    return function()
        return results(coroutine.resume(thread))
    end
end

---@param from string scp:FILE, ark:FILE, a data directory or a manifest
---@param allow_pipes? boolean
---@return nerv.RecordingStream recordings
---@return boolean? permissive whether one that cannot be read is passed over
function utterances.recordings(from, allow_pipes)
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

---Computes the recordings in batches, and gives each one's key, host frames and seconds in order.
---@param features nerv.Features
---@param recordings nerv.RecordingStream
---@param options {seed?: integer, device?: "cpu"|"cuda", skip?: fun(key: string, reason: string)} without `skip`, a
---recording that cannot be read is an error
---@return fun(): string?, nerv.Matrix, number
function utterances.compute(features, recordings, options)
    local threads = device.info("host").threads
    local done, wanted = 0, threads
    return iterate(function()
        repeat
            local keys, sources = {}, {}
            for key, source in recordings do
                keys[#keys + 1], sources[#sources + 1] = key, source
                if #keys == wanted then
                    break
                end
            end
            local packed, offsets, seconds, failures = features:try_files(sources, options.seed, done, options.device)
            packed = matrix.as(packed, matrix.class("host", "float"))
            for i, key in ipairs(keys) do
                if not failures[i] then
                    coroutine.yield(key, packed:rows(offsets[i], offsets[i + 1]), seconds[i])
                elseif options.skip then
                    options.skip(key, failures[i])
                else
                    check.fail('utterance "%s": %s', key, failures[i])
                end
            end
            local finished, fitting = #keys < wanted, math.floor(#keys * FRAMES_PER_THREAD / (packed:nrow() + 1))
            done, wanted = done + #keys, math.min(threads * math.max(1, fitting), 2 * wanted, MOST_UTTERANCES)
        until finished
    end)
end

---@param key string
---@param reason string
function utterances.warn_skipped(key, reason)
    log.warning('skipped "%s": %s', key, reason)
end

---@class nerv.InputOptions
---@field allow_pipes? boolean
---@field audio? boolean the specifier gives recordings; one that ends in "wav.scp" does without saying
---@field utt2spk? string a file; by default that of the data directory or manifest

---@param model nerv.Model
---@param from string
---@param options nerv.InputOptions
---@return fun(): string?, nerv.Matrix, integer? features with the kind of an HTK file
local function raw_features(model, from, options)
    local features, audio = model.frontend and model.frontend.features, options.audio or from:find("wav%.scp$")
    if not kaldi.is_specifier(from) then
        local has_archive = fs.exists(from .. "/feats.scp")
        audio = audio or not has_archive or features and fs.exists(from .. "/wav.scp")
        from = audio and from or ("scp:%s/feats.scp"):format(from)
    end
    if not audio then
        return kaldi.each(from, { allow_pipes = options.allow_pipes })
    end
    local recordings, permissive = utterances.recordings(from, options.allow_pipes)
    if not features then
        check.fail("%s gives audio, but the model has no feature options; it needs an archive of features", from)
    end
    local computed =
        utterances.compute(assert(features), recordings, { skip = permissive and utterances.warn_skipped or nil })
    return function()
        local key, frames = computed()
        return key, frames
    end
end

---Reads all utterances once, for their speakers' statistics.
---@param model nerv.Model
---@param from string
---@param options nerv.InputOptions
---@return fun(key: string): nerv.Matrix? stats
local function speaker_stats(model, from, options)
    local is_specifier, stats = kaldi.is_specifier(from), {}
    local speakers = options.utt2spk and List((options.utt2spk:gsub("^ark[,%l]*:", "")))
        or not is_specifier and Corpus(from, { allow_pipes = options.allow_pipes }):list("utt2spk")
    if not speakers or speakers:count() == 0 then
        return check.fail("the model normalises by speaker, but %s gives none; name them with --utt2spk=FILE", from)
    elseif is_specifier and kaldi.parse_specifier(from, "read").name == "-" then
        check.fail("the model normalises by speaker, which reads %s twice; it needs to be a file or a command", from)
    end
    for key, frames in raw_features(model, from, options) do
        local speaker = speakers:get(key)
        if frames:nrow() > 0 then
            stats[speaker] =
                check.context(('utterance "%s"'):format(key), transforms.cmvn_stats, frames, stats[speaker])
        end
    end
    return function(key)
        return stats[speakers:get(key)]
    end
end

---A model's input. It comes from audio where the source has that and the model has feature options.
---@param model nerv.Model
---@param from string an rspecifier, a data directory or a manifest
---@param options? nerv.InputOptions
---@return nerv.Utterances
function utterances.open(model, from, options)
    options = options or {}
    local stats_of = model:normalizes_by_speaker() and speaker_stats(model, from, options)
    if options.utt2spk and not stats_of then
        log.warning("--utt2spk does nothing: the model does not normalise by speaker")
    end
    return model:prepare(raw_features(model, from, options), stats_of or nil)
end

return utterances
