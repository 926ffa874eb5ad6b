/* C structs that the collector owns. */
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

#endif
