/* The ops of expression.h. Lua counts steps and operands from 1. */
#include "matrix/generic/expression.h"

#include "lua/fields.h"
#include "lua/handle.h"
#include "lua/state.h"

static void release(void *expression) { (void)expression; }

static const nerv_handle_type expression_type = {"nerv.expression", sizeof(nerv_expression), release};

static int8_t source_field(lua_State *L, int table, const char *name) {
    int index = nerv_lua_field(L, table, name);
    return (int8_t)(lua_isnil(L, index) ? -1 : nerv_lua_integer_in(L, index, name, 1, NERV_MAX_STEPS) - 1);
}

static void read_step(lua_State *L, int table, nerv_expression *expression, int i) {
    static const char *const kinds[] = {"apply", "gradient_a", "gradient_b", "constant", "load", "store", NULL};
    static const char *const sources[NERV_SOURCE_COUNT] = {"main", "a", "b", "y"};
    nerv_lua_check_table(L, table, "a step");
    nerv_step *step = &expression->steps[i];
    step->kind = (uint8_t)nerv_lua_choice(L, nerv_lua_field(L, table, "kind"), "a step's kind", kinds, -1);
    if (step->kind == NERV_STEP_LOAD || step->kind == NERV_STEP_STORE) {
        int index = nerv_lua_field(L, table, "operand");
        step->operand = (uint8_t)(nerv_lua_integer_in(L, index, "operand", 1, NERV_MAX_STEP_OPERANDS) - 1);
    } else {
        step->op = (uint8_t)nerv_lua_map_op_field(L, table, "op");
    }
    for (int s = 0; s < NERV_SOURCE_COUNT; s++) step->sources[s] = source_field(L, table, sources[s]);
    expression->scalars[i].alpha = nerv_lua_opt_number_field(L, table, "alpha", 0);
    expression->scalars[i].beta = nerv_lua_opt_number_field(L, table, "beta", 0);
    expression->scalars[i].scale = nerv_lua_opt_number_field(L, table, "scale", 1);
    expression->scalars[i].shift = nerv_lua_opt_number_field(L, table, "shift", -0.0);
}

/* link_expression(steps) -> handle */
static int l_link(lua_State *L) {
    int count = nerv_lua_list_length(L, 1, "the list of steps");
    if (count > NERV_MAX_STEPS) nerv_lua_raise(L, "there are %d steps; there may be %d", count, NERV_MAX_STEPS);
    nerv_expression *expression = nerv_lua_push_handle(L, &expression_type);
    for (int i = 0, top = lua_gettop(L); i < count; i++, lua_settop(L, top)) {
        lua_rawgeti(L, 1, i + 1);
        read_step(L, top + 1, expression, i);
    }
    expression->step_count = count;
    NERV_TRY(L, nerv_expression_link(expression, &err));
    return 1;
}

/* evaluate{expression, operands [, layout [, utterance_layout, by_utterance]]}; the last is a set of operands'
 * numbers. The list keeps the operands alive. */
static int l_evaluate(lua_State *L) {
    nerv_lua_check_table(L, 1, "the argument");
    nerv_evaluate_args args = {.expression = nerv_lua_handle(L, nerv_lua_field(L, 1, "expression"), &expression_type)};
    int operands = nerv_lua_field(L, 1, "operands"), by_utterance = nerv_lua_field(L, 1, "by_utterance");
    nerv_lua_check_table(L, operands, "operands");
    if (!lua_isnil(L, nerv_lua_field(L, 1, "layout"))) args.layout = nerv_lua_layout_field(L, 1, "layout");
    if (!lua_isnil(L, by_utterance)) {
        nerv_lua_check_table(L, by_utterance, "by_utterance");
        args.utterance_layout = nerv_lua_layout_field(L, 1, "utterance_layout");
    }
    for (int i = 0, top = lua_gettop(L); i < NERV_MAX_STEP_OPERANDS; i++, lua_settop(L, top)) {
        lua_rawgeti(L, operands, i + 1);
        args.operands[i] = nerv_lua_opt_matrix(L, top + 1, "an operand");
        if (!args.utterance_layout) continue;
        lua_rawgeti(L, by_utterance, i + 1);
        args.by_utterance |= (unsigned)lua_toboolean(L, -1) << i;
    }
    NERV_TRY(L, nerv_evaluate(&args, &err));
    return 0;
}

void nerv_lua_open_expressions(lua_State *L) {
    static const luaL_Reg functions[] = {{"link_expression", l_link}, {"evaluate", l_evaluate}, {NULL, NULL}};
    nerv_lua_define_handle(L, &expression_type, NULL);
    nerv_lua_set_functions(L, functions);
}
