/* The ARPA text format of n-gram models. */
#ifndef NERV_ARPA_H
#define NERV_ARPA_H

#include "speech/decoder/ngrams.h"

/* Fills a zeroed model from a file, which may be gzipped. nerv_ngrams_free is due whether or not that succeeds. */
bool nerv_read_arpa(nerv_ngrams *model, nerv_device *host, const char *name, nerv_error *err);

#endif
