/* The C half of nerv.Features: fbank and MFCC. */
#include "speech/features/features.h"
#include "lua/speech.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static void release_features(void *features) { nerv_features_free(features); }
static void release_spans(void *spans) { free(*(nerv_utterance_span **)spans); }

typedef struct {
    nerv_feature_job *jobs;
    int64_t count;
} job_list;

/* Also called as soon as the frames have been copied: the collector does not know how large they are. */
static void release_jobs(void *handle) {
    job_list *list = handle;
    for (int64_t i = 0; i < list->count; i++) nerv_feature_job_free(&list->jobs[i]);
    free(list->jobs);
    *list = (job_list){0};
}

const nerv_handle_type nerv_features_handle = {"feature tables", sizeof(nerv_features), release_features};
static const nerv_handle_type spans_handle = {"utterance spans", sizeof(nerv_utterance_span *), release_spans};
static const nerv_handle_type jobs_handle = {"feature jobs", sizeof(job_list), release_jobs};

/* ---- Options ---- */

static double get_double(lua_State *L, int index, const char *name) { return nerv_lua_number(L, index, name); }
static bool get_flag(lua_State *L, int index, const char *name) { return nerv_lua_flag(L, index, name); }

static int get_int(lua_State *L, int index, const char *name) {
    return (int)nerv_lua_integer_in(L, index, name, INT_MIN, INT_MAX);
}

static nerv_window get_window(lua_State *L, int index, const char *name) {
    return nerv_lua_choice(L, index, name, nerv_window_names, -1);
}

static void push_window(lua_State *L, nerv_window window) { lua_pushstring(L, nerv_window_names[window]); }

/* clang-format off */
#define GETTER(x) _Generic(x, double: get_double, bool: get_flag, int: get_int, nerv_window: get_window)
#define PUSHER(x) _Generic(x, double: lua_pushnumber, bool: lua_pushboolean, int: lua_pushinteger, nerv_window: push_window)
/* clang-format on */

static bool is_mfcc(lua_State *L, int index) {
    return nerv_lua_choice(L, index, "type", (const char *const[]){"fbank", "mfcc", NULL}, -1);
}

/* feature_defaults(type): every option of that type. */
static int l_feature_defaults(lua_State *L) {
    bool mfcc = is_mfcc(L, 1);
    nerv_feature_options options = nerv_default_feature_options(mfcc);
    lua_newtable(L);
#define FEATURE_OPTION(type, name, fallback, applies)                                                                  \
    if (applies) {                                                                                                     \
        PUSHER(options.name)(L, options.name);                                                                         \
        lua_setfield(L, -2, #name);                                                                                    \
    }
#include "speech/features/options.def"
#undef FEATURE_OPTION
    return 1;
}

/* Features(options): the tables, the number of columns, and a frame's length, shift and first start in samples. */
static int l_features(lua_State *L) {
    nerv_feature_options options = nerv_default_feature_options(is_mfcc(L, nerv_lua_field(L, 1, "type")));
#define FEATURE_OPTION(type, name, fallback, applies)                                                                  \
    if (!lua_isnil(L, nerv_lua_field(L, 1, #name))) options.name = GETTER(options.name)(L, lua_gettop(L), #name);      \
    lua_pop(L, 1);
#include "speech/features/options.def"
#undef FEATURE_OPTION
    nerv_features *features = nerv_lua_push_handle(L, &nerv_features_handle);
    NERV_TRY(L, nerv_features_init(features, &options, &err));
    lua_pushinteger(L, features->dim);
    lua_pushinteger(L, features->frame_length);
    lua_pushinteger(L, features->frame_shift);
    lua_pushinteger(L, features->first_start);
    return 5;
}

/* ---- Features ---- */

/* The dither key of the utterance with this number, from 0. */
static uint64_t dither_key(lua_State *L, int seed_index, int64_t number) {
    return nerv_derive_key(nerv_lua_opt_integer(L, seed_index, "seed", 0), number);
}

static void set_number(lua_State *L, int table, int position, double value) {
    lua_pushnumber(L, value);
    lua_rawseti(L, table, position);
}

/* Takes a row of floats, or a string of 16-bit samples. Returns the device that their features belong on. */
static nerv_device *samples_at(lua_State *L, int index, nerv_packed_audio *audio) {
    if (lua_type(L, index) == LUA_TSTRING) {
        int64_t bytes = (int64_t)lua_objlen(L, index);
        if (bytes % 2 != 0) nerv_lua_raise(L, "samples has %" PRId64 " bytes; it needs two for each", bytes);
        *audio = (nerv_packed_audio){.samples = lua_tostring(L, index), .pcm = true, .sample_count = bytes / 2};
        return nerv_lua_compute(L);
    }
    const nerv_matrix *m = nerv_lua_matrix(L, index, "samples");
    if (m->type != NERV_FLOAT) nerv_lua_raise(L, "samples holds %s; it needs to hold float", nerv_type_names[m->type]);
    if (m->nrow != 1) nerv_lua_raise(L, "samples has %" PRId64 " rows; it needs one", m->nrow);
    *audio = (nerv_packed_audio){.samples = m->data, .sample_count = m->ncol};
    return m->device;
}

static int64_t offset_at(lua_State *L, int list, int position, int64_t least, int64_t most) {
    lua_rawgeti(L, list, position);
    int64_t offset = nerv_lua_integer_in(L, lua_gettop(L), "an offset", least, most);
    lua_pop(L, 1);
    return offset;
}

/* tables:compute(samples, offsets, seed, first): the packed frames and their offsets. `first` numbers the first
 * utterance; without `offsets` there is one. */
static int l_compute(lua_State *L) {
    const nerv_features *features = nerv_lua_handle(L, 1, &nerv_features_handle);
    lua_settop(L, 5);
    nerv_packed_audio audio;
    nerv_device *device = samples_at(L, 2, &audio);
    bool whole = lua_isnil(L, 3);
    if (!whole && !(lua_istable(L, 3) && lua_objlen(L, 3) > 0)) nerv_lua_reject(L, 3, "offsets", "a list, not empty");
    int count = whole ? 1 : (int)lua_objlen(L, 3) - 1;
    int64_t first = nerv_lua_opt_integer(L, 5, "first", 0), nrow = 0;
    nerv_utterance_span **spans = nerv_lua_push_handle(L, &spans_handle);
    audio.utterances = *spans = calloc(count + 1, sizeof **spans);
    audio.utterance_count = count;
    if (!*spans) nerv_lua_raise(L, "out of memory for %d utterances", count);

    lua_createtable(L, count + 1, 0);
    int rows = lua_gettop(L);
    set_number(L, rows, 1, 0);
    for (int i = 0; i < count; i++) {
        int64_t start = whole ? 0 : offset_at(L, 3, i + 1, 0, audio.sample_count);
        int64_t stop = whole ? audio.sample_count : offset_at(L, 3, i + 2, start, audio.sample_count);
        (*spans)[i] = (nerv_utterance_span){start, stop - start, nrow, dither_key(L, 4, (uint64_t)first + i)};
        nrow += nerv_frame_count(features, stop - start);
        set_number(L, rows, i + 2, (double)nrow);
    }
    const nerv_matrix *frames = nerv_lua_push_matrix(L, device, NERV_FLOAT, nrow, features->dim);
    NERV_TRY(L, nerv_compute_packed(frames, features, &audio, &err));
    lua_insert(L, rows);
    return 2;
}

/* tables:compute_part(samples, skipped, seed, number): see nerv_compute_part; `number` is the utterance's. */
static int l_compute_part(lua_State *L) {
    const nerv_features *features = nerv_lua_handle(L, 1, &nerv_features_handle);
    const nerv_matrix *samples = nerv_lua_host_samples(L, 2);
    int64_t skipped = nerv_lua_integer_in(L, 3, "skipped", 0, INT64_MAX / 2);
    uint64_t key = dither_key(L, 4, nerv_lua_opt_integer(L, 5, "number", 0));
    nerv_device *host = nerv_lua_host(L);
    const nerv_matrix *frames =
        nerv_lua_push_matrix(L, host, NERV_FLOAT, nerv_frame_count(features, samples->ncol), features->dim);
    NERV_TRY(L, nerv_compute_part(frames->data, features, samples->data, samples->ncol, skipped, key,
                                  nerv_info(host)->threads, &err));
    return 1;
}

/* Pushes the packed frames, their offsets, the seconds of each job, and the messages of those that failed. Without a
 * `dim`, the jobs hold samples, which make one row. */
static void push_results(lua_State *L, const job_list *list, int dim) {
    int64_t total = 0, row = 0, width = dim ? dim : 1;
    for (int i = 0; i < list->count; i++) total += list->jobs[i].frame_count;
    float *packed = nerv_lua_push_matrix(L, nerv_lua_host(L), NERV_FLOAT, dim ? total : 1, dim ? dim : total)->data;
    int offsets = lua_gettop(L) + 1, seconds = offsets + 1, failures = offsets + 2;
    while (lua_gettop(L) < failures) lua_newtable(L);
    set_number(L, offsets, 1, 0);
    for (int i = 0; i < list->count; i++) {
        const nerv_feature_job *job = &list->jobs[i];
        if (job->frame_count > 0) memcpy(packed + row * width, job->frames, job->frame_count * width * sizeof(float));
        row += job->frame_count;
        set_number(L, offsets, i + 2, (double)row);
        set_number(L, seconds, i + 1, job->seconds);
        lua_pushstring(L, job->failed ? job->err.message : NULL);
        lua_rawseti(L, failures, i + 1);
    }
}

/* tables:compute_files(sources, seed, first, only_read), where `first` numbers the first source; see push_results. */
static int l_compute_files(lua_State *L) {
    const nerv_features *features = nerv_lua_handle(L, 1, &nerv_features_handle);
    if (!lua_istable(L, 2)) nerv_lua_reject(L, 2, "paths", "a list");
    lua_settop(L, 5);
    bool only_read = lua_toboolean(L, 5);
    int count = (int)lua_objlen(L, 2);
    uint64_t first = nerv_lua_opt_integer(L, 4, "first", 0);
    job_list *list = nerv_lua_push_handle(L, &jobs_handle);
    list->jobs = calloc(count + 1, sizeof *list->jobs);
    if (!list->jobs) nerv_lua_raise(L, "out of memory for %d files", count);
    list->count = count;
    for (int i = 0; i < count; i++) {
        lua_rawgeti(L, 2, i + 1);
        list->jobs[i] =
            (nerv_feature_job){.source = nerv_lua_audio_source(L, lua_gettop(L)), .key = dither_key(L, 3, first + i)};
        list->jobs[i].only_reads = only_read;
        lua_pop(L, 1);
    }
    nerv_run_feature_jobs(list->jobs, count, features, nerv_info(nerv_lua_host(L))->threads);
    push_results(L, list, only_read ? 0 : features->dim);
    release_jobs(list);
    return 4;
}

void nerv_lua_open_features(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"compute", l_compute}, {"compute_part", l_compute_part}, {"compute_files", l_compute_files}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"feature_defaults", l_feature_defaults},
        {"Features", l_features},
        {NULL, NULL},
    };
    nerv_lua_define_handle(L, &nerv_features_handle, methods);
    nerv_lua_define_handle(L, &spans_handle, NULL);
    nerv_lua_define_handle(L, &jobs_handle, NULL);
    nerv_lua_set_functions(L, functions);
}
