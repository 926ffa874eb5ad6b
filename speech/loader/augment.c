/* SpecAugment's masks. */
#include "speech/loader/augment.h"

#include "matrix/generic/scalar.h"

#include <string.h>

typedef struct {
    int64_t first, count;
} span;

/* The n-th span under `key`: at most `widest` of `size` places. */
static span draw_span(uint64_t key, int64_t n, int64_t widest, int64_t size) {
    int64_t count = (int64_t)(nerv_random_bits(key, 2 * n) % (nerv_min(widest, size) + 1));
    return (span){(int64_t)(nerv_random_bits(key, 2 * n + 1) % (size - count + 1)), count};
}

static void mask(const nerv_matrix *frames, span rows, span columns, const float *means) {
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        memcpy(nerv_at(frames, row, columns.first), means + columns.first, columns.count * sizeof *means);
}

void nerv_mask_features(const nerv_matrix *frames, int64_t raw_dim, const float *means, const nerv_masking *masking,
                        uint64_t key) {
    int64_t drawn = 0;
    for (int64_t i = 0; i < masking->freq_masks; i++)
        for (span band = draw_span(key, drawn++, masking->freq_width, raw_dim);
             band.count > 0 && band.first < frames->ncol; band.first += raw_dim)
            mask(frames, (span){0, frames->nrow}, band, means);
    int64_t widest = nerv_min(masking->time_width, (int64_t)(masking->time_share * (double)frames->nrow));
    for (int64_t i = 0; i < masking->time_masks; i++)
        mask(frames, draw_span(key, drawn++, widest, frames->nrow), (span){0, frames->ncol}, means);
}
