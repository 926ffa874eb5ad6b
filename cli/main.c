/* The nerv executable: LuaJIT, pointed at the modules that lie beside it. cli/main.lua does the rest. */
#include <lauxlib.h>
#include <limits.h>
#include <lua.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

/* Called with the executable's path and the list of its arguments. */
static const char START[] = "local executable, arguments = ...\n"
                            "local prefix = executable:match('^(.*)/bin/[^/]*$') or ''\n"
                            "local modules = prefix .. '/share/lua/5.1/'\n"
                            "package.path = modules .. '?.lua;' .. modules .. '?/init.lua;' .. package.path\n"
                            "package.cpath = prefix .. '/lib/lua/5.1/?.so;' .. package.cpath\n"
                            "return require('nerv.cli.main')(arguments, executable)";

int main(int argc, char **argv) {
    char executable[PATH_MAX];
    if (!realpath("/proc/self/exe", executable)) {
        perror("nerv: /proc/self/exe");
        return EXIT_FAILURE;
    }
    lua_State *L = luaL_newstate();
    if (!L) {
        fputs("nerv: out of memory\n", stderr);
        return EXIT_FAILURE;
    }
    luaL_openlibs(L);
    luaL_loadbuffer(L, START, sizeof START - 1, "=/lua/5.1/nerv/start");
    lua_pushstring(L, executable);
    lua_createtable(L, argc, 0);
    for (int i = 1; i < argc; i++) {
        lua_pushstring(L, argv[i]);
        lua_rawseti(L, -2, i);
    }
    int status = EXIT_FAILURE;
    if (lua_pcall(L, 2, 1, 0) == 0)
        status = (int)lua_tointeger(L, -1);
    else
        fprintf(stderr, "nerv: %s\n", lua_tostring(L, -1));
    lua_close(L);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("nerv: standard output");
        return EXIT_FAILURE;
    }
    return status;
}
