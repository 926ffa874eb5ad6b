/* The C half of nerv.dataset and the loaders: one handle that surveys a set and then loads it. */
#include "speech/loader/loader.h"
#include "lua/speech.h"
#include "lua/state.h"
#include "speech/loader/record.h"

#include <string.h>

enum { MAX_DIM = 1 << 24, MAX_SLOTS = 1 << 16, MAX_MASKS = 1000 };

typedef struct {
    nerv_survey survey;
    nerv_loader loader;
    uint32_t stamp;             /* of the sources, before they were read */
    nerv_example_reader reader; /* for single utterances, apart from the loader's threads */
} dataset;

static void release_dataset(void *handle) {
    nerv_loader_close(&((dataset *)handle)->loader);
    nerv_survey_free(&((dataset *)handle)->survey);
    nerv_example_reader_free(&((dataset *)handle)->reader);
}

static const nerv_handle_type dataset_handle = {"a data set", sizeof(dataset), release_dataset};

/* ---- Opening ---- */

/* Where l_open_dataset has its description, and the table that keeps alive whatever the sources borrow. */
enum { DESCRIPTION = 1, BORROWED };

static int field(lua_State *L, const char *name) { return nerv_lua_field(L, DESCRIPTION, name); }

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
        nerv_lua_handle(L, borrow(L, nerv_lua_field(L, keyed, "index")), &nerv_index_handle),
        nerv_lua_c_string(L, borrow(L, nerv_lua_field(L, keyed, "name")), "name"),
        nerv_lua_choice(L, nerv_lua_field(L, keyed, "content"), "content", nerv_content_names, NERV_CONTENT_MATRIX),
    };
}

static const nerv_names *keys_field(lua_State *L, const char *name) {
    const nerv_index *index = table_field(L, name).index;
    if (!index) nerv_lua_raise(L, "the description has no %s", name);
    return &index->keys;
}

static int64_t integer_in(lua_State *L, int table, const char *name, int64_t least, int64_t most) {
    return nerv_lua_integer_in(L, nerv_lua_field(L, table, name), name, least, most);
}

static int64_t integer_field(lua_State *L, const char *name, int64_t least, int64_t most) {
    return integer_in(L, DESCRIPTION, name, least, most);
}

static void read_speeds(lua_State *L, nerv_sources *s) {
    int list = field(L, "speeds");
    s->speeds[0] = 1;
    s->speed_count = lua_isnil(L, list) ? 0 : nerv_lua_list_length(L, list, "speeds");
    if (s->speed_count > NERV_MAX_SPEEDS)
        nerv_lua_raise(L, "there are %d speeds; at most %d are allowed", s->speed_count, NERV_MAX_SPEEDS);
    if (s->speed_count > 0 && !s->extractor) nerv_lua_raise(L, "speeds need audio");
    for (int i = 1; i <= s->speed_count; i++) {
        lua_rawgeti(L, list, i);
        s->speeds[i] = nerv_lua_number_in(L, lua_gettop(L), "a speed", 0.5, 2);
        lua_pop(L, 1);
    }
}

static void read_margins(lua_State *L, nerv_sources *s) {
    if (lua_isnil(L, field(L, "margin"))) return;
    if (!s->extractor || s->targets.index || s->targeting != NERV_TARGET_FRAMES)
        nerv_lua_raise(L, "margins need audio with a label for all of its frames");
    s->margin = integer_field(L, "margin", 0, MAX_SLOTS);
    s->neighbours = nerv_lua_share_sounds(L, borrow(L, field(L, "neighbours")));
}

static nerv_sources read_sources(lua_State *L) {
    static const char *const cmvn_names[] = {"none", "speaker", "utterance", NULL};
    static const char *const targeting_names[] = {"frames", "utterance", "sequence", NULL};
    nerv_sources s = {
        .keys = keys_field(L, "keys"),
        .features = table_field(L, "features"),
        .recordings = table_field(L, "recordings"),
        .segments = table_field(L, "segments"),
        .targeting = nerv_lua_choice(L, field(L, "targeting"), "targeting", targeting_names, NERV_TARGET_FRAMES),
        .targets = table_field(L, "targets"),
        .words = table_field(L, "words"),
        .refusals = table_field(L, "refusals"),
        .weights = table_field(L, "weights"),
        .speakers = table_field(L, "speakers"),
        .raw_dim = integer_field(L, "raw_dim", 1, MAX_DIM),
        .classes = integer_field(L, "classes", 1, MAX_DIM),
        .stride = integer_field(L, "stride", 1, MAX_DIM),
        .max_frames = integer_field(L, "max_frames", 1, INT32_MAX),
        .cmvn = nerv_lua_choice(L, field(L, "cmvn"), "cmvn", cmvn_names, NERV_CMVN_NONE),
        .norm_vars = nerv_lua_flag(L, field(L, "norm_vars"), "norm_vars"),
        .deltas.order = (int)integer_field(L, "delta_order", 0, NERV_MAX_DELTA_ORDER),
    };
    for (int i = 0; i < s.deltas.order; i++)
        s.deltas.windows[i] = (int)integer_field(L, "delta_window", 1, NERV_MAX_DELTA_WINDOW);
    if (!s.features.index) s.extractor = nerv_lua_handle(L, borrow(L, field(L, "extractor")), &nerv_features_handle);
    if (s.extractor && !lua_isnil(L, field(L, "acoustics")))
        s.acoustics = nerv_lua_handle(L, borrow(L, lua_gettop(L)), &nerv_acoustics_handle);
    if (!s.targets.index) s.tokens = keys_field(L, "tokens");
    if (s.cmvn == NERV_CMVN_SPEAKER) keys_field(L, "speakers");
    if (s.targeting != NERV_TARGET_FRAMES && s.weights.index) nerv_lua_raise(L, "weights need a target for each frame");
    read_speeds(L, &s);
    read_margins(L, &s);
    return s;
}

/* open_dataset(description), whose fields are those of nerv_sources, with kept_frames, kept_bytes and dither_key. */
static int l_open_dataset(lua_State *L) {
    lua_settop(L, DESCRIPTION);
    luaL_checkstack(L, 100, NULL);
    lua_newtable(L);
    nerv_sources sources = read_sources(L);
    int64_t kept_frames = integer_field(L, "kept_frames", 0, INT32_MAX);
    int64_t kept_bytes = integer_field(L, "kept_bytes", 0, INT64_MAX);
    uint64_t dither_key = integer_field(L, "dither_key", 0, INT64_MAX);
    nerv_survey *survey = &((dataset *)nerv_lua_push_handle(L, &dataset_handle))->survey;
    lua_pushvalue(L, BORROWED); /* being older, these are also finalized later, when our threads have ended */
    lua_setfenv(L, -2);
    survey->sources = sources;
    survey->room.frames = kept_frames;
    survey->room.bytes = kept_bytes;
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

/* set:add_transcript(labels): those of the next utterance. */
static int l_add_transcript(lua_State *L) {
    nerv_survey *survey = &self(L)->survey;
    nerv_transcripts *transcripts = &survey->sources.transcripts;
    if (survey->done > 0) nerv_lua_raise(L, "the survey has begun");
    for (int i = 1, count = nerv_lua_list_length(L, 2, "the transcript"); i <= count; i++) {
        lua_rawgeti(L, 2, i);
        int32_t label = (int32_t)nerv_lua_integer_in(L, lua_gettop(L), "a label", INT32_MIN, INT32_MAX);
        NERV_ONCE(L, nerv_buffer_append(&transcripts->labels, &label, sizeof label, &err));
        lua_pop(L, 1);
    }
    int64_t end = transcripts->labels.size / (int64_t)sizeof(int32_t);
    NERV_ONCE(L, nerv_buffer_append(&transcripts->ends, &end, sizeof end, &err));
    return 0;
}

/* set:survey_more(): the utterances surveyed so far, and a {key, kind, message} for each new flaw. */
static int l_survey_more(lua_State *L) {
    nerv_survey *survey = &self(L)->survey;
    const nerv_sources *s = &survey->sources;
    if (s->targeting == NERV_TARGET_SEQUENCE && !s->targets.index &&
        s->transcripts.ends.size / (int64_t)sizeof(int64_t) != survey->count)
        nerv_lua_raise(L, "the set needs a transcript for each utterance");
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

/* set:totals(): {frames, trimmed, most_labels, checksum, soft, stats, counts} */
static int l_totals(lua_State *L) {
    const nerv_survey *survey = &self(L)->survey;
    lua_newtable(L);
    set_integer(L, "frames", survey->frames);
    set_integer(L, "trimmed", survey->trimmed);
    set_integer(L, "most_labels", survey->width);
    set_integer(L, "checksum", survey->checksum);
    lua_pushboolean(L, survey->soft);
    lua_setfield(L, -2, "soft");
    set_doubles(L, "stats", survey->stats, 2, nerv_frame_dim(&survey->sources) + 1);
    set_doubles(L, "counts", survey->class_counts, 1, survey->sources.classes);
    return 1;
}

/* set:recall([record]): stamps the sources, and completes the survey if the record is of the same ones. */
static int l_recall(lua_State *L) {
    dataset *set = self(L);
    const nerv_matrix *record = lua_isnoneornil(L, 2) ? NULL : nerv_lua_host_matrix(L, 2, "the record", NERV_INT);
    set->stamp = nerv_survey_stamp(&set->survey, nerv_info(nerv_lua_host(L))->threads);
    lua_pushboolean(L, record && record->nrow == 1 &&
                           nerv_recall_survey(&set->survey, record->data, record->ncol, set->stamp));
    return 1;
}

/* set:record(): a row of integers for `recall`; nothing if the set has no stamp, or has been kept in memory. */
static int l_record(lua_State *L) {
    const dataset *set = self(L);
    const nerv_survey *survey = &set->survey;
    if (set->stamp == 0 || survey->done < survey->count || survey->kept.size > 0) return 0;
    const nerv_matrix *record = nerv_lua_push_matrix(L, nerv_lua_host(L), NERV_INT, 1, nerv_record_words(survey));
    nerv_record_survey(record->data, survey, set->stamp);
    return 1;
}

/* set:length(i): an utterance's frames, or 0 if it is flawed. */
static int l_length(lua_State *L) {
    const nerv_survey *survey = &self(L)->survey;
    lua_pushnumber(L, (double)survey->lengths[nerv_lua_integer_in(L, 2, "the utterance", 1, survey->count) - 1]);
    return 1;
}

/* set:features(i [, extractor]): an utterance's as evaluation reads them, before CMVN and deltas. Another extractor may
 * work on its audio. */
static int l_features(lua_State *L) {
    dataset *set = self(L);
    nerv_sources sources = set->survey.sources;
    nerv_reading reading = {.number = nerv_lua_integer_in(L, 2, "the utterance", 1, set->survey.count) - 1,
                            .dither_key = set->survey.dither_key};
    if (sources.extractor && !lua_isnoneornil(L, 3)) {
        sources.extractor = nerv_lua_handle(L, 3, &nerv_features_handle);
        sources.raw_dim = sources.extractor->dim;
    }
    nerv_matrix raw;
    NERV_ONCE(L, nerv_read_raw(&raw, &set->reader, &sources, reading, &err) == NERV_FLAW_NONE);
    memcpy(nerv_lua_push_matrix(L, nerv_lua_host(L), NERV_FLOAT, raw.nrow, raw.ncol)->data, raw.data,
           raw.nrow * raw.ncol * sizeof(float));
    nerv_example_reader_free(&set->reader);
    return 1;
}

/* ---- Loading ---- */

static nerv_batching read_batching(lua_State *L, int table) {
    static const char *const cutting_names[] = {"frames", "utterances", "chunks", NULL};
    const nerv_survey *survey = &self(L)->survey;
    if (survey->done < survey->count) nerv_lua_raise(L, "the set has not been surveyed");
    nerv_batching batching = {
        .cutting = nerv_lua_choice(L, nerv_lua_field(L, table, "cutting"), "cutting", cutting_names, -1),
        .buffer_frames = integer_in(L, table, "buffer_frames", 0, INT32_MAX),
    };
    if (batching.cutting != NERV_CUT_UTTERANCES && survey->sources.targeting != NERV_TARGET_FRAMES)
        nerv_lua_raise(L, "only batches of whole utterances can do without a target for each frame");
    if (batching.cutting == NERV_CUT_FRAMES) return batching;
    batching.batch_frames = integer_in(L, table, "batch_frames", 1, INT32_MAX);
    batching.batch_utterances = integer_in(L, table, "batch_utterances", 1, MAX_SLOTS);
    batching.jitter = nerv_lua_number_in(L, nerv_lua_field(L, table, "jitter"), "jitter", 0, 100);
    batching.ranks = integer_in(L, table, "ranks", 1, MAX_SLOTS);
    batching.rank = integer_in(L, table, "rank", 0, batching.ranks - 1);
    return batching;
}

/* set:measure(batching): the most frames and utterances that a batch may have, and the longest of those. */
static int l_measure(lua_State *L) {
    nerv_batching batching = read_batching(L, 2);
    nerv_schedule schedule = {0};
    NERV_TRY(L, nerv_schedule_open(&schedule, &self(L)->survey, &batching, &err));
    int64_t sizes[] = {schedule.most_frames, schedule.most_utterances, schedule.longest};
    nerv_schedule_close(&schedule);
    for (int i = 0; i < 3; i++) lua_pushnumber(L, (double)sizes[i]);
    return 3;
}

/* set:open(place, batching): the most rows of each of a buffer's matrices, by name. */
static int l_open(lua_State *L) {
    dataset *set = self(L);
    nerv_device *device = nerv_lua_device(L, 2);
    nerv_batching batching = read_batching(L, 3);
    NERV_TRY(L, nerv_loader_open(&set->loader, &set->survey, &batching, device, &err));
    lua_newtable(L);
    for (int i = 0; i < NERV_PART_COUNT; i++) set_integer(L, nerv_part_names[i], set->loader.parts[i].host.nrow);
    return 1;
}

static nerv_loader *open_loader(lua_State *L) {
    nerv_loader *loader = &self(L)->loader;
    if (!loader->survey) nerv_lua_raise(L, "the set is not open");
    return loader;
}

static nerv_masking read_masking(lua_State *L, int table) {
    if (lua_isnil(L, table)) return (nerv_masking){0};
    return (nerv_masking){
        .freq_masks = integer_in(L, table, "freq_masks", 0, MAX_MASKS),
        .freq_width = integer_in(L, table, "freq_width", 0, INT32_MAX),
        .time_masks = integer_in(L, table, "time_masks", 0, MAX_MASKS),
        .time_width = integer_in(L, table, "time_width", 0, INT32_MAX),
        .time_share = nerv_lua_number_in(L, nerv_lua_field(L, table, "time_share"), "time_share", 0, 1),
    };
}

/* set:rewind(threads, key, masking, skipped): the frames and batches of a new pass, which is one of training if it has
 * a key, and what is left to skip in its first buffer. */
static int l_rewind(lua_State *L) {
    nerv_loader *loader = open_loader(L);
    lua_settop(L, 5);
    nerv_pass pass = {.threads = (int)nerv_lua_integer_in(L, 2, "threads", 1, INT32_MAX),
                      .training = !lua_isnil(L, 3),
                      .key = nerv_lua_opt_integer(L, 3, "key", 0),
                      .masking = read_masking(L, 4),
                      .skipped = nerv_lua_opt_integer(L, 5, "skipped", 0)};
    NERV_ONCE(L, nerv_loader_rewind(loader, &pass, &err));
    lua_pushnumber(L, (double)loader->schedule.frames);
    lua_pushnumber(L, (double)loader->schedule.batches);
    lua_pushnumber(L, (double)loader->pass.skipped);
    return 3;
}

/* set:poll(waits) */
static int l_poll(lua_State *L) {
    NERV_ONCE(L, nerv_loader_poll(open_loader(L), lua_toboolean(L, 2), &err));
    return 0;
}

/* Pops a value into entry `number` of a list that is a field of the table below it. */
static void set_entry(lua_State *L, const char *name, int64_t number) {
    lua_getfield(L, -2, name);
    lua_insert(L, -2);
    lua_rawseti(L, -2, (int)number);
    lua_pop(L, 1);
}

/* A list of {lengths, numbers, resets, all_frames}; all but the last are lists by slot. */
static void push_batches(lua_State *L, const nerv_schedule *schedule) {
    static const char *const lists[] = {"lengths", "numbers", "resets"};
    lua_newtable(L);
    for (int64_t batch = 0; batch < nerv_batch_count(schedule); batch++) {
        lua_newtable(L);
        for (int k = 0; k < 3; k++) {
            lua_newtable(L);
            lua_setfield(L, -2, lists[k]);
        }
        set_integer(L, "all_frames", ((const int64_t *)schedule->totals.data)[batch]);
        lua_rawseti(L, -2, (int)batch + 1);
    }
    for (int64_t i = 0; i < nerv_piece_count(schedule); i++) {
        nerv_piece piece = ((const nerv_piece *)schedule->pieces.data)[i];
        int64_t number = nerv_placement_at(schedule, piece.placement)->turn.number;
        lua_rawgeti(L, -1, (int)piece.batch + 1);
        lua_pushnumber(L, (double)piece.frames);
        set_entry(L, "lengths", piece.slot + 1);
        lua_pushnumber(L, (double)number + 1);
        set_entry(L, "numbers", piece.slot + 1);
        lua_pushboolean(L, piece.first == 0);
        set_entry(L, "resets", piece.slot + 1);
        lua_pop(L, 1);
    }
}

/* set:receive(): the next buffer's matrices by name, good until set:advance(), and its batches; nothing at the end. */
static int l_receive(lua_State *L) {
    nerv_loader *loader = open_loader(L);
    bool received;
    NERV_ONCE(L, nerv_loader_receive(&received, loader, &err));
    if (!received) return 0;
    lua_newtable(L);
    for (int i = 0; i < NERV_PART_COUNT; i++) {
        nerv_matrix part = nerv_rows(&loader->parts[i].arrived, 0, loader->rows[i]);
        if (part.ncol == 0) continue;
        nerv_lua_push_view(L, &part);
        lua_setfield(L, -2, nerv_part_names[i]);
    }
    push_batches(L, &loader->schedule);
    return 2;
}

/* set:contents(): the numbers and the lengths of the utterances in the buffer that has been received, in its order. */
static int l_contents(lua_State *L) {
    const nerv_loader *loader = open_loader(L);
    lua_newtable(L);
    lua_newtable(L);
    for (int64_t i = 0; i < nerv_placement_count(&loader->schedule); i++) {
        nerv_turn turn = nerv_placement_at(&loader->schedule, i)->turn;
        lua_pushnumber(L, (double)turn.number + 1);
        lua_rawseti(L, -3, (int)i + 1);
        lua_pushnumber(L, turn.frames);
        lua_rawseti(L, -2, (int)i + 1);
    }
    return 2;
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
        {"add_transcript", l_add_transcript},
        {"survey_more", l_survey_more},
        {"totals", l_totals},
        {"recall", l_recall},
        {"record", l_record},
        {"length", l_length},
        {"features", l_features},
        {"measure", l_measure},
        {"open", l_open},
        {"rewind", l_rewind},
        {"poll", l_poll},
        {"receive", l_receive},
        {"contents", l_contents},
        {"advance", l_advance},
        {"close", l_close},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {{"open_dataset", l_open_dataset}, {NULL, NULL}};
    nerv_lua_define_handle(L, &dataset_handle, methods);
    nerv_lua_set_functions(L, functions);
}
