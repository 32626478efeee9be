#include "gpu/formula.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>

typedef enum { NUMBER, LITERAL, TRUTH } sort;

/* Binding, from the loosest. Python's & and | bind tighter than C's && and ||. */
enum { EITHER, BOTH, EQUALITY, ORDER, SUM, PRODUCT, UNARY, ATOM };

typedef struct {
    const char *text;
    sort sort;
    int level;
} term;

typedef struct {
    sw_triton_formula *with;
    sw_arena *arena;
    const char *at, *guard; /* the guard is true in the lanes that take this branch; or NULL */
    bool divides_exactly;
} parser;

static const struct {
    const char *c, *python;
    int level;
} operators[] = {
    {"||", "|", EITHER}, {"&&", "&", BOTH},   {"==", "==", EQUALITY}, {"!=", "!=", EQUALITY},
    {"<=", "<=", ORDER}, {">=", ">=", ORDER}, {"<", "<", ORDER},      {">", ">", ORDER},
    {"+", "+", SUM},     {"-", "-", SUM},     {"*", "*", PRODUCT},    {"/", "/", PRODUCT},
};

static const char built_in[] = " exp log sqrt floor ceil sin cos erf ";

const char *sw_triton_operand(sw_arena *arena, const char *text)
{
    int depth = 0;
    for (const char *at = text; *at; at++) {
        depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
        if (!depth && (*at == ' ' || *at == '-' || *at == '~'))
            return sw_format(arena, "(%s)", text);
    }
    return text;
}

static bool take(parser *p, const char *token)
{
    p->at += strspn(p->at, " ");
    if (!sw_starts_with(p->at, token))
        return false;
    p->at += strlen(token);
    return true;
}

static const char *binding(const parser *p, term t, int level)
{
    return t.level >= level ? t.text : sw_format(p->arena, "(%s)", t.text);
}

static term as_number(const parser *p, term t)
{
    if (t.sort != TRUTH)
        return t;
    return (term){sw_format(p->arena, "%s.to(%s)", binding(p, t, ATOM), p->with->type), NUMBER,
                  ATOM};
}

static term as_tensor(const parser *p, term t)
{
    if (t.sort != LITERAL)
        return as_number(p, t);
    return (term){sw_format(p->arena, "tl.full((1, 1), %s, %s)", t.text, p->with->type), NUMBER,
                  ATOM};
}

static term as_truth(const parser *p, term t)
{
    if (t.sort == TRUTH)
        return t;
    return (term){sw_format(p->arena, "%s != 0", binding(p, as_tensor(p, t), SUM)), TRUTH,
                  EQUALITY};
}

static term conditional(parser *p);

static term through_span(parser *p, bool is_to_local)
{
    const sw_strings *digits = p->with->span;
    take(p, "$,");
    term index = conditional(p);
    take(p, ")");
    for (int i = 0; i < digits->count; i++)
        index = (term){sw_format(p->arena, "sw.%s_index(%s, %s)", is_to_local ? "local" : "whole",
                                 index.text, digits->at[is_to_local ? i : digits->count - 1 - i]),
                       NUMBER, ATOM};
    return index;
}

static term call(parser *p)
{
    const size_t length = strcspn(p->at, "(");
    const char *name = sw_format(p->arena, "%.*s", (int)length, p->at);
    sw_strings arguments = {0};
    p->at += length + 1;
    if (sw_starts_with(name, "sw_span_"))
        return through_span(p, sw_ends_with(name, "local"));
    if (take(p, "@,")) {
        p->with->checks = true;
        SW_PUSH(p->arena, arguments, p->guard ? p->guard : "True");
    }
    do
        SW_PUSH(p->arena, arguments, as_tensor(p, conditional(p)).text);
    while (take(p, ","));
    take(p, ")");
    const bool is_built_in = strstr(built_in, sw_format(p->arena, " %s ", name)) != NULL;
    return (term){sw_format(p->arena, "%s.%s(%s)", is_built_in ? "tl" : "sw",
                            name + (sw_starts_with(name, "sw_") ? 3 : 0),
                            sw_join(p->arena, &arguments, ", ")),
                  sw_starts_with(name, "is") ? TRUTH : NUMBER, ATOM};
}

static term unary(parser *p)
{
    if (take(p, "-")) {
        const term own = as_number(p, unary(p));
        return (term){sw_format(p->arena, "-%s", binding(p, own, ATOM)), own.sort, UNARY};
    }
    if (take(p, "(")) {
        const term own = conditional(p);
        take(p, ")");
        return own;
    }
    if (islower((unsigned char)*p->at))
        return call(p);
    if (isupper((unsigned char)*p->at))
        return (term){p->with->letter[*p->at++ - 'A'], NUMBER, ATOM};
    const int length = (int)strspn(p->at, "0123456789.");
    assert(length);
    p->at += length;
    return (term){sw_format(p->arena, "%.*s", length, p->at - length), LITERAL, ATOM};
}

static term joined(const parser *p, term left, int which, term right)
{
    const char *sign = operators[which].python;
    const int level = operators[which].level;
    if (level <= BOTH)
        return (term){sw_format(p->arena, "%s %s %s", binding(p, as_truth(p, left), ATOM), sign,
                                binding(p, as_truth(p, right), ATOM)),
                      TRUTH, level};
    if (*sign == '/' && p->divides_exactly)
        return (term){sw_format(p->arena, "sw.divide(%s, %s)", as_tensor(p, left).text,
                                as_tensor(p, right).text),
                      NUMBER, ATOM};
    left = right.sort == LITERAL ? as_tensor(p, left) : as_number(p, left);
    return (term){sw_format(p->arena, "%s %s %s", binding(p, left, SW_MAX(level, SUM)), sign,
                            binding(p, as_number(p, right), SW_MAX(level + 1, SUM))),
                  level < SUM ? TRUTH : NUMBER, level};
}

static term binary(parser *p, int level)
{
    if (level == UNARY)
        return unary(p);
    term left = binary(p, level + 1);
    for (int i = 0; i < SW_COUNT(operators); i++)
        if (operators[i].level == level && take(p, operators[i].c)) {
            left = joined(p, left, i, binary(p, level + 1));
            i = -1;
        }
    return left;
}

static term branch(parser *p, const char *condition)
{
    const char *outer = p->guard;
    p->guard = outer ? sw_format(p->arena, "%s & %s", outer, condition) : condition;
    const term own = as_number(p, conditional(p));
    p->guard = outer;
    return own;
}

static term conditional(parser *p)
{
    term test = binary(p, EITHER);
    if (!take(p, "?"))
        return test;
    test = as_truth(p, test);
    term yes = branch(p, binding(p, test, ATOM));
    take(p, ":");
    const term no = branch(p, sw_format(p->arena, "~%s", binding(p, test, ATOM)));
    yes = no.sort == LITERAL ? as_tensor(p, yes) : yes;
    return (term){sw_format(p->arena, "tl.where(%s, %s, %s)", test.text, yes.text, no.text), NUMBER,
                  ATOM};
}

/* A GPU's quick division may be off in the last place, which rounding down would turn into 1. */
const char *sw_triton_expression(bool *is_truth, sw_triton_formula *with, const char *formula)
{
    parser p = {with, with->arena, formula, with->mask,
                !strcmp(formula, "A / B") || strstr(formula, "floor(") ||
                    strstr(formula, "trunc(")};
    const term result = conditional(&p);
    assert(!*p.at);
    *is_truth = result.sort == TRUTH;
    return *is_truth ? result.text : as_tensor(&p, result).text;
}
