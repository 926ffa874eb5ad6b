/* SpecAugment: what training does to an utterance's features so that no two epochs see them alike. */
#ifndef NERV_AUGMENT_H
#define NERV_AUGMENT_H

#include "matrix/generic/augmentation.h"

/* Sets the masked values of one utterance's host floats to their columns' `means`. A band of the first `raw_dim`
 * columns is masked in each order of deltas too. */
void nerv_mask_features(const nerv_matrix *frames, int64_t raw_dim, const float *means, const nerv_masking *masking,
                        uint64_t key);

#endif
