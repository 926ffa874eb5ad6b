/* Files that are written in the background, and their checksums. */
#include "speech/writer.h"
#include "lua/handle.h"
#include "lua/state.h"

#include <string.h>
#include <zlib.h>

static void release_writer(void *writer) { nerv_writer_free(writer); }

static const nerv_handle_type WRITER = {"nerv.Writer", sizeof(nerv_writer), release_writer};

static int l_new_writer(lua_State *L) {
    nerv_lua_push_handle(L, &WRITER);
    return 1;
}

static int64_t packed_bytes(const nerv_matrix *m) { return m->nrow * m->ncol * nerv_type_size(m->type); }

static void read_names(lua_State *L, nerv_buffer *names, int list, const char *what) {
    names->size = 0;
    for (int i = 1, count = nerv_lua_list_length(L, list, what); i <= count; i++) {
        lua_rawgeti(L, list, i);
        const char *name = nerv_lua_c_string(L, lua_gettop(L), "a path");
        NERV_TRY(L, nerv_buffer_append(names, name, (int64_t)strlen(name) + 1, &err));
        lua_pop(L, 1);
    }
}

/* The list keeps it alive. */
static const nerv_matrix *matrix_at(lua_State *L, int list, int i) {
    lua_rawgeti(L, list, i);
    const nerv_matrix *m = nerv_lua_matrix(L, lua_gettop(L), "a tensor");
    lua_pop(L, 1);
    return m;
}

static void append_matrices(lua_State *L, nerv_buffer *contents, int list) {
    int count = nerv_lua_list_length(L, list, "the tensors");
    int64_t bytes = 0;
    for (int i = 1; i <= count; i++) bytes += packed_bytes(matrix_at(L, list, i));
    NERV_TRY(L, nerv_buffer_reserve(contents, bytes, &err));
    for (int i = 1; i <= count; i++) {
        const nerv_matrix *m = matrix_at(L, list, i);
        if (contents->size % nerv_type_size(m->type) != 0) nerv_lua_raise(L, "tensor %d would not be aligned", i);
        nerv_matrix copy = nerv_wrap(nerv_lua_host(L), m->type, contents->data + contents->size, m->nrow, m->ncol);
        NERV_TRY(L, nerv_copy(&copy, m, &err));
        contents->size += packed_bytes(m);
    }
}

/* writer:finish() */
static int l_finish(lua_State *L) {
    NERV_ONCE(L, nerv_writer_finish(nerv_lua_handle(L, 1, &WRITER), &err));
    return 0;
}

/* writer:start(header, matrices, checksum_at, paths, obsolete): finishes the last file, and copies the next. */
static int l_start(lua_State *L) {
    enum { HEADER = 2, MATRICES, CHECKSUM_AT, PATHS, OBSOLETE };
    l_finish(L);
    nerv_writer *writer = nerv_lua_handle(L, 1, &WRITER);
    if (lua_type(L, HEADER) != LUA_TSTRING) nerv_lua_reject(L, HEADER, "the header", "a string");
    int64_t size = (int64_t)lua_objlen(L, HEADER);
    writer->checksum_at = nerv_lua_integer_in(L, CHECKSUM_AT, "the checksum's place", 0, size - NERV_CHECKSUM_DIGITS);
    read_names(L, &writer->paths, PATHS, "the paths");
    read_names(L, &writer->obsolete, OBSOLETE, "the obsolete files");
    if (writer->paths.size == 0) nerv_lua_raise(L, "the file needs a path");
    writer->contents.size = 0;
    NERV_TRY(L, nerv_buffer_append(&writer->contents, lua_tostring(L, HEADER), size, &err));
    append_matrices(L, &writer->contents, MATRICES);
    NERV_ONCE(L, nerv_writer_start(writer, &err));
    return 0;
}

static int l_is_busy(lua_State *L) {
    const nerv_writer *writer = nerv_lua_handle(L, 1, &WRITER);
    lua_pushboolean(L, writer->started && !writer->ended);
    return 1;
}

/* crc32(bytes [, before]): of a string or a host matrix, carrying on from that of the bytes before. */
static int l_crc32(lua_State *L) {
    uLong checksum = nerv_lua_opt_integer(L, 2, "the checksum so far", 0);
    if (lua_type(L, 1) == LUA_TSTRING) {
        checksum = crc32_z(checksum, (const Bytef *)lua_tostring(L, 1), lua_objlen(L, 1));
    } else {
        const nerv_matrix *m = nerv_lua_host_matrix(L, 1, "the data", nerv_lua_matrix(L, 1, "the data")->type);
        for (int64_t i = 0; i < m->nrow && m->ncol > 0; i++)
            checksum = crc32_z(checksum, nerv_at(m, i, 0), m->ncol * nerv_type_size(m->type));
    }
    lua_pushnumber(L, (double)checksum);
    return 1;
}

void nerv_lua_open_writer(lua_State *L) {
    static const luaL_Reg methods[] = {{"start", l_start}, {"is_busy", l_is_busy}, {"finish", l_finish}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"new_writer", l_new_writer}, {"crc32", l_crc32}, {NULL, NULL}};
    nerv_lua_define_handle(L, &WRITER, methods);
    nerv_lua_set_functions(L, functions);
}
