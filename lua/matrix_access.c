/* A matrix's shape, views and elements, and its exchange with Lua tables. */
#include "lua/state.h"
#include "matrix/generic/scalar.h"

#include <inttypes.h>
#include <stdio.h>

nerv_lua_object *nerv_lua_self(lua_State *L) {
    nerv_lua_object *object = nerv_lua_to_object(L, 1);
    if (!object) nerv_lua_reject(L, 1, "self", "a matrix (call methods with a colon)");
    return object;
}

static int push_number(lua_State *L, double value) {
    lua_pushnumber(L, value);
    return 1;
}

static int l_nrow(lua_State *L) { return push_number(L, (double)nerv_lua_self(L)->m.nrow); }
static int l_ncol(lua_State *L) { return push_number(L, (double)nerv_lua_self(L)->m.ncol); }
static int l_dim(lua_State *L) { return push_number(L, nerv_lua_self(L)->is_row ? 1 : 2); }
static int l_references(lua_State *L) { return push_number(L, (double)nerv_reference_count(&nerv_lua_self(L)->m)); }

/* ---- Elements ---- */

/* Argument 2, as one of `count` positions in m. */
static int64_t position(lua_State *L, const nerv_matrix *m, const char *name, int64_t count) {
    int64_t index = nerv_lua_integer(L, 2, name);
    if (index < 0 || index >= count)
        nerv_lua_raise(L, "%s is %" PRId64 " in a %" PRId64 "x%" PRId64 " matrix; it needs to be from 0 to %" PRId64,
                       name, index, m->nrow, m->ncol, count - 1);
    return index;
}

static int push_element(lua_State *L, const nerv_matrix *m, int64_t row, int64_t col) {
    if (nerv_is_host(m->device)) return push_number(L, nerv_read(m, row, col));
    _Alignas(double) char bytes[sizeof(double)];
    nerv_matrix element = nerv_block(m, row, 1, col, 1), host = nerv_wrap(nerv_lua_host(L), m->type, bytes, 1, 1);
    NERV_TRY(L, nerv_copy(&host, &element, &err));
    return push_number(L, nerv_read(&host, 0, 0));
}

static int set_element(lua_State *L, const nerv_matrix *m, int64_t row, int64_t col) {
    double value = nerv_lua_number(L, 3, "the value");
    if (nerv_is_host(m->device)) {
        nerv_write(m, row, col, value);
        nerv_mark_written(m);
    } else {
        nerv_matrix element = nerv_block(m, row, 1, col, 1);
        NERV_TRY(L, nerv_fill(&element, value, &err));
    }
    return 0;
}

static int l_get_elem(lua_State *L) {
    const nerv_matrix *m = &nerv_lua_self(L)->m;
    int64_t k = position(L, m, "the position", m->nrow * m->ncol);
    return push_element(L, m, k / m->ncol, k % m->ncol);
}

static int l_set_elem(lua_State *L) {
    const nerv_matrix *m = &nerv_lua_self(L)->m;
    int64_t k = position(L, m, "the position", m->nrow * m->ncol);
    return set_element(L, m, k / m->ncol, k % m->ncol);
}

/* __index(m, i) -> a view of row i or, of such a view, element i */
static int l_index(lua_State *L) {
    const nerv_lua_object *object = nerv_lua_self(L);
    const nerv_matrix *m = &object->m;
    if (object->is_row) return push_element(L, m, 0, position(L, m, "the column", m->ncol));
    nerv_matrix row = nerv_rows(m, position(L, m, "the row", m->nrow), 1);
    nerv_lua_push_view(L, &row);
    ((nerv_lua_object *)lua_touserdata(L, -1))->is_row = true;
    return 1;
}

static int l_newindex(lua_State *L) {
    const nerv_lua_object *object = nerv_lua_self(L);
    if (lua_type(L, 2) != LUA_TNUMBER) nerv_lua_reject(L, 2, "the index", "a number, since a matrix has no fields");
    if (!object->is_row)
        nerv_lua_raise(L, "a whole row is assigned to; it needs to be m[i][j] = value or m[i]:copy_from(row)");
    return set_element(L, &object->m, 0, position(L, &object->m, "the column", object->m.ncol));
}

/* ---- Views ---- */

void nerv_lua_range(lua_State *L, int index, const char *what, int64_t size, int64_t *start, int64_t *count) {
    int64_t from = nerv_lua_opt_integer(L, index, "the start", 0);
    int64_t to = nerv_lua_opt_integer(L, index + 1, "the end", size);
    if (from < 0 || from > to || to > size)
        nerv_lua_raise(L, "the range is [%" PRId64 ", %" PRId64 "); it needs to lie within the %" PRId64 " %s", from,
                       to, size, what);
    *start = from;
    *count = to - from;
}

static int push_range(lua_State *L, bool columns) {
    const nerv_matrix *m = &nerv_lua_self(L)->m;
    int64_t start, count;
    nerv_lua_range(L, 2, columns ? "columns" : "rows", columns ? m->ncol : m->nrow, &start, &count);
    nerv_matrix view = columns ? nerv_block(m, 0, m->nrow, start, count) : nerv_rows(m, start, count);
    nerv_lua_push_view(L, &view);
    return 1;
}

static int l_rows(lua_State *L) { return push_range(L, false); }
static int l_cols(lua_State *L) { return push_range(L, true); }

/* ---- Tables and pointers ---- */

/* m:to_table() -> a list of rows, or of numbers for a row view; both count from 1 */
static int l_to_table(lua_State *L) {
    const nerv_lua_object *object = nerv_lua_self(L);
    const nerv_matrix *m = &object->m;
    if (nerv_max(m->nrow, m->ncol) > 1 << 26) nerv_lua_reject(L, 1, "self", "at most 2^26 long, to fit a table");
    if (!nerv_is_host(m->device)) {
        m = nerv_lua_push_matrix(L, nerv_lua_host(L), m->type, m->nrow, m->ncol);
        NERV_TRY(L, nerv_copy(m, &object->m, &err));
    }
    lua_createtable(L, (int)m->nrow, 0);
    for (int i = 0; i < m->nrow; i++) {
        lua_createtable(L, (int)m->ncol, 0);
        for (int j = 0; j < m->ncol; j++) {
            lua_pushnumber(L, nerv_read(m, i, j));
            lua_rawseti(L, -2, j + 1);
        }
        if (object->is_row) return 1;
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

/* Reads the list on top of the stack into row i. */
static void read_row(lua_State *L, const nerv_matrix *m, int i) {
    char name[64];
    if (!lua_istable(L, -1)) {
        snprintf(name, sizeof name, "entry [%d]", i + 1);
        nerv_lua_reject(L, -1, name, "a list of numbers");
    }
    if ((int64_t)lua_objlen(L, -1) != m->ncol)
        nerv_lua_raise(L, "entry [%d] has %zu numbers; it needs %" PRId64 ", like the first", i + 1, lua_objlen(L, -1),
                       m->ncol);
    for (int j = 0; j < m->ncol; j++) {
        lua_rawgeti(L, -1, j + 1);
        if (lua_type(L, -1) != LUA_TNUMBER) {
            snprintf(name, sizeof name, "entry [%d][%d]", i + 1, j + 1);
            nerv_lua_reject(L, -1, name, "a number");
        }
        nerv_write(m, i, j, lua_tonumber(L, -1));
        lua_pop(L, 1);
    }
}

/* from_table(type, rows) -> a host matrix; a flat list of numbers gives one row */
static int l_from_table(lua_State *L) {
    nerv_type type = (nerv_type)nerv_lua_choice(L, 1, "the type", nerv_type_names, -1);
    if (!lua_istable(L, 2)) nerv_lua_reject(L, 2, "the argument", "a list of rows");
    int64_t length = (int64_t)lua_objlen(L, 2);
    lua_rawgeti(L, 2, 1);
    bool flat = length > 0 && !lua_istable(L, -1);
    int64_t ncol = flat ? length : length > 0 ? (int64_t)lua_objlen(L, -1) : 0;
    const nerv_matrix *m = nerv_lua_push_matrix(L, nerv_lua_host(L), type, flat ? 1 : length, ncol);
    for (int i = 0; i < m->nrow; i++) {
        if (flat)
            lua_pushvalue(L, 2);
        else
            lua_rawgeti(L, 2, i + 1);
        read_row(L, m, i);
        lua_pop(L, 1);
    }
    return 1;
}

/* pointer(m) -> the address of element (0, 0), and the stride in elements */
static int l_pointer(lua_State *L) {
    const nerv_matrix *m = &nerv_lua_self(L)->m;
    if (!nerv_is_host(m->device))
        nerv_lua_raise(L, "the matrix is on %s; it needs to be on the host", nerv_info(m->device)->name);
    nerv_mark_exposed(m);
    lua_pushlightuserdata(L, m->data);
    lua_pushnumber(L, (double)m->stride);
    return 2;
}

/* version_of(m) -> see nerv_version */
static int l_version_of(lua_State *L) { return push_number(L, (double)nerv_version(&nerv_lua_self(L)->m)); }

void nerv_lua_open_access(lua_State *L) {
    static const luaL_Reg functions[] = {{"__index", l_index},
                                         {"from_table", l_from_table},
                                         {"pointer", l_pointer},
                                         {"version_of", l_version_of},
                                         {NULL, NULL}};
    nerv_lua_set_functions(L, functions);
}

void nerv_lua_add_assignment(lua_State *L) {
    nerv_lua_set_functions(L, (const luaL_Reg[]){{"__newindex", l_newindex}, {NULL, NULL}});
}

void nerv_lua_add_access_methods(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"nrow", l_nrow},         {"ncol", l_ncol},
        {"dim", l_dim},           {"get_dataref_value", l_references},
        {"get_elem", l_get_elem}, {"set_elem", l_set_elem},
        {"rows", l_rows},         {"cols", l_cols},
        {"to_table", l_to_table}, {NULL, NULL},
    };
    nerv_lua_set_functions(L, methods);
}
