/* The C half of nerv.kaldi and nerv.htk: cursors that read objects, and sinks that write them. */
#include "lua/speech.h"
#include "speech/formats/cursor.h"
#include "speech/io/sink.h"

typedef struct {
    nerv_cursor cursor;
    nerv_content content;
} reader;

typedef struct {
    nerv_sink sink;
    nerv_encoding encoding;
    nerv_buffer bytes;
} writer;

static void release_reader(void *handle) { nerv_cursor_free(&((reader *)handle)->cursor); }

static void release_writer(void *handle) {
    nerv_sink_discard(&((writer *)handle)->sink);
    nerv_buffer_free(&((writer *)handle)->bytes);
}

static const nerv_handle_type reader_handle = {"a cursor", sizeof(reader), release_reader};
static const nerv_handle_type writer_handle = {"a sink", sizeof(writer), release_writer};

/* ---- Reading ---- */

/* open_cursor(content, archive): without an archive, it serves for seeking. */
static int l_open_cursor(lua_State *L) {
    nerv_content content = nerv_lua_choice(L, 1, "content", nerv_content_names, -1);
    const char *archive = lua_isnoneornil(L, 2) ? NULL : nerv_lua_c_string(L, 2, "path");
    reader *r = nerv_lua_push_handle(L, &reader_handle);
    r->content = content;
    if (archive) NERV_ONCE(L, nerv_cursor_open(&r->cursor, archive, &err));
    return 1;
}

/* cursor:next(): the next key, or nil. */
static int l_next(lua_State *L) {
    reader *r = nerv_lua_handle(L, 1, &reader_handle);
    NERV_ONCE(L, nerv_cursor_next(&r->cursor, r->content, &err));
    lua_pushstring(L, r->cursor.key.size > 0 ? r->cursor.key.data : NULL);
    return 1;
}

/* cursor:seek(index, i): the rows, the columns, and the rows that were cut from the entry's range. */
static int l_seek(lua_State *L) {
    reader *r = nerv_lua_handle(L, 1, &reader_handle);
    const nerv_index *index = nerv_lua_handle(L, 2, &nerv_index_handle);
    int64_t entry = nerv_lua_integer_in(L, 3, "the entry", 1, index->keys.count) - 1;
    NERV_ONCE(L, nerv_cursor_seek(&r->cursor, index, entry, r->content, &err));
    lua_pushnumber(L, (double)r->cursor.extent.nrow);
    lua_pushnumber(L, (double)r->cursor.extent.ncol);
    lua_pushnumber(L, (double)r->cursor.rows_cut);
    return 3;
}

/* cursor:read(type): the current object, and for HTK its kind and period. A WAV file comes as a string. */
static int l_read(lua_State *L) {
    reader *r = nerv_lua_handle(L, 1, &reader_handle);
    const nerv_object *object = &r->cursor.object;
    if (r->content == NERV_CONTENT_WAV) {
        lua_pushlstring(L, object->payload.size > 0 ? object->payload.data : "", object->payload.size);
        return 1;
    }
    nerv_type type =
        nerv_lua_choice(L, 2, "type", nerv_type_names, r->content == NERV_CONTENT_ALIGNMENT ? NERV_INT : NERV_FLOAT);
    const nerv_matrix *m =
        nerv_lua_push_matrix(L, nerv_lua_host(L), type, r->cursor.extent.nrow, r->cursor.extent.ncol);
    NERV_ONCE(L, nerv_cursor_decode(m, &r->cursor, &err));
    if (r->content != NERV_CONTENT_HTK) return 1;
    lua_pushinteger(L, object->htk.kind);
    lua_pushinteger(L, object->htk.period);
    return 3;
}

static int l_close_cursor(lua_State *L) {
    release_reader(nerv_lua_handle(L, 1, &reader_handle));
    return 0;
}

/* ---- Writing ---- */

static int64_t integer_field(lua_State *L, const char *name, int64_t least, int64_t most) {
    int field = nerv_lua_field(L, 2, name);
    return lua_isnil(L, field) ? least : nerv_lua_integer_in(L, field, name, least, most);
}

/* open_sink(name, {content, text, compress, kind, period}) */
static int l_open_sink(lua_State *L) {
    lua_settop(L, 2);
    const char *name = nerv_lua_c_string(L, 1, "path");
    nerv_encoding encoding = {
        .content =
            nerv_lua_choice(L, nerv_lua_field(L, 2, "content"), "content", nerv_content_names, NERV_CONTENT_MATRIX),
        .text = nerv_lua_flag(L, nerv_lua_field(L, 2, "text"), "text"),
        .compression = integer_field(L, "compress", NERV_UNCOMPRESSED, NERV_COMPRESS_ZERO_TO_ONE),
        .htk_period = (int32_t)integer_field(L, "period", 1, INT32_MAX),
        .htk_kind = (uint16_t)integer_field(L, "kind", 0, UINT16_MAX),
    };
    writer *w = nerv_lua_push_handle(L, &writer_handle);
    w->encoding = encoding;
    NERV_ONCE(L, nerv_sink_open(&w->sink, name, &err));
    w->sink.file.unsynced = encoding.content == NERV_CONTENT_HTK; /* a file for each utterance would mostly wait */
    return 1;
}

/* sink:write(prefix, matrix): writes the text and then the matrix, if any, and returns the matrix's offset.
 * Nothing is written if the matrix is refused. */
static int l_write(lua_State *L) {
    writer *w = nerv_lua_handle(L, 1, &writer_handle);
    const char *prefix = nerv_lua_c_string(L, 2, "text");
    const nerv_matrix *m = nerv_lua_opt_matrix(L, 3, "value");
    if (m && !nerv_is_host(m->device)) {
        const nerv_matrix *copy = nerv_lua_push_matrix(L, nerv_lua_host(L), m->type, m->nrow, m->ncol);
        NERV_TRY(L, nerv_copy(copy, m, &err));
        m = copy;
    }
    if (!w->sink.stream) nerv_lua_raise(L, "the output is closed");
    w->bytes.size = 0;
    NERV_ONCE(L, nerv_buffer_append(&w->bytes, prefix, (int64_t)lua_objlen(L, 2), &err));
    lua_pushnumber(L, (double)(w->sink.offset + w->bytes.size));
    if (m)
        NERV_ONCE(L, nerv_encode_object(&w->bytes, m, &w->encoding, &err) ||
                         nerv_fail_at(&err, *prefix ? "%s: key \"%.*s\"" : "%s", w->sink.name,
                                      (int)lua_objlen(L, 2) - 1, prefix));
    NERV_ONCE(L, nerv_sink_write(&w->sink, w->bytes.data, w->bytes.size, &err));
    return 1;
}

static int l_flush(lua_State *L) {
    NERV_ONCE(L, nerv_sink_flush(&((writer *)nerv_lua_handle(L, 1, &writer_handle))->sink, &err));
    return 0;
}

static int l_close_sink(lua_State *L) {
    NERV_ONCE(L, nerv_sink_close(&((writer *)nerv_lua_handle(L, 1, &writer_handle))->sink, &err));
    return 0;
}

static int l_discard(lua_State *L) {
    release_writer(nerv_lua_handle(L, 1, &writer_handle));
    return 0;
}

void nerv_lua_open_archives(lua_State *L) {
    static const luaL_Reg reader_methods[] = {
        {"next", l_next}, {"seek", l_seek}, {"read", l_read}, {"close", l_close_cursor}, {NULL, NULL},
    };
    static const luaL_Reg writer_methods[] = {
        {"write", l_write}, {"flush", l_flush}, {"close", l_close_sink}, {"discard", l_discard}, {NULL, NULL},
    };
    static const luaL_Reg functions[] = {{"open_cursor", l_open_cursor}, {"open_sink", l_open_sink}, {NULL, NULL}};
    nerv_lua_define_handle(L, &reader_handle, reader_methods);
    nerv_lua_define_handle(L, &writer_handle, writer_methods);
    nerv_lua_set_functions(L, functions);
}
