#include "speech/io/spool.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum { COPY_BYTES = 1 << 16 };

bool nerv_spool_input(nerv_spool *spool, const nerv_buffer *head, nerv_input *in, nerv_error *err) {
    const char *folder = getenv("TMPDIR") ? getenv("TMPDIR") : P_tmpdir;
    char path[PATH_MAX], bytes[COPY_BYTES];
    snprintf(path, sizeof path, "%s/nerv-XXXXXX", folder);
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0) {
        unlink(path);
        spool->file = fdopen(descriptor, "w");
        snprintf(spool->path, sizeof spool->path, "/proc/self/fd/%d", descriptor);
    }
    bool copied = spool->file && (head->size == 0 || fwrite(head->data, head->size, 1, spool->file) == 1);
    for (int64_t size; copied && (size = nerv_input_some(in, bytes, sizeof bytes)) > 0;)
        copied = fwrite(bytes, size, 1, spool->file) == 1;
    if (!copied || fflush(spool->file) != 0) return nerv_fail(err, "cannot keep a copy in %s: %m", folder);
    return nerv_input_ended_well(in, err);
}

void nerv_spool_close(nerv_spool *spool) {
    if (spool->file) fclose(spool->file);
    *spool = (nerv_spool){0};
}
