/* The ops of frames.h. Those that take a table name its fields after the op's struct. */
#include "matrix/generic/frames.h"

#include "lua/fields.h"
#include "lua/state.h"

static int l_stack(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_stack_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.output_layout = nerv_lua_layout_field(L, 1, "output_layout");
    args.frames = nerv_lua_matrix_field(L, 1, "frames");
    args.stacked = nerv_lua_matrix_field(L, 1, "stacked");
    args.stride = nerv_lua_integer(L, nerv_lua_field(L, 1, "stride"), "stride");
    args.backward = nerv_lua_flag_field(L, 1, "backward");
    NERV_TRY(L, nerv_stack(&args, &err));
    return 0;
}

static int l_pool_frames(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_pool_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.output_layout = nerv_lua_layout_field(L, 1, "output_layout");
    args.x = nerv_lua_matrix_field(L, 1, "x");
    args.pooled = nerv_lua_matrix_field(L, 1, "pooled");
    args.dx = nerv_lua_opt_matrix_field(L, 1, "dx");
    args.epsilon = nerv_lua_number(L, nerv_lua_field(L, 1, "epsilon"), "epsilon");
    NERV_TRY(L, nerv_pool_frames(&args, &err));
    return 0;
}

static int l_look_up(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_look_up_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.y = nerv_lua_matrix_field(L, 1, "y");
    args.table = nerv_lua_matrix_field(L, 1, "table");
    args.tokens = nerv_lua_matrix_field(L, 1, "tokens");
    args.site = lua_tostring(L, nerv_lua_field(L, 1, "site"));
    NERV_TRY(L, nerv_look_up(&args, &err));
    return 0;
}

/* sum_by_index(dst, src, index) */
static int l_sum_by_index(lua_State *L) {
    const nerv_matrix *dst = nerv_lua_matrix(L, 1, "the output"), *src = nerv_lua_matrix(L, 2, "the input");
    NERV_TRY(L, nerv_sum_by_index(dst, src, nerv_lua_matrix(L, 3, "the index"), &err));
    return 0;
}

void nerv_lua_open_frames(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"stack", l_stack}, {"pool_frames", l_pool_frames}, {"look_up", l_look_up}, {"sum_by_index", l_sum_by_index},
        {NULL, NULL},
    };
    nerv_lua_set_functions(L, functions);
}
