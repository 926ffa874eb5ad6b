/* LuaJIT and nerv's own libraries, loaded so that they and the program see nothing of each other. */
#ifndef NERV_RUNTIME_H
#define NERV_RUNTIME_H

#include <lauxlib.h>
#include <limits.h>
#include <lua.h>
#include <lualib.h>

/* clang-format off */
#define NERV_LUA_FUNCTIONS(X) \
    X(luaL_loadbuffer) X(luaL_newstate) X(luaL_openlibs) \
    X(lua_call) X(lua_close) X(lua_cpcall) X(lua_error) X(lua_getfield) X(lua_pushcclosure) X(lua_pushlightuserdata) \
    X(lua_pushnumber) X(lua_pushstring) X(lua_setfield) X(lua_settop) X(lua_tointeger) X(lua_tolstring) X(lua_touserdata)
/* clang-format on */

typedef struct {
#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    NERV_LUA_FUNCTIONS(DECLARE)
#undef DECLARE
    lua_CFunction load_module; /* (path, name of its opener) -> that function, or nil and why not */
    char folder[PATH_MAX];     /* of this library: PREFIX/lib */
    char failure[1024];        /* why nothing else may be used, or "" */
} nerv_runtime;

/* The first call loads it, for good. Any thread may call this. */
const nerv_runtime *nerv_load_runtime(void);

#endif
