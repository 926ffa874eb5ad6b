/* SpecAugment's masks, on the host. */
#include "speech/loader/augment.h"

#include <string.h>

static void hide(const nerv_matrix *frames, nerv_mask rows, nerv_mask columns, const float *means) {
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        memcpy(nerv_at(frames, row, columns.first), means + columns.first, columns.count * sizeof *means);
}

void nerv_mask_features(const nerv_matrix *frames, int64_t raw_dim, const float *means, const nerv_masking *masking,
                        uint64_t key) {
    for (int64_t n = 0; n < masking->freq_masks + masking->time_masks; n++) {
        nerv_mask mask = nerv_draw_mask(masking, key, n, frames->nrow, raw_dim);
        if (n >= masking->freq_masks)
            hide(frames, mask, (nerv_mask){0, frames->ncol}, means);
        else
            for (; mask.count > 0 && mask.first < frames->ncol; mask.first += raw_dim)
                hide(frames, (nerv_mask){0, frames->nrow}, mask, means);
    }
}
