/* Files, standard input and commands as one kind of stream, through zlib, which passes plain data unchanged. */
#include "speech/io/input.h"

#include "matrix/generic/matrix.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { APPEND_STEP = 1 << 20, SKIP_STEP = 4096 };

void nerv_place_error(nerv_error *err, const char *format, ...) {
    nerv_error cause = *err;
    char place[sizeof err->message / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(place, sizeof place, format, args);
    va_end(args);
    nerv_set_error(err, "%s: %s", place, cause.message);
}

bool nerv_is_command(const char *name) {
    const char *bar = strrchr(name, '|');
    return bar && bar[1 + strspn(bar + 1, " \t")] == '\0';
}

bool nerv_wait_for_command(FILE *command, nerv_error *err) {
    int status = pclose(command);
    if (status == -1) return nerv_fail(err, "cannot wait for the command: %m");
    if (WIFSIGNALED(status)) return nerv_fail(err, "the command was killed by signal %d", WTERMSIG(status));
    return status == 0 || nerv_fail(err, "the command exited with status %d", WEXITSTATUS(status));
}

/* A descriptor for zlib to own, or -1 with errno set. */
static int open_descriptor(nerv_input *in) {
    if (strcmp(in->name, "-") == 0) return fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    if (!nerv_is_command(in->name)) return open(in->name, O_RDONLY | O_CLOEXEC);
    char *bar = strrchr(in->name, '|');
    *bar = '\0';
    in->command = popen(in->name, "re");
    *bar = '|';
    return in->command ? fcntl(fileno(in->command), F_DUPFD_CLOEXEC, 0) : -1;
}

/* A relative path in a list starts at the current directory, not at the list's, which surprises people. */
static void explain_failed_open(const char *name, nerv_error *err) {
    char directory[PATH_MAX];
    if (errno == ENOENT && name[0] != '/' && getcwd(directory, sizeof directory))
        nerv_set_error(err, "cannot open: %m; a relative path starts at %s", directory);
    else
        nerv_set_error(err, "cannot open: %m");
}

bool nerv_input_open(nerv_input *in, const char *name, nerv_error *err) {
    *in = (nerv_input){.name = strdup(name), .size = -1, .gzip_allowance = NERV_GZIP_ALLOWANCE};
    int descriptor = in->name ? open_descriptor(in) : -1;
    struct stat status = {0};
    if (descriptor >= 0 && fstat(descriptor, &status) == 0) {
        if (S_ISDIR(status.st_mode))
            errno = EISDIR;
        else
            in->file = gzdopen(descriptor, "rb");
    }
    if (!in->file) {
        explain_failed_open(name, err);
        if (descriptor >= 0) close(descriptor);
        nerv_input_close(in);
        return false;
    }
    /* gzdirect also makes zlib look at the data, without which it would seek by reading. */
    if (S_ISREG(status.st_mode) && gzdirect(in->file)) in->size = status.st_size;
    in->is_gzip_file = S_ISREG(status.st_mode) && in->size < 0;
    if (!S_ISCHR(status.st_mode) || isatty(descriptor) || nerv_input_peek(in) == EOF) return true;
    nerv_input_close(in); /* such as /dev/zero, which never ends */
    return nerv_fail(err, "it is a device; a file or a pipe is needed");
}

void nerv_input_close(nerv_input *in) {
    if (in->file) gzclose(in->file);
    if (in->command) pclose(in->command);
    free(in->name);
    *in = (nerv_input){0};
}

bool nerv_input_may_go_on(nerv_input *in) {
    if (in->is_gzip_file && !in->overgrown)
        in->overgrown = nerv_input_offset(in) > in->gzip_allowance + NERV_MAX_GZIP_RATIO * gzoffset(in->file);
    return !in->overgrown;
}

bool nerv_input_ended_well(nerv_input *in, nerv_error *err) {
    if (in->overgrown)
        return nerv_fail(err, "the gzip data unpacks to over %d times its size; if that is right, gunzip it first",
                         NERV_MAX_GZIP_RATIO);
    int code;
    const char *reason = gzerror(in->file, &code);
    if (code != Z_OK) {
        const char *after_name = strstr(reason, ": ");
        return nerv_fail(err, "%s: %s", code == Z_ERRNO ? "cannot read" : "damaged gzip data",
                         after_name ? after_name + 2 : reason);
    }
    FILE *command = in->command;
    in->command = NULL;
    return !command || nerv_wait_for_command(command, err);
}

static bool fail_cut_short(int64_t found, int64_t needed, nerv_error *err) {
    return nerv_fail(err, "the data is cut short: %" PRId64 " bytes are left where %" PRId64 " are needed", found,
                     needed);
}

int64_t nerv_input_some(nerv_input *in, void *bytes, int64_t size) {
    return nerv_input_may_go_on(in) ? (int64_t)gzfread(bytes, 1, size, in->file) : 0;
}

bool nerv_input_read(nerv_input *in, void *bytes, int64_t size, nerv_error *err) {
    int64_t found = nerv_input_some(in, bytes, size);
    return found == size || (nerv_input_ended_well(in, err) && fail_cut_short(found, size, err));
}

bool nerv_input_append(nerv_input *in, nerv_buffer *buffer, int64_t size, nerv_error *err) {
    if (!nerv_input_check_left(in, size, err)) return false;
    for (int64_t found = 0;;) {
        if (in->size < 0 && nerv_max(size, found) > NERV_MAX_HELD_BYTES)
            return nerv_fail(err, "the data has over %" PRId64 " GB; so much needs to be in a plain file",
                             NERV_MAX_HELD_BYTES >> 30);
        int64_t step = size < 0 ? APPEND_STEP : nerv_min(size - found, APPEND_STEP);
        if (!nerv_buffer_reserve(buffer, step, err)) return false;
        int64_t arrived = nerv_input_some(in, buffer->data + buffer->size, step);
        buffer->size += arrived;
        found += arrived;
        if (found == size) return true;
        if (arrived < step) return nerv_input_ended_well(in, err) && (size < 0 || fail_cut_short(found, size, err));
    }
}

bool nerv_input_check_left(nerv_input *in, int64_t size, nerv_error *err) {
    int64_t left = in->size - nerv_input_offset(in);
    return in->size < 0 || size <= left || fail_cut_short(left, size, err);
}

bool nerv_input_seek(nerv_input *in, int64_t offset, nerv_error *err) {
    if (in->size >= 0 && offset > in->size)
        return nerv_fail(err, "the offset lies beyond the file's %" PRId64 " bytes", in->size);
    /* zlib moves through gzip data by unpacking it. */
    while (in->is_gzip_file && offset - nerv_input_offset(in) > APPEND_STEP)
        if (gzseek(in->file, APPEND_STEP, SEEK_CUR) < 0 || nerv_input_peek(in) == EOF)
            return nerv_input_ended_well(in, err) && nerv_fail(err, "the offset lies beyond the file's end");
    int64_t ahead = offset - nerv_input_offset(in);
    if (ahead >= 0 && ahead <= in->file->have) { /* gzseek would drop what it has read ahead of a plain file */
        for (char skipped[SKIP_STEP]; ahead > 0; ahead -= SKIP_STEP)
            if (!nerv_input_read(in, skipped, nerv_min(ahead, SKIP_STEP), err)) return false;
        return true;
    }
    return gzseek(in->file, offset, SEEK_SET) == offset || nerv_fail(err, "cannot seek there");
}
