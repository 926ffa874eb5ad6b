/* Finds the GPU's driver and our CUDA plug-in at run time, so that one build runs with and without them. */
#include "matrix/generic/backend.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool nerv_open_cuda(nerv_device **device, int index, nerv_error *err) {
    *device = NULL;
    if (!dlopen("libcuda.so.1", RTLD_LAZY)) {
        nerv_set_error(err, "no NVIDIA driver is installed");
        return true;
    }

    Dl_info self; /* the plug-in lies beside this library */
    dladdr(nerv_type_names, &self);
    char path[PATH_MAX];
    const char *name = strrchr(self.dli_fname, '/');
    snprintf(path, sizeof path, "%.*slibnerv-cuda.so", name ? (int)(name + 1 - self.dli_fname) : 0, self.dli_fname);
    if (access(path, F_OK) != 0) {
        nerv_set_error(err, "this copy of nerv was built without CUDA");
        return true;
    }

    void *plugin = dlopen(path, RTLD_NOW); /* never closed: CUDA cannot be unloaded */
    __typeof__(nerv_cuda_plugin_open) *open = plugin ? dlsym(plugin, "nerv_cuda_plugin_open") : NULL;
    return open ? open(device, index, err) : nerv_fail(err, "the CUDA plug-in does not load: %s", dlerror());
}
