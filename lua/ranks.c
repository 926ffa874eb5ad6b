/* The C half of nerv.parallel; see matrix/generic/ranks.h. */
#include "matrix/generic/ranks.h"

#include "lua/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const nerv_ranks *started(lua_State *L) {
    const nerv_ranks *ranks = nerv_lua_state_of(L)->ranks;
    if (!ranks) nerv_lua_raise(L, "MPI has not been started");
    return ranks;
}

/* open_ranks() -> rank, size */
static int l_open(lua_State *L) {
    const nerv_ranks *ranks;
    NERV_ONCE(L, nerv_open_ranks(&ranks, &err));
    nerv_lua_state_of(L)->ranks = ranks;
    lua_pushinteger(L, ranks->rank);
    lua_pushinteger(L, ranks->size);
    return 2;
}

/* abort_ranks(message, seconds): waits so long, prints the message and ends all ranks */
static int l_abort(lua_State *L) {
    const nerv_ranks *ranks = started(L);
    const char *message = nerv_lua_c_string(L, 1, "the message");
    sleep((unsigned)nerv_lua_integer_in(L, 2, "the seconds", 0, INT32_MAX));
    fprintf(stderr, "%s\n", message);
    fflush(NULL);
    ranks->abort(EXIT_FAILURE);
    return 0;
}

/* load_links() -> true, or false and why the compute device cannot be linked to others */
static int l_load_links(lua_State *L) {
    nerv_error err = {0};
    lua_pushboolean(L, nerv_load_links(nerv_lua_compute(L), &err));
    lua_pushstring(L, err.message);
    return 2;
}

/* link_gpus() */
static int l_link_gpus(lua_State *L) {
    NERV_ONCE(L, nerv_link_gpus(started(L), nerv_lua_compute(L), &err));
    return 0;
}

/* Each rank's list of `count` numbers, end to end in a userdata that this pushes. */
static const double *gather_numbers(lua_State *L, const double *own, int count) {
    const nerv_ranks *ranks = started(L);
    double *all = lua_newuserdata(L, (size_t)ranks->size * count * sizeof *all);
    NERV_ONCE(L, ranks->gather(all, own, count * (int)sizeof *own, &err));
    return all;
}

/* gather_numbers(list) -> each rank's list */
static int l_gather_numbers(lua_State *L) {
    int size = started(L)->size, count = nerv_lua_list_length(L, 1, "the numbers");
    double *own = lua_newuserdata(L, count * sizeof *own);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(L, 1, i + 1);
        own[i] = nerv_lua_number(L, lua_gettop(L), "an item");
        lua_pop(L, 1);
    }
    const double *all = gather_numbers(L, own, count);
    lua_createtable(L, size, 0);
    for (int rank = 0; rank < size; rank++) {
        lua_createtable(L, count, 0);
        for (int i = 0; i < count; i++) {
            lua_pushnumber(L, *all++);
            lua_rawseti(L, -2, i + 1);
        }
        lua_rawseti(L, -2, rank + 1);
    }
    return 1;
}

/* gather_strings(text) -> each rank's text */
static int l_gather_strings(lua_State *L) {
    const nerv_ranks *ranks = started(L);
    if (lua_type(L, 1) != LUA_TSTRING) nerv_lua_reject(L, 1, "the text", "a string");
    size_t length, longest = 0;
    const char *text = lua_tolstring(L, 1, &length);
    const double *lengths = gather_numbers(L, &(double){(double)length}, 1);
    for (int rank = 0; rank < ranks->size; rank++) longest = nerv_max((int64_t)longest, (int64_t)lengths[rank]);
    char *own = lua_newuserdata(L, (ranks->size + 1) * longest), *all = own + longest;
    memcpy(memset(own, 0, longest), text, length);
    NERV_ONCE(L, ranks->gather(all, own, (int)longest, &err));
    lua_createtable(L, ranks->size, 0);
    for (int rank = 0; rank < ranks->size; rank++) {
        lua_pushlstring(L, all + rank * longest, (size_t)lengths[rank]);
        lua_rawseti(L, -2, rank + 1);
    }
    return 1;
}

/* broadcast_matrix(dense host matrix, root) */
static int l_broadcast_matrix(lua_State *L) {
    const nerv_matrix *m = nerv_lua_matrix(L, 1, "the matrix");
    if (!nerv_is_host(m->device) || !nerv_is_dense(m)) nerv_lua_reject(L, 1, "the matrix", "dense and on the cpu");
    int root = (int)nerv_lua_integer_in(L, 2, "the root", 0, started(L)->size - 1);
    nerv_mark_written(m);
    NERV_ONCE(L, started(L)->broadcast(m->data, m->nrow * m->ncol * nerv_type_size(m->type), root, &err));
    return 0;
}

/* sum_ranks(matrix [, in the background]) */
static int l_sum(lua_State *L) {
    const nerv_matrix *m = nerv_lua_matrix(L, 1, "the matrix");
    NERV_ONCE(L, nerv_sum_ranks(started(L), m, !lua_toboolean(L, 2), &err));
    return 0;
}

/* await_sums(place) */
static int l_await_sums(lua_State *L) {
    NERV_ONCE(L, nerv_await_sums(started(L), nerv_lua_device(L, 1), &err));
    return 0;
}

static const nerv_matrix *matrix_at(lua_State *L, int i) {
    lua_rawgeti(L, 1, i);
    const nerv_matrix *m = nerv_lua_matrix(L, lua_gettop(L), "an item");
    lua_pop(L, 1);
    return m;
}

/* new_bundle(matrices) -> a row of zeros, and views of it that are shaped like them; the first sets device and type */
static int l_new_bundle(lua_State *L) {
    int count = nerv_lua_list_length(L, 1, "the matrices");
    const nerv_matrix *first = matrix_at(L, 1);
    nerv_matrix nowhere = nerv_wrap(first->device, first->type, NULL, 1, 0);
    int64_t size = 0, offset = 0;
    for (int i = 1; i <= count; i++) nerv_carve(&nowhere, &size, matrix_at(L, i)->nrow, matrix_at(L, i)->ncol);
    const nerv_matrix *row = nerv_lua_push_matrix(L, nowhere.device, nowhere.type, 1, size);
    NERV_TRY(L, nerv_fill(row, 0, &err));
    lua_createtable(L, count, 0);
    for (int i = 1; i <= count; i++) {
        nerv_matrix view = nerv_carve(row, &offset, matrix_at(L, i)->nrow, matrix_at(L, i)->ncol);
        nerv_lua_push_view(L, &view);
        lua_rawseti(L, -2, i);
    }
    return 2;
}

void nerv_lua_open_ranks(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"open_ranks", l_open},
        {"abort_ranks", l_abort},
        {"load_links", l_load_links},
        {"link_gpus", l_link_gpus},
        {"gather_numbers", l_gather_numbers},
        {"gather_strings", l_gather_strings},
        {"broadcast_matrix", l_broadcast_matrix},
        {"sum_ranks", l_sum},
        {"await_sums", l_await_sums},
        {"new_bundle", l_new_bundle},
        {NULL, NULL},
    };
    nerv_lua_set_functions(L, functions);
}
