#include "cpu/codegen/toolchain.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/cores.h"
#include "cpu/codegen/compiler.h"

struct sw_library {
    void *handle;
    int compiled;
};

/* One entry of the cache, and how to make it. */
typedef struct {
    sw_cache_entry entry;
    const char *name, *text; /* of the source; a library has no text, and links every object */
    bool is_unit, done;
    sw_arena *while_running; /* holds the lock and the process */
    const char *output;
} target;

typedef struct {
    sw_arena *arena;
    sw_compiler compiler;
    const char *cache, *temp_folder;
    SW_VEC(target) objects;
    int compiled, running;
    target *making[SW_MOST_COMPILATIONS];
    sw_compilation *compilation[SW_MOST_COMPILATIONS];
} build;

static sw_status write_source(const char **path, build *b, const char *name, const char *text,
                              sw_error *err)
{
    *path = sw_format(b->arena, "%s/%s", b->temp_folder, name);
    FILE *file = fopen(*path, "we");
    if (!file)
        return sw_cache_fail(err, "write", *path);
    bool written = fputs(text, file) >= 0;
    return fclose(file) || !written ? sw_cache_fail(err, "write", *path) : SW_OK;
}

static sw_status open_temp_folder(build *b, sw_error *err)
{
    const char *path;
    SW_TRY(sw_cache_temp_folder(&b->temp_folder, b->arena, b->cache, err));
    for (const sw_source_file *file = sw_support_files; file->name; file++)
        if (sw_ends_with(file->name, ".h"))
            SW_TRY(write_source(&path, b, file->name, file->text, err));
    return SW_OK;
}

static sw_status start(build *b, target *t, sw_error *err)
{
    sw_strings arguments = {0};
    if (!b->temp_folder)
        SW_TRY(open_temp_folder(b, err));
    if (t->text) {
        const char *source;
        SW_TRY(write_source(&source, b, t->name, t->text, err));
        SW_PUSH(b->arena, arguments, "-c");
        SW_PUSH(b->arena, arguments, source);
    } else {
        SW_PUSH(b->arena, arguments, "-shared");
        SW_PUSH(b->arena, arguments, "-Wl,-Bsymbolic"); /* the host may use the same names */
        for (int i = 0; i < b->objects.count; i++)
            SW_PUSH(b->arena, arguments, b->objects.at[i].entry.path);
        SW_PUSH(b->arena, arguments, "-lm");
    }
    t->output = sw_format(b->arena, "%s/%s.out", b->temp_folder, t->name);
    SW_PUSH(b->arena, arguments, "-o");
    SW_PUSH(b->arena, arguments, t->output);
    SW_TRY(sw_compilation_start(&b->compilation[b->running], t->while_running, &b->compiler,
                                &arguments, err));
    b->making[b->running++] = t;
    return SW_OK;
}

static sw_status finish_one(build *b, sw_error *err)
{
    int ended = 0;
    SW_TRY(sw_compilation_wait(&ended, b->compilation, b->running, err));
    target *t = b->making[ended];
    SW_TRY(sw_cache_store(&t->entry, t->output, err));
    sw_arena_free(t->while_running);
    b->compiled += t->is_unit;
    b->running--;
    b->making[ended] = b->making[b->running];
    b->compilation[ended] = b->compilation[b->running];
    return SW_OK;
}

/* Starts to build the target, unless it is cached or another process is building it. */
static sw_status claim(build *b, target *t, bool wait, sw_error *err)
{
    t->done = t->done || sw_cache_holds(&t->entry);
    if (t->done)
        return SW_OK;
    t->while_running = sw_arena_child(b->arena);
    t->done = sw_cache_lock(t->while_running, &t->entry, wait);
    if (t->done && !sw_cache_holds(&t->entry))
        return start(b, t, err);
    sw_arena_free(t->while_running);
    return SW_OK;
}

/* A process waits for a lock only while it holds none, so no two wait for each other. */
static sw_status make(build *b, target *targets, int count, sw_error *err)
{
    const int cores = sw_cores();
    for (int wait = 0; wait < 2; wait++) {
        const int most = wait ? 1 : SW_MIN(cores, SW_MOST_COMPILATIONS);
        for (int i = 0; i < count; i++) {
            SW_TRY(claim(b, &targets[i], wait, err));
            if (b->running == most)
                SW_TRY(finish_one(b, err));
        }
        while (b->running)
            SW_TRY(finish_one(b, err));
    }
    return SW_OK;
}

static void add_object(build *b, sw_digest key, const char *name, const char *text, bool is_unit)
{
    sw_digest_add_text(&key, text);
    for (int i = 0; i < b->objects.count; i++)
        if (!memcmp(&b->objects.at[i].entry.key, &key, sizeof key))
            return;
    SW_PUSH(b->arena, b->objects,
            (target){sw_cache_entry_for(b->arena, b->cache, key, ".o"), name, text, is_unit});
}

static target list_targets(build *b, const sw_strings *units)
{
    sw_digest shared = b->compiler.identity, whole = {0};
    for (const sw_source_file *file = sw_support_files; file->name; file++)
        if (sw_ends_with(file->name, ".h"))
            sw_digest_add_text(&shared, file->text);
    for (int i = 0; i < units->count; i++)
        add_object(b, shared, sw_format(b->arena, "unit-%d.c", i), units->at[i], true);
    for (const sw_source_file *file = sw_support_files; file->name; file++)
        if (sw_ends_with(file->name, ".c"))
            add_object(b, shared, file->name, file->text, false);
    for (int i = 0; i < b->objects.count; i++)
        sw_digest_add(&whole, &b->objects.at[i].entry.key, sizeof whole);
    return (target){sw_cache_entry_for(b->arena, b->cache, whole, ".so"), "library"};
}

static sw_status load(sw_library *library, build *b, const sw_strings *units, sw_error *err)
{
    SW_TRY(sw_compiler_find(&b->compiler, b->arena, err));
    SW_TRY(sw_cache_open(&b->cache, b->arena, err));
    target linked = list_targets(b, units);
    if (!sw_cache_holds(&linked.entry)) {
        SW_TRY(make(b, b->objects.at, b->objects.count, err));
        SW_TRY(make(b, &linked, 1, err));
    }
    library->compiled = b->compiled;
    /* Unmapping the library would take OpenMP's runtime away from under its idle threads. */
    library->handle = dlopen(linked.entry.path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library->handle) /* NOLINTNEXTLINE(concurrency-mt-unsafe): each thread has its own */
        return sw_fail(err, SW_EMACHINE, "cannot load the compiled kernels: %s", dlerror());
    return SW_OK;
}

static void close_library(void *handle)
{
    dlclose(handle);
}

sw_status sw_library_load(sw_library **out, sw_arena *arena, const sw_strings *units, sw_error *err)
{
    sw_library *library = SW_NEW(arena, sw_library, 1);
    build b = {sw_arena_child(arena)};
    sw_status status = load(library, &b, units, err);
    sw_arena_free(b.arena);
    if (status == SW_OK)
        sw_arena_defer(arena, close_library, library->handle);
    *out = status == SW_OK ? library : NULL;
    return status;
}

sw_any_fn *sw_library_function(const sw_library *library, const char *name)
{
    void *symbol = dlsym(library->handle, name);
    sw_any_fn *function;
    memcpy((void *)&function, (const void *)&symbol, sizeof function);
    return function;
}

int sw_library_compiled(const sw_library *library)
{
    return library->compiled;
}
