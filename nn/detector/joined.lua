---Clips of single words, joined into long recordings with pauses and noise, on which a detector can be measured.
local core = require("nerv.core")
local ctm = require("nerv.ctm")
local fs = require("nerv.fs")
local matrix = require("nerv.matrix")
local random = require("nerv.random")
local wav = require("nerv.wav")

local joined = {}

---@class nerv.Clip
---@field audio nerv.AudioSource
---@field word string

---@class nerv.JoinedRecording
---@field key string
---@field pcm string
---@field seconds number
---@field words nerv.Spoken[]

---Each clip is brought to this power, 30 dB below full scale, so that one steady noise has one ratio to them all.
local POWER = 1e6
local LEAST_PAUSE, MOST_PAUSE, LEAD_IN, MOST_SECONDS = 0.1, 0.5, 2, 600

---@param samples nerv.Matrix
---@return nerv.Matrix
local function level(samples)
    local centred = samples - samples:sum() / samples:ncol()
    local power = centred:norm() ^ 2 / samples:ncol()
    return power > 0 and centred * math.sqrt(POWER / power) or centred
end

---Shuffles the clips, and starts another recording after ten minutes.
---@param clips nerv.Clip[]
---@param features nerv.Features says how they are read
---@param acoustics nerv.Acoustics
---@param seed integer of the order, the pauses and the noise
---@return fun(): nerv.JoinedRecording?
function joined.each(clips, features, acoustics, seed)
    local Float, rate, key = matrix.class("host", "float"), acoustics.rate, random.key(seed)
    local order, done, recordings = matrix.class("host", "int").perm_gen(#clips, key), 0, 0
    local function pause()
        local share = core.derive_key(key, done) / 2 ^ 53
        return Float(1, math.floor(rate * (LEAST_PAUSE + share * (MOST_PAUSE - LEAST_PAUSE))))
    end
    return function()
        if done == #clips then
            return nil
        end
        recordings = recordings + 1
        local parts, words = { Float(1, math.floor(LEAD_IN * rate)) }, {}
        local count = parts[1]:ncol()
        while done < #clips and count < MOST_SECONDS * rate do
            local clip = clips[order:get_elem(done) + 1]
            local samples = level((core.read_audio(clip.audio, features.options)))
            words[#words + 1] = { word = clip.word, start = count / rate, stop = (count + samples:ncol()) / rate }
            done = done + 1
            parts[#parts + 1], parts[#parts + 2] = samples, pause()
            count = count + samples:ncol() + parts[#parts]:ncol()
        end
        local noisy = acoustics:apply(matrix.concat(parts, "cols"), core.derive_key(key, -recordings), POWER)
        return { key = "joined-" .. recordings, pcm = wav.to_pcm(noisy), seconds = count / rate, words = words }
    end
end

---Writes recordings as a data directory with the words' times in `ctm`.
---@param directory string
---@param recordings fun(): nerv.JoinedRecording?
---@param rate number
function joined.write(directory, recordings, rate)
    local lists = { ["wav.scp"] = {}, ctm = {}, text = {} }
    fs.make_dirs(directory)
    for recording in recordings do
        local key, names = recording.key, {}
        for i, word in ipairs(recording.words) do
            names[i] = word.word
        end
        fs.write(("%s/%s.wav"):format(directory, key), wav.encode(recording.pcm, rate))
        table.insert(lists["wav.scp"], ("%s %s.wav\n"):format(key, key))
        table.insert(lists.ctm, ctm.format(key, recording.words))
        table.insert(lists.text, ("%s %s\n"):format(key, table.concat(names, " ")))
    end
    for name, lines in pairs(lists) do
        fs.write(directory .. "/" .. name, table.concat(lines))
    end
end

return joined
