/* Indexes, and the lists and scripts that they are read from. */
#include "speech/formats/index.h"

#include "speech/formats/mlf.h"
#include "speech/io/lines.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

const char *const nerv_list_format_names[] = {"values", "words", "kaldi_script", "htk_script", "htk_labels", NULL};

bool nerv_index_add(nerv_index *index, const char *key, const char *value, int64_t offset, const nerv_range *range,
                    nerv_error *err) {
    nerv_entry entry = {offset, 0, range ? (int32_t)(index->ranges.size / (int64_t)sizeof *range) : -1};
    return nerv_names_intern(&entry.value, &index->values, value, err) &&
           (!range || nerv_buffer_append(&index->ranges, range, sizeof *range, err)) &&
           nerv_buffer_reserve(&index->entries, sizeof entry, err) && nerv_names_add(&index->keys, key, err) &&
           nerv_buffer_append(&index->entries, &entry, sizeof entry, err);
}

void nerv_index_free(nerv_index *index) {
    nerv_names_free(&index->keys);
    nerv_names_free(&index->values);
    nerv_buffer_free(&index->entries);
    nerv_buffer_free(&index->ranges);
    nerv_spool_close(&index->spool);
    *index = (nerv_index){0};
}

/* ---- Locations ---- */

static bool parse_bound(int32_t *bound, char **text) {
    *text += strspn(*text, " ");
    if (!isdigit((unsigned char)**text)) return false;
    int64_t value = strtoll(*text, text, 10);
    *bound = (int32_t)value;
    return value <= INT32_MAX;
}

static bool parse_span(int32_t *first, int32_t *last, char **text, char separator) {
    return parse_bound(first, text) && *(*text)++ == separator && parse_bound(last, text) && *first <= *last;
}

static bool parse_kaldi_span(int32_t *first, int32_t *last, char **text) {
    if (**text != ':') return parse_span(first, last, text, ':');
    ++*text;
    return true;
}

static bool parse_range(nerv_range *range, char *text, bool htk) {
    *range = (nerv_range){0, -1, 0, -1};
    if (htk) return parse_span(&range->first_row, &range->last_row, &text, ',') && *text == ']';
    if (!parse_kaldi_span(&range->first_row, &range->last_row, &text)) return false;
    return *text == ']' ||
           (*text++ == ',' && parse_kaldi_span(&range->first_col, &range->last_col, &text) && *text == ']');
}

/* The "[" of the range that ends a location, or NULL. */
static char *find_range(char *location) {
    char *bracket = strrchr(location, '[');
    return bracket && location[strlen(location) - 1] == ']' ? bracket : NULL;
}

static int64_t cut_offset(char *location) {
    char *colon = strrchr(location, ':');
    if (!colon || colon[1] == '\0' || colon[1 + strspn(colon + 1, "0123456789")] != '\0') return 0;
    *colon = '\0';
    return strtoll(colon + 1, NULL, 10);
}

bool nerv_index_add_location(nerv_index *index, const char *key, char *location, const nerv_list_options *options,
                             nerv_error *err) {
    bool htk = options->format == NERV_LIST_HTK_SCRIPT;
    nerv_range range;
    char *bracket = find_range(location), rooted[PATH_MAX];
    if (bracket && !parse_range(&range, bracket + 1, htk))
        return nerv_fail(err, "the range is %s; it needs to be %s, with first <= last", bracket,
                         htk ? "[first,last]" : "[first:last] or [first:last,first:last]");
    if (bracket) *bracket = '\0';
    int64_t offset = htk ? 0 : cut_offset(location);
    if (htk) location = nerv_htk_unquote(location);

    if (*location == '\0') return nerv_fail(err, "\"%s\" stands alone; a path is needed after it", key);
    if (nerv_is_command(location)) {
        if (!options->allow_pipes)
            return nerv_fail(err, "\"%s\" is a command; one inside a data file runs only with --allow-pipes", location);
    } else if (options->root && *location != '/') {
        if (snprintf(rooted, sizeof rooted, "%s/%s", options->root, location) >= (int)sizeof rooted)
            return nerv_fail(err, "the path is longer than %d bytes", PATH_MAX);
        location = rooted;
    }
    return nerv_index_add(index, key, location, offset, bracket ? &range : NULL, err);
}

/* ---- Lists ---- */

typedef struct {
    nerv_index *index;
    const nerv_list_options *options;
    nerv_buffer key;
} list_reader;

static char *with_single_spaces(char *text) {
    char *out = text;
    for (const char *at = text; *at; at++)
        if (!nerv_is_blank(*at))
            *out++ = *at;
        else if (!nerv_is_blank(at[1]))
            *out++ = ' ';
    *out = '\0';
    return text;
}

static bool take_htk_script_line(list_reader *reader, char *text, nerv_error *err) {
    char *equals = strchr(text, '='), *name_end = equals ? equals : find_range(text);
    reader->key.size = 0;
    return nerv_buffer_append(&reader->key, text, name_end ? name_end - text : (int64_t)strlen(text), err) &&
           nerv_index_add_location(reader->index, nerv_htk_key(reader->key.data), equals ? equals + 1 : text,
                                   reader->options, err);
}

static bool take_line(void *context, char *text, nerv_error *err) {
    list_reader *reader = context;
    nerv_list_format format = reader->options->format;
    if (format == NERV_LIST_HTK_SCRIPT) return take_htk_script_line(reader, text, err);
    char *key = nerv_cut_field(&text);
    if (format == NERV_LIST_KALDI_SCRIPT)
        return nerv_index_add_location(reader->index, key, text, reader->options, err);
    if (format == NERV_LIST_HTK_LABELS) key = nerv_htk_unescape(key);
    return nerv_index_add(reader->index, key, format == NERV_LIST_WORDS ? with_single_spaces(text) : text, 0, NULL,
                          err);
}

bool nerv_index_read_list(nerv_index *index, const char *name, const nerv_list_options *options, nerv_error *err) {
    list_reader reader = {index, options, {0}};
    bool ok = nerv_for_each_line(name, take_line, &reader, err);
    nerv_buffer_free(&reader.key);
    return ok;
}
