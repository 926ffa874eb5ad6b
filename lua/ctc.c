/* The C half of nerv.CTCLayer. */
#include "matrix/generic/ctc.h"
#include "lua/fields.h"
#include "lua/state.h"

/* ctc{layout, utterances, logits, targets, ...}, named after nerv_ctc_args */
static int l_ctc(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_ctc_args args;
    args.layout = nerv_lua_layout_field(L, 1, "layout");
    args.utterances = nerv_lua_layout_field(L, 1, "utterances");
    args.logits = nerv_lua_matrix_field(L, 1, "logits");
    args.targets = nerv_lua_matrix_field(L, 1, "targets");
    args.weights = nerv_lua_opt_matrix_field(L, 1, "weights");
    args.log_likelihood = nerv_lua_opt_matrix_field(L, 1, "log_likelihood");
    args.gradient = nerv_lua_opt_matrix_field(L, 1, "gradient");
    args.tally = nerv_lua_opt_matrix_field(L, 1, "tally");
    args.guard = nerv_lua_opt_matrix_field(L, 1, "guard");
    args.smoothing = nerv_lua_opt_number_field(L, 1, "smoothing", 0);
    args.site = lua_tostring(L, nerv_lua_field(L, 1, "site"));
    NERV_TRY(L, nerv_ctc(&args, &err));
    return 0;
}

void nerv_lua_open_ctc(lua_State *L) {
    static const luaL_Reg functions[] = {{"ctc", l_ctc}, {NULL, NULL}};
    nerv_lua_set_functions(L, functions);
}
