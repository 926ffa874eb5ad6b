---Samples as 16-bit integers, and WAV files of them.
local check = require("nerv.check")
local ffi = require("ffi")
local matrix = require("nerv.matrix")

local wav = {}

---@param bytes string
---@return integer samples
function wav.count(bytes)
    return check.that(#bytes % 2 == 0, #bytes, "the number of bytes", "even, two for each sample") / 2
end

---@param bytes string
---@return nerv.Matrix samples a host row
function wav.from_pcm(bytes)
    local samples, pcm =
        matrix.blank(matrix.class("host", "float"), 1, wav.count(bytes)), ffi.cast("const int16_t *", bytes)
    local values = samples:pointer()
    for i = 0, #bytes / 2 - 1 do
        values[i] = pcm[i]
    end
    return samples
end

---Rounds and clips.
---@param samples nerv.Matrix a host row
---@return string bytes
function wav.to_pcm(samples)
    local pcm, values = ffi.new("int16_t[?]", samples:ncol()), samples:pointer()
    for i = 0, samples:ncol() - 1 do
        pcm[i] = math.max(-32768, math.min(32767, math.floor(values[i] + 0.5)))
    end
    return ffi.string(pcm, 2 * samples:ncol())
end

---@param ctype string
---@param ... integer
---@return string
local function bytes(ctype, ...)
    local array = ffi.new(ctype .. "[?]", select("#", ...), { ... })
    return ffi.string(array, ffi.sizeof(array))
end

---@param pcm string
---@param rate integer
---@return string file of one channel
function wav.encode(pcm, rate)
    local format = bytes("int16_t", 1, 1) .. bytes("int32_t", rate, 2 * rate) .. bytes("int16_t", 2, 16)
    local header = "WAVEfmt \16\0\0\0" .. format .. "data" .. bytes("uint32_t", #pcm)
    return "RIFF" .. bytes("uint32_t", #header + #pcm) .. header .. pcm
end

return wav
