/* A back-off n-gram model: a vocabulary, and one flat hash table for all orders. An n-gram is known only by a
 * 64-bit hash of its words, so the table has no pointers and goes into a model file as it is. Logarithms are natural.
 * Threads may share a model. */
#ifndef NERV_NGRAMS_H
#define NERV_NGRAMS_H

#include "matrix/generic/matrix.h"
#include "speech/formats/names.h"

enum { NERV_MAX_ORDER = 8, NERV_NO_WORD = -1 };

#define NERV_LOG_ZERO (-99 * 2.302585093f) /* what ARPA files write for it */

typedef struct {
    uint64_t key; /* 0 in a free slot */
    float log_prob, backoff;
} nerv_ngram;

/* A zeroed model may be freed. */
typedef struct {
    int order;
    nerv_names words;
    int32_t begin, end, unknown; /* <s>, </s> and <unk>, or NERV_NO_WORD */
    nerv_matrix table;           /* host integers, with a nerv_ngram in each row of two */
} nerv_ngrams;

/* The words so far, latest first, and NERV_NO_WORD where there is none or the model does not look. */
typedef struct {
    int32_t words[NERV_MAX_ORDER - 1];
} nerv_ngram_context;

/* Extends the hash of a sequence, which starts from 0. Saved tables depend on this formula. */
static inline uint64_t nerv_hash_next(uint64_t hash, uint64_t item) {
    hash = (hash + item + 1) * 0x9e3779b97f4a7c15u;
    hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93u;
    return hash ^ hash >> 32;
}

/* Makes a table with room for `count` n-grams, and moves into it those that the model has. */
bool nerv_ngrams_reserve(nerv_ngrams *model, nerv_device *host, int64_t count, nerv_error *err);

/* The key of an n-gram whose words are given in their order. */
uint64_t nerv_ngram_key(const int32_t *words, int count);

/* Where the search for a key starts. */
static inline nerv_ngram *nerv_ngram_home(const nerv_ngrams *model, uint64_t key) {
    return (nerv_ngram *)model->table.data + (int64_t)((unsigned __int128)key * model->table.nrow >> 64);
}

/* False if the key is there already. */
bool nerv_ngrams_insert(nerv_ngrams *model, const nerv_ngram *ngram);

/* Sets `begin`, `end` and `unknown` once the vocabulary is whole. */
void nerv_ngrams_find_markers(nerv_ngrams *model);

/* Rebuilds a model from its parts. `words` has a newline after each; the table is shared, not copied. */
bool nerv_ngrams_restore(nerv_ngrams *model, int order, const char *words, const nerv_matrix *table, nerv_error *err);

void nerv_ngrams_free(nerv_ngrams *model);

/* The context of no words, and that of a sentence's start. */
nerv_ngram_context nerv_empty_context(void);
nerv_ngram_context nerv_first_context(const nerv_ngrams *model);

/* The log-probability of `word` after `context`, to which it is then added. */
float nerv_ngrams_advance(const nerv_ngrams *model, nerv_ngram_context *context, int32_t word);

#endif
