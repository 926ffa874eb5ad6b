/* Sets of strings, as an arena and a hash table with linear probing. */
#include "speech/formats/names.h"

#include <stdlib.h>
#include <string.h>

/* With the hash at hand, neither probing nor growing has to visit the text. */
struct nerv_name_slot {
    uint32_t hash;
    int32_t number_plus_one; /* 0 in a free slot */
};

/* FNV-1a, folded so that the low bits depend on all the others. */
static uint32_t hash_of(const char *name) {
    uint64_t hash = 0xcbf29ce484222325u;
    for (; *name; name++) hash = (hash ^ (unsigned char)*name) * 0x100000001b3u;
    return (uint32_t)(hash ^ hash >> 32);
}

/* The slot that holds `name`, or the free one where it belongs. NULL matches no name. */
static nerv_name_slot *slot_for(const nerv_names *names, const char *name, uint32_t hash) {
    for (int64_t i = hash;; i++) {
        nerv_name_slot *slot = &names->slots[i & (names->slot_count - 1)];
        if (slot->number_plus_one == 0) return slot;
        if (name && slot->hash == hash && strcmp(nerv_name(names, slot->number_plus_one - 1), name) == 0) return slot;
    }
}

static bool grow(nerv_names *names, nerv_error *err) {
    nerv_names grown = *names;
    grown.slot_count = names->slot_count ? 2 * names->slot_count : 64;
    grown.slots = grown.slot_count <= INT32_MAX ? calloc(grown.slot_count, sizeof *grown.slots) : NULL;
    if (!grown.slots) return nerv_fail(err, "out of memory for more than %d names", names->count);
    for (int64_t i = 0; i < names->slot_count; i++)
        if (names->slots[i].number_plus_one) *slot_for(&grown, NULL, names->slots[i].hash) = names->slots[i];
    free(names->slots);
    *names = grown;
    return true;
}

bool nerv_names_intern(int32_t *number, nerv_names *names, const char *name, nerv_error *err) {
    if (names->count >= names->slot_count / 4 * 3 && !grow(names, err)) return false;
    uint32_t hash = hash_of(name);
    nerv_name_slot *slot = slot_for(names, name, hash);
    if (slot->number_plus_one == 0) {
        int64_t start = names->text.size;
        if (!nerv_buffer_append(&names->text, name, (int64_t)strlen(name) + 1, err) ||
            !nerv_buffer_append(&names->starts, &start, sizeof start, err))
            return false;
        *slot = (nerv_name_slot){hash, ++names->count};
    }
    *number = slot->number_plus_one - 1;
    return true;
}

bool nerv_names_add(nerv_names *names, const char *name, nerv_error *err) {
    int32_t number, next = names->count;
    return nerv_names_intern(&number, names, name, err) &&
           (number == next || nerv_fail(err, "\"%s\" appears a second time; each needs to be unique", name));
}

int32_t nerv_names_find(const nerv_names *names, const char *name) {
    return names->count == 0 ? -1 : slot_for(names, name, hash_of(name))->number_plus_one - 1;
}

/* A search reads a slot, then a start, then the text. Each loop asks for one of those for all names. */
void nerv_names_find_all(int32_t *numbers, const nerv_names *names, const char *const *wanted, int count) {
    uint32_t hashes[NERV_NAMES_AT_ONCE];
    const int64_t mask = names->slot_count - 1, *starts = (const int64_t *)names->starts.data;
    for (int i = 0; i < count; i++) numbers[i] = -1;
    if (names->count == 0) return;
    for (int i = 0; i < count; i++) {
        hashes[i] = hash_of(wanted[i]);
        __builtin_prefetch(&names->slots[hashes[i] & mask]);
    }
    for (int i = 0; i < count; i++) {
        int64_t place = hashes[i] & mask;
        while (names->slots[place].number_plus_one && names->slots[place].hash != hashes[i]) place = (place + 1) & mask;
        numbers[i] = names->slots[place].number_plus_one - 1;
        if (numbers[i] >= 0) __builtin_prefetch(&starts[numbers[i]]);
    }
    for (int i = 0; i < count; i++)
        if (numbers[i] >= 0) __builtin_prefetch(nerv_name(names, numbers[i]));
    for (int i = 0; i < count; i++) numbers[i] = slot_for(names, wanted[i], hashes[i])->number_plus_one - 1;
}

void nerv_names_free(nerv_names *names) {
    nerv_buffer_free(&names->text);
    nerv_buffer_free(&names->starts);
    free(names->slots);
    *names = (nerv_names){0};
}
