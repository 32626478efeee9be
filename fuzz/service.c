/* Fuzzes a service's file, through each export. */
/* Seeds: tests/data/service-v1.json */
#include "export/engines.h"
#include "fuzz.h"

static sw_status export_service(sw_arena *arena, void *path, sw_error *err)
{
    static const char *const targets[] = {"vllm", "sglang", "trtllm", "html"};
    json_t *document;
    SW_TRY(sw_json_read(&document, arena, path, err));
    for (int i = 0; i < SW_COUNT(targets); i++) {
        sw_text text = {.arena = arena};
        accepted(sw_export_service(&text, document, targets[i], err), err);
    }
    return SW_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_arena *arena = sw_arena_root();
    sw_error err = {0};
    accepted(sw_arena_guard(arena, export_service, (void *)input_file(data, size), &err), &err);
    sw_arena_free(arena);
    return 0;
}
