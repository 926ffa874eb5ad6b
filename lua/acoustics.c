/* The C half of nerv.Acoustics: collections of sounds, and what is drawn from them. */
#include "speech/loader/acoustics.h"
#include "lua/speech.h"

#include <string.h>

enum { MAX_GROUP = 256, MAX_DECIBELS = 100, MAX_RATE = 1 << 22, MAX_ROOM_SECONDS = 10 };

typedef struct {
    nerv_acoustics acoustics; /* first, for those who borrow it */
    nerv_convolver convolver;
} own_acoustics;

static void release_sounds(void *sounds) { nerv_sounds_free(sounds); }
static void release_acoustics(void *handle) { nerv_convolver_free(&((own_acoustics *)handle)->convolver); }

static const nerv_handle_type sounds_handle = {"a collection of sounds", sizeof(nerv_sounds), release_sounds};
const nerv_handle_type nerv_acoustics_handle = {"acoustics", sizeof(own_acoustics), release_acoustics};

/* ---- Collections ---- */

/* open_sounds(rate, bytes, are_rooms): an empty collection that holds up to so many bytes of samples. */
static int l_open_sounds(lua_State *L) {
    nerv_sounds sounds = {.rate = nerv_lua_number_in(L, 1, "the rate", 1, MAX_RATE),
                          .room = nerv_lua_integer_in(L, 2, "the bytes", 0, INT64_MAX),
                          .most_seconds = lua_toboolean(L, 3) ? MAX_ROOM_SECONDS : 1e9};
    *(nerv_sounds *)nerv_lua_push_handle(L, &sounds_handle) = sounds;
    return 1;
}

/* sounds:add(sources): for each, its seconds, or {kind, message} if it is left out. */
static int l_add(lua_State *L) {
    nerv_sounds *sounds = nerv_lua_handle(L, 1, &sounds_handle);
    int count = nerv_lua_list_length(L, 2, "the sources");
    if (count > MAX_GROUP) nerv_lua_raise(L, "there are %d sources; at most %d are allowed", count, MAX_GROUP);
    if (sounds->shared) nerv_lua_raise(L, "the collection is in use");
    nerv_sound_job *jobs = lua_newuserdata(L, count * sizeof *jobs);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(L, 2, i + 1);
        jobs[i] = (nerv_sound_job){.sound.source = nerv_lua_audio_source(L, lua_gettop(L))};
        if (jobs[i].sound.source.bytes || jobs[i].sound.source.copy)
            nerv_lua_raise(L, "source %d has bytes or a copy; it needs to be a file", i + 1);
        lua_pop(L, 1);
    }
    NERV_ONCE(L, nerv_sounds_add(sounds, jobs, count, nerv_info(nerv_lua_host(L))->threads, &err));
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        if (jobs[i].flaw) {
            lua_newtable(L);
            lua_pushstring(L, jobs[i].flaw);
            lua_setfield(L, -2, "kind");
            lua_pushstring(L, jobs[i].err.message);
            lua_setfield(L, -2, "message");
        } else {
            lua_pushnumber(L, (double)jobs[i].sound.count / sounds->rate);
        }
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

const nerv_sounds *nerv_lua_share_sounds(lua_State *L, int index) {
    if (lua_isnil(L, index)) return NULL;
    nerv_sounds *sounds = nerv_lua_handle(L, index, &sounds_handle);
    if (nerv_sound_count(sounds) == 0) nerv_lua_raise(L, "the collection is empty");
    sounds->shared = true;
    return sounds;
}

/* ---- Acoustics ---- */

/* Where l_open_acoustics has its description, and the table that keeps its collections alive. */
enum { DESCRIPTION = 1, BORROWED };

static const nerv_sounds *sounds_in(lua_State *L, int table) {
    const nerv_sounds *sounds = nerv_lua_share_sounds(L, nerv_lua_field(L, table, "sounds"));
    luaL_ref(L, BORROWED);
    return sounds;
}

static double number_in(lua_State *L, int table, const char *name, double least, double most) {
    return nerv_lua_number_in(L, nerv_lua_field(L, table, name), name, least, most);
}

static nerv_decibels decibels_in(lua_State *L, int table, const char *name) {
    int range = nerv_lua_field(L, table, name);
    double least = number_in(L, range, "least", -MAX_DECIBELS, MAX_DECIBELS);
    return (nerv_decibels){least, number_in(L, range, "most", least, MAX_DECIBELS)};
}

/* open_acoustics({rooms = {sounds, probability}, noises = {{sounds, probability, snr}, ...}, volume}), where a range is
 * {least, most}. */
static int l_open_acoustics(lua_State *L) {
    lua_settop(L, DESCRIPTION);
    luaL_checkstack(L, 10 * (NERV_MAX_NOISES + 2), NULL);
    lua_newtable(L);
    int rooms = nerv_lua_field(L, DESCRIPTION, "rooms"), noises = nerv_lua_field(L, DESCRIPTION, "noises");
    nerv_acoustics a = {.rooms = sounds_in(L, rooms), .noise_count = nerv_lua_list_length(L, noises, "noises")};
    if (a.rooms && a.rooms->most_seconds > MAX_ROOM_SECONDS) nerv_lua_raise(L, "the collection is not one of rooms");
    a.room_probability = a.rooms ? number_in(L, rooms, "probability", 0, 1) : 0;
    a.volume = decibels_in(L, DESCRIPTION, "volume");
    if (a.noise_count > NERV_MAX_NOISES)
        nerv_lua_raise(L, "there are %d noises; at most %d are allowed", a.noise_count, NERV_MAX_NOISES);
    for (int i = 0; i < a.noise_count; i++) {
        lua_rawgeti(L, noises, i + 1);
        int noise = lua_gettop(L);
        a.noises[i].sounds = sounds_in(L, noise);
        a.noises[i].probability = number_in(L, noise, "probability", 0, 1);
        a.noises[i].snr = decibels_in(L, noise, "snr");
    }
    ((own_acoustics *)nerv_lua_push_handle(L, &nerv_acoustics_handle))->acoustics = a;
    lua_pushvalue(L, BORROWED);
    lua_setfenv(L, -2);
    return 1;
}

/* acoustics:apply(samples, rate, key, power): a changed copy of a row, with noise against its own power by default. */
static int l_apply(lua_State *L) {
    own_acoustics *own = nerv_lua_handle(L, 1, &nerv_acoustics_handle);
    const nerv_matrix *in = nerv_lua_host_matrix(L, 2, "the samples", NERV_FLOAT);
    if (in->nrow != 1) nerv_lua_reject(L, 2, "the samples", "one row");
    nerv_audio audio = {.count = in->ncol, .rate = nerv_lua_number_in(L, 3, "the rate", 1, MAX_RATE)};
    uint64_t key = nerv_lua_integer(L, 4, "the key");
    double power = lua_isnoneornil(L, 5) ? nerv_power(in->data, in->ncol) : nerv_lua_number_in(L, 5, "power", 0, 1e30);
    audio.samples = nerv_lua_push_matrix(L, nerv_lua_host(L), NERV_FLOAT, 1, audio.count)->data;
    if (audio.count > 0) memcpy(audio.samples, in->data, audio.count * sizeof(float));
    NERV_ONCE(L, nerv_apply_acoustics(&audio, power, &own->acoustics, key, &own->convolver, &err));
    return 1;
}

void nerv_lua_open_acoustics(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"open_sounds", l_open_sounds}, {"open_acoustics", l_open_acoustics}, {NULL, NULL}};
    nerv_lua_define_handle(L, &sounds_handle, (const luaL_Reg[]){{"add", l_add}, {NULL, NULL}});
    nerv_lua_define_handle(L, &nerv_acoustics_handle, (const luaL_Reg[]){{"apply", l_apply}, {NULL, NULL}});
    nerv_lua_set_functions(L, functions);
}
