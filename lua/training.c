/* The fused ops that layers and optimizers are built on. Each takes a table named after its struct in ops.h. */
#include "lua/state.h"

#include <string.h>

static void check_table(lua_State *L, int index, const char *name) {
    if (!lua_istable(L, index)) nerv_lua_reject(L, index, name, "a table");
    luaL_checkstack(L, 32, NULL);
}

/* Pushes a field and returns its index. It stays on the stack, and so alive, for the rest of the call. */
static int field(lua_State *L, int table, const char *name) {
    lua_pushstring(L, name);
    lua_rawget(L, table);
    return lua_gettop(L);
}

static const nerv_matrix *matrix_field(lua_State *L, int table, const char *name) {
    return nerv_lua_matrix(L, field(L, table, name), name);
}

static const nerv_matrix *opt_matrix_field(lua_State *L, int table, const char *name) {
    return nerv_lua_opt_matrix(L, field(L, table, name), name);
}

static bool flag_field(lua_State *L, int table, const char *name) { return lua_toboolean(L, field(L, table, name)); }

static nerv_update read_update(lua_State *L, int table) {
    check_table(L, table, "the update");
    nerv_update update;
    update.weight = matrix_field(L, table, "weight");
    update.first = matrix_field(L, table, "first");
    update.second = opt_matrix_field(L, table, "second");
    update.rounded = opt_matrix_field(L, table, "rounded");
    update.settings = matrix_field(L, table, "settings");
    update.guard = opt_matrix_field(L, table, "guard");
    update.scale = nerv_lua_number(L, field(L, table, "scale"), "scale");
    update.steps = nerv_lua_opt_integer(L, field(L, table, "steps"), "steps", 0);
    update.decays = flag_field(L, table, "decays");
    return update;
}

static nerv_map_op activation_field(lua_State *L, int table) {
    int index = field(L, table, "activation");
    if (lua_isnil(L, index)) return NERV_MAP_identity;
    for (int op = 0; op < NERV_MAP_COUNT && lua_type(L, index) == LUA_TSTRING; op++)
        if (strcmp(lua_tostring(L, index), nerv_map_signatures[op].name) == 0) return (nerv_map_op)op;
    nerv_lua_reject(L, index, "the activation", "the name of an element-wise op");
}

/* mul{a, b, c | update, ...} */
static int l_product(lua_State *L) {
    check_table(L, 1, "the argument");
    nerv_product_args args = {0};
    nerv_update update;
    int update_index = field(L, 1, "update");
    if (lua_isnil(L, update_index)) {
        args.c = matrix_field(L, 1, "c");
    } else {
        update = read_update(L, update_index);
        args.update = &update;
    }
    args.a = matrix_field(L, 1, "a");
    args.b = matrix_field(L, 1, "b");
    args.transpose_a = flag_field(L, 1, "transpose_a");
    args.transpose_b = flag_field(L, 1, "transpose_b");
    args.alpha = 1;
    args.beta = nerv_lua_opt_number(L, field(L, 1, "beta"), "beta", 0);
    args.bias = opt_matrix_field(L, 1, "bias");
    args.activation = activation_field(L, 1);
    args.aux = opt_matrix_field(L, 1, "aux");
    args.tf32 = flag_field(L, 1, "tf32");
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

/* spread_labels(dst, labels [, shares]) */
static int l_spread_labels(lua_State *L) {
    const nerv_matrix *dst = nerv_lua_matrix(L, 1, "the output"), *labels = nerv_lua_matrix(L, 2, "the labels");
    NERV_TRY(L, nerv_spread_labels(dst, labels, nerv_lua_opt_matrix(L, 3, "the shares"), &err));
    return 0;
}

/* cross_entropy{logits, labels | targets, ...} */
static int l_cross_entropy(lua_State *L) {
    check_table(L, 1, "the argument");
    nerv_cross_entropy_args args;
    args.logits = matrix_field(L, 1, "logits");
    args.labels = opt_matrix_field(L, 1, "labels");
    args.targets = opt_matrix_field(L, 1, "targets");
    args.weights = opt_matrix_field(L, 1, "weights");
    args.log_likelihood = opt_matrix_field(L, 1, "log_likelihood");
    args.gradient = opt_matrix_field(L, 1, "gradient");
    args.tally = opt_matrix_field(L, 1, "tally");
    args.guard = opt_matrix_field(L, 1, "guard");
    args.weighs_tally = lua_toboolean(L, field(L, 1, "weighs_tally"));
    args.site = lua_tostring(L, field(L, 1, "site"));
    NERV_TRY(L, nerv_cross_entropy(&args, &err));
    return 0;
}

/* tally(tally, losses [, guard]) */
static int l_tally(lua_State *L) {
    const nerv_matrix *tally = nerv_lua_matrix(L, 1, "the tally"), *losses = nerv_lua_matrix(L, 2, "the losses");
    NERV_TRY(L, nerv_tally(tally, nerv_lua_opt_matrix(L, 3, "the guard"), losses, &err));
    return 0;
}

/* row_sum(dst, src) and column_sum(dst, src), for callers that must not allocate */
static int l_row_sum(lua_State *L) {
    NERV_TRY(L, nerv_row_sum(nerv_lua_matrix(L, 1, "the output"), nerv_lua_matrix(L, 2, "the matrix"), &err));
    return 0;
}

static int l_column_sum(lua_State *L) {
    NERV_TRY(L, nerv_column_sum(nerv_lua_matrix(L, 1, "the output"), nerv_lua_matrix(L, 2, "the matrix"), &err));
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
        {"spread_labels", l_spread_labels},
        {"cross_entropy", l_cross_entropy},
        {"tally", l_tally},
        {"row_sum", l_row_sum},
        {"column_sum", l_column_sum},
        {"guard_advance", l_guard_advance},
        {NULL, NULL},
    };
    nerv_lua_set_functions(L, functions);
}
