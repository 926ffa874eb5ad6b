/* All of a file, standard input or a command's output, unzipped: as a string, or as a copy on disk. */
#include "lua/speech.h"
#include "speech/io/spool.h"

typedef struct {
    nerv_input input;
    nerv_buffer bytes;
    nerv_spool spool;
} whole_input;

static void release_whole(void *handle) {
    whole_input *whole = handle;
    nerv_input_close(&whole->input);
    nerv_buffer_free(&whole->bytes);
    nerv_spool_close(&whole->spool);
}

static const nerv_handle_type whole_handle = {"a whole input", sizeof(whole_input), release_whole};

static bool read_whole(whole_input *whole, int64_t most, nerv_error *err) {
    nerv_input *in = &whole->input;
    if (most < 0) return nerv_input_append(in, &whole->bytes, -1, err);
    if (!nerv_buffer_reserve(&whole->bytes, most, err)) return false;
    whole->bytes.size = nerv_input_some(in, whole->bytes.data, most);
    if (whole->bytes.size < most) return nerv_input_ended_well(in, err);
    return nerv_spool_input(&whole->spool, &whole->bytes, in, err);
}

/* read_bytes(name [, most]): the bytes. From `most` of them on: "", the path of a copy, and a handle that keeps it. */
static int l_read_bytes(lua_State *L) {
    const char *name = nerv_lua_c_string(L, 1, "path");
    int64_t most = nerv_lua_opt_integer(L, 2, "most", -1);
    whole_input *whole = nerv_lua_push_handle(L, &whole_handle);
    int handle = lua_gettop(L);
    NERV_ONCE(L, (nerv_input_open(&whole->input, name, &err) && read_whole(whole, most, &err)) ||
                     nerv_fail_at(&err, "%s", name));
    lua_pushlstring(L, whole->bytes.data, whole->spool.file ? 0 : whole->bytes.size);
    nerv_input_close(&whole->input);
    nerv_buffer_free(&whole->bytes);
    if (!whole->spool.file) return 1;
    lua_pushstring(L, whole->spool.path);
    lua_pushvalue(L, handle);
    return 3;
}

void nerv_lua_open_inputs(lua_State *L) {
    nerv_lua_define_handle(L, &whole_handle, NULL);
    nerv_lua_set_functions(L, (const luaL_Reg[]){{"read_bytes", l_read_bytes}, {NULL, NULL}});
}
