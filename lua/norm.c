/* The ops of norm.h. Those that take a table name its fields after the op's struct. */
#include "matrix/generic/norm.h"

#include "lua/fields.h"
#include "lua/state.h"

static int l_batch_norm(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_batch_norm_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.x = nerv_lua_matrix_field(L, 1, "x");
    args.gain = nerv_lua_matrix_field(L, 1, "gain");
    args.bias = nerv_lua_matrix_field(L, 1, "bias");
    args.mean = nerv_lua_matrix_field(L, 1, "mean");
    args.variance = nerv_lua_matrix_field(L, 1, "variance");
    args.epsilon = nerv_lua_number_field(L, 1, "epsilon");
    args.of_batch = nerv_lua_flag_field(L, 1, "of_batch");
    args.result = nerv_lua_opt_matrix_field(L, 1, "result");
    args.dy = nerv_lua_opt_matrix_field(L, 1, "dy");
    args.gain_gradient = nerv_lua_opt_matrix_field(L, 1, "gain_gradient");
    args.bias_gradient = nerv_lua_opt_matrix_field(L, 1, "bias_gradient");
    args.through_relu = nerv_lua_flag_field(L, 1, "through_relu");
    args.sums = nerv_lua_opt_matrix_field(L, 1, "sums");
    NERV_TRY(L, nerv_batch_norm(&args, &err));
    return 0;
}

static int l_track_moments(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_track_moments_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.running_mean = nerv_lua_matrix_field(L, 1, "running_mean");
    args.running_variance = nerv_lua_matrix_field(L, 1, "running_variance");
    args.mean = nerv_lua_matrix_field(L, 1, "mean");
    args.variance = nerv_lua_matrix_field(L, 1, "variance");
    args.momentum = nerv_lua_number_field(L, 1, "momentum");
    args.guard = nerv_lua_opt_matrix_field(L, 1, "guard");
    args.sums = nerv_lua_opt_matrix_field(L, 1, "sums");
    NERV_TRY(L, nerv_track_moments(&args, &err));
    return 0;
}

/* orthogonal_step(square [, guard]) */
static int l_orthogonal_step(lua_State *L) {
    const nerv_matrix *square = nerv_lua_matrix(L, 1, "the matrix");
    NERV_TRY(L, nerv_orthogonal_step(square, nerv_lua_opt_matrix(L, 2, "the guard"), &err));
    return 0;
}

void nerv_lua_open_norms(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"batch_norm", l_batch_norm},
        {"track_moments", l_track_moments},
        {"orthogonal_step", l_orthogonal_step},
        {NULL, NULL},
    };
    nerv_lua_set_functions(L, functions);
}
