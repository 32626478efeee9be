/* rows.h - walks an operator whose loop 0 is rows, and whose loop 1 is what a row's statistics
 * are taken over. */
#ifndef SW_OPS_ROWS_H
#define SW_OPS_ROWS_H

#include "ops/family.h"

typedef struct {
    sw_evaluation *eval;
    sw_loop rows, columns;
    int64_t row, column;
} sw_point;

static inline int64_t sw_point_offset(const sw_point *p, int operand)
{
    return p->rows.at[operand][p->row] + p->columns.at[operand][p->column];
}

static inline double *sw_value_at(const sw_point *p, int operand)
{
    int width = operand == SW_STATISTICS ? sw_combiners[p->eval->node->op->statistics].width : 1;
    return &p->eval->value[operand][width * sw_point_offset(p, operand)];
}

static inline double *sw_gradient_at(const sw_point *p, int operand)
{
    int width =
        operand == SW_STATISTICS ? sw_combiners[p->eval->node->op->gradient_statistics].width : 1;
    return &p->eval->gradient[operand][width * sw_point_offset(p, operand)];
}

static inline sw_status sw_each_point(sw_evaluation *eval, void (*visit)(const sw_point *))
{
    sw_point p = {eval, sw_evaluation_loop(eval, 0), sw_evaluation_loop(eval, 1)};
    for (p.row = 0; p.row < p.rows.count; p.row++)
        for (p.column = 0; p.column < p.columns.count; p.column++)
            visit(&p);
    return SW_OK;
}

/* Defines a phase by what it does at the point `p`. */
#define SW_POINTWISE_PHASE(name)                                                                   \
    static void name##_at(const sw_point *p);                                                      \
    static sw_status name(sw_evaluation *eval)                                                     \
    {                                                                                              \
        return sw_each_point(eval, name##_at);                                                     \
    }                                                                                              \
    static void name##_at(const sw_point *p)

#endif
