---`nerv decode --live`: detections in raw audio, as it comes.
local check = require("nerv.check")
local ctm = require("nerv.ctm")

local CHUNK_SECONDS = 0.02

---Runs the model's detector on standard input until that ends.
---@param model nerv.Model
---@param options table the command's
return function(model, options)
    if not model.detector then
        check.fail("--live is for a detector; the model has none, so it needs --detect=WORDS")
    end
    check.that(
        #options.input == 1 and options.input[1] == "-",
        options.input[#options.input],
        "the input of --live",
        '"-" alone'
    )
    local features = model.frontend and model.frontend.features
    if not features then
        return check.fail("the model has no feature options, so it cannot take audio")
    elseif options.format == "json" or options.allow_downsample or options.allow_upsample or options.channel then
        check.fail("--live takes one channel at the model's rate and prints CTM; it has no options to change that")
    end
    local stream, size = model:stream(), 2 * math.ceil(CHUNK_SECONDS * features.options.sample_frequency)
    local function show(words)
        if #words > 0 then
            assert(io.stdout:write(ctm.format("-", words)))
            assert(io.stdout:flush())
        end
    end
    local chunk = io.stdin:read(size)
    if chunk and chunk:find("^RIFF....WAVE") then
        check.fail("standard input is a WAV file; --live needs raw samples, as from arecord -t raw or sox -t raw")
    end
    while chunk do
        stream:accept(#chunk % 2 == 0 and chunk or chunk:sub(1, -2))
        show(stream:take())
        chunk = io.stdin:read(size)
    end
    show(assert(stream:finish())[1].words)
end
