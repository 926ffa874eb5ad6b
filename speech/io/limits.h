/* How much a file may claim or hold, far above real use. docs/limits.md lists these, and those of lua/limits.lua. */
#ifndef NERV_LIMITS_H
#define NERV_LIMITS_H

#include <stdint.h>

/* A gzip file may unpack to an allowance plus so many times the bytes that have been read of it. Lists get less of
 * an allowance, because their lines differ and each costs more. */
#define NERV_MAX_GZIP_RATIO 250
#define NERV_GZIP_ALLOWANCE (INT64_C(16) << 20)
#define NERV_LIST_GZIP_ALLOWANCE (INT64_C(256) << 10)

/* One object, recording or model that comes through a pipe or gzip, and so is held whole. */
#define NERV_MAX_HELD_BYTES (INT64_C(1) << 32)

#define NERV_MAX_LINE_BYTES (INT64_C(64) << 20)
#define NERV_MAX_KEY_BYTES 4095

/* A posterior, filled up to its widest frame, may take an allowance of pairs plus so many times those that it has. */
#define NERV_MAX_POSTERIOR_RATIO 16
#define NERV_POSTERIOR_ALLOWANCE (INT64_C(1) << 23)

#define NERV_MAX_MLF_FRAMES (INT64_C(1) << 25) /* of one entry */
#define NERV_MAX_MLF_PATTERNS 10000

#define NERV_MAX_NGRAMS (INT64_C(1) << 36) /* of one order */

#define NERV_MAX_SAMPLES (INT64_C(1) << 30) /* of audio that is read in one piece, before and after resampling */

#endif
