/* Stamping a set's sources, and packing and unpacking what its survey has found. */
#include "speech/loader/record.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

/* ---- The stamp ---- */

enum { CHUNK_BYTES = 1 << 16, FILES_AT_ONCE = 256 };

typedef struct {
    uint32_t sum;
    bool runs_commands;
    int threads;
} stamper;

static void add_bytes(stamper *s, const void *bytes, int64_t size) {
    s->sum = crc32_z(s->sum, (const Bytef *)&size, sizeof size);
    if (size > 0) s->sum = crc32_z(s->sum, bytes, size);
}

static void add_buffer(stamper *s, const nerv_buffer *buffer) { add_bytes(s, buffer->data, buffer->size); }

static uint32_t file_stamp(const char *path) {
    struct stat file;
    if (stat(path, &file) != 0) return 0;
    int64_t fields[] = {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_ctim.tv_sec,
                        file.st_ctim.tv_nsec};
    return crc32_z(0, (const Bytef *)fields, sizeof fields);
}

static void add_files(stamper *s, const nerv_names *paths) {
    uint64_t total = 0;
    bool runs_commands = false;
#pragma omp parallel for num_threads(s->threads) schedule(dynamic, FILES_AT_ONCE) reduction(+ : total)                \
    reduction(|| : runs_commands)
    for (int64_t i = 0; i < paths->count; i++) {
        runs_commands = runs_commands || nerv_is_command(nerv_name(paths, i));
        total += (uint64_t)(2 * i + 1) * file_stamp(nerv_name(paths, i));
    }
    s->runs_commands |= runs_commands;
    add_bytes(s, &total, sizeof total);
}

static void add_spool(stamper *s, FILE *spool) {
    char bytes[CHUNK_BYTES];
    for (int64_t at = 0, size; (size = pread(fileno(spool), bytes, sizeof bytes, at)) > 0; at += size)
        s->sum = crc32_z(s->sum, (const Bytef *)bytes, size);
}

static void add_table(stamper *s, const nerv_table *table, bool names_files) {
    const nerv_index *index = table->index;
    if (!index) return;
    add_buffer(s, &index->keys.text);
    add_buffer(s, &index->values.text);
    add_buffer(s, &index->entries);
    add_buffer(s, &index->ranges);
    if (index->spool.file)
        add_spool(s, index->spool.file);
    else if (names_files)
        add_files(s, &index->values);
}

static void add_sounds(stamper *s, const nerv_sounds *sounds) {
    for (int64_t i = 0; sounds && i < nerv_sound_count(sounds); i++) {
        const nerv_sound *sound = nerv_sound_at(sounds, i);
        int64_t fields[] = {sound->count, file_stamp(sound->source.name)};
        s->runs_commands |= nerv_is_command(sound->source.name);
        add_bytes(s, fields, sizeof fields);
    }
}

uint32_t nerv_survey_stamp(const nerv_survey *survey, int threads) {
    const nerv_sources *from = &survey->sources;
    const nerv_table of_files[] = {from->features, from->recordings, from->targets, from->weights};
    const nerv_table of_text[] = {from->segments, from->words, from->refusals, from->speakers};
    const int64_t sizes[] = {from->raw_dim, from->classes, from->stride, survey->room.frames, survey->room.bytes};
    stamper s = {.threads = threads};
    add_bytes(&s, sizes, sizeof sizes);
    add_buffer(&s, &from->keys->text);
    if (from->tokens) add_buffer(&s, &from->tokens->text);
    add_buffer(&s, &from->transcripts.labels);
    add_buffer(&s, &from->transcripts.ends);
    for (size_t i = 0; i < sizeof of_files / sizeof *of_files; i++) add_table(&s, &of_files[i], true);
    for (size_t i = 0; i < sizeof of_text / sizeof *of_text; i++) add_table(&s, &of_text[i], false);
    add_sounds(&s, from->neighbours);
    if (from->acoustics) {
        add_sounds(&s, from->acoustics->rooms);
        for (int i = 0; i < from->acoustics->noise_count; i++) add_sounds(&s, from->acoustics->noises[i].sounds);
    }
    return s.runs_commands ? 0 : s.sum;
}

/* ---- The record: these words, and then the arrays ---- */

enum { STAMP, TRIMMED, CHECKSUM, WIDTH, SOFT, HEADER_WORDS };
enum { LENGTHS, DURATIONS, STATS, CLASS_COUNTS, SPEAKER_STATS, ARRAY_COUNT };
enum { DURATION_WORDS = sizeof(nerv_duration) / sizeof(int64_t) };

static const int64_t MAX_SAMPLES = INT64_C(1) << 48;

typedef struct {
    void *data;
    int64_t words;
} array;

static array array_of(const nerv_survey *survey, int which) {
    const nerv_sources *s = &survey->sources;
    int64_t speakers = s->cmvn == NERV_CMVN_SPEAKER ? s->speakers.index->values.count : 0;
    const array arrays[ARRAY_COUNT] = {
        [LENGTHS] = {survey->lengths, survey->count},
        [DURATIONS] = {survey->durations, s->speed_count > 0 ? DURATION_WORDS * survey->count : 0},
        [STATS] = {survey->stats, nerv_stats_size(nerv_frame_dim(s))},
        [CLASS_COUNTS] = {survey->class_counts, s->classes},
        [SPEAKER_STATS] = {s->speaker_stats, speakers * nerv_stats_size(s->raw_dim)},
    };
    return arrays[which];
}

int64_t nerv_record_words(const nerv_survey *survey) {
    int64_t words = HEADER_WORDS;
    for (int i = 0; i < ARRAY_COUNT; i++) words += array_of(survey, i).words;
    return words;
}

void nerv_record_survey(int64_t *record, const nerv_survey *survey, uint32_t stamp) {
    record[STAMP] = stamp;
    record[TRIMMED] = survey->trimmed;
    record[CHECKSUM] = survey->checksum;
    record[WIDTH] = survey->width;
    record[SOFT] = survey->soft;
    record += HEADER_WORDS;
    for (int i = 0; i < ARRAY_COUNT; i++) {
        array from = array_of(survey, i);
        memcpy(record, from.data, from.words * sizeof *record);
        record += from.words;
    }
}

static bool all_within(const int64_t *words, int64_t count, int64_t most) {
    for (int64_t i = 0; i < count; i++)
        if (words[i] < 0 || words[i] > most) return false;
    return true;
}

/* Whether a loader is safe with it. One that is merely wrong shows when an utterance is read. */
static bool is_sound(const int64_t *record, const nerv_survey *survey) {
    const nerv_sources *s = &survey->sources;
    const int64_t *lengths = record + HEADER_WORDS;
    bool has_posteriors = s->targets.index && s->targets.content == NERV_CONTENT_POSTERIOR;
    return record[WIDTH] >= 1 && record[WIDTH] <= INT32_MAX && (has_posteriors || !record[SOFT]) &&
           all_within(lengths, survey->count, s->max_frames) && !all_within(lengths, survey->count, 0) &&
           all_within(lengths + survey->count, array_of(survey, DURATIONS).words, MAX_SAMPLES);
}

bool nerv_recall_survey(nerv_survey *survey, const int64_t *record, int64_t words, uint32_t stamp) {
    if (stamp == 0 || survey->done > 0 || words != nerv_record_words(survey) || record[STAMP] != stamp ||
        !is_sound(record, survey))
        return false;
    survey->trimmed = record[TRIMMED];
    survey->checksum = (uint32_t)record[CHECKSUM];
    survey->width = record[WIDTH];
    survey->soft = record[SOFT];
    record += HEADER_WORDS;
    for (int i = 0; i < ARRAY_COUNT; i++) {
        array to = array_of(survey, i);
        memcpy(to.data, record, to.words * sizeof *record);
        record += to.words;
    }
    for (int64_t number = 0; number < survey->count; number++) survey->frames += survey->lengths[number];
    survey->speakers_done = survey->done = survey->count;
    return true;
}
