-- The folder in which a page's samples run: tiny corpora of a made-up speech, and a model that has learnt it.
local ffi = require("ffi")
local fs = require("nerv.fs")
local json = require("nerv.json")
local support = require("tests.support")
local wav = require("nerv.wav")

local workspace = {}

local DIGITS = { [0] = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine" }
local LETTERS = "efghinorstuvwxz"
local SPEAKERS = { "george", "theo" }

-- A WAV file in which each letter is a tone of its own, 40 ms long, and a space is a pause as long.
local function speak(text, rate, seed)
    local random, tone, slot = support.random(seed), 0.04 * rate, 0.06 * rate
    local count, pitch = (#text + 2) * slot, random(0.99, 1.01)
    local samples = ffi.new("int16_t[?]", count)
    for place = 0, #text + 1 do
        local letter = LETTERS:find((" " .. text .. " "):sub(place + 1, place + 1), 1, true)
        local step = letter and 2 * math.pi * pitch * 300 * 1.18 ^ letter / rate or 0
        for t = 0, slot - 1 do
            samples[place * slot + t] = random(-100, 100) + (t < tone and 5000 * math.sin(step * t) or 0)
        end
    end
    return wav.encode(ffi.string(samples, 2 * count), rate)
end

-- A Kaldi data directory of utterances that have `key`, `path`, `text` and `speaker`.
local function add_directory(files, folder, utterances)
    for name, field in pairs({ ["wav.scp"] = "path", text = "text", utt2spk = "speaker" }) do
        local lines = {}
        for i, utterance in ipairs(utterances) do
            lines[i] = ("%s %s\n"):format(utterance.key, utterance[field])
        end
        files[folder .. "/" .. name] = table.concat(lines)
    end
end

-- FSDD/, with some takes of each of the recipes' sets, and data/digits for the same recordings.
local function add_digits(files)
    local utterances = {}
    for digit = 0, 9 do
        for _, speaker in ipairs(SPEAKERS) do
            for _, take in ipairs({ 0, 5, 10, 11 }) do
                local key = ("%d_%s_%d"):format(digit, speaker, take)
                local path = "FSDD/recordings/" .. key .. ".wav"
                table.insert(utterances, { key = key, path = path, text = DIGITS[digit], speaker = speaker })
                files[path] = speak(DIGITS[digit], 8000, #utterances)
            end
        end
    end
    add_directory(files, "data/digits", utterances)
    return utterances
end

-- GMM/, as the hybrid recipe reads it. A frame's pdf is its digit.
local function add_alignments(files, digits)
    local utterances, alignments = {}, {}
    for i, digit in ipairs(digits) do
        local frames = 6 * (#digit.text + 2) - 2
        utterances[i] = setmetatable({ path = digit.path:match("recordings/.*") }, { __index = digit })
        alignments[i] = digit.key .. (" " .. digit.key:sub(1, 1)):rep(frames) .. "\n"
    end
    for _, folder in ipairs({ "GMM/train", "GMM/test" }) do
        add_directory(files, folder, utterances)
        files[folder .. "/ali.pdf.ark.gz"] = table.concat(alignments)
    end
    files["GMM/train/tr.list"], files["GMM/train/cv.list"] = files["GMM/train/text"], files["GMM/train/text"]
end

-- corpus/, with three digits in each recording, and data directories for its parts.
local function add_sentences(files)
    local train, dev = {}, {}
    for i = 1, 24 do
        local key, speaker = ("u%02d"):format(i), SPEAKERS[i % 2 + 1]
        local text =
            table.concat({ DIGITS[i % 10], DIGITS[(3 * i + 1) % 10], DIGITS[(i + math.floor(i / 3)) % 10] }, " ")
        local path = "corpus/" .. key .. ".wav"
        table.insert(i <= 20 and train or dev, { key = key, path = path, text = text, speaker = speaker })
        files[path], files["corpus/" .. key .. ".txt"] = speak(text, 16000, i), text .. "\n"
    end
    for _, root in ipairs({ "data", "AN4" }) do
        add_directory(files, root .. "/train", train)
        add_directory(files, root .. "/dev", dev)
    end
    files["speech.wav"] = speak("one two three", 16000, 0)
end

-- A lexicon whose phones are letters, and an even language model.
local function add_vocabulary(files)
    local lexicon, unigrams = {}, { "-99 <s>", "-1 </s>" }
    for digit = 0, 9 do
        table.insert(lexicon, DIGITS[digit] .. DIGITS[digit]:gsub(".", " %0") .. "\n")
        table.insert(unigrams, "-1 " .. DIGITS[digit])
    end
    local arpa = "\\data\\\nngram 1=%d\n\n\\1-grams:\n%s\n\n\\end\\\n"
    files["lexicon.txt"], files["words.arpa"] =
        table.concat(lexicon), arpa:format(#unigrams, table.concat(unigrams, "\n"))
    files["AN4/an4.dic"], files["AN4/an4.lm"] = files["lexicon.txt"], files["words.arpa"]
end

local RECOGNIZER = [[
local nn = nerv.nn
return {
    train = "data/train",
    valid = "data/dev",
    features = { num_mel_bins = 40 },
    tokens = "characters",
    network = { nn.stack(2), nn.tdnn(32, { -2, -1, 0, 1, 2 }), nn.relu(), nn.affine() },
    batch_size = 200,
    lrate = 0.02,
    warmup = 0,
    epochs = 12,
}
]]

-- As support.shell, in a folder. The build tree serves as an installed prefix, and a GPU is hidden, since starting it
-- would take longer than the samples do.
function workspace.shell(folder, command)
    local exports = "prefix=%s; export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig"
        .. " CMAKE_PREFIX_PATH=$prefix LD_LIBRARY_PATH=$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        .. " NERV_SOURCE=$PWD CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1; cd %s && %s"
    return support.shell(exports:format(support.quote(support.prefix), support.quote(folder), command))
end

local function run(folder, command)
    local result = workspace.shell(folder, command)
    assert(result.status == 0, result.stderr)
    return result.stdout
end

local original

local function make_original()
    local folder, files = support.temp_dir(), { ["config.lua"] = RECOGNIZER }
    add_alignments(files, add_digits(files))
    add_sentences(files)
    add_vocabulary(files)
    for path, bytes in pairs(files) do
        fs.make_dirs(nerv.dirname(folder .. "/" .. path))
        local file = assert(io.open(folder .. "/" .. path, "wb")) -- fs.write would sync each
        file:write(bytes)
        file:close()
    end
    run(folder, "nerv train config.lua out=run && mv run/final.safetensors . && rm -r run")
    return folder
end

-- Returns the path of a new copy. With a recipe, it has that as `nerv init` copies it, and no other examples.
function workspace.new(recipe)
    original = original or make_original()
    local folder = support.temp_dir()
    run(original, "cp -r . " .. support.quote(folder))
    run(
        folder,
        recipe and ("nerv init %s ."):format(recipe)
            or ("cp -r %s/share/nerv/examples ."):format(support.quote(support.prefix))
    )
    return folder
end

local inventory

-- What inventory.lua finds, in a process of its own, since other specs add classes.
function workspace.inventory()
    inventory = inventory or json.decode(run(workspace.new(), 'nerv "$NERV_SOURCE/tests/docs/inventory.lua"'))
    return inventory
end

-- What a sample of config keys is laid over: a TDNN that gives each frame its recording's digit.
workspace.CONFIG = [[{
    train = "data/digits",
    valid = "data/digits",
    features = { sample_frequency = 8000, allow_downsample = true },
    network = { nn.tdnn(8), nn.relu(), nn.affine() },
    schedule = "constant",
    epochs = 1,
}]]

return workspace
