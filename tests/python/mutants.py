"""Faults that mutants_check.py plants in the source, one at a time."""

from typing import NamedTuple


class Mutant(NamedTuple):
    name: str
    file: str  # under src
    right: str  # occurs once in the file
    wrong: str


# fmt: off
PARTITIONING = [
    Mutant("a shard starts one element late", "layout/shard.c",
           "*index++ = at;", "*index++ = (at + (held.count > 0)) % shape->dim[d];"),
    Mutant("an uneven cut drops its remainder", "layout/shard.c",
           "(range->end - range->first + cut->axis.size - 1) / cut->axis.size",
           "(range->end - range->first) / cut->axis.size"),
    Mutant("a split contraction is not marked partial", "spmd/forward.c",
           "int result = sw_emit_value(e, node, SW_VALUE, &layout);",
           "layout = sw_layout_completed(&layout);"
           "int result = sw_emit_value(e, node, SW_VALUE, &layout);"),
    Mutant("a resharding stops one step short", "spmd/emit.c",
           "step < resharding.step + resharding.count;",
           "step < resharding.step + resharding.count - (resharding.count > 1);"),
    Mutant("split statistics are not reduced", "spmd/emit.c",
           "if (sw_layout_combiner(&layout)) {", "if (false) {"),
    Mutant("a collective leaves out its last member", "spmd/local.c",
           "out->piece_count < senders.count;",
           "out->piece_count < senders.count - (senders.count > 1);"),
    Mutant("a collective runs in the first device's group", "spmd/local.c",
           "sw_group_member(group, device, i)", "sw_group_member(group, 0, i)"),
    Mutant("pieces land at the sender's offset", "spmd/local.c",
           "(sw_local_run){i, j, 1}", "(sw_local_run){i, SW_MIN(i, j), 1}"),
    Mutant("every device computes the first one's positions", "spmd/local.c",
           "sw_shard_of(arena, at->split, &factors, device)",
           "sw_shard_of(arena, at->split, &factors, 0)"),
    Mutant("a view is not transposed", "spmd/local.c",
           "view->is_transposed |= place != i;", ""),
    Mutant("positions count from a shard's start", "ops/source.c",
           "attributes->scale * (double)loop.index[i]", "attributes->scale * (double)i"),
    Mutant("a label is sought among a shard's own classes", "ops/softmax.c",
           "(double)p->columns.index[p->column]", "(double)p->column"),
    Mutant("a token goes only to its first expert", "graph/routing.c",
           "i < routing->choices; i++", "i < 1; i++"),
]

GRADIENTS = [
    Mutant("a gradient's terms are not marked partial", "plan/sharding.c",
           "operand == SW_OUTPUT ? SW_NO_COMBINER : SW_SUM", "SW_NO_COMBINER"),
    Mutant("the loss's gradient starts at two", "spmd/backward.c",
           "&(sw_layout){0}, 1);", "&(sw_layout){0}, 2);"),
    Mutant("a later term replaces the sum", "spmd/backward.c",
           "is_added ? term : sw_emit_sum(e, *sum, term)", "term"),
    Mutant("a term is added twice", "spmd/backward.c",
           "added |= SW_OPERAND(i);", ""),
    Mutant("a gradient is not resharded to its source", "spmd/backward.c",
           "term = sw_emit_link_resharding(e, link, term, &goal, SW_FOR_GRADIENT, sw_emit_reread);",
           "(void)goal;"),
    Mutant("an accumulator starts at one", "spmd/parameters.c",
           "choice->gradient, 0)", "choice->gradient, 1)"),
    Mutant("a tied head's gradient stays on its stage", "spmd/parameters.c",
           "if (copy->gradient != SW_NONE && copy->stage !=", "if (false && copy->stage !="),
    Mutant("RMS norm's gradient lacks its shared term", "ops/norm.c",
           "GAIN) - shared)", "GAIN) - 0 * shared)"),
    Mutant("SiLU's slope is its gate's", "ops/map.c",
           "(logistic(A) * (1 + A * (1 - logistic(A))))", "(logistic(A))"),
    Mutant("a row that is looked up twice gets one gradient", "ops/gather.c",
           "eval->gradient[0][from] +=", "eval->gradient[0][from] ="),
    Mutant("attention's gradient lacks the scale", "ops/attention.c",
           "score *= w->eval->node->attributes.scale;", ""),
]

SCHEDULES = [
    Mutant("later stages warm up longer", "plan/schedule.c",
           "later = sizes->stages - 1 - stage;", "later = stage;"),
    Mutant("the last backward pass is left out", "plan/schedule.c",
           "forward_count(sizes) * (1 + sizes->trains);",
           "forward_count(sizes) * (1 + sizes->trains) - 1;"),
    Mutant("backward passes take the chunks forwards", "plan/schedule.c",
           "(pass == SW_FORWARD_PASS ? round : interleave - 1 - round)", "round"),
    Mutant("every pass takes an even micro-batch", "plan/schedule.c",
           "* stages + nth % stages),", "* stages + nth % stages) & ~1,"),
    Mutant("a backward pass comes before its forward pass", "plan/schedule.c",
           "(index - warm_up) / 2 + (is_backward ? 0 : warm_up);",
           "(index - warm_up) / 2 + (is_backward ? 1 : warm_up);"),
    Mutant("gradients are never sent", "spmd/program.c",
           "at->opcode == SW_RECEIVE && sw_pass_is_per_microbatch(at->pass))",
           "at->opcode == SW_RECEIVE && at->pass == SW_FORWARD_PASS)"),
    Mutant("an activation is read on another stage", "spmd/forward.c",
           "sw_emit_fetch(e, link->from_placed ? made->placed : made->result)",
           "(link->from_placed ? made->placed : made->result)"),
    Mutant("every micro-batch loads the first one's samples", "passes/microbatch.c",
           "&node->whole->shape, microbatch);", "&node->whole->shape, 0 * microbatch);"),
    Mutant("micro-batches do not accumulate", "spmd/backward.c",
           "sw_write_over(e, term, *sum);", "(void)0;"),
    Mutant("the update runs before the micro-batches", "spmd/local.c",
           "index ? &stage->update : &stage->start", "index ? &stage->start : &stage->update"),
]

UPDATE = [
    Mutant("updated weights are not gathered", "spmd/parameters.c",
           "if (choice->offload != SW_OFFLOADS_ALL)", "if (false)"),
    Mutant("the update is not written over the weights", "spmd/parameters.c",
           "sw_emitted(e, updated)->over = made->placed;", ""),
    Mutant("vectors are never updated", "spmd/parameters.c",
           "if (sw_node_is_trained(e->sgraph->graph, node))",
           "if (sw_node_is_trained(e->sgraph->graph, node) && node->shape.rank > 1)"),
    Mutant("gradients are not reduced for the optimizer", "spmd/parameters.c",
           "sw_emit_resharding(e, *gradient, e->choice[e->site].optimizer, SW_FOR_OPTIMIZER)",
           "*gradient"),
    Mutant("the update takes the weights for the gradient", "spmd/parameters.c",
           "{made->state, reduce_gradient(e, node)}",
           "{made->state, sw_emit_resharding(e, made->placed, choice->optimizer, SW_FOR_TIE)}"),
    Mutant("a run's update climbs", "cpu/runtime/update.c",
           "{count, all, rate, step}", "{count, all, -rate, step}"),
    Mutant("a run's update misses each block's last weight", "cpu/runtime/update.c",
           "SW_MIN(all - at, BLOCK);", "SW_MIN(all - at, BLOCK) - 1;"),
    Mutant("a run's master weights are not narrowed", "cpu/runtime/update.c",
           "if (is_narrow)\n", "if (false)\n"),
]

CODE_GENERATION = [
    Mutant("a loop runs over the first device's extent", "fuse/loops.c",
           "sw_shard_holding(frame->split, factor, device)",
           "sw_shard_holding(frame->split, factor, 0 * device)"),
    Mutant("a strip's remainder is left out", "cpu/codegen/map_reduce.c",
           "write_strip(s, now, false);", ""),
    Mutant("a maximum folds as a sum", "cpu/codegen/map_reduce.c",
           '"least", "greatest"}', '"least", "sum"}'),
    Mutant("a formula's constants change places", "cpu/codegen/writer.c",
           "s->constant[*at - 'K']", "s->constant['L' - *at]"),
    Mutant("a reversed index runs forwards", "cpu/codegen/writer.c",
           "step == -1 ? '-' : '+'", "step == -1 ? '*' : '+'"),
    Mutant("a statistic's components share a place", "cpu/codegen/writer.c",
           "tensor->component);", "0);"),
    Mutant("a compiled RMS norm lacks its gain", "ops/norm.c",
           ': "A * I * B"}', ': "A * I"}'),
    Mutant("a compiled layer norm's gradient lacks its mean", "ops/norm.c",
           "(T * (A - M) * I + U) * K", "(T * (A - M) * I) * K"),
    Mutant("a compiled rotary's gradient turns the wrong way", "ops/attention.c",
           '"G * C - N * H * T"', '"G * C + N * H * T"'),
    Mutant("compiled attention lacks its scale", "ops/attention.c",
           ".constant = {attributes->scale,", ".constant = {1,"),
]

# Both sides share these, so only another runtime's outputs show them.
REFERENCE = [
    Mutant("SiLU is a sigmoid", "ops/map.c",
           "9, A * logistic(A),      (logistic(A) * (1 + A * (1 - logistic(A))))",
           "9, logistic(A), (logistic(A) * (1 - logistic(A)))"),
]
# fmt: on

MUTANTS = {
    "partitioning": PARTITIONING,
    "gradients": GRADIENTS,
    "schedules": SCHEDULES,
    "update": UPDATE,
    "code generation": CODE_GENERATION,
    "reference": REFERENCE,
}
