/* Arguments and errors of the binding's functions. */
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

void nerv_lua_reject(lua_State *L, int index, const char *name, const char *needed) {
    const nerv_lua_object *object = nerv_lua_to_object(L, index);
    if (object)
        nerv_lua_raise(L, "%s is a %lldx%lld matrix; it needs to be %s", name, (long long)object->m.nrow,
                       (long long)object->m.ncol, needed);
    switch (lua_type(L, index)) {
    case LUA_TNONE:
    case LUA_TNIL: nerv_lua_raise(L, "%s is missing; it needs to be %s", name, needed);
    case LUA_TNUMBER: nerv_lua_raise(L, "%s is %.15g; it needs to be %s", name, lua_tonumber(L, index), needed);
    case LUA_TSTRING: nerv_lua_raise(L, "%s is \"%.60s\"; it needs to be %s", name, lua_tostring(L, index), needed);
    default: nerv_lua_raise(L, "%s is a %s; it needs to be %s", name, luaL_typename(L, index), needed);
    }
}

double nerv_lua_number(lua_State *L, int index, const char *name) {
    double value = lua_tonumber(L, index);
    if (value == 0 && !lua_isnumber(L, index)) nerv_lua_reject(L, index, name, "a number");
    return value;
}

double nerv_lua_opt_number(lua_State *L, int index, const char *name, double fallback) {
    return lua_isnoneornil(L, index) ? fallback : nerv_lua_number(L, index, name);
}

int64_t nerv_lua_integer(lua_State *L, int index, const char *name) {
    double value = lua_tonumber(L, index);
    bool whole = value >= -0x1p53 && value <= 0x1p53 && value == (double)(int64_t)value;
    if (!whole || (value == 0 && !lua_isnumber(L, index))) nerv_lua_reject(L, index, name, "a whole number");
    return (int64_t)value;
}

int64_t nerv_lua_opt_integer(lua_State *L, int index, const char *name, int64_t fallback) {
    return lua_isnoneornil(L, index) ? fallback : nerv_lua_integer(L, index, name);
}

nerv_lua_object *nerv_lua_to_object(lua_State *L, int index) {
    nerv_lua_object *object = lua_touserdata(L, index); /* a light userdata has length 0 */
    return object && lua_objlen(L, index) == sizeof *object && object->tag == NERV_MATRIX_TAG ? object : NULL;
}

const nerv_matrix *nerv_lua_matrix(lua_State *L, int index, const char *name) {
    const nerv_lua_object *object = nerv_lua_to_object(L, index);
    if (!object) nerv_lua_reject(L, index, name, "a matrix");
    return &object->m;
}

const nerv_matrix *nerv_lua_opt_matrix(lua_State *L, int index, const char *name) {
    return lua_isnoneornil(L, index) ? NULL : nerv_lua_matrix(L, index, name);
}

bool nerv_lua_transposed(lua_State *L, int index, const char *name) {
    static const char *const letters[] = {"N", "T", NULL};
    return nerv_lua_choice(L, index, name, letters, 0);
}

int nerv_lua_choice(lua_State *L, int index, const char *name, const char *const *choices, int fallback) {
    if (fallback >= 0 && lua_isnoneornil(L, index)) return fallback;
    const char *text = lua_type(L, index) == LUA_TSTRING ? lua_tostring(L, index) : "";
    for (int i = 0; choices[i]; i++)
        if (strcmp(text, choices[i]) == 0) return i;
    char needed[256];
    size_t length = 0;
    for (int i = 0; choices[i] && length < sizeof needed; i++) {
        const char *separator = i == 0 ? "" : choices[i + 1] ? ", " : " or ";
        length += (size_t)snprintf(needed + length, sizeof needed - length, "%s\"%s\"", separator, choices[i]);
    }
    nerv_lua_reject(L, index, name, needed);
}
