-- Our checks of audio files' headers, and the reading, cutting and resampling around libsndfile.
local audio_files = require("tests.fuzz.audio_files")
local check = require("nerv.check")
local inputs = require("tests.fuzz.inputs")

-- Inputs of other formats would only exercise libsndfile.
local MAGICS = {}
for magic in ("RIFF RIFX RF64 riff FORM caff .snd dns. NIST fLaC"):gmatch("%S+") do
    MAGICS[magic] = true
end

local function seeds()
    local files = {}
    for i, format in ipairs(check.sorted_keys(audio_files.formats)) do
        files[i] = audio_files.write(inputs.path("seed"), format, inputs.matrix(1, 24):to_table()[1])
    end
    files[#files + 1] = audio_files.write(inputs.path("seed"), "WAV", { 1, 2 }):gsub("data....", "data\0\0\0\0")
    return files
end

local function read(input)
    if not MAGICS[input:sub(1, 4)] then
        return false
    end
    local path = inputs.file("input", input)
    local ok, samples = inputs.try("input", nerv.read_audio, path, { channel = 0 })
    inputs.try("input", nerv.read_audio, { name = "input", bytes = input, start = 0.001, stop = 0.002 })
    inputs.try("input", nerv.read_audio, { name = inputs.file("input.ark", "a " .. input), offset = 2 })
    if ok and samples:ncol() < 1e4 then
        local options = { sample_frequency = 16000, allow_upsample = true, allow_downsample = true }
        inputs.try("input", nerv.read_audio, path, options)
    end
    return ok
end

return { { seeds = seeds, read = read } }
