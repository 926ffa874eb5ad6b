/* Finds our plug-ins at run time, so that one build runs with and without a GPU's driver and MPI. */
#include "matrix/generic/plugin.h"

#include "matrix/generic/backend.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Plug-ins lie beside this library, if they were built. None is ever closed: neither CUDA nor MPI can be unloaded. */
static bool find_plugin(char path[PATH_MAX], const char *file) {
    Dl_info self;
    dladdr(nerv_type_names, &self);
    const char *name = strrchr(self.dli_fname, '/');
    snprintf(path, PATH_MAX, "%.*s%s", name ? (int)(name + 1 - self.dli_fname) : 0, self.dli_fname, file);
    return access(path, F_OK) == 0;
}

void *nerv_plugin_symbol(const char *file, const char *symbol) {
    char path[PATH_MAX];
    find_plugin(path, file);
    void *plugin = dlopen(path, RTLD_LAZY);
    return plugin ? dlsym(plugin, symbol) : NULL;
}

bool nerv_open_cuda(nerv_device **device, int index, bool wraps, nerv_error *err) {
    *device = NULL;
    if (!dlopen("libcuda.so.1", RTLD_LAZY)) {
        nerv_set_error(err, "no NVIDIA driver is installed");
        return true;
    }
    char path[PATH_MAX];
    if (!find_plugin(path, "libnerv-cuda.so")) {
        nerv_set_error(err, "this copy of nerv was built without CUDA");
        return true;
    }
    void *plugin = dlopen(path, RTLD_NOW);
    __typeof__(nerv_cuda_plugin_open) *open = plugin ? dlsym(plugin, "nerv_cuda_plugin_open") : NULL;
    if (open) return open(device, index, wraps, err);
    return nerv_fail(err, "the CUDA plug-in does not load: %s; install that release of CUDA, or use --device cpu",
                     dlerror());
}

bool nerv_open_ranks(const nerv_ranks **ranks, nerv_error *err) {
    char path[PATH_MAX];
    if (!find_plugin(path, "libnerv-mpi.so"))
        return nerv_fail(err, "this copy of nerv was built without MPI; install libopenmpi-dev and build it again");
    void *plugin = dlopen(path, RTLD_NOW | RTLD_GLOBAL); /* MPI's own plug-ins look for its symbols */
    __typeof__(nerv_mpi_plugin_open) *open = plugin ? dlsym(plugin, "nerv_mpi_plugin_open") : NULL;
    if (open) return open(ranks, err);
    return nerv_fail(err, "the MPI plug-in does not load: %s; install the MPI that nerv was built with", dlerror());
}
