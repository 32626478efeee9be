#include "cpu/runtime/ring.h"

#include <string.h>

#include "cpu/runtime/elements.h"

enum { GRADIENT = SW_ATTENTION_GRADIENTS, OUTPUT = SW_ATTENTION_OUTPUT };

typedef struct {
    const sw_instruction *at;
    const sw_routine_args *own; /* with this device's shards */
    const sw_ring_link *link;
    char *room;
    sw_ring_room places;
    int steps;
} ring_pass;

static sw_dtype dtype_of(const ring_pass *p, int tensor)
{
    return (sw_dtype)p->own->nest.tensor[tensor].element;
}

static bool circulates(const ring_pass *p, int input)
{
    return sw_ring_circulates(p->at->node, p->at->split, input);
}

/* A sink is one more key, which only the first step counts. */
static bool has_terms(const ring_pass *p, int input)
{
    return p->own->nest.tensor[GRADIENT + input].data &&
           !(p->at->node->op->free_gradients & SW_OPERAND(input));
}

/* Where a step finds a circulated input. */
static void *block_at(const ring_pass *p, int input, int step)
{
    return step ? p->room + p->places.block[input][(step - 1) % 2]
                : p->own->nest.tensor[input].data;
}

/* Where a step writes an input's gradient; NULL if it does not. */
static void *gradient_at(const ring_pass *p, int input, int step)
{
    if (!step || !has_terms(p, input))
        return step ? NULL : p->own->nest.tensor[GRADIENT + input].data;
    return p->room +
           (circulates(p, input) ? p->places.sum[input][(step - 1) % 2] : p->places.term[input]);
}

static sw_ring_message message_of(const ring_pass *p, int tensor, int step, void *data)
{
    return (sw_ring_message){tensor % GRADIENT,
                             tensor >= GRADIENT,
                             step,
                             data,
                             dtype_of(p, tensor),
                             p->own->nest.tensor[tensor].count};
}

static void add_term(const ring_pass *p, int input, void *sum)
{
    sw_elements_merge(sum, p->room + p->places.term[input], dtype_of(p, GRADIENT + input),
                      p->own->nest.tensor[GRADIENT + input].count, SW_SUM);
}

/* Blocks leave during every step but the last. The gradient that a step has made leaves during the
 * next one, unless it is of the device's own block. */
static sw_status send_blocks(const ring_pass *p, int step, sw_error *err)
{
    for (int i = 0; i < p->at->node->input_count; i++) {
        if (circulates(p, i) && step + 1 < p->steps) {
            const sw_ring_message block = message_of(p, i, step, block_at(p, i, step));
            SW_TRY(p->link->send(p->link->context, &block, err));
        }
        if (circulates(p, i) && has_terms(p, i) && step > 1) {
            const sw_ring_message sum =
                message_of(p, GRADIENT + i, step, gradient_at(p, i, step - 1));
            SW_TRY(p->link->send(p->link->context, &sum, err));
        }
    }
    return SW_OK;
}

static sw_status receive_blocks(const ring_pass *p, int step, sw_error *err)
{
    for (int i = 0; i < p->at->node->input_count; i++) {
        if (circulates(p, i) && step + 1 < p->steps) {
            const sw_ring_message block = message_of(p, i, step, block_at(p, i, step + 1));
            SW_TRY(p->link->receive(p->link->context, &block, err));
        }
        if (circulates(p, i) && has_terms(p, i) && step > 1) {
            const sw_ring_message term =
                message_of(p, GRADIENT + i, step, p->room + p->places.term[i]);
            SW_TRY(p->link->receive(p->link->context, &term, err));
            add_term(p, i, gradient_at(p, i, step % p->steps));
        }
    }
    return SW_OK;
}

/* A tensor that has all the keys starts at the block's first. The routine clears a gradient only
 * from there on. */
static void start_at_block(sw_nest *nest, const ring_pass *p, int tensor)
{
    const int64_t skipped = p->own->key_stride[tensor] * sw_span_whole(&nest->key_span, 0);
    if (!skipped || !nest->tensor[tensor].data || !nest->tensor[tensor].count)
        return;
    const size_t bytes = (size_t)skipped * (size_t)sw_dtype_bytes(dtype_of(p, tensor));
    if (tensor >= GRADIENT)
        memset(nest->tensor[tensor].data, 0, bytes);
    nest->tensor[tensor].data = (char *)nest->tensor[tensor].data + bytes;
    nest->tensor[tensor].count -= skipped;
}

/* A narrow output would be rounded at every step. */
static bool widens_output(const ring_pass *p)
{
    return p->at->phase == SW_FORWARD &&
           sw_dtype_bytes(dtype_of(p, OUTPUT)) < sw_dtype_bytes(SW_F32);
}

static sw_nest nest_of_step(const ring_pass *p, int step, const sw_span *keys)
{
    sw_nest nest = p->own->nest;
    nest.key_span = *keys;
    nest.resumes = step || p->at->phase == SW_BACKWARD;
    for (int i = 0; i < p->at->node->input_count; i++) {
        if (circulates(p, i))
            nest.tensor[i].data = block_at(p, i, step);
        nest.tensor[GRADIENT + i].data = gradient_at(p, i, step);
        start_at_block(&nest, p, i);
        start_at_block(&nest, p, GRADIENT + i);
    }
    if (widens_output(p)) {
        nest.tensor[OUTPUT].data = p->room + p->places.output;
        nest.tensor[OUTPUT].element = SW_ELEMENT_F32;
    }
    return nest;
}

sw_status sw_ring_run(const sw_kernels *kernels, const sw_fused *fused, int task, int device,
                      char *room, const sw_ring_link *link, sw_error *err)
{
    const sw_fusion_group *kernel = fused->tasks.at[task].kernel;
    const sw_instruction *at = sw_kernel_ring(kernel);
    const sw_group ring = sw_ring_group(at->node, at->split);
    const ring_pass p = {at,
                         sw_kernels_arguments(kernels, task),
                         link,
                         room,
                         sw_ring_room_of(at->node, at->split, at->phase == SW_BACKWARD),
                         sw_group_size(&ring)};
    for (int step = 0; step < p.steps; step++) {
        /* A block has the keys at the positions of its owner's rows. */
        const sw_span keys = sw_member_span(kernel->member, sw_ring_origin(&ring, device, step));
        const sw_nest nest = nest_of_step(&p, step, &keys);
        SW_TRY(send_blocks(&p, step, err));
        sw_kernels_call(kernels, task, &nest);
        for (int i = 0; i < at->node->input_count; i++)
            if (step && has_terms(&p, i) && !circulates(&p, i))
                add_term(&p, i, gradient_at(&p, i, 0));
        SW_TRY(receive_blocks(&p, step, err));
    }
    if (widens_output(&p))
        sw_elements_convert(p.own->nest.tensor[OUTPUT].data, dtype_of(&p, OUTPUT),
                            room + p.places.output, SW_F32, p.own->nest.tensor[OUTPUT].count);
    SW_TRY(send_blocks(&p, p.steps, err));
    return receive_blocks(&p, p.steps, err);
}
