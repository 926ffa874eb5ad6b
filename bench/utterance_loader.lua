-- Times the loader of utterances alone, on filterbanks with three speeds and SpecAugment, and prints a JSON line
-- with the seconds of the survey, of the first and the last epoch, and of them all.
--   nerv bench/utterance_loader.lua an4/train --root an4 --epochs 45
local Dataset = require("nerv.dataset")
local UtteranceLoader = require("nerv.utterance_loader")
local json = require("nerv.json")
local peak_megabytes = nerv.include("peak_megabytes.lua")

local parser = require("argparse")("bench/utterance_loader.lua")
parser:argument("data", "a data directory or manifest, with audio at 16 kHz and text")
parser:option("--root", "where the relative paths of its wav.scp start")
parser:option("--bins", nil, "40"):convert(tonumber)
parser:option("--batch-size", "in frames", "4000"):convert(tonumber)
parser:option("--epochs", nil, "45"):convert(tonumber)
parser:option("--cache-size", "in MB", "1024"):convert(tonumber)
parser:option("--noise", "files to add to every utterance")
parser:option("--rooms", "responses to convolve every utterance with")
local options = parser:parse(arg)

local function seconds_since(start)
    nerv.synchronize()
    return math.floor(1e3 * (nerv.now() - start) + 0.5) / 1e3
end

local function always(files)
    return files and { files = files, probability = 1, cache_size = options.cache_size }
end

local started = nerv.now()
local set = Dataset({ data = options.data, root = options.root }, "train", { from_audio = true })
local frontend = nerv.Frontend({ features = { num_mel_bins = options.bins } })
local tokens = nerv.Tokens({ unit = "characters", transcripts = set:list("text") })
local found = set:survey({
    frontend = frontend,
    classes = tokens:count(),
    targets = "sequence",
    encode = function(text)
        return tokens:encode(text)
    end,
    speeds = { 0.9, 1, 1.1 },
    cache_size = options.cache_size,
    acoustics = (options.noise or options.rooms)
        and nerv.Acoustics(16000, { noise = always(options.noise), rooms = always(options.rooms) }),
})
local result = { frames = found.frames, survey = seconds_since(started) }

local loader = UtteranceLoader(set, frontend, { spec_augment = true, batch_frames = options.batch_size })
local body = nerv.network({}, frontend:dim(), { nerv.nn.affine(tokens:count()) })
local step = nerv.Step(nerv.with_loss(body, { ctc = found.most_labels }), "evaluate", loader.most_frames)
for epoch = 1, options.epochs do
    local start, next_batch = nerv.now(), loader:batches(step, epoch)
    repeat
    until not next_batch()
    result.last_epoch = seconds_since(start)
    result.first_epoch = result.first_epoch or result.last_epoch
end
result.in_all = seconds_since(started)
result.peak_host_mb = math.ceil(peak_megabytes())
print(json.encode(result))
