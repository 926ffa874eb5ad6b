-- Made-up keys, words, frames and audio, and their usual sizes.
local RATE, DIM, FRAMES, CLASSES, WIDTH = 16000, 40, 300, 100, 128
local LETTERS = "abcdefghijklmnopqrstuvwxyz"

local function normal(nrow, ncol, Class)
    local m = (Class or nerv.MMatrixFloat)(nrow, ncol)
    m:fill_normal()
    return m
end

local function list(count, item)
    local items = {}
    for i = 1, count do
        items[i] = item(i)
    end
    return items
end

local function lines(count, line)
    return table.concat(list(count, line), "\n") .. "\n"
end

local function key(i)
    return ("speaker%04d-utterance%07d"):format(i / 50, i)
end

local function word(i)
    return (
        tostring(i * 7919):gsub("%d%d?", function(digits)
            return LETTERS:sub(digits % 26 + 1, digits % 26 + 1)
        end)
    ) .. LETTERS:sub(i % 26 + 1, i % 26 + 1):rep(1 + i % 3)
end

-- With `errors`, a tenth of the words are others.
local function sentence(i, length, errors)
    local words = list(length, function(j)
        return word(1 + (i * 31 + j * j) % 500 + (errors and (i + j) % 10 == 0 and 1 or 0))
    end)
    return table.concat(words, " ")
end

local function labels(nrow)
    local column = nerv.MMatrixInt(nrow, 1)
    column:generate(function(i)
        return math.floor(i / 8) % CLASSES
    end)
    return column
end

local function noise(seconds)
    return normal(1, seconds * RATE) * 1000
end

return {
    RATE = RATE,
    DIM = DIM,
    FRAMES = FRAMES,
    CLASSES = CLASSES,
    WIDTH = WIDTH,
    LETTERS = LETTERS,
    normal = normal,
    list = list,
    lines = lines,
    key = key,
    word = word,
    sentence = sentence,
    labels = labels,
    noise = noise,
}
