rockspec_format = "3.0"
package = "nerv"
version = "scm-1"

-- `luarocks make` builds the folder that it is run in. `luarocks build` clones this, so put your repository's URL here.
source = { url = "git+file:///path/to/nerv" }

description = {
    summary = "Lua-scriptable toolkit for training speech models",
    detailed = "It runs on LuaJIT only. docs/installing.md lists the C libraries that the build needs.",
    license = "MIT",
}

supported_platforms = { "linux" }

-- Not "luajit": LuaRocks is often set up with PUC's Lua 5.1, whose trees LuaJIT shares.
dependencies = { "lua == 5.1", "argparse >= 0.7" }

build = {
    type = "command",
    build_command = [[
        cmake -S . -B build-rock $NERV_CMAKE_OPTIONS &&
        cmake --build build-rock --parallel `nproc`]],
    install_command = [[
        rm -rf build-rock/prefix &&
        cmake --install build-rock --component runtime --strip --prefix build-rock/prefix >/dev/null &&
        cd build-rock/prefix &&
        mkdir -p "$(BINDIR)" "$(LIBDIR)" "$(LUADIR)" &&
        cp bin/nerv "$(BINDIR)" &&
        cp -R lib/lua/5.1/. "$(LIBDIR)" &&
        cp -R share/lua/5.1/. "$(LUADIR)" &&
        cp -R share/nerv "$(LUADIR)/nerv/share"]],
    copy_directories = { "packaging/completion" },
}
