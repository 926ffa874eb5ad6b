local fs = require("nerv.fs")
local support = require("tests.support")

describe("fs", function()
    local dir, path
    before_each(function()
        dir = support.temp_dir()
        path = dir .. "/file"
    end)

    it("reads back any bytes, and leaves only the file", function()
        for _, text in ipairs({ "a\0b\r\n\255", "", ("x"):rep(100000) }) do
            fs.write(path, text)
            assert.equal(text, fs.read(path))
        end
        assert.same({ "file" }, fs.list(dir))
    end)

    it("makes nested directories, once or twice, and lists them in order", function()
        for _, name in ipairs({ "b/c//d/", "a", "b", ".hidden" }) do
            fs.make_dirs(dir .. "/" .. name)
        end
        fs.write(path, "")
        assert.same({ ".hidden", "a", "b", "file" }, fs.list(dir))
        assert.same({ true, false }, { fs.is_directory(dir .. "/b/c/d"), fs.is_directory(path) })
        assert.same({ true, true, false }, { fs.exists(path), fs.exists(dir), fs.exists(dir .. "/none") })
    end)

    it("keeps the old file when the writer raises", function()
        fs.write(path, "old")
        support.assert_error(function()
            fs.write_with(path, function(output)
                output:write("new")
                error("gave up")
            end)
        end, "gave up")
        assert.equal("old", fs.read(path))
        assert.same({ "file" }, fs.list(dir))
    end)

    it("keeps the old file when the disk takes no more", function()
        fs.write(path, "old")
        for _, size in ipairs({ 2000, 100000 }) do -- fails while closing, and while writing
            local script = support.temp_file("s.lua", ('require("nerv.fs").write(arg[1], ("x"):rep(%d))'):format(size))
            local result =
                support.shell(("trap '' XFSZ; ulimit -f 1; %s %s %s"):format(support.executable, script, path))
            assert.matches("cannot write " .. path .. ": File too large", result.stderr, 1, true)
            assert.equal("old", fs.read(path))
            assert.same({ "file" }, fs.list(dir))
        end
    end)

    it("writes through symbolic links, even to a file that is not there yet", function()
        support.shell(("cd %s && mkdir sub && ln -s sub/next file && ln -s real sub/next"):format(dir))
        for _, text in ipairs({ "first", "second" }) do
            fs.write(path, text)
            assert.equal(text, fs.read(dir .. "/sub/real"))
        end
        assert.equal("sub/next\n", support.shell("readlink " .. path).stdout)
    end)

    it("keeps a file's permissions", function()
        fs.write(path, "old")
        support.shell("chmod 640 " .. path)
        fs.write(path, "new")
        assert.equal("640\n", support.shell("stat -c %a " .. path).stdout)
    end)

    it("adds to standard output, whether that is a file or a pipe", function()
        local script = support.temp_file("s.lua", 'require("nerv.fs").write("/dev/stdout", "text")')
        local command = support.executable .. " " .. script
        assert.equal("earlier text", support.shell("printf 'earlier '; " .. command).stdout)
        assert.equal("text", support.shell(command .. " | cat").stdout)
    end)

    it("knows that a redirected stream is no terminal", function()
        assert.equal("false\n", support.script('print(require("nerv.fs").is_terminal(1))').stdout)
    end)

    it("names the path and the reason of a failure", function()
        fs.write(path, "")
        support.shell(("ln -s loop %s/loop"):format(dir))
        for _, case in ipairs({
            { fs.read, dir .. "/none", "No such file" },
            { fs.read, dir, "is a directory" },
            { fs.list, path, "Not a directory" },
            { fs.make_dirs, path, "File exists" },
            { fs.make_dirs, path .. "/sub", "Not a directory" },
            { fs.write, dir .. "/none/file", "No such file" },
            { fs.write, dir, "Is a directory" },
            { fs.write, dir .. "/loop", "symbolic links" },
        }) do
            support.assert_error(function()
                case[1](case[2], "text")
            end, "cannot", case[2], case[3])
            assert.not_matches("[%l_]+: cannot", select(2, pcall(case[1], case[2], "text")))
        end
    end)
end)
