/* C structs that the collector owns, and the string and table arguments that the speech bindings take. */
#ifndef NERV_HANDLE_H
#define NERV_HANDLE_H

#include "lua/fields.h"

typedef struct {
    const char *name;
    size_t size;
    void (*release)(void *); /* takes a zeroed struct too */
} nerv_handle_type;

/* `methods` may be NULL. */
void nerv_lua_define_handle(lua_State *L, const nerv_handle_type *type, const luaL_Reg *methods);

/* Pushes a zeroed struct of a defined type. */
void *nerv_lua_push_handle(lua_State *L, const nerv_handle_type *type);

void *nerv_lua_handle(lua_State *L, int index, const nerv_handle_type *type);

/* A string without zero bytes. */
const char *nerv_lua_c_string(lua_State *L, int index, const char *name);

/* The length of a table's list. */
int nerv_lua_list_length(lua_State *L, int index, const char *name);

/* False for nil. */
bool nerv_lua_flag(lua_State *L, int index, const char *name);

int64_t nerv_lua_integer_in(lua_State *L, int index, const char *name, int64_t least, int64_t most);
double nerv_lua_number_in(lua_State *L, int index, const char *name, double least, double most);

/* A matrix that must be on the host and of this type. */
const nerv_matrix *nerv_lua_host_matrix(lua_State *L, int index, const char *name, nerv_type type);

/* Raises a message that names a file, and so needs no function's name before it. */
__attribute__((noreturn)) void nerv_lua_raise_file_error(lua_State *L, const nerv_error *err);

/* As NERV_TRY, for calls that read or write a file, and so cannot be made twice. */
#define NERV_ONCE(L, call)                                                                                             \
    do {                                                                                                               \
        nerv_error err;                                                                                                \
        if (!(call)) nerv_lua_raise_file_error(L, &err);                                                               \
    } while (0)

#endif
