/* The C half of nerv.SparseMatrix; see sparse.lua. */
#include "matrix/generic/sparse.h"
#include "lua/state.h"

/* The name of the metatable, which sparse.lua completes. */
#define SPARSE "nerv.SparseMatrix"

static const nerv_sparse *sparse_argument(lua_State *L, int index, const char *name) {
    const nerv_sparse *m = luaL_testudata(L, index, SPARSE);
    if (!m || !m->values.device) nerv_lua_reject(L, index, name, "a sparse matrix");
    return m;
}

/* Pushes a matrix for an op to make. Its size is not known yet, so the collector goes by what is held already. */
static nerv_sparse *push_sparse(lua_State *L, const nerv_device *device) {
    nerv_lua_collect_if_due(L, device, 0);
    nerv_sparse *m = lua_newuserdata(L, sizeof *m);
    *m = (nerv_sparse){0};
    luaL_getmetatable(L, SPARSE);
    lua_setmetatable(L, -2);
    return m;
}

static int l_gc(lua_State *L) {
    nerv_sparse_release(luaL_checkudata(L, 1, SPARSE));
    return 0;
}

/* sparse_info(s) -> nrow, ncol, the number of entries, the place and the element type */
static int l_info(lua_State *L) {
    const nerv_sparse *m = sparse_argument(L, 1, "self");
    lua_pushnumber(L, (double)m->nrow);
    lua_pushnumber(L, (double)m->ncol);
    lua_pushnumber(L, (double)m->count);
    lua_pushstring(L, m->values.device == nerv_lua_host(L) ? "host" : "compute");
    lua_pushstring(L, nerv_type_names[m->values.type]);
    return 5;
}

static int l_to_sparse(lua_State *L) {
    const nerv_matrix *dense = nerv_lua_matrix(L, 1, "the matrix");
    nerv_sparse *m = push_sparse(L, dense->device);
    NERV_TRY(L, nerv_sparse_from_dense(m, dense, &err));
    return 1;
}

static int l_to_dense(lua_State *L) {
    const nerv_sparse *m = sparse_argument(L, 1, "self");
    const nerv_matrix *dense = nerv_lua_push_matrix(L, m->values.device, m->values.type, m->nrow, m->ncol);
    NERV_TRY(L, nerv_sparse_to_dense(dense, m, &err));
    return 1;
}

static int l_trans(lua_State *L) {
    const nerv_sparse *m = sparse_argument(L, 1, "self");
    nerv_sparse *transposed = push_sparse(L, m->values.device);
    NERV_TRY(L, nerv_sparse_transpose(transposed, m, &err));
    return 1;
}

static int l_times_sparse(lua_State *L) {
    const nerv_sparse *a = sparse_argument(L, 1, "a"), *b = sparse_argument(L, 2, "b");
    nerv_sparse *product = push_sparse(L, a->values.device);
    NERV_TRY(L, nerv_sparse_times_sparse(product, a, b, &err));
    return 1;
}

/* mul_sparse(c, a, b [, alpha [, beta [, ta [, tb]]]]) */
static int l_mul_sparse(lua_State *L) {
    nerv_sparse_product_args args = {.c = &nerv_lua_self(L)->m};
    args.a = sparse_argument(L, 2, "a");
    args.b = nerv_lua_matrix(L, 3, "b");
    args.alpha = nerv_lua_opt_number(L, 4, "alpha", 1);
    args.beta = nerv_lua_opt_number(L, 5, "beta", 0);
    args.transpose_a = nerv_lua_transposed(L, 6, "ta");
    args.transpose_b = nerv_lua_transposed(L, 7, "tb");
    NERV_TRY(L, nerv_sparse_times_dense(&args, &err));
    return 0;
}

void nerv_lua_open_sparse(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"sparse_info", l_info},
        {"to_sparse", l_to_sparse},
        {"to_dense", l_to_dense},
        {"sparse_trans", l_trans},
        {"mul_sparse", l_mul_sparse},
        {"sparse_product", l_times_sparse},
        {NULL, NULL},
    };
    nerv_lua_set_functions(L, functions);
    luaL_newmetatable(L, SPARSE);
    nerv_lua_set_functions(L, (const luaL_Reg[]){{"__gc", l_gc}, {NULL, NULL}});
    lua_setfield(L, -2, "sparse_metatable");
}
