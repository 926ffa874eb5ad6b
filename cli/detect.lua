---What `nerv decode` has for detectors: their options, and live audio.
local Detector = require("nerv.detector")
local List = require("nerv.list")
local check = require("nerv.check")
local ctm = require("nerv.ctm")

local detect = {}

local CHUNK_SECONDS = 0.02

---@param parser any argparse's
function detect.declare(parser)
    parser:option("--detect", "the tokens to detect, with commas between them"):argname("WORDS")
    parser:option("--smoothing", "seconds over which a detector averages posteriors"):argname("N")
    parser:option("--refractory", "seconds after a detection in which there is no other"):argname("N")
    parser:flag("--live", 'INPUT is "-": raw 16-bit samples, whose detections are printed at once, as CTM')
end

---@param model nerv.Model
---@param options table the command's
---@return boolean detects
function detect.override(model, options)
    local changes = {} ---@type table<string, any>
    changes.words = options.detect and List.words((options.detect:gsub(",", " ")))
    for _, name in ipairs({ "threshold", "smoothing", "refractory" }) do
        changes[name] = tonumber(options[name] or "") or options[name]
    end
    if model.detector or changes.words then
        model.detector = model.detector and model.detector:with(changes) or Detector(changes)
        model:search() -- refuses what the model cannot detect before any audio is read
        return true
    end
    local given = options.smoothing and "smoothing" or options.refractory and "refractory" or options.live and "live"
    return given and check.fail("--%s is for a detector; the model has none, so it needs --detect=WORDS", given)
        or false
end

---Runs the model's detector on standard input until that ends.
---@param model nerv.Model
---@param options table the command's
function detect.listen(model, options)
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

return detect
