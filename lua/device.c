/* Devices, their lanes and recordings. A device is named by its place, "host" or "compute". */
#include "lua/handle.h"
#include "lua/state.h"

static void release_recording(void *recording) { nerv_recording_free(*(nerv_recording **)recording); }

static const nerv_handle_type recording_type = {"nerv.recording", sizeof(nerv_recording *), release_recording};

nerv_device *nerv_lua_host(lua_State *L) { return nerv_lua_state_of(L)->places[NERV_HOST].device; }

nerv_device *nerv_lua_compute(lua_State *L) {
    nerv_lua_state *state = nerv_lua_state_of(L);
    if (!state->places[NERV_COMPUTE].device && state->open_compute) {
        lua_rawgeti(L, LUA_REGISTRYINDEX, state->open_compute);
        lua_call(L, 0, 0);
    }
    if (!state->places[NERV_COMPUTE].device) nerv_lua_raise(L, "no compute device has been opened");
    return state->places[NERV_COMPUTE].device;
}

nerv_place nerv_lua_place_name(lua_State *L, int index) {
    static const char *const names[] = {"host", "compute", NULL};
    return (nerv_place)nerv_lua_choice(L, index, "the place", names, -1);
}

nerv_device *nerv_lua_device(lua_State *L, int index) {
    return nerv_lua_place_name(L, index) == NERV_HOST ? nerv_lua_host(L) : nerv_lua_compute(L);
}

/* on_first_compute(f): f will be called when the compute device is first needed, to call open_compute */
static int l_on_first_compute(lua_State *L) {
    if (!lua_isfunction(L, 1)) nerv_lua_reject(L, 1, "the opener", "a function");
    lua_settop(L, 1);
    nerv_lua_state_of(L)->open_compute = luaL_ref(L, LUA_REGISTRYINDEX);
    return 0;
}

/* open_compute([gpu index, wraps]) -> true, or false and why there is no GPU; without an index it opens the CPU */
static int l_open_compute(lua_State *L) {
    nerv_device **device = &nerv_lua_state_of(L)->places[NERV_COMPUTE].device;
    int64_t index = nerv_lua_opt_integer(L, 1, "the GPU's number", -1);
    if (*device) nerv_lua_raise(L, "the device %s is already in use", nerv_info(*device)->name);
    nerv_error err;
    if (!(index < 0 ? nerv_open_host(device, &err)
                    : nerv_open_cuda(device, (int)nerv_min(index, INT32_MAX), lua_toboolean(L, 2), &err)))
        nerv_lua_raise_file_error(L, &err); /* no script calls this by name */
    lua_pushboolean(L, *device != NULL);
    if (!*device) {
        lua_pushstring(L, err.message);
        return 2;
    }
    nerv_set_threads(*device, nerv_info(nerv_lua_host(L))->threads);
    return 1;
}

/* compute_is_open() -> boolean */
static int l_compute_is_open(lua_State *L) {
    lua_pushboolean(L, nerv_lua_state_of(L)->places[NERV_COMPUTE].device != NULL);
    return 1;
}

/* make_current(): see nerv_make_current; for a state that moves between threads, or shares one */
static int l_make_current(lua_State *L) {
    nerv_device *device = nerv_lua_state_of(L)->places[NERV_COMPUTE].device;
    if (device) nerv_make_current(device);
    return 0;
}

/* set_threads(n) */
static int l_set_threads(lua_State *L) {
    int64_t threads = nerv_lua_integer_in(L, 1, "the number of threads", 1, NERV_MAX_THREADS);
    nerv_lua_state *state = nerv_lua_state_of(L);
    for (int place = 0; place < NERV_PLACE_COUNT; place++)
        if (state->places[place].device) nerv_set_threads(state->places[place].device, (int)threads);
    return 0;
}

/* device_info(place) -> the fields of nerv_device_info, and `is_gpu` */
static int l_device_info(lua_State *L) {
    const nerv_device *device = nerv_lua_device(L, 1);
    const nerv_device_info *info = nerv_info(device);
    lua_newtable(L);
#define FIELD(kind, name, value) lua_push##kind(L, value), lua_setfield(L, -2, name)
    FIELD(string, "name", info->name);
    FIELD(string, "hardware", info->hardware);
    FIELD(string, "libraries", info->libraries);
    FIELD(string, "uuid", info->uuid);
    FIELD(boolean, "is_gpu", !nerv_is_host(device));
    FIELD(boolean, "fast_tf32", info->fast_tf32);
    FIELD(boolean, "fast_bf16", info->fast_bf16);
    FIELD(number, "threads", info->threads);
    FIELD(number, "live_bytes", (double)info->live_bytes);
    FIELD(number, "pool_bytes", (double)info->pool_bytes);
    FIELD(number, "peak_bytes", (double)info->peak_bytes);
    FIELD(number, "allocations", (double)info->allocations);
#undef FIELD
    return 1;
}

/* wait(place) */
static int l_wait(lua_State *L) {
    nerv_device *device = nerv_lua_device(L, 1);
    NERV_TRY(L, nerv_wait(device, &err));
    return 0;
}

/* mark_range(place [, name]) */
static int l_mark_range(lua_State *L) {
    nerv_mark_range(nerv_lua_device(L, 1), lua_tostring(L, 2));
    return 0;
}

static int lane_argument(lua_State *L) {
    return (int)nerv_max(-1, nerv_min(nerv_lua_integer(L, 2, "the lane"), INT32_MAX));
}

/* use_lane(place, lane) */
static int l_use_lane(lua_State *L) {
    NERV_TRY(L, nerv_use_lane(nerv_lua_device(L, 1), lane_argument(L), &err));
    return 0;
}

/* join_lane(place, lane) */
static int l_join_lane(lua_State *L) {
    NERV_TRY(L, nerv_join_lane(nerv_lua_device(L, 1), lane_argument(L), &err));
    return 0;
}

/* record(place, f) -> a recording of the ops that f calls, which have not run */
static int l_record(lua_State *L) {
    nerv_device *device = nerv_lua_device(L, 1);
    if (!lua_isfunction(L, 2)) nerv_lua_reject(L, 2, "the step", "a function");
    lua_settop(L, 2);
    nerv_recording **recording = nerv_lua_push_handle(L, &recording_type);
    lua_pushvalue(L, 2);
    NERV_TRY(L, nerv_record_begin(device, &err));
    int status = lua_pcall(L, 0, 0, 0);
    nerv_error err;
    bool recorded = nerv_record_end(recording, device, &err);
    if (status != 0) return lua_error(L);
    if (!recorded) nerv_lua_raise(L, "%s", err.message);
    return 1;
}

/* replay(recording) */
static int l_replay(lua_State *L) {
    nerv_recording **recording = nerv_lua_handle(L, 1, &recording_type);
    NERV_TRY(L, nerv_replay(*recording, &err));
    return 0;
}

void nerv_lua_open_devices(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"on_first_compute", l_on_first_compute},
        {"open_compute", l_open_compute},
        {"compute_is_open", l_compute_is_open},
        {"make_current", l_make_current},
        {"set_threads", l_set_threads},
        {"device_info", l_device_info},
        {"wait", l_wait},
        {"mark_range", l_mark_range},
        {"use_lane", l_use_lane},
        {"join_lane", l_join_lane},
        {"record", l_record},
        {"replay", l_replay},
        {NULL, NULL},
    };
    nerv_lua_set_functions(L, functions);
    lua_pushinteger(L, NERV_LANE_COUNT);
    lua_setfield(L, -2, "lane_count");
    nerv_lua_define_handle(L, &recording_type, NULL);
}
