/* The binding's own state, and the userdata that is a matrix. */
#ifndef NERV_STATE_H
#define NERV_STATE_H

#include "lua/binding.h"
#include "matrix/generic/ranks.h"

/* Where a matrix class lives: the MMatrix classes on the host, the CuMatrix classes on the chosen device. */
typedef enum { NERV_HOST, NERV_COMPUTE, NERV_PLACE_COUNT } nerv_place;

typedef struct {
    nerv_device *device;          /* the compute device is NULL until first used */
    int classes[NERV_TYPE_COUNT]; /* references in the registry */
    int64_t settled_bytes;        /* the fewest that have been live since the last collection */
} nerv_lua_place;

/* One per Lua state: the first upvalue of every function, and kept in the registry under this key. */
#define NERV_STATE_KEY "nerv.state"
typedef struct {
    nerv_lua_place places[NERV_PLACE_COUNT];
    int open_compute;        /* a reference to the Lua function that opens the compute device */
    const nerv_ranks *ranks; /* NULL until MPI has been started */
    bool closed;
} nerv_lua_state;

/* Marks our userdata, which is quicker to test than a metatable. Finalizing clears it. */
#define NERV_MATRIX_TAG UINT64_C(0x6e6572766d617472)

typedef struct {
    uint64_t tag;
    nerv_matrix m;
    bool is_row; /* made by m[i], and so indexed by column */
} nerv_lua_object;

nerv_lua_state *nerv_lua_state_of(lua_State *L);

/* NULL unless the value is a live matrix. */
nerv_lua_object *nerv_lua_to_object(lua_State *L, int index);

/* The matrix that a method was called on. */
nerv_lua_object *nerv_lua_self(lua_State *L);

/* The device named by "host" or "compute". */
nerv_device *nerv_lua_device(lua_State *L, int index);
nerv_place nerv_lua_place_name(lua_State *L, int index);

/* Runs the collector if the device holds enough native bytes, counting those about to be asked for. */
void nerv_lua_collect_if_due(lua_State *L, const nerv_device *device, double wanted_bytes);

/* Pops a value and sets one function, as nerv_lua_set_functions does, with that value as its third upvalue. */
void nerv_lua_set_closure(lua_State *L, const char *name, lua_CFunction function);

/* Arguments `index` and the next as a half-open range within `size` of `what`; they default to all of it. */
void nerv_lua_range(lua_State *L, int index, const char *what, int64_t size, int64_t *start, int64_t *count);

/* Pushes "file:line: " of the nearest caller outside nerv's own Lua files, or "". */
void nerv_lua_push_where(lua_State *L);

/* Each adds its functions to the table on top of the stack. */
void nerv_lua_open_devices(lua_State *L);
void nerv_lua_open_matrices(lua_State *L);
void nerv_lua_open_training(lua_State *L);
void nerv_lua_open_layouts(lua_State *L);
void nerv_lua_open_attention(lua_State *L);
void nerv_lua_open_ctc(lua_State *L);
void nerv_lua_open_depthwise(lua_State *L);
void nerv_lua_open_expressions(lua_State *L);
void nerv_lua_open_frames(lua_State *L);
void nerv_lua_open_norms(lua_State *L);
void nerv_lua_open_layer_norm(lua_State *L);
void nerv_lua_open_recurrent(lua_State *L);
void nerv_lua_open_ranks(lua_State *L);
void nerv_lua_open_files(lua_State *L);
void nerv_lua_open_json(lua_State *L);
void nerv_lua_open_writer(lua_State *L);
void nerv_lua_open_encodings(lua_State *L);
void nerv_lua_open_signals(lua_State *L);
void nerv_lua_open_sparse(lua_State *L);
void nerv_lua_open_access(lua_State *L);
void nerv_lua_open_ops(lua_State *L);
void nerv_lua_add_assignment(lua_State *L);
void nerv_lua_add_access_methods(lua_State *L);
void nerv_lua_add_op_methods(lua_State *L);

#endif
