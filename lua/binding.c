/* How the binding's functions are set, and how they raise errors. */
#include "lua/state.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void nerv_lua_set_closure(lua_State *L, const char *name, lua_CFunction function) {
    lua_getfield(L, LUA_REGISTRYINDEX, NERV_STATE_KEY);
    lua_pushstring(L, name);
    lua_pushvalue(L, -3);
    lua_pushcclosure(L, function, 3);
    lua_setfield(L, -3, name);
    lua_pop(L, 1);
}

void nerv_lua_set_functions(lua_State *L, const luaL_Reg *functions) {
    for (; functions->name; functions++) {
        lua_pushnil(L);
        nerv_lua_set_closure(L, functions->name, functions->func);
    }
}

nerv_lua_state *nerv_lua_state_of(lua_State *L) {
    nerv_lua_state *state = lua_touserdata(L, lua_upvalueindex(1));
    if (state->closed) nerv_lua_raise(L, "nerv has shut down");
    return state;
}

void nerv_lua_push_where(lua_State *L) {
    lua_Debug frame;
    for (int level = 1; lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "Sl", &frame);
        if (frame.currentline > 0 && !strstr(frame.source, "/lua/5.1/nerv/") &&
            !strstr(frame.source, "/lua/5.1/htk_io/")) {
            lua_pushfstring(L, "%s:%d: ", frame.short_src, frame.currentline);
            return;
        }
    }
    lua_pushliteral(L, "");
}

void nerv_lua_raise(lua_State *L, const char *format, ...) {
    nerv_error err;
    va_list args;
    va_start(args, format);
    vsnprintf(err.message, sizeof err.message, format, args);
    va_end(args);
    const char *name = lua_tostring(L, lua_upvalueindex(2));
    luaL_checkstack(L, 4, NULL);
    nerv_lua_push_where(L);
    if (name[0] == '_') /* a metamethod, which the script did not call by name */
        lua_pushstring(L, err.message);
    else
        lua_pushfstring(L, "%s: %s", name, err.message);
    lua_concat(L, 2);
    lua_error(L);
    __builtin_unreachable();
}

void nerv_lua_recover(lua_State *L, const nerv_error *err, int attempt) {
    if (!err->out_of_memory || attempt > 0) nerv_lua_raise(L, "%s", err->message);
    lua_gc(L, LUA_GCCOLLECT, 0);
}

void nerv_lua_raise_file_error(lua_State *L, const nerv_error *err) {
    nerv_lua_push_where(L);
    lua_pushstring(L, err->message);
    lua_concat(L, 2);
    lua_error(L);
    __builtin_unreachable();
}
