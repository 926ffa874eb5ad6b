/* The recurrences of LSTM and GRU layers. Each takes a table named after the struct in recurrent.h. */
#include "matrix/generic/recurrent.h"

#include "lua/fields.h"
#include "lua/state.h"

#include <math.h>

static nerv_matrix copy_of(const nerv_matrix *m) { return m ? *m : (nerv_matrix){0}; }

static nerv_matrix read_matrix(lua_State *L, const char *name) {
    return copy_of(nerv_lua_opt_matrix_field(L, 1, name));
}

/* An optional list with a matrix for each direction. */
static void read_list(lua_State *L, const char *name, nerv_matrix *matrices, int directions) {
    int list = nerv_lua_field(L, 1, name);
    if (lua_isnil(L, list)) return;
    nerv_lua_check_table(L, list, name);
    for (int direction = 0; direction < directions; direction++) {
        lua_rawgeti(L, list, direction + 1);
        matrices[direction] = copy_of(nerv_lua_opt_matrix(L, lua_gettop(L), name));
    }
}

static int read_count(lua_State *L, const char *name, int most) {
    return (int)nerv_lua_integer_in(L, nerv_lua_field(L, 1, name), name, 1, most);
}

static nerv_recurrence read_recurrence(lua_State *L) {
    static const char *const cells[] = {"lstm", "gru", NULL};
    nerv_lua_check_table(L, 1, "the argument");
    nerv_recurrence op = {0};
    op.cell = (nerv_cell)nerv_lua_choice(L, nerv_lua_field(L, 1, "cell"), "the cell", cells, -1);
    op.directions = read_count(L, "directions", NERV_MAX_DIRECTIONS);
    op.cells = read_count(L, "cells", NERV_MAX_CELLS);
    op.outputs = read_count(L, "outputs", NERV_MAX_CELLS);
    op.clip = nerv_lua_opt_number_field(L, 1, "clip", INFINITY);
    op.tf32 = nerv_lua_flag_field(L, 1, "tf32");
    op.stepwise = nerv_lua_flag_field(L, 1, "stepwise");
    op.layout = *nerv_lua_layout_field(L, 1, "layout");
    read_list(L, "weights", op.weights, op.directions);
    read_list(L, "projection", op.projection, op.directions);
    read_list(L, "cell_weights", op.cell_weights, op.directions);
    op.state = read_matrix(L, "state");
    op.gates = read_matrix(L, "gates");
    op.memory = read_matrix(L, "memory");
    op.previous = read_matrix(L, "previous");
    op.inner = read_matrix(L, "inner");
    op.output = read_matrix(L, "output");
    op.errors = read_matrix(L, "errors");
    op.recurrent_errors = read_matrix(L, "recurrent_errors");
    op.projection_errors = read_matrix(L, "projection_errors");
    op.peephole_terms = read_matrix(L, "peephole_terms");
    return op;
}

static int l_forward(lua_State *L) {
    nerv_recurrence op = read_recurrence(L);
    NERV_TRY(L, nerv_recur_forward(&op, &err));
    return 0;
}

static int l_backward(lua_State *L) {
    nerv_recurrence op = read_recurrence(L);
    NERV_TRY(L, nerv_recur_backward(&op, &err));
    return 0;
}

static int l_aligned_outputs(lua_State *L) {
    lua_pushinteger(L, nerv_aligned_outputs((int)nerv_lua_integer_in(L, 1, "outputs", 1, NERV_MAX_CELLS)));
    return 1;
}

void nerv_lua_open_recurrent(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"recur_forward", l_forward},
        {"recur_backward", l_backward},
        {"aligned_outputs", l_aligned_outputs},
        {NULL, NULL},
    };
    nerv_lua_set_functions(L, functions);
}
