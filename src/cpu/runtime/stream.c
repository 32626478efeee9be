#include "cpu/runtime/stream.h"
#include "base/file.h"

#include <pthread.h>
#include <string.h>

enum { QUEUE = 1024 };

struct sw_stream {
    const sw_mover *mover;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    sw_bound_move queue[QUEUE]; /* a ring */
    int64_t started, finished;
    bool is_closing;
    sw_status status;
    sw_error error;
};

sw_status sw_bound_move_run(const sw_mover *mover, const sw_bound_move *bound, sw_error *err)
{
    sw_move_bind(bound->move, bound->memory[SW_SOURCE_MEMORY].at,
                 bound->memory[SW_TARGET_MEMORY].at);
    sw_move_bind_router(bound->move, bound->memory[SW_ROUTER_MEMORY].at);
    return sw_move_run(mover, bound->move, err);
}

static void *work(void *context)
{
    sw_stream *s = context;
    pthread_mutex_lock(&s->lock);
    while (!s->is_closing) {
        if (s->finished == s->started) {
            pthread_cond_wait(&s->changed, &s->lock);
            continue;
        }
        const sw_bound_move *next = &s->queue[s->finished % QUEUE];
        pthread_mutex_unlock(&s->lock);
        if (s->status == SW_OK)
            s->status = sw_bound_move_run(s->mover, next, &s->error);
        pthread_mutex_lock(&s->lock);
        s->finished++;
        pthread_cond_broadcast(&s->changed);
    }
    pthread_mutex_unlock(&s->lock);
    return NULL;
}

static void close_stream(void *resource)
{
    sw_stream *s = resource;
    pthread_mutex_lock(&s->lock);
    s->is_closing = true;
    pthread_cond_broadcast(&s->changed);
    pthread_mutex_unlock(&s->lock);
    pthread_join(s->thread, NULL);
}

sw_status sw_stream_make(sw_stream **out, const sw_mover *mover, sw_error *err)
{
    sw_stream *s = SW_NEW(mover->arena, sw_stream, 1);
    s->mover = mover;
    s->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    s->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    const int code = pthread_create(&s->thread, NULL, work, s);
    if (code)
        return sw_fail_errno_of_machine(err, code, "start a thread for", "--overlap");
    sw_arena_defer(mover->arena, close_stream, s);
    *out = s;
    return SW_OK;
}

/* Returns how many have finished, once that is at least `count`. */
static int64_t wait_for(sw_stream *s, int64_t count)
{
    pthread_mutex_lock(&s->lock);
    while (s->finished < count)
        pthread_cond_wait(&s->changed, &s->lock);
    count = s->finished;
    pthread_mutex_unlock(&s->lock);
    return count;
}

void sw_stream_start(sw_stream *stream, const sw_bound_move *bound)
{
    wait_for(stream, stream->started + 1 - QUEUE);
    stream->queue[stream->started % QUEUE] = *bound;
    pthread_mutex_lock(&stream->lock);
    stream->started++;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->lock);
}

static bool uses(const sw_bound_move *bound, sw_memory memory)
{
    for (const sw_memory *own = bound->memory; own < bound->memory + SW_MOVE_MEMORIES; own++)
        if (own->bytes && own->at < memory.at + memory.bytes && memory.at < own->at + own->bytes)
            return true;
    return false;
}

void sw_stream_release(sw_stream *stream, sw_memory memory)
{
    const int64_t finished = wait_for(stream, 0);
    int64_t end = stream->started;
    while (end > finished && !uses(&stream->queue[(end - 1) % QUEUE], memory))
        end--;
    wait_for(stream, end);
}

bool sw_stream_is_idle(sw_stream *stream)
{
    return wait_for(stream, 0) == stream->started;
}

sw_status sw_stream_drain(sw_stream *stream, sw_error *err)
{
    wait_for(stream, stream->started);
    if (stream->status != SW_OK)
        *err = stream->error;
    return stream->status;
}
