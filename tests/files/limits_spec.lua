-- Files that claim absurd sizes or never end. Each is read by a process of its own, held to 1 s and 1 GB.
local fs = require("nerv.fs")
local inputs = require("tests.fuzz.inputs")
local json = require("nerv.json")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

local function int(value)
    return "\4" .. speech.bytes("int32_t", value)
end

-- A sanitizer reserves terabytes and is several times slower, so under one only the messages are checked.
local is_sanitized = fs.read("/proc/self/maps"):find("san%.so")
local CAPS = is_sanitized and "" or "ulimit -t 1; ulimit -v 1000000; "

local function assert_refused(read, path, ...)
    local script = support.temp_file("read.lua", "local path = ...\n" .. read)
    local words = { support.executable, "--device", "cpu", "--threads", "1", script, path }
    for i, word in ipairs(words) do
        words[i] = support.quote(word)
    end
    local result = support.shell(CAPS .. table.concat(words, " "))
    assert.equal(1, result.status, result.stderr)
    for _, piece in ipairs({ path, ... }) do
        assert.matches(piece, result.stderr, 1, true)
    end
end

local function archive(content)
    return ('for _ in nerv.kaldi.each("ark:" .. path, { content = %q }) do end'):format(content)
end

local MODEL, ARPA, AUDIO = "nerv.Model.load(path)", "nerv.LanguageModel(path)", "nerv.read_audio(path)"
local LIST, LEXICON, MLF = "nerv.List(path)", "nerv.Lexicon(path)", "nerv.htk.Mlf(path)"

local function gzip(text)
    return support.shell("gzip < " .. support.quote(support.temp_file("text", text))).stdout
end

-- `start`, and then 4 GB of `unit` over and over.
local members = {}
local function bomb(start, unit)
    members[unit] = members[unit] or gzip(unit:rep(2 ^ 22 / #unit)):rep(1024)
    return support.temp_file("bomb.gz", gzip(start) .. members[unit])
end

describe("a gzip bomb", function()
    local wav = speech.wav({}, { size = 0 })
    for name, case in pairs({
        ["a matrix"] = { archive("matrix"), "k \0BFM " .. int(30000) .. int(30000), "\0" },
        ["a text matrix"] = { archive("matrix"), "k [ ", "      0\n" },
        ["an alignment"] = { archive("alignment"), "k \0B" .. int(2 ^ 29), "\0" },
        ["an archive that is indexed"] = { 'nerv.kaldi.Archive("ark:" .. path)', "", "\n" },
        ["an offset"] = { 'nerv.kaldi.read(path .. ":4000000000")', "", "\0" },
        ["an HTK file"] = { "nerv.htk.read(path)", "\16\0\0\0\0\1\134\160\0\4\0\9", "\0" },
        ["a list"] = { LIST, "", "\n" },
        ["a lexicon"] = { LEXICON, "", "a b\n" },
        ["an MLF"] = { MLF, '#!MLF!#\n"*/a.lab"\n', "a b\n" },
        ["an ARPA file"] = { ARPA, "", "a b\n" },
        ["an nnet1 model"] = { MODEL, "<Nnet>", "\n" },
        ["audio"] = { AUDIO, wav, "\0" },
    }) do
        it("is refused as " .. name, function()
            assert_refused(case[1], bomb(case[2], case[3]), "unpacks to over 250 times its size")
        end)
    end

    it("is not what a large file of long runs is taken for", function()
        local lines, random = {}, support.random(1)
        for i = 1, 3000 do
            local frames = ""
            for _ = 1, 30 do
                frames = frames .. int(math.floor(random(0, 50))):rep(40)
            end
            lines[i] = ("utterance-%d \0B"):format(i) .. int(1200) .. frames
        end
        local path = support.temp_file("ali.gz", gzip(table.concat(lines))) -- 18 MB, beyond the allowance
        assert.equal(3000, nerv.kaldi.Archive("ark:" .. path, { content = "alignment" }):count())
    end)
end)

describe("data without end", function()
    it("is refused as a line", function()
        assert_refused(LIST, "yes | tr -d '\\n' |", ":1: the line has over 64 MB")
    end)

    it("is refused as a key", function()
        assert_refused(archive("matrix"), "yes | tr -d '\\n' |", "has over 4095 bytes")
    end)

    it("is refused as a device, though /dev/null is an empty file", function()
        assert_refused(AUDIO, "/dev/zero", "it is a device")
        assert_refused(MODEL, "/dev/zero", "it is a device")
        assert.equal(0, nerv.List("/dev/null"):count())
    end)

    it("is refused as a chunk's metadata", function()
        local path = support.temp_file("a.nerv", "[0004000000000]\n")
        assert.equal(0, support.shell("truncate -s 4000000000 " .. support.quote(path)).status)
        assert_refused(MODEL, path, "needs to end within 16777216 bytes")
    end)
end)

local function safetensors(header)
    return inputs.little_endian(#header, 8) .. header
end

local function chunk(metadata, data)
    return ("[%013d]\n%s\n%s"):format(16 + #metadata + 1 + #data, metadata, data)
end

local function model(layers, metadata, tensor)
    metadata = metadata or {}
    metadata.format, metadata.version = "nerv", "1"
    metadata.graph = json.encode({ layers = layers, params = {}, gconf = {}, roots = { network = #layers } })
    return safetensors(json.encode({ __metadata__ = metadata, m = tensor }))
end

local function layer(class, width, conf)
    conf = conf or {}
    conf.dim_in, conf.dim_out = { width }, { width }
    return { class = "nerv." .. class, id = "x", conf = conf }
end

-- Graphs that each hold the layer before them `uses` times, in a row.
local function nested(levels, uses, as_cell)
    local layers = { layer("TanhLayer", 1) }
    for _ = 1, levels do
        local repo, connections, last = {}, {}, "<input>[1]"
        for i = 1, uses do
            repo["l" .. i], connections[last], last =
                { ["$layer"] = #layers }, ("l%d[1]"):format(i), ("l%d[1]"):format(i)
        end
        connections[last] = "<output>[1]"
        table.insert(layers, layer("DAGLayer", 1, { sub_layers = { ["$repo"] = repo }, connections = connections }))
        layers[#layers + 1] = as_cell and layer("RecurrentLayer", 1, { cell = { ["$layer"] = #layers } }) or nil
    end
    return layers
end

local function repeated(value, count)
    local list = {}
    for i = 1, count do
        list[i] = value
    end
    return list
end

describe("a file is refused that claims", function()
    local most, tanh = int(2 ^ 31 - 1), { layer("TanhLayer", 1) }
    local empty = { dtype = "F32", shape = { 0, 0 }, data_offsets = { 0, 0 } }
    local arpa = "\\data\\\nngram 1=60000000000\n\\1-grams:\n-1 a\n\\end\\\n"
    local mlf = '#!MLF!#\n"*/a.lab"\n0 999999999999999999 a\n.\n'
    local spaces = (" "):rep(200000)
    local connections = { [spaces .. "x"] = "y" }
    local pronunciations = {}
    for i = 1, 20000 do
        pronunciations[i] = "a p" .. i .. "\n"
    end
    -- FLAC's header, with 2^36 - 1 samples
    local flac = "fLaC\128\0\0\34\16\0\16\0\0\0\0\0\0\0\1\244\0\255\255\255\255\255" .. ("\0"):rep(16)

    for name, case in pairs({
        ["a huge matrix"] = { archive("matrix"), "a", "k \0BFM " .. most .. int(2 ^ 29), "cut short" },
        ["a huge matrix in gzip"] = {
            archive("matrix"),
            "a",
            inputs.gzipped("k \0BFM " .. most .. int(2 ^ 29)),
            "over 4 GB",
        },
        ["a huge compressed matrix"] = { archive("matrix"), "a", "k \0BCM2 " .. ("\127"):rep(16), "cut short" },
        ["a huge alignment"] = { archive("alignment"), "a", "k \0B" .. most, "cut short" },
        ["a posterior that filling up would make huge"] = {
            archive("posterior"),
            "a",
            "k " .. ("[ ] "):rep(50000) .. "[ " .. ("1 1 "):rep(50000) .. "]\n",
            "50000 of them in one",
        },
        ["a huge HTK file"] = { "nerv.htk.read(path)", "a", "\127\255\255\255\0\0\0\1\127\252\0\9", "but 0 follow" },
        ["an endless label"] = {
            'nerv.htk.Mlf(path):frame_labels("a", nerv.List())',
            "a",
            mlf,
            "an entry can have 33554432",
        },
        ["billions of n-grams"] = { ARPA, "a", arpa, "cut short" },
        ["billions of n-grams in gzip"] = { ARPA, "a", inputs.gzipped(arpa), "the header promises 60000000000" },
        ["months of audio"] = { AUDIO, "a", flac, "at most 1073741824 samples" },
        ["endless pronunciations"] = { LEXICON, "a", table.concat(pronunciations), "over 1000 pronunciations" },
        ["an endless gap in an HTK config"] = {
            "nerv.htk.read_config(path)",
            "a",
            ("a"):rep(200000) .. spaces .. "b",
            "NAME = value",
        },
        ["an endless gap in a Kaldi config"] = {
            'require("nerv.cli.kaldi_options")({ "--config=" .. path }, "", {}, 0)',
            "a",
            "a" .. spaces .. "b",
            "--name=value",
        },
        ["endless options in a list of sounds"] = {
            'nerv.read_audio(select(2, require("nerv.sounds").listed({ path })()))',
            "a",
            ("--a b "):rep(1e5) .. "x |",
            "a command needs a key",
        },
        ["an endlessly nested manifest"] = { "nerv.Corpus(path)", "a", ("["):rep(1e6), "nesting too deep" },
        ["a huge header"] = { MODEL, "a.safetensors", ("\255"):rep(7) .. "\0{}", "not a whole safetensors file" },
        ["an endlessly nested header"] = {
            MODEL,
            "a.safetensors",
            safetensors(('{"a":'):rep(1e5)),
            "nesting too deep",
        },
        ["a huge tensor"] = {
            MODEL,
            "a.safetensors",
            safetensors('{"a":{"dtype":"F32","shape":[1e6,1e6],"data_offsets":[0,4e12]}}'),
            "the file has 0 bytes of data",
        },
        ["a huge empty tensor"] = {
            MODEL,
            "a.safetensors",
            safetensors('{"a":{"dtype":"F32","shape":[1e14,0],"data_offsets":[0,0]}}'),
            "an empty one needs sides of at most",
        },
        ["a huge layer"] = { MODEL, "a.safetensors", model({ layer("TanhLayer", 1e12) }), "dim_in[1] is 1000" },
        ["a huge shift"] = {
            MODEL,
            "a.safetensors",
            model({ layer("ShiftLayer", 1, { offset = -1e9 }) }),
            "from -1000 to 1000",
        },
        ["a huge frontend"] = { MODEL, "a.safetensors", model(tanh, { frontend = '{"dim":1e9}' }), "dim is 1000" },
        ["graphs nested without end"] = { MODEL, "a.safetensors", model(nested(2000, 1)), "depth of its nested" },
        ["graphs that double at each level"] = { MODEL, "a.safetensors", model(nested(60, 2)), "number of its layers" },
        ["cells that double at each level"] = {
            MODEL,
            "a.safetensors",
            model(nested(30, 2, true)),
            "number of its layers",
        },
        ["endless copies of a tensor"] = {
            MODEL,
            "a.safetensors",
            model({ layer("TanhLayer", 1, { copies = repeated({ ["$matrix"] = "m" }, 1000) }) }, nil, empty),
            "the number of uses of m",
        },
        ["an endless gap in a connection"] = {
            MODEL,
            "a.safetensors",
            model({ layer("DAGLayer", 1, { sub_layers = { ["$repo"] = {} }, connections = connections }) }),
            "a layer and a port",
        },
        ["layers that are not a table"] = {
            MODEL,
            "a.safetensors",
            model({ layer("DAGLayer", 1, { sub_layers = { ["$repo"] = 1 } }) }),
            "a $repo is 1",
        },
        ["a huge chunk"] = { MODEL, "a.nerv", "[9999999999999]\n{}\n", "the file has only" },
        ["a huge parameter"] = {
            MODEL,
            "a.nerv",
            chunk('{id="a",type="nerv.MatrixParam"}', "1000000 1000000\n1"),
            "cannot fit",
        },
        ["a huge empty parameter"] = {
            MODEL,
            "a.nerv",
            chunk('{id="$metadata",type="nerv.MatrixParam"}', "100000000000000 0\n"),
            "an empty one needs sides of at most",
        },
        ["endlessly nested metadata"] = { MODEL, "a.nerv", chunk(("{"):rep(1e6), ""), "nested at most 64 deep" },
        ["a huge component"] = { MODEL, "a", "<Nnet> <Tanh> 2000000000 2000000000 </Nnet>", "at most 4194304" },
        ["endless components"] = { MODEL, "a", "<Nnet> " .. ("<Tanh> 1 1 "):rep(1e5), "number of components" },
    }) do
        it(name, function()
            assert_refused(case[1], support.temp_file(case[2], case[3]), case[4])
        end)
    end
end)
