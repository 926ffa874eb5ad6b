/* Atomic writes: a temporary file beside the target, synced and then renamed over it. */
#include "speech/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { MAX_LINKS = 40 }; /* as many as the kernel follows */

/* The length of the path up to and including its last slash. */
static int directory_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

/* The path of `name` in the directory that holds `path`; the caller frees it. */
static char *sibling(const char *path, const char *name) {
    char *result;
    return asprintf(&result, "%.*s%s", name[0] == '/' ? 0 : directory_length(path), path, name) < 0 ? NULL : result;
}

/* A link in /proc, where /dev/stdout leads, stands for a file that is already open. Its owner would not notice
 * a replacement. */
static bool is_in_proc(const char *path) {
    char *directory = sibling(path, ".");
    struct statfs system;
    bool found = directory && statfs(directory, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
    free(directory);
    return found;
}

/* Where the path's symbolic links lead, which need not exist yet; the caller frees it. */
static char *follow_links(const char *path) {
    char *current = strdup(path);
    for (int hops = 0; current && hops < MAX_LINKS; hops++) {
        char link[PATH_MAX];
        ssize_t length = readlink(current, link, sizeof link - 1);
        if (length < 0 || is_in_proc(current)) break;
        link[length] = '\0';
        char *next = sibling(current, link);
        free(current);
        current = next;
    }
    return current;
}

/* The helpers below fail with errno set. */

/* A new name beside `path`; the caller frees it. */
static char *temporary_beside(const char *path) {
    uint64_t unique;
    char name[32];
    if (getrandom(&unique, sizeof unique, 0) < 0) return NULL;
    snprintf(name, sizeof name, ".nerv-%016" PRIx64 ".tmp", unique);
    return sibling(path, name);
}

static bool open_stream(nerv_output *out) {
    struct stat old;
    bool exists = lstat(out->target, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) return (out->stream = fopen(out->target, "ae")) != NULL;

    out->temporary = temporary_beside(out->target);
    out->stream = out->temporary ? fopen(out->temporary, "wxe") : NULL;
    if (!out->stream) return false;
    if (exists) (void)fchmod(fileno(out->stream), old.st_mode & ACCESSPERMS); /* some file systems have no modes */
    return true;
}

/* Makes the rename itself survive a power cut, where the file system allows. The file is whole in any case. */
static void sync_directory_of(const char *path) {
    char *directory = sibling(path, ".");
    int descriptor = directory ? open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    free(directory);
    if (descriptor < 0) return;
    (void)fsync(descriptor);
    close(descriptor);
}

static bool close_and_rename(nerv_output *out) {
    errno = EIO; /* stands for an earlier failure, whose reason is lost */
    if (fflush(out->stream) != 0 || ferror(out->stream)) return false;
    bool syncs = out->temporary && (!out->unsynced || access(out->target, F_OK) == 0);
    if (syncs && fsync(fileno(out->stream)) != 0) return false;
    FILE *stream = out->stream;
    out->stream = NULL;
    if (fclose(stream) != 0) return false;
    if (!out->temporary) return true;
    if (rename(out->temporary, out->target) != 0) return false;
    free(out->temporary);
    out->temporary = NULL;
    if (syncs) sync_directory_of(out->target);
    return true;
}

static bool cannot_write(const char *path, nerv_error *err) {
    return nerv_fail(err, "cannot write %s: %s", path, strerror(errno));
}

bool nerv_output_open(nerv_output *out, const char *path, nerv_error *err) {
    *out = (nerv_output){.path = strdup(path), .target = follow_links(path)};
    if (out->path && out->target && open_stream(out)) return true;
    cannot_write(path, err);
    nerv_output_discard(out);
    return false;
}

bool nerv_output_write(nerv_output *out, const void *data, size_t size, nerv_error *err) {
    return size == 0 || fwrite(data, 1, size, out->stream) == size || cannot_write(out->path, err);
}

bool nerv_output_commit(nerv_output *out, nerv_error *err) {
    bool ok = close_and_rename(out) || cannot_write(out->path, err);
    nerv_output_discard(out);
    return ok;
}

void nerv_output_discard(nerv_output *out) {
    if (out->stream) fclose(out->stream);
    if (out->temporary) unlink(out->temporary);
    free(out->path);
    free(out->target);
    free(out->temporary);
    *out = (nerv_output){0};
}

bool nerv_link_over(const char *path, const char *existing) {
    char *temporary = temporary_beside(path);
    if (!temporary) return false;
    bool ok = link(existing, temporary) == 0 && rename(temporary, path) == 0;
    unlink(temporary);
    free(temporary);
    return ok;
}

static bool make_directory(const char *path) {
    struct stat status;
    return (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) || mkdir(path, ACCESSPERMS) == 0;
}

bool nerv_make_directories(const char *path, nerv_error *err) {
    char *prefix = strdup(path);
    if (!prefix) return nerv_fail_memory(err, "out of memory");
    /* A parent that cannot be made shows in the last call, unless another process has made it meanwhile. */
    for (char *slash = strchr(prefix, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        make_directory(prefix);
        *slash = '/';
    }
    free(prefix);
    return make_directory(path) || nerv_fail(err, "cannot create the directory %s: %s", path, strerror(errno));
}
