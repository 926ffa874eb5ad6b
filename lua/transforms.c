/* The C half of nerv.transforms: deltas and CMVN. */
#include "speech/features/transforms.h"
#include "lua/speech.h"

#include <inttypes.h>

/* add_deltas(frames, windows, htk): `windows` lists one for each order. */
static int l_add_deltas(lua_State *L) {
    const nerv_matrix *src = nerv_lua_host_matrix(L, 1, "frames", NERV_FLOAT);
    if (!lua_istable(L, 2) || lua_objlen(L, 2) > NERV_MAX_DELTA_ORDER)
        nerv_lua_raise(L, "the order needs to be from 0 to %d", NERV_MAX_DELTA_ORDER);
    nerv_delta_options options = {.order = (int)lua_objlen(L, 2), .htk = nerv_lua_flag(L, 3, "htk")};
    for (int i = 0; i < options.order; i++) {
        lua_rawgeti(L, 2, i + 1);
        options.windows[i] = (int)nerv_lua_integer_in(L, lua_gettop(L), "window", 1, NERV_MAX_DELTA_WINDOW);
    }
    int64_t ncol = src->ncol * (options.order + 1);
    nerv_add_deltas(nerv_lua_push_matrix(L, nerv_lua_host(L), NERV_FLOAT, src->nrow, ncol), src, &options);
    return 1;
}

static const nerv_matrix *stats_for(lua_State *L, int index, const nerv_matrix *frames) {
    const nerv_matrix *stats = nerv_lua_host_matrix(L, index, "stats", NERV_DOUBLE);
    if (frames->nrow > 0 && (stats->nrow != 2 || stats->ncol != frames->ncol + 1))
        nerv_lua_raise(L, "stats is %" PRId64 " x %" PRId64 "; for %" PRId64 " columns it needs to be 2 x %" PRId64,
                       stats->nrow, stats->ncol, frames->ncol, frames->ncol + 1);
    return stats;
}

/* accumulate_cmvn(frames, stats) */
static int l_accumulate_cmvn(lua_State *L) {
    const nerv_matrix *frames = nerv_lua_host_matrix(L, 1, "frames", NERV_FLOAT), *stats = stats_for(L, 2, frames);
    if (nerv_is_empty(frames)) return 0;
    nerv_accumulate_cmvn(stats, frames);
    nerv_mark_written(stats);
    return 0;
}

/* apply_cmvn(frames, stats, norm_vars) */
static int l_apply_cmvn(lua_State *L) {
    const nerv_matrix *frames = nerv_lua_host_matrix(L, 1, "frames", NERV_FLOAT);
    NERV_TRY(L, nerv_apply_cmvn(frames, stats_for(L, 2, frames), nerv_lua_flag(L, 3, "norm_vars"), &err));
    nerv_mark_written(frames);
    return 0;
}

void nerv_lua_open_transforms(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"add_deltas", l_add_deltas},
        {"accumulate_cmvn", l_accumulate_cmvn},
        {"apply_cmvn", l_apply_cmvn},
        {NULL, NULL},
    };
    nerv_lua_set_functions(L, functions);
}
