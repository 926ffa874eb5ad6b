/* Master label files: after "#!MLF!#", each entry is a quoted file name, lines of "[start [stop]] label ...", and a
 * line with a full stop. Scores and further labels on a line are passed over, as are alternatives after "///". */
#include "speech/formats/mlf.h"

#include "speech/io/lines.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

char *nerv_htk_unquote(char *text) {
    size_t length = strlen(text);
    if (length < 2 || (text[0] != '"' && text[0] != '\'') || text[length - 1] != text[0]) return text;
    text[length - 1] = '\0';
    return text + 1;
}

char *nerv_htk_unescape(char *label) {
    label = nerv_htk_unquote(label);
    char *out = label;
    for (const char *at = label; *at; at++)
        if (*at == '\\' && strspn(at + 1, "01234567") >= 3) {
            *out++ = (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
            at += 3;
        } else {
            if (*at == '\\' && at[1]) at++;
            *out++ = *at;
        }
    *out = '\0';
    return label;
}

char *nerv_htk_key(char *path) {
    path = nerv_htk_unquote(path);
    char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path, *dot = strrchr(name, '.');
    if (dot && dot != name) *dot = '\0';
    return name;
}

/* ---- Reading ---- */

typedef struct {
    nerv_mlf *mlf;
    enum { BEFORE_HEADER, BETWEEN_ENTRIES, IN_ENTRY, IN_ALTERNATIVE } state;
} mlf_reader;

/* Takes a time off the line if a number comes next, with something after it to be the label. */
static int64_t cut_time(char **text) {
    size_t digits = strspn(*text, "0123456789");
    return digits > 0 && digits < 19 && nerv_is_blank((*text)[digits]) ? strtoll(nerv_cut_field(text), NULL, 10) : -1;
}

static bool add_segment(nerv_mlf *mlf, char *text, nerv_error *err) {
    if (strncmp(text, "\"*/", 3) == 0)
        return nerv_fail(err, "found the name %s where a label or the \".\" that ends an entry is needed", text);
    nerv_segment segment = {0};
    segment.start = cut_time(&text);
    segment.stop = cut_time(&text);
    return nerv_names_intern(&segment.label, &mlf->labels, nerv_htk_unescape(nerv_cut_field(&text)), err) &&
           nerv_buffer_append(&mlf->segments, &segment, sizeof segment, err);
}

static int64_t pattern_count(const nerv_mlf *mlf) { return mlf->patterns.size / (int64_t)sizeof(int32_t); }

static bool add_entry(nerv_mlf *mlf, char *name, nerv_error *err) {
    const char *key = nerv_htk_key(name);
    int32_t entry = mlf->keys.count;
    if (!strpbrk(key, "*?")) return nerv_names_add(&mlf->keys, key, err);
    if (name + strspn(name, "*/") < key)
        return nerv_fail(err, "the pattern \"%.80s\" names a folder; only file names are matched, so it needs \"*/\"",
                         name);
    if (pattern_count(mlf) == NERV_MAX_MLF_PATTERNS || strlen(key) > NERV_MAX_KEY_BYTES)
        return nerv_fail(err, "an MLF can have at most %d names with wildcards, of %d bytes each",
                         NERV_MAX_MLF_PATTERNS, NERV_MAX_KEY_BYTES);
    return nerv_names_add(&mlf->keys, key, err) && nerv_buffer_append(&mlf->patterns, &entry, sizeof entry, err);
}

static bool take_line(void *context, char *text, nerv_error *err) {
    mlf_reader *reader = context;
    nerv_mlf *mlf = reader->mlf;
    if (reader->state <= BETWEEN_ENTRIES && strcmp(text, "#!MLF!#") == 0) {
        reader->state = BETWEEN_ENTRIES; /* also in the middle, where files were joined */
        return true;
    }
    if (reader->state == BEFORE_HEADER) return nerv_fail(err, "found \"%.40s\" where #!MLF!# is needed", text);
    if (reader->state == BETWEEN_ENTRIES) {
        if (text[0] != '"' ? strpbrk(text, " \t") != NULL : text[strlen(text) - 1] != '"' || strstr(text, "> "))
            return nerv_fail(err, "found %.80s where an entry's name, such as \"*/a.lab\", is needed", text);
        reader->state = IN_ENTRY;
        return add_entry(mlf, nerv_htk_unescape(text), err);
    }
    if (strcmp(text, ".") == 0) {
        int64_t end = mlf->segments.size / (int64_t)sizeof(nerv_segment);
        reader->state = BETWEEN_ENTRIES;
        return nerv_buffer_append(&mlf->ends, &end, sizeof end, err);
    }
    if (strcmp(text, "///") == 0) reader->state = IN_ALTERNATIVE;
    return reader->state == IN_ALTERNATIVE || add_segment(mlf, text, err);
}

bool nerv_read_mlf(nerv_mlf *mlf, const char *name, nerv_error *err) {
    mlf_reader reader = {mlf, BEFORE_HEADER};
    if (!nerv_for_each_line(name, take_line, &reader, err)) return false;
    if (reader.state == BEFORE_HEADER) return nerv_fail(err, "%s: it is empty; #!MLF!# is needed", name);
    return reader.state == BETWEEN_ENTRIES ||
           nerv_fail(err, "%s: it ends inside the entry \"%s\", which needs a line with \".\"", name,
                     nerv_name(&mlf->keys, mlf->keys.count - 1));
}

void nerv_mlf_free(nerv_mlf *mlf) {
    nerv_names_free(&mlf->keys);
    nerv_names_free(&mlf->labels);
    nerv_buffer_free(&mlf->segments);
    nerv_buffer_free(&mlf->ends);
    nerv_buffer_free(&mlf->patterns);
}

/* ---- Looking up ---- */

/* After a mismatch, only the latest "*" has to take one more character. */
static bool matches(const char *pattern, const char *text) {
    const char *after_star = NULL, *taken = NULL;
    while (*text) {
        if (*pattern == '*')
            after_star = ++pattern, taken = text;
        else if (*pattern == '?' || *pattern == *text)
            pattern++, text++;
        else if (after_star)
            pattern = after_star, text = ++taken;
        else
            return false;
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

int32_t nerv_mlf_find(const nerv_mlf *mlf, const char *key) {
    int32_t exact = nerv_names_find(&mlf->keys, key);
    const int32_t *patterns = (const int32_t *)mlf->patterns.data;
    for (int64_t i = 0; i < pattern_count(mlf) && (exact < 0 || patterns[i] < exact); i++)
        if (matches(nerv_name(&mlf->keys, patterns[i]), key)) return patterns[i];
    return exact;
}

const nerv_segment *nerv_mlf_segments(int64_t *count, const nerv_mlf *mlf, int64_t entry) {
    const int64_t *ends = (const int64_t *)mlf->ends.data;
    int64_t first = entry > 0 ? ends[entry - 1] : 0;
    *count = ends[entry] - first;
    return *count > 0 ? (const nerv_segment *)mlf->segments.data + first : NULL;
}

/* Times are rounded because HTK computes them in floats, and writes 99999 for 100000. */
static int64_t frame_at(int64_t time, int64_t period) { return (time + period / 2) / period; }

bool nerv_mlf_frame_count(int64_t *frames, const nerv_mlf *mlf, int64_t entry, int64_t period, nerv_error *err) {
    int64_t count;
    const nerv_segment *segments = nerv_mlf_segments(&count, mlf, entry);
    const char *key = nerv_name(&mlf->keys, entry);
    *frames = 0;
    for (int64_t i = 0; i < count; i++) {
        const char *label = nerv_name(&mlf->labels, segments[i].label);
        if (segments[i].stop < 0)
            return nerv_fail(err, "entry \"%s\": the label \"%s\" needs a start and an end to label frames", key,
                             label);
        int64_t first = frame_at(segments[i].start, period), end = frame_at(segments[i].stop, period);
        if (first != *frames || end < first)
            return nerv_fail(err,
                             "entry \"%s\": the label \"%s\" runs from frame %" PRId64 " to %" PRId64
                             "; it needs to run on from frame %" PRId64,
                             key, label, first, end, *frames);
        if (end > NERV_MAX_MLF_FRAMES)
            return nerv_fail(err,
                             "entry \"%s\": the label \"%s\" ends at frame %" PRId64 "; an entry can have %" PRId64,
                             key, label, end, NERV_MAX_MLF_FRAMES);
        *frames = end;
    }
    return true;
}

bool nerv_mlf_frame_labels(int64_t *labels, const nerv_mlf *mlf, int64_t entry, int64_t period,
                           const nerv_names *label_list, nerv_error *err) {
    int64_t count;
    const nerv_segment *segments = nerv_mlf_segments(&count, mlf, entry);
    for (int64_t i = 0, frame = 0; i < count; i++) {
        const char *label = nerv_name(&mlf->labels, segments[i].label);
        int32_t number = nerv_names_find(label_list, label);
        if (number < 0)
            return nerv_fail(err, "entry \"%s\": the label \"%s\" is not in the label list",
                             nerv_name(&mlf->keys, entry), label);
        for (int64_t end = frame_at(segments[i].stop, period); frame < end; frame++) labels[frame] = number;
    }
    return true;
}
