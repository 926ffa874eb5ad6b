local fs = require("nerv.fs")
local json = require("nerv.json")
local support = require("tests.support")

describe("nerv init", function()
    it("lists every example, with a title", function()
        local listed = "\n" .. support.nerv("init").stdout
        for _, name in ipairs(fs.list("examples")) do
            if name ~= "README.md" then
                assert.matches("\n" .. name:gsub("%.lua$", ""):gsub("%p", "%%%0") .. " +%u%S* ?[^\n]*\n", listed)
            end
        end
    end)

    it("copies a folder, keeps its programs executable, and says what to run", function()
        local folder = support.temp_dir() .. "/new/my digits"
        local result = support.nerv("init", "digits", folder)
        assert.equal(0, result.status, result.stderr)
        assert.equal(fs.read("examples/digits/dnn.lua"), fs.read(folder .. "/dnn.lua"))
        assert.equal(0, support.shell("test -x " .. support.quote(folder .. "/synthesize")).status)
        assert.equal(1, support.shell("test -x " .. support.quote(folder .. "/dnn.lua")).status)
        assert.matches("cd '" .. folder .. "'\n", result.stdout, 1, true)
        assert.matches("\nnerv train [%w/]*dnn.lua ", result.stdout)

        local library = json.decode(fs.read(folder .. "/.luarc.json"))["workspace.library"]
        assert.is_true(fs.exists(library[1] .. "/nerv/types/matrix.lua"))
        local second = support.shell(("cd %s && %s init matrices ."):format(support.quote(folder), support.executable))
        assert.not_matches("luarc", second.stderr)
        assert.equal("nerv matrices.lua\n", second.stdout)
    end)

    it("copies a single file, and keeps an editor's settings", function()
        local folder = support.temp_dir()
        fs.write(folder .. "/.luarc.json", "{}")
        local result = support.nerv("init", "matrices", folder)
        assert.matches("\nnerv matrices.lua\n", result.stdout)
        assert.matches(".luarc.json is kept", result.stderr, 1, true)
        assert.same({ ".luarc.json", "matrices.lua" }, fs.list(folder))
        assert.equal("{}", fs.read(folder .. "/.luarc.json"))
    end)

    it("writes nothing if one of the files is there", function()
        local path = support.temp_file("pooling.lua", "mine")
        local result = support.nerv("init", "digits", nerv.dirname(path))
        assert.equal(1, result.status)
        assert.matches("pooling.lua is there already", result.stderr, 1, true)
        assert.same({ "pooling.lua" }, fs.list(nerv.dirname(path)))
        assert.equal("mine", fs.read(path))
    end)

    it("suggests a recipe for a near miss", function()
        assert.matches('did you mean "digits"?', support.nerv("init", "digit", support.temp_dir()).stderr, 1, true)
    end)
end)
