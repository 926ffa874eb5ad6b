/* The ops behind the methods of a matrix. Those that write to self return nothing; docs/matrices.md describes all. */
#include "lua/state.h"

#include <inttypes.h>

static const nerv_matrix *self(lua_State *L) { return &nerv_lua_self(L)->m; }

static const nerv_matrix *push_reals(lua_State *L, const nerv_matrix *like, int64_t nrow, int64_t ncol) {
    return nerv_lua_push_matrix(L, like->device, nerv_real_type(like->type), nrow, ncol);
}

/* ---- Element-wise ---- */

static int run_map(lua_State *L, const nerv_map_args *args) {
    NERV_TRY(L, nerv_map(args, &err));
    return 0;
}

/* c:OP(a [, b] [, alpha [, beta]]) for each op of map_ops.def, which is the third upvalue */
static int l_map(lua_State *L) {
    nerv_map_args args = {.op = (nerv_map_op)lua_tointeger(L, lua_upvalueindex(3)), .dst = self(L)};
    const nerv_map_signature *signature = &nerv_map_signatures[args.op];
    args.a = nerv_lua_matrix(L, 2, "a");
    if (signature->inputs == 2) args.b = nerv_lua_matrix(L, 3, "b");
    int next = 2 + signature->inputs;
    if (args.op == NERV_MAP_add) { /* c:add(a, b) is the plain sum */
        args.alpha = nerv_lua_opt_number(L, next, "alpha", 1);
        args.beta = nerv_lua_opt_number(L, next + 1, "beta", 1);
    } else {
        if (signature->scalars > 0) args.alpha = nerv_lua_number(L, next, "alpha");
        if (signature->scalars > 1) args.beta = nerv_lua_number(L, next + 1, "beta");
    }
    if (args.op == NERV_MAP_clamp && !(args.alpha <= args.beta))
        nerv_lua_raise(L, "the range is [%g, %g]; it needs to be low to high", args.alpha, args.beta);
    return run_map(L, &args);
}

/* self = op(self, vector) */
static int map_with_vector(lua_State *L, nerv_map_op op, nerv_broadcast broadcast) {
    const nerv_matrix *c = self(L), *vector = nerv_lua_matrix(L, 2, "the vector");
    return run_map(L, &(nerv_map_args){op, c, c, vector, broadcast, 1, nerv_lua_opt_number(L, 3, "beta", 1)});
}

static int l_add_row(lua_State *L) { return map_with_vector(L, NERV_MAP_add, NERV_ONE_ROW); }
static int l_add_col(lua_State *L) { return map_with_vector(L, NERV_MAP_add, NERV_ONE_COLUMN); }
static int l_scale_rows_by_row(lua_State *L) { return map_with_vector(L, NERV_MAP_mul_elem, NERV_ONE_ROW); }
static int l_scale_rows_by_col(lua_State *L) { return map_with_vector(L, NERV_MAP_mul_elem, NERV_ONE_COLUMN); }

static int l_fill(lua_State *L) {
    NERV_TRY(L, nerv_fill(self(L), nerv_lua_number(L, 2, "the value"), &err));
    return 0;
}

/* ---- Products ---- */

static int l_mul(lua_State *L) {
    nerv_product_args args = {.c = self(L), .a = nerv_lua_matrix(L, 2, "a"), .b = nerv_lua_matrix(L, 3, "b")};
    args.alpha = nerv_lua_opt_number(L, 4, "alpha", 1);
    args.beta = nerv_lua_opt_number(L, 5, "beta", 0);
    args.transpose_a = nerv_lua_transposed(L, 6, "ta");
    args.transpose_b = nerv_lua_transposed(L, 7, "tb");
    NERV_TRY(L, nerv_product(&args, &err));
    return 0;
}

/* ---- Reductions and softmax ---- */

static int l_rowsum(lua_State *L) {
    const nerv_matrix *m = self(L), *sums = push_reals(L, m, m->nrow, 1);
    NERV_TRY(L, nerv_row_sum(sums, m, &err));
    return 1;
}

static int l_colsum(lua_State *L) {
    const nerv_matrix *m = self(L), *sums = push_reals(L, m, 1, m->ncol);
    NERV_TRY(L, nerv_column_sum(sums, m, &err));
    return 1;
}

static int push_row_max(lua_State *L, bool with_index) {
    const nerv_matrix *m = self(L), *maxima = push_reals(L, m, m->nrow, 1);
    const nerv_matrix *index = with_index ? push_reals(L, m, m->nrow, 1) : NULL;
    NERV_TRY(L, nerv_row_max(maxima, index, m, &err));
    return 1 + with_index;
}

static int l_rowmax(lua_State *L) { return push_row_max(L, false); }
static int l_rowmax_idx(lua_State *L) { return push_row_max(L, true); }

static double total(lua_State *L, bool squares) {
    const nerv_matrix *m = self(L);
    double value;
    nerv_matrix result = nerv_wrap(nerv_is_host(m->device) ? m->device : nerv_lua_host(L), NERV_DOUBLE, &value, 1, 1);
    const nerv_matrix *sum = nerv_is_host(m->device) ? &result : nerv_lua_push_matrix(L, m->device, NERV_DOUBLE, 1, 1);
    NERV_TRY(L, nerv_total(sum, m, squares, &err) && (sum == &result || nerv_copy(&result, sum, &err)));
    return value;
}

static int l_sum(lua_State *L) {
    lua_pushnumber(L, total(L, false));
    return 1;
}

static int l_norm(lua_State *L) {
    lua_pushnumber(L, __builtin_sqrt(total(L, true)));
    return 1;
}

static int run_softmax(lua_State *L, bool log, bool with_index) {
    nerv_softmax_args args = {.dst = self(L), .src = nerv_lua_matrix(L, 2, "a"), .log = log};
    if (with_index) args.index = push_reals(L, args.dst, args.dst->nrow, 1);
    NERV_TRY(L, nerv_softmax(&args, &err));
    return with_index;
}

static int l_softmax_with_index(lua_State *L) { return run_softmax(L, false, true); }
static int l_softmax(lua_State *L) { return run_softmax(L, false, false); }
static int l_log_softmax(lua_State *L) { return run_softmax(L, true, false); }

static int l_softmax_grad(lua_State *L) {
    NERV_TRY(L, nerv_softmax_grad(self(L), nerv_lua_matrix(L, 2, "a"), nerv_lua_matrix(L, 3, "b"), &err));
    return 0;
}

/* ---- Moving elements ---- */

/* The rows of `src` given by arguments 3 and 4 go to the row of `dst` given by argument 5. */
static int copy_rows(lua_State *L, const nerv_matrix *dst, const nerv_matrix *src) {
    int64_t from, count, at = nerv_lua_opt_integer(L, 5, "the destination row", 0);
    nerv_lua_range(L, 3, "rows of the source", src->nrow, &from, &count);
    if (at < 0 || at + count > dst->nrow)
        nerv_lua_raise(L, "%" PRId64 " rows go to row %" PRId64 "; they need to fit the destination's %" PRId64 " rows",
                       count, at, dst->nrow);
    if (dst->type != src->type)
        nerv_lua_raise(L, "the source holds %s; it needs to hold %s, like the destination (m:to converts)",
                       nerv_type_names[src->type], nerv_type_names[dst->type]);
    nerv_matrix target = nerv_rows(dst, at, count), source = nerv_rows(src, from, count);
    NERV_TRY(L, nerv_copy(&target, &source, &err));
    return 0;
}

static int l_copy_from(lua_State *L) { return copy_rows(L, self(L), nerv_lua_matrix(L, 2, "the source")); }
static int l_copy_to(lua_State *L) { return copy_rows(L, nerv_lua_matrix(L, 2, "the destination"), self(L)); }

static int l_convert(lua_State *L) {
    NERV_TRY(L, nerv_copy(self(L), nerv_lua_matrix(L, 2, "the source"), &err));
    return 0;
}

static int l_trans(lua_State *L) {
    const nerv_matrix *m = self(L), *transposed = nerv_lua_push_matrix(L, m->device, m->type, m->ncol, m->nrow);
    NERV_TRY(L, nerv_transpose(transposed, m, &err));
    return 1;
}

static int l_decompress(lua_State *L) {
    const nerv_matrix *labels = self(L);
    int64_t classes = nerv_lua_integer(L, 2, "the number of classes");
    const nerv_matrix *one_hot = nerv_lua_push_matrix(L, labels->device, labels->type, labels->nrow, classes);
    NERV_TRY(L, nerv_one_hot(one_hot, labels, &err));
    return 1;
}

static int l_expand_frm(lua_State *L) {
    nerv_gather_args args = {.dst = self(L), .src = nerv_lua_matrix(L, 2, "the source")};
    args.context = nerv_lua_integer(L, 3, "the context");
    NERV_TRY(L, nerv_gather(&args, &err));
    return 0;
}

static int l_rearrange_frm(lua_State *L) {
    NERV_TRY(L, nerv_rearrange(self(L), nerv_lua_matrix(L, 2, "the source"), nerv_lua_integer(L, 3, "the step"), &err));
    return 0;
}

/* Argument 3 on self's device. One that has to be uploaded is checked first, so that its error comes at once. */
static const nerv_matrix *index_argument(lua_State *L, int64_t limit) {
    const nerv_matrix *index = nerv_lua_matrix(L, 3, "the index");
    nerv_device *device = self(L)->device;
    if (index->device == device || !nerv_is_host(index->device)) return index;
    const nerv_matrix *copy = nerv_lua_push_matrix(L, device, index->type, index->nrow, index->ncol);
    NERV_TRY(L, nerv_check_indices(index, limit, "index", &err) && nerv_copy(copy, index, &err));
    return copy;
}

/* c:gather_rows(src, index [, context [, bounds]]) */
static int l_gather_rows(lua_State *L) {
    nerv_gather_args args = {.dst = self(L), .src = nerv_lua_matrix(L, 2, "the source")};
    args.context = nerv_lua_opt_integer(L, 4, "the context", 0);
    args.bounds = nerv_lua_opt_matrix(L, 5, "the bounds");
    args.index = index_argument(L, args.src->nrow);
    NERV_TRY(L, nerv_gather(&args, &err));
    return 0;
}

static int l_scatter_rows(lua_State *L) {
    const nerv_matrix *dst = self(L), *src = nerv_lua_matrix(L, 2, "the source"), *index = index_argument(L, dst->nrow);
    NERV_TRY(L, nerv_scatter(dst, src, index, &err));
    return 0;
}

/* ---- f(dst, src), for callers that must not allocate ---- */

static int run_into(lua_State *L, bool (*op)(const nerv_matrix *dst, const nerv_matrix *src, nerv_error *err)) {
    const nerv_matrix *dst = nerv_lua_matrix(L, 1, "the output"), *src = nerv_lua_matrix(L, 2, "the matrix");
    NERV_TRY(L, op(dst, src, &err));
    return 0;
}

static bool row_max(const nerv_matrix *dst, const nerv_matrix *src, nerv_error *err) {
    return nerv_row_max(dst, NULL, src, err);
}

static int l_row_max(lua_State *L) { return run_into(L, row_max); }
static int l_row_sum(lua_State *L) { return run_into(L, nerv_row_sum); }
static int l_column_sum(lua_State *L) { return run_into(L, nerv_column_sum); }
static int l_one_hot(lua_State *L) { return run_into(L, nerv_one_hot); }
static int l_transpose(lua_State *L) { return run_into(L, nerv_transpose); }

/* ---- Random numbers; nerv.random supplies the keys ---- */

static uint64_t key_argument(lua_State *L, int index) { return (uint64_t)nerv_lua_integer(L, index, "the seed"); }

/* random(m, "uniform" | "normal", offset, scale, key) */
static int l_random(lua_State *L) {
    static const char *const distributions[] = {"uniform", "normal", NULL};
    nerv_random_args args = {self(L), (nerv_distribution)nerv_lua_choice(L, 2, "the distribution", distributions, -1),
                             nerv_lua_number(L, 3, "the offset"), nerv_lua_number(L, 4, "the scale"),
                             key_argument(L, 5)};
    NERV_TRY(L, nerv_random(&args, &err));
    return 0;
}

/* dropout(dst, src, rate, key [, counter]) */
static int l_dropout(lua_State *L) {
    nerv_dropout_args args = {self(L), nerv_lua_matrix(L, 2, "a"), nerv_lua_number(L, 3, "the rate"),
                              key_argument(L, 4), nerv_lua_opt_matrix(L, 5, "the counter")};
    NERV_TRY(L, nerv_dropout(&args, &err));
    return 0;
}

/* derive_key(key, n) -> a key of 53 bits, which a Lua number holds exactly */
static int l_derive_key(lua_State *L) {
    lua_pushnumber(L, (double)(nerv_derive_key(key_argument(L, 1), key_argument(L, 2)) >> 11));
    return 1;
}

/* perm_gen(n, key) -> a 1 x n MMatrixInt */
static int l_perm_gen(lua_State *L) {
    uint64_t key = key_argument(L, 2);
    const nerv_matrix *order = nerv_lua_push_matrix(L, nerv_lua_host(L), NERV_INT, 1, nerv_lua_integer(L, 1, "n"));
    nerv_permutation(order->data, order->ncol, key);
    return 1;
}

void nerv_lua_open_ops(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"softmax", l_softmax},       {"row_max", l_row_max},     {"row_sum", l_row_sum}, {"column_sum", l_column_sum},
        {"one_hot", l_one_hot},       {"transpose", l_transpose}, {"random", l_random},   {"dropout", l_dropout},
        {"derive_key", l_derive_key}, {"perm_gen", l_perm_gen},   {NULL, NULL},
    };
    nerv_lua_set_functions(L, functions);
    lua_newtable(L); /* map_ops[name] = {inputs, scalars, and the text of any gradients} */
    for (int op = 0; op < NERV_MAP_COUNT; op++) {
        lua_createtable(L, 0, 2);
        lua_pushinteger(L, nerv_map_signatures[op].inputs);
        lua_setfield(L, -2, "inputs");
        lua_pushinteger(L, nerv_map_signatures[op].scalars);
        lua_setfield(L, -2, "scalars");
        for (int input = 0; input < nerv_map_signatures[op].inputs; input++) {
            lua_pushstring(L, nerv_map_gradients[op][input]);
            lua_rawseti(L, -2, input + 1);
        }
        lua_setfield(L, -2, nerv_map_signatures[op].name);
    }
    lua_setfield(L, -2, "map_ops");
}

void nerv_lua_add_op_methods(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"fill", l_fill},
        {"add_row", l_add_row},
        {"add_col", l_add_col},
        {"scale_rows_by_row", l_scale_rows_by_row},
        {"scale_rows_by_col", l_scale_rows_by_col},
        {"mul", l_mul},
        {"rowsum", l_rowsum},
        {"colsum", l_colsum},
        {"rowmax", l_rowmax},
        {"rowmax_idx", l_rowmax_idx},
        {"sum", l_sum},
        {"norm", l_norm},
        {"softmax", l_softmax_with_index},
        {"log_softmax", l_log_softmax},
        {"softmax_grad", l_softmax_grad},
        {"copy_from", l_copy_from},
        {"copy_fromh", l_copy_from},
        {"copy_fromd", l_copy_from},
        {"copy_toh", l_copy_to},
        {"copy_tod", l_copy_to},
        {"convert", l_convert},
        {"trans", l_trans},
        {"decompress", l_decompress},
        {"expand_frm", l_expand_frm},
        {"rearrange_frm", l_rearrange_frm},
        {"gather_rows", l_gather_rows},
        {"scatter_rows", l_scatter_rows},
        {NULL, NULL},
    };
    nerv_lua_set_functions(L, methods);
    for (int op = 0; op < NERV_MAP_COUNT; op++) {
        lua_pushinteger(L, op);
        nerv_lua_set_closure(L, nerv_map_signatures[op].name, l_map);
    }
}
