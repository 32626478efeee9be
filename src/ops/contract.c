/* Sums of products of two inputs. Loop 0 is the kept factors of the first input, loop 1 the other
 * kept factors, and loop 2 the reduced ones. */
#include <ctype.h>
#include <string.h>

#include "ops/family.h"

static sw_status forward(sw_evaluation *eval)
{
    sw_loop rows = sw_evaluation_loop(eval, 0), columns = sw_evaluation_loop(eval, 1),
            depth = sw_evaluation_loop(eval, 2);
    for (int64_t r = 0; r < rows.count; r++)
        for (int64_t c = 0; c < columns.count; c++) {
            const double *x = eval->value[0], *y = eval->value[1];
            int64_t in_x = rows.at[0][r] + columns.at[0][c],
                    in_y = rows.at[1][r] + columns.at[1][c];
            double sum = 0;
            for (int64_t k = 0; k < depth.count; k++)
                sum += x[in_x + depth.at[0][k]] * y[in_y + depth.at[1][k]];
            eval->value[SW_OUTPUT][rows.at[SW_OUTPUT][r] + columns.at[SW_OUTPUT][c]] = sum;
        }
    return SW_OK;
}

static sw_status backward(sw_evaluation *eval)
{
    sw_loop rows = sw_evaluation_loop(eval, 0), columns = sw_evaluation_loop(eval, 1),
            depth = sw_evaluation_loop(eval, 2);
    for (int i = 0; i < 2; i++)
        for (int64_t r = 0; r < rows.count && eval->gradient[i]; r++)
            for (int64_t c = 0; c < columns.count; c++) {
                double seed =
                    eval->gradient[SW_OUTPUT][rows.at[SW_OUTPUT][r] + columns.at[SW_OUTPUT][c]];
                int64_t own = rows.at[i][r] + columns.at[i][c],
                        other = rows.at[!i][r] + columns.at[!i][c];
                for (int64_t k = 0; k < depth.count; k++)
                    eval->gradient[i][own + depth.at[i][k]] +=
                        seed * eval->value[!i][other + depth.at[!i][k]];
            }
    return SW_OK;
}

static void lower(sw_lowering *l)
{
    const sw_dtype dtype = l->node->dtype;
    sw_statement product = {"A * B", sw_loop_factors(l, ~0U), .form = SW_CONTRACTION};
    /* The product routine sums integers in float64, which neither wraps nor holds 64 bits. */
    if (dtype == SW_I64 || dtype == SW_U64 || dtype == SW_U32)
        product = (sw_statement){"whole_mul(A, B)", product.domain, .work = l->node->op->work};
    if (l->phase == SW_FORWARD)
        sw_lower(l, product,
                 SW_REFS(sw_value_ref(l, 0, SW_OUTPUT), sw_value_ref(l, 'A', 0),
                         sw_value_ref(l, 'B', 1)));
    for (int i = 0; i < 2; i++)
        if (l->wanted & SW_OPERAND(i))
            sw_lower(l, product,
                     SW_REFS(sw_gradient_ref(l, 0, i), sw_gradient_ref(l, 'A', SW_OUTPUT),
                             sw_value_ref(l, 'B', !i)));
}

const sw_op sw_contract_rows[] = {
    {"matmul",
     {[SW_FORWARD] = forward, [SW_BACKWARD] = backward},
     SW_SUM,
     .differentiable = SW_IN0 | SW_IN1,
     .linear = SW_IN0,
     .reads = {SW_IN1, SW_IN0},
     .unit = SW_MATRIX_UNIT,
     .kind = SW_OP_MATMUL,
     .work = 2,
     .lower = lower},
    {0},
};

/* An operand's labels. The axes under "..." are labelled 1, 2, ... from the last. */
typedef struct {
    char label[SW_MAX_RANK + 1];
} term;

enum { LABELS = 128 };

static sw_node *contract(sw_builder *b, sw_node *const *inputs, const term *terms,
                         const term *result)
{
    int64_t size[LABELS] = {0};
    int factor[LABELS] = {0};
    bool known[LABELS] = {0};
    sw_draft draft = {sw_contract_rows, 2, {inputs[0], inputs[1]}};
    for (int i = 0; i < 2; i++)
        for (int d = 0; d < inputs[i]->shape.rank; d++) {
            int label = (unsigned char)terms[i].label[d];
            int64_t own = inputs[i]->shape.dim[d];
            bool is_reduced = !strchr(result->label, label);
            if (known[label] && own != size[label] && own != 1 && size[label] != 1)
                return sw_build_fail(
                    b, "a size is %" PRId64 " in '%s' %s but %" PRId64 " in '%s' %s", size[label],
                    inputs[0]->name, sw_build_shape_text(b, &inputs[0]->shape), own,
                    inputs[1]->name, sw_build_shape_text(b, &inputs[1]->shape));
            if (!known[label] || size[label] == 1) {
                size[label] = own;
                factor[label] = sw_rule_add(&draft.rule, own, is_reduced ? SW_REDUCED : SW_KEPT,
                                            is_reduced ? 2 : i, 0);
            }
            known[label] = true;
            if (own != 1)
                sw_rule_use(&draft.rule, factor[label], SW_OPERAND(i));
        }
    for (const char *label = result->label; *label; label++) {
        sw_shape_append(&draft.shape, size[(unsigned char)*label]);
        sw_rule_use(&draft.rule, factor[(unsigned char)*label], SW_OUT);
    }
    return sw_build_finish(b, &draft);
}

static bool append(term *labels, int label)
{
    size_t length = strlen(labels->label);
    if (length == SW_MAX_RANK || strchr(labels->label, label))
        return false;
    labels->label[length] = (char)label;
    return true;
}

/* `hidden` axes stand under "...". */
static bool parse_term(term *out, const char *text, int hidden)
{
    *out = (term){0};
    for (const char *at = text; *at; at++) {
        if (sw_starts_with(at, "...")) {
            for (int label = hidden; label > 0; label--)
                if (!append(out, label))
                    return false;
            at += 2;
        } else if (*at != ' ' && ((unsigned char)*at >= LABELS || !isalpha((unsigned char)*at) ||
                                  !append(out, *at))) {
            return false;
        }
    }
    return true;
}

static int uses(const term *terms, int count, int label)
{
    int found = 0;
    for (int i = 0; i < count; i++)
        found += strchr(terms[i].label, label) != NULL;
    return found;
}

static bool parse_result(term *out, const char *arrow, const term *terms, int count, int hidden)
{
    bool valid = parse_term(out, arrow ? arrow + 2 : "...", hidden);
    for (int label = 'A'; !arrow && label <= 'z'; label++)
        if (uses(terms, count, label) == 1)
            valid = valid && append(out, label);
    for (const char *label = out->label; *label; label++)
        valid = valid && uses(terms, count, *label);
    return valid;
}

/* From the left, each product keeping the labels that are still needed. terms[count] is the result.
 */
static sw_node *contract_all(sw_builder *b, sw_node *const *inputs, const term *terms, int count)
{
    sw_node *pair[] = {inputs[0], NULL};
    term labels[] = {terms[0], {{0}}};
    if (count == 1) {
        pair[1] = sw_build_scalar(b, inputs[0]->dtype, 1);
        return contract(b, pair, labels, &terms[1]);
    }
    for (int i = 1; i < count && sw_build_ok(b); i++) {
        term needed = i == count - 1 ? terms[count] : (term){0};
        pair[1] = inputs[i];
        labels[1] = terms[i];
        for (int label = 1; label < LABELS && i < count - 1; label++)
            if (uses(labels, 2, label) && uses(terms + i + 1, count - i, label) &&
                !append(&needed, label))
                return sw_build_fail(b, "a product has more than %d axes", SW_MAX_RANK);
        pair[0] = contract(b, pair, labels, &needed);
        labels[0] = needed;
    }
    return pair[0];
}

sw_node *sw_build_einsum(sw_builder *b, const char *equation, sw_node *const *inputs, int count)
{
    if (!sw_build_ok(b))
        return NULL;
    sw_arena *arena = b->graph->arena;
    const char *arrow = strstr(equation, "->");
    int length = (int)(arrow ? (size_t)(arrow - equation) : strlen(equation)), most_hidden = 0;
    /* The last comma gives a lone scalar its empty term. */
    sw_strings texts = sw_split(arena, sw_format(arena, "%.*s,", length, equation), ',');
    term *terms = SW_NEW(arena, term, count + 1);
    if (texts.count - 1 != count)
        return sw_build_fail(b, "the equation '%s' does not have %d inputs", equation, count);
    for (int i = 0; i < count; i++) {
        bool valid = parse_term(&terms[i], texts.at[i], 0);
        int hidden = inputs[i]->shape.rank - (int)strlen(terms[i].label);
        if (!valid || !parse_term(&terms[i], texts.at[i], hidden) ||
            (int)strlen(terms[i].label) != inputs[i]->shape.rank)
            return sw_build_fail(
                b, "'%s' in the equation '%s' is not one distinct letter for each axis of %s",
                texts.at[i], equation, sw_build_shape_text(b, &inputs[i]->shape));
        most_hidden = SW_MAX(most_hidden, hidden);
    }
    if (!parse_result(&terms[count], arrow, terms, count, most_hidden))
        return sw_build_fail(b, "the result of '%s' is not distinct letters of its inputs",
                             equation);
    return contract_all(b, inputs, terms, count);
}

sw_node *sw_build_matmul(sw_builder *b, sw_node *x, sw_node *y)
{
    if (!sw_build_ok(b))
        return NULL;
    int left = x->shape.rank, right = y->shape.rank;
    if (!left || !right || x->shape.dim[left - 1] != y->shape.dim[SW_MAX(right - 2, 0)])
        return sw_build_fail(b, "'%s' %s cannot be multiplied by '%s' %s", x->name,
                             sw_build_shape_text(b, &x->shape), y->name,
                             sw_build_shape_text(b, &y->shape));
    static const char *const equations[2][2] = {{"k,k->", "k,...kn->...n"},
                                                {"...mk,k->...m", "...mk,...kn->...mn"}};
    return sw_build_einsum(b, equations[left > 1][right > 1], (sw_node *[]){x, y}, 2);
}
