/* Filling buffers in the background. Each buffer gets a thread of its own, which leads a team and is joined when
 * the buffer is wanted; so nothing here needs a lock or a condition. */
#include "speech/loader/loader.h"

#include "matrix/generic/ops.h"

#include <errno.h>
#include <inttypes.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

const char *const nerv_part_names[NERV_PART_COUNT] = {"features", "labels", "shares", "weights", "bounds", "order"};

typedef struct {
    int64_t number, row;
} placement;

/* ---- On the loader's threads ---- */

/* Copies rows of `width` elements into a part, whose own may be wider and then end in zeros. */
static void copy_rows(const nerv_matrix *part, int64_t row, int64_t count, const nerv_buffer *src, int64_t width) {
    if (part->ncol == 0) return;
    int64_t size = nerv_type_size(part->type);
    if (width == part->ncol) {
        memcpy(nerv_at(part, row, 0), src->data, count * width * size);
        return;
    }
    memset(nerv_at(part, row, 0), 0, count * part->ncol * size);
    for (int64_t i = 0; i < count; i++) memcpy(nerv_at(part, row + i, 0), src->data + i * width * size, width * size);
}

static void place(const nerv_transfer *parts, int64_t row, const nerv_example *example) {
    const nerv_matrix *features = &parts[NERV_PART_FEATURES].host;
    int64_t count = example->frames, (*bounds)[2] = parts[NERV_PART_BOUNDS].host.data;
    copy_rows(features, row, count, &example->features, features->ncol);
    copy_rows(&parts[NERV_PART_LABELS].host, row, count, &example->labels, example->width);
    copy_rows(&parts[NERV_PART_SHARES].host, row, count, &example->shares, example->width);
    copy_rows(&parts[NERV_PART_WEIGHTS].host, row, count, &example->weights, 1);
    for (int64_t i = row; i < row + count; i++) {
        bounds[i][0] = row;
        bounds[i][1] = row + count;
    }
}

/* The utterance as the survey kept it, or else read again into `spare`; NULL after a failure. */
static const nerv_example *fetch(nerv_example *spare, const nerv_loader *loader, int64_t number, nerv_error *err) {
    nerv_survey *survey = loader->survey;
    if (survey->kept.size > 0) return (const nerv_example *)survey->kept.data + number;
    nerv_example_reader *reader = &survey->readers[omp_get_thread_num()];
    if (!nerv_read_example(spare, reader, &survey->sources, number, loader->pass.dither_key, err)) {
        if (spare->frames == survey->lengths[number] && spare->width <= survey->width) return spare;
        nerv_set_error(err, "it has %" PRId64 " frames of %" PRId64 " label(s), where it had %" PRId64 " frames",
                       spare->frames, spare->width, survey->lengths[number]);
    }
    nerv_place_error(err, "\"%s\" has changed since it was first read", nerv_name(survey->sources.keys, number));
    return NULL;
}

static void note_failure(nerv_loader *loader, int64_t row, const nerv_error *err) {
#pragma omp critical(nerv_loader_failure)
    if (loader->failed_row < 0 || row < loader->failed_row) {
        loader->failed_row = row;
        loader->failure = *err;
    }
}

static void *fill(void *argument) {
    nerv_loader *loader = argument;
    const placement *placements = (const placement *)loader->placements.data;
    int64_t count = loader->placements.size / (int64_t)sizeof *placements;
#pragma omp parallel num_threads(nerv_min(loader->pass.threads, NERV_MAX_READERS))
    {
        nerv_example spare = {0};
        nerv_error err;
#pragma omp for schedule(dynamic)
        for (int64_t i = 0; i < count; i++) {
            if (loader->cancelled) continue;
            const nerv_example *example = fetch(&spare, loader, placements[i].number, &err);
            if (example)
                place(loader->parts, placements[i].row, example);
            else
                note_failure(loader, placements[i].row, &err);
        }
        nerv_example_free(&spare);
    }
    int64_t *order = loader->parts[NERV_PART_ORDER].host.data;
    if (loader->pass.shuffle)
        nerv_permutation(order, loader->rows, nerv_derive_key(loader->pass.shuffle_key, loader->next));
    else
        for (int64_t i = 0; i < loader->rows; i++) order[i] = i;
    loader->filled = true;
    return NULL;
}

/* ---- On the device's thread ---- */

bool nerv_loader_open(nerv_loader *loader, nerv_survey *survey, nerv_device *device, nerv_error *err) {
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
    };
    nerv_loader_close(loader);
    loader->capacity = nerv_min(survey->frames, nerv_max(survey->buffer_frames, survey->longest));
    loader->order = calloc(survey->count + 1, sizeof *loader->order);
    if (!loader->order) return nerv_fail_memory(err, "out of memory for %" PRId64 " utterances", survey->count);
    for (int i = 0; i < NERV_PART_COUNT; i++)
        if (!nerv_transfer_open(&loader->parts[i], device, shapes[i].type, loader->capacity, shapes[i].ncol, err))
            return false;
    loader->survey = survey;
    loader->device = device;
    loader->next = survey->count;
    return true;
}

/* Gives as many of the next utterances as fit their rows in the buffer. */
static bool lay_out(nerv_loader *loader, nerv_error *err) {
    loader->placements.size = loader->rows = 0;
    for (; loader->next < loader->survey->count; loader->next++) {
        placement next = {loader->order[loader->next], loader->rows};
        int64_t length = loader->survey->lengths[next.number];
        if (loader->rows + length > loader->capacity) break;
        if (length > 0 && !nerv_buffer_append(&loader->placements, &next, sizeof next, err)) return false;
        loader->rows += length;
    }
    return true;
}

bool nerv_loader_advance(nerv_loader *loader, nerv_error *err) {
    if (loader->stage != NERV_LOADER_IDLE) return nerv_fail(err, "the last buffer has not been received");
    if (!lay_out(loader, err)) return false;
    if (loader->rows == 0) return true;
    loader->filled = loader->cancelled = false;
    loader->failed_row = -1;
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
    loader->next = 0;
    if (pass->shuffle)
        nerv_permutation(loader->order, loader->survey->count, nerv_derive_key(pass->shuffle_key, 0));
    else
        for (int64_t i = 0; i < loader->survey->count; i++) loader->order[i] = i;
    return nerv_loader_advance(loader, err);
}

static bool send_filled(nerv_loader *loader, nerv_error *err) {
    pthread_join(loader->thread, NULL);
    loader->stage = NERV_LOADER_IDLE;
    if (loader->failed_row >= 0) return nerv_fail(err, "%s", loader->failure.message);
    loader->stage = NERV_LOADER_SENT;
    for (int i = 0; i < NERV_PART_COUNT; i++)
        if (!nerv_transfer_send(&loader->parts[i], loader->rows, err)) return false;
    return true;
}

bool nerv_loader_poll(nerv_loader *loader, nerv_error *err) {
    return loader->stage != NERV_LOADER_FILLING || !loader->filled || send_filled(loader, err);
}

bool nerv_loader_receive(int64_t *rows, nerv_loader *loader, nerv_error *err) {
    if (loader->stage == NERV_LOADER_FILLING && !send_filled(loader, err)) return false;
    if (!nerv_await_transfers(loader->device, err)) return false;
    *rows = loader->stage == NERV_LOADER_SENT ? loader->rows : 0;
    loader->stage = NERV_LOADER_IDLE;
    return true;
}

void nerv_loader_close(nerv_loader *loader) {
    stop_filling(loader);
    for (int i = 0; i < NERV_PART_COUNT; i++) nerv_transfer_close(&loader->parts[i]);
    nerv_buffer_free(&loader->placements);
    free(loader->order);
    *loader = (nerv_loader){0};
}
