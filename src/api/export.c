#include "export/export.h"
#include "api/entry.h"
#include "planner/store.h"

typedef struct {
    const sw_plan *plan;
    const char *target, *path;
} order;

static sw_status write_export(sw_arena *arena, void *context, sw_error *err)
{
    const order *o = context;
    SW_TRY(sw_plan_check_output(o->plan, o->path, err));
    const sw_plan *plan = o->plan;
    const sw_exported exported = {.sharding = &plan->sharding,
                                  .cluster = &plan->cluster,
                                  .estimate = &plan->estimate,
                                  .model = plan->model,
                                  .path = o->path,
                                  .recorded = plan->recorded,
                                  .document = sw_plan_document(arena, plan, o->path)};
    return sw_export(arena, &exported, o->target, err);
}

sw_status sw_plan_export(const sw_plan *plan, const char *target, const char *path, sw_error *err)
{
    return sw_enter(write_export, &(order){plan, target, path}, err);
}
