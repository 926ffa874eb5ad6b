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
    args.stride = nerv_lua_integer_field(L, 1, "stride");
    args.backward = nerv_lua_flag_field(L, 1, "backward");
    NERV_TRY(L, nerv_stack(&args, &err));
    return 0;
}

static nerv_kernel_axis axis_field(lua_State *L, const char *name) {
    int axis = nerv_lua_field(L, 1, name);
    nerv_lua_check_table(L, axis, name);
    int64_t size = nerv_lua_integer_field(L, axis, "size");
    return (nerv_kernel_axis){size, nerv_lua_integer_field(L, axis, "stride")};
}

static int l_unfold(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_unfold_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.output_layout = nerv_lua_layout_field(L, 1, "output_layout");
    args.frames = nerv_lua_matrix_field(L, 1, "frames");
    args.patches = nerv_lua_matrix_field(L, 1, "patches");
    args.channels = nerv_lua_integer_field(L, 1, "channels");
    args.time = axis_field(L, "time");
    args.frequency = axis_field(L, "frequency");
    args.backward = nerv_lua_flag_field(L, 1, "backward");
    NERV_TRY(L, nerv_unfold(&args, &err));
    return 0;
}

/* split_rows(m, parts) -> a dense view of m's memory with `parts` rows for each of its own, and whether that shows the
 * same values, as it does unless gaps lie between m's rows */
static int l_split_rows(lua_State *L) {
    nerv_matrix view = *nerv_lua_matrix(L, 1, "the matrix");
    int64_t parts = nerv_lua_integer(L, 2, "the number of parts");
    if (parts < 1 || parts > view.ncol || view.ncol % parts != 0)
        nerv_lua_reject(L, 2, "the number of parts", "a divisor of the matrix's width");
    bool same = nerv_is_dense(&view);
    view.nrow *= parts;
    view.stride = view.ncol /= parts;
    nerv_lua_push_view(L, &view);
    lua_pushboolean(L, same);
    return 2;
}

static int l_pool_frames(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_pool_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.output_layout = nerv_lua_layout_field(L, 1, "output_layout");
    args.x = nerv_lua_matrix_field(L, 1, "x");
    args.pooled = nerv_lua_matrix_field(L, 1, "pooled");
    args.dx = nerv_lua_opt_matrix_field(L, 1, "dx");
    args.epsilon = nerv_lua_number_field(L, 1, "epsilon");
    NERV_TRY(L, nerv_pool_frames(&args, &err));
    return 0;
}

static int l_reduce_utterances(lua_State *L) {
    static const char *const reductions[] = {"sum", "mean", "max", NULL};
    nerv_lua_check_table(L, 1, "the argument");
    nerv_reduce_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.output_layout = nerv_lua_layout_field(L, 1, "output_layout");
    args.x = nerv_lua_matrix_field(L, 1, "x");
    args.reduced = nerv_lua_matrix_field(L, 1, "reduced");
    args.reduction = (nerv_reduction)nerv_lua_choice(L, nerv_lua_field(L, 1, "reduction"), "reduction", reductions, -1);
    args.backward = nerv_lua_flag_field(L, 1, "backward");
    NERV_TRY(L, nerv_reduce_utterances(&args, &err));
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
        {"stack", l_stack},
        {"unfold", l_unfold},
        {"split_rows", l_split_rows},
        {"pool_frames", l_pool_frames},
        {"reduce_utterances", l_reduce_utterances},
        {"look_up", l_look_up},
        {"sum_by_index", l_sum_by_index},
        {NULL, NULL},
    };
    nerv_lua_set_functions(L, functions);
}
