/* The C half of nerv.fs, nerv.safetensors and nerv.chunk_file: directories, atomic output, and matrices as
 * bytes or text. */
#include "speech/file.h"
#include "lua/handle.h"
#include "lua/state.h"
#include "speech/matrix_text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <lualib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *path_argument(lua_State *L) { return nerv_lua_c_string(L, 1, "the path"); }

/* m itself if it is a host matrix of this type; otherwise pushes such a copy. */
static const nerv_matrix *on_host(lua_State *L, const nerv_matrix *m, nerv_type type) {
    if (nerv_is_host(m->device) && m->type == type) return m;
    const nerv_matrix *copy = nerv_lua_push_matrix(L, nerv_lua_host(L), type, m->nrow, m->ncol);
    NERV_TRY(L, nerv_copy(copy, m, &err));
    return copy;
}

/* ---- Paths ---- */

/* file_kind(path): "directory", "file" for anything else that exists, or nil; and whether it is a regular file. */
static int l_file_kind(lua_State *L) {
    struct stat status;
    if (stat(path_argument(L), &status) != 0) return 0;
    lua_pushstring(L, S_ISDIR(status.st_mode) ? "directory" : "file");
    lua_pushboolean(L, S_ISREG(status.st_mode));
    return 2;
}

/* file_identity(path): a string that is the same for every name of a file or directory, or nil if there is none. */
static int l_file_identity(lua_State *L) {
    struct stat status;
    if (stat(path_argument(L), &status) != 0) return 0;
    uint64_t identity[] = {status.st_dev, status.st_ino};
    lua_pushlstring(L, (const char *)identity, sizeof identity);
    return 1;
}

static int l_make_directories(lua_State *L) {
    NERV_ONCE(L, nerv_make_directories(path_argument(L), &err));
    return 0;
}

/* make_executable(path): for all who may read it. */
static int l_make_executable(lua_State *L) {
    const char *path = path_argument(L);
    struct stat status;
    if (stat(path, &status) != 0 || chmod(path, status.st_mode | (status.st_mode & 0444) >> 2) != 0)
        nerv_lua_raise(L, "cannot make %s executable: %s", path, strerror(errno));
    return 0;
}

static void close_directory(void *handle) {
    DIR **directory = handle;
    if (*directory) closedir(*directory);
    *directory = NULL;
}

static const nerv_handle_type DIRECTORY = {"nerv.Directory", sizeof(DIR *), close_directory};

/* list_directory(path): the names in it, in no order. */
static int l_list_directory(lua_State *L) {
    const char *path = path_argument(L);
    DIR **directory = nerv_lua_push_handle(L, &DIRECTORY);
    *directory = opendir(path);
    NERV_ONCE(L, *directory || nerv_fail(&err, "cannot list %s: %m", path));
    lua_newtable(L);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(*directory));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        lua_pushstring(L, entry->d_name);
        lua_rawseti(L, -2, ++count);
    }
    close_directory(directory);
    return 1;
}

static int l_is_terminal(lua_State *L) {
    lua_pushboolean(L, isatty((int)nerv_lua_integer(L, 1, "descriptor")));
    return 1;
}

static FILE *file_argument(lua_State *L) {
    FILE **file = luaL_checkudata(L, 1, LUA_FILEHANDLE);
    if (!*file) nerv_lua_raise(L, "the file is closed");
    return *file;
}

/* lock_file(file): false if another holds its lock, which lasts until the file is closed or the process has died.
 * A file system without locks refuses nobody. */
static int l_lock_file(lua_State *L) {
    int descriptor = fileno(file_argument(L));
    (void)fcntl(descriptor, F_SETFD, FD_CLOEXEC); /* or a command that outlives us would keep it */
    lua_pushboolean(L, flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK);
    return 1;
}

/* ---- Atomic output ---- */

static void discard_output(void *out) { nerv_output_discard(out); }

static const nerv_handle_type OUTPUT = {"nerv.Output", sizeof(nerv_output), discard_output};

static int l_open_output(lua_State *L) {
    const char *path = path_argument(L);
    nerv_output *out = nerv_lua_push_handle(L, &OUTPUT);
    NERV_ONCE(L, nerv_output_open(out, path, &err));
    return 1;
}

static nerv_output *open_output_argument(lua_State *L) {
    nerv_output *out = nerv_lua_handle(L, 1, &OUTPUT);
    if (!out->stream) nerv_lua_raise(L, "the file is closed");
    return out;
}

static int l_output_write(lua_State *L) {
    if (lua_type(L, 2) != LUA_TSTRING) nerv_lua_reject(L, 2, "text", "a string");
    NERV_ONCE(L, nerv_output_write(open_output_argument(L), lua_tostring(L, 2), lua_objlen(L, 2), &err));
    return 0;
}

/* output:write_elements(m): m's bytes, packed by row. */
static int l_output_write_elements(lua_State *L) {
    const nerv_matrix *m = nerv_lua_matrix(L, 2, "matrix");
    m = on_host(L, m, m->type);
    nerv_output *out = open_output_argument(L);
    for (int64_t i = 0; i < m->nrow && m->ncol > 0; i++)
        NERV_ONCE(L, nerv_output_write(out, nerv_at(m, i, 0), m->ncol * nerv_type_size(m->type), &err));
    return 0;
}

static int l_output_commit(lua_State *L) {
    NERV_ONCE(L, nerv_output_commit(open_output_argument(L), &err));
    return 0;
}

static int l_output_discard(lua_State *L) {
    nerv_output_discard(nerv_lua_handle(L, 1, &OUTPUT));
    return 0;
}

/* ---- Matrices as bytes or text ---- */

/* read_elements(file, type, nrow, ncol, computes): a matrix from a Lua file's next bytes, or nil if they run out. It
 * is the host's, unless it `computes` and the compute device is a CPU. */
static int l_read_elements(lua_State *L) {
    FILE *file = file_argument(L);
    nerv_type type = nerv_lua_choice(L, 2, "type", nerv_type_names, -1);
    int64_t nrow = nerv_lua_integer(L, 3, "nrow"), ncol = nerv_lua_integer(L, 4, "ncol");
    nerv_device *device =
        lua_toboolean(L, 5) && nerv_is_host(nerv_lua_compute(L)) ? nerv_lua_compute(L) : nerv_lua_host(L);
    const nerv_matrix *m = nerv_lua_push_matrix(L, device, type, nrow, ncol);
    size_t count = nrow * ncol;
    if (count > 0 && fread(m->data, nerv_type_size(type), count, file) != count) lua_pushnil(L);
    return 1;
}

static int l_format_elements(lua_State *L) {
    const nerv_matrix *m = nerv_lua_matrix(L, 1, "matrix");
    m = on_host(L, m, nerv_real_type(m->type));
    char *text = lua_newuserdata(L, nerv_text_capacity(m));
    lua_pushlstring(L, text, nerv_format_elements(text, m));
    return 1;
}

/* parse_elements(m, text, offset): fills m. Returns the offset reached and, if that is a fault, its message. */
static int l_parse_elements(lua_State *L) {
    const nerv_matrix *m = nerv_lua_matrix(L, 1, "matrix");
    if (lua_type(L, 2) != LUA_TSTRING) nerv_lua_reject(L, 2, "text", "a string");
    int64_t offset = nerv_lua_integer(L, 3, "offset");
    if (offset < 0 || offset > (int64_t)lua_objlen(L, 2)) nerv_lua_reject(L, 3, "offset", "inside the text");

    const nerv_matrix *host = on_host(L, m, nerv_real_type(m->type));
    const char *text = lua_tostring(L, 2), *cursor = text + offset;
    nerv_error fault;
    bool parsed = nerv_parse_elements(host, &cursor, &fault);
    if (parsed && host != m) NERV_TRY(L, nerv_copy(m, host, &err));
    lua_pushnumber(L, (double)(cursor - text));
    lua_pushstring(L, parsed ? NULL : fault.message);
    return 2;
}

void nerv_lua_open_files(lua_State *L) {
    static const luaL_Reg output_methods[] = {
        {"write", l_output_write},
        {"write_elements", l_output_write_elements},
        {"commit", l_output_commit},
        {"discard", l_output_discard},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"file_kind", l_file_kind},
        {"file_identity", l_file_identity},
        {"make_directories", l_make_directories},
        {"make_executable", l_make_executable},
        {"list_directory", l_list_directory},
        {"is_terminal", l_is_terminal},
        {"lock_file", l_lock_file},
        {"open_output", l_open_output},
        {"read_elements", l_read_elements},
        {"format_elements", l_format_elements},
        {"parse_elements", l_parse_elements},
        {NULL, NULL},
    };
    nerv_lua_define_handle(L, &DIRECTORY, NULL);
    nerv_lua_define_handle(L, &OUTPUT, output_methods);
    nerv_lua_set_functions(L, functions);
}
