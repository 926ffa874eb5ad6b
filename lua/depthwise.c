/* The ops of depthwise.h. Each takes a table named after its struct. */
#include "matrix/generic/depthwise.h"

#include "lua/fields.h"
#include "lua/state.h"

static int l_glu(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_glu_args args;
    args.x = nerv_lua_matrix_field(L, 1, "x");
    args.result = nerv_lua_matrix_field(L, 1, "result");
    args.dy = nerv_lua_opt_matrix_field(L, 1, "dy");
    NERV_TRY(L, nerv_glu(&args, &err));
    return 0;
}

static int l_depthwise(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_depthwise_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.x = nerv_lua_matrix_field(L, 1, "x");
    args.weight = nerv_lua_matrix_field(L, 1, "weight");
    args.bias = nerv_lua_opt_matrix_field(L, 1, "bias");
    args.left = nerv_lua_integer_field(L, 1, "left");
    args.gated = nerv_lua_flag_field(L, 1, "gated");
    args.result = nerv_lua_opt_matrix_field(L, 1, "result");
    args.dy = nerv_lua_opt_matrix_field(L, 1, "dy");
    args.weight_gradient = nerv_lua_opt_matrix_field(L, 1, "weight_gradient");
    NERV_TRY(L, nerv_depthwise(&args, &err));
    return 0;
}

void nerv_lua_open_depthwise(lua_State *L) {
    static const luaL_Reg functions[] = {{"glu", l_glu}, {"depthwise", l_depthwise}, {NULL, NULL}};
    nerv_lua_set_functions(L, functions);
}
