---NIST's CTM: lines of key, channel, start, duration, word and perhaps a confidence.
local List = require("nerv.list")
local check = require("nerv.check")

local ctm = {}

---@param key string
---@param words nerv.Word[]|nerv.Spoken[] with times in seconds
---@return string lines
function ctm.format(key, words)
    local lines = {}
    for i, word in ipairs(words) do
        local confidence = word.confidence and (" %.3f"):format(word.confidence) or ""
        lines[i] = ("%s 1 %.3f %.3f %s%s\n"):format(key, word.start, word.stop - word.start, word.word, confidence)
    end
    return table.concat(lines)
end

---@param path string
---@return table<string, nerv.Word[]> words by key, in the order of the file; channels are not told apart
function ctm.read(path)
    local words = {}
    for line, number in List.lines(path) do
        local fields = List.words(line)
        local start, duration, confidence = tonumber(fields[3]), tonumber(fields[4]), tonumber(fields[6] or 1)
        if not line:find("^;;") then
            if
                not (fields[5] and start and duration and start >= 0 and duration >= 0 and start + duration < math.huge)
            then
                local format = '%s:%d: found "%s"; CTM is needed, "key 1 start duration word", as from --format ctm'
                check.fail(format, path, number, line:sub(1, 100))
            elseif not (confidence and confidence >= 0 and confidence <= 1) then
                check.fail('%s:%d: the confidence is "%s"; it needs to be from 0 to 1', path, number, fields[6])
            end
            words[fields[1]] = words[fields[1]] or {}
            table.insert(
                words[fields[1]],
                { word = fields[5], start = start, stop = start + duration, confidence = confidence }
            )
        end
    end
    return words
end

return ctm
