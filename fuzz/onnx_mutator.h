/* onnx_mutator.h - changes one field of a protobuf message, so that most mutants still parse. */
#ifndef SW_FUZZ_ONNX_MUTATOR_H
#define SW_FUZZ_ONNX_MUTATOR_H

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "import/onnx/model.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

/* One value of a field; or, if `count` is set, a whole list. */
typedef struct {
    const ProtobufCFieldDescriptor *field;
    void *at;
    size_t *count;
} place;

typedef struct {
    sw_arena *arena;
    sw_random random;
    SW_VEC(place) places;
} mutator;

static inline size_t width_of(const ProtobufCFieldDescriptor *field)
{
    return field->type == PROTOBUF_C_TYPE_BYTES ? sizeof(ProtobufCBinaryData)
           : field->type == PROTOBUF_C_TYPE_INT32 || field->type == PROTOBUF_C_TYPE_FLOAT ? 4
                                                                                          : 8;
}

static inline void list_places(mutator *m, ProtobufCMessage *message)
{
    enum { MOST_ITEMS = 16 };
    for (unsigned f = 0; message && f < message->descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[f];
        char *at = (char *)message + field->offset,
             *flag = (char *)message + field->quantifier_offset;
        size_t count = !field->quantifier_offset || *(protobuf_c_boolean *)flag;
        if (field->label == PROTOBUF_C_LABEL_REPEATED && (count = *(size_t *)flag) != 0) {
            SW_PUSH(m->arena, m->places, (place){field, at, (size_t *)flag});
            at = *(char **)at;
        }
        for (size_t i = 0; i < SW_MIN(count, MOST_ITEMS); i++, at += width_of(field))
            if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                list_places(m, *(ProtobufCMessage **)at);
            else if (field->type != PROTOBUF_C_TYPE_STRING || (*(char **)at && **(char **)at))
                SW_PUSH(m->arena, m->places, (place){field, at});
    }
}

/* A number to try: mostly small, and else at the edge of a type or of a limit. */
static inline int64_t telling_number(mutator *m)
{
    const int64_t shift = sw_random_below(&m->random, 64),
                  nudge = sw_random_below(&m->random, 3) - 1;
    if (sw_random_below(&m->random, 3))
        return sw_random_below(&m->random, sw_random_below(&m->random, 4) ? 7 : 32) - 2;
    uint64_t edge = (UINT64_C(1) << shift) + (uint64_t)nudge;
    return (int64_t)(sw_random_below(&m->random, 4) ? edge : -edge);
}

/* Drops an item, or repeats one. */
static inline void resize_list(mutator *m, place p)
{
    const size_t width = width_of(p.field),
                 at = (size_t)sw_random_below(&m->random, (int64_t)*p.count);
    char *old = *(char **)p.at, *items = sw_alloc(m->arena, *p.count + 1, width);
    const size_t drops = (size_t)sw_random_below(&m->random, 2);
    memcpy(items, old, (at + 1) * width);
    memcpy(items + (at + 1 - drops) * width, old + (at + drops) * width,
           (*p.count - at - drops) * width);
    *(char **)p.at = items;
    *p.count += 1 - 2 * drops;
}

/* In settings, an equation or a size's expression: one number, or any few characters. */
static inline void change_text(mutator *m, char **text, int64_t number)
{
    const size_t length = strlen(*text);
    size_t at = (size_t)sw_random_below(&m->random, (int64_t)length);
    at += strcspn(*text + at, "-0123456789");
    if (at < length && sw_random_below(&m->random, 4)) {
        *text = sw_format(m->arena, "%.*s%lld%s", (int)at, *text, (long long)number,
                          *text + at + strspn(*text + at, "-0123456789"));
        return;
    }
    *text = memcpy(sw_alloc(m->arena, 2 * length + 1, 1), *text, length);
    (*text)[LLVMFuzzerMutate((uint8_t *)*text, length, 2 * length)] = 0;
}

static inline void change(mutator *m, place p)
{
    const int64_t number = telling_number(m);
    const place other = m->places.at[sw_random_below(&m->random, m->places.count)];
    ProtobufCBinaryData *bytes = p.at;
    if (p.count)
        resize_list(m, p);
    else if (p.field->type == PROTOBUF_C_TYPE_STRING && strpbrk(*(char **)p.at, "=,*"))
        change_text(m, p.at, number);
    else if (p.field->type == PROTOBUF_C_TYPE_STRING)
        *(const char **)p.at =
            other.field->type == p.field->type && !other.count ? *(char **)other.at : "";
    else if (p.field->type == PROTOBUF_C_TYPE_FLOAT)
        *(float *)p.at = number == 4 ? NAN : number == 3 ? INFINITY : (float)number / 2;
    else if (p.field->type != PROTOBUF_C_TYPE_BYTES)
        memcpy(p.at, &number, width_of(p.field));
    else if (bytes->len >= sizeof number)
        memcpy(bytes->data + sizeof number *
                                 sw_random_below(&m->random, (int64_t)(bytes->len / sizeof number)),
               &number, sizeof number);
}

static inline void *allocate_in(void *arena, size_t size)
{
    return sw_alloc(arena, size, 1);
}

static inline void leave(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

/* One mutant in four is left to libFuzzer, which damages the bytes themselves. */
static inline size_t mutate_message(const ProtobufCMessageDescriptor *type, uint8_t *data,
                                    size_t size, size_t most, unsigned seed)
{
    mutator m = {sw_arena_root(), {seed}};
    ProtobufCAllocator allocator = {allocate_in, leave, m.arena};
    ProtobufCMessage *message = sw_random_below(&m.random, 4)
                                    ? protobuf_c_message_unpack(type, &allocator, size, data)
                                    : NULL;
    list_places(&m, message);
    if (m.places.count)
        change(&m, m.places.at[sw_random_below(&m.random, m.places.count)]);
    size = m.places.count && protobuf_c_message_get_packed_size(message) <= most
               ? protobuf_c_message_pack(message, data)
               : LLVMFuzzerMutate(data, size, most);
    sw_arena_free(m.arena);
    return size;
}

#endif
