/* What the files of the Lua binding share. Any Lua call may jump out of a function, so the binding holds
 * nothing that the collector does not already own: userdata first, resource second. */
#ifndef NERV_BINDING_H
#define NERV_BINDING_H

#include "matrix/generic/device.h"
#include "matrix/generic/ops.h"

#include <lauxlib.h>
#include <lua.h>

/* Sets functions in the table on top of the stack. Only functions set this way may use the helpers below:
 * they carry the binding's state and their own name, for messages. */
void nerv_lua_set_functions(lua_State *L, const luaL_Reg *functions);

/* Raises "file:line: function: message", placed at the nearest caller outside nerv's own Lua files. */
__attribute__((noreturn, format(printf, 2, 3))) void nerv_lua_raise(lua_State *L, const char *format, ...);

/* Returns after collecting garbage if that may cure `err` and this is the first attempt; otherwise raises it. */
void nerv_lua_recover(lua_State *L, const nerv_error *err, int attempt);

/* Runs a core call that reports into `&err`, which this declares. */
#define NERV_TRY(L, call)                                                                                              \
    do {                                                                                                               \
        nerv_error err;                                                                                                \
        for (int attempt = 0; !(call); attempt++) nerv_lua_recover(L, &err, attempt);                                  \
    } while (0)

/* Raises a message that names a file, and so needs no function's name before it. */
__attribute__((noreturn)) void nerv_lua_raise_file_error(lua_State *L, const nerv_error *err);

/* As NERV_TRY, for calls that read or write a file, and so cannot be made twice. */
#define NERV_ONCE(L, call)                                                                                             \
    do {                                                                                                               \
        nerv_error err;                                                                                                \
        if (!(call)) nerv_lua_raise_file_error(L, &err);                                                               \
    } while (0)

/* Arguments by stack index; `name` is what a message calls them. An `opt` form allows nil. */
double nerv_lua_number(lua_State *L, int index, const char *name);
double nerv_lua_opt_number(lua_State *L, int index, const char *name, double fallback);
int64_t nerv_lua_integer(lua_State *L, int index, const char *name);
int64_t nerv_lua_opt_integer(lua_State *L, int index, const char *name, int64_t fallback);
const nerv_matrix *nerv_lua_matrix(lua_State *L, int index, const char *name);
const nerv_matrix *nerv_lua_opt_matrix(lua_State *L, int index, const char *name);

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

/* The position of a string argument in `choices`, which ends in NULL. Nil gives `fallback` unless that is -1. */
int nerv_lua_choice(lua_State *L, int index, const char *name, const char *const *choices, int fallback);

/* Whether a product's flag is "T" rather than "N" or nil. */
bool nerv_lua_transposed(lua_State *L, int index, const char *name);

/* Raises "NAME is FOUND; it needs to be NEEDED". */
__attribute__((noreturn)) void nerv_lua_reject(lua_State *L, int index, const char *name, const char *needed);

/* The device of the MMatrix classes, and that of the CuMatrix classes, which is opened on first use. */
nerv_device *nerv_lua_host(lua_State *L);
nerv_device *nerv_lua_compute(lua_State *L);

/* Pushes a new matrix, whose elements the caller must set. */
const nerv_matrix *nerv_lua_push_matrix(lua_State *L, nerv_device *device, nerv_type type, int64_t nrow, int64_t ncol);

/* Pushes a matrix that shares the view's storage. */
const nerv_matrix *nerv_lua_push_view(lua_State *L, const nerv_matrix *view);

#endif
