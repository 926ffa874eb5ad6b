/* Filling buffers in the background. Each buffer gets a thread of its own, which leads a team and is joined when
 * the buffer is wanted; so nothing here needs a lock or a condition. */
#include "speech/loader/loader.h"

#include "matrix/generic/ops.h"

#include <errno.h>
#include <inttypes.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

const char *const nerv_part_names[NERV_PART_COUNT] = {"features", "labels", "shares", "weights",
                                                      "bounds",   "order",  "picks"};

/* ---- On the loader's threads ---- */

/* Copies rows of `width` elements into a part, whose own may be wider and then end in bytes of `filler`. */
static void copy_rows(const nerv_matrix *part, int64_t row, int64_t count, const nerv_buffer *src, int64_t width,
                      int filler) {
    if (part->ncol == 0) return;
    int64_t size = nerv_type_size(part->type);
    if (width == part->ncol) {
        memcpy(nerv_at(part, row, 0), src->data, count * width * size);
        return;
    }
    memset(nerv_at(part, row, 0), filler, count * part->ncol * size);
    for (int64_t i = 0; i < count; i++) memcpy(nerv_at(part, row + i, 0), src->data + i * width * size, width * size);
}

static uint64_t dither_key(const nerv_loader *loader) {
    return loader->pass.training ? nerv_derive_key(loader->pass.key, NERV_DRAW_DITHER) : loader->survey->dither_key;
}

static void place_features(nerv_loader *loader, const nerv_placement *at, const nerv_example *example) {
    uint64_t mask_key = nerv_derive_key(nerv_derive_key(loader->pass.key, NERV_DRAW_MASKS), at->turn.number);
    if (loader->gpu.sources) {
        nerv_gpu_features_add(&loader->gpu, at, &loader->survey->readers[omp_get_thread_num()].audio,
                              nerv_derive_key(dither_key(loader), at->turn.number), mask_key);
        return;
    }
    nerv_matrix features = nerv_rows(&loader->parts[NERV_PART_FEATURES].host, at->row, example->frames);
    copy_rows(&features, 0, features.nrow, &example->features, features.ncol, 0);
    nerv_mask_features(&features, loader->survey->sources.raw_dim, loader->means, &loader->pass.masking, mask_key);
}

static void place(nerv_loader *loader, const nerv_placement *at, const nerv_example *example) {
    const nerv_transfer *parts = loader->parts;
    const nerv_sources *s = &loader->survey->sources;
    place_features(loader, at, example);
    int64_t rows = nerv_target_rows(s, example->frames), (*bounds)[2] = parts[NERV_PART_BOUNDS].host.data;
    int no_label = s->targeting == NERV_TARGET_SEQUENCE ? -1 : 0;
    copy_rows(&parts[NERV_PART_LABELS].host, at->target_row, rows, &example->labels, example->width, no_label);
    copy_rows(&parts[NERV_PART_SHARES].host, at->target_row, rows, &example->shares, example->width, 0);
    copy_rows(&parts[NERV_PART_WEIGHTS].host, at->target_row, rows, &example->weights, 1, 0);
    for (int64_t i = at->row; i < at->row + example->frames; i++) {
        bounds[i][0] = at->row;
        bounds[i][1] = at->row + example->frames;
    }
}

/* The utterance as it has been kept, or else read again, into `spare` unless the set is kept; NULL after a failure. */
static const nerv_example *fetch(nerv_example *spare, const nerv_loader *loader, const nerv_turn *turn,
                                 nerv_error *err) {
    nerv_survey *survey = loader->survey;
    nerv_example *kept = nerv_kept_example(survey, turn->number, turn->variant), *example = kept ? kept : spare;
    if (kept && kept->frames > 0) return kept;
    nerv_reading reading = {turn->number, turn->variant, dither_key(loader), loader->gpu.sources != NULL};
    if (!nerv_read_example(example, &survey->readers[omp_get_thread_num()], &survey->sources, reading, err)) {
        if (example->frames == turn->frames && example->width <= survey->width) return example;
        nerv_set_error(err, "it has %" PRId64 " frames of %" PRId64 " label(s), where it had %" PRId32 " frames",
                       example->frames, example->width, turn->frames);
    }
    example->frames = 0;
    nerv_place_error(err, "\"%s\" has changed since it was first read", nerv_name(survey->sources.keys, turn->number));
    return NULL;
}

static void note_failure(nerv_loader *loader, int64_t row, const nerv_error *err) {
#pragma omp critical(nerv_loader_failure)
    if (loader->failed_row < 0 || row < loader->failed_row) {
        loader->failed_row = row;
        loader->failure = *err;
    }
}

static void order_frames(const nerv_loader *loader) {
    const nerv_schedule *schedule = &loader->schedule;
    int64_t *order = loader->parts[NERV_PART_ORDER].host.data;
    if (loader->pass.training)
        nerv_permutation(order, schedule->rows, nerv_derive_key(loader->pass.key, schedule->next));
    else
        for (int64_t i = 0; i < schedule->rows; i++) order[i] = i;
}

/* Returns the number of picks. */
static int64_t order_pieces(const nerv_loader *loader) {
    const nerv_sources *s = &loader->survey->sources;
    const nerv_piece *piece = (const nerv_piece *)loader->schedule.pieces.data;
    int64_t *order = loader->parts[NERV_PART_ORDER].host.data, *picks = loader->parts[NERV_PART_PICKS].host.data;
    int64_t picked = 0;
    for (int64_t left = nerv_piece_count(&loader->schedule); left > 0; left--, piece++) {
        const nerv_placement *at = nerv_placement_at(&loader->schedule, piece->placement);
        for (int64_t i = 0; i < piece->frames; i++) *order++ = at->row + piece->first + i;
        for (int64_t i = 0; i < nerv_target_rows(s, piece->frames); i += s->stride)
            picks[picked++] = at->target_row + piece->first + i;
    }
    return picked;
}

static void *fill(void *argument) {
    nerv_loader *loader = argument;
    const nerv_schedule *schedule = &loader->schedule;
#pragma omp parallel num_threads(nerv_min(loader->pass.threads, NERV_MAX_READERS))
    {
        nerv_example spare = {0};
        nerv_error err;
#pragma omp for schedule(dynamic)
        for (int64_t i = 0; i < nerv_placement_count(schedule); i++) {
            if (loader->cancelled) continue;
            const nerv_placement *at = (const nerv_placement *)loader->queue.data + i;
            const nerv_example *example = fetch(&spare, loader, &at->turn, &err);
            if (example)
                place(loader, at, example);
            else
                note_failure(loader, at->row, &err);
        }
        nerv_example_free(&spare);
    }
    if (schedule->batching.cutting == NERV_CUT_FRAMES)
        order_frames(loader);
    else
        loader->rows[NERV_PART_PICKS] = order_pieces(loader);
    loader->filled = true;
    return NULL;
}

/* ---- On the device's thread ---- */

static bool has_target_rows(nerv_part part) { return part >= NERV_PART_LABELS && part <= NERV_PART_WEIGHTS; }

static bool find_means(nerv_loader *loader, const nerv_survey *survey, nerv_error *err) {
    int64_t dim = nerv_frame_dim(&survey->sources);
    loader->means = calloc(dim, sizeof *loader->means);
    if (!loader->means) return nerv_fail_memory(err, "out of memory for %" PRId64 " columns", dim);
    for (int64_t j = 0; j < dim; j++) loader->means[j] = (float)(survey->stats[j] / survey->stats[dim]);
    return true;
}

bool nerv_loader_open(nerv_loader *loader, nerv_survey *survey, const nerv_batching *batching, nerv_device *device,
                      nerv_error *err) {
    const struct {
        nerv_type type;
        int64_t ncol;
    } shapes[NERV_PART_COUNT] = {
        [NERV_PART_FEATURES] = {NERV_FLOAT, nerv_frame_dim(&survey->sources)},
        [NERV_PART_LABELS] = {NERV_INT, survey->width},
        [NERV_PART_SHARES] = {NERV_FLOAT, survey->soft ? survey->width : 0},
        [NERV_PART_WEIGHTS] = {NERV_FLOAT, survey->sources.weights.index ? 1 : 0},
        [NERV_PART_BOUNDS] = {NERV_INT, 2},
        [NERV_PART_ORDER] = {NERV_INT, 1},
        [NERV_PART_PICKS] = {NERV_INT, batching->cutting != NERV_CUT_FRAMES},
    };
    nerv_loader_close(loader);
    const nerv_schedule *schedule = &loader->schedule;
    if (!nerv_schedule_open(&loader->schedule, survey, batching, err) || !find_means(loader, survey, err)) return false;
    for (int i = 0; i < NERV_PART_COUNT; i++) {
        int64_t rows = has_target_rows(i) ? schedule->target_capacity : schedule->capacity;
        if (!nerv_transfer_open(&loader->parts[i], device, shapes[i].type, rows, shapes[i].ncol, err)) return false;
    }
    if (nerv_suits_gpu_features(schedule, device) && !nerv_gpu_features_open(&loader->gpu, schedule, device, err))
        return false;
    loader->survey = survey;
    loader->device = device;
    return true;
}

static int longer_first(const void *left, const void *right) {
    const nerv_placement *a = left, *b = right;
    return b->turn.frames - a->turn.frames;
}

static bool queue_placements(nerv_loader *loader, nerv_error *err) {
    const nerv_buffer *placements = &loader->schedule.placements;
    loader->queue.size = 0;
    if (!nerv_buffer_append(&loader->queue, placements->data, placements->size, err)) return false;
    if (loader->schedule.batching.cutting == NERV_CUT_UTTERANCES)
        qsort(loader->queue.data, nerv_placement_count(&loader->schedule), sizeof(nerv_placement), longer_first);
    return true;
}

bool nerv_loader_advance(nerv_loader *loader, nerv_error *err) {
    if (loader->stage != NERV_LOADER_IDLE) return nerv_fail(err, "the last buffer has not been received");
    const nerv_schedule *schedule = &loader->schedule;
    if (!nerv_schedule_advance(&loader->schedule, err)) return false;
    if (schedule->rows == 0 && nerv_batch_count(schedule) == 0) return true;
    if (!queue_placements(loader, err)) return false;
    for (int i = 0; i < NERV_PART_COUNT; i++)
        loader->rows[i] = has_target_rows(i) ? schedule->target_rows : schedule->rows;
    loader->filled = loader->cancelled = false;
    loader->failed_row = -1;
    loader->gpu.used_words = 0;
    errno = pthread_create(&loader->thread, NULL, fill, loader);
    if (errno) return nerv_fail(err, "cannot start a thread to read the data: %m");
    loader->stage = NERV_LOADER_FILLING;
    return true;
}

static void stop_filling(nerv_loader *loader) {
    loader->cancelled = true;
    if (loader->stage == NERV_LOADER_FILLING) pthread_join(loader->thread, NULL);
    loader->stage = NERV_LOADER_IDLE;
}

bool nerv_loader_rewind(nerv_loader *loader, const nerv_pass *pass, nerv_error *err) {
    stop_filling(loader);
    if (!nerv_await_transfers(loader->device, err)) return false;
    loader->pass = *pass;
    if (!pass->training) loader->pass.masking = (nerv_masking){0};
    return nerv_schedule_rewind(&loader->schedule, pass->training ? &pass->key : NULL, err) &&
           nerv_schedule_skip(&loader->schedule, &loader->pass.skipped, err) && nerv_loader_advance(loader, err);
}

static bool send_filled(nerv_loader *loader, nerv_error *err) {
    pthread_join(loader->thread, NULL);
    loader->stage = NERV_LOADER_IDLE;
    if (loader->failed_row >= 0) return nerv_fail(err, "%s", loader->failure.message);
    loader->stage = NERV_LOADER_SENT;
    for (int i = 0; i < NERV_PART_COUNT; i++) {
        bool as_audio = i == NERV_PART_FEATURES && loader->gpu.sources;
        if (!(as_audio ? nerv_gpu_features_send(&loader->gpu, err)
                       : nerv_transfer_send(&loader->parts[i], loader->rows[i], err)))
            return false;
    }
    return true;
}

bool nerv_loader_poll(nerv_loader *loader, bool waits, nerv_error *err) {
    return loader->stage != NERV_LOADER_FILLING || !(waits || loader->filled) || send_filled(loader, err);
}

bool nerv_loader_receive(bool *received, nerv_loader *loader, nerv_error *err) {
    if (!nerv_loader_poll(loader, true, err) || !nerv_await_transfers(loader->device, err)) return false;
    *received = loader->stage == NERV_LOADER_SENT;
    loader->stage = NERV_LOADER_IDLE;
    if (!*received || !loader->gpu.sources) return true;
    nerv_matrix frames = nerv_rows(&loader->parts[NERV_PART_FEATURES].arrived, 0, loader->rows[NERV_PART_FEATURES]);
    return nerv_gpu_features_compute(&frames, &loader->gpu, nerv_placement_count(&loader->schedule),
                                     &loader->pass.masking, loader->means, err);
}

void nerv_loader_close(nerv_loader *loader) {
    stop_filling(loader);
    for (int i = 0; i < NERV_PART_COUNT; i++) nerv_transfer_close(&loader->parts[i]);
    nerv_gpu_features_close(&loader->gpu);
    nerv_schedule_close(&loader->schedule);
    nerv_buffer_free(&loader->queue);
    free(loader->means);
    *loader = (nerv_loader){0};
}
