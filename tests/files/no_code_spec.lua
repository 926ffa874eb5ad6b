-- No model, chunk or data file can run code. Each case tries to make a file of its own.
local fs = require("nerv.fs")
local inputs = require("tests.fuzz.inputs")
local json = require("nerv.json")
local safetensors = require("nerv.safetensors")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

describe("no code runs from", function()
    local folder, mark, command, lua

    before_each(function()
        folder = support.temp_dir()
        mark = folder .. "/mark"
        command, lua = "touch " .. mark .. " |", ("io.open(%q, 'w')"):format(mark)
    end)

    after_each(function()
        assert.is_false(fs.exists(mark), "it has run")
    end)

    local function write(name, text)
        fs.write(folder .. "/" .. name, text)
        return folder .. "/" .. name
    end

    it("a script, however its command is dressed, unless pipes are allowed", function()
        local function read(prefix, line, options)
            return nerv.kaldi.Archive(prefix .. write("a.scp", line), options):at(1)
        end
        for line, prefix in pairs({
            ["k " .. command] = "scp:",
            ["k " .. command .. " \t\r\n"] = "scp:",
            ["k " .. command .. ":0"] = "scp:",
            ["k " .. command .. " [0:1]"] = "scp:",
            [command] = "htk:",
            ['k="' .. command .. '"[0,1]'] = "htk:",
        }) do
            support.assert_error(function()
                read(prefix, line, { root = folder })
            end, "a.scp:1", "--allow-pipes")
        end
        assert.is_false(fs.exists(mark))
        pcall(read, "scp:", "k " .. command, { allow_pipes = true })
        assert.is_true(os.remove(mark))
    end)

    it("a data directory or a manifest", function()
        for _, name in ipairs({ "wav.scp", "feats.scp" }) do
            support.assert_error(function()
                nerv.Corpus(speech.folder({ [name] = "k " .. command }))
            end, name, "--allow-pipes")
        end
        support.assert_error(function()
            nerv.Corpus(write("a.jsonl", json.encode({ audio_filepath = "x; " .. command })), { allow_pipes = true })
        end, "a.jsonl:1", "a file's path")
    end)

    it("a list of noises", function()
        for _, line in ipairs({ "k " .. command, "--id 1 " .. command, "/dev/null\n" .. command }) do
            support.assert_error(function()
                nerv.Acoustics(8000, { noise = write("noises", line) })
            end, "noises", "a command")
        end
    end)

    it("the names of a folder's files, or the keys of an archive", function()
        local name = "x;touch${IFS}mark;|"
        fs.make_dirs(folder .. "/audio/" .. name)
        write("audio/" .. name .. "/" .. name .. ".wav", speech.wav(speech.noise(400)))
        write("audio/" .. name .. "/" .. name .. ".txt", "words")
        write("audio/" .. name .. "/" .. name, "")
        write("a.ark", name .. " [ 1 ]\n")
        write("read.lua", 'local c = nerv.Corpus("audio"); nerv.read_audio(c:at(1)); print(c:text(c:key(1)))')
        assert.equal("words\n", speech.output(folder, "nerv read.lua && nerv copy ark:a.ark htk:out"))
        assert.same({ name .. ".fea" }, fs.list(folder .. "/out"))
    end)

    it("a chunk's metadata or type", function()
        for metadata, message in pairs({
            ['{id="a",type="nerv.MatrixParam",info=' .. lua .. "}"] = "a string, number, boolean or table",
            [('{id="a",type=%q}'):format(lua)] = "a loaded class",
            ['{id="a",type="nerv.ChunkFile"}'] = "a loaded class",
        }) do
            support.assert_error(function()
                nerv.Model.load(write("a.nerv", ("[%013d]\n%s\n"):format(#metadata + 17, metadata)))
            end, "a.nerv", message)
        end
    end)

    it("a NaN whose bits are those of a LuaJIT value", function()
        local one = "\4\1\0\0\0"
        for tag = 0, 15 do
            local float = "\0\0" .. string.char(0xc0 + 4 * tag) .. "\255"
            local double = ("\8\0\0\0\0\0%s\255"):format(string.char(tag % 2 * 128, 0xf8 + math.floor(tag / 2)))
            for _, number in ipairs({ "\4" .. float, double }) do
                support.assert_error(function()
                    nerv.Model.load(write("a.nnet", "\0B<Nnet> <Dropout> " .. one .. one .. "<DropoutRate> " .. number))
                end, "where a number is needed")
            end
            local scores = nerv.kaldi.read(write("scores", "\0BFV \4\2\0\0\0" .. float .. float))
            support.assert_error(function()
                nerv.Detector({ words = { "b" } }):search({ "a", "b" }, 0.01):feed(scores)
            end, "row 0 has a score that is not finite")
        end
    end)

    -- Calls visit(text) with the JSON once for each of its strings, and once for each of its objects, in which
    -- `planted` has replaced the string or has been put under the names that options for files have.
    local function each_planting(text, planted, visit)
        local root = json.decode(text)
        local function try(holder, keys)
            local before = {}
            for _, key in ipairs(keys) do
                before[key], holder[key] = holder[key], planted
            end
            visit(json.encode(root))
            for _, key in ipairs(keys) do
                holder[key] = before[key]
            end
        end
        local function walk(holder)
            for _, key in ipairs(require("nerv.check").sorted_keys(holder)) do
                if type(holder[key]) == "table" then
                    walk(holder[key])
                elseif type(holder[key]) == "string" then
                    try(holder, { key })
                end
            end
            for _, key in ipairs(holder[1] and {} or { "lexicon", "lm", "sentencepiece" }) do
                try(holder, { key })
            end
        end
        walk(root)
    end

    it("any string of a model, as a command, as Lua, or as the name of a script or module", function()
        inputs.folder = folder
        local script, path, tries = write("planted.lua", lua), folder .. "/a.safetensors", 0
        package.preload.planted = loadstring(lua)
        finally(function()
            package.preload.planted = nil
        end)
        require("tests.fuzz.models").with_decoder():save(path)
        local tensors, metadata = safetensors.load(path)
        local load = stub(safetensors, "load").returns(tensors, metadata)
        for key, text in pairs(metadata) do
            for _, planted in ipairs(text:find("^[{[]") and { command, lua, script, "planted" } or {}) do
                each_planting(text, planted, function(changed)
                    metadata[key], tries = changed, tries + 1
                    inputs.try(path, nerv.Model.load, path)
                end)
            end
            metadata[key] = text
        end
        load:revert()
        assert.is_true(tries > 100)
    end)

    it("any module but those that run a user's scripts and configs, or our own --help", function()
        local modules, found = (os.getenv("NERV_BUILD") or "build") .. "/share/lua/5.1", {}
        for path in support.shell("find " .. support.quote(modules) .. " -name '*.lua'").stdout:gmatch("[^\n]+") do
            local source = fs.read(path)
            for _, name in ipairs({ "load", "loadstring", "loadfile", "dofile", "os%.execute", "io%.popen" }) do
                if source:find("[^%w_.:]" .. name .. "%(") and not source:find("local function " .. name .. "%(") then
                    found[path:match("/5%.1/nerv/(.*)") or path] = true
                end
            end
        end
        local runners =
            { "capi/options.lua", "cli/help.lua", "cli/main.lua", "cli/script.lua", "init.lua", "train/config.lua" }
        assert.same(runners, require("nerv.check").sorted_keys(found))
    end)
end)
