/* The C half of nerv.dataset and nerv.loader: one handle that surveys a set and then loads it. */
#include "speech/loader/loader.h"
#include "lua/speech.h"
#include "lua/state.h"

#include <string.h>

enum { MAX_DIM = 1 << 24 };

typedef struct {
    nerv_survey survey;
    nerv_loader loader;
} dataset;

static void release_dataset(void *handle) {
    nerv_loader_close(&((dataset *)handle)->loader);
    nerv_survey_free(&((dataset *)handle)->survey);
}

static const nerv_handle_type dataset_handle = {"a data set", sizeof(dataset), release_dataset};

/* ---- Opening ---- */

/* Where l_open_dataset has its description, and the table that keeps alive whatever the sources borrow. */
enum { DESCRIPTION = 1, BORROWED };

static int field(lua_State *L, const char *name) { return nerv_lua_push_field(L, DESCRIPTION, name); }

static int borrow(lua_State *L, int index) {
    lua_pushvalue(L, index);
    luaL_ref(L, BORROWED);
    return index;
}

/* A nerv.Keyed, or nil. */
static nerv_table table_field(lua_State *L, const char *name) {
    int keyed = field(L, name);
    if (lua_isnil(L, keyed)) return (nerv_table){.name = name};
    return (nerv_table){
        nerv_lua_handle(L, borrow(L, nerv_lua_push_field(L, keyed, "index")), &nerv_index_handle),
        nerv_lua_c_string(L, borrow(L, nerv_lua_push_field(L, keyed, "name")), "name"),
        nerv_lua_choice(L, nerv_lua_push_field(L, keyed, "content"), "content", nerv_content_names,
                        NERV_CONTENT_MATRIX),
    };
}

static const nerv_names *keys_field(lua_State *L, const char *name) {
    const nerv_index *index = table_field(L, name).index;
    if (!index) nerv_lua_raise(L, "the description has no %s", name);
    return &index->keys;
}

static int64_t integer_field(lua_State *L, const char *name, int64_t least, int64_t most) {
    return nerv_lua_integer_in(L, field(L, name), name, least, most);
}

static nerv_sources read_sources(lua_State *L) {
    static const char *const cmvn_names[] = {"none", "speaker", "utterance", NULL};
    nerv_sources s = {
        .keys = keys_field(L, "keys"),
        .features = table_field(L, "features"),
        .recordings = table_field(L, "recordings"),
        .segments = table_field(L, "segments"),
        .targets = table_field(L, "targets"),
        .words = table_field(L, "words"),
        .weights = table_field(L, "weights"),
        .speakers = table_field(L, "speakers"),
        .raw_dim = integer_field(L, "raw_dim", 1, MAX_DIM),
        .classes = integer_field(L, "classes", 1, MAX_DIM),
        .cmvn = nerv_lua_choice(L, field(L, "cmvn"), "cmvn", cmvn_names, NERV_CMVN_NONE),
        .norm_vars = nerv_lua_flag(L, field(L, "norm_vars"), "norm_vars"),
        .deltas.order = (int)integer_field(L, "delta_order", 0, NERV_MAX_DELTA_ORDER),
    };
    for (int i = 0; i < s.deltas.order; i++)
        s.deltas.windows[i] = (int)integer_field(L, "delta_window", 1, NERV_MAX_DELTA_WINDOW);
    if (!s.features.index) s.extractor = nerv_lua_handle(L, borrow(L, field(L, "extractor")), &nerv_features_handle);
    if (!s.targets.index) s.tokens = keys_field(L, "tokens");
    if (s.cmvn == NERV_CMVN_SPEAKER) keys_field(L, "speakers");
    return s;
}

/* open_dataset(description), whose fields are those of nerv_sources, with buffer_size and dither_key. */
static int l_open_dataset(lua_State *L) {
    lua_settop(L, DESCRIPTION);
    lua_newtable(L);
    nerv_sources sources = read_sources(L);
    int64_t buffer_frames = integer_field(L, "buffer_size", 0, INT32_MAX);
    uint64_t dither_key = integer_field(L, "dither_key", 0, INT64_MAX);
    nerv_survey *survey = &((dataset *)nerv_lua_push_handle(L, &dataset_handle))->survey;
    lua_pushvalue(L, BORROWED); /* being older, these are also finalized later, when our threads have ended */
    lua_setfenv(L, -2);
    survey->sources = sources;
    survey->buffer_frames = buffer_frames;
    survey->dither_key = dither_key;
    NERV_ONCE(L, nerv_survey_begin(survey, &err));
    return 1;
}

/* ---- The survey ---- */

static dataset *self(lua_State *L) { return nerv_lua_handle(L, 1, &dataset_handle); }

static void set_string(lua_State *L, const char *name, const char *value) {
    lua_pushstring(L, value);
    lua_setfield(L, -2, name);
}

static void set_integer(lua_State *L, const char *name, int64_t value) {
    lua_pushnumber(L, (double)value);
    lua_setfield(L, -2, name);
}

static void set_doubles(lua_State *L, const char *name, const double *values, int64_t nrow, int64_t ncol) {
    memcpy(nerv_lua_push_matrix(L, nerv_lua_host(L), NERV_DOUBLE, nrow, ncol)->data, values,
           nrow * ncol * sizeof *values);
    lua_setfield(L, -2, name);
}

/* set:survey_more(): the utterances surveyed so far, and a {key, kind, message} for each new flaw. */
static int l_survey_more(lua_State *L) {
    nerv_survey *survey = &self(L)->survey;
    survey->finding_count = 0;
    if (survey->done < survey->count)
        NERV_ONCE(L, nerv_survey_more(survey, nerv_info(nerv_lua_host(L))->threads, &err));
    lua_pushnumber(L, (double)survey->done);
    lua_newtable(L);
    for (const nerv_finding *f = survey->findings; f < survey->findings + survey->finding_count; f++) {
        if (!f->flaw) continue;
        lua_newtable(L);
        set_string(L, "key", nerv_name(survey->sources.keys, f->number));
        set_string(L, "kind", nerv_flaw_names[f->flaw]);
        set_string(L, "message", f->err.message);
        lua_rawseti(L, -2, (int)lua_objlen(L, -2) + 1);
    }
    return 2;
}

/* set:totals(): {frames, trimmed, soft, stats, counts} */
static int l_totals(lua_State *L) {
    const nerv_survey *survey = &self(L)->survey;
    lua_newtable(L);
    set_integer(L, "frames", survey->frames);
    set_integer(L, "trimmed", survey->trimmed);
    lua_pushboolean(L, survey->soft);
    lua_setfield(L, -2, "soft");
    set_doubles(L, "stats", survey->stats, 2, nerv_frame_dim(&survey->sources) + 1);
    set_doubles(L, "counts", survey->class_counts, 1, survey->sources.classes);
    return 1;
}

/* set:length(i): an utterance's frames, or 0 if it is flawed. */
static int l_length(lua_State *L) {
    const nerv_survey *survey = &self(L)->survey;
    lua_pushnumber(L, (double)survey->lengths[nerv_lua_integer_in(L, 2, "the utterance", 1, survey->count) - 1]);
    return 1;
}

/* ---- Loading ---- */

/* set:open(place): the most frames that a buffer holds. */
static int l_open(lua_State *L) {
    dataset *set = self(L);
    nerv_device *device = nerv_lua_device(L, 2);
    if (set->survey.done < set->survey.count) nerv_lua_raise(L, "the set has not been surveyed");
    NERV_TRY(L, nerv_loader_open(&set->loader, &set->survey, device, &err));
    lua_pushnumber(L, (double)set->loader.capacity);
    return 1;
}

static nerv_loader *open_loader(lua_State *L) {
    nerv_loader *loader = &self(L)->loader;
    if (!loader->survey) nerv_lua_raise(L, "the set is not open");
    return loader;
}

/* set:rewind(threads, key): with a key, the pass is shuffled and has a dither of its own. */
static int l_rewind(lua_State *L) {
    nerv_loader *loader = open_loader(L);
    nerv_pass pass = {.threads = (int)nerv_lua_integer_in(L, 2, "threads", 1, INT32_MAX),
                      .shuffle = !lua_isnoneornil(L, 3),
                      .shuffle_key = nerv_lua_opt_integer(L, 3, "key", 0)};
    pass.dither_key = pass.shuffle ? nerv_derive_key(pass.shuffle_key, -1) : loader->survey->dither_key;
    NERV_ONCE(L, nerv_loader_rewind(loader, &pass, &err));
    return 0;
}

static int l_poll(lua_State *L) {
    NERV_ONCE(L, nerv_loader_poll(open_loader(L), &err));
    return 0;
}

/* set:receive(): the next buffer's matrices by name, good until set:advance(); or nothing, at the end. */
static int l_receive(lua_State *L) {
    nerv_loader *loader = open_loader(L);
    int64_t rows;
    NERV_ONCE(L, nerv_loader_receive(&rows, loader, &err));
    if (rows == 0) return 0;
    lua_newtable(L);
    for (int i = 0; i < NERV_PART_COUNT; i++) {
        nerv_matrix part = nerv_rows(&loader->parts[i].arrived, 0, rows);
        if (part.ncol == 0) continue;
        nerv_lua_push_view(L, &part);
        lua_setfield(L, -2, nerv_part_names[i]);
    }
    return 1;
}

static int l_advance(lua_State *L) {
    NERV_ONCE(L, nerv_loader_advance(open_loader(L), &err));
    return 0;
}

/* set:close(): frees all but the survey's results. The set may be opened again. */
static int l_close(lua_State *L) {
    dataset *set = self(L);
    nerv_loader_close(&set->loader);
    if (set->survey.done == set->survey.count) nerv_survey_rest(&set->survey);
    return 0;
}

void nerv_lua_open_loader(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"survey_more", l_survey_more},
        {"totals", l_totals},
        {"length", l_length},
        {"open", l_open},
        {"rewind", l_rewind},
        {"poll", l_poll},
        {"receive", l_receive},
        {"advance", l_advance},
        {"close", l_close},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {{"open_dataset", l_open_dataset}, {NULL, NULL}};
    nerv_lua_define_handle(L, &dataset_handle, methods);
    nerv_lua_set_functions(L, functions);
}
