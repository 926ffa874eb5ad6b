/* Surveying a set, a group of utterances at a time. */
#include "speech/loader/survey.h"

#include <inttypes.h>
#include <omp.h>
#include <stdlib.h>
#include <zlib.h>

bool nerv_survey_begin(nerv_survey *survey, nerv_error *err) {
    nerv_sources *s = &survey->sources;
    int64_t speakers = s->cmvn == NERV_CMVN_SPEAKER ? s->speakers.index->values.count : 0;
    survey->count = s->keys->count;
    survey->speakers_done = speakers > 0 ? 0 : survey->count;
    survey->width = 1;
    survey->lengths = calloc(survey->count + 1, sizeof *survey->lengths);
    survey->durations = calloc(s->speed_count > 0 ? survey->count + 1 : 1, sizeof *survey->durations);
    survey->stats = calloc(nerv_stats_size(nerv_frame_dim(s)), sizeof(double));
    survey->class_counts = calloc(s->classes, sizeof(double));
    s->speaker_stats = calloc(speakers + 1, nerv_stats_size(s->raw_dim) * sizeof(double));
    if (survey->lengths && survey->durations && survey->stats && survey->class_counts && s->speaker_stats) return true;
    return nerv_fail(err, "out of memory for a set of %" PRId64 " utterances", survey->count);
}

static uint32_t add_to_checksum(uint32_t checksum, const void *items, int64_t count, int64_t size) {
    return items ? crc32_z(checksum, items, count * size) : checksum;
}

static uint32_t checksum_of(const nerv_example *example, const nerv_sources *s) {
    int64_t rows = nerv_target_rows(s, example->frames);
    uint32_t sum = add_to_checksum(0, example->features.data, example->frames * nerv_frame_dim(s), sizeof(float));
    sum = add_to_checksum(sum, example->labels.data, rows * example->width, sizeof(int64_t));
    sum = add_to_checksum(sum, example->shares.data, rows * example->width, sizeof(float));
    return add_to_checksum(sum, example->weights.data, rows, sizeof(float));
}

static void examine(nerv_finding *f, nerv_survey *survey, bool raw_only) {
    const nerv_sources *s = &survey->sources;
    nerv_example_reader *reader = &survey->readers[omp_get_thread_num()];
    nerv_reading reading = {.number = f->number, .dither_key = survey->dither_key};
    nerv_matrix frames;
    if (raw_only) {
        f->flaw = nerv_read_raw(&frames, reader, s, reading, &f->err);
    } else {
        f->flaw = nerv_read_example(&f->example, reader, s, reading, &f->err);
        frames = nerv_wrap(NULL, NERV_FLOAT, f->example.features.data, f->example.frames, nerv_frame_dim(s));
        if (!f->flaw) f->checksum = checksum_of(&f->example, s);
    }
    if (!f->flaw && !nerv_own_stats(&f->stats, &frames, &f->err)) f->flaw = NERV_FLAW_UNREADABLE;
}

/* Fills the findings with the group that starts at *position, and moves that on. */
static int examine_group(nerv_survey *survey, int64_t *position, bool raw_only, int threads) {
    int count = (int)nerv_min(NERV_SURVEY_GROUP, survey->count - *position);
#pragma omp parallel for num_threads(nerv_min(threads, NERV_MAX_READERS)) schedule(dynamic)
    for (int i = 0; i < count; i++) {
        survey->findings[i].number = *position + i;
        examine(&survey->findings[i], survey, raw_only);
    }
    *position += count;
    return count;
}

static void add_stats(double *total, const nerv_finding *f, int64_t dim) {
    for (int64_t j = 0; j < nerv_stats_size(dim); j++) total[j] += ((const double *)f->stats.data)[j];
}

static void count_classes(nerv_survey *survey, const nerv_example *example) {
    const int64_t *labels = (const int64_t *)example->labels.data;
    const float *shares = (const float *)example->shares.data, *weights = (const float *)example->weights.data;
    for (int64_t frame = 0, i = 0; frame < nerv_target_rows(&survey->sources, example->frames); frame++)
        for (int64_t slot = 0; slot < example->width; slot++, i++) {
            double share = shares ? shares[i] : 1;
            survey->soft |= shares && (share != 1 || slot > 0);
            survey->class_counts[labels[i]] += weights ? share * weights[frame] : share;
        }
}

static void admit(nerv_survey *survey, const nerv_finding *f) {
    const nerv_example *example = &f->example;
    survey->lengths[f->number] = example->frames;
    survey->frames += example->frames;
    if (survey->sources.speed_count > 0)
        survey->durations[f->number] = (nerv_duration){example->samples, example->least_frames};
    survey->width = nerv_max(survey->width, example->width);
    survey->trimmed += example->trimmed;
    survey->checksum = add_to_checksum(survey->checksum, &f->checksum, 1, sizeof f->checksum);
    add_stats(survey->stats, f, nerv_frame_dim(&survey->sources));
    count_classes(survey, example);
}

static void drop_kept(nerv_survey *survey) {
    for (int64_t at = 0; at < survey->kept.size; at += sizeof(nerv_example))
        nerv_example_free((nerv_example *)(survey->kept.data + at));
    nerv_buffer_free(&survey->kept);
}

static int64_t bytes_at_all_speeds(const nerv_example *example, const nerv_sources *s) {
    double copies = 1;
    for (int variant = 1; variant <= s->speed_count; variant++)
        if (s->speeds[variant] != 1) copies += 1 / s->speeds[variant];
    int64_t bytes =
        example->features.capacity + example->labels.capacity + example->shares.capacity + example->weights.capacity;
    return (int64_t)(copies * (double)bytes) + (1 + s->speed_count) * (int64_t)sizeof *example;
}

static bool keep(nerv_survey *survey, nerv_finding *f, nerv_error *err) {
    nerv_example variants[1 + NERV_MAX_SPEEDS] = {0};
    if (!f->flaw) variants[0] = f->example;
    survey->kept_bytes += bytes_at_all_speeds(variants, &survey->sources);
    if (survey->frames > survey->room.frames && survey->kept_bytes > survey->room.bytes) {
        drop_kept(survey);
        return true;
    }
    if (!nerv_buffer_append(&survey->kept, variants, (1 + survey->sources.speed_count) * (int64_t)sizeof *variants,
                            err)) {
        survey->room.frames = survey->room.bytes = -1; /* what is kept must be all or nothing */
        drop_kept(survey);
        return false;
    }
    if (!f->flaw) f->example = (nerv_example){0};
    return true;
}

static void free_examples(nerv_finding *findings) {
    for (int i = 0; i < NERV_SURVEY_GROUP; i++) {
        nerv_example_free(&findings[i].example);
        nerv_buffer_free(&findings[i].stats);
    }
}

bool nerv_survey_more(nerv_survey *survey, int threads, nerv_error *err) {
    survey->finding_count = 0;
    if (survey->speakers_done < survey->count) { /* flaws are left for the second round to report */
        int count = examine_group(survey, &survey->speakers_done, true, threads);
        for (const nerv_finding *f = survey->findings; f < survey->findings + count; f++) {
            double *stats = nerv_speaker_stats(&survey->sources, f->number);
            if (stats && !f->flaw) add_stats(stats, f, survey->sources.raw_dim);
        }
        return true;
    }
    survey->finding_count = examine_group(survey, &survey->done, false, threads);
    for (nerv_finding *f = survey->findings; f < survey->findings + survey->finding_count; f++) {
        if (!f->flaw) admit(survey, f);
        if (!keep(survey, f, err)) return false;
    }
    if (survey->done == survey->count) free_examples(survey->findings);
    return true;
}

int64_t nerv_surveyed_length(const nerv_survey *survey, int64_t number, int variant) {
    const nerv_sources *s = &survey->sources;
    if (variant == 0 || survey->lengths[number] == 0) return survey->lengths[number];
    const nerv_duration *duration = &survey->durations[number];
    int64_t samples = nerv_samples_at_speed(duration->samples, s->speeds[variant]) + 2 * nerv_margin_samples(s);
    int64_t frames = nerv_frame_count(s->extractor, samples);
    return frames >= duration->least_frames && frames <= s->max_frames ? frames : 0;
}

nerv_example *nerv_kept_example(const nerv_survey *survey, int64_t number, int variant) {
    if (survey->kept.size == 0) return NULL;
    return (nerv_example *)survey->kept.data + number * (1 + survey->sources.speed_count) + variant;
}

void nerv_survey_rest(nerv_survey *survey) {
    drop_kept(survey);
    for (int i = 0; i < NERV_MAX_READERS; i++) nerv_example_reader_free(&survey->readers[i]);
}

void nerv_survey_free(nerv_survey *survey) {
    nerv_survey_rest(survey);
    free_examples(survey->findings);
    free(survey->lengths);
    free(survey->durations);
    free(survey->stats);
    free(survey->class_counts);
    free(survey->sources.speaker_stats);
    nerv_buffer_free(&survey->sources.transcripts.labels);
    nerv_buffer_free(&survey->sources.transcripts.ends);
}
