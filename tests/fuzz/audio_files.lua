-- Audio files in each format whose header we check, written by libsndfile, since nerv writes no audio.
local ffi = require("ffi")
local fs = require("nerv.fs")

ffi.cdef([[
typedef struct { int64_t frames; int samplerate, channels, format, sections, seekable; } SF_INFO;
void *sf_open(const char *path, int mode, SF_INFO *info);
int64_t sf_write_short(void *file, const short *samples, int64_t count);
int sf_close(void *file);
]])
local sndfile = ffi.load("libsndfile.so.1")

local WRITE, PCM_16, LITTLE, BIG = 0x20, 2, 0x10000000, 0x20000000

local audio_files = {}

audio_files.formats = {
    WAV = 0x010000,
    RIFX = 0x010000 + BIG,
    WAVEX = 0x130000,
    RF64 = 0x220000,
    W64 = 0x0b0000,
    AIFF = 0x020000,
    AIFC = 0x020000 + LITTLE,
    CAF = 0x180000,
    AU = 0x030000,
    ["little-endian AU"] = 0x030000 + LITTLE,
    SPHERE = 0x070000,
    FLAC = 0x170000,
}

-- Writes a list of samples at 8 kHz, and returns the file's bytes.
function audio_files.write(path, format, samples)
    local info = ffi.new("SF_INFO", { samplerate = 8000, channels = 1, format = audio_files.formats[format] + PCM_16 })
    local file = sndfile.sf_open(path, WRITE, info)
    assert(file ~= nil and sndfile.sf_write_short(file, ffi.new("short[?]", #samples, samples), #samples) == #samples)
    sndfile.sf_close(file)
    return fs.read(path)
end

return audio_files
