/* Preloaded, this gives a program a Lua and a malloc of its own. Calling the first aborts, as does mixing the second
 * with libc's. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define TRAP(name)                                                                                                     \
    void name(void);                                                                                                   \
    void name(void) { abort(); }

TRAP(luaL_newstate)
TRAP(luaL_openlibs)
TRAP(luaopen_base)
TRAP(lua_call)
TRAP(lua_gettop)
TRAP(lua_pushcclosure)
TRAP(lua_pushstring)
TRAP(lua_setfield)

void *__libc_memalign(size_t alignment, size_t size); /* NOLINT(bugprone-reserved-identifier) */
void __libc_free(void *block);                        /* NOLINT(bugprone-reserved-identifier) */

/* It lies before the data, and ends in what libc would take for an impossible size. */
typedef struct {
    void *block;
    size_t size;
    uint64_t mark;
} header;

enum { LEAST_ALIGNMENT = 32 };
static const uint64_t MARK = UINT64_C(0xfffffffffffffff1);

static header *header_of(void *data) {
    if (((header *)data)[-1].mark != MARK) abort();
    return (header *)data - 1;
}

void *aligned_alloc(size_t alignment, size_t size) {
    size_t offset = alignment < LEAST_ALIGNMENT ? LEAST_ALIGNMENT : alignment;
    char *block = __libc_memalign(offset, offset + size);
    if (!block) return NULL;
    ((header *)(block + offset))[-1] = (header){block, size, MARK};
    return block + offset;
}

void *memalign(size_t alignment, size_t size);
void *memalign(size_t alignment, size_t size) { return aligned_alloc(alignment, size); }

int posix_memalign(void **memptr, size_t alignment, size_t size) { return !(*memptr = aligned_alloc(alignment, size)); }

void *malloc(size_t size) { return aligned_alloc(1, size); }

void *calloc(size_t nmemb, size_t size) {
    void *data = aligned_alloc(1, nmemb * size);
    if (data) explicit_bzero(data, nmemb * size);
    return data;
}

void free(void *ptr) {
    if (ptr) __libc_free(header_of(ptr)->block);
}

void *realloc(void *ptr, size_t size) {
    void *moved = aligned_alloc(1, size);
    if (!moved || !ptr) return moved;
    memcpy(moved, ptr, header_of(ptr)->size < size ? header_of(ptr)->size : size);
    free(ptr);
    return moved;
}
