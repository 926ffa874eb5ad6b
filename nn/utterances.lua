---Streams of utterances for the commands: recordings, their features, and a model's input from any kind of source.
local Corpus = require("nerv.corpus")
local List = require("nerv.list")
local check = require("nerv.check")
local core = require("nerv.core")
local device = require("nerv.device")
local fs = require("nerv.fs")
local held_audio = require("nerv.held_audio")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local pieces = require("nerv.stream.pieces")
local transforms = require("nerv.transforms")

local utterances = {}

---@alias nerv.RecordingStream fun(): string?, nerv.AudioSource?

---Enough work for each thread at a time, in little memory.
local FRAMES_PER_THREAD, MOST_UTTERANCES = 10000, 1024

---A recording of more seconds than the first is read in pieces of the second.
local LONG_SECONDS, PIECE_SECONDS = 60, 20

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
        local corpus = Corpus(from, { allow_pipes = allow_pipes, ignore_features = true })
        return held_audio.each(corpus, device.info("host").threads)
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

---Only a regular file can be looked at first, and then read again. Its faults are left for the reading to report.
---@param source nerv.AudioSegment
---@param options nerv.AudioOptions
---@return number? seconds
function utterances.peek_seconds(source, options)
    if not source.bytes and type(source.name) == "string" and fs.is_regular(source.copy or source.name) then
        local opened, reader, seconds = pcall(core.open_audio, source, options)
        if opened then
            reader:close()
            return seconds
        end
    end
end

---@param features nerv.Features
---@param source nerv.AudioSource
---@return boolean
local function is_long(features, source)
    source = type(source) == "table" and source or { name = source }
    local brief = source.stop and source.stop > 0 and source.stop - (source.start or 0) <= LONG_SECONDS
    return not brief and (utterances.peek_seconds(source, features.options) or 0) > LONG_SECONDS
end

---@param features nerv.Features
---@param key string
---@param source nerv.AudioSource
---@param number integer
---@return nerv.LongUtterance
local function long_recording(features, key, source, number)
    return function()
        local reader, ended = core.open_audio(source, features.options), false
        return pieces.through(function()
            if not ended then
                local read, samples, last = pcall(reader.read, reader, PIECE_SECONDS)
                ended = last
                return read and samples or check.rethrow(samples, ('utterance "%s"'):format(key)), last
            end
        end, features:stage(number))
    end
end

---@class nerv.ComputeOptions
---@field seed? integer
---@field device? "cpu"|"cuda"
---@field skip? fun(key: string, reason: string) without it, a recording that cannot be read is an error
---@field in_pieces? boolean a long recording gives a nerv.LongUtterance, and no seconds

---Computes the recordings in batches, and gives each one's key, host frames and seconds in order.
---@param features nerv.Features
---@param recordings nerv.RecordingStream
---@param options nerv.ComputeOptions
---@return fun(): string?, any, number
function utterances.compute(features, recordings, options)
    local threads = device.info("host").threads
    local done, wanted = 0, threads
    return iterate(function()
        repeat
            local keys, sources, long = {}, {}, nil
            for key, source in recordings do
                if options.in_pieces and is_long(features, source) then
                    long = { key, long_recording(features, key, source, done + #keys) }
                    break
                end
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
            if long then
                coroutine.yield(unpack(long))
            end
            local finished = #keys < wanted and not long
            local fitting = math.floor(#keys * FRAMES_PER_THREAD / (packed:nrow() + 1))
            done = done + #keys + (long and 1 or 0)
            wanted = math.min(threads * math.max(1, fitting), 2 * wanted, MOST_UTTERANCES)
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
---@return fun(): string?, any, integer? features with the kind of an HTK file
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
    local skip = permissive and utterances.warn_skipped or nil
    local computed = utterances.compute(assert(features), recordings, { skip = skip, in_pieces = not skip })
    return function()
        local key, frames = computed()
        return key, frames
    end
end

---@param key string
---@param utterance nerv.Matrix|nerv.LongUtterance
---@param stats? nerv.Matrix
---@return nerv.Matrix? stats nerv.cmvn_stats with the utterance's frames added, if it has any
function utterances.add_stats(key, utterance, stats)
    for frames in pieces.of(utterance) do
        if frames:nrow() > 0 then
            stats = check.context(('utterance "%s"'):format(key), transforms.cmvn_stats, frames, stats)
        end
    end
    return stats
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
        stats[speaker] = utterances.add_stats(key, frames, stats[speaker])
    end
    return function(key)
        return stats[speakers:get(key)]
    end
end

---A model's input from a list of recordings.
---@param model nerv.Model
---@param sources nerv.AudioSource[]
---@param key_of? fun(source: any): string by default a recording's key is its place in the list
---@return nerv.Utterances
function utterances.of_sources(model, sources, key_of)
    check.that(type(sources) == "table", sources, "the recordings", "a list of audio sources")
    local features, given = model.frontend and model.frontend.features, 0
    if not features then
        check.fail("the model has no feature options, so it cannot take audio")
    elseif model:normalizes_by_speaker() then
        log.warning("the model normalises by speaker; without a data directory, each recording is normalised alone")
    end
    local function recordings()
        given = given + 1
        local source = sources[given]
        local key = source and (key_of and key_of(source) or tostring(given))
        local segment = type(source) == "table" and source or { name = source }
        if key and #sources == 1 and held_audio.is_stream(segment) then -- a long one then goes in pieces
            source = check.context(('utterance "%s"'):format(key), held_audio.hold, segment)
        end
        return key, source
    end
    return model:prepare(utterances.compute(assert(features), recordings, { in_pieces = true }))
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
