/* The op of layer_norm.h, which takes a table named after its struct. */
#include "matrix/generic/layer_norm.h"

#include "lua/fields.h"
#include "lua/state.h"

static int l_layer_norm(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_layer_norm_args args;
    args.x = nerv_lua_matrix_field(L, 1, "x");
    args.gain = nerv_lua_matrix_field(L, 1, "gain");
    args.bias = nerv_lua_matrix_field(L, 1, "bias");
    args.epsilon = nerv_lua_number_field(L, 1, "epsilon");
    args.silu = nerv_lua_flag_field(L, 1, "silu");
    args.result = nerv_lua_opt_matrix_field(L, 1, "result");
    args.bypass = nerv_lua_opt_matrix_field(L, 1, "bypass");
    args.sum = nerv_lua_opt_matrix_field(L, 1, "sum");
    args.scale = nerv_lua_opt_number_field(L, 1, "scale", 1);
    args.bypass_scale = nerv_lua_opt_number_field(L, 1, "bypass_scale", 1);
    args.rate = nerv_lua_opt_number_field(L, 1, "rate", 0);
    args.key = (uint64_t)nerv_lua_opt_integer_field(L, 1, "key", 0);
    args.counter = nerv_lua_opt_matrix_field(L, 1, "counter");
    args.dy = nerv_lua_opt_matrix_field(L, 1, "dy");
    args.gain_terms = nerv_lua_opt_matrix_field(L, 1, "gain_terms");
    args.bias_terms = nerv_lua_opt_matrix_field(L, 1, "bias_terms");
    NERV_TRY(L, nerv_layer_norm(&args, &err));
    return 0;
}

void nerv_lua_open_layer_norm(lua_State *L) {
    static const luaL_Reg functions[] = {{"layer_norm", l_layer_norm}, {NULL, NULL}};
    nerv_lua_set_functions(L, functions);
}
