#include "frameworks/styles.h"

typedef struct {
    const sw_space *space;
    const sw_sharding *sharding;
    const sw_link **leaving;       /* by site: an operator's one link onward; or NULL */
    int *readers, *column_readers; /* by site */
} style_context;

static sw_converter converter_of(const style_context *s, const sw_link *link)
{
    sw_converter converter = SW_NOBODY;
    if (link)
        (void)sw_refuse_link(&converter, s->space, link, &s->sharding->choice[link->from],
                             &s->sharding->choice[link->to]);
    return converter;
}

static sw_layout along_tensor_axis(const style_context *s, const sw_layout *layout)
{
    return sw_layout_along(layout, sw_tensor_axis(&sw_constraints_of(s->space)->degrees));
}

static sw_placement find_output(const style_context *s, int site, sw_tp_style tp_style)
{
    const int bias = sw_constraints_of(s->space)->structure->bias[site];
    const sw_link *link = s->leaving[bias != SW_NONE && tp_style != SW_BY_ROW ? bias : site];
    if (converter_of(s, link) != SW_ITS_PRODUCER)
        return tp_style == SW_BY_COLUMN ? SW_IN_FEATURES : SW_NOWHERE;
    const sw_port read = sw_link_target(s->space->sgraph, link, &s->sharding->choice[link->to]);
    return along_tensor_axis(s, &read.value).count ? SW_IN_SEQUENCE : SW_NOWHERE;
}

static void describe_input(sw_module_style *style, const style_context *s, int number)
{
    const sw_strategy_graph *sgraph = s->space->sgraph;
    if (number == SW_NONE) {
        style->moves_input = style->tp_style == SW_BY_ROW && !style->is_lookup;
        return;
    }
    const sw_link *link = &sgraph->links.at[number];
    const int fanout = sgraph->info[link->tensor->id].fanout;
    const sw_layout *gradient = link->from_placed ? s->sharding->choice[link->from].gradient : NULL;
    const sw_layout summed = gradient ? along_tensor_axis(s, gradient) : (sw_layout){0};
    const bool is_gathered_once =
        fanout != SW_NONE && converter_of(s, &sgraph->links.at[fanout]) == SW_ITS_CONSUMERS;
    style->moves_input = is_gathered_once || converter_of(s, link) == SW_ITS_CONSUMERS;
    if (is_gathered_once || (style->tp_style == SW_BY_COLUMN && sw_layout_combiner(&summed)))
        style->sharers = is_gathered_once ? s->readers[link->from] : s->column_readers[link->from];
}

static bool stores_bias_whole(const style_context *s, const sw_node *matmul, int site)
{
    const sw_strategy_graph *sgraph = s->space->sgraph;
    if (site == SW_NONE)
        return false;
    const sw_node *sum = sgraph->sites.at[site].node, *bias = sum->input[sum->input[0] == matmul];
    return !along_tensor_axis(s, s->sharding->choice[sgraph->info[bias->id].place].layout).count;
}

static sw_styled_unit describe(const style_context *s, int site)
{
    const sw_framework_constraints *constraints = sw_constraints_of(s->space);
    const sw_module_role *role = &constraints->structure->role[site];
    const sw_node *node = s->space->sgraph->sites.at[site].node,
                  *weight = node->input[role->weight];
    const sw_layout split = along_tensor_axis(s, s->sharding->choice[site].layout),
                    read = sw_split_value(node, role->weight, &split);
    const sw_tp_style tp_style = sw_unit_tp_style(constraints, node, &split);
    sw_module_style style = {role->kind == SW_LOOKUP, (int32_t)tp_style,
                             sw_unit_column_dim(node, role),
                             read.count ? (int32_t)sw_cut_parts(read.cut, &weight->shape) : 1,
                             (int32_t)find_output(s, site, tp_style)};
    describe_input(&style, s, s->space->sgraph->info[node->id].input[1 - role->weight]);
    style.slices_bias =
        tp_style == SW_BY_COLUMN && stores_bias_whole(s, node, constraints->structure->bias[site]);
    return (sw_styled_unit){node, weight, style};
}

sw_styled_units sw_list_styles(sw_arena *arena, const sw_space *space, const sw_sharding *sharding)
{
    const sw_strategy_graph *sgraph = space->sgraph;
    const style_context s = {space, sharding, SW_NEW(arena, const sw_link *, sgraph->sites.count),
                             SW_NEW(arena, int, sgraph->sites.count),
                             SW_NEW(arena, int, sgraph->sites.count)};
    sw_styled_units units = {0};
    for (const sw_link *link = sgraph->links.at; link < sgraph->links.at + sgraph->links.count;
         link++) {
        s.leaving[link->from] = link;
        s.readers[link->from]++;
        s.column_readers[link->from] +=
            sw_constraints_of(space)->structure->role[link->to].kind == SW_LINEAR &&
            sw_unit_tp_style(sw_constraints_of(space), sgraph->sites.at[link->to].node,
                             sharding->choice[link->to].layout) == SW_BY_COLUMN;
    }
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_module_kind kind = sw_constraints_of(space)->structure->role[site].kind;
        if (kind == SW_LINEAR || kind == SW_LOOKUP)
            SW_PUSH(arena, units, describe(&s, site));
    }
    return units;
}
