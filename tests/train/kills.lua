-- Kills `nerv train` with SIGKILL at random moments, runs the same command after each, and checks that every such run
-- ends with the bytes and the metrics of an unbroken one.
--   build/bin/nerv tests/train/kills.lua [--kills N] [--device cuda] [--only frames|ctc]
local core = require("nerv.core")
local ffi = require("ffi")
local fs = require("nerv.fs")
local wav = require("nerv.wav")

ffi.cdef("int kill(int, int); int usleep(unsigned); int getpid(void);")

local parser = require("argparse")("kills.lua")
parser:option("--kills", "for each model", "200"):convert(tonumber)
parser:option("--device", "that of the training runs", "cpu")
parser:option("--only", "one of the models"):choices({ "frames", "ctc" })
parser:option("--epochs", "in each run", "12")
local options = parser:parse(arg)

local SIGKILL, KILLS_PER_RUN, SHARE_IN_START_UP, MOST_ATTEMPTS = 9, 12, 0.15, 1000
local RATE, HERTZ, RECORDINGS = 8000, { a = 400, b = 1100, c = 2300 }, 60

local MODELS = {
    frames = [[
        context = 2, buffer_size = 500, batch_size = 32, lrate = 0.05, newbob = { stop = -1, factor = 0.9 },
        network = { nn.affine(32), nn.relu(), nn.batch_norm(), nn.dropout(0.1), nn.affine() },]],
    ctc = [[
        tokens = "characters", speeds = { 0.9, 1, 1.1 }, spec_augment = { time_width = 4 }, noise = {},
        batch_size = 100, accumulate = 2, warmup = 10, average = 3, lrate = 0.01,
        network = { nn.stack(2), nn.tdnn(24), nn.relu(), nn.batch_norm(), nn.dropout(0.1), nn.lstm(8), nn.affine() },]],
}

-- A tone for each letter, in noise.
local function recording(word, length)
    local samples = {}
    for i = 0, length - 1 do
        local letter = 1 + math.floor(i * #word / length)
        local tone = math.sin(2 * math.pi * HERTZ[word:sub(letter, letter)] * i / RATE)
        samples[i + 1] = 3000 * tone + math.random(-3000, 3000)
    end
    return wav.encode(wav.to_pcm(nerv.MMatrixFloat.from_table({ samples })), RATE)
end

local function make_corpus(folder)
    local words = { "ab", "bca", "c", "cab" }
    fs.make_dirs(folder)
    for i = 1, RECORDINGS do
        local word = words[i % #words + 1]
        fs.write(("%s/%d.wav"):format(folder, i), recording(word, math.random(1600, 4000)))
        fs.write(("%s/%d.txt"):format(folder, i), word)
    end
end

-- Starts the command. Returns its process id, and what it prints.
local function start(config, out)
    local command = "echo $$; exec /proc/%d/exe --device %s --threads 1 train %s out=%s epochs=%s 2>&1"
    local pipe = assert(io.popen(command:format(ffi.C.getpid(), options.device, config, out, options.epochs)))
    return tonumber(pipe:read()), pipe
end

-- Reads up to the line after which training begins.
local function await_training(pipe)
    local text = ""
    for line in pipe:lines() do
        text = text .. line .. "\n"
        if line:find("^before training") or line:find("^going on from") then
            break
        end
    end
    return text
end

local function finish(pipe, text)
    text = text .. pipe:read("*a")
    pipe:close()
    assert(not text:find("nerv: ") and not text:find("warning: "), text)
    return text
end

local function outcome(out)
    local metrics = fs.read(out .. "/metrics.jsonl"):gsub('"frames_per_second":[^,]*', "")
    return fs.read(out .. "/final.safetensors") .. metrics
end

local function test(name, folder)
    local config = ("%s/%s.lua"):format(folder, name)
    local source = [[local nn = nerv.nn
        return { train = %q, valid = { held_out = 10 }, features = { sample_frequency = %d, num_mel_bins = 12 },
            checkpoints = { seconds = 0 }, %s }]]
    fs.write(config, source:format(folder .. "/corpus", RATE, MODELS[name]))

    local begun, unbroken = core.now(), ("%s/%s-unbroken"):format(folder, name)
    local _, first = start(config, unbroken)
    local printed = await_training(first)
    local start_up = core.now() - begun
    finish(first, printed)
    local training, expected = core.now() - begun - start_up, outcome(unbroken)

    local kills, runs, in_mid_epoch = 0, 0, 0
    while kills < options.kills do
        runs = runs + 1
        local out = ("%s/%s-%d"):format(folder, name, runs)
        for attempt = 1, MOST_ATTEMPTS do
            local pid, pipe = start(config, out)
            local early, text = math.random() < SHARE_IN_START_UP, ""
            if kills < options.kills then
                text = early and "" or await_training(pipe)
                ffi.C.usleep(1e6 * math.random() * (early and start_up or 2 * training / KILLS_PER_RUN))
                ffi.C.kill(pid, SIGKILL) -- it has not been waited for, so the id is still its own
            end
            in_mid_epoch = in_mid_epoch + (finish(pipe, text):find("going on from %S*%-batch%-") and 1 or 0)
            if fs.exists(out .. "/checkpoints/finished.json") then
                break
            end
            assert(attempt < MOST_ATTEMPTS, out .. " gets nowhere")
            kills = kills + 1
        end
        assert(outcome(out) == expected, ("%s differs from %s"):format(out, unbroken))
    end
    local format = "%s on %s: %d kills in %d runs, %d resumed in mid-epoch; all ended as the unbroken run"
    print(format:format(name, options.device, kills, runs, in_mid_epoch))
end

local folder = assert(io.popen("mktemp -d")):read()
make_corpus(folder .. "/corpus")
math.randomseed(os.time())
for _, name in ipairs(options.only and { options.only } or { "frames", "ctc" }) do
    test(name, folder)
end
os.execute("rm -r " .. folder)
