---Lua's results as the structs of nerv.h. Each comes in a table that also holds whatever it points to, since the
---collector does not follow C's pointers.
local Stream = require("nerv.stream")
local device = require("nerv.device")
local ffi = require("ffi")

local structs = {}

---@alias nerv.Lent {struct: any, [integer]: any}

---@param model nerv.Model
---@param stream nerv.StreamOptions
---@param warnings string
---@return nerv.Lent
function structs.info(model, stream, warnings)
    local frontend, tokens, period = model.frontend, model.tokens, model:period()
    local features = frontend and frontend.features
    local fields = {
        kind = model.detector and "NERV_DETECTOR"
            or model.decoder and "NERV_TRANSCRIBER"
            or tokens and "NERV_CLASSIFIER"
            or "NERV_SCORER",
        sample_rate = stream.sample_rate or features and features.options.sample_frequency,
        feature_dim = frontend and frontend.raw_dim or model:frame_dim(),
        output_dim = model:inference().outputs,
        output_period = period < math.huge and period or 0,
        tokens = tokens and ffi.new("const char *[?]", #tokens, tokens),
        why_whole = Stream.obstacle(model) or stream.whole and "the option whole is set" or nil,
        device = device.info().name,
        warnings = warnings,
    }
    return { fields, tokens, struct = ffi.new("nerv_model_info", fields) }
end

---@param hypotheses nerv.Hypothesis[] best first
---@param seconds number the end of a word that has no times
---@return nerv.Lent
function structs.transcript(hypotheses, seconds)
    local transcripts = ffi.new("nerv_transcript[?]", #hypotheses)
    local lent = { hypotheses, struct = transcripts }
    for rank, hypothesis in ipairs(hypotheses) do
        local words, transcript = ffi.new("nerv_word[?]", #hypothesis.words), transcripts[rank - 1]
        for i, word in ipairs(hypothesis.words) do
            local entry = words[i - 1]
            entry.text, entry.confidence = word.word, word.confidence
            entry.start, entry["end"] = word.start or 0, word.stop or seconds
        end
        transcript.text, transcript.score = hypothesis.text, hypothesis.score
        transcript.words, transcript.word_count = words, #hypothesis.words
        transcript.next = rank < #hypotheses and transcripts + rank or nil
        lent[#lent + 1] = words
    end
    return lent
end

---@param rows nerv.Matrix a dense MMatrixFloat
---@return nerv.Lent
function structs.outputs(rows)
    return { rows, struct = ffi.new("nerv_outputs", rows:pointer(), rows:nrow(), rows:ncol()) }
end

return structs
