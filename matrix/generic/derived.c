/* Copies of matrices in a back end's own forms, which hang on their source's storage. */
#include "matrix/generic/check.h"
#include "matrix/generic/pool.h"

#include <stdlib.h>

struct nerv_derivation {
    nerv_matrix source; /* without a reference */
    int64_t form;
    nerv_matrix copy;
    nerv_derivation *next;
};

void *nerv_derived(const nerv_matrix *m, int64_t form, int64_t bytes, bool *is_filled) {
    if (!m->storage) {
        nerv_device_fail(m->device, "the weights lie in the caller's memory; they need storage of their own");
        return NULL;
    }
    nerv_derivation *found = m->storage->derivations;
    while (found && !(found->form == form && nerv_is_same_window(&found->source, m))) found = found->next;
    *is_filled = found && !m->storage->exposed; /* through its address, it may have been written at any time */
    if (found) return found->copy.data;

    nerv_matrix copy;
    if (!nerv_alloc(&copy, m->device, NERV_INT, 1, nerv_ceil_div(bytes, sizeof(int64_t)), &m->device->failure)) {
        m->device->failed = true;
        return NULL;
    }
    nerv_derivation *made = malloc(sizeof *made);
    if (!made) {
        nerv_release(&copy);
        nerv_device_fail(m->device, "out of memory");
        return NULL;
    }
    *made = (nerv_derivation){*m, form, copy, m->storage->derivations};
    m->storage->derivations = made;
    return copy.data;
}

void nerv_drop_derivations(nerv_storage *storage) {
    for (nerv_derivation *first; (first = storage->derivations); free(first)) {
        storage->derivations = first->next;
        nerv_release(&first->copy);
    }
}
