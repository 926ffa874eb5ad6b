---Audio from a command or standard input, kept so that it can be read again and in parts.
local core = require("nerv.core")

local held_audio = {}

---So many bytes are kept on disk. Only the collector frees such copies, so it is run after every few.
local SPOOLED_BYTES, MOST_SPOOLED = 2 ^ 22, 8

local spooled = 0

---@param source nerv.AudioSegment
---@return boolean
function held_audio.is_stream(source)
    local name = not (source.bytes or source.copy) and (source.offset or 0) == 0 and source.name
    return type(name) == "string" and (name == "-" or name:find("|[ \t]*$") ~= nil)
end

---Reads a stream to its end.
---@param source nerv.AudioSegment
---@return nerv.AudioSegment the same part of what has been kept
function held_audio.hold(source)
    if spooled == MOST_SPOOLED then
        spooled = 0
        collectgarbage()
    end
    local held = { name = source.name, start = source.start, stop = source.stop }
    held.bytes, held.copy, held.keeper = core.read_bytes(source.name, SPOOLED_BYTES)
    if held.copy then
        held.bytes, spooled = nil, spooled + 1
    end
    return held
end

---As corpus:each(), but a command runs only once for a run of segments, if that is longer than the threads could take
---at once. One that fails is left for each segment's reading to report.
---@param corpus nerv.Corpus
---@param threads integer
---@return nerv.RecordingStream
function held_audio.each(corpus, threads)
    local number, held = 0, {}
    return function()
        number = number + 1
        if number > corpus:count() then
            return nil
        end
        local source, ahead = corpus:at(number), number + threads
        if source.name ~= held.name and source.start and held_audio.is_stream(source) and ahead <= corpus:count() then
            local ok, kept = pcall(function()
                return corpus:at(ahead).name == source.name and held_audio.hold(source)
            end)
            held = not ok and source or kept or {}
        end
        if source.name == held.name then
            source.bytes, source.copy, source.keeper = held.bytes, held.copy, held.keeper
        end
        return corpus:key(number), source
    end
end

return held_audio
