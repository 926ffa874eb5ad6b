/* Handles, and arguments of the speech bindings. */
#include "lua/handle.h"
#include "lua/state.h"

#include <inttypes.h>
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

const char *nerv_lua_c_string(lua_State *L, int index, const char *name) {
    size_t length = 0;
    const char *text = lua_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &length) : NULL;
    if (!text || strlen(text) != length) nerv_lua_reject(L, index, name, "a string of text");
    return text;
}

int nerv_lua_list_length(lua_State *L, int index, const char *name) {
    if (!lua_istable(L, index)) nerv_lua_reject(L, index, name, "a list");
    return (int)lua_objlen(L, index);
}

bool nerv_lua_flag(lua_State *L, int index, const char *name) {
    if (!lua_isnoneornil(L, index) && !lua_isboolean(L, index)) nerv_lua_reject(L, index, name, "true or false");
    return lua_toboolean(L, index);
}

int64_t nerv_lua_integer_in(lua_State *L, int index, const char *name, int64_t least, int64_t most) {
    int64_t value = nerv_lua_integer(L, index, name);
    if (value < least || value > most)
        nerv_lua_raise(L, "%s is %" PRId64 "; it needs to be from %" PRId64 " to %" PRId64, name, value, least, most);
    return value;
}

double nerv_lua_number_in(lua_State *L, int index, const char *name, double least, double most) {
    double value = nerv_lua_number(L, index, name);
    if (value >= least && value <= most) return value;
    nerv_lua_raise(L, "%s is %g; it needs to be from %g to %g", name, value, least, most);
}

const nerv_matrix *nerv_lua_host_matrix(lua_State *L, int index, const char *name, nerv_type type) {
    const nerv_matrix *m = nerv_lua_matrix(L, index, name);
    if (!nerv_is_host(m->device) || m->type != type)
        nerv_lua_raise(L, "%s is %s on %s; it needs to be %s on the cpu", name, nerv_type_names[m->type],
                       nerv_info(m->device)->name, nerv_type_names[type]);
    return m;
}

void nerv_lua_raise_file_error(lua_State *L, const nerv_error *err) {
    nerv_lua_push_where(L);
    lua_pushstring(L, err->message);
    lua_concat(L, 2);
    lua_error(L);
    __builtin_unreachable();
}
