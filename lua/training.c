/* The fused ops that layers and optimizers are built on. Each takes a table named after its struct in ops.h. */
#include "lua/fields.h"
#include "lua/state.h"
#include "matrix/generic/gradients.h"

static nerv_update read_update(lua_State *L, int table) {
    nerv_lua_check_table(L, table, "the update");
    nerv_update update;
    update.weight = nerv_lua_matrix_field(L, table, "weight");
    update.first = nerv_lua_matrix_field(L, table, "first");
    update.second = nerv_lua_opt_matrix_field(L, table, "second");
    update.rounded = nerv_lua_opt_matrix_field(L, table, "rounded");
    update.settings = nerv_lua_matrix_field(L, table, "settings");
    update.guard = nerv_lua_opt_matrix_field(L, table, "guard");
    update.factor = nerv_lua_opt_matrix_field(L, table, "factor");
    update.scale = nerv_lua_number_field(L, table, "scale");
    update.steps = nerv_lua_opt_integer_field(L, table, "steps", 0);
    update.decays = nerv_lua_flag_field(L, table, "decays");
    return update;
}

static nerv_taps taps_field(lua_State *L, int table) {
    nerv_taps taps = {0};
    int index = nerv_lua_field(L, table, "taps");
    if (lua_isnil(L, index)) return taps;
    nerv_lua_check_table(L, index, "taps");
    taps.count = nerv_lua_integer(L, nerv_lua_field(L, index, "count"), "the count of taps");
    taps.first = nerv_lua_integer(L, nerv_lua_field(L, index, "first"), "the first tap");
    taps.step = nerv_lua_integer(L, nerv_lua_field(L, index, "step"), "the step between taps");
    return taps;
}

/* mul{a, b, c | update, ...} */
static int l_product(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_product_args args = {0};
    nerv_update update;
    int update_index = nerv_lua_field(L, 1, "update");
    if (lua_isnil(L, update_index)) {
        args.c = nerv_lua_matrix_field(L, 1, "c");
    } else {
        update = read_update(L, update_index);
        args.update = &update;
    }
    args.a = nerv_lua_matrix_field(L, 1, "a");
    args.b = nerv_lua_matrix_field(L, 1, "b");
    args.transpose_a = nerv_lua_flag_field(L, 1, "transpose_a");
    args.transpose_b = nerv_lua_flag_field(L, 1, "transpose_b");
    args.taps = taps_field(L, 1);
    args.alpha = 1;
    args.beta = nerv_lua_opt_number_field(L, 1, "beta", 0);
    args.bias = nerv_lua_opt_matrix_field(L, 1, "bias");
    args.activation = nerv_lua_map_op_field(L, 1, "activation");
    args.aux = nerv_lua_opt_matrix_field(L, 1, "aux");
    args.sums = nerv_lua_opt_matrix_field(L, 1, "sums");
    args.tf32 = nerv_lua_flag_field(L, 1, "tf32");
    args.steady = nerv_lua_flag_field(L, 1, "steady");
    args.margin = nerv_lua_opt_integer_field(L, 1, "margin", 0);
    NERV_TRY(L, nerv_product(&args, &err));
    return 0;
}

/* apply_gradient(update, gradient) */
static int l_apply_gradient(lua_State *L) {
    const nerv_matrix *gradient = nerv_lua_matrix(L, 2, "the gradient");
    nerv_update update = read_update(L, 1);
    NERV_TRY(L, nerv_apply_gradient(&update, gradient, &err));
    return 0;
}

/* The length of a list, and an array of as many items of `size` bytes, which the collector owns. */
static void *push_array(lua_State *L, int64_t *count, int list, const char *name, size_t size) {
    nerv_lua_check_table(L, list, name);
    *count = (int64_t)lua_objlen(L, list);
    return lua_newuserdata(L, (size_t)*count * size);
}

/* apply_gradients(list), of updates with the further fields `gradient` and `clears`. The list keeps their matrices
 * alive. */
static int l_apply_gradients(lua_State *L) {
    int64_t count;
    nerv_pending_update *list = push_array(L, &count, 1, "the updates", sizeof *list);
    for (int i = 0, top = lua_gettop(L); i < count; i++, lua_settop(L, top)) {
        lua_rawgeti(L, 1, i + 1);
        list[i].update = read_update(L, top + 1);
        list[i].gradient = nerv_lua_matrix_field(L, top + 1, "gradient");
        list[i].clears = nerv_lua_flag_field(L, top + 1, "clears");
    }
    NERV_TRY(L, nerv_apply_gradients(list, count, &err));
    return 0;
}

/* sum_gradients{list, adds, tf32}; the list keeps its matrices alive */
static int l_sum_gradients(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_sum_gradients_args args;
    int given = nerv_lua_field(L, 1, "list");
    nerv_gradient_terms *list = push_array(L, &args.count, given, "list", sizeof *list);
    for (int i = 0, top = lua_gettop(L); i < args.count; i++, lua_settop(L, top)) {
        lua_rawgeti(L, given, i + 1);
        nerv_lua_check_table(L, top + 1, "an entry of the list");
        list[i].error = nerv_lua_matrix_field(L, top + 1, "error");
        list[i].input = nerv_lua_opt_matrix_field(L, top + 1, "input");
        list[i].weight = nerv_lua_opt_matrix_field(L, top + 1, "weight");
        list[i].bias = nerv_lua_opt_matrix_field(L, top + 1, "bias");
    }
    args.list = list;
    args.adds = nerv_lua_flag_field(L, 1, "adds");
    args.tf32 = nerv_lua_flag_field(L, 1, "tf32");
    NERV_TRY(L, nerv_sum_gradients(&args, &err));
    return 0;
}

/* clip_gradients{clipped, gradients, guard, scale, limit, ...} */
static int l_clip_gradients(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_clip_args args;
    int list = nerv_lua_field(L, 1, "gradients");
    nerv_matrix *gradients = push_array(L, &args.count, list, "gradients", sizeof *gradients);
    for (int i = 0; i < args.count; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, list, i + 1);
        gradients[i] = *nerv_lua_matrix(L, lua_gettop(L), "a gradient");
    }
    args.gradients = gradients;
    args.clipped = nerv_lua_matrix_field(L, 1, "clipped");
    args.factor = nerv_lua_opt_matrix_field(L, 1, "factor");
    args.guard = nerv_lua_matrix_field(L, 1, "guard");
    args.scale = nerv_lua_number_field(L, 1, "scale");
    args.limit = nerv_lua_number_field(L, 1, "limit");
    NERV_TRY(L, nerv_clip_gradients(&args, &err));
    return 0;
}

/* spread_labels(dst, labels [, shares]) */
static int l_spread_labels(lua_State *L) {
    const nerv_matrix *dst = nerv_lua_matrix(L, 1, "the output"), *labels = nerv_lua_matrix(L, 2, "the labels");
    NERV_TRY(L, nerv_spread_labels(dst, labels, nerv_lua_opt_matrix(L, 3, "the shares"), &err));
    return 0;
}

/* cross_entropy{logits, labels | targets, ...} */
static int l_cross_entropy(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_cross_entropy_args args;
    args.logits = nerv_lua_matrix_field(L, 1, "logits");
    args.labels = nerv_lua_opt_matrix_field(L, 1, "labels");
    args.targets = nerv_lua_opt_matrix_field(L, 1, "targets");
    args.weights = nerv_lua_opt_matrix_field(L, 1, "weights");
    args.log_likelihood = nerv_lua_opt_matrix_field(L, 1, "log_likelihood");
    args.gradient = nerv_lua_opt_matrix_field(L, 1, "gradient");
    args.tally = nerv_lua_opt_matrix_field(L, 1, "tally");
    args.guard = nerv_lua_opt_matrix_field(L, 1, "guard");
    args.smoothing = nerv_lua_opt_number_field(L, 1, "smoothing", 0);
    args.weighs_tally = nerv_lua_flag_field(L, 1, "weighs_tally");
    args.site = lua_tostring(L, nerv_lua_field(L, 1, "site"));
    NERV_TRY(L, nerv_cross_entropy(&args, &err));
    return 0;
}

/* tally(tally, losses [, guard [, weights]]) */
static int l_tally(lua_State *L) {
    const nerv_matrix *tally = nerv_lua_matrix(L, 1, "the tally"), *losses = nerv_lua_matrix(L, 2, "the losses");
    const nerv_matrix *guard = nerv_lua_opt_matrix(L, 3, "the guard");
    NERV_TRY(L, nerv_tally(tally, guard, losses, nerv_lua_opt_matrix(L, 4, "the weights"), &err));
    return 0;
}

static int l_guard_advance(lua_State *L) {
    NERV_TRY(L, nerv_guard_advance(nerv_lua_matrix(L, 1, "the guard"), &err));
    return 0;
}

void nerv_lua_open_training(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"mul", l_product},
        {"apply_gradient", l_apply_gradient},
        {"apply_gradients", l_apply_gradients},
        {"clip_gradients", l_clip_gradients},
        {"spread_labels", l_spread_labels},
        {"cross_entropy", l_cross_entropy},
        {"tally", l_tally},
        {"sum_gradients", l_sum_gradients},
        {"guard_advance", l_guard_advance},
        {NULL, NULL},
    };
    nerv_lua_set_functions(L, functions);
}
