/* The ops of attention.h and positions.h. Each takes a table whose fields are named after the op's struct. */
#include "matrix/generic/attention.h"

#include "lua/fields.h"
#include "lua/state.h"
#include "matrix/generic/positions.h"

static int l_attend(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_attention_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.q = nerv_lua_matrix_field(L, 1, "q");
    args.k = nerv_lua_matrix_field(L, 1, "k");
    args.v = nerv_lua_matrix_field(L, 1, "v");
    args.y = nerv_lua_matrix_field(L, 1, "y");
    args.log_sums = nerv_lua_matrix_field(L, 1, "log_sums");
    args.heads = nerv_lua_integer_field(L, 1, "heads");
    args.chunk = nerv_lua_opt_integer_field(L, 1, "chunk", NERV_MAX_LAYOUT_ROWS);
    args.left_chunks = nerv_lua_opt_integer_field(L, 1, "left_chunks", NERV_MAX_LAYOUT_ROWS);
    args.skipped = nerv_lua_opt_integer_field(L, 1, "skipped", 0);
    args.tf32 = nerv_lua_flag_field(L, 1, "tf32");
    args.relative = nerv_lua_opt_matrix_field(L, 1, "relative");
    args.reach = nerv_lua_opt_integer_field(L, 1, "reach", 0);
    args.rate = nerv_lua_opt_number_field(L, 1, "rate", 0);
    args.key = (uint64_t)nerv_lua_opt_integer_field(L, 1, "key", 0);
    args.counter = nerv_lua_opt_matrix_field(L, 1, "counter");
    args.dy = nerv_lua_opt_matrix_field(L, 1, "dy");
    args.dq = nerv_lua_opt_matrix_field(L, 1, "dq");
    args.dk = nerv_lua_opt_matrix_field(L, 1, "dk");
    args.dv = nerv_lua_opt_matrix_field(L, 1, "dv");
    args.d_relative = nerv_lua_opt_matrix_field(L, 1, "d_relative");
    NERV_TRY(L, nerv_attend(&args, &err));
    return 0;
}

static int l_mark_positions(lua_State *L) {
    static const char *const codes[] = {"add_sinusoids", "rotate", "rotate_back", NULL};
    nerv_lua_check_table(L, 1, "the argument");
    nerv_position_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.y = nerv_lua_matrix_field(L, 1, "y");
    args.x = nerv_lua_matrix_field(L, 1, "x");
    args.code = (nerv_position_code)nerv_lua_choice(L, nerv_lua_field(L, 1, "code"), "code", codes, -1);
    args.width = nerv_lua_integer_field(L, 1, "width");
    args.first_frame = nerv_lua_opt_integer_field(L, 1, "first_frame", 0);
    args.scale = nerv_lua_opt_number_field(L, 1, "scale", 1);
    NERV_TRY(L, nerv_mark_positions(&args, &err));
    return 0;
}

void nerv_lua_open_attention(lua_State *L) {
    static const luaL_Reg functions[] = {{"attend", l_attend}, {"mark_positions", l_mark_positions}, {NULL, NULL}};
    nerv_lua_set_functions(L, functions);
}
