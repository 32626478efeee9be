/* Fuzzes the reader of .aten files: a program that is accepted can be planned and estimated, and
 * evaluated if it is small. An input that begins with a brace is the JSON alone, and is wrapped. */
/* Seeds: fuzz/seeds/aten-* tests/data/program-v1.aten */
#include <zlib.h>

#include "base/random.h"
#include "fuzz.h"
#include "graph.h"
#include "import/torch/aten.h"
#include "import/torch/program.h"

enum { STORED_BYTES = 4096 };

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

/* A member of an object, or an element of a list. */
typedef struct {
    json_t *parent, *value;
    const char *key;
    size_t index;
} place;

typedef SW_VEC(place) places;

static void list_places(places *out, sw_arena *arena, json_t *parent)
{
    const int first = out->count;
    for (size_t i = 0; i < json_array_size(parent); i++)
        SW_PUSH(arena, *out, (place){parent, json_array_get(parent, i), NULL, i});
    for (void *at = json_object_iter(parent); at; at = json_object_iter_next(parent, at))
        SW_PUSH(arena, *out, (place){parent, json_object_iter_value(at), json_object_iter_key(at)});
    for (int i = first, end = out->count; i < end; i++)
        list_places(out, arena, out->at[i].value);
}

static json_t *other_value(sw_random *random, sw_arena *arena, const places *all, place at)
{
    if (at.key && !strcmp(at.key, "op")) {
        const sw_strings names = sw_aten_list(arena).names;
        return json_string(names.at[sw_random_below(random, names.count)]);
    }
    if (!json_is_integer(at.value) || !sw_random_below(random, 6))
        return json_deep_copy(all->at[sw_random_below(random, all->count)].value);
    const uint64_t edge = UINT64_C(1) << sw_random_below(random, 64),
                   nudge = (uint64_t)sw_random_below(random, 7) - 3;
    const uint64_t choices[] = {nudge, nudge + (uint64_t)json_integer_value(at.value), edge + nudge,
                                nudge - edge};
    return json_integer((json_int_t)choices[sw_random_below(random, SW_COUNT(choices))]);
}

/* Changes, drops or adds one value, so that most mutants still parse. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    sw_random random = {seed};
    json_t *root = sw_random_below(&random, 8) ? json_loadb((char *)data, size, 0, NULL) : NULL;
    sw_arena *arena = sw_arena_root();
    places all = {0};
    list_places(&all, arena, root);
    if (all.count) {
        const place at = all.at[sw_random_below(&random, all.count)];
        const int64_t action = sw_random_below(&random, 8);
        if (!action)
            at.key ? json_object_del(at.parent, at.key) : json_array_remove(at.parent, at.index);
        else if (at.key)
            json_object_set_new(at.parent, at.key, other_value(&random, arena, &all, at));
        else
            (action == 1 ? json_array_insert_new : json_array_set_new)(
                at.parent, at.index, other_value(&random, arena, &all, at));
    }
    size = all.count && json_dumpb(root, NULL, 0, JSON_COMPACT) <= most
               ? json_dumpb(root, (char *)data, most, JSON_COMPACT)
               : LLVMFuzzerMutate(data, size, most);
    json_decref(root);
    sw_arena_free(arena);
    return size;
}

static const char *program_file(sw_arena *arena, sw_bytes input)
{
    struct {
        char magic[8];
        int64_t packed, size;
    } head = {"SW-ATEN1", .size = (int64_t)input.size};
    if (!input.size || input.at[0] != '{')
        return input_file(input.at, input.size);
    uLongf packed = compressBound(input.size);
    uint8_t *file = SW_NEW(arena, uint8_t, sizeof head + packed + STORED_BYTES);
    require(compress2(file + sizeof head, &packed, input.at, input.size, 0) == Z_OK, "no memory");
    head.packed = (int64_t)packed;
    memcpy(file, &head, sizeof head);
    return input_file(file, sizeof head + packed + STORED_BYTES);
}

static sw_status read_program(sw_arena *arena, void *input, sw_error *err)
{
    const sw_torch_program *program;
    sw_graph graph = {.arena = arena};
    sw_job job = {.train = true};
    SW_TRY(sw_torch_read(&program, arena, program_file(arena, *(sw_bytes *)input), err));
    job.dims = bind_sizes(arena, &program->signature);
    SW_TRY(sw_torch_import(&graph, program, &job, err));
    return use_graph(arena, &graph, job, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_arena *arena = sw_arena_root();
    sw_error err = {0};
    accepted(sw_arena_guard(arena, read_program, &(sw_bytes){data, size}, &err), &err);
    sw_arena_free(arena);
    return 0;
}
