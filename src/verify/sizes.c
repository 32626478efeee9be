#include "verify/sizes.h"

#include <assert.h>

sw_size *sw_size_new(sw_arena *arena, int64_t value)
{
    return sw_copy(arena, &(sw_size){value, value}, 1, sizeof(sw_size));
}

static sw_size *root(const sw_size *size)
{
    while (size->same)
        size = size->same;
    return (sw_size *)size;
}

static void split(sw_arena *arena, sw_size *atom, int64_t minor)
{
    atom->major = sw_size_new(arena, atom->value / minor);
    atom->minor = sw_size_new(arena, minor);
    atom->major->is_pinned = atom->minor->is_pinned = atom->is_pinned;
}

/* A side of an equation is a stack, with its minor end on top. Returns that atom, or NULL. */
static sw_size *top_atom(sw_arena *arena, sw_sizes *side)
{
    while (side->count) {
        sw_size *top = root(side->at[side->count - 1]);
        if (top->value > 1 && !top->minor)
            return top;
        side->count--;
        if (top->minor) {
            SW_PUSH(arena, *side, top->major);
            SW_PUSH(arena, *side, top->minor);
        }
    }
    return NULL;
}

/* Pins as little of the side's next atom as helps to reach a multiple of `wanted`. */
static int64_t pin_next(sw_arena *arena, sw_sizes *side, int64_t wanted)
{
    sw_size *atom = top_atom(arena, side);
    assert(atom);
    const int64_t common = sw_gcd(atom->value, wanted);
    if (common > 1 && common < atom->value) {
        split(arena, atom, common);
        atom = top_atom(arena, side);
    }
    side->count--;
    atom->is_pinned = true;
    return atom->value;
}

static void pin_until_level(sw_arena *arena, sw_sizes *a, sw_sizes *b)
{
    int64_t left = pin_next(arena, a, 1), right = pin_next(arena, b, 1);
    while (left != right)
        if (left % right)
            left *= pin_next(arena, a, right / sw_gcd(left, right));
        else
            right *= pin_next(arena, b, left / right);
}

void sw_sizes_equate(sw_arena *arena, sw_size *const *a, int a_count, sw_size *const *b,
                     int b_count)
{
    sw_sizes left = {sw_copy(arena, a, (size_t)a_count, sizeof(sw_size *)), a_count, a_count},
             right = {sw_copy(arena, b, (size_t)b_count, sizeof(sw_size *)), b_count, b_count};
    for (sw_size *x, *y; (x = top_atom(arena, &left)) && (y = top_atom(arena, &right));) {
        const int64_t common = sw_gcd(x->value, y->value);
        if (common == 1) {
            pin_until_level(arena, &left, &right);
        } else if (x->value > common || y->value > common) {
            split(arena, x->value > common ? x : y, common);
        } else {
            x->is_pinned |= y->is_pinned;
            y->same = x == y ? NULL : x;
            left.count--;
            right.count--;
        }
    }
}

sw_carving sw_size_carve(sw_arena *arena, sw_size *whole, sw_digit digit)
{
    sw_size *parts[] = {sw_size_new(arena, whole->value / sw_digit_top(digit)),
                        sw_size_new(arena, digit.extent), sw_size_new(arena, digit.stride)};
    sw_sizes_equate(arena, &whole, 1, parts, SW_COUNT(parts));
    return (sw_carving){parts[0], parts[1], parts[2]};
}

void sw_size_pin(sw_size *size)
{
    size = root(size);
    size->is_pinned = true;
    if (size->minor) {
        sw_size_pin(size->minor);
        sw_size_pin(size->major);
    }
}

static void add_atoms(sw_arena *arena, sw_sizes *atoms, sw_size *size)
{
    size = root(size);
    if (size->minor) {
        add_atoms(arena, atoms, size->minor);
        add_atoms(arena, atoms, size->major);
    } else if (size->value > 1) {
        SW_PUSH(arena, *atoms, size);
    }
}

sw_sizes sw_size_atoms(sw_arena *arena, sw_size *size)
{
    sw_sizes atoms = {0};
    add_atoms(arena, &atoms, size);
    return atoms;
}

int64_t sw_size_shrunken(const sw_size *size)
{
    size = root(size);
    return size->minor ? sw_size_shrunken(size->major) * sw_size_shrunken(size->minor)
                       : size->shrunken;
}

bool sw_size_grow(sw_size *size)
{
    size = root(size);
    if (size->minor)
        return sw_size_grow(size->minor) || sw_size_grow(size->major);
    if (size->is_pinned || size->shrunken >= size->value)
        return false;
    size->shrunken++;
    return true;
}
