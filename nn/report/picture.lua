---A stretch of an utterance's features as a PNG image in a data URL: time to the right, and the first column lowest.
local core = require("nerv.core")
local ffi = require("ffi")

local MOST_WIDTH, MOST_HEIGHT, LEVELS = 600, 80, 32

---The range of a spectrum that is shown, in natural logarithms of power (60 dB), and of other features, in deviations.
local SPECTRUM_RANGE, DEVIATIONS = 13.8, 2.5

---Red, green and blue of the colours from quiet to loud, whose lightness rises evenly.
local RAMP = { { 8, 6, 28 }, { 62, 18, 110 }, { 140, 41, 129 }, { 222, 73, 104 }, { 253, 159, 108 }, { 252, 250, 196 } }

---@param value integer
---@return string bytes four, the highest first
local function big_endian(value)
    return string.char(
        math.floor(value / 2 ^ 24),
        math.floor(value / 2 ^ 16) % 256,
        math.floor(value / 256) % 256,
        value % 256
    )
end

---@param name string
---@param data string
---@return string
local function chunk(name, data)
    return big_endian(#data) .. name .. data .. big_endian(core.crc32(data, core.crc32(name)))
end

---@return string
local function palette()
    local bytes = {}
    for level = 0, LEVELS - 1 do
        local at = level / (LEVELS - 1) * (#RAMP - 1)
        local below = math.min(math.floor(at), #RAMP - 2)
        for channel = 1, 3 do
            local from, to = RAMP[below + 1][channel], RAMP[below + 2][channel]
            bytes[#bytes + 1] = math.floor(from + (to - from) * (at - below) + 0.5)
        end
    end
    return chunk("PLTE", string.char(unpack(bytes)))
end

local PALETTE = palette()

---Maps the values to be shown onto 0 to 1. A spectrum has one scale, and other features one for each column.
---@param frames nerv.Matrix is changed
---@param is_spectrum boolean
local function normalize(frames, is_spectrum)
    if is_spectrum then
        local loudest = frames:rowmax():trans():rowmax():get_elem(0)
        frames:add_scalar(frames, SPECTRUM_RANGE - loudest)
        return frames:div_scalar(frames, SPECTRUM_RANGE)
    end
    local squares = frames:create()
    frames:add_row(frames:colsum(), -1 / frames:nrow())
    squares:mul_elem(frames, frames)
    local scales = squares:colsum() / frames:nrow() + 1e-12
    scales:sqrt(scales)
    scales:div_elem(scales * 0 + 1 / (2 * DEVIATIONS), scales)
    frames:scale_rows_by_row(scales)
    frames:add_scalar(frames, 0.5)
end

---@param frames nerv.Matrix host floats, at least one; they are changed
---@param is_spectrum boolean
---@return string url
return function(frames, is_spectrum)
    normalize(frames, is_spectrum)
    local values, pitch = frames:pointer()
    local width, height = math.min(frames:nrow(), MOST_WIDTH), math.min(frames:ncol(), MOST_HEIGHT)
    local lines = ffi.new("uint8_t[?]", height * (1 + width)) -- each starts with a 0, for no filter
    for y = 0, height - 1 do
        local column, line = math.floor((height - 0.5 - y) * frames:ncol() / height), y * (1 + width) + 1
        local frames_per_pixel = frames:nrow() / width
        for x = 0, width - 1 do
            local value = values[math.floor((x + 0.5) * frames_per_pixel) * pitch + column]
            lines[line + x] = math.max(0, math.min(LEVELS - 1, value * LEVELS))
        end
    end
    local png = "\137PNG\r\n\26\n"
        .. chunk("IHDR", big_endian(width) .. big_endian(height) .. "\8\3\0\0\0") -- 8 bits of a palette's index
        .. PALETTE
        .. chunk("IDAT", core.deflate(ffi.string(lines, ffi.sizeof(lines))))
        .. chunk("IEND", "")
    return "data:image/png;base64," .. core.base64(png)
end
