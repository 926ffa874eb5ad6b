/* C structs that the collector owns. */
#include "lua/handle.h"

#include <string.h>

/* A released handle loses its metatable, so that no later call takes it. */
static int l_release(lua_State *L) {
    const nerv_handle_type *type = lua_touserdata(L, lua_upvalueindex(1));
    type->release(luaL_checkudata(L, 1, type->name));
    lua_pushnil(L);
    lua_setmetatable(L, 1);
    return 0;
}

void nerv_lua_define_handle(lua_State *L, const nerv_handle_type *type, const luaL_Reg *methods) {
    luaL_newmetatable(L, type->name);
    lua_pushlightuserdata(L, (void *)type);
    lua_pushcclosure(L, l_release, 1);
    lua_setfield(L, -2, "__gc");
    lua_pushstring(L, type->name);
    lua_setfield(L, -2, "__metatable");
    lua_newtable(L);
    if (methods) nerv_lua_set_functions(L, methods);
    lua_setfield(L, -2, "__index");
    lua_pop(L, 1);
}

void *nerv_lua_push_handle(lua_State *L, const nerv_handle_type *type) {
    void *handle = memset(lua_newuserdata(L, type->size), 0, type->size);
    luaL_getmetatable(L, type->name);
    lua_setmetatable(L, -2);
    return handle;
}

void *nerv_lua_handle(lua_State *L, int index, const nerv_handle_type *type) {
    void *handle = luaL_testudata(L, index, type->name);
    if (!handle) nerv_lua_reject(L, index, index == 1 ? "self" : "the argument", type->name);
    return handle;
}
