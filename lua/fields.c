/* Arguments that come as the fields of a table. */
#include "lua/fields.h"

#include <string.h>

void nerv_lua_check_table(lua_State *L, int index, const char *name) {
    if (!lua_istable(L, index)) nerv_lua_reject(L, index, name, "a table");
}

int nerv_lua_field(lua_State *L, int table, const char *name) {
    luaL_checkstack(L, LUA_MINSTACK, name);
    if (lua_isnoneornil(L, table)) {
        lua_pushnil(L);
    } else {
        nerv_lua_check_table(L, table, "options");
        lua_pushstring(L, name);
        lua_rawget(L, table);
    }
    return lua_gettop(L);
}

const nerv_matrix *nerv_lua_matrix_field(lua_State *L, int table, const char *name) {
    return nerv_lua_matrix(L, nerv_lua_field(L, table, name), name);
}

const nerv_matrix *nerv_lua_opt_matrix_field(lua_State *L, int table, const char *name) {
    return nerv_lua_opt_matrix(L, nerv_lua_field(L, table, name), name);
}

double nerv_lua_number_field(lua_State *L, int table, const char *name) {
    return nerv_lua_number(L, nerv_lua_field(L, table, name), name);
}

double nerv_lua_opt_number_field(lua_State *L, int table, const char *name, double fallback) {
    return nerv_lua_opt_number(L, nerv_lua_field(L, table, name), name, fallback);
}

int64_t nerv_lua_integer_field(lua_State *L, int table, const char *name) {
    return nerv_lua_integer(L, nerv_lua_field(L, table, name), name);
}

int64_t nerv_lua_opt_integer_field(lua_State *L, int table, const char *name, int64_t fallback) {
    return nerv_lua_opt_integer(L, nerv_lua_field(L, table, name), name, fallback);
}

bool nerv_lua_flag_field(lua_State *L, int table, const char *name) {
    return lua_toboolean(L, nerv_lua_field(L, table, name));
}

nerv_map_op nerv_lua_map_op_field(lua_State *L, int table, const char *name) {
    int index = nerv_lua_field(L, table, name);
    if (lua_isnil(L, index)) return NERV_MAP_identity;
    for (int op = 0; op < NERV_MAP_COUNT && lua_type(L, index) == LUA_TSTRING; op++)
        if (strcmp(lua_tostring(L, index), nerv_map_signatures[op].name) == 0) return (nerv_map_op)op;
    nerv_lua_reject(L, index, name, "the name of an element-wise op");
}
