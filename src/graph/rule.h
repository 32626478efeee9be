/* rule.h - an operator's factors, and which of them make up each operand, as in einsum.
 *
 * An operand is its factors in memory order; where its dimensions fall among them does not
 * matter, so reshapes, transposes and broadcasts fold into the rule of the operator that reads
 * them. Factors of size 1 are left out.
 *
 * A split is a layout whose dimensions are the factors. Every operand's layout follows from it:
 * a cut on a factor that an input lacks replicates the input, and makes its gradient partial; a
 * cut on a factor that a result lacks makes the result partial.
 *
 * A factor that slides can be cut whatever its role, but only into consecutive pieces. The factor
 * that it slides over is then cut along the same axis; graph/halo.h says how much wider.
 */
#ifndef SW_GRAPH_RULE_H
#define SW_GRAPH_RULE_H

#include "base/text.h"
#include "layout/layout.h"

/* Operands are numbered: the inputs, the output, and the statistics that some operators gather
 * before they can finish (a softmax's maximum and sum). */
enum { SW_MAX_INPUTS = 8, SW_OUTPUT = SW_MAX_INPUTS, SW_STATISTICS, SW_OPERANDS };

#define SW_OPERAND(index) (1U << (index))

typedef enum {
    SW_KEPT,
    SW_REDUCED, /* combined away, in the output or in the statistics */
    SW_INDEXED, /* picked by data; a shard sees the indices that fall in it */
    SW_WHOLE,   /* walked whole on every device */
    SW_WINDOW,  /* reached through a sliding window */
    SW_PIECES,  /* read at an offset; kept whole */
} sw_role;

typedef struct {
    int64_t size;
    int32_t role;
    int16_t loop;   /* which of its family's loops walks it; the outer loop is 0 */
    int16_t slides; /* it is the output's, and its window moves along the next factor */
} sw_factor;

typedef struct {
    uint8_t count, factor[SW_MAX_RANK];
} sw_access;

typedef struct {
    int count;
    bool overflowed; /* more factors were asked for than fit */
    sw_factor factor[SW_MAX_RANK];
    sw_access operand[SW_OPERANDS];
} sw_rule;

enum { SW_NO_FACTOR = -1 };

/* Adds a factor, and appends it to each of the `operands`. Size 1 gives SW_NO_FACTOR. */
int sw_rule_add(sw_rule *rule, int64_t size, sw_role role, int loop, unsigned operands);
void sw_rule_use(sw_rule *rule, int factor, unsigned operands);

/* Adds `before`, and a letter for each factor. */
void sw_write_access(sw_text *out, const sw_access *access, const char *before);

bool sw_access_has(const sw_access *access, int factor);

/* The operands that have the factor. */
unsigned sw_rule_users(const sw_rule *rule, int factor);

bool sw_rule_can_split(const sw_rule *rule, int factor);

static inline bool sw_rule_is_slid_over(const sw_rule *rule, int factor)
{
    return factor > 0 && rule->factor[factor - 1].slides;
}

/* Whether cuts, each on a factor that can be split, are also legal together. */
bool sw_rule_allows(const sw_rule *rule, const sw_layout *split);

/* Whether the operator computes this factor's index instead of looping over it. */
bool sw_factor_is_addressed(const sw_factor *factor);

sw_shape sw_rule_shape(const sw_rule *rule);
sw_shape sw_access_shape(const sw_rule *rule, int operand);

/* The factor as a digit of the operand's flat index. The operand must have it. */
sw_digit sw_access_digit(const sw_rule *rule, int operand, int factor);

/* Makes input `operand` read what the one-input rule `view` reads, refining factors as needed.
 * False, with the rule unchanged, if the two have no common refinement. */
bool sw_rule_absorb(sw_rule *rule, int operand, const sw_rule *view);

/* The operand's layout under a split. Cuts on factors that it lacks become partial under `missing`,
 * or vanish if that is SW_NO_COMBINER. The split's own partial cuts are not included. */
sw_layout sw_rule_project(const sw_rule *rule, int operand, const sw_shape *shape,
                          const sw_layout *split, sw_combiner missing);

/* The reverse of sw_rule_project: a split that gives the operand as much of `layout` as the rule
 * allows. */
sw_layout sw_rule_lift(const sw_rule *rule, int operand, const sw_shape *shape,
                       const sw_layout *layout);

#endif
