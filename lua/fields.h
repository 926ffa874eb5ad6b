/* Arguments that come as the fields of a table, named after the op's struct. A field that has been read stays on the
 * stack, and so alive, for the rest of the call. */
#ifndef NERV_FIELDS_H
#define NERV_FIELDS_H

#include "lua/binding.h"
#include "matrix/generic/layout.h"

/* For a table that may not be left out. */
void nerv_lua_check_table(lua_State *L, int index, const char *name);

/* Pushes a field, or nil if the table is nil, and returns its index. */
int nerv_lua_field(lua_State *L, int table, const char *name);

const nerv_matrix *nerv_lua_matrix_field(lua_State *L, int table, const char *name);
const nerv_matrix *nerv_lua_opt_matrix_field(lua_State *L, int table, const char *name);
double nerv_lua_number_field(lua_State *L, int table, const char *name);
double nerv_lua_opt_number_field(lua_State *L, int table, const char *name, double fallback);
int64_t nerv_lua_integer_field(lua_State *L, int table, const char *name);
int64_t nerv_lua_opt_integer_field(lua_State *L, int table, const char *name, int64_t fallback);
bool nerv_lua_flag_field(lua_State *L, int table, const char *name);

/* An op of map_ops.def, by its name; the identity by default. */
nerv_map_op nerv_lua_map_op_field(lua_State *L, int table, const char *name);

/* The `handle` of a nerv.Layout. */
const nerv_layout *nerv_lua_layout_field(lua_State *L, int table, const char *name);

#endif
