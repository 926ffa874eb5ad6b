/* Layouts: their tables, and moving frames in and out of them. */
#include "matrix/generic/check.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A layout's lists, in a table at some address. */
typedef struct {
    int32_t *frames, *first, *length, *by_length, *owner;
} lists;

static lists lists_in(void *table, int64_t slots) {
    int32_t *frames = (int32_t *)((double *)table + 1), *first = frames + 1;
    return (lists){frames, first, first + slots, first + 2 * slots, first + 3 * slots};
}

static bool is_count(int64_t n) { return n >= 0 && n <= NERV_MAX_LAYOUT_ROWS; }

bool nerv_layout_create(nerv_layout *layout, nerv_device *device, int64_t capacity, int64_t slots, int64_t longest,
                        int64_t gap, nerv_error *err) {
    bool fits = is_count(capacity) && is_count(slots) && is_count(longest) && is_count(gap);
    int64_t rows = fits ? capacity + (slots + 1) * gap : -1;
    if (!is_count(rows))
        return nerv_fail(err, "a batch needs from 0 to %d rows, guard rows included", NERV_MAX_LAYOUT_ROWS);
    nerv_matrix table;
    if (!nerv_alloc(&table, device, NERV_DOUBLE, 1, 1 + nerv_ceil_div(1 + 3 * slots + rows, 2), err)) return false;
    lists at = lists_in(table.data, slots);
    *layout = (nerv_layout){(int32_t)rows, (int32_t)capacity, (int32_t)slots, (int32_t)longest, (int32_t)gap, at.frames,
                            at.first,      at.length,         at.by_length,   at.owner,         table};
    if (nerv_layout_set(layout, NULL, 0, err)) return true;
    nerv_layout_release(layout);
    return false;
}

void nerv_layout_release(nerv_layout *layout) { nerv_release(&layout->table); }

static bool check_fit(const nerv_layout *layout, const int64_t *lengths, int64_t count, nerv_error *err) {
    if (count > layout->slots)
        return nerv_fail(err, "there are %" PRId64 " utterances; the layout has room for %d", count, layout->slots);
    int64_t frames = 0;
    for (int64_t i = 0; i < count; frames += lengths[i++])
        if (lengths[i] < 0 || lengths[i] > layout->longest)
            return nerv_fail(err, "utterance %" PRId64 " has %" PRId64 " frames; it needs from 0 to %d", i + 1,
                             lengths[i], layout->longest);
    if (frames > layout->capacity)
        return nerv_fail(err, "there are %" PRId64 " frames; the layout has room for %d", frames, layout->capacity);
    return true;
}

static int longer_first(const void *a, const void *b, void *lengths) {
    int32_t i = *(const int32_t *)a, j = *(const int32_t *)b, *length = lengths;
    return length[i] != length[j] ? length[j] - length[i] : i - j;
}

static void write_table(void *table, const nerv_layout *layout, const int64_t *lengths, int64_t count) {
    lists at = lists_in(table, layout->slots);
    memset(at.owner, -1, (size_t)layout->rows * sizeof *at.owner);
    int32_t frames = 0;
    for (int32_t slot = 0; slot < layout->slots; frames += at.length[slot++]) {
        at.first[slot] = frames + (slot + 1) * layout->gap;
        at.length[slot] = slot < count ? (int32_t)lengths[slot] : 0;
        at.by_length[slot] = slot;
        for (int32_t t = 0; t < at.length[slot]; t++) at.owner[at.first[slot] + t] = slot;
    }
    qsort_r(at.by_length, (size_t)layout->slots, sizeof *at.by_length, longer_first, at.length);
    *at.frames = frames;
    *(double *)table = frames ? 1.0 / frames : 0;
}

bool nerv_layout_set(const nerv_layout *layout, const int64_t *lengths, int64_t count, nerv_error *err) {
    const nerv_matrix *table = &layout->table;
    nerv_device *device = table->device;
    if (device->recording) return nerv_fail(err, "a layout cannot change while a step is being captured");
    if (!check_fit(layout, lengths, count, err)) return false;
    if (nerv_is_host(device)) {
        write_table(table->data, layout, lengths, count);
        return true;
    }
    double *staged = calloc((size_t)table->ncol, sizeof *staged);
    if (!staged) return nerv_fail_memory(err, "out of host memory for a layout");
    write_table(staged, layout, lengths, count);
    device->backend->upload(device, table->data, staged, table->ncol * (int64_t)sizeof *staged);
    free(staged);
    return nerv_finish(device, err);
}

bool nerv_repack(const nerv_repack_args *args, nerv_error *err) {
    const nerv_layout *layout = args->layout;
    const nerv_matrix *padded = args->padded;
    bool unpads = args->action == NERV_UNPAD;
    if (!args->tight != (args->action == NERV_CLEAR_PADDING))
        return nerv_fail(err, "padding and unpadding need a tight matrix, and clearing takes none");
    const nerv_operand operands[] = {
        NERV_PADDED("the padded matrix", padded, unpads ? NERV_READ : NERV_WRITE, NERV_ANY_TYPE, layout, padded->ncol),
        {"the tight matrix", args->tight, unpads ? NERV_WRITE : NERV_READ, NERV_ONLY(padded->type), layout->capacity,
         padded->ncol, "a row per frame"},
        NERV_LAYOUT(layout),
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(padded)) nerv_kernels_for(padded)->repack(args);
    return nerv_finish(padded->device, err);
}
