/* A keyed list held in memory: each entry has a value, and for data kept elsewhere an offset and a range in the
 * file that the value names. Equal values are stored once. Threads may share an index that no longer changes. */
#ifndef NERV_INDEX_H
#define NERV_INDEX_H

#include "speech/formats/names.h"
#include "speech/formats/object.h"
#include "speech/io/spool.h"

/* Both ends are included; a last of -1 is the object's own. */
typedef struct {
    int32_t first_row, last_row, first_col, last_col;
} nerv_range;

typedef struct {
    int64_t offset;
    int32_t value; /* in `values` */
    int32_t range; /* in `ranges`, or -1 */
} nerv_entry;

/* Zeroed, it is empty. Entries are numbered from 0 in the order of the file, like their keys. */
typedef struct {
    nerv_names keys, values;
    nerv_buffer entries, ranges;
    nerv_spool spool; /* of an archive that came as a stream */
} nerv_index;

static inline const nerv_entry *nerv_index_entry(const nerv_index *index, int64_t number) {
    return (const nerv_entry *)index->entries.data + number;
}

static inline const char *nerv_index_value(const nerv_index *index, int64_t number) {
    return nerv_name(&index->values, nerv_index_entry(index, number)->value);
}

/* Fails on a key that is there already. `range` may be NULL. */
bool nerv_index_add(nerv_index *index, const char *key, const char *value, int64_t offset, const nerv_range *range,
                    nerv_error *err);

typedef enum {
    NERV_LIST_VALUES,       /* "key rest of the line", as in utt2spk and segments */
    NERV_LIST_WORDS,        /* the same, with single spaces between the words, as in text */
    NERV_LIST_KALDI_SCRIPT, /* "key path[:offset][[rows,columns]]" or "key command |" */
    NERV_LIST_HTK_SCRIPT,   /* "[name=]path[[first,last]]"; the key is the name without folder and extension */
    NERV_LIST_HTK_LABELS,   /* a label on each line */
} nerv_list_format;

extern const char *const nerv_list_format_names[]; /* ends in NULL */

typedef struct {
    nerv_list_format format;
    bool allow_pipes; /* whether a script may hold commands */
    const char *root; /* the folder of a script's relative paths; NULL for the current one */
} nerv_list_options;

bool nerv_index_read_list(nerv_index *index, const char *name, const nerv_list_options *options, nerv_error *err);

/* Adds one entry from a location as a Kaldi script would give it. Changes `location`. */
bool nerv_index_add_location(nerv_index *index, const char *key, char *location, const nerv_list_options *options,
                             nerv_error *err);

void nerv_index_free(nerv_index *index);

#endif
