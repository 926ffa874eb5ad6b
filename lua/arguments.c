/* The arguments of the binding's functions, and the messages about wrong ones. */
#include "lua/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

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
