/* Implements transport.h with MPI, as a plugin: the only file that includes or links MPI. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "cpu/runtime/transport.h"

_Static_assert(sizeof(MPI_Comm) <= sizeof(sw_communicator), "a communicator must fit");
_Static_assert(sizeof(MPI_Request) <= sizeof(sw_send_request), "a request must fit");

enum { ALREADY_FINALISED = -1, WRONG_THREAD = -2 };

static MPI_Comm unwrap(sw_communicator wrapped)
{
    MPI_Comm communicator;
    memcpy(&communicator, &wrapped, sizeof communicator);
    return communicator;
}

static sw_communicator wrap(MPI_Comm communicator)
{
    sw_communicator wrapped = {{0}};
    memcpy(&wrapped, &communicator, sizeof communicator);
    return wrapped;
}

static int find_node(sw_membership *out, MPI_Comm all)
{
    MPI_Comm node;
    int code = MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, out->rank, MPI_INFO_NULL, &node);
    if (code)
        return code;
    MPI_Comm_size(node, &out->node_size);
    code = MPI_Allreduce(&out->rank, &out->node_first, 1, MPI_INT, MPI_MIN, node);
    return code ? code : MPI_Comm_free(&node);
}

static int join(sw_membership *out)
{
    int is_started, is_over, is_main, threading;
    MPI_Comm all;
    MPI_Initialized(&is_started);
    MPI_Finalized(&is_over);
    if (is_over)
        return ALREADY_FINALISED;
    out->started_here = !is_started;
    int code = is_started ? MPI_Query_thread(&threading)
                          : MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
    if (code || (code = MPI_Is_thread_main(&is_main)) != 0)
        return code;
    if (!is_main && threading < MPI_THREAD_SERIALIZED)
        return WRONG_THREAD;
    out->allows_threads = threading >= MPI_THREAD_FUNNELED;
    out->allows_turns = threading >= MPI_THREAD_SERIALIZED;
    code = MPI_Comm_dup(MPI_COMM_WORLD, &all);
    if (code)
        return code;
    MPI_Comm_set_errhandler(all, MPI_ERRORS_RETURN);
    MPI_Comm_rank(all, &out->rank);
    MPI_Comm_size(all, &out->size);
    out->all = wrap(all);
    return find_node(out, all);
}

static int release(sw_communicator *communicator)
{
    MPI_Comm own = unwrap(*communicator);
    return MPI_Comm_free(&own);
}

static int leave(sw_membership *membership)
{
    int code = release(&membership->all);
    return code || !membership->started_here ? code : MPI_Finalize();
}

static void describe(int code, char *text, size_t size)
{
    char words[MPI_MAX_ERROR_STRING] = "";
    int length;
    if (code >= 0)
        MPI_Error_string(code, words, &length);
    (void)snprintf(text, size, "%s",
                   code == ALREADY_FINALISED ? "it has been finalised, and cannot start again"
                   : code == WRONG_THREAD    ? "only the thread that initialised it may call it"
                                             : words);
}

static int split(sw_communicator *out, sw_communicator from, int colour, int key)
{
    MPI_Comm part = MPI_COMM_NULL;
    int code = MPI_Comm_split(unwrap(from), colour, key, &part);
    *out = wrap(part);
    return code;
}

static int all_gather(sw_communicator comm, const void *own, int own_count, void *all,
                      sw_pieces pieces)
{
    return MPI_Allgatherv(own ? own : MPI_IN_PLACE, own_count, MPI_BYTE, all, pieces.count,
                          pieces.offset, MPI_BYTE, unwrap(comm));
}

static int all_to_all(sw_communicator comm, const void *sent, sw_pieces sent_pieces, void *received,
                      sw_pieces received_pieces)
{
    return MPI_Alltoallv(sent, sent_pieces.count, sent_pieces.offset, MPI_BYTE, received,
                         received_pieces.count, received_pieces.offset, MPI_BYTE, unwrap(comm));
}

static MPI_Datatype float_type(int width)
{
    return width == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE;
}

static int reduce_scatter_sum(sw_communicator comm, const void *terms, void *sums,
                              const int *counts, int width)
{
    return MPI_Reduce_scatter(terms, sums, counts, float_type(width), MPI_SUM, unwrap(comm));
}

static int all_reduce_sum(sw_communicator comm, const void *terms, void *sums, int count, int width)
{
    return MPI_Allreduce(terms == sums ? MPI_IN_PLACE : terms, sums, count, float_type(width),
                         MPI_SUM, unwrap(comm));
}

static int tally(sw_communicator comm, int64_t *numbers, int count, sw_tally how)
{
    MPI_Op operation = how == SW_TALLY_SUM ? MPI_SUM : how == SW_TALLY_LEAST ? MPI_MIN : MPI_MAX;
    return MPI_Allreduce(MPI_IN_PLACE, numbers, count, MPI_INT64_T, operation, unwrap(comm));
}

static int broadcast(sw_communicator comm, void *bytes, int count, int root)
{
    return MPI_Bcast(bytes, count, MPI_BYTE, root, unwrap(comm));
}

static int send_bytes(sw_communicator comm, const void *bytes, int count, int to)
{
    return MPI_Send(bytes, count, MPI_BYTE, to, 0, unwrap(comm));
}

static int receive_bytes(sw_communicator comm, void *bytes, int count, int from, int tag)
{
    return MPI_Recv(bytes, count, MPI_BYTE, from, tag, unwrap(comm), MPI_STATUS_IGNORE);
}

static int isend(sw_send_request *out, sw_communicator comm, const void *bytes, int count, int to,
                 int tag)
{
    MPI_Request request = MPI_REQUEST_NULL;
    int code = MPI_Isend(bytes, count, MPI_BYTE, to, tag, unwrap(comm), &request);
    memcpy(out, &request, sizeof request);
    return code; /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker): test_request completes it */
}

static int test_request(sw_send_request *handle, int *is_done)
{
    MPI_Request request;
    memcpy(&request, handle, sizeof request);
    int code = MPI_Test(&request, is_done, MPI_STATUS_IGNORE);
    memcpy(handle, &request, sizeof request);
    *is_done = *is_done != 0;
    return code;
}

const sw_transport sw_transport_4 = {join,           leave,      describe,    split,
                                     release,        all_gather, all_to_all,  reduce_scatter_sum,
                                     all_reduce_sum, tally,      broadcast,   send_bytes,
                                     receive_bytes,  isend,      test_request};
