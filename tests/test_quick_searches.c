/* The recursive search and propagation, against the unsplit model and against the full search. */
#include <math.h>
#include <string.h>

#include "plan/file.h"
#include "search/primes.h"
#include "search/propagate.h"
#include "search/recursive.h"
#include "space/pins.h"
#include "support/graphs.h"
#include "verify/verify.h"

/* The recursive search's step, over the full search's. */
#define MOST_RATIO 1.25

static const struct {
    const char *name;
    int sizes; /* how many of batch and sequence are symbolic */
} tiny[] = {{"bert"},    {"bert-legacy", 2},   {"dlrm"},  {"gnn"},
            {"gpt2"},    {"gpt2-legacy", 2},   {"llama"}, {"llama-dynamic", 2},
            {"mixtral"}, {"mixtral-dense"},    {"mlp"},   {"resnet"},
            {"t5"},      {"resnet-legacy", 1}, {"unet"},  {"vit"}};

typedef sw_status search_fn(sw_findings *, sw_arena *, const sw_request *, sw_error *);

static sw_graph *open_tiny(sw_arena *arena, const char *name, int sizes, bool trains)
{
    sw_binding dims[] = {{"batch", 3}, {"sequence", 13}};
    return open_model(arena, sw_format(arena, "examples/tiny/%s/model.onnx", name),
                      &(sw_job){{dims, sizes, sizes}, .train = trains});
}

static sw_request pinned_request(const sw_graph *graph, const char *cluster, const char *mesh,
                                 const char *pins)
{
    sw_error err;
    sw_arena *arena = graph->arena;
    sw_space *space = SW_NEW(arena, sw_space, 1);
    sw_mesh *parsed = SW_NEW(arena, sw_mesh, 1);
    sw_strings list = sw_split(arena, pins, ' ');
    CHECK_OK(sw_mesh_parse(parsed, arena, mesh, &err));
    CHECK_OK(sw_space_with_pins(space, arena, graph, preset(arena, cluster), &list, parsed, &err));
    return (sw_request){space, preset(arena, cluster), parsed};
}

static sw_findings search(search_fn *method, const sw_request *request)
{
    sw_error err;
    sw_findings found;
    CHECK_OK(method(&found, request->space->sgraph->graph->arena, request, &err));
    return found;
}

static sw_estimate estimate(const sw_sharding *sharding, const sw_cluster *cluster)
{
    sw_arena *arena = sharding->sgraph->graph->arena;
    sw_program program = sw_program_make(arena, sharding, &cluster->network);
    return sw_program_estimate(arena, &program, cluster);
}

static bool same(const sw_layout *a, const sw_layout *b)
{
    return a && b ? sw_layout_equal(a, b) : a == b;
}

static bool same_choice(const sw_choice *a, const sw_choice *b)
{
    return same(a->layout, b->layout) && same(a->gradient, b->gradient) &&
           same(a->optimizer, b->optimizer);
}

/* Checks that a sharding obeys the pins, and reads back from its file unchanged. */
static void check_sharding(const sw_sharding *sharding, const sw_request *request)
{
    sw_error err;
    const sw_graph *graph = sharding->sgraph->graph;
    json_t *file = sw_json_own(graph->arena, json_object());
    sw_sharding read;
    sw_sharding_write(graph->arena, file, sharding);
    CHECK_OK(sw_sharding_read(&read, graph->arena, graph, file, &err));
    assert_int_equal(sw_mesh_devices(&read.mesh), sw_network_devices(&request->cluster->network));
    for (int site = 0; site < sharding->sgraph->sites.count; site++) {
        const sw_layout *pin = sw_space_pin(request->space, site);
        assert_true(!pin || same(pin, sharding->choice[site].layout));
        if (!same_choice(&read.choice[site], &sharding->choice[site]))
            fail_msg("'%s' reads back differently", sharding->sgraph->sites.at[site].node->name);
    }
}

static void verify(search_fn *method, const sw_request *request, const sw_oracle *oracle)
{
    sw_error err;
    sw_verdict verdict;
    sw_findings found = search(method, request);
    sw_arena *scratch = sw_arena_child(found.sharding.sgraph->graph->arena);
    sw_program program = sw_program_make(scratch, &found.sharding, &request->cluster->network);
    check_sharding(&found.sharding, request);
    CHECK_OK(sw_program_verify(&verdict, scratch, &program, oracle, &err));
    assert_true(verdict.collectives > 0 && verdict.gradients > 0);
    sw_arena_free(scratch);
}

static const char *pin_first_dimension(sw_arena *arena, const sw_node *node, const char *axis)
{
    return sw_format(arena, "%s=%s%.*s", node->name, axis, 2 * node->shape.rank - 2, ",_,_,_,_");
}

/* The first input along dp, and every third matrix along `axis`, which makes for conflicts. */
static const char *some_pins(const sw_graph *graph, const char *axis)
{
    sw_strings pins = {0};
    int inputs = 0, matrices = 0;
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_INPUT ? !inputs++
                                   : node->kind == SW_PARAMETER && node->shape.rank > 1 &&
                                         sw_stored_shape(node).dim[0] > 1 && matrices++ % 3 == 1)
            SW_PUSH(graph->arena, pins,
                    pin_first_dimension(graph->arena, node, node->kind == SW_INPUT ? "dp" : axis));
    return sw_join(graph->arena, &pins, " ");
}

static void plans_from_all_three_searches_verify_on_every_tiny_model(void **state)
{
    for (int m = 0; m < SW_COUNT(tiny); m++) {
        sw_arena *arena = sw_arena_child(*state);
        const sw_graph *graph = open_tiny(arena, tiny[m].name, tiny[m].sizes, true);
        sw_oracle oracle = oracle_for(graph);
        sw_request unpinned = request_for(graph, preset(arena, "cpu:6")),
                   pinned = pinned_request(graph, "cpu:6", "dp=3,tp=2", some_pins(graph, "tp"));
        verify(sw_search_best, &unpinned, &oracle);
        verify(sw_search_recursive, &unpinned, &oracle);
        verify(sw_search_propagate, &pinned, &oracle);
        sw_findings found = search(sw_search_recursive, &pinned);
        check_sharding(&found.sharding, &pinned);
        sw_arena_free(arena);
    }
}

static void the_recursive_search_takes_any_device_count(void **state)
{
    static const char *const clusters[] = {"cpu:2",  "cpu:7",  "cpu:13",
                                           "cpu:30", "cpu:64", "cpu:3x4"};
    const sw_graph *graph = open_tiny(*state, "mlp", 0, true);
    sw_oracle oracle = oracle_for(graph);
    for (int i = 0; i < SW_COUNT(clusters); i++) {
        sw_request request = request_for(graph, preset(*state, clusters[i]));
        verify(sw_search_recursive, &request, &oracle);
    }
    graph = open_model(
        *state, "examples/gpt2-124m.onnx",
        &(sw_job){{(sw_binding[]){{"batch", 999}, {"sequence", 77}}, 2, 2}, .train = true});
    static const char *const large[] = {"h100:1", "h100:1021x7", "h100:60x6", "h100:131072x8"};
    for (int i = 0; i < SW_COUNT(large); i++) {
        sw_request request = request_for(graph, preset(*state, large[i]));
        sw_findings found = search(sw_search_recursive, &request);
        check_sharding(&found.sharding, &request);
    }
}

static void rounds_are_primes_from_the_slowest_link(void **state)
{
    static const struct {
        const char *cluster, *mesh, *sizes;
    } cases[] = {{"a100:3x6", NULL, "3 2 3 "},
                 {"a100:10x7", NULL, "2 5 7 "},
                 {"cpu:97", NULL, "97 "},
                 {"cpu:1", NULL, ""},
                 {"cpu:12", "a=3,b=1,c=4", "3 2 2 "},
                 {"a100:3x4", "a=2,b=6", "2 2 3 "}};
    for (int i = 0; i < SW_COUNT(cases); i++) {
        sw_error err;
        sw_mesh mesh;
        sw_text sizes = {.arena = *state};
        if (cases[i].mesh)
            CHECK_OK(sw_mesh_parse(&mesh, *state, cases[i].mesh, &err));
        const sw_network *network = &preset(*state, cases[i].cluster)->network;
        sw_primes primes = sw_list_primes(network, cases[i].mesh ? &mesh : NULL);
        for (int round = 0, left = sw_network_devices(network); round < primes.count; round++) {
            left /= primes.axis[round].size;
            assert_int_equal(primes.axis[round].step, left);
            sw_text_add(&sizes, "%d ", primes.axis[round].size);
        }
        assert_string_equal(sw_text_string(&sizes), cases[i].sizes);
    }
}

static void the_recursive_search_stays_near_the_full_one_as_memory_tightens(void **state)
{
    sw_binding dims[] = {{"batch", 8}, {"sequence", 2048}};
    const sw_graph *graph =
        open_model(*state, "examples/llama-3-8b.onnx.gz", &(sw_job){{dims, 2, 2}, .train = true});
    sw_cluster cluster = *preset(*state, "a100:2x3");
    sw_request request = request_for(graph, &cluster);
    cluster.memory_limit = 1;
    sw_findings smallest = search(sw_search_recursive, &request);
    double least = estimate(&smallest.sharding, &cluster).peak.bytes;
    assert_false(smallest.fits);
    for (int tenths = 10; tenths <= 16; tenths += 2) {
        cluster.memory_limit = least * tenths / 10;
        sw_findings quick = search(sw_search_recursive, &request),
                    full = search(sw_search_best, &request);
        sw_estimate own = estimate(&quick.sharding, &cluster);
        assert_true(quick.fits && own.peak.bytes <= cluster.memory_limit);
        assert_true(tenths == 10 ||
                    own.seconds <= MOST_RATIO * estimate(&full.sharding, &cluster).seconds);
    }
}

#define MEGATRON                                                                                   \
    "*.q_proj.weight=tp,_ *.k_proj.weight=tp,_ *.v_proj.weight=tp,_ *.o_proj.weight=_,tp "         \
    "*.gate_proj.weight=tp,_ *.up_proj.weight=tp,_ *.down_proj.weight=_,tp"

static void check_megatron(const sw_graph *graph, const char *cluster, const char *mesh,
                           const char *pins, int layers)
{
    sw_request request = pinned_request(graph, cluster, mesh, pins);
    sw_findings found = search(sw_search_propagate, &request);
    sw_program program = sw_program_make(graph->arena, &found.sharding, &request.cluster->network);
    sw_axis tp = sw_mesh_axis(request.mesh, request.mesh->count - 1);
    int all_reduces[SW_PASSES] = {0};
    for (const sw_instruction *at = program.code.at; at < program.code.at + program.code.count;
         at++) {
        const sw_node *node = found.sharding.sgraph->sites.at[at->site].node;
        if (!sw_is_collective(at) || node->kind == SW_PARAMETER ||
            at->step->group.axis[0].step > 1 ||
            sw_use_value(&program, at, 0)->node->kind == SW_PARAMETER)
            continue;
        assert_int_equal(at->step->kind, SW_ALL_REDUCE);
        assert_int_equal(sw_group_size(&at->step->group), tp.size);
        all_reduces[at->pass]++;
    }
    assert_int_equal(all_reduces[SW_FORWARD_PASS], 2 * layers);
    assert_int_equal(all_reduces[SW_BACKWARD_PASS], graph->loss ? 2 * layers : 0);
    assert_int_equal(sw_find_conflicts(graph->arena, &found.sharding).count, 0);
}

static void seven_pinned_projections_give_megatrons_collectives(void **state)
{
    sw_binding dims[] = {{"batch", 4}, {"sequence", 512}};
    for (int trains = 0; trains < 2; trains++) {
        const sw_graph *graph = open_model(*state, "examples/llama-3-8b.onnx.gz",
                                           &(sw_job){{dims, 2, 2}, .train = trains});
        check_megatron(graph, "h100:8", "tp=8", MEGATRON, 32);
        check_megatron(graph, "h100:2x4", "dp=2,tp=4", MEGATRON " input_ids=dp,_", 32);
    }
    check_megatron(open_tiny(*state, "llama", 0, false), "h100:2", "tp=2", MEGATRON, 2);
}

/* The batch and the weight's columns want one axis. Either the few weights are gathered, or the
 * few samples are. */
static void a_conflict_goes_to_the_cheaper_cut(void **state)
{
    for (int is_batch_large = 0; is_batch_large < 2; is_batch_large++) {
        sw_builder *b = start_graph(*state);
        sw_node *x = new_input(b, SHAPE(is_batch_large ? 65536 : 8, 1024)),
                *w = new_weight(b, SHAPE(1024, is_batch_large ? 8 : 65536));
        sw_graph *graph = finish_graph(b, sw_build_matmul(b, x, w), &(sw_job){0});
        x->name = "x";
        w->name = "w";
        sw_request request = pinned_request(graph, "h100:4", "d=4", "x=d,_ w=_,d");
        sw_findings found = search(sw_search_propagate, &request);
        sw_conflicts conflicts = sw_find_conflicts(*state, &found.sharding);
        assert_int_equal(conflicts.count, 1);
        assert_ptr_equal(conflicts.at[0].link->tensor, is_batch_large ? w : x);
    }
}

/* Any order in which the nodes can run, and names that say nothing. Returns the old ids. */
static int *shuffle(sw_graph *graph, sw_random *random)
{
    int count = graph->nodes.count, *old_id = SW_NEW(graph->arena, int, count);
    bool *is_placed = SW_NEW(graph->arena, bool, count);
    sw_node **at = graph->nodes.at;
    for (int placed = 0; placed < count;) {
        int drawn = placed + (int)sw_random_below(random, count - placed);
        sw_node *node = at[drawn];
        bool is_ready = true;
        for (int i = 0; i < node->input_count; i++)
            is_ready &= is_placed[node->input[i]->id];
        if (!is_ready)
            continue;
        is_placed[node->id] = true;
        at[drawn] = at[placed];
        at[placed++] = node;
    }
    for (int id = 0; id < count; id++) {
        old_id[id] = at[id]->id;
        at[id]->id = id;
        at[id]->name = at[id]->tensor = at[id]->module = sw_format(graph->arena, "n%d", id);
    }
    return old_id;
}

static void check_order(sw_arena *arena, int m, const char *axis, sw_random *random)
{
    const sw_graph *graph = open_tiny(arena, tiny[m].name, tiny[m].sizes, true);
    sw_graph *other = open_tiny(arena, tiny[m].name, tiny[m].sizes, true);
    sw_request request = pinned_request(graph, "cpu:4", "dp=2,tp=2", some_pins(graph, axis));
    sw_sharding want = search(sw_search_propagate, &request).sharding;
    const int *old_id = shuffle(other, random);
    const sw_layout **pins = SW_NEW(arena, const sw_layout *, other->nodes.count);
    bool *is_pinned = SW_NEW(arena, bool, other->nodes.count);
    for (int id = 0; id < other->nodes.count; id++) {
        pins[id] = request.space->pins[old_id[id]];
        is_pinned[id] = pins[id] != NULL;
    }
    sw_space space = sw_space_make(arena, sw_strategy_graph_make(arena, other, is_pinned), pins);
    request.space = &space;
    sw_sharding got = search(sw_search_propagate, &request).sharding;
    for (int i = 0; i < got.sgraph->sites.count; i++) {
        const sw_site *site = &got.sgraph->sites.at[i];
        const sw_node_info *info = &want.sgraph->info[old_id[site->node->id]];
        if (!same_choice(&got.choice[i],
                         &want.choice[site->is_operator ? info->split : info->place]))
            fail_msg("%s: '%s' differs", tiny[m].name,
                     graph->nodes.at[old_id[site->node->id]]->name);
    }
}

static void propagation_depends_on_neither_order_nor_names(void **state)
{
    sw_random random = {1};
    for (int i = 0; i < 2 * SW_COUNT(tiny); i++) {
        sw_arena *arena = sw_arena_child(*state);
        check_order(arena, i / 2, i % 2 ? "dp" : "tp", &random);
        sw_arena_free(arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(plans_from_all_three_searches_verify_on_every_tiny_model),
        ARENA_TEST(the_recursive_search_takes_any_device_count),
        ARENA_TEST(rounds_are_primes_from_the_slowest_link),
        ARENA_TEST(the_recursive_search_stays_near_the_full_one_as_memory_tightens),
        ARENA_TEST(seven_pinned_projections_give_megatrons_collectives),
        ARENA_TEST(a_conflict_goes_to_the_cheaper_cut),
        ARENA_TEST(propagation_depends_on_neither_order_nor_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
