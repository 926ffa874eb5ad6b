/* Files, standard output and commands as one kind of sink, through zlib. */
#include "speech/io/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BUFFER_BYTES = 1 << 16 };

typedef enum { WRITE, FLUSH, CLOSE } action;

static bool call_zlib(nerv_sink *sink, action what, const void *bytes, int64_t size, nerv_error *err) {
    bool ok = what == WRITE   ? gzfwrite(bytes, 1, size, sink->stream) == (size_t)size
              : what == FLUSH ? gzflush(sink->stream, Z_SYNC_FLUSH) == Z_OK
                              : gzclose(sink->stream) == Z_OK;
    if (what == CLOSE) sink->stream = NULL;
    return ok || nerv_fail(err, "%s: cannot write: %m", sink->name);
}

/* Holds SIGPIPE off for a pipe or a socket, so that a reader that went away is an error and not our death. */
static bool perform(nerv_sink *sink, action what, const void *bytes, int64_t size, nerv_error *err) {
    if (sink->seekable) return call_zlib(sink, what, bytes, size, err);
    sigset_t broken_pipe, before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    bool ok = call_zlib(sink, what, bytes, size, err);
    if (!ok) sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return ok;
}

bool nerv_sink_open(nerv_sink *sink, const char *name, nerv_error *err) {
    *sink = (nerv_sink){.name = strdup(name)};
    FILE *target = stdout;
    if (nerv_is_command(name)) return nerv_fail(err, "%s: to write to a command, put the \"|\" before it", name);
    fflush(stdout); /* what was printed before comes first */
    if (name[0] == '|') {
        target = sink->command = popen(name + 1, "we");
    } else if (strcmp(name, "-") != 0) {
        if (!nerv_output_open(&sink->file, name, err)) return false;
        target = sink->file.stream;
    }
    const char *extension = strrchr(name, '.');
    bool gzip = sink->file.stream && extension && strcmp(extension, ".gz") == 0;
    int descriptor = sink->name && target ? fcntl(fileno(target), F_DUPFD_CLOEXEC, 0) : -1;
    sink->stream = gzdopen(descriptor, gzip ? "wb" : "wbT");
    if (sink->stream) {
        sink->seekable = lseek(descriptor, 0, SEEK_CUR) >= 0;
        return gzbuffer(sink->stream, BUFFER_BYTES) == 0;
    }
    nerv_set_error(err, "%s: cannot open for writing: %m", name);
    if (descriptor >= 0) close(descriptor);
    return false;
}

static bool check_open(const nerv_sink *sink, nerv_error *err) {
    return sink->stream || nerv_fail(err, "the output is closed");
}

bool nerv_sink_write(nerv_sink *sink, const void *bytes, int64_t size, nerv_error *err) {
    sink->offset += size;
    return check_open(sink, err) && perform(sink, WRITE, bytes, size, err);
}

bool nerv_sink_flush(nerv_sink *sink, nerv_error *err) {
    return check_open(sink, err) && perform(sink, FLUSH, NULL, 0, err);
}

bool nerv_sink_close(nerv_sink *sink, nerv_error *err) {
    int earlier = Z_OK;
    if (sink->stream) gzerror(sink->stream, &earlier);
    bool ok = check_open(sink, err) && perform(sink, CLOSE, NULL, 0, err) &&
              (earlier == Z_OK || nerv_fail(err, "%s: an earlier write failed", sink->name));
    if (sink->command && !nerv_wait_for_command(sink->command, err)) ok = nerv_fail_at(err, "%s", sink->name);
    sink->command = NULL;
    if (ok && sink->file.stream) ok = nerv_output_commit(&sink->file, err);
    nerv_sink_discard(sink);
    return ok;
}

void nerv_sink_discard(nerv_sink *sink) {
    nerv_error unused;
    if (sink->stream) perform(sink, CLOSE, NULL, 0, &unused);
    if (sink->command) pclose(sink->command);
    nerv_output_discard(&sink->file);
    free(sink->name);
    *sink = (nerv_sink){0};
}
