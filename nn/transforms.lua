---Deltas, and mean and variance normalisation (CMVN), of one utterance's MMatrixFloat at a time.
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local kaldi = require("nerv.kaldi")

local transforms = {}

---@class nerv.DeltaOptions
---@field order? integer 2 by default
---@field window? integer frames to each side, 2 by default

---Kaldi's add-deltas.
---@param frames nerv.Matrix
---@param options? nerv.DeltaOptions
---@return nerv.Matrix extended the frames, then each order of deltas
function transforms.add_deltas(frames, options)
    options = options or {}
    check.known_keys(options, { order = true, window = true }, "add_deltas")
    local order, windows = options.order or 2, {}
    check.that(check.integer(order, "add_deltas: order", 0) <= 4, order, "add_deltas: order", "at most 4")
    for i = 1, order do
        windows[i] = options.window or 2
    end
    return core.add_deltas(frames, windows, false)
end

---Adds frames to statistics in Kaldi's form: a 2 x (dim + 1) MMatrixDouble of sums, count and sums of squares.
---@param frames nerv.Matrix
---@param stats? nerv.Matrix by default new ones
---@return nerv.Matrix stats
function transforms.cmvn_stats(frames, stats)
    stats = stats or class.get("nerv.MMatrixDouble")(2, frames:ncol() + 1)
    core.accumulate_cmvn(frames, stats)
    return stats
end

---Gathers statistics over an archive. Utterances without frames are passed over.
---@param rspecifier string
---@param utt2spk? nerv.List
---@param options? nerv.ReadOptions
---@return nerv.Matrix global
---@return table<string, nerv.Matrix> by_speaker empty without `utt2spk`
function transforms.gather_cmvn(rspecifier, utt2spk, options)
    check.that(not utt2spk or class.is_type(utt2spk, "nerv.List"), utt2spk, "gather_cmvn: utt2spk", "a nerv.List")
    local global, by_speaker = nil, {}
    for key, frames in kaldi.each(rspecifier, options) do
        if frames:nrow() > 0 then
            if global and global:ncol() ~= frames:ncol() + 1 then
                local format = '%s: "%s" has %d columns where the utterances before it have %d'
                check.fail(format, rspecifier, key, frames:ncol(), global:ncol() - 1)
            end
            global = transforms.cmvn_stats(frames, global)
            if utt2spk then
                local speaker = utt2spk:get(key)
                by_speaker[speaker] = transforms.cmvn_stats(frames, by_speaker[speaker])
            end
        end
    end
    if not global then
        check.fail("%s has no frames to gather statistics from", rspecifier)
    end
    ---@cast global -nil
    return global, by_speaker
end

---Normalises in place.
---@param frames nerv.Matrix
---@param stats? nerv.Matrix by default the utterance's own
---@param norm_vars? boolean whether to scale to unit variance as well
---@return nerv.Matrix frames
function transforms.apply_cmvn(frames, stats, norm_vars)
    core.apply_cmvn(frames, stats or transforms.cmvn_stats(frames), norm_vars)
    return frames
end

return transforms
