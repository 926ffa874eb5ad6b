/* `require "nerv.core"`: the state, and the list of the binding's parts. */
#include "lua/speech.h"
#include "lua/state.h"

#include <time.h>

/* Finalizers run in reverse order of creation. Only a matrix that one of them has made outlives this. */
static int close_state(lua_State *L) {
    nerv_lua_state *state = lua_touserdata(L, 1);
    if (state->closed) return 0;
    state->closed = true;
    for (int place = NERV_PLACE_COUNT - 1; place >= 0; place--) nerv_close(state->places[place].device);
    return 0;
}

static void create_state(lua_State *L) {
    nerv_lua_state *state = lua_newuserdata(L, sizeof *state);
    *state = (nerv_lua_state){0};
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, close_state);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    nerv_error err;
    if (!nerv_open_host(&state->places[NERV_HOST].device, &err)) luaL_error(L, "%s", err.message);
    lua_setfield(L, LUA_REGISTRYINDEX, NERV_STATE_KEY);
}

/* where() -> "file:line: " of the user's code that is running, or "" */
static int l_where(lua_State *L) {
    nerv_lua_push_where(L);
    return 1;
}

/* now() -> seconds on a clock that never steps back */
static int l_now(lua_State *L) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    lua_pushnumber(L, (double)time.tv_sec + 1e-9 * (double)time.tv_nsec);
    return 1;
}

__attribute__((visibility("default"))) int luaopen_nerv_core(lua_State *L);

int luaopen_nerv_core(lua_State *L) {
    static const luaL_Reg functions[] = {{"where", l_where}, {"now", l_now}, {NULL, NULL}};
    lua_getfield(L, LUA_REGISTRYINDEX, NERV_STATE_KEY);
    if (lua_isnil(L, -1)) create_state(L); /* matrices may outlive a module that is loaded again */
    lua_newtable(L);
    lua_pushliteral(L, NERV_VERSION);
    lua_setfield(L, -2, "version");
    nerv_lua_set_functions(L, functions);
    nerv_lua_open_devices(L);
    nerv_lua_open_matrices(L);
    nerv_lua_open_training(L);
    nerv_lua_open_layouts(L);
    nerv_lua_open_attention(L);
    nerv_lua_open_ctc(L);
    nerv_lua_open_depthwise(L);
    nerv_lua_open_expressions(L);
    nerv_lua_open_frames(L);
    nerv_lua_open_norms(L);
    nerv_lua_open_layer_norm(L);
    nerv_lua_open_recurrent(L);
    nerv_lua_open_ranks(L);
    nerv_lua_open_files(L);
    nerv_lua_open_json(L);
    nerv_lua_open_writer(L);
    nerv_lua_open_encodings(L);
    nerv_lua_open_signals(L);
    nerv_lua_open_sparse(L);
    nerv_lua_open_audio(L);
    nerv_lua_open_features(L);
    nerv_lua_open_transforms(L);
    nerv_lua_open_lists(L);
    nerv_lua_open_inputs(L);
    nerv_lua_open_words(L);
    nerv_lua_open_archives(L);
    nerv_lua_open_decoder(L);
    nerv_lua_open_acoustics(L);
    nerv_lua_open_loader(L);
    return 1;
}
