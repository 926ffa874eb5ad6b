/* The text files of speech data in Lua: lines, keyed lists and MLFs. Entries count from 1 here. */
#include "lua/speech.h"
#include "speech/formats/cursor.h"
#include "speech/formats/mlf.h"
#include "speech/io/lines.h"

#include <string.h>

static void release_lines(void *lines) { nerv_lines_close(lines); }
static void release_index(void *index) { nerv_index_free(index); }
static void release_mlf(void *mlf) { nerv_mlf_free(mlf); }

static const nerv_handle_type lines_handle = {"a line reader", sizeof(nerv_lines), release_lines};
const nerv_handle_type nerv_index_handle = {"an index", sizeof(nerv_index), release_index};
const nerv_handle_type nerv_mlf_handle = {"an MLF", sizeof(nerv_mlf), release_mlf};

/* ---- Lines ---- */

static int l_open_lines(lua_State *L) {
    const char *name = nerv_lua_c_string(L, 1, "path");
    NERV_ONCE(L, nerv_lines_open(nerv_lua_push_handle(L, &lines_handle), name, &err));
    return 1;
}

/* lines:read(): the next line that is not blank, and its number. */
static int l_lines_read(lua_State *L) {
    nerv_lines *lines = nerv_lua_handle(L, 1, &lines_handle);
    char *text = NULL;
    if (lines->input.file) NERV_ONCE(L, nerv_lines_next(&text, lines, &err));
    if (!text) nerv_lines_close(lines);
    lua_pushstring(L, text);
    lua_pushnumber(L, (double)lines->number);
    return 2;
}

/* ---- Keys, of an index or an MLF ---- */

static const nerv_names *keys_of(lua_State *L) {
    const nerv_mlf *mlf = luaL_testudata(L, 1, nerv_mlf_handle.name);
    return mlf ? &mlf->keys : &((const nerv_index *)nerv_lua_handle(L, 1, &nerv_index_handle))->keys;
}

static int64_t entry_argument(lua_State *L) { return nerv_lua_integer_in(L, 2, "the entry", 1, keys_of(L)->count) - 1; }

static int l_count(lua_State *L) {
    lua_pushinteger(L, keys_of(L)->count);
    return 1;
}

static int l_key(lua_State *L) {
    lua_pushstring(L, nerv_name(keys_of(L), entry_argument(L)));
    return 1;
}

static int l_find(lua_State *L) {
    const nerv_mlf *mlf = luaL_testudata(L, 1, nerv_mlf_handle.name);
    const char *key = nerv_lua_c_string(L, 2, "key");
    int32_t number = mlf ? nerv_mlf_find(mlf, key) : nerv_names_find(keys_of(L), key);
    lua_pushnil(L);
    if (number >= 0) lua_pushinteger(L, number + 1);
    return 1;
}

/* ---- Indexes ---- */

static int l_new_index(lua_State *L) {
    nerv_lua_push_handle(L, &nerv_index_handle);
    return 1;
}

/* read_list(path, format, allow_pipes, root) */
static int l_read_list(lua_State *L) {
    const char *name = nerv_lua_c_string(L, 1, "path");
    nerv_list_options options = {nerv_lua_choice(L, 2, "format", nerv_list_format_names, NERV_LIST_VALUES),
                                 nerv_lua_flag(L, 3, "allow_pipes"),
                                 lua_isnoneornil(L, 4) ? NULL : nerv_lua_c_string(L, 4, "root")};
    NERV_ONCE(L, nerv_index_read_list(nerv_lua_push_handle(L, &nerv_index_handle), name, &options, &err));
    return 1;
}

/* read_archive(name, content) */
static int l_read_archive(lua_State *L) {
    const char *name = nerv_lua_c_string(L, 1, "path");
    nerv_content content = nerv_lua_choice(L, 2, "content", nerv_content_names, -1);
    NERV_ONCE(L, nerv_index_scan_archive(nerv_lua_push_handle(L, &nerv_index_handle), name, content, &err));
    return 1;
}

/* read_location(location): an index with that one entry, under an empty key. */
static int l_read_location(lua_State *L) {
    const char *given = nerv_lua_c_string(L, 1, "path");
    size_t size = strlen(given) + 1;
    if (size == 1) nerv_lua_reject(L, 1, "path", "a file's name");
    char *location = memcpy(lua_newuserdata(L, size), given, size);
    nerv_list_options options = {.format = NERV_LIST_KALDI_SCRIPT, .allow_pipes = true};
    NERV_ONCE(L, nerv_index_add_location(nerv_lua_push_handle(L, &nerv_index_handle), "", location, &options, &err));
    return 1;
}

/* index:add(key, value) */
static int l_index_add(lua_State *L) {
    NERV_ONCE(L, nerv_index_add(nerv_lua_handle(L, 1, &nerv_index_handle), nerv_lua_c_string(L, 2, "key"),
                                nerv_lua_c_string(L, 3, "value"), 0, NULL, &err));
    return 0;
}

/* index:value(i): the value and the offset. */
static int l_index_value(lua_State *L) {
    const nerv_index *index = nerv_lua_handle(L, 1, &nerv_index_handle);
    int64_t entry = entry_argument(L);
    lua_pushstring(L, nerv_index_value(index, entry));
    lua_pushnumber(L, (double)nerv_index_entry(index, entry)->offset);
    return 2;
}

/* ---- MLFs ---- */

static int l_read_mlf(lua_State *L) {
    const char *name = nerv_lua_c_string(L, 1, "path");
    NERV_ONCE(L, nerv_read_mlf(nerv_lua_push_handle(L, &nerv_mlf_handle), name, &err));
    return 1;
}

static void set_time(lua_State *L, const char *name, int64_t time) {
    if (time < 0) return;
    lua_pushnumber(L, (double)time);
    lua_setfield(L, -2, name);
}

/* mlf:segments(i): a list of {label, start, stop}. */
static int l_mlf_segments(lua_State *L) {
    const nerv_mlf *mlf = nerv_lua_handle(L, 1, &nerv_mlf_handle);
    int64_t count;
    const nerv_segment *segments = nerv_mlf_segments(&count, mlf, entry_argument(L));
    lua_newtable(L);
    for (int i = 0; i < count; i++) {
        lua_createtable(L, 0, 3);
        lua_pushstring(L, nerv_name(&mlf->labels, segments[i].label));
        lua_setfield(L, -2, "label");
        set_time(L, "start", segments[i].start);
        set_time(L, "stop", segments[i].stop);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

/* mlf:frame_labels(i, label_list, period, path): an integer column; `path` serves in messages. */
static int l_mlf_frame_labels(lua_State *L) {
    const nerv_mlf *mlf = nerv_lua_handle(L, 1, &nerv_mlf_handle);
    const nerv_index *label_list = nerv_lua_handle(L, 3, &nerv_index_handle);
    int64_t entry = entry_argument(L), period = nerv_lua_integer_in(L, 4, "period", 1, INT32_MAX), frames;
    const char *path = nerv_lua_c_string(L, 5, "path");
    NERV_ONCE(L, nerv_mlf_frame_count(&frames, mlf, entry, period, &err) || nerv_fail_at(&err, "%s", path));
    int64_t *labels = nerv_lua_push_matrix(L, nerv_lua_host(L), NERV_INT, frames, 1)->data;
    NERV_ONCE(L, nerv_mlf_frame_labels(labels, mlf, entry, period, &label_list->keys, &err) ||
                     nerv_fail_at(&err, "%s", path));
    return 1;
}

void nerv_lua_open_lists(lua_State *L) {
    static const luaL_Reg lines_methods[] = {{"read", l_lines_read}, {NULL, NULL}};
    static const luaL_Reg index_methods[] = {
        {"count", l_count},       {"key", l_key},       {"find", l_find},
        {"value", l_index_value}, {"add", l_index_add}, {NULL, NULL},
    };
    static const luaL_Reg mlf_methods[] = {
        {"count", l_count},
        {"key", l_key},
        {"find", l_find},
        {"segments", l_mlf_segments},
        {"frame_labels", l_mlf_frame_labels},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"open_lines", l_open_lines},
        {"new_index", l_new_index},
        {"read_list", l_read_list},
        {"read_archive", l_read_archive},
        {"read_location", l_read_location},
        {"read_mlf", l_read_mlf},
        {NULL, NULL},
    };
    nerv_lua_define_handle(L, &lines_handle, lines_methods);
    nerv_lua_define_handle(L, &nerv_index_handle, index_methods);
    nerv_lua_define_handle(L, &nerv_mlf_handle, mlf_methods);
    nerv_lua_set_functions(L, functions);
}
