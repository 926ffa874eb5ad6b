-- What `cmake --install` and CPack make of the build. scripts/clean-roots tries those, and the rock, on bare systems.
local fs = require("nerv.fs")
local helpers = require("tests.decoder.helpers")
local speech = require("tests.speech.helpers")
local support = require("tests.support")

describe("#install:", function()
    local folder, words

    -- The standard output of a command that has to succeed. In it, $build is the build tree and $prefix its copy.
    local function output(command)
        local script = "set -e; source=$PWD build=%s; cd %s; prefix=$PWD/'moved prefix'; %s"
        local result = support.shell(script:format(fs.quote(support.prefix), fs.quote(folder), command))
        assert.equal(0, result.status, command .. "\n" .. result.stdout .. result.stderr)
        return result.stdout
    end

    local function install()
        if not fs.exists(support.prefix .. "/cmake_install.cmake") then
            support.skip("needs a whole build tree")
        elseif not folder then
            folder = speech.folder({ ["a.wav"] = speech.wav(helpers.samples(12000)) })
            helpers.model(helpers.tdnn(), nil, { word_bonus = 1.5 }):save(folder .. "/m.safetensors")
            words = output('"$build/bin/nerv" decode m.safetensors a.wav'):match("^a (%a.*\n)")
            output('cmake --install "$build" --prefix "$PWD/first" --strip; mv first "$prefix"')
        end
    end

    local function assert_transcribes(program)
        assert.equal(words, output(program .. " m.safetensors a.wav | awk '{ print $4 }' | xargs"))
    end

    it("a moved prefix runs through a link, and has the examples", function()
        install()
        output('ln -s "$prefix/bin/nerv" link')
        assert.equal("a " .. words, output("./link decode m.safetensors a.wav"))
        output("./link init matrices tour; ./link --device cpu tour/matrices.lua")
        assert.matches("/moved prefix/share/lua/5.1", fs.read(folder .. "/tour/.luarc.json"), 1, true)
    end)

    it("no installed file names the source, the build or the first prefix", function()
        install()
        assert.equal("", output('grep -rlF -e "$source/" -e "$build/" -e "$PWD/first" "$prefix" || test $? = 1'))
    end)

    it("plain LuaJIT loads the module, with the executable's defaults for threads", function()
        install()
        local luajit = 'export LUA_PATH="$prefix/share/lua/5.1/?.lua;$prefix/share/lua/5.1/?/init.lua"'
            .. ' LUA_CPATH="$prefix/lib/lua/5.1/?.so"; unset OPENBLAS_NUM_THREADS GOMP_SPINCOUNT OMP_WAIT_POLICY;'
            .. " OMP_DISPLAY_ENV=verbose luajit 2>&1 -e "
        local seen = output(luajit .. [['require("nerv") print(io.open("/proc/self/status"):read("*a"))']])
        assert.matches("GOMP_SPINCOUNT = '3000'", seen)
        assert.matches("Threads:%s+1\n", seen)
        assert.matches("nerv needs LuaJIT", output(luajit .. [['jit = nil print(pcall(require, "nerv"))']]))
    end)

    it("pkg-config gives what the example needs", function()
        install()
        output([[
            flags=$(PKG_CONFIG_PATH="$prefix/lib/pkgconfig:$PKG_CONFIG_PATH" pkg-config --cflags --libs nerv sndfile)
            eval cc '"$prefix/share/nerv/examples/embedding/transcribe.c"' "$flags" -o transcribe]])
        assert_transcribes('LD_LIBRARY_PATH="$prefix/lib:$LD_LIBRARY_PATH" ./transcribe')
    end)

    it("find_package does so too", function()
        install()
        fs.write(
            folder .. "/CMakeLists.txt",
            ([[
            cmake_minimum_required(VERSION 3.22)
            project(product C)
            find_package(nerv %s REQUIRED)
            add_executable(transcribe "moved prefix/share/nerv/examples/embedding/transcribe.c")
            target_link_libraries(transcribe nerv::nerv sndfile)]]):format(nerv.version)
        )
        output('cmake -G Ninja -B product -DCMAKE_PREFIX_PATH="$prefix"; cmake --build product')
        assert_transcribes("product/transcribe")
    end)

    it("the Debian package is small, runs, and depends on neither CUDA nor MPI", function()
        install()
        if support.shell("command -v dpkg-shlibdeps").status ~= 0 then
            support.skip("needs dpkg-dev")
        end
        output('cpack --config "$build/CPackConfig.cmake" -B package -D CPACK_DEBIAN_COMPRESSION_TYPE=gzip')
        local depends = output("dpkg-deb --field package/*.deb Depends")
        for _, name in ipairs({ "libluajit", "libopenblas", "libsndfile", "lua%-argparse" }) do
            assert.matches(name, depends)
        end
        assert.is_nil(depends:find("mpi") or depends:find("cublas"))
        assert.is_true(tonumber(output("dpkg-deb --field package/*.deb Installed-Size")) * 1024 < 30e6)
        output("dpkg-deb --extract package/*.deb root")
        assert.equal("a " .. words, output("root/usr/bin/nerv decode m.safetensors a.wav"))
        assert.matches("\\-\\-lm\\-weight", output("zcat root/usr/share/man/man1/nerv.1.gz"), 1, true)
    end)
end)
