/* Reading and checking one utterance. */
#include "speech/loader/example.h"

#include "matrix/generic/ops.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_TOLERANCE = 5 }; /* Kaldi's: lengths that differ by less are trimmed */

const char *const nerv_flaw_names[] = {
    [NERV_FLAW_UNREADABLE] = "unreadable",
    [NERV_FLAW_MISSING] = "missing from a table",
    [NERV_FLAW_EMPTY] = "without frames",
    [NERV_FLAW_WIDTH] = "of another width",
    [NERV_FLAW_VALUE] = "with bad values",
    [NERV_FLAW_LENGTH] = "with unequal lengths",
    [NERV_FLAW_LABEL] = "with labels out of range",
    [NERV_FLAW_SPELLING] = "with unknown tokens",
    [NERV_FLAW_SHORT] = "too short for their labels",
    [NERV_FLAW_LONG] = "too long",
};

#define FLAW(kind, err, ...) (nerv_set_error(err, __VA_ARGS__), NERV_FLAW_##kind)

/* Makes `m` a matrix over `buffer`, whose contents are lost. */
static bool lay_over(nerv_matrix *m, nerv_buffer *buffer, nerv_type type, int64_t nrow, int64_t ncol, nerv_error *err) {
    buffer->size = 0;
    if (!nerv_buffer_reserve(buffer, nrow * ncol * nerv_type_size(type), err)) return false;
    *m = nerv_wrap(NULL, type, buffer->data, nrow, ncol);
    return true;
}

static int64_t find(const nerv_table *table, const char *key) {
    return table->index ? nerv_names_find(&table->index->keys, key) : -1;
}

static nerv_flaw missing(const nerv_table *table, nerv_error *err) {
    return FLAW(MISSING, err, "%s has no entry for it", table->name);
}

static nerv_flaw read_entry(nerv_matrix *m, nerv_buffer *buffer, nerv_type type, nerv_cursor *cursor,
                            const nerv_table *table, const char *key, nerv_error *err) {
    int64_t entry = find(table, key);
    if (entry < 0) return missing(table, err);
    bool ok = nerv_cursor_seek(cursor, table->index, entry, table->content, err) &&
              lay_over(m, buffer, type, cursor->extent.nrow, cursor->extent.ncol, err) &&
              nerv_cursor_decode(m, cursor, err);
    return ok ? NERV_FLAW_NONE : NERV_FLAW_UNREADABLE;
}

/* ---- Features ---- */

static nerv_flaw locate_audio(nerv_audio_source *source, const nerv_sources *s, const char *key, nerv_error *err) {
    char recording[4096];
    int64_t segment = find(&s->segments, key);
    if (s->segments.index) {
        if (segment < 0) return missing(&s->segments, err);
        const char *line = nerv_index_value(s->segments.index, segment);
        int end = 0;
        /* NOLINTNEXTLINE(cert-err34-c): a number out of range fails the checks on it */
        sscanf(line, "%4095s %lf %lf%n", recording, &source->start, &source->stop, &end);
        if (end == 0 || line[end] || !(source->start >= 0 && (source->stop > source->start || source->stop == -1)))
            return FLAW(UNREADABLE, err, "%s has \"%s\"; a recording, a start and a later end are needed",
                        s->segments.name, line);
        key = recording;
    }
    int64_t entry = find(&s->recordings, key);
    if (entry < 0) return FLAW(MISSING, err, "%s has no recording \"%s\"", s->recordings.name, key);
    source->name = nerv_index_value(s->recordings.index, entry);
    source->offset = nerv_index_entry(s->recordings.index, entry)->offset;
    return NERV_FLAW_NONE;
}

/* Gives the reader's audio its margins and its acoustics. */
static bool surround(nerv_example_reader *reader, const nerv_sources *s, uint64_t key, nerv_error *err) {
    if (!s->acoustics && s->margin == 0) return true;
    nerv_buffer *samples = &reader->audio;
    double power = nerv_power((const float *)samples->data, samples->size / (int64_t)sizeof(float));
    if (!nerv_add_margins(samples, nerv_margin_samples(s), power, s->neighbours, nerv_derive_key(key, -2), err))
        return false;
    nerv_audio audio = {(float *)samples->data, samples->size / (int64_t)sizeof(float),
                        s->extractor->options.sample_frequency};
    return !s->acoustics ||
           nerv_apply_acoustics(&audio, power, s->acoustics, nerv_derive_key(key, -1), &reader->convolver, err);
}

static nerv_flaw compute(nerv_matrix *raw, nerv_example_reader *reader, const nerv_sources *s, const char *key,
                         nerv_reading reading, nerv_error *err) {
    nerv_audio_source source = {0};
    nerv_audio_options needed = nerv_audio_needed(s->extractor);
    nerv_flaw flaw = locate_audio(&source, s, key, err);
    if (flaw) return flaw;
    nerv_buffer *samples = &reader->audio;
    if (!nerv_read_samples(samples, &source, &needed, err)) return NERV_FLAW_UNREADABLE;
    reader->samples = samples->size / (int64_t)sizeof(float);
    if (reading.only_decodes) {
        int64_t frames =
            nerv_frame_count(s->extractor, nerv_samples_at_speed(reader->samples, s->speeds[reading.variant]));
        *raw = (nerv_matrix){.nrow = frames};
        return NERV_FLAW_NONE;
    }
    if (!nerv_change_speed(samples, &reader->scratch, &reader->filters[reading.variant], s->speeds[reading.variant],
                           err))
        return NERV_FLAW_UNREADABLE;
    uint64_t own_key = nerv_derive_key(reading.dither_key, reading.number);
    if (!surround(reader, s, own_key, err)) return NERV_FLAW_UNREADABLE;
    nerv_audio audio = {(float *)samples->data, samples->size / (int64_t)sizeof(float), needed.sample_frequency};
    bool ok =
        lay_over(raw, &reader->raw, NERV_FLOAT, nerv_frame_count(s->extractor, audio.count), s->extractor->dim, err) &&
        nerv_compute_features(raw->data, s->extractor, audio.samples, audio.count, own_key, 1, err);
    if (!ok) return NERV_FLAW_UNREADABLE;
    if (raw->nrow > 2 * s->margin) return NERV_FLAW_NONE;
    return FLAW(EMPTY, err, "%s: %g s are too short for a frame", source.name, (double)reader->samples / audio.rate);
}

/* The position of the first value that is not finite or lies below `least`, or -1. */
static int64_t first_bad(const float *values, int64_t count, float least) {
    int good = 1;
    for (int64_t i = 0; i < count; i++) good &= (values[i] >= least) & (values[i] <= FLT_MAX);
    for (int64_t i = 0; !good && i < count; i++)
        if (!(values[i] >= least && values[i] <= FLT_MAX)) return i;
    return -1;
}

nerv_flaw nerv_read_raw(nerv_matrix *raw, nerv_example_reader *reader, const nerv_sources *s, nerv_reading reading,
                        nerv_error *err) {
    const char *key = nerv_name(s->keys, reading.number);
    nerv_flaw flaw = s->features.index
                         ? read_entry(raw, &reader->raw, NERV_FLOAT, &reader->features, &s->features, key, err)
                         : compute(raw, reader, s, key, reading, err);
    if (flaw) return flaw;
    if (raw->nrow == 0) return FLAW(EMPTY, err, "its features have 0 frames");
    if (raw->ncol != s->raw_dim)
        return FLAW(WIDTH, err, "its features have %" PRId64 " columns; they need %" PRId64, raw->ncol, s->raw_dim);
    const float *values = raw->data;
    int64_t bad = first_bad(values, raw->nrow * raw->ncol, -FLT_MAX);
    if (bad < 0) return NERV_FLAW_NONE;
    return FLAW(VALUE, err, "frame %" PRId64 " has %g in column %" PRId64 "; features need to be finite",
                bad / raw->ncol, isnan(values[bad]) ? NAN : values[bad], bad % raw->ncol);
}

double *nerv_speaker_stats(const nerv_sources *s, int64_t number) {
    int64_t entry = find(&s->speakers, nerv_name(s->keys, number));
    if (entry < 0) return NULL;
    return s->speaker_stats + nerv_index_entry(s->speakers.index, entry)->value * nerv_stats_size(s->raw_dim);
}

bool nerv_own_stats(nerv_buffer *buffer, const nerv_matrix *frames, nerv_error *err) {
    nerv_matrix stats;
    if (!lay_over(&stats, buffer, NERV_DOUBLE, 2, frames->ncol + 1, err)) return false;
    memset(stats.data, 0, nerv_stats_size(frames->ncol) * sizeof(double));
    nerv_accumulate_cmvn(&stats, frames);
    return true;
}

static nerv_flaw apply_cmvn(const nerv_matrix *raw, nerv_buffer *scratch, const nerv_sources *s, int64_t number,
                            nerv_error *err) {
    if (s->cmvn == NERV_CMVN_NONE) return NERV_FLAW_NONE;
    if (s->cmvn == NERV_CMVN_UTTERANCE && !nerv_own_stats(scratch, raw, err)) return NERV_FLAW_UNREADABLE;
    void *sums = s->cmvn == NERV_CMVN_SPEAKER ? (void *)nerv_speaker_stats(s, number) : scratch->data;
    if (!sums) return missing(&s->speakers, err);
    nerv_matrix stats = nerv_wrap(NULL, NERV_DOUBLE, sums, 2, raw->ncol + 1);
    return nerv_apply_cmvn(raw, &stats, s->norm_vars, err) ? NERV_FLAW_NONE : NERV_FLAW_UNREADABLE;
}

/* ---- Targets and weights ---- */

static nerv_flaw match_length(nerv_example *example, int64_t feature_frames, int64_t frames, const nerv_table *table,
                              nerv_error *err) {
    if (frames == 0 || llabs(frames - feature_frames) >= LENGTH_TOLERANCE)
        return FLAW(LENGTH, err, "its features have %" PRId64 " frames, and its entry in %s has %" PRId64,
                    feature_frames, table->name, frames);
    example->trimmed |= frames != feature_frames;
    example->frames = nerv_min(example->frames, frames);
    return NERV_FLAW_NONE;
}

static nerv_flaw label_by_word(nerv_matrix *labels, nerv_example *example, const nerv_sources *s, const char *key,
                               nerv_error *err) {
    int64_t entry = find(&s->words, key);
    if (entry < 0) return missing(&s->words, err);
    const char *word = nerv_index_value(s->words.index, entry);
    int64_t label = nerv_names_find(s->tokens, word);
    if (label < 0)
        return FLAW(LABEL, err, "its label is \"%s\"; it needs to be %s", word,
                    s->margin > 0 ? "a wake word alone, or to have none" : "one that train has");
    if (!lay_over(labels, &example->labels, NERV_INT, nerv_target_rows(s, example->frames), 1, err))
        return NERV_FLAW_UNREADABLE;
    for (int64_t i = 0; i < labels->nrow; i++)
        ((int64_t *)labels->data)[i] = i < s->margin || i >= labels->nrow - s->margin ? 0 : label;
    return NERV_FLAW_NONE;
}

static nerv_flaw read_posterior(nerv_matrix *labels, nerv_example *example, nerv_example_reader *reader,
                                const nerv_table *table, const char *key, nerv_error *err) {
    nerv_matrix pairs, shares;
    nerv_flaw flaw = read_entry(&pairs, &reader->scratch, NERV_DOUBLE, &reader->targets, table, key, err);
    if (flaw) return flaw;
    if (!lay_over(labels, &example->labels, NERV_INT, pairs.nrow, pairs.ncol / 2, err) ||
        !lay_over(&shares, &example->shares, NERV_FLOAT, pairs.nrow, pairs.ncol / 2, err))
        return NERV_FLAW_UNREADABLE;
    const double(*pair)[2] = pairs.data;
    float *share = shares.data;
    for (int64_t i = 0; i < shares.nrow * shares.ncol; i++) {
        ((int64_t *)labels->data)[i] = nerv_max(0, (int64_t)pair[i][0]);
        share[i] = (float)pair[i][1];
    }
    int64_t bad = first_bad(share, shares.nrow * shares.ncol, 0);
    if (bad < 0) return NERV_FLAW_NONE;
    return FLAW(VALUE, err, "frame %" PRId64 " has the posterior %g in %s; it needs to be finite, from 0",
                bad / shares.ncol, share[bad], table->name);
}

static nerv_flaw read_targets(nerv_example *example, nerv_example_reader *reader, const nerv_sources *s,
                              const char *key, nerv_error *err) {
    const nerv_table *table = s->targets.index ? &s->targets : &s->words;
    nerv_matrix labels;
    nerv_flaw flaw;
    if (table == &s->words)
        flaw = label_by_word(&labels, example, s, key, err);
    else if (table->content == NERV_CONTENT_POSTERIOR)
        flaw = read_posterior(&labels, example, reader, table, key, err);
    else
        flaw = read_entry(&labels, &example->labels, NERV_INT, &reader->targets, table, key, err);
    if (flaw) return flaw;
    example->width = labels.ncol;
    const int64_t *label = labels.data;
    for (int64_t i = 0; i < labels.nrow * labels.ncol; i++)
        if (label[i] < 0 || label[i] >= s->classes)
            return FLAW(LABEL, err,
                        "frame %" PRId64 " has the label %" PRId64 " in %s, and the network has %" PRId64 " outputs%s",
                        i / labels.ncol, label[i], table->name, s->classes,
                        label[i] > 0 ? "; if these are transition ids, convert them with ali-to-pdf" : "");
    return table == &s->words ? NERV_FLAW_NONE : match_length(example, example->frames, labels.nrow, table, err);
}

static nerv_flaw copy_transcript(nerv_matrix *labels, nerv_example *example, const nerv_sources *s, int64_t number,
                                 nerv_error *err) {
    const char *key = nerv_name(s->keys, number);
    if (find(&s->words, key) < 0) return missing(&s->words, err);
    int64_t refusal = find(&s->refusals, key);
    if (refusal >= 0) return FLAW(SPELLING, err, "%s", nerv_index_value(s->refusals.index, refusal));
    const int64_t *ends = (const int64_t *)s->transcripts.ends.data;
    int64_t first = number > 0 ? ends[number - 1] : 0;
    if (!lay_over(labels, &example->labels, NERV_INT, ends[number] - first, 1, err)) return NERV_FLAW_UNREADABLE;
    for (int64_t i = 0; i < labels->nrow; i++)
        ((int64_t *)labels->data)[i] = ((const int32_t *)s->transcripts.labels.data)[first + i];
    return NERV_FLAW_NONE;
}

static nerv_flaw read_sequence(nerv_example *example, nerv_example_reader *reader, const nerv_sources *s,
                               int64_t number, nerv_error *err) {
    nerv_matrix labels;
    nerv_flaw flaw = s->targets.index ? read_entry(&labels, &example->labels, NERV_INT, &reader->targets, &s->targets,
                                                   nerv_name(s->keys, number), err)
                                      : copy_transcript(&labels, example, s, number, err);
    if (flaw) return flaw;
    example->width = labels.nrow * labels.ncol;
    const int64_t *label = labels.data;
    int64_t steps = example->width; /* of CTC, which needs a blank between two labels that are alike */
    for (int64_t i = 0; i < example->width; i++) {
        if (label[i] < 1 || label[i] >= s->classes)
            return FLAW(LABEL, err,
                        "its label %" PRId64 " is %" PRId64 "; it needs to be from 1 to %" PRId64
                        ", since 0 is the blank",
                        i, label[i], s->classes - 1);
        steps += i > 0 && label[i] == label[i - 1];
    }
    example->least_frames = nerv_max(1, (steps - 1) * s->stride + 1);
    if (example->frames >= example->least_frames) return NERV_FLAW_NONE;
    return FLAW(SHORT, err,
                "it has %" PRId64 " frames; its %" PRId64 " labels need %" PRId64 " at a stride of %" PRId64,
                example->frames, example->width, example->least_frames, s->stride);
}

static nerv_flaw read_weights(nerv_example *example, int64_t feature_frames, nerv_cursor *cursor,
                              const nerv_table *table, const char *key, nerv_error *err) {
    nerv_matrix weights;
    nerv_flaw flaw = read_entry(&weights, &example->weights, NERV_FLOAT, cursor, table, key, err);
    if (flaw) return flaw;
    if (weights.nrow > 1 && weights.ncol > 1)
        return FLAW(WIDTH, err, "its entry in %s is %" PRId64 " x %" PRId64 "; it needs to be a vector", table->name,
                    weights.nrow, weights.ncol);
    int64_t count = weights.nrow * weights.ncol, bad = first_bad(weights.data, count, 0);
    if (bad < 0) return match_length(example, feature_frames, count, table, err);
    return FLAW(VALUE, err, "frame %" PRId64 " has the weight %g in %s; it needs to be finite, from 0", bad,
                ((float *)weights.data)[bad], table->name);
}

nerv_flaw nerv_read_example(nerv_example *example, nerv_example_reader *reader, const nerv_sources *s,
                            nerv_reading reading, nerv_error *err) {
    int64_t number = reading.number;
    const char *key = nerv_name(s->keys, number);
    nerv_matrix raw, features;
    nerv_flaw flaw = reading.only_decodes ? compute(&raw, reader, s, key, reading, err)
                                          : nerv_read_raw(&raw, reader, s, reading, err);
    if (flaw) return flaw;
    if (raw.nrow > s->max_frames)
        return FLAW(LONG, err, "it has %" PRId64 " frames, and max_frames is %" PRId64, raw.nrow, s->max_frames);
    example->frames = raw.nrow;
    example->least_frames = 1 + 2 * s->margin;
    example->samples = reader->samples;
    example->trimmed = false;
    flaw = s->targeting == NERV_TARGET_SEQUENCE ? read_sequence(example, reader, s, number, err)
                                                : read_targets(example, reader, s, key, err);
    if (!flaw && s->weights.index) flaw = read_weights(example, raw.nrow, &reader->weights, &s->weights, key, err);
    if (flaw || reading.only_decodes) return flaw;
    flaw = apply_cmvn(&raw, &reader->scratch, s, number, err);
    if (flaw) return flaw;
    if (!lay_over(&features, &example->features, NERV_FLOAT, raw.nrow, nerv_frame_dim(s), err))
        return NERV_FLAW_UNREADABLE;
    nerv_add_deltas(&features, &raw, &s->deltas);
    return NERV_FLAW_NONE;
}

void nerv_example_free(nerv_example *example) {
    nerv_buffer_free(&example->features);
    nerv_buffer_free(&example->labels);
    nerv_buffer_free(&example->shares);
    nerv_buffer_free(&example->weights);
}

void nerv_example_reader_free(nerv_example_reader *reader) {
    nerv_cursor_free(&reader->features);
    nerv_cursor_free(&reader->targets);
    nerv_cursor_free(&reader->weights);
    nerv_buffer_free(&reader->audio);
    for (int i = 0; i <= NERV_MAX_SPEEDS; i++) nerv_speed_filter_free(&reader->filters[i]);
    nerv_buffer_free(&reader->raw);
    nerv_buffer_free(&reader->scratch);
    nerv_convolver_free(&reader->convolver);
}
