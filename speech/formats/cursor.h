/* Reads objects by their entry in an index, or one after another from an archive. Each thread has a cursor of its
 * own, which keeps the last file open and reuses its buffers. Messages give the file, the key and the offset.
 *
 *     nerv_cursor_seek(&cursor, index, number, NERV_CONTENT_MATRIX, err)    reads only the header of binary data
 *     nerv_matrix dst = nerv_wrap(NULL, NERV_FLOAT, memory, cursor.extent.nrow, cursor.extent.ncol);
 *     nerv_cursor_decode(&dst, &cursor, err)                                decompresses straight into `memory` */
#ifndef NERV_CURSOR_H
#define NERV_CURSOR_H

#include "speech/formats/index.h"

/* Zeroed, it is ready for nerv_cursor_seek. It may serve several indexes, but not outlive one and go on. */
typedef struct {
    nerv_input input;
    nerv_object object;
    nerv_buffer key;    /* of the current object, as a C string; empty at the end of an archive */
    int64_t offset;     /* where the object starts */
    nerv_extent extent; /* the part of it that the entry asks for */
    int64_t rows_cut;   /* rows that the entry's range asked for beyond the last; Kaldi allows up to three */
    nerv_buffer shown;  /* what messages call the input */
} nerv_cursor;

bool nerv_cursor_seek(nerv_cursor *cursor, const nerv_index *index, int64_t number, nerv_content content,
                      nerv_error *err);

/* Starts on an archive, before its first object. */
bool nerv_cursor_open(nerv_cursor *cursor, const char *archive, nerv_error *err);
bool nerv_cursor_next(nerv_cursor *cursor, nerv_content content, nerv_error *err);

/* dst has the extent's shape; see nerv_decode_object. */
bool nerv_cursor_decode(const nerv_matrix *dst, nerv_cursor *cursor, nerv_error *err);

void nerv_cursor_free(nerv_cursor *cursor);

/* Fills an empty index with the keys of an archive. A stream or gzip file is first copied to $TMPDIR. */
bool nerv_index_scan_archive(nerv_index *index, const char *archive, nerv_content content, nerv_error *err);

#endif
