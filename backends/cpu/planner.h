/* planner.h: what plan.c lends to the ops that are planned in files of their own. */
#ifndef CPU_PLANNER_H
#define CPU_PLANNER_H

#include "plan.h"

struct value_state;

struct planner {
    const struct tenon_program *program;
    struct plan *plan;
    struct value_state *values;
    bool takes_adapters;
    enum tenon_kv_type kv_type;
};

/* A step that writes the value as floats. */
struct step planner_step(const struct planner *p, enum step_kind kind, uint32_t value);

/* Where the operand's floats will be found, and the same in any coding. A view of integers has all
 * of its buffer's columns. Either may emit steps. */
struct view planner_floats(struct planner *p, const struct tenon_operand *operand);
struct view planner_coded(struct planner *p, const struct tenon_operand *operand,
                          enum coding coding);

/* Appends a step, and notes its use of the views that it holds. Returns its index. */
size_t planner_emit(struct plan *plan, struct step step);

/* experts.c */
int plan_route(struct planner *p, const struct tenon_op *op);
int plan_experts(struct planner *p, const struct tenon_op *op);

/* recurrent.c */
int plan_conv1d(struct planner *p, const struct tenon_op *op);
int plan_delta_rule(struct planner *p, const struct tenon_op *op);

#endif
