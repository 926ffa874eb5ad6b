-- The command line's help, and the completion that is read from it.
local grammar = require("nerv.cli.grammar")
local support = require("tests.support")

-- Help exits without closing the Lua state, and LeakSanitizer cannot see what that still holds.
local function ask(arguments)
    return support.shell(('ASAN_OPTIONS="$ASAN_OPTIONS:detect_leaks=0" %s %s'):format(support.executable, arguments))
end

local function completions(...)
    local result, names = support.nerv("complete", "--", ...), {}
    assert.equal(0, result.status, result.stderr)
    for name in result.stdout:gmatch("([^\t\n]+)[^\n]*") do
        names[#names + 1] = name
    end
    return table.concat(names, " ")
end

describe("the command line", function()
    it("prints its version", function()
        assert.same({ status = 0, stdout = "nerv " .. nerv.version .. "\n", stderr = "" }, ask("--version"))
    end)

    it("lists each command, whose own help has an example", function()
        local overview = ask("--help").stdout
        assert.matches("\nExample: nerv ", overview)
        for name in pairs(grammar.commands) do
            assert.matches("\n   " .. name .. " ", overview)
            local result = ask(name .. " --help")
            assert.equal(0, result.status, name)
            assert.matches("^Usage: nerv " .. name, result.stdout)
            assert.matches("\nExample: [^\n]*nerv " .. name .. " ", result.stdout)
        end
    end)

    it("suggests a command for a near miss, also where a folder has that name", function()
        local folder = support.temp_dir()
        local result = support.shell(("cd %s && mkdir trains && %s trains"):format(folder, support.executable))
        assert.equal(1, result.status)
        assert.matches('did you mean "train"?', result.stderr, 1, true)
        assert.matches('did you mean "--version"?', support.nerv("version").stderr, 1, true)
    end)

    it("says what to do if there is a driver, but the CUDA plug-in does not load", function()
        local broken = [[cd %s && cp -r "$0/bin" . && cp -rs "$0/lib" . && ln -s "$0/share" . &&
            ln -s "$0/lib/libnerv.so" libcuda.so.1 && touch empty && mv empty lib/lua/5.1/nerv/libnerv-cuda.so &&
            LD_LIBRARY_PATH=".:$LD_LIBRARY_PATH" bin/nerv info]]
        local command = support.quote(broken:format(support.temp_dir()))
        local result = support.shell(("sh -c %s %s"):format(command, support.quote(support.prefix)))
        assert.matches("^nerv: the CUDA plug%-in does not load: .*%-%-device cpu\n$", result.stderr)
    end)
end)

describe("nerv complete", function()
    it("gives commands, also after global options", function()
        assert.equal("train", completions("--threads", "2", "tr"))
    end)

    it("gives the options of both kinds of parser, and the global ones", function()
        assert.equal("--lm --lm-weight", completions("decode", "model", "--lm"))
        assert.equal("--compress --compression-method", completions("copy", "--compr"))
        assert.equal("--device", completions("copy", "--dev"))
        assert.equal("--version", completions("--v"))
    end)

    it("gives subcommands, and the options of the one that was chosen", function()
        assert.equal("fbank mfcc", completions("feats", ""))
        assert.equal("--num-ceps --num-mel-bins", completions("feats", "mfcc", "--num"))
        assert.equal("digits", completions("init", "dig"))
    end)

    it("gives an option's values", function()
        assert.equal("cpu cuda", completions("--device", "c"))
        assert.equal("--format=ctm", completions("decode", "--format=c"))
        assert.equal("--binary=false", completions("copy", "--binary=f"))
    end)

    it("gives nothing where a file fits, or for a script's arguments", function()
        assert.equal("", completions("train", ""))
        assert.equal("", completions("--require", ""))
        assert.equal("", completions("script.lua", "--"))
    end)

    it("serves bash, which breaks words at =, but not at an escaped space", function()
        local script = support.temp_file(
            "try.bash",
            [[source "$1/share/bash-completion/completions/nerv.bash"
            PATH=$1/bin:$PATH
            COMP_LINE="nerv decode --format=j" COMP_POINT=22 _nerv nerv j
            echo "${COMPREPLY[@]}"
            COMP_LINE='nerv decode a\ --f' COMP_POINT=18 _nerv nerv 'a\ --f'
            echo "${#COMPREPLY[@]}"]]
        )
        assert.equal("json\n0\n", support.shell(("bash %s %s"):format(script, support.prefix)).stdout)
    end)
end)
